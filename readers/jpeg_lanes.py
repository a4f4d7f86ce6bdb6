"""Lays out a batch of JPEGs for either decoder: each one's tables and coded bytes, cut into lanes.

With an index, a lane is the stretch between two seek points, and only those that meet the box are copied. Without one,
a GPU's lanes start at fixed offsets, and it finds their seek points. Nothing is trusted: every write is
checked against the room that its picture was given.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace import jpeg_layout as layout
from headrace.compiling import brief, compiled, inlined
from headrace.jpeg_layout import ENDS_EARLY, QUANTIZER_WORDS, SOUND, TABLE_SIZE, UNUSUAL
from headrace.readers import jpeg_bits
from headrace.readers.jpeg_bits import after_restart, load_tables, table_bytes, table_slot, unstuff
from headrace.readers.jpeg_header import (
    BLOCKS,
    COMPONENTS,
    END,
    FRAME,
    IS_RGB,
    MCU_HEIGHT,
    MCU_WIDTH,
    QUANTIZATION,
    RESTART,
    SCAN,
    TABLE_PAIRS,
    WIDTH,
)
from headrace.readers.jpeg_index import HEAD, VERDICT, Entries, read_point
from headrace.readers.samples import Share
from headrace.readers.words import RUN, prefetch, store_word
from headrace.types import Array

WHOLE = 2**27  # as `lane_bytes`, it asks for the longest lanes: a row of the box, or all that has no index

_BYTES, _LANES, _BLOCKS = range(3)  # columns of what a picture needs
_SPARE = RUN + 8  # bytes after a picture's data, for whole stores
_ALIGNMENT = 256
_ZIGZAG = np.array(layout.ZIGZAG)


@inlined
def describe(record: Array, header: Array, box: Array, picture: Array) -> None:
    """Fill in the columns that follow from the header and the box."""
    for axis in range(2):
        picture[layout.BOX_TOP + axis], picture[layout.BOX_ROWS + axis] = box[axis], box[2 + axis] - box[axis]
    picture[layout.GRID_COLUMNS] = -(-header[WIDTH] // header[MCU_WIDTH])
    picture[layout.LAST_PAIR] = header[TABLE_PAIRS] - 1
    picture[layout.COLOURS] = layout.GREY if header[COMPONENTS] == 1 else layout.YCBCR + header[IS_RGB]
    for component in range(header[COMPONENTS]):
        plane = picture[layout.PLANES + component * layout.PLANE_COLUMNS :]
        plane[0] = picture[layout.MCU_BLOCKS]
        for _ in range(header[BLOCKS + component]):
            picture[layout.SCHEDULE] |= component << 2 * picture[layout.MCU_BLOCKS]
            picture[layout.MCU_BLOCKS] += 1
        sampling = record[header[FRAME] + 11 + 3 * component] if header[COMPONENTS] > 1 else 0x11
        y, x = plane[1:], plane[1 + layout.AXIS_COLUMNS :]
        for axis, columns in enumerate((y, x)):
            columns[layout.SPAN], columns[layout.SIDE] = sampling >> 4 * axis & 15, 8
            columns[layout.RATIO] = header[MCU_HEIGHT + axis] // (8 * columns[layout.SPAN])
            columns[layout.LAST] = (box[4 + axis] - 1) // columns[layout.RATIO]
        # libjpeg-turbo blends neighbours only when it doubles, and across only if there are three samples or more.
        smooth = y[layout.RATIO] <= 2 and (x[layout.RATIO] == 1 or (x[layout.RATIO] == 2 and header[WIDTH] > 4))
        y[layout.IS_SMOOTH], x[layout.IS_SMOOTH] = smooth and y[layout.RATIO] == 2, smooth and x[layout.RATIO] == 2


@inlined
def write_quantizers(record: Array, header: Array, words: Array) -> None:
    for component in range(header[COMPONENTS]):
        table = record[header[QUANTIZATION + record[header[FRAME] + 12 + 3 * component]] :]
        for index in range(64):
            step = table[2 * index + 1] << 8 | table[2 * index + 2] if table[0] >> 4 else table[index + 1]
            words[64 * component + index] = np.int64(step) << 8 | _ZIGZAG[index]


@inlined
def _describe_blanks(record: Array, header: Array, standard: tuple[Array, Array], picture: Array) -> None:
    """A block of a flat area is symbol 0 of each table: no change in DC, and no AC values."""
    picture[layout.BLANK_CODE], picture[layout.BLANK_BITS] = -1, 1  # No single bit is -1.
    code = bits = 0
    for block in range(16):
        component = picture[layout.SCHEDULE] >> 2 * (block % picture[layout.MCU_BLOCKS]) & 3
        for row in (2 * component, 2 * component + 1):
            table = table_bytes(record, header, standard, table_slot(record, header, row))[0]
            own, length = _code_of_zero(table)
            code, bits = code << length | own, bits + length
            if not length or bits > 32:
                return
        picture[layout.BLANK_CODE], picture[layout.BLANK_BITS], picture[layout.BLANK_BLOCKS] = code, bits, block + 1


@inlined
def _code_of_zero(table: Array) -> tuple[int, int]:
    """The code of symbol 0 and its length, or zeros, from a table's counts and symbols."""
    code, at = 0, 16
    for length in range(1, 17):
        for _ in range(table[length - 1]):
            if table[at] == 0:
                return code, length
            code, at = code + 1, at + 1
        code <<= 1
    return 0, 0


@inlined
def _tables_end(header: Array) -> int:
    return 4 * QUANTIZER_WORDS + 4 * TABLE_SIZE * header[TABLE_PAIRS]


@inlined
def _points_of(picture: Array, row: int, stride: int, done: int) -> tuple[int, int]:
    """The range of seek points that a row of the box needs, less those before `done`."""
    first = (picture[layout.BOX_TOP] + row) * picture[layout.GRID_COLUMNS] + picture[layout.BOX_LEFT]
    return max(first // stride, done), (first + picture[layout.BOX_COLUMNS] - 1) // stride + 1


@inlined
def _end_of(points: Array, following: int, header: Array, dc: Array) -> int:
    """Where the bytes before a point end. They share one with it."""
    return read_point(points[following], header, dc)[0] + 1 if following < len(points) else header[END]


@brief
def _measure(
    data: Array, jobs: Array, headers: Array, words: Array, boxes: Array, pictures: Array, needs: Array, dc: Array
) -> None:
    for job in range(len(jobs)):
        offset, length, start, end, mcus, stride = jobs[job]
        header, picture, points = headers[job], pictures[job], words[start + HEAD : end]
        describe(data[offset : offset + length], header, boxes[job], picture)
        interval, size, lanes, done = header[RESTART] or mcus, 0, 0, 0
        if words[start + VERDICT] == SOUND:
            for row in range(picture[layout.BOX_ROWS]):
                first, done = _points_of(picture, row, stride, done)
                if first < done:
                    size += max(_end_of(points, done, header, dc) - read_point(points[first], header, dc)[0], 0)
                    lanes += done - first + (min(done * stride, mcus) - 1) // interval - first * stride // interval
        else:
            size = header[END] - header[SCAN]
            lanes = picture[layout.GUESSED_LANES] = (
                min(-(-mcus // interval), size // 2 + 1) + size // picture[layout.LANE_BYTES]
            )
        # A lane may share a byte with the next, and is padded to a word.
        needs[job, _BYTES] = (_tables_end(header) + min(size, 2 * length) + 4 * min(lanes, length) + _SPARE + 63) & -64
        needs[job, _LANES] = min(lanes, length)
        needs[job, _BLOCKS] = picture[layout.BOX_ROWS] * picture[layout.BOX_COLUMNS] * picture[layout.MCU_BLOCKS]


@inlined
def _add_lanes(
    record: Array, at: int, bit: int, limit: int, mcu: int, end: int, interval: int, dc: Array, number: int,
    picture: Array, data: Array, lanes: Array, used: Array,
) -> int:  # fmt: skip
    """Add the MCUs from `mcu` to `end`, whose bytes are from `at` to `limit`. Returns a verdict."""
    piece, blocks = picture[layout.LANE_BYTES], picture[layout.MCU_BLOCKS]
    while True:
        last, start = end if end <= interval else min(end, (mcu // interval + 1) * interval), used[_BYTES]
        at, size = unstuff(record, at, limit, data, start, len(data) - _SPARE)
        store_word(data, size, np.uint64(0))
        count, first = max(-((start - size) // piece), 1) if picture[layout.GUESSED_LANES] else 1, used[_LANES]
        if first + count > len(lanes):
            return ENDS_EARLY
        for index in range(count):
            lane, bits = lanes[np.uint64(first + index)], 8 * (size - start - index * piece)
            lane[layout.PICTURE] = number
            lane[layout.WORD] = (start + index * piece) >> 2
            lane[layout.LIMIT] = bits = min(bits, 2**30)
            lane[layout.STOP] = bits + 1 if index == count - 1 else 8 * piece
            lane[layout.END_BLOCK] = last * blocks
            lane[layout.ENTRY], lane[layout.BLOCK] = 16 * bit, mcu * blocks
            lane[layout.DC], lane[layout.DC + 1], lane[layout.DC + 2] = dc[0], dc[1], dc[2]
            lane[layout.WALKED], lane[layout.PREDECESSORS] = -1, index
        used[_BYTES], used[_LANES] = (size + 3) & -4, first + count
        if last == end:
            return SOUND
        at, bit, mcu = after_restart(record, at, mcu // interval), 0, last
        if at < 0:
            return -at
        dc[:] = 0


@inlined
def _write_picture(
    record: Array, header: Array, points: Array, mcus: int, stride: int, number: int, picture: Array, data: Array,
    lanes: Array, used: Array, dc: Array,
) -> int:  # fmt: skip
    # A picture with no index is one stretch, as if it had a single point at its start.
    guessed, interval, done = picture[layout.GUESSED_LANES] > 0, header[RESTART] or mcus, 0
    box_end = (picture[layout.BOX_TOP] + picture[layout.BOX_ROWS] - 1) * picture[layout.GRID_COLUMNS]
    box_end += picture[layout.BOX_LEFT] + picture[layout.BOX_COLUMNS]
    stride, end = (mcus, mcus) if guessed else (stride, box_end)
    for row in range(picture[layout.BOX_ROWS]):
        first, done = _points_of(picture, row, stride, done)
        below = _points_of(picture, row + 1, stride, done)[0] - first
        span = max(done - first, 1) if picture[layout.LANE_BYTES] == WHOLE else 1
        for point in range(first, done, span):
            if not guessed and point + below < len(points):  # The processor cannot foresee the jump to the next row.
                at = read_point(points[point + below], header, dc)[0]
                for line in range(5):
                    prefetch(record, at + 64 * line)
            limit = header[END] if guessed else _end_of(points, point + span, header, dc)
            at, bit = read_point(0 if guessed else points[point], header, dc)
            mcu, last = point * stride, min((point + span) * stride, end)
            verdict = _add_lanes(record, at, bit, limit, mcu, last, interval, dc, number, picture, data, lanes, used)
            if verdict != SOUND:
                return verdict
    return SOUND


@compiled
def write_some(
    first: int, last: int, files: Array, jobs: Array, headers: Array, words: Array, standard: tuple[Array, Array],
    pictures: Array, bounds: Array, verdicts: Array, lanes: Array, data: Array, scratch: Array,
) -> None:  # fmt: skip
    used, dc = scratch[0], scratch[1]
    for job in range(first, last):
        offset, length, start, end, mcus, stride = jobs[job]
        record, header, points = files[offset : offset + length], headers[job], words[start + HEAD : end]
        own_data = data[bounds[job, _BYTES] : bounds[job + 1, _BYTES]]
        own_lanes = lanes[bounds[job, _LANES] : bounds[job + 1, _LANES]]
        write_quantizers(record, header, own_data[: 4 * QUANTIZER_WORDS].view(np.int32))
        used[_BYTES], used[_LANES], verdicts[job] = _tables_end(header), 0, UNUSUAL
        if load_tables(record, header, standard, own_data[4 * QUANTIZER_WORDS : used[_BYTES]].view(np.uint16)):
            picture = pictures[job]
            if picture[layout.GUESSED_LANES] and picture[layout.LANE_BYTES] != WHOLE:
                _describe_blanks(record, header, standard, picture)
            verdicts[job] = _write_picture(
                record, header, points, mcus, stride, job, picture, own_data, own_lanes, used, dc
            )
        own_lanes[used[_LANES] if verdicts[job] == SOUND else 0 :] = 0  # A lane of zeros does nothing.


class Sections(NamedTuple):
    """The parts of the memory that `Scans.write` fills, as bytes."""

    verdicts: Any
    lanes: Any
    data: Any


class Scans:
    """The `samples` of a batch, which must be seekable. Those with a sound entry use it.

    A row of `windows` is a height and width, an offset in the output, and a corner within the box. A box is its top,
    left, bottom and right in MCUs, ends excluded, then its height and width in pixels. There will be a multiple of
    `group` lanes, and a guessed one has `lane_bytes`.
    """

    def __init__(
        self, entries: Entries, samples: Array, boxes: Array, windows: Array, group: int, lane_bytes: int
    ) -> None:
        self.samples = samples
        self._files = entries.data, entries.jobs[samples], entries.headers[samples], entries.words
        self.pictures = np.zeros((len(samples), layout.PICTURE_COLUMNS), np.int64)
        self.pictures[:, layout.LANE_BYTES] = lane_bytes
        self._bounds = bounds = np.zeros((len(samples) + 1, 3), np.int64)
        _measure(*self._files, boxes[samples], self.pictures, bounds[1:], np.empty(3, np.int64))
        bounds.cumsum(axis=0, out=bounds)
        self.pictures[:, : layout.LEFT + 1] = windows[samples]
        self.pictures[:, layout.FIRST_WORD] = bounds[:-1, _BYTES] >> 2
        self.pictures[:, layout.FIRST_LANE], self.pictures[:, layout.FIRST_BLOCK] = bounds[:-1, _LANES:].T
        size, self._lanes, self.blocks = bounds[-1].tolist()
        self._lanes_start = -(-4 * len(samples) // _ALIGNMENT) * _ALIGNMENT
        self._data_start = self._lanes_start + 4 * layout.LANE_COLUMNS * -(-self._lanes // group) * group
        self.nbytes = self._data_start + size

    def sections(self, memory: Any) -> Sections:
        """Of `nbytes` bytes, in an array or a tensor."""
        lanes, data = self._lanes_start, self._data_start
        return Sections(memory[: 4 * len(self.samples)], memory[lanes:data], memory[data:])

    def parts(self, memory: Array) -> tuple[Any, ...]:
        """The arguments of `write_some` that follow its range, for `nbytes` bytes."""
        verdicts, lanes, data = self.sections(memory)
        lanes = lanes.view(np.int32).reshape(-1, layout.LANE_COLUMNS)
        lanes[self._lanes :] = 0
        known = *self._files, jpeg_bits.standard_tables(), self.pictures, self._bounds
        return *known, verdicts.view(np.int32), lanes, data

    def write(self, memory: Array, share: Share) -> None:
        parts = self.parts(memory)
        share(lambda *run: write_some(*run, *parts, np.empty((2, 3), np.int64)), self._bounds[:, _BYTES])
