"""Walks a JPEG's coded data without decoding it: all that is kept is the position and the DC values.

The bytes are untrusted and nothing checks bounds at run time, so each function says what keeps its accesses in range.
"""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from headrace.compiling import inlined
from headrace.readers import jpeg_header
from headrace.readers.jpeg_header import BLOCKS, COMPONENTS, HUFFMAN, SCAN_HEADER
from headrace.readers.words import load_word, store_word
from headrace.types import Array

# A buffer of coded bits needs this many bytes after them. A block is at most 64 symbols of 31 bits, and the position
# is checked only between blocks.
SLACK = 288

# A row of `tables` is one Huffman table: component `c` has DC at row `2 * c`, and AC after it.
_LOOKAHEAD = 10
_LIMITS = 1 << _LOOKAHEAD  # by code length: the 16-bit values below this have a code no longer than that
_OFFSETS = _LIMITS + 17  # by code length: what to add to a code to get its symbol's column
_COUNTS = _OFFSETS + 17
_SYMBOLS = _COUNTS + 16
_COLUMNS = _SYMBOLS + 256
_BAD_CODE = 1 << 20  # as a step along the block, it ends the loop like any other


def new_tables() -> Array:
    return np.empty((6, _COLUMNS), np.int32)


@cache
def standard_tables() -> tuple[Array, Array]:
    """A JPEG with the standard's example tables, which Motion-JPEG frames use without stating, and its header."""
    Image.new("RGB", (1, 1)).save(file := io.BytesIO(), "JPEG")
    record = np.frombuffer(file.getvalue(), np.uint8)
    return record, jpeg_header.parse(record, np.zeros(1, np.int64), np.array([len(record)]))[0]


@inlined
def table_slot(record: Array, header: Array, row: int) -> int:
    """Which of the eight Huffman tables a row of `tables` stands for."""
    numbers: Any = np.int64(record[header[SCAN_HEADER] + 6 + (row & -2)])
    return 4 + (numbers & 3) if row & 1 else numbers >> 4 & 3


@inlined
def copy_table(record: Array, header: Array, standard: tuple[Array, Array], slot: int, out: Array, at: int) -> int:
    """Copy a table's sixteen counts and up to 256 symbols, which the parser found whole. Returns the end, or -1."""
    if not header[HUFFMAN + slot]:
        record, header = standard
    start, size = header[HUFFMAN + slot], 16
    for index in range(16 if start else 0):
        size += record[start + index]
    if not 16 < size <= 16 + 256:
        return -1
    for index in range(size):
        out[at + index] = record[start + index]
    return at + size


@inlined
def _action(symbol: int, length: int, is_ac: int) -> int:
    """The bits to pass over, plus 256 times the step along the block, or for DC the size of the difference."""
    size = symbol & 15
    step = size if not is_ac else (symbol >> 4) + 1 if size or symbol == 0xF0 else 64
    return (length + size) | step << 8


@inlined
def load_tables(record: Array, header: Array, standard: tuple[Array, Array], tables: Array) -> bool:
    """Returns False for tables that libjpeg would refuse. In the others, every code indexes within its row."""
    for row in range(2 * header[COMPONENTS]):
        table = tables[row]
        if copy_table(record, header, standard, table_slot(record, header, row), table, _COUNTS) < 0:
            return False
        code = index = filled = 0
        for length in range(1, 17):
            table[_OFFSETS + length] = _SYMBOLS + index - code
            if code + table[_COUNTS + length - 1] >= 1 << length:
                return False
            for _ in range(table[_COUNTS + length - 1]):
                symbol = np.int64(table[_SYMBOLS + index])
                if symbol > 15 and not row & 1:
                    return False
                code, index = code + 1, index + 1
                if length <= _LOOKAHEAD:
                    table[filled : code << _LOOKAHEAD - length] = _action(symbol, length, row & 1)
                    filled = code << _LOOKAHEAD - length
            table[_LIMITS + length] = code << 16 - length
            code <<= 1
        table[filled:_LIMITS] = 0
    return True


@inlined
def peek(bits: Array, at: int) -> Any:
    """The bits from `at` on, first in the highest place. At least 57 of them are real."""
    return load_word(bits, at >> 3) << np.uint64(at & 7)


@inlined
def _look_up(tables: Array, row: Any, word: Any) -> int:
    action = tables[row, word >> np.uint64(64 - _LOOKAHEAD)]
    if action:
        return action
    value = np.int64(word >> np.uint64(48))
    for length in range(_LOOKAHEAD + 1, 17):
        if value < tables[row, _LIMITS + length]:
            return _action(tables[row, tables[row, _OFFSETS + length] + (value >> 16 - length)], length, row & 1)
    return _BAD_CODE << 8


@inlined
def skip_block(bits: Array, at: int, tables: Array, component: int) -> tuple[int, int, int]:
    """The DC difference, the position after it, and the position after the block, or -1 after a bad code."""
    word = peek(bits, at)
    action = _look_up(tables, np.uint64(2 * component), word)
    used, size, row = action & 255, action >> 8, np.uint64(2 * component + 1)
    if size == _BAD_CODE:
        return 0, at, -1
    difference = np.int64(word >> np.uint64(64 - used)) & (1 << size) - 1
    if difference < (1 << size) >> 1:
        difference -= (1 << size) - 1
    middle = at = at + used
    word, place = word << np.uint64(used), 1
    while place < 64:
        action = _look_up(tables, row, word)
        # Loading from the old position lets the load overlap the look-up. It leaves at least 26 real bits.
        word = peek(bits, at) << np.uint64(action & 63)
        at += action & 255
        place += action >> 8
    return difference, middle, at if place < _BAD_CODE else -1


@inlined
def skip_mcus(bits: Array, at: int, end: int, count: int, header: Array, tables: Array, dc: Array) -> int:
    """The position after `count` MCUs, with `dc` updated. It is -1 after a bad code, and past `end` if bits ran out."""
    for _ in range(count):
        for component in range(header[COMPONENTS]):
            for _ in range(header[BLOCKS + component]):
                if not 0 <= at <= end:
                    return at
                difference, _, at = skip_block(bits, at, tables, component)
                dc[component] += difference
    return at


@inlined
def has_ff(word: Any) -> bool:
    return (~word - np.uint64(0x0101010101010101)) & word & np.uint64(0x8080808080808080) != 0


@inlined
def unstuff(record: Array, at: int, end: int, bits: Array, size: int, most: int) -> tuple[int, int]:
    """Append coded bytes to the `size` in `bits`, less the zero that follows each 0xFF. Returns `at` and `size`.

    It stops at a marker, at `end`, or once there are `most`. `at` must not be negative, nor `most` past `bits`.
    """
    end = min(end, len(record))
    while at < end and size < most:
        for _ in range(min(end - at, most - size) >> 3):
            word = load_word(record, at)
            if has_ff(word):
                break
            store_word(bits, size, word)
            at, size = at + 8, size + 8
        while at < end and size < most and record[at] != 0xFF:
            bits[size] = record[at]
            at, size = at + 1, size + 1
        if at < end and size < most:
            code = marker_code(record, at)
            if code == len(record) or record[code]:
                break
            bits[size] = 0xFF
            at, size = code + 1, size + 1
    return at, size


@inlined
def marker_code(record: Array, at: int) -> int:
    """The place of the first byte from `at` on that is not 0xFF, or the record's length."""
    while at < len(record) and record[at] == 0xFF:
        at += 1
    return at
