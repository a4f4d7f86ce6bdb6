"""The CPU loops around a program: gather or resample a row of each operand, then run the stages along it."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from headrace.compiling import address_of, call_native, compiled, inlined, pointer
from headrace.kernels.cpu_resample import TAP_WORDS, resample_band, scratch_needed, tap_loop, weigh
from headrace.kernels.expression import dtype, int32, int64, load, stored, tensor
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

# A read's first column in the table, its address and item size, its tap loop or 0, and its `_split_loops` or zeros.
_COLUMN, _SOURCE, _ITEMSIZE, _TAP_LOOP, _FORWARDS, _BACKWARDS, _READ_FIELDS = range(7)
_ANYWHERE, _REPEATS = -1, -2  # in place of a tap loop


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
        elif stride == 3:
            _copy_strided(target, source, count, 3)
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
def _split_loops(element: dtype) -> tuple[int, ...]:
    """The addresses of loops that part the three values of each pixel, forwards and backwards."""

    def split(step: int, index: Any, source: Any, *targets: Any) -> list[tensor]:
        return [stored(target + index, load(source + (index * step + lane))) for lane, target in enumerate(targets)]

    return tuple(compile_loop(partial(split, step), [element] * 4).address for step in (3, -3))


@inlined
def _split_row(
    read_at: int, fields: Any, y: int, left: int, width: int, spare_at: int, words: Array, targets: Any
) -> bool:
    """Like `_gather_row`, for all three interleaved channels at once. Returns whether they lie so."""
    read, size = pointer(read_at, np.int64), fields[_ITEMSIZE]
    low, stride, lowest = read[X_AXIS + LOW], read[X_AXIS + STRIDE], min(read[0], read[1], read[2])
    if abs(stride) != 3 or max(read[0], read[1], read[2]) != lowest + 2:
        return False
    first = max(left, low)
    count = min(left + width, read[X_AXIS + HIGH] + 1) - first
    for lane in range(3):
        targets[lane] = spare_at + size * _PITCH * (read[lane] - lowest)
        words[1 + lane] = spare_at + size * (_PITCH * lane + first - left)
    if count > 0 and read[Y_AXIS + LOW] <= y <= read[Y_AXIS + HIGH]:
        offset = lowest + (y - read[Y_AXIS + LOW]) * read[Y_AXIS + STRIDE] + (first - low) * stride
        words[0] = fields[_SOURCE] + size * offset
        call_native(fields[_FORWARDS + (stride < 0)], (address_of(words), count))
    return True


@inlined
def _fetch_row(
    row: Array, fields: Any, lanes: int, y: int, left: int, width: int, taps: Array, band_at: int, scratch: Array,
    words: Array, targets: Any,
) -> None:  # fmt: skip
    """Put in `targets` the address of each lane of one read, for the pixels of a row from `left` on."""
    source_at, itemsize, loop = fields[_SOURCE], fields[_ITEMSIZE], fields[_TAP_LOOP]
    read_at = address_of(row) + 8 * fields[_COLUMN]
    read = pointer(read_at, np.int64)
    is_empty = min(read[Y_AXIS + HIGH], read[X_AXIS + HIGH]) < 0
    if loop > 0 and y % LANES == 0 and not is_empty:
        line, height = y % _TILE, min(_TILE, row[HEIGHT] - y // _TILE * _TILE)
        y_taps_at, x_taps_at = address_of(taps[0]), address_of(taps[1])
        if line == 0:
            weigh(read_at + 8 * Y_AXIS, y, height, loop, words, y_taps_at)
            weigh(read_at + 8 * X_AXIS, left, width, loop, words, x_taps_at)
        resample_band(
            read_at, source_at, itemsize, lanes, y_taps_at, height, line, x_taps_at, width, scratch, band_at, _PITCH
        )
    if fields[_FORWARDS] and _split_row(read_at, fields, y, left, width, band_at, words, targets):
        return
    for channel in range(lanes):
        at = band_at + 4 * _PITCH * LANES * channel
        if loop > 0:
            targets[channel] = at + 4 * _PITCH * (y % LANES)
        elif is_empty:  # Any values will do. A row of 8-byte ones would run off the end of the band's last line.
            targets[channel] = at
        elif loop == _ANYWHERE:
            targets[channel] = source_at + itemsize * read[channel]
        else:
            first, count = (read[X_AXIS + LOW], 1) if loop == _REPEATS else (left, width)
            targets[channel] = _gather_row(read_at, source_at, itemsize, channel, y, first, count, at)


@compiled
def _run_planes(
    rows: Array, reads: Array, channels: int, lanes: int, out_at: int, out_itemsize: int, row_loop: int, words: Array,
    taps: Array, bands: Array, scratch: Array,
) -> None:  # fmt: skip
    """Resampling goes down a strip of tiles at a time, which share their taps. Other work follows the memory."""
    for plane in range(len(rows)):
        row = rows[plane]
        strip = _TILE if taps.shape[2] else max(row[WIDTH], 1)
        for start in range(0, row[WIDTH], strip):
            for y in range(row[HEIGHT]):
                for left in range(start, min(start + strip, row[WIDTH]), _TILE):
                    width = min(_TILE, row[WIDTH] - left)
                    for index in range(len(reads)):
                        fields = pointer(address_of(reads) + 8 * _READ_FIELDS * index, np.int64)
                        targets = pointer(address_of(words) + 8 * (_FIRST_OUT + channels + index * lanes), np.int64)
                        band_at, spare = address_of(bands[index]) + 63 & -64, words[-TAP_WORDS:]
                        _fetch_row(row, fields, lanes, y, left, width, taps[index], band_at, scratch, spare, targets)
                    words[0], words[1], words[2] = address_of(row), y, left
                    for channel in range(np.uint64(channels)):
                        offset = row[OUT] + y * row[OUT_Y] + left * row[OUT_X] + np.int64(channel) * row[OUT_CHANNEL]
                        words[np.uint64(_FIRST_OUT) + channel] = out_at + out_itemsize * offset
                    call_native(row_loop, (address_of(words), width))


@lru_cache(maxsize=256)
def compile_ahead(program: Program) -> tuple[int, Array]:
    """The address of the program's row loop, and its reads' fields, with no addresses of their own yet."""
    reads = np.zeros((len(program.reads), _READ_FIELDS), np.int64)
    with compiling:
        for fields, (column, read) in zip(reads, program.reads):
            fields[_COLUMN], fields[_ITEMSIZE] = column, read.dtype.storage.itemsize
            if read.filters:
                fields[_TAP_LOOP] = tap_loop(read.filters).address
            elif read.anywhere or read.repeats:
                fields[_TAP_LOOP] = _ANYWHERE if read.anywhere else _REPEATS
            elif program.lanes == 3:
                fields[_FORWARDS:] = _split_loops(read.element)
        return _row_loop(program).address, reads


def run(program: Program | Routine, rows: Array, out: int, sources: Sequence[int]) -> None:
    """Compute the planes in `rows`, without the GIL. `out` and `sources` are the addresses that offsets count from."""
    if isinstance(program, Routine):
        return program.run(rows, out, sources[0])
    row_loop, reads = compile_ahead(program)
    reads, needs = reads.copy(), [(0, 0)]
    reads[:, _SOURCE] = sources
    needs += [scratch_needed(rows[:, at : at + READ_COLUMNS], _TILE) for at, read in program.reads if read.filters]
    tap_floats, scratch_floats = map(max, zip(*needs))
    _run_planes(
        rows,
        reads,
        program.channels,
        program.lanes,
        out,
        program.dtype.storage.itemsize,
        row_loop,
        np.empty(_FIRST_OUT + MAX_CHANNELS * (len(reads) + 1) + TAP_WORDS, np.int64),
        np.empty((len(reads), 2, tap_floats), np.float32),
        np.empty((len(reads), program.lanes * LANES * _PITCH + 16), np.float32),  # Room to align them.
        np.zeros(scratch_floats, np.float32),  # Unused lanes are summed too, and stray denormals would be slow.
    )
