"""Huffman decoding of one restart interval of a JPEG that has several scans, such as a progressive one.

A set of frequencies is a word, with a bit for each zigzag place. So a refinement finds its next zero, and counts the
values on the way to it, with no jump for each value. Every block has such a word, and a slot for its values: one of its
own if it is wanted, or else slot 0. `values` is [chunk of slots][zigzag place][slot], as the inverse DCT takes it.

Nothing checks bounds within a block, which reads less than `SLACK` bytes.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace.compiling import address_of, apart, inlined, pointer, unlikely
from headrace.jpeg_layout import CHUNK
from headrace.readers.words import count_ones, deposit, lowest_one, reversed_bits, word_at
from headrace.types import Array

SLACK = 512

# A table has an entry for the next _SHORT bits, or 0 for a longer code, and last, where its counts are in the record.
# An entry has the bits to pass over, how many of those follow the code, a run of zeros, and 2 to the power of that run.
# The last is 0 at the end of a band.
_SHORT = 10
PLACE = 1 << _SHORT
_SIZE_SHIFT, _RUN_SHIFT, _POWER_SHIFT = 8, 12, 16

# Of `state`. ODD is for whatever libjpeg might read in a way of its own, and _DC has a value for each part of a scan.
IS_PROGRESSIVE, INVALID, ODD, _DC, STATE_SIZE = 0, 1, 2, 3, 7

_u = np.uint64  # Sets are unsigned, since their arithmetic wraps.
_i: Any = np.int64
_ONE = _u(1)


class Work(NamedTuple):
    bits: Array  # an interval's, with no stuffing
    tables: Array  # four for DC, then four for AC
    state: Array
    grids: Array  # as in `jpeg_walk`
    precisions: Array  # for each component and zigzag place, its lowest known bit, or -1
    order: Array  # a scan's blocks, each as 4 times its number, plus its component's part in the scan
    slots: Array
    nonzero: Array
    corrections: Array  # for each slot, the values that the last refinement moves away from zero
    values: Array


class Band(NamedTuple):
    """A scan holds the zigzag places from `first` to `last`: their bits from `shift` up, or that one alone."""

    first: int
    last: int
    shift: int
    refines: bool


@inlined
def _entry(length: int, symbol: Any, is_ac: int, state: Array) -> Any:
    run, size = _i(symbol) >> 4, _i(symbol) & 15
    if is_ac and not size and run < 15:
        size = run * state[IS_PROGRESSIVE]
        return length + size | size << _SIZE_SHIFT
    state[ODD] |= run and not is_ac
    return length + size | size << _SIZE_SHIFT | run << _RUN_SHIFT | 1 << run + _POWER_SHIFT


@apart
def take_tables(record: Array, at: int, end: int, work: Work) -> bool:
    """Returns whether libjpeg takes them too."""
    while at + 17 <= end and not record[at] & 0xEC:
        table, code, symbol = work.tables[record[at] >> 2 | record[at] & 3], 0, at + 17
        table[:], table[PLACE] = 0, at + 1
        for length in range(1, 17):
            for _ in range(record[at + length]):
                following = code + (1 << 16 - length)
                if symbol >= end or following >= 1 << 16:
                    return False
                entry = _entry(length, record[symbol], record[at] >> 4, work.state)
                for index in range(_u(code >> 16 - _SHORT), _u(following >> 16 - _SHORT if length <= _SHORT else 0)):
                    table[index] = entry
                code, symbol = following, symbol + 1
        at = symbol
    return at == end


@apart
def _long_entry(counts: int, word: Any, state: Any) -> Any:
    """Bits that are no code end the band. The table's class is the byte before its `counts`."""
    table, symbol, code = pointer(counts - 1, np.uint8), 17, _i(word >> _u(48))
    for length in range(1, 17):
        count = _i(table[length])
        if code >> 16 - length < count:
            return _u(_entry(length, table[symbol + (code >> 16 - length)], table[0] >> 4, state))
        code, symbol = code - (count << 16 - length), symbol + count
    state[INVALID] = 1
    return _ONE


@inlined
def _peek(bit: Any) -> Any:
    """At least 57 bits, from one that is counted from address 0."""
    return word_at(bit >> _u(3)) << (bit & _u(7))


@inlined
def _peek_whole(bit: Any) -> Any:
    return _peek(bit) | _u(pointer(_i(bit >> _u(3)), np.uint8)[8]) << (bit & _u(7)) >> _u(8)


@inlined
def _appended(bits: Any, word: Any, count: Any) -> Any:
    """With up to 63 more, from the top of a word."""
    return bits << count | word >> _ONE >> (count ^ _u(63))


@inlined
def _symbol(record: int, table: Any, state: Any, top: Any, word: Any) -> tuple[Any, Any, Any, Any]:
    """The entry for the `top` of a word, the bits that it passes, the number after its code, and that one's bits."""
    entry = _u(table[top >> _u(64 - _SHORT)])
    if unlikely(not entry):
        entry = _long_entry(record + table[PLACE], word, state)
    total, size = entry & _u(63), entry >> _u(_SIZE_SHIFT) & _u(15)
    return entry, total, _i(word >> (-total & _u(63)) & (_ONE << size) - _ONE), _i(size)


@inlined
def _signed(number: int, size: int) -> int:
    ones = (1 << size) - 1
    return number - (ones & (2 * number - ones - 1) >> 63)


@inlined
def _values_of(work: Work, slot: Any) -> Any:
    return pointer(address_of(work.values) + 2 * (_i(slot) + 63 * (_i(slot) & -CHUNK)), np.int16)


@inlined
def _table(work: Work, number: int) -> Any:
    return pointer(address_of(work.tables[number]), np.uint32)


@inlined
def _first_values(record: int, table: Any, work: Work, band: Band, block: int, bit: Any) -> tuple[Any, int]:
    """Returns the bit after them, and how many further blocks have none."""
    values, step, known = _values_of(work, work.slots[block]), max(band.first, 1), _u(0)
    state = pointer(address_of(work.state), np.int64)
    top = word = _peek(bit)
    while True:
        entry, total, number, size = _symbol(record, table, state, top, word)
        top, bit = word << total, bit + total  # The next look-up then need not wait for the next load.
        if not entry >> _u(_POWER_SHIFT):
            work.nonzero[block] |= known
            return bit, (1 << size) + number - 1
        word, step = _peek(bit), step + _i(entry >> _u(_RUN_SHIFT) & _u(15))
        values[(step & 63) * CHUNK] = _signed(number, size) << band.shift
        known, step = known | _u(size > 0) << _u(step & 63), step + 1
        if step > band.last:
            work.nonzero[block] |= known
            work.state[ODD] |= step > band.last + 1
            return bit, 0


@apart
def _pass_dc(record: int, scan: Array, work: Work, band: Band, order: Array, bit: Any, limit: Any) -> Any:
    """And in a sequential scan, each block's other values."""
    state = pointer(address_of(work.state), np.int64)
    work.state[_DC:] = 0
    for item in order:
        block, part = _u(item >> 2), _u(item & 3)
        values, numbers, word = _values_of(work, work.slots[block]), scan[_u(2) + _u(2) * part], _peek(bit)
        if band.refines:
            values[0], bit = values[0] | _i(word >> _u(63)) << band.shift, bit + _ONE
        else:
            _, total, number, size = _symbol(record, _table(work, numbers >> 4), state, word, word)
            state[_u(_DC) + part] += _signed(number, size)
            values[0], bit = state[_u(_DC) + part] << band.shift, bit + total
        if band.last:
            bit = _first_values(record, _table(work, 4 + (numbers & 3)), work, band, block, bit)[0]
        if bit > limit:
            break
    return bit


@apart
def _pass_first(record: int, table: Any, work: Work, band: Band, order: Array, bit: Any, limit: Any) -> Any:
    index = 0
    while index < len(order) and bit <= limit:
        bit, empty = _first_values(record, table, work, band, _u(order[_u(index)] >> 2), bit)
        index += 1 + empty
    return bit


@apart
def _pass_refinement(record: int, table: Any, work: Work, band: Band, order: Array, bit: Any, limit: Any) -> Any:
    """A symbol's run counts only zeros. Each other value on the way has a bit, which says whether it grows."""
    places, ended, one = (_u(2) << _u(band.last)) - (_ONE << _u(band.first)), 0, 1 << band.shift
    state = pointer(address_of(work.state), np.int64)
    for item in order:
        block = _u(item >> 2)
        slot, known = work.slots[block], work.nonzero[block]
        values, old = _values_of(work, slot), known & places
        waiting, zeros, gathered = old, places & ~known, _u(0)
        top = word = _peek(bit)
        while not ended and waiting | zeros:
            entry, total, number, size = _symbol(record, table, state, top, word)
            if not entry >> _u(_POWER_SHIFT):
                bit, ended = bit + total, (1 << size) + number
                break
            target = fresh = deposit(entry >> _u(_POWER_SHIFT), zeros)
            passed, after = count_ones(waiting & target - _ONE), word << total
            top, value = after << passed, one if word >> (-total & _u(63)) & _ONE else -one
            if unlikely(size != 1) or unlikely(not target) or unlikely(total + passed > _u(57 - _SHORT)):
                after, top = _peek_whole(bit + total), _peek(bit + total + passed)
                fresh, value = (target, value) if size else (_u(0), 0)
                state[ODD] |= size > 1 or not target
            bit, gathered = bit + total + passed, _appended(gathered, after, passed)
            word, waiting, zeros = _peek(bit), waiting & -target, zeros & (target ^ -target)
            values[(lowest_one(target) & _u(63)) * _u(CHUNK)], known = value, known | fresh
        passed, ended = count_ones(waiting), max(ended - 1, 0)
        gathered = _appended(gathered, _peek_whole(bit), passed) << (-count_ones(old) & _u(63))
        work.corrections[_u(slot)] = deposit(reversed_bits(gathered), old)
        work.nonzero[block] = known
        bit += passed
        if bit > limit:
            break
    return bit


@inlined
def pass_interval(record: Array, scan: Array, work: Work, band: Band, order: Array, size: int) -> int:
    """Decode the blocks in `order` from `size` bytes of `work.bits`. Returns the bits left over, or less than 0."""
    bit, at, table = _u(8 * address_of(work.bits)), address_of(record), _table(work, 4 + (scan[2] & 3))
    limit = bit + _u(8 * size)
    if not band.first:
        return _i(limit - _pass_dc(at, scan, work, band, order, bit, limit))
    if band.refines:
        return _i(limit - _pass_refinement(at, table, work, band, order, bit, limit))
    return _i(limit - _pass_first(at, table, work, band, order, bit, limit))


@apart
def correct(work: Work, band: Band, first: int, end: int) -> None:
    """Apply a refinement's corrections to the slots from `first` to `end`, which are whole chunks."""
    for slot in range(first, end, CHUNK):
        values, corrections = _values_of(work, slot), pointer(address_of(work.corrections) + 8 * slot, np.uint64)
        for step in range(band.first, band.last + 1):
            for lane in range(CHUNK):
                value, more = values[step * CHUNK + lane], np.int16(1 << band.shift)
                moved = np.int16(value + more) if value > 0 else np.int16(value - more)
                values[step * CHUNK + lane] = moved if corrections[lane] & _ONE << _u(step) else value
