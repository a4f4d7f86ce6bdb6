"""Walks the scans of the Huffman-coded JPEGs that have no seek index: progressive, CMYK, or of several scans.

That gives `jpeg_progressive` its values. It also finds damage in the files that a library decodes: libjpeg makes up
what is missing, and neither Pillow nor nvImageCodec passes on its warning.
"""

import numpy as np

from headrace.compiling import apart, compiled, inlined
from headrace.jpeg_layout import BAD_CODE, CHUNK, ENDS_EARLY, SOUND, SURPLUS, UNKNOWN
from headrace.readers import index_cache, jpeg_blocks
from headrace.readers.jpeg_bits import after_restart, unstuff
from headrace.readers.jpeg_blocks import INVALID, IS_PROGRESSIVE, ODD, PLACE, SLACK, STATE_SIZE, Band, Work
from headrace.readers.jpeg_header import (
    APP0,
    COMMENT,
    COMPONENTS,
    DHT,
    DRI,
    EOI,
    FRAME,
    HEIGHT,
    PROGRESSIVE,
    SCAN,
    SOS,
    WIDTH,
    number_at,
)
from headrace.readers.jpeg_index import Entries, refuse_damage
from headrace.readers.words import load_word
from headrace.types import Array

_ZEROS = 8  # So many left over after a progressive scan stand where its end, or later scans, should be.

# Columns of a component's grid: its blocks in an MCU, in the picture, and in whole MCUs; then the number of its first
# block, and the range of its slots.
DOWN, ACROSS, _ROWS, _COLUMNS, _ALL_ROWS, PITCH, FIRST, FIRST_SLOT, END_SLOT, _GRID_COLUMNS = range(10)


def most_blocks(headers: Array) -> int:
    return int(((headers[:, HEIGHT : WIDTH + 1] // 8 + 4).prod(axis=1) * headers[:, COMPONENTS]).max())


def new_work(length: int, blocks: int, corrections: Array, values: Array) -> Work:
    """For files of up to that length, and so many blocks."""
    small = np.empty((8, PLACE + 1), np.uint32), np.empty(STATE_SIZE, np.int64), np.zeros((4, _GRID_COLUMNS), np.int64)
    by_block = np.empty(blocks, np.int32), np.zeros(blocks, np.int32), np.empty(blocks, np.uint64)
    return Work(np.zeros(length + SLACK, np.uint8), *small, np.empty((4, 64), np.int8), *by_block, corrections, values)


@inlined
def _component(frame: Array, name: int) -> int:
    for number in range(np.int64(frame[5])):
        if frame[6 + 3 * number] == name:
            return number
    return -1


@apart
def open_frame(record: Array, header: Array, work: Work) -> bool:
    """Returns whether it is one that can be walked. Of the others, the library is the judge."""
    frame, grids, blocks = record[header[FRAME] + 4 :], work.grids[: header[COMPONENTS]], 0
    for axis in range(2):
        most = 1
        for number, grid in enumerate(grids):
            grid[DOWN + axis] = frame[7 + 3 * number] >> 4 * axis & 15
            most = max(most, grid[DOWN + axis])
            # libjpeg forgives components that share a name.
            if not 1 <= grid[DOWN + axis] <= 4 or _component(frame, frame[6 + 3 * number]) != number:
                return False
        for grid in grids:
            grid[_ROWS + axis] = -(-header[HEIGHT + axis] * grid[DOWN + axis] // (8 * most))
            grid[_ALL_ROWS + axis] = -(-header[HEIGHT + axis] // (8 * most)) * grid[DOWN + axis]
    for grid in grids:
        grid[FIRST], blocks = blocks, blocks + grid[_ALL_ROWS] * grid[PITCH]
    work.nonzero[:blocks], work.precisions[:], work.tables[:, PLACE], work.state[:] = 0, -1, 0, 0
    work.state[IS_PROGRESSIVE] = record[header[FRAME] + 1] == PROGRESSIVE
    return True


@inlined
def _can_walk(frame: Array, scan: Array, band: Band, work: Work) -> bool:
    for at in range(1, len(scan) - 3, 2):
        numbers = scan[at + 1]
        if _component(frame, scan[at]) < 0 or numbers & 0xCC:
            return False
        for before in range(1, at, 2):
            if _component(frame, scan[before]) >= _component(frame, scan[at]):
                return False
        has_dc, has_ac = work.tables[numbers >> 4, PLACE], work.tables[4 + (numbers & 3), PLACE]
        if not (has_dc or band.first or band.refines) or (band.last and not has_ac):
            return False
    is_one_kind = not work.state[IS_PROGRESSIVE] or (scan[0] == 1 if band.first else not band.last)
    return band.first <= band.last < 64 and band.shift <= 13 and is_one_kind


@inlined
def _note_precisions(frame: Array, scan: Array, band: Band, work: Work) -> None:
    """Each scan should bring new places, or the next bit of known ones."""
    work.state[ODD] |= band.refines and scan[-1] >> 4 != band.shift + 1
    for at in range(1, len(scan) - 3, 2):
        own = work.precisions[_component(frame, scan[at])]
        for step in range(band.first, band.last + 1):
            work.state[ODD] |= own[step] != (band.shift + 1 if band.refines else -1)
            own[step] = band.shift


@inlined
def _list_blocks(frame: Array, scan: Array, work: Work) -> tuple[int, int]:
    """Fill in the `order`. Returns the number of MCUs, and the blocks in each."""
    grid, size = work.grids[_component(frame, scan[1])], 0
    rows, columns = grid[_ROWS], grid[_COLUMNS]
    if scan[0] == 1:
        for row in range(rows):
            own, first = work.order[row * columns :], grid[FIRST] + row * grid[PITCH]
            for column in range(columns):
                own[column] = 4 * (first + column)
        return rows * columns, 1
    rows, columns = grid[_ALL_ROWS] // grid[DOWN], grid[PITCH] // grid[ACROSS]
    for mcu in range(rows * columns):
        row, column = divmod(mcu, columns)
        for part in range(np.int64(scan[0])):
            grid = work.grids[_component(frame, scan[1 + 2 * part])]
            for y in range(row * grid[DOWN], (row + 1) * grid[DOWN]):
                for x in range(column * grid[ACROSS], (column + 1) * grid[ACROSS]):
                    work.order[np.uint64(size)], size = 4 * (grid[FIRST] + y * grid[PITCH] + x) + part, size + 1
    return rows * columns, size // (rows * columns)


@apart
def _pass_scan(record: Array, at: int, frame: Array, scan: Array, restart: int, work: Work) -> int:
    """The place after the coded data that starts `at`, or else a verdict, negated."""
    if len(scan) < 6 or len(scan) != 4 + 2 * scan[0]:
        return -UNKNOWN
    band = Band(0, 63, 0, False)
    if work.state[IS_PROGRESSIVE]:
        fields = number_at(scan, len(scan) - 3, 3, True)
        band = Band(fields >> 16, fields >> 8 & 255, fields & 15, fields & 0xF0 != 0)
    if not _can_walk(frame, scan, band, work):
        return -UNKNOWN
    _note_precisions(frame, scan, band, work)
    (mcus, blocks), size, left = _list_blocks(frame, scan, work), 0, 0
    interval = restart or mcus
    for first in range(0, mcus, interval):
        at = after_restart(record, at, first // interval - 1) if first else at
        if at < 0:
            return at
        at, size = unstuff(record, at, len(record), work.bits, 0, len(record))
        work.bits[size : size + 8], order = 0, work.order[first * blocks : min(first + interval, mcus) * blocks]
        left = jpeg_blocks.pass_interval(record, scan, work, band, order, size)
        if left < 0 or work.state[INVALID]:
            return -BAD_CODE if work.state[INVALID] else -ENDS_EARLY
    if band.refines and band.first:
        grid = work.grids[_component(frame, scan[1])]
        jpeg_blocks.correct(work, band, grid[FIRST_SLOT], grid[END_SLOT])
    is_filled = left >> 3 >= _ZEROS and not load_word(work.bits, size - _ZEROS)
    return -ENDS_EARLY if is_filled and work.state[IS_PROGRESSIVE] else at


@apart
def walk(record: Array, header: Array, work: Work) -> int:
    """The verdict on an open frame. Its values are libjpeg's unless the state is `ODD`."""
    frame, at, restart = record[header[FRAME] + 4 :], 2, 0
    while at + 4 <= len(record) and not (record[at] == 0xFF and record[at + 1] == EOI):
        marker = record[at + 1]
        if record[at] != 0xFF or marker == 0xFF or marker <= 1 or 0xD0 <= marker < EOI:
            if header[SCAN] < at < len(record) - _ZEROS and not load_word(record, at):  # They began in a table.
                return ENDS_EARLY
            work.state[ODD] |= record[at] != 0xFF or marker != 0xFF
            at += 1
            continue
        start, at = at + 4, at + 2 + max(number_at(record, at + 2, 2, True), 2)
        if at > len(record):
            return ENDS_EARLY
        body = record[start:at]
        if marker == DRI and len(body) == 2:
            restart = number_at(body, 0, 2, True)
        elif marker == DHT:
            if not jpeg_blocks.take_tables(record, start, at, work):
                return UNKNOWN
        elif marker == SOS:
            at = _pass_scan(record, at, frame, body, restart, work)
            if at <= 0:
                return -at
        elif marker == DRI or start > header[SCAN]:
            work.state[ODD] |= marker & 0xF0 != APP0 and marker != COMMENT
    for own in work.precisions[: header[COMPONENTS]]:
        scanned = False
        for precision in own:
            scanned |= precision >= 0
            work.state[ODD] |= precision != 0  # libjpeg smooths a picture that lacks some of its bits.
        if not scanned:
            return ENDS_EARLY
    return SOUND


@compiled
def _walk_files(data: Array, jobs: Array, headers: Array, work: Work, verdicts: Array) -> None:
    for job in range(len(jobs)):
        record = data[jobs[job, 0] : jobs[job, 0] + jobs[job, 1]]
        verdicts[job] = walk(record, headers[job], work) if open_frame(record, headers[job], work) else UNKNOWN


def verdicts_of(entries: Entries, samples: Array) -> Array:
    """For JPEGs that are Huffman-coded."""
    jobs, headers, verdicts = entries.jobs[samples], entries.headers[samples], np.empty(len(samples), np.int64)
    work = new_work(jobs[:, 1].max(), most_blocks(headers), np.empty(CHUNK, np.uint64), np.empty(64 * CHUNK, np.int16))
    _walk_files(entries.data, jobs, headers, work, verdicts)
    return verdicts


def vet(entries: Entries, samples: Array) -> None:
    """Raise for a damaged JPEG that the seek index cannot walk. A process walks the same bytes only once."""
    headers, sound = entries.headers[samples], index_cache.current().sound
    is_huffman = entries.data[entries.jobs[samples, 0] + headers[:, FRAME] + 1] <= PROGRESSIVE
    samples = samples[is_huffman & (headers[:, COMPONENTS] <= 4) & ~entries.walkable[samples]]
    if len(samples) and (new := ~sound.has(hashes := entries.hashes(samples))).any():
        verdicts = verdicts_of(entries, samples[new])
        sound.add(hashes[new][verdicts < SURPLUS])
        refuse_damage(samples[new], verdicts)
