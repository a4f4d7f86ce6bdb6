"""The Triton kernel around a program: each thread reads or resamples a pixel, runs the stages, and stores it."""

import contextlib
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from headrace.compiling import brief
from headrace.kernels import table
from headrace.kernels.expression import argument, int32, int64, pointer
from headrace.kernels.filters import locate, weight
from headrace.kernels.language import INTERPRETED, jit, tl
from headrace.kernels.program import Program, Read, in_memory, pixel
from headrace.kernels.routines import Routine
from headrace.kernels.table import load_float, load_int, place
from headrace.kernels.trace import Trace, as_jit, define
from headrace.types import Array, DALIDataType

# The interpreter's cost follows the number of blocks, and it keeps its state in globals.
BLOCK = 8192 if INTERPRETED else 256
_one_at_a_time = threading.Lock() if INTERPRETED else contextlib.nullcontext()
compiled_only: list[Any] | None = None  # set by `offline.compiling_for`

OUT, OUT_Y, OUT_X, OUT_CHANNEL = map(tl.constexpr, range(table.OUT, table.HEAD_COLUMNS))
STRIDE, LOW, HIGH, ORIGIN, STEP, COUNT, FILTER, LEAD, SCALE = map(tl.constexpr, range(table.AXIS_COLUMNS))
Y_AXIS, X_AXIS = tl.constexpr(table.Y_AXIS), tl.constexpr(table.X_AXIS)


@jit
def _gather(
    source: tl.tensor, read: tl.tensor, at: tl.tensor, live: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    # A plane's offset is 64-bit, since a batch may pass 2**31 elements; `at`, within one sample, need not be.
    first = tl.load(source + tl.load(read) + at, mask=live, other=0)
    second, third, fourth = first, first, first
    if CHANNELS > 1:
        second = tl.load(source + tl.load(read + 1) + at, mask=live, other=0)
    if CHANNELS > 2:
        third = tl.load(source + tl.load(read + 2) + at, mask=live, other=0)
    if CHANNELS > 3:
        fourth = tl.load(source + tl.load(read + 3) + at, mask=live, other=0)
    return first, second, third, fourth


@jit
def _step_to(axis: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    low = load_int(axis + LOW)
    return (index - low) * load_int(axis + STRIDE), (index >= low) & (index <= load_int(axis + HIGH))


@jit
def _copy(
    source: tl.tensor, read: tl.tensor, y: tl.tensor, x: tl.tensor, live: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    down, inside_y = _step_to(read + Y_AXIS, y)
    across, inside_x = _step_to(read + X_AXIS, x)
    return _gather(source, read, down + across, live & inside_y & inside_x, CHANNELS)


@jit
def _taps(axis: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, ...]:
    first, distance = locate(tl.load(axis + ORIGIN), tl.load(axis + STEP), load_float(axis + LEAD), index)
    return first, distance, load_float(axis + SCALE), load_int(axis + FILTER), load_int(axis + COUNT)


@jit
def _resample(
    source: tl.tensor,
    read: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    live: tl.tensor,
    CHANNELS: tl.constexpr,
    FILTERS: tl.constexpr,
) -> tuple[tl.tensor, ...]:
    """Both axes in one pass, so no image lies between them. Neighbouring threads share their taps through L1."""
    top, top_distance, scale_y, filter_y, rows = _taps(read + Y_AXIS, y)
    left, left_distance, scale_x, filter_x, columns = _taps(read + X_AXIS, x)
    last_y, stride_y = load_int(read + Y_AXIS + HIGH), load_int(read + Y_AXIS + STRIDE)
    last_x, stride_x = load_int(read + X_AXIS + HIGH), load_int(read + X_AXIS + STRIDE)
    live = live & (last_y >= 0) & (last_x >= 0)
    total = tl.full(x.shape, 0.0, tl.float32)
    sum0, sum1, sum2, sum3 = total, total, total, total
    row = 0
    while row < rows:  # Triton 3.6's interpreter fails on `range` with a bound that is not a constant.
        weight_y = weight(filter_y, (top_distance + row) * scale_y, FILTERS)
        down = tl.minimum(tl.maximum(top + row, 0), last_y) * stride_y
        column = 0
        while column < columns:
            share = weight_y * weight(filter_x, (left_distance + column) * scale_x, FILTERS)
            across = tl.minimum(tl.maximum(left + column, 0), last_x) * stride_x
            tap0, tap1, tap2, tap3 = _gather(source, read, down + across, live, CHANNELS)
            total += share
            sum0 += share * tap0.to(tl.float32)
            sum1 += share * tap1.to(tl.float32)
            sum2 += share * tap2.to(tl.float32)
            sum3 += share * tap3.to(tl.float32)
            column += 1
        row += 1
    norm = 1.0 / total
    return sum0 * norm, sum1 * norm, sum2 * norm, sum3 * norm


@jit
def _store(
    out: tl.tensor, row: tl.tensor, y: tl.tensor, x: tl.tensor, live: tl.tensor, channel: tl.constexpr, value: tl.tensor
) -> None:
    plane = out + tl.load(row + OUT) + tl.load(row + OUT_CHANNEL) * channel
    tl.store(plane + (y * load_int(row + OUT_Y) + x * load_int(row + OUT_X)), value, mask=live)


@lru_cache(maxsize=256)
def kernel(program: Program) -> Any:
    """`fused(rows, blocks, out, *sources)`."""
    operands: list[Any] = []
    for index, (_, read) in enumerate(program.reads):
        lanes = (argument(f"read{index}_{lane}", read.element) for lane in range(program.lanes))
        operands += map(pointer, lanes) if read.anywhere else lanes
    y, x = argument("y", int32), argument("x", int32)
    results = pixel(program, pointer(argument("row", int64)), y, x, operands)
    trace = Trace.of([*results, x])  # With one more, because Triton unwraps a tuple of one.
    return _fused(trace, program.reads, program.lanes, program.columns[-1])


@cache
def _fused(trace: Trace, reads: tuple[tuple[int, Read], ...], lanes: int, columns: int) -> Any:
    body, parameters, operands = [f"row, y, x, live = place(rows, blocks, {columns}, {BLOCK})"], [], []
    for index, (column, read) in enumerate(reads):
        parameters += [f"read{index}_{lane}" for lane in range(lanes)]
        if read.anywhere:
            operands += [f"source{index} + tl.load(row + {column + lane})" for lane in range(lanes)]
            continue
        shared = f"source{index}, row + {column}, y, x, live, {lanes}"
        body.append(f"read{index} = " + (f"resample({shared}, {read.filters})" if read.filters else f"copy({shared})"))
        operands += [f"read{index}[{lane}]" for lane in range(lanes)]
    body.append(f"result = pixel({', '.join(['row', 'y', 'x', *operands])})")
    body += [f"store(out, row, y, x, live, {channel}, result[{channel}])" for channel in range(len(trace.results) - 1)]
    blocks = ["x", "y", *(name for name, operand in zip(parameters, operands) if operand.startswith("read"))]
    stages = as_jit("pixel", ["row", "y", "x", *parameters], trace, blocks)
    names = {"place": place, "copy": _copy, "resample": _resample, "store": _store, "pixel": stages}
    return define("fused", ["rows", "blocks", "out", *(f"source{index}" for index in range(len(reads)))], body, names)


@brief
def _list_blocks(counts: Array, size: int, blocks: Array) -> None:
    done = 0
    for row in range(len(counts)):
        own = blocks[done : done + counts[row]]
        for index in range(len(own)):
            own[index, 0], own[index, 1] = row, index * size
        done += len(own)


def blocks_of(rows: Array, size: int = BLOCK) -> Array:
    """For each block of a launch, its row of the table and its first pixel. A ragged batch wastes no blocks."""
    counts = -(-rows[:, table.HEIGHT] * rows[:, table.WIDTH] // size)
    blocks = np.empty((counts.sum(), 2), np.int32)
    _list_blocks(counts, size, blocks)
    return blocks


def arguments(
    program: Program | Routine, rows: torch.Tensor, blocks: torch.Tensor, out: torch.Tensor, sources: Sequence[Any]
) -> list[torch.Tensor]:
    """The flat tensors of a launch, in the types that the kernel takes."""

    def typed(data: torch.Tensor, dtype: DALIDataType) -> torch.Tensor:
        return data.view(getattr(torch, in_memory(dtype).name))

    dtypes = [program.source] if isinstance(program, Routine) else [read.dtype for _, read in program.reads]
    return [rows.view(torch.int64), blocks.view(torch.int32), typed(out, program.dtype), *map(typed, sources, dtypes)]


def start(function: Any, programs: int | tuple[int, int], *arguments: Any) -> None:
    """Run a kernel on the current stream."""
    if compiled_only is not None:
        compiled_only.append(function.warmup(*arguments, grid=(1,)))
        return
    with _one_at_a_time:
        function[programs if isinstance(programs, tuple) else (programs,)](*arguments)


def launch(program: Program | Routine, tensors: Sequence[torch.Tensor], columns: int) -> None:
    """`start` a kernel, given its `arguments` and the length of its table's rows."""
    if isinstance(program, Routine):
        function, *constants = program.kernel()
        start(function, len(tensors[1]) // 2, *tensors, columns, BLOCK, *constants)
    else:
        start(kernel(program), len(tensors[1]) // 2, *tensors)


def compile_ahead(program: Program, tensors: Sequence[torch.Tensor]) -> Any:
    """Compile the kernel for such `arguments` without running it."""
    return None if INTERPRETED else kernel(program).warmup(*tensors, grid=(1,))
