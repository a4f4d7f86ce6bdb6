"""The CPU loops around a program: gather or resample a row of each operand, then run the stages along it."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from headrace.compiling import address_of, call_native, compiled, inlined, pointer
from headrace.kernels.cpu_resample import TAP_WORDS, resample_band, scratch_needed, tap_loop, weigh
from headrace.kernels.expression import int32, int64, load, stored, tensor, uint8
from headrace.kernels.lanes import LANES
from headrace.kernels.native import compile_loop
from headrace.kernels.program import Program, in_memory, pixel
from headrace.kernels.routines import Routine, compiling
from headrace.kernels.table import (
    HEIGHT,
    HIGH,
    LOW,
    MAX_CHANNELS,
    OUT,
    OUT_CHANNEL,
    OUT_X,
    OUT_Y,
    READ_COLUMNS,
    STRIDE,
    WIDTH,
    X_AXIS,
    Y_AXIS,
)
from headrace.types import Array

_TILE = 1024  # pixels a side, which bounds the scratch memory
_PITCH = _TILE + 2 * LANES  # floats in a row of a band; not a power of two, or the rows would share cache sets
_FIRST_OUT = 3  # a row loop's arguments: the table's row, y, x, then a pointer per channel of the output and each read
_ANYWHERE, _REPEATS = -1, -2  # in place of a tap loop


@lru_cache(maxsize=256)
def _row_loop(program: Program) -> Any:
    channels = program.channels
    reads = [read for _, read in program.reads for _ in range(program.lanes)]

    def body(index: Any, row: Any, y: Any, x: Any, *pointers: Any) -> list[tensor]:
        sources = zip(reads, pointers[channels:])
        operands = [at if read.anywhere else load(at if read.repeats else at + index) for read, at in sources]
        results = pixel(program, row, y.to(int32), (x + index).to(int32), operands)
        at = index * (program.pitch or load(row + OUT_X))
        # Seen through one pointer, interleaved stores become shuffles and whole vectors.
        targets = [pointers[0] + lane if program.pitch == channels else pointers[lane] for lane in range(channels)]
        return [stored(target + at, result) for target, result in zip(targets, results)]

    elements = [in_memory(program.dtype)] * channels + [read.element for read in reads]
    return compile_loop(body, [int64, None, None, *elements], _TILE)


@inlined
def _copy_strided(target: Any, source: Any, count: int, stride: int) -> None:
    for index in range(count):
        target[index] = source[index * stride]


@inlined
def _gather_row(
    read_at: int, source_at: int, itemsize: int, channel: int, y: int, left: int, width: int, spare_at: int
) -> int:
    """The address of `width` neighbouring values of one channel: in the source if they lie so, or else copied."""
    read = pointer(read_at, np.int64)
    low, stride = read[X_AXIS + LOW], read[X_AXIS + STRIDE]
    first = max(left, low)
    count = min(left + width, read[X_AXIS + HIGH] + 1) - first
    if count <= 0 or y < read[Y_AXIS + LOW] or y > read[Y_AXIS + HIGH]:
        return spare_at
    offset = read[channel] + (y - read[Y_AXIS + LOW]) * read[Y_AXIS + STRIDE] + (first - low) * stride
    at, to = source_at + itemsize * offset, spare_at + itemsize * (first - left)
    if (stride == 1 or width == 1) and count == width:
        return at
    if itemsize == 1:
        target, source = pointer(to, np.uint8), pointer(at, np.uint8)
        if stride == -1:  # A constant stride is vectorised.
            _copy_strided(target, source, count, -1)
        else:
            _copy_strided(target, source, count, stride)
    elif itemsize == 2:
        _copy_strided(pointer(to, np.uint16), pointer(at, np.uint16), count, stride)
    elif itemsize == 4:
        _copy_strided(pointer(to, np.uint32), pointer(at, np.uint32), count, stride)
    else:
        _copy_strided(pointer(to, np.uint64), pointer(at, np.uint64), count, stride)
    return spare_at


@cache
def _split_loops() -> tuple[int, ...]:
    """The addresses of loops that part the three bytes of each pixel, forwards and backwards."""

    def split(step: int, index: Any, source: Any, *targets: Any) -> list[tensor]:
        return [stored(target + index, load(source + (index * step + lane))) for lane, target in enumerate(targets)]

    return tuple(compile_loop(partial(split, step), [uint8] * 4).address for step in (3, -3))


@inlined
def _split_row(
    read_at: int, source_at: int, y: int, left: int, width: int, spare_at: int, loops: Any, words: Array, targets: Array
) -> bool:
    """Like `_gather_row`, for all three channels of interleaved bytes at once. Returns whether they lie so."""
    read = pointer(read_at, np.int64)
    low, stride, lowest = read[X_AXIS + LOW], read[X_AXIS + STRIDE], min(read[0], read[1], read[2])
    if abs(stride) != 3 or max(read[0], read[1], read[2]) != lowest + 2:
        return False
    first = max(left, low)
    count = min(left + width, read[X_AXIS + HIGH] + 1) - first
    for lane in range(3):
        targets[lane] = spare_at + _PITCH * (read[lane] - lowest)
        words[1 + lane] = spare_at + _PITCH * lane + first - left
    if count > 0 and read[Y_AXIS + LOW] <= y <= read[Y_AXIS + HIGH]:
        words[0] = source_at + lowest + (y - read[Y_AXIS + LOW]) * read[Y_AXIS + STRIDE] + (first - low) * stride
        call_native(loops[0] if stride > 0 else loops[1], (address_of(words), count))
    return True


@compiled
def _run_planes(
    rows: Array,
    reads: Array,
    channels: int,
    lanes: int,
    out_at: int,
    out_itemsize: int,
    row_loop: int,
    splits: tuple[int, int],
    words: Array,
    taps: Array,
    bands: Array,
    scratch: Array,
) -> None:
    """A row of `reads` is an operand's first column, address and item size, and its tap loop, 0 or another mark."""
    tap_words = words[-TAP_WORDS:]
    for plane in range(len(rows)):
        row, row_at = rows[plane], address_of(rows[plane])
        for left in range(0, row[WIDTH], _TILE):
            width = min(_TILE, row[WIDTH] - left)
            for y in range(row[HEIGHT]):
                line, height = y % _TILE, min(_TILE, row[HEIGHT] - y // _TILE * _TILE)
                for index in range(len(reads)):
                    column, source_at, itemsize, loop = (
                        reads[index, 0],
                        reads[index, 1],
                        reads[index, 2],
                        reads[index, 3],
                    )
                    read_at, band_at = row_at + 8 * column, (address_of(bands[index]) + 63) & -64
                    is_empty = min(row[column + Y_AXIS + HIGH], row[column + X_AXIS + HIGH]) < 0
                    if loop > 0 and y % LANES == 0 and not is_empty:
                        y_taps_at = address_of(taps) + index * taps.strides[0]
                        x_taps_at = y_taps_at + taps.strides[1]
                        if line == 0:
                            weigh(read_at + 8 * Y_AXIS, y, height, loop, tap_words, y_taps_at)
                            weigh(read_at + 8 * X_AXIS, left, width, loop, tap_words, x_taps_at)
                        resample_band(
                            read_at, source_at, itemsize, lanes, y_taps_at, height, line, x_taps_at, width,
                            scratch, band_at, _PITCH,
                        )  # fmt: skip
                    if loop == 0 and itemsize == 1 and lanes == 3:
                        targets = words[_FIRST_OUT + channels + index * lanes :]
                        if _split_row(read_at, source_at, y, left, width, band_at, splits, tap_words, targets):
                            continue
                    for channel in range(lanes):
                        at = band_at + 4 * _PITCH * LANES * channel
                        if loop == _ANYWHERE:
                            at = at if is_empty else source_at + itemsize * row[column + channel]
                        elif loop == _REPEATS:
                            at = _gather_row(
                                read_at, source_at, itemsize, channel, y, row[column + X_AXIS + LOW], 1, at
                            )
                        elif loop:
                            at += 4 * _PITCH * (y % LANES)
                        else:
                            at = _gather_row(read_at, source_at, itemsize, channel, y, left, width, at)
                        words[_FIRST_OUT + channels + index * lanes + channel] = at
                words[0], words[1], words[2] = row_at, y, left
                for channel in range(channels):
                    offset = row[OUT] + y * row[OUT_Y] + left * row[OUT_X] + channel * row[OUT_CHANNEL]
                    words[_FIRST_OUT + channel] = out_at + out_itemsize * offset
                call_native(row_loop, (address_of(words), width))


def compile_ahead(program: Program) -> tuple[int, list[int]]:
    """The addresses of the program's row loop, and of each read's tap loop or 0."""
    with compiling:
        taps = [tap_loop(read.filters).address if read.filters else 0 for _, read in program.reads]
        return _row_loop(program).address, taps


def run(program: Program | Routine, rows: Array, out: int, sources: Sequence[int]) -> None:
    """Compute the planes in `rows`, without the GIL. `out` and `sources` are the addresses that offsets count from."""
    if isinstance(program, Routine):
        return program.run(rows, out, sources[0])
    row_loop, tap_loops = compile_ahead(program)
    with compiling:
        splits = _split_loops() if program.lanes == 3 and not all(tap_loops) else (0, 0)
    reads, needs = [], [(0, 0)]
    for (column, read), source, loop in zip(program.reads, sources, tap_loops):
        reads.append(
            (
                column,
                source,
                read.dtype.storage.itemsize,
                _ANYWHERE if read.anywhere else _REPEATS if read.repeats else loop,
            )
        )
        if loop:
            needs.append(scratch_needed(rows[:, column : column + READ_COLUMNS], _TILE))
    tap_floats, scratch_floats = map(max, zip(*needs))
    _run_planes(
        rows,
        np.array(reads, np.int64).reshape(-1, 4),
        program.channels,
        program.lanes,
        out,
        program.dtype.storage.itemsize,
        row_loop,
        splits,
        np.empty(_FIRST_OUT + MAX_CHANNELS * (len(reads) + 1) + TAP_WORDS, np.int64),
        np.empty((len(reads), 2, tap_floats), np.float32),
        np.empty((len(reads), program.lanes * LANES * _PITCH + 16), np.float32),  # Room to align them.
        np.zeros(scratch_floats, np.float32),  # Unused lanes are summed too, and stray denormals would be slow.
    )
