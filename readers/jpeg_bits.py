"""Prepares a JPEG's coded data for either decoder: its Huffman tables, and its bytes with no stuffing.

The bytes are untrusted and nothing checks bounds at run time, so each function says what keeps its accesses in range.
"""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from headrace.compiling import inlined
from headrace.jpeg_layout import (
    BAD_RESTART,
    ENDS_EARLY,
    INVALID,
    LINK_BITS_SHIFT,
    LINK_OFFSET_SHIFT,
    LOOKAHEAD,
    SIZE_SHIFT,
    STEP_SHIFT,
    TABLE_SIZE,
)
from headrace.readers import jpeg_header
from headrace.readers.jpeg_header import HUFFMAN, SCAN_HEADER, TABLE_PAIRS
from headrace.readers.words import RUN, copy_until_ff
from headrace.types import Array

_SECOND_LEVEL, _REST = 1 << LOOKAHEAD, 16 - LOOKAHEAD


@cache
def standard_tables() -> tuple[Array, Array]:
    """A JPEG with the standard's example tables, which Motion-JPEG frames use without stating, and its header."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG")
    record = np.frombuffer(file.getvalue(), np.uint8)
    return record, jpeg_header.parse(record, np.zeros(1, np.int64), np.array([len(record)]))[0]


@inlined
def table_slot(record: Array, header: Array, row: int) -> int:
    """Which of the eight Huffman tables is component `c`'s for DC, at row `2 * c`, or for AC, at the next."""
    numbers: Any = np.int64(record[header[SCAN_HEADER] + 6 + (row & -2)])
    return 4 + (numbers & 3) if row & 1 else numbers >> 4 & 3


@inlined
def table_bytes(record: Array, header: Array, standard: tuple[Array, Array], slot: int) -> tuple[Array, bool]:
    """A table's sixteen counts and its symbols, which the parser found whole, and whether it has 1 to 256 of them."""
    if not header[HUFFMAN + slot]:
        record, header = standard
    start, size = header[HUFFMAN + slot], 16
    for index in range(16 if start else 0):
        size += record[start + index]
    return record[start : start + size], 16 < size <= 16 + 256


@inlined
def _fill(table: Array, start: int, count: int, action: int) -> None:
    for index in range(np.uint64(count)):
        table[np.uint64(start) + index] = action


@inlined
def _load_table(source: Array, is_ac: int, table: Array) -> bool:
    """Codes are taken from the last, so the first one met under a link is its longest, and sizes its second level.

    Those levels fit: one whose codes have one length has an action for each, there is at most one other of each size,
    and one more may be incomplete.
    """
    code, index = 0, len(source)  # Codes are padded to 16 bits.
    for length in range(1, 17):
        code += source[length - 1] << 16 - length
    if code >= 1 << 16:
        return False
    _fill(table, code >> _REST, _SECOND_LEVEL - (code >> _REST), 0)  # a link to the next line's
    table[_SECOND_LEVEL] = INVALID
    link, level, further = -1, 0, 1
    for length in range(16, 0, -1):
        span = 1 << 16 - length
        for _ in range(source[length - 1]):
            code, index = code - span, index - 1
            run, size = np.int64(source[index]) >> 4, np.int64(source[index]) & 15
            if run and not is_ac:
                return False
            step = run + 1 if size or run == 15 or not is_ac else 63
            action = step << STEP_SHIFT | size << SIZE_SHIFT | length + size
            if length <= LOOKAHEAD:
                _fill(table, code >> _REST, span >> _REST, action)
                continue
            if code >> _REST != link:
                link, level, further = code >> _REST, level + (1 << further), length - LOOKAHEAD
                table[link] = level >> 1 << LINK_OFFSET_SHIFT | further << LINK_BITS_SHIFT
                _fill(table, _SECOND_LEVEL + level, 1 << further, INVALID)
            place = (code & (1 << _REST) - 1) >> _REST - further
            _fill(table, _SECOND_LEVEL + level + place, span >> _REST - further, action)
    return True


@inlined
def load_tables(record: Array, header: Array, standard: tuple[Array, Array], tables: Array) -> bool:
    """Returns False for tables that libjpeg would refuse. In the others, every code indexes within its own table."""
    for row in range(2 * header[TABLE_PAIRS]):
        source, exists = table_bytes(record, header, standard, table_slot(record, header, row))
        if not exists or not _load_table(source, row & 1, tables[row * TABLE_SIZE : (row + 1) * TABLE_SIZE]):
            return False
    return True


@inlined
def unstuff(record: Array, at: int, end: int, bits: Array, size: int, most: int) -> tuple[int, int]:
    """Append coded bytes to the `size` in `bits`, less the zero that follows each 0xFF. Returns `at` and `size`.

    It stops at a marker, at `end`, or once there are `most`. `at` must not be negative, and `bits` must have `RUN`
    bytes after `most`, which may be overwritten.
    """
    end = min(end, len(record))
    while at < end and size < most:
        wanted = min(end - at, most - size)
        if at + RUN <= len(record):
            clean = copy_until_ff(bits, size, record, at)
            if clean == RUN and wanted >= RUN:  # Not folded into the next lines, so that this branch is predicted.
                at, size = at + RUN, size + RUN
                continue
        else:
            bits[size], clean = record[at], int(record[at] != 0xFF)
        at, size = at + min(clean, wanted), size + min(clean, wanted)
        if clean < wanted and record[np.uint64(at)] == 0xFF:
            code = marker_code(record, at)
            if code == len(record) or record[code]:
                break
            bits[size] = 0xFF
            at, size = code + 1, size + 1
    return at, size


@inlined
def after_restart(record: Array, at: int, number: int) -> int:
    """The place after the marker at `at` if it is the one that ends interval `number`, or else a verdict, negated."""
    at = marker_code(record, at)
    if at >= len(record) or not 0xD0 <= record[at] <= 0xD7:
        return -ENDS_EARLY
    return at + 1 if record[at] == 0xD0 + number % 8 else -BAD_RESTART


@inlined
def marker_code(record: Array, at: int) -> int:
    """The place of the first byte from `at` on that is not 0xFF, or the record's length."""
    while at < len(record) and record[at] == 0xFF:
        at += 1
    return at
