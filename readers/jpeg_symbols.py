"""Huffman decoding on the CPU, of several lanes at once.

Each symbol's place depends on the one before, so one lane leaves the processor mostly idle, and a jump at the end of
each block cannot be foreseen. Here lanes take turns, a symbol each, with no jump at all until one ends its chunk.

A lane's whole state is two words: the address of its next bit, and a `state` whose fields are, from the lowest bit,
3 zeros, the block (5), the slot (2), the zigzag place (7), and from bit 32 the offset of its next table.

Nothing checks bounds. A block ends after at most 64 symbols of 31 bits, so a chunk reads at most `SLACK` bytes.
"""

from typing import Any

import numpy as np

from headrace.compiling import apart, either, inlined, pointer, unlikely
from headrace.jpeg_layout import (
    CHUNK,
    INVALID,
    LINK_BITS_SHIFT,
    LINK_OFFSET_SHIFT,
    LOOKAHEAD,
    PASSED,
    SIZE_SHIFT,
    SLOTS,
    STEP_SHIFT,
    TABLE_SIZE,
)
from headrace.readers.words import word_at
from headrace.types import Array

SLACK = CHUNK * 256

_FIRST_LEVEL, _REST = 1 << LOOKAHEAD, 16 - LOOKAHEAD
_BLOCK_SHIFT, _TABLE_SHIFT = 3, 32

# The parts of the work area, in bytes. One base address for all of them leaves the registers to the lanes.
_FOLLOWING = 0  # for each slot and block, the state at the start of the next block, or -1
ENDS = _FOLLOWING + 8 * SLOTS * CHUNK  # and the bit after it
_ORIGINS = ENDS + 8 * SLOTS * CHUNK  # the address of each whole table
_INVALID = _ORIGINS + 8 * 8 * SLOTS  # for each slot, whether it has met bits that are no code
_TABLES = 4096  # the first levels of eight tables for each picture in work, so that AC is one bit away from DC
_TOKENS = _TABLES + 2 * 8 * SLOTS * _FIRST_LEVEL  # Row 0 is unused, and those after 64 take the ends of blocks.
ROW = 2 * SLOTS * CHUNK
FIRST_TOKENS = _TOKENS + ROW
SIZE = _TOKENS + 2 * (PASSED + 128 * SLOTS * CHUNK)

_u = np.uint64


@inlined
def take_tables(work: int, place: int, tables: int, pairs: int) -> None:
    """Make a picture's tables those of one of the places."""
    for number in range(2 * pairs):
        origin, table = tables + 2 * TABLE_SIZE * number, 8 * place + number
        pointer(work + _ORIGINS, np.int64)[table] = origin
        source, target = pointer(origin, np.int64), pointer(work + _TABLES + 2 * _FIRST_LEVEL * table, np.int64)
        for index in range(_FIRST_LEVEL // 4):
            target[index] = source[index]


@inlined
def start_chunk(work: int, slot: int, place: int, pairs: Array, count: int) -> int:
    """The state at the start of `count` blocks, each of which uses one of the `pairs` of the place's tables."""
    following = pointer(work + _FOLLOWING + 8 * CHUNK * slot, np.int64)
    first = 8 * place * _FIRST_LEVEL << _TABLE_SHIFT | slot * CHUNK << _BLOCK_SHIFT
    for block in range(_u(1), _u(CHUNK)):
        following[block - _u(1)] = first + (
            2 * _FIRST_LEVEL * pairs[block] << _TABLE_SHIFT | np.int64(block) << _BLOCK_SHIFT
        )
    following[count - 1], pointer(work + _INVALID, np.int64)[slot] = -1, 0
    return first


@inlined
def met_invalid_code(work: int, slot: int) -> bool:
    return pointer(work + _INVALID, np.int64)[slot] != 0


@inlined
def value_at(work: int, slot: int, block: int, step: int) -> int:
    """A block's value at a zigzag place. The first is its DC difference."""
    token = pointer(work + FIRST_TOKENS + step * ROW + 2 * (slot * CHUNK + block), np.uint16)
    ones: Any = (1 << (np.int64(token[0]) >> SIZE_SHIFT & 15)) - 1
    bits = token[PASSED] & ones
    return either(2 * bits > ones, bits, bits - ones)


@inlined
def _long_action(work: int, state: Any, link: Any, word: Any) -> Any:
    table = pointer(pointer(work + _ORIGINS, np.int64)[state >> _u(_TABLE_SHIFT + LOOKAHEAD)], np.uint16)
    rest = (word << _u(LOOKAHEAD) >> _u(64 - _REST)) << (link >> _u(LINK_BITS_SHIFT) & _u(7)) >> _u(_REST)
    action = _u(table[_u(_FIRST_LEVEL) + _u(2) * (link >> _u(LINK_OFFSET_SHIFT)) + rest])
    if action == INVALID:
        pointer(work + _INVALID, np.int64)[(state >> _u(_BLOCK_SHIFT)) // _u(CHUNK) % _u(SLOTS)] = 1
    return action


@inlined
def _symbol(work: int, bit: Any, state: Any) -> tuple[Any, Any]:
    word = word_at(bit >> _u(3)) << (bit & _u(7))
    action = _u(pointer(work + _TABLES, np.uint16)[(state >> _u(_TABLE_SHIFT)) + (word >> _u(64 - LOOKAHEAD))])
    if unlikely(not action & _u(31)):
        action = _long_action(work, state, action, word)
    bit += action & _u(63)
    state = state + (action & _u(63 << STEP_SHIFT)) | _u(_FIRST_LEVEL << _TABLE_SHIFT)
    token = pointer(work + _TOKENS + np.int64(np.uint32(state) >> _u(2)), np.uint16)
    token[0], token[PASSED] = action, word >> (-action & _u(63))  # Vectors turn these into a value more cheaply.
    block = work + np.int64(state & _u(SLOTS * CHUNK - 1 << _BLOCK_SHIFT))
    pointer(block + ENDS, np.uint64)[0] = bit
    return bit, either(state & _u(64 << STEP_SHIFT) != 0, pointer(block + _FOLLOWING, np.uint64)[0], state)


@inlined
def _walk(work: int, bits: Array, states: Array, count: int) -> None:
    bit0, bit1, bit2, bit3 = _u(bits[0]), _u(bits[1]), _u(bits[2]), _u(bits[3])
    state0, state1, state2, state3 = _u(states[0]), _u(states[1]), _u(states[2]), _u(states[3])
    while np.int64(state0 | state1 | state2 | state3) >= 0:
        bit0, state0 = _symbol(work, bit0, state0)
        if count > 1:
            bit1, state1 = _symbol(work, bit1, state1)
        if count > 2:
            bit2, state2 = _symbol(work, bit2, state2)
        if count > 3:
            bit3, state3 = _symbol(work, bit3, state3)
    bits[0], bits[1], bits[2], bits[3] = bit0, bit1, bit2, bit3
    states[0], states[1], states[2], states[3] = state0, state1, state2, state3


@apart
def walk(work: int, bits: Array, states: Array, count: int) -> None:
    """Decode the first `count` lanes until the state of one is negative. The others' states must be 0."""
    if count == 4:  # Each constant gives a loop of its own.
        _walk(work, bits, states, 4)
    elif count == 3:
        _walk(work, bits, states, 3)
    elif count == 2:
        _walk(work, bits, states, 2)
    else:
        _walk(work, bits, states, 1)
