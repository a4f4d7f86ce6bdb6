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
from headrace.kernels.interleaving import store_run
from headrace.kernels.language import INTERPRETED, jit, tl
from headrace.kernels.program import Program, Read, in_memory, pixel
from headrace.kernels.routines import Routine
from headrace.kernels.table import load_float, load_int, place, run_of
from headrace.kernels.trace import Trace, as_jit, define
from headrace.types import Array, DALIDataType

# The interpreter's cost follows the number of blocks, and it keeps its state in globals.
BLOCK = 8192 if INTERPRETED else 256
_one_at_a_time = threading.Lock() if INTERPRETED else contextlib.nullcontext()
_LIGHT = 256  # lines of a trace
# Left to join products to sums, the compiler would round unlike the CPU, and fusing operators would change results.
_OPTIONS = {"enable_fp_fusion": False}
compiled_only: list[Any] | None = None  # set by `offline.compiling_for`

HEIGHT, WIDTH, OUT, OUT_Y, OUT_X, OUT_CHANNEL = map(tl.constexpr, range(table.HEAD_COLUMNS))
STRIDE, LOW, HIGH, ORIGIN, STEP, COUNT, FILTER, LEAD, SCALE = map(tl.constexpr, range(table.AXIS_COLUMNS))
Y_AXIS, X_AXIS = tl.constexpr(table.Y_AXIS), tl.constexpr(table.X_AXIS)


@jit
def _planes(source: tl.tensor, read: tl.tensor) -> tuple[tl.tensor, ...]:
    # A plane's offset is 64-bit, since a batch may pass 2**31 elements; one within a sample need not be.
    return source + tl.load(read), source + tl.load(read + 1), source + tl.load(read + 2), source + tl.load(read + 3)


@jit
def _gather(
    planes: tl.tensor, at: tl.tensor, CHANNELS: tl.constexpr, live: tl.tensor, other: tl.constexpr
) -> tuple[tl.tensor, ...]:
    first = tl.load(planes[0] + at, live, other)
    second, third, fourth = first, first, first
    if CHANNELS > 1:
        second = tl.load(planes[1] + at, live, other)
    if CHANNELS > 2:
        third = tl.load(planes[2] + at, live, other)
    if CHANNELS > 3:
        fourth = tl.load(planes[3] + at, live, other)
    return first, second, third, fourth


@jit
def _step_to(axis: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    low = load_int(axis + LOW)
    count = tl.maximum(load_int(axis + HIGH) - low + 1, 0)
    return (index - low) * load_int(axis + STRIDE), (index - low).to(tl.uint32) < count.to(tl.uint32)


@jit
def _copy(
    source: tl.tensor, read: tl.tensor, y: tl.tensor, x: tl.tensor, live: tl.tensor, CHANNELS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    down, inside_y = _step_to(read + Y_AXIS, y)
    across, inside_x = _step_to(read + X_AXIS, x)
    return _gather(_planes(source, read), down + across, CHANNELS, live & inside_y & inside_x, 0)


@jit
def _taps(axis: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, ...]:
    first, distance = locate(tl.load(axis + ORIGIN), tl.load(axis + STEP), load_float(axis + LEAD), index)
    return (
        first,
        distance,
        load_float(axis + SCALE),
        load_int(axis + FILTER),
        load_int(axis + HIGH),
        load_int(axis + STRIDE),
    )


@jit
def _tap(taps: tl.tensor, number: tl.tensor, FILTERS: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The offset and weight of one of the `_taps` along an axis."""
    first, distance, scale, filter, last, stride = taps
    offset = tl.minimum(tl.maximum(first + number, 0), last) * stride
    return offset, weight(filter, (distance + number) * scale, FILTERS)


@jit
def _as_float(value: tl.tensor) -> tl.tensor:
    """A byte goes into the low bits of 2**23, since the GPU converts one at an eighth of the rate at which it adds."""
    if value.dtype == tl.uint8:
        value = (value.to(tl.int32) | 0x4B000000).to(tl.float32, bitcast=True) - 8388608.0
    return value.to(tl.float32)


@jit
def _resample(
    source: tl.tensor, read: tl.tensor, y: tl.tensor, x: tl.tensor, CHANNELS: tl.constexpr, FILTERS: tl.constexpr
) -> tuple[tl.tensor, ...]:
    """Both axes in one pass, so no image lies between them. Neighbouring threads share their taps through L1."""
    taps_y, rows = _taps(read + Y_AXIS, y), load_int(read + Y_AXIS + COUNT)
    taps_x, columns = _taps(read + X_AXIS, x), load_int(read + X_AXIS + COUNT)
    # Every tap is clamped to a pixel of the source, so if it has any, loads need no mask.
    columns = tl.where((load_int(read + Y_AXIS + HIGH) >= 0) & (load_int(read + X_AXIS + HIGH) >= 0), columns, 0)
    planes = _planes(source, read)
    total = tl.full(x.shape, 0.0, tl.float32)
    sum0, sum1, sum2, sum3 = total, total, total, total
    left = 0
    while left < columns:  # Triton 3.6's interpreter fails on `range` with a bound that is not a constant.
        # Four columns' offsets and weights stay in registers for all the rows.
        strip = [_tap(taps_x, left + column, FILTERS) for column in (0, 1, 2, 3)]
        row = 0
        while row < rows:
            down, weight_y = _tap(taps_y, row, FILTERS)
            for column in tl.static_range(4):
                if left + column < columns:
                    across, weight_x = strip[column]
                    tap0, tap1, tap2, tap3 = _gather(planes, down + across, CHANNELS, None, None)
                    share = weight_y * weight_x
                    total += share
                    sum0 = tl.fma(share, _as_float(tap0), sum0)
                    sum1 = tl.fma(share, _as_float(tap1), sum1)
                    sum2 = tl.fma(share, _as_float(tap2), sum2)
                    sum3 = tl.fma(share, _as_float(tap3), sum3)
            row += 1
        left += 4
    norm = 1.0 / tl.where(columns > 0, total, 1.0)
    return sum0 * norm, sum1 * norm, sum2 * norm, sum3 * norm


@jit
def _store(
    out: tl.tensor,
    row: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    live: tl.tensor,
    values: tl.tensor,
    CHANNELS: tl.constexpr,
) -> None:
    at = y * load_int(row + OUT_Y) + x * load_int(row + OUT_X)
    plane, step = out + tl.load(row + OUT), tl.load(row + OUT_CHANNEL)
    for channel in tl.static_range(CHANNELS):
        tl.store(plane + step * channel + at, values[channel], mask=live)


@jit
def _store_interleaved(
    out: tl.tensor,
    row: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    live: tl.tensor,
    first: tl.tensor,
    count: tl.tensor,
    values: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    if (load_int(row + HEIGHT) == 1) | (load_int(row + OUT_Y) == load_int(row + WIDTH) * CHANNELS):
        blocks = [tl.broadcast_to(value, x.shape) for value in values]
        store_run(out, tl.load(row + OUT) + first.to(tl.int64) * CHANNELS, count, blocks, CHANNELS, BLOCK)
    else:  # Another axis lies between y and x.
        _store(out, row, y, x, live, values, CHANNELS)


@lru_cache(maxsize=256)
def _compiled(program: Program) -> tuple[Any, int]:
    """`fused(rows, blocks, out, *sources)`, and the pixels in each of its blocks."""
    operands: list[Any] = []
    for index, (_, read) in enumerate(program.reads):
        lanes = (argument(f"read{index}_{lane}", read.element) for lane in range(program.lanes))
        operands += map(pointer, lanes) if read.anywhere else lanes
    y, x = argument("y", int32), argument("x", int32)
    results = pixel(program, pointer(argument("row", int64)), y, x, operands)
    trace = Trace.of([*results, x])  # With one more, because Triton unwraps a tuple of one.
    size, is_interleaved = _pixels_for(trace, program), program.pitch == program.channels > 1
    return _fused(trace, program.reads, program.lanes, program.columns[-1], size, is_interleaved), size


def _pixels_for(trace: Trace, program: Program) -> int:
    """A thread reads the table before its first pixel, so a light kernel gives it eight, whose loads overlap.

    With so many, a heavy kernel would run out of registers.
    """
    is_sampled = any(read.filters or read.anywhere for _, read in program.reads)
    is_light = not is_sampled and len(program.reads) <= 2 and len(trace.lines) <= _LIGHT
    return 4 * BLOCK if is_light and not INTERPRETED else BLOCK


def block_size(program: Program | Routine) -> int:
    return BLOCK if isinstance(program, Routine) else _compiled(program)[1]


@cache
def _fused(
    trace: Trace, reads: tuple[tuple[int, Read], ...], lanes: int, columns: int, size: int, is_interleaved: bool
) -> Any:
    body, parameters, operands = [f"row, y, x, live = place(rows, blocks, {columns}, {size})"], [], []
    for index, (column, read) in enumerate(reads):
        parameters += [f"read{index}_{lane}" for lane in range(lanes)]
        if read.anywhere:
            operands += [f"source{index} + tl.load(row + {column + lane})" for lane in range(lanes)]
            continue
        shared = f"source{index}, row + {column}, y, x"
        how = f"resample({shared}, {lanes}, {read.filters})" if read.filters else f"copy({shared}, live, {lanes})"
        body.append(f"read{index} = {how}")
        operands += [f"read{index}[{lane}]" for lane in range(lanes)]
    body.append(f"result = pixel({', '.join(['row', 'y', 'x', *operands])})")
    channels = len(trace.results) - 1
    if is_interleaved:
        body.append(f"_, first, count = run_of(rows, blocks, {columns})")
        body.append(f"store(out, row, y, x, live, first, count, result, {channels}, {size})")
    else:
        body.append(f"store(out, row, y, x, live, result, {channels})")
    blocks = ["x", "y", *(name for name, operand in zip(parameters, operands) if operand.startswith("read"))]
    stages = as_jit("pixel", ["row", "y", "x", *parameters], trace, blocks)
    names = {"place": place, "copy": _copy, "resample": _resample, "pixel": stages, "run_of": run_of}
    names["store"] = _store_interleaved if is_interleaved else _store
    return define("fused", ["rows", "blocks", "out", *(f"source{index}" for index in range(len(reads)))], body, names)


@brief
def _list_blocks(counts: Array, size: int, blocks: Array) -> None:
    done = 0
    for row in range(len(counts)):
        own = blocks[done : done + counts[row]]
        for index in range(len(own)):
            own[index, 0], own[index, 1] = row, index * size
        done += len(own)


def blocks_of(rows: Array, size: int) -> Array:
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


def compile_only(function: Any, *arguments: Any) -> Any:
    """The kernel that `start` would run."""
    return function.warmup(*arguments, grid=(1,), **_OPTIONS)


def start(function: Any, programs: int | tuple[int, int], *arguments: Any) -> None:
    """Run a kernel on the current stream."""
    if compiled_only is not None:
        compiled_only.append(compile_only(function, *arguments))
        return
    with _one_at_a_time:
        function[programs if isinstance(programs, tuple) else (programs,)](*arguments, **_OPTIONS)


def launch(program: Program | Routine, tensors: Sequence[torch.Tensor], columns: int) -> None:
    """`start` a kernel, given its `arguments` and the length of its table's rows."""
    if isinstance(program, Routine):
        function, *constants = program.kernel()
        start(function, len(tensors[1]) // 2, *tensors, columns, BLOCK, *constants)
    else:
        start(_compiled(program)[0], len(tensors[1]) // 2, *tensors)


def compile_ahead(program: Program, tensors: Sequence[torch.Tensor]) -> Any:
    """Compile the kernel for such `arguments` without running it."""
    return None if INTERPRETED else compile_only(_compiled(program)[0], *tensors)
