"""The seek index of one JPEG: every few MCUs, where its bits start and what the DC values are.

An entry is int64 words: a checksum of the rest, a hash of the file less its metadata, a verdict, and the seek points.
A point has 28 bits of position from the start of the coded data, and 12 bits of DC value for each of three components.
Point `i` is at MCU `i * stride`, and the stride follows from the file's length, so that the index is 3% of that.
"""

import numba
import numpy as np

from headrace.compiling import compiled, inlined, pointer, read_only
from headrace.jpeg_layout import BAD_CODE, BAD_RESTART, ENDS_EARLY, SOUND, SURPLUS, UNKNOWN, UNUSUAL
from headrace.readers import jpeg_bits
from headrace.readers.jpeg_bits import SLACK, after_restart, load_tables, marker_code, skip_mcus, unstuff
from headrace.readers.jpeg_header import END, HAS_END, RESTART, SCAN, SEEKABLE, START, mcu_grid
from headrace.readers.keys import absorb
from headrace.readers.samples import CHECKED_SPAN, Samples, bounds_of
from headrace.readers.words import hash_bytes
from headrace.types import Array

VERSION = 1
CHECKSUM, FILE_HASH, VERDICT, HEAD = range(4)
MAX_LENGTH = 2**25  # of a file, since positions have 28 bits
MIN_LENGTH = 2**12  # Below this, setting up the tables costs more than seeking saves.
_PERCENT = 3
_KEY_WORDS = 2  # that the cache spends on each entry

DAMAGE = {
    SURPLUS: "the JPEG may be damaged: coded data is left over after its last pixel",
    ENDS_EARLY: "the JPEG's data ends early: it is cut short or damaged",
    BAD_CODE: "the JPEG is damaged: its data has an invalid Huffman code",
    BAD_RESTART: "the JPEG is damaged: a restart marker is missing or out of order",
}

_lseek = numba.types.ExternalFunction("lseek", numba.int64(numba.int32, numba.int64, numba.int32))
_FROM_END = 2


@inlined
def read_point(point: int, header: Array, dc: Array) -> tuple[int, int]:
    """A point's byte in the record and its bit in that byte. Its DC values go to `dc`."""
    for component in range(3):
        dc[component] = (point << 52 - 12 * component) >> 52
    return header[SCAN] + (point >> 39 & MAX_LENGTH - 1), point >> 36 & 7


@inlined
def _walk(
    record: Array, header: Array, mcus: int, stride: int, points: Array, bits: Array, tables: Array, dc: Array
) -> int:
    interval, at, verdict = header[RESTART] or mcus, header[SCAN], SOUND
    size = bit = 0
    bits, spare = bits[: len(bits) // 2], bits[len(bits) // 2 :]
    for first in range(0, mcus, interval):
        if first:
            at = after_restart(record, at, first // interval - 1)
            if at < 0:
                return -at
        marker, size = unstuff(record, at, len(record), bits, 0, len(bits) - SLACK)
        bits[size : size + 8] = 0  # What follows the end must not decide the verdict.
        mcu, last, bit, passed = first, min(first + interval, mcus), 0, 0
        dc[:] = 0
        while mcu < last:
            if mcu % stride == 0:
                at, passed = unstuff(record, at, marker, spare, 0, (bit >> 3) - passed)[0], bit >> 3
                points[mcu // stride] = ((at - header[SCAN]) << 3 | bit & 7) << 36
                for component in range(3):
                    points[mcu // stride] |= (dc[component] & 0xFFF) << 12 * component
                    verdict = max(verdict, SOUND if -2048 <= dc[component] < 2048 else UNUSUAL)
            count = min(stride - mcu % stride, last - mcu)
            bit = skip_mcus(bits, bit, 8 * size, count, header, tables, dc)
            if not 0 <= bit <= 8 * size:
                return BAD_CODE if bit < 0 else ENDS_EARLY
            mcu += count
        for extra in bits[(bit >> 3) + 2 : size]:  # Some encoders pad, with a byte or with zeros.
            verdict = SURPLUS if extra else verdict
        at = marker
    # With no end marker nothing may follow. An interrupted download can be filled with zeros, which are valid codes.
    ends_here = size <= (bit >> 3) + 1 and marker_code(record, at) == len(record)
    return verdict if header[HAS_END] or ends_here else ENDS_EARLY


@inlined
def _checksum(entry: Array) -> int:
    return hash_bytes(entry[FILE_HASH:].view(np.uint8), VERSION)


@inlined
def _file_hash(record: Array, header: Array) -> int:
    return hash_bytes(record[header[START] : header[END]], VERSION)


@compiled
def _build(
    data: Array,
    jobs: Array,
    headers: Array,
    words: Array,
    standard: tuple[Array, Array],
    bits: Array,
    tables: Array,
    dc: Array,
) -> None:
    for job in range(len(jobs)):
        offset, length, start, end, mcus, stride = jobs[job]
        record, header, entry = data[offset : offset + length], headers[job], words[start:end]
        entry[:] = 0
        entry[FILE_HASH], entry[VERDICT] = _file_hash(record, header), UNUSUAL
        if load_tables(record, header, standard, tables):
            entry[VERDICT] = _walk(record, header, mcus, stride, entry[HEAD:], bits, tables, dc)
        entry[CHECKSUM] = _checksum(entry)


@compiled
def _fetch(data: Array, jobs: Array, headers: Array, sources: Array, words: Array, checked: Array) -> None:
    for job in range(len(jobs)):
        offset, length, start, end = jobs[job, 0], jobs[job, 1], jobs[job, 2], jobs[job, 3]
        descriptor, address, size, at = sources[job]
        entry = words[start:end]
        # Reading a mapped file past its end is fatal, and something may have cut it since it was mapped.
        if 0 <= at <= min(size, _lseek(descriptor, 0, _FROM_END)) - 8 * len(entry):
            stored = pointer(address + at, np.int64)
            for index in range(len(entry)):
                entry[index] = stored[index]
            whole = entry[CHECKSUM] == _checksum(entry) and UNKNOWN < entry[VERDICT] <= BAD_RESTART
            slot, note = offset // CHECKED_SPAN, np.int64(absorb(np.uint64(entry[FILE_HASH]), np.uint64(offset))) | 1
            if whole and slot < len(checked) and checked[slot] == note:
                continue
            if not whole or entry[FILE_HASH] != _file_hash(data[offset : offset + length], headers[job]):
                entry[VERDICT] = UNKNOWN
            elif slot < len(checked):
                checked[slot] = note


@compiled
def _hash_files(data: Array, jobs: Array, headers: Array, hashes: Array) -> None:
    for job in range(len(jobs)):
        hashes[job] = _file_hash(data[jobs[job, 0] : jobs[job, 0] + jobs[job, 1]], headers[job])


class Entries:
    """Room for the entries of a batch of files. Each starts UNKNOWN. Threads may fill in different ones at once."""

    def __init__(self, files: Samples, headers: Array) -> None:
        self.data, self.headers = read_only(files.data), headers
        self._checked = np.empty(0, np.int64) if files.checked is None else files.checked
        lengths, seekable, mcus = files.shapes[:, 0], headers[:, SEEKABLE] == 1, mcu_grid(headers).prod(axis=1)
        self.walkable = seekable & (lengths < MAX_LENGTH)
        self.worth_keeping = self.walkable & (lengths >= MIN_LENGTH)
        self.strides = np.maximum(-(-mcus // np.maximum(lengths * _PERCENT // 800 - HEAD - _KEY_WORDS, 1)), 1)
        self.bounds = bounds_of(HEAD + seekable * -(-mcus // self.strides))
        self.words = np.empty(self.bounds[-1], np.int64)
        self.words[self.bounds[:-1] + VERDICT] = UNKNOWN
        # For each file: its offset and length, where its entry starts and ends, its MCUs, and its stride.
        self.jobs = np.column_stack([files.offsets, lengths, self.bounds[:-1], self.bounds[1:], mcus, self.strides])

    def __getitem__(self, sample: int) -> Array:
        return self.words[self.bounds[sample] : self.bounds[sample + 1]]

    def verdicts(self, samples: Array) -> Array:
        return self.words[self.bounds[samples] + VERDICT]

    def hashes(self, samples: Array) -> Array:
        """Of all that decides each file's pixels."""
        _hash_files(self.data, self.jobs[samples], self.headers[samples], hashes := np.empty(len(samples), np.int64))
        return hashes

    def bytes_to_hash(self, samples: Array) -> Array:
        """Roughly how much of each file `fetch` must read."""
        offsets, lengths = self.jobs[samples, :2].T
        return lengths * (self._checked[offsets // CHECKED_SPAN] == 0) if len(self._checked) else lengths

    def fetch(self, samples: Array, sources: Array) -> None:
        """Copy stored entries, and keep those that are whole and were made from these very bytes.

        A row of `sources` is a mapped file's descriptor, address and size, and the entry's offset in it.
        """
        if len(samples):
            _fetch(self.data, self.jobs[samples], self.headers[samples], sources, self.words, self._checked)

    def build(self, samples: Array) -> None:
        """Index files, which must be seekable."""
        if len(samples):
            jobs, tables, dc = self.jobs[samples], jpeg_bits.new_tables(), np.zeros(3, np.int64)
            bits = np.empty(2 * (jobs[:, 1].max() + SLACK), np.uint8)
            _build(self.data, jobs, self.headers[samples], self.words, jpeg_bits.standard_tables(), bits, tables, dc)
