"""Decoding only the crop: which files of a batch to index, and what to say of their damage.

The index changes speed alone.
"""

from typing import Any, NamedTuple

import numpy as np

from headrace.compiling import brief
from headrace.errors import SampleError
from headrace.jpeg_layout import SOUND, SURPLUS, UNKNOWN
from headrace.readers import index_cache, jpeg_scans
from headrace.readers.jpeg_header import COMPONENTS, HEIGHT, KEY, MCU_HEIGHT, TABLE_PAIRS
from headrace.readers.jpeg_index import DAMAGE, MAX_LENGTH, Entries, refuse_damage
from headrace.readers.samples import Samples, Share, alone, bounds_of
from headrace.types import Array

# What an index costs, in bytes of coded data that the decoder would get through in the same time.
_COST, _COST_PER_ROW, _COST_PER_BYTE = 1500, 100, 0.04
_INDEXING_COST = 32  # of a byte, against copying it


class Visits(NamedTuple):
    """For each sample, a number that is the same throughout one pass over the data, and whether a pass came before."""

    number: Array
    is_repeat: Array


class Seeker:
    """The seek indexes of one batch. Threads may work on different samples at once."""

    def __init__(self, files: Samples, headers: Array) -> None:
        self.entries, self.keys = Entries(files, headers), headers[:, KEY]
        self.cache = index_cache.current()
        self._found = self.cache.find(self.keys)
        self.built = np.zeros(len(headers), bool)

    def fetch(self, samples: Array, wanted: Array, may_build: Array, share: Share = alone) -> Array:
        """Get the stored entries that are `wanted`, and those that tell of damage. Returns the samples to index."""
        entries, found = self.entries, self._found
        samples = samples[entries.worth_keeping[samples]]
        if len(stored := samples[((wanted & found.present) | found.damaged)[samples]]):
            share(
                lambda first, last: entries.fetch(stored[first:last], found.sources[stored[first:last]]),
                bounds_of(entries.bytes_to_hash(stored)),
            )
        build = wanted & (may_build | found.present)
        if self.cache.suspects:
            build = build | [key in self.cache.suspects for key in self.keys.tolist()]
        return samples[build[samples] & (entries.verdicts(samples) == UNKNOWN)]

    def index(self, samples: Array, wanted: Array, may_build: Array, share: Share = alone) -> Array:
        """`fetch`, and index what is missing. Returns the samples' verdicts."""
        self._build(missing := self.fetch(samples, wanted, may_build, share), share)
        self.built[missing] = True
        return self.entries.verdicts(samples)

    def vet(self, samples: Array) -> None:
        """Raise for damaged files, which the libraries would decode past. A process walks the same bytes only once."""
        entries, everything = self.entries, np.ones(len(self.keys), bool)
        self.fetch(samples, everything, ~everything)
        if len(unknown := samples[entries.walkable[samples] & (entries.verdicts(samples) == UNKNOWN)]):
            new = ~self.cache.sound.has(hashes := entries.hashes(unknown))
            jpeg_scans.build(entries, unknown[new])
            self.cache.sound.add(hashes[new][entries.verdicts(unknown[new]) < SURPLUS])
        refuse_damage(samples, entries.verdicts(samples))

    def _build(self, samples: Array, share: Share) -> None:
        if len(samples):
            costs = bounds_of(self.entries.jobs[samples, 1]) * _INDEXING_COST
            share(lambda first, last: jpeg_scans.build(self.entries, samples[first:last]), costs)

    def save(self, patience: float = 0.5) -> None:
        """Store the entries that were built."""
        if len(built := np.flatnonzero(self.built)):
            entries = [self.entries[sample] for sample in built.tolist()]
            damaged = self.entries.verdicts(built) >= SURPLUS
            self.cache.add(self.keys[built], entries, damaged, self._found.sources[built], patience)


@brief
def _cover(headers: Array, start: Array, end: Array, boxes: Array, corners: Array, skipped: Array) -> None:
    """Each region's box of MCUs as `Scans` takes it, its corner, and the share of MCUs that it saves."""
    for sample in range(len(headers)):
        box, mcus = boxes[sample], 1
        for axis in range(2):
            size, mcu = headers[sample, HEIGHT + axis], headers[sample, MCU_HEIGHT + axis]
            margin = mcu > 8  # Smooth upsampling reads the next chroma sample.
            box[axis] = max(start[sample, axis] - margin, 0) // mcu
            box[2 + axis] = -(-min(end[sample, axis] + margin, size) // mcu)
            corners[sample, axis] = box[axis] * mcu
            box[4 + axis] = min(box[2 + axis] * mcu, size) - corners[sample, axis]
            mcus *= -(-size // mcu)
        skipped[sample] = 1 - (box[2] - box[0]) * (box[3] - box[1]) / max(mcus, 1)


class CropSeeker(Seeker):
    """For decoding the regions from `start` to `end`."""

    def __init__(self, files: Samples, headers: Array, start: Array, end: Array, visits: Visits) -> None:
        super().__init__(files, headers)
        self.boxes, self.corners = np.empty((len(headers), 6), np.int64), np.empty((len(headers), 2), np.int64)
        _cover(headers, start, end, self.boxes, self.corners, skipped := np.empty(len(headers)))
        self._wanted, self._surplus = self.entries.worth_keeping, np.zeros(len(headers), bool)
        self._may_build = self._wanted & pays(files.shapes[:, 0], skipped, self.boxes[:, 2] - self.boxes[:, 0])
        if np.count_nonzero(self._wanted):
            self._may_build &= (
                self.cache.seen_before(self.keys, visits.number) | visits.is_repeat
            ) & self.cache.accepts

    def prepare_lanes(self, samples: Array, share: Share) -> None:
        """For the GPU's decoder."""
        verdicts = self.index(samples, self._wanted, self._may_build, share)
        # With one pair of tables for all components, nothing in the bits tells that search which block is whose.
        headers, lengths = self.entries.headers[samples], self.entries.jobs[samples, 1]
        alike = (headers[:, TABLE_PAIRS] == 1) & (headers[:, COMPONENTS] > 1)
        self._build(samples[alike & (verdicts == UNKNOWN) & (lengths < MAX_LENGTH)], share)

    def decode(self, samples: Array, windows: Array, channels: Array, *how: Any) -> tuple[Array, int]:
        """On the CPU, indexing on the way. Returns the samples left to a library, and how many had an index."""
        entries, builds = self.entries, np.zeros(len(self.keys), bool)
        builds[self.fetch(samples, self._wanted, self._may_build)] = True
        refuse_damage(samples, known := entries.verdicts(samples))
        verdicts = jpeg_scans.decode(entries, samples, self.boxes, windows, channels, builds, *how)
        self.built[samples], self._surplus[samples] = builds[samples], verdicts == SURPLUS
        refuse_damage(samples, verdicts)
        return samples[verdicts == UNKNOWN], int(np.count_nonzero(known == SOUND))

    def doubts(self) -> list[SampleError]:
        """Files that decode, but show signs of damage."""
        doubtful = np.flatnonzero(self._surplus | (self.entries.verdicts(slice(-1)) == SURPLUS))
        return [SampleError(sample, DAMAGE[SURPLUS]) for sample in doubtful.tolist()]


def pays(lengths: Array, skipped: Array, rows: Array) -> Array:
    """Whether to index files of these lengths, to skip that share of each and keep so many rows of MCUs."""
    return lengths * (skipped - _COST_PER_BYTE) > _COST + _COST_PER_ROW * rows
