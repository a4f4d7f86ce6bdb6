"""The seek index of one JPEG: every few MCUs, where its bits start and what the DC values are.

An entry is int64 words: a checksum of the rest, a hash of the file less its metadata, a verdict, and the seek points.
A point has 28 bits of position from the start of the coded data, and 12 bits of DC value for each of three components.
Point `i` is at MCU `i * stride`, and the stride follows from the file's length, so that the index is 3% of that.
"""

import numba
import numpy as np

from headrace.compiling import compiled, inlined, pointer, read_only
from headrace.errors import SampleError
from headrace.jpeg_layout import BAD_CODE, BAD_RESTART, ENDS_EARLY, SURPLUS, UNKNOWN
from headrace.readers.jpeg_bits import after_restart, marker_code, unstuff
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


def refuse_damage(samples: Array, verdicts: Array) -> None:
    if len(bad := np.flatnonzero(verdicts > SURPLUS)):
        raise SampleError(int(samples[bad[0]]), DAMAGE[verdicts[bad[0]]])


@inlined
def read_point(point: int, header: Array, dc: Array) -> tuple[int, int]:
    """A point's byte in the record and its bit in that byte. Its DC values go to `dc`."""
    for component in range(3):
        dc[component] = (point << 52 - 12 * component) >> 52
    return header[SCAN] + (point >> 39 & MAX_LENGTH - 1), point >> 36 & 7


@inlined
def _stuff(record: Array, header: Array, mcus: int, stride: int, points: Array, spare: Array) -> int:
    """Make points that count unstuffed bits of their restart interval count in the file. Returns the scan's end."""
    interval, at = header[RESTART] or mcus, header[SCAN]
    for first in range(0, mcus, interval):
        at, passed = after_restart(record, at, first // interval - 1) if first else at, 0
        for point in range(-(-first // stride), -(-min(first + interval, mcus) // stride)):
            byte = points[point] >> 39 & MAX_LENGTH - 1
            at, passed = unstuff(record, at, len(record), spare, 0, byte - passed)[0], byte
            points[point] += at - header[SCAN] - byte << 39
        at = unstuff(record, at, len(record), spare, 0, len(record))[0]
    return at


@inlined
def _checksum(entry: Array) -> int:
    return hash_bytes(entry[FILE_HASH:].view(np.uint8), VERSION)


@inlined
def _file_hash(record: Array, header: Array) -> int:
    return hash_bytes(record[header[START] : header[END]], VERSION)


@inlined
def seal(
    record: Array, header: Array, job: Array, entry: Array, verdict: int, is_walked: bool, is_padded: bool, spare: Array
) -> None:
    """Complete an entry whose points the decoder has found. `spare` must be `RUN` bytes longer than the record."""
    if verdict > SURPLUS or not is_walked:
        entry[HEAD:] = 0
    else:
        end = _stuff(record, header, job[4], job[5], entry[HEAD:], spare)
        # With no end marker nothing may follow. A broken download can be filled with zeros, which are valid codes.
        if not header[HAS_END] and (is_padded or marker_code(record, end) < len(record)):
            verdict = ENDS_EARLY
    entry[FILE_HASH], entry[VERDICT] = _file_hash(record, header), verdict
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

    def verdicts(self, samples: Array | slice) -> Array:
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
