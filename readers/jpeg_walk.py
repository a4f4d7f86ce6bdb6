"""Finds damage in the Huffman-coded JPEGs that a library decodes: progressive ones, CMYK, and those of several scans.

libjpeg makes up what is missing, and neither Pillow nor nvImageCodec passes on its warning. This walk counts bits and
keeps no values: of each block it needs only a word that says which of its frequencies are not zero.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace.compiling import apart, compiled, inlined
from headrace.errors import SampleError
from headrace.jpeg_layout import BAD_CODE, ENDS_EARLY, SOUND, SURPLUS, UNKNOWN
from headrace.readers import index_cache
from headrace.readers.jpeg_bits import after_restart, unstuff
from headrace.readers.jpeg_header import (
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
from headrace.readers.jpeg_index import DAMAGE, Entries
from headrace.readers.words import load_word
from headrace.types import Array

_SLACK = 512  # bytes, more than one block can read
_SHORT = 10  # bits of the codes that take one look-up
_PLACE = 1 << _SHORT  # the last column of a table: where its counts are in the record, or 0
_ONE = np.uint64(1)  # Sets of frequencies are unsigned, since their arithmetic wraps.
_INVALID = 2**60  # as a bit's place
_ZEROS = 8  # So many left over after a progressive scan stand where its end, or later scans, should be.
_FIRST, _LAST, _REFINES, _IS_PROGRESSIVE, _RUN = range(5)  # of `band`; the last counts blocks that have ended already


class _Work(NamedTuple):
    bits: Array
    tables: Array  # four for DC, then four for AC, of a length and a symbol for each short code
    nonzero: Array  # by component and block
    band: Array


@inlined
def _count(word: Any) -> Any:
    """The number of set bits, in a form that LLVM knows."""
    count = 0
    while word:
        word, count = word & word - _ONE, count + 1
    return count


@inlined
def _peek(bits: Array, bit: int) -> Any:
    """The next 16 bits."""
    return np.int64(load_word(bits, bit >> 3) >> np.uint64(48 - (bit & 7))) & 0xFFFF


@apart
def _take_tables(record: Array, at: int, end: int, tables: Array) -> bool:
    while at + 17 <= end and not record[at] & 0xEC:
        table, code, symbol = tables[record[at] >> 2 | record[at] & 3], 0, at + 17
        table[:], table[_PLACE] = 0, at + 1
        for length in range(1, 17):
            for _ in range(record[at + length]):
                following = code + (1 << 16 - length)
                if symbol >= end or following >= 1 << 16:
                    return False
                if length <= _SHORT:
                    table[code >> 16 - _SHORT : following >> 16 - _SHORT] = length << 8 | record[symbol]
                code, symbol = following, symbol + 1
        at = symbol
    return at == end


@apart
def _long_code(record: Array, counts: int, word: int) -> int:
    symbol = counts + 16
    for length in range(1, 17):
        count: Any = np.int64(record[counts + length - 1])
        if word >> 16 - length < count:
            return length << 8 | record[symbol + (word >> 16 - length)]
        word, symbol = word - (count << 16 - length), symbol + count
    return 0


@inlined
def _symbol(record: Array, table: Array, bits: Array, bit: int) -> tuple[Any, Any, Any]:
    """A code's length, which is 0 if it is none, its run and its size."""
    word = _peek(bits, bit)
    found = table[np.uint64(word >> 16 - _SHORT)] or _long_code(record, table[_PLACE], word)
    return found >> 8, found >> 4 & 15, found & 15


@inlined
def _pass_block(record: Array, work: _Work, numbers: int, nonzero: Array, block: int, bit: int) -> int:
    """The bit after a block, whose tables have these `numbers`."""
    band, refines = work.band, work.band[_REFINES]
    if not band[_FIRST]:
        length, _, size = (1, 0, 0) if refines else _symbol(record, work.tables[numbers >> 4], work.bits, bit)
        if not length:
            return _INVALID
        bit += length + size
    known, table = nonzero[block], work.tables[4 + (numbers & 3)]
    rest = (_ONE << np.uint64(band[_LAST]) << _ONE) - (_ONE << np.uint64(max(band[_FIRST], 1)))  # still to pass
    while rest and not band[_RUN]:
        length, run, size = _symbol(record, table, work.bits, bit)
        if not length:
            return _INVALID
        bit += length + size
        if not size and run < 15:
            run *= band[_IS_PROGRESSIVE]
            band[_RUN], bit = (1 << run) + (_peek(work.bits, bit) >> 16 - run), bit + run
            break
        if refines:  # A run counts only zeros, and each other value on the way has a bit.
            zeros = rest & ~known
            for _ in range(run):
                zeros &= zeros - _ONE
            target = zeros & ~(zeros - _ONE)
            bit += _count(known & rest & target - _ONE)
        else:
            target = (rest & ~(rest - _ONE)) << np.uint64(run)
        known, rest = known | target if size else known, rest & ~((target << _ONE) - _ONE)
    band[_RUN], nonzero[block] = max(band[_RUN] - 1, 0), known
    return bit + _count(known & rest) if refines else bit


@inlined
def _component(frame: Array, name: int) -> tuple[int, int, int]:
    """Its number, or -1, and its blocks down and across an MCU."""
    for number in range(np.int64(frame[5])):
        if frame[6 + 3 * number] == name:
            return number, frame[7 + 3 * number] & 15, frame[7 + 3 * number] >> 4
    return -1, 0, 0


@inlined
def _mcus(frame: Array, scan: Array) -> int:
    most_down = most_across = 1
    for number in range(np.int64(frame[5])):
        most_down = max(most_down, frame[7 + 3 * number] & 15)
        most_across = max(most_across, frame[7 + 3 * number] >> 4)
    _, down, across = _component(frame, scan[1]) if scan[0] == 1 else (0, 1, 1)
    rows, columns = number_at(frame, 1, 2, True) * down, number_at(frame, 3, 2, True) * across
    return -(-rows // (8 * most_down)) * -(-columns // (8 * most_across))


@inlined
def _start_scan(frame: Array, scan: Array, work: _Work) -> bool:
    """Returns whether it is one that can be walked. Of the others, the library is the judge."""
    band = work.band
    if len(scan) < 6 or len(scan) != 4 + 2 * scan[0]:
        return False
    band[_FIRST], band[_LAST], band[_REFINES] = 0, 63, 0
    if band[_IS_PROGRESSIVE]:
        band[_FIRST], band[_LAST], band[_REFINES] = scan[-3], scan[-2], scan[-1] > 15
    for at in range(1, len(scan) - 3, 2):
        numbers = scan[at + 1]
        if _component(frame, scan[at])[0] < 0 or numbers & 0xCC:
            return False
        has_dc, has_ac = work.tables[numbers >> 4, _PLACE], work.tables[4 + (numbers & 3), _PLACE]
        if not (has_dc or band[_FIRST] or band[_REFINES]) or (band[_LAST] and not has_ac):
            return False
    return band[_FIRST] <= band[_LAST] < 64


@apart
def _pass_scan(record: Array, at: int, frame: Array, scan: Array, restart: int, work: _Work) -> int:
    """The place after the coded data that starts `at`, or else a verdict, negated."""
    mcus, bits, size, bit = _mcus(frame, scan), work.bits, 0, 0
    interval, parts = restart or max(mcus, 1), np.int64(scan[0])
    number, down, across = _component(frame, scan[1])
    for first in range(0, mcus, interval):
        at = after_restart(record, at, first // interval - 1) if first else at
        if at < 0:
            return at
        at, size = unstuff(record, at, len(record), bits, 0, len(record))
        bits[size : size + 8] = bit = work.band[_RUN] = 0
        for mcu in range(first, min(first + interval, mcus)):
            for part in range(parts):
                if parts > 1:
                    number, down, across = _component(frame, scan[1 + 2 * part])
                for _ in range(down * across if parts > 1 else 1):
                    bit = _pass_block(record, work, scan[2 + 2 * part], work.nonzero[number], mcu, bit)
                    if bit > 8 * size:
                        return -BAD_CODE if bit == _INVALID else -ENDS_EARLY
    is_filled = size - (bit + 7 >> 3) >= _ZEROS and not load_word(bits, size - _ZEROS)
    return -ENDS_EARLY if is_filled and work.band[_IS_PROGRESSIVE] else at


@inlined
def _verdict(record: Array, header: Array, work: _Work) -> int:
    frame, at, restart = record[header[FRAME] + 4 :], 2, 0
    unscanned = (1 << header[COMPONENTS]) - 1  # a bit for each component
    work.tables[:, _PLACE], work.band[_IS_PROGRESSIVE] = 0, record[header[FRAME] + 1] == PROGRESSIVE
    for number in range(header[COMPONENTS]):
        if _component(frame, frame[6 + 3 * number])[0] != number:  # libjpeg forgives components that share a name.
            return UNKNOWN
    while at + 4 <= len(record) and not (record[at] == 0xFF and record[at + 1] == EOI):
        marker = record[at + 1]
        if record[at] != 0xFF or marker == 0xFF or marker <= 1 or 0xD0 <= marker < EOI:
            if header[SCAN] < at < len(record) - _ZEROS and not load_word(record, at):  # They began in a table.
                return ENDS_EARLY
            at += 1
            continue
        start, at = at + 4, at + 2 + max(number_at(record, at + 2, 2, True), 2)
        if at > len(record):
            return ENDS_EARLY
        body = record[start:at]
        if marker == DRI:
            restart = number_at(body, 0, 2, True)
        elif marker == DHT and not _take_tables(record, start, at, work.tables):
            return UNKNOWN
        elif marker == SOS:
            if not _start_scan(frame, body, work):
                return UNKNOWN
            at = _pass_scan(record, at, frame, body, restart, work)
            if at < 0:
                return -at
            for part in range(1, len(body) - 3, 2):
                unscanned &= ~(1 << _component(frame, body[part])[0])
    return ENDS_EARLY if unscanned else SOUND


@compiled
def _walk(data: Array, jobs: Array, headers: Array, blocks: Array, work: _Work, verdicts: Array) -> None:
    for job in range(len(jobs)):
        work.nonzero[:, : blocks[job]] = 0
        verdicts[job] = _verdict(data[jobs[job, 0] : jobs[job, 0] + jobs[job, 1]], headers[job], work)


def verdicts_of(entries: Entries, samples: Array) -> Array:
    """For JPEGs that are Huffman-coded."""
    jobs, headers, verdicts = entries.jobs[samples], entries.headers[samples], np.empty(len(samples), np.int64)
    blocks = (-(-headers[:, HEIGHT : WIDTH + 1] // 8)).prod(axis=1)
    nonzero = np.empty((headers[:, COMPONENTS].max(), blocks.max()), np.uint64)
    bits, tables = np.zeros(jobs[:, 1].max() + _SLACK, np.uint8), np.empty((8, _PLACE + 1), np.int64)
    _walk(entries.data, jobs, headers, blocks, _Work(bits, tables, nonzero, np.empty(5, np.int64)), verdicts)
    return verdicts


def vet(entries: Entries, samples: Array) -> None:
    """Raise for a damaged JPEG that the seek index cannot walk. A process walks the same bytes only once."""
    headers, sound = entries.headers[samples], index_cache.current().sound
    is_huffman = entries.data[entries.jobs[samples, 0] + headers[:, FRAME] + 1] <= PROGRESSIVE
    samples = samples[is_huffman & (headers[:, COMPONENTS] <= 4) & ~entries.walkable[samples]]
    if len(samples) and (new := ~sound.has(hashes := entries.hashes(samples))).any():
        verdicts = verdicts_of(entries, samples[new])
        sound.add(hashes[new][verdicts < SURPLUS])
        for row in np.flatnonzero(verdicts > SURPLUS):
            raise SampleError(int(samples[new][row]), DAMAGE[verdicts[row]])
