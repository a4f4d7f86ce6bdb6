"""Decoding only the crop: which files of a batch to index and to splice, and what to say of their damage.

The index changes speed alone. A splice stands in for a file and a region, and decodes to the same pixels.
"""

import itertools
import threading
from typing import NamedTuple

import numpy as np

from headrace.compiling import brief
from headrace.errors import SampleError
from headrace.jpeg_layout import SOUND, SURPLUS, UNKNOWN
from headrace.readers import index_cache, jpeg_splice
from headrace.readers.jpeg_header import COMPONENTS, HEIGHT, KEY, MCU_HEIGHT, TABLE_PAIRS
from headrace.readers.jpeg_index import DAMAGE, MAX_LENGTH, Entries
from headrace.readers.samples import Samples, Share, alone, bounds_of
from headrace.types import Array

# What a splice costs, in bytes of coded data that the decoder would get through in the same time.
_COST, _COST_PER_ROW, _COST_PER_BYTE = 1500, 100, 0.04
_INDEXING_COST = 32  # of a byte, against copying it
_KEPT_SCRATCH = 2**24
_of_this_thread = threading.local()
_batches = itertools.count()


class Visits(NamedTuple):
    """For each sample, a number that is the same throughout one pass over the data, and whether a pass came before."""

    number: Array
    is_repeat: Array


class Splices(NamedTuple):
    """Some `samples`, as small `files`. Each has a height and width, and its corner in the whole picture."""

    samples: Array
    files: Samples
    sizes: Array
    corners: Array


def scratch(size: int) -> Array:
    """Valid until this thread's next call."""
    kept = getattr(_of_this_thread, "scratch", None)
    if kept is None or len(kept) < size:
        kept = np.empty(size + size // 4, np.uint8)
        _of_this_thread.scratch = kept if size <= _KEPT_SCRATCH else None
    return kept


class Seeker:
    """The seek indexes of one batch. Threads may `index` and `splice` different samples at once."""

    def __init__(self, files: Samples, headers: Array) -> None:
        self.entries, self.keys = Entries(files, headers), headers[:, KEY]
        self.cache = index_cache.current()
        self._found = self.cache.find(self.keys)
        self.built = np.zeros(len(headers), bool)

    def index(self, samples: Array, wanted: Array, may_build: Array, share: Share = alone) -> Array:
        """Get the entries that are `wanted`, and those that tell of damage. Returns the samples' verdicts."""
        entries, found = self.entries, self._found
        samples_kept = samples[entries.worth_keeping[samples]]
        stored = samples_kept[((wanted & found.present) | found.damaged)[samples_kept]]
        share(
            lambda first, last: entries.fetch(stored[first:last], found.sources[stored[first:last]]),
            bounds_of(entries.bytes_to_hash(stored)),
        )
        build = wanted & (may_build | found.present)
        if self.cache.suspects:
            build = build | [key in self.cache.suspects for key in self.keys.tolist()]
        missing = samples_kept[build[samples_kept] & (entries.verdicts(samples_kept) == UNKNOWN)]
        self._build(missing, share)
        self.built[missing] = True
        return entries.verdicts(samples)

    def vet(self, samples: Array) -> None:
        """Judge the files that have no verdict, unless this process has already found the same bytes sound.

        libjpeg-turbo decodes past damage, and says so only on stderr. These entries serve one batch only.
        """
        entries = self.entries
        samples = samples[entries.walkable[samples] & (entries.verdicts(samples) == UNKNOWN)]
        if not len(samples):
            return
        hashes = entries.hashes(samples)
        if (new := ~self.cache.sound.has(hashes)).any():
            samples, hashes = samples[new], hashes[new]
            stored = samples[self._found.present[samples] & entries.worth_keeping[samples]]
            entries.fetch(stored, self._found.sources[stored])
            entries.build(samples[entries.verdicts(samples) == UNKNOWN])
            self.cache.sound.add(hashes[entries.verdicts(samples) < SURPLUS])

    def _build(self, samples: Array, share: Share) -> None:
        if len(samples):
            costs = bounds_of(self.entries.jobs[samples, 1]) * _INDEXING_COST
            share(lambda first, last: self.entries.build(samples[first:last]), costs)

    def save(self, patience: float = 0.5) -> None:
        """Store the entries that were built."""
        if len(built := np.flatnonzero(self.built)):
            entries, damaged = (
                [self.entries[sample] for sample in built.tolist()],
                self.entries.verdicts(built) >= SURPLUS,
            )
            self.cache.add(self.keys[built], entries, damaged, self._found.sources[built], patience)


@brief
def _cover(headers: Array, start: Array, end: Array, boxes: Array, corners: Array, skipped: Array) -> None:
    """Each region's box of MCUs as `jpeg_splice.splice` takes it, its corner, and the share of MCUs that it saves."""
    for sample in range(len(headers)):
        box, mcus, columns = boxes[sample], 1, 1
        for axis in range(2):
            size, mcu = headers[sample, HEIGHT + axis], headers[sample, MCU_HEIGHT + axis]
            margin = mcu > 8  # Smooth upsampling reads the next chroma sample.
            box[axis] = max(start[sample, axis] - margin, 0) // mcu
            box[2 + axis] = -(-min(end[sample, axis] + margin, size) // mcu)
            corners[sample, axis] = box[axis] * mcu
            box[4 + axis] = min(box[2 + axis] * mcu, size) - corners[sample, axis]
            columns = -(-size // mcu)
            mcus *= columns
        # Without a splice, the decoder must get through all that comes before the region's last row.
        skipped[sample] = (box[2] * columns - (box[2] - box[0]) * (box[3] - box[1])) / max(mcus, 1)


class CropSeeker(Seeker):
    """For decoding the regions from `start` to `end`. If it is not `used`, it only reports damage."""

    def __init__(self, files: Samples, headers: Array, start: Array, end: Array, visits: Visits, used: bool) -> None:
        super().__init__(files, headers)
        self.boxes, self.corners = np.empty((len(headers), 6), np.int64), np.empty((len(headers), 2), np.int64)
        _cover(headers, start, end, self.boxes, self.corners, skipped := np.empty(len(headers)))
        rows = self.boxes[:, 2] - self.boxes[:, 0]
        # A process's first batch does without, so that it does not wait for the splicer to compile as well.
        self._wanted = (used and next(_batches) > 0) & pays(files.shapes[:, 0], skipped, rows)
        seen = self.cache.seen_before(self.keys, visits.number) | visits.is_repeat
        self._may_build = seen & self.cache.accepts & self._wanted

    def prepare_lanes(self, samples: Array, share: Share) -> None:
        """Get every stored entry of the samples, since even a whole picture then needs no search on the GPU."""
        verdicts = self.index(samples, np.ones_like(self._wanted), self._may_build, share)
        # With one pair of tables for all components, nothing in the bits tells that search which block is whose.
        headers, lengths = self.entries.headers[samples], self.entries.jobs[samples, 1]
        alike = (headers[:, TABLE_PAIRS] == 1) & (headers[:, COMPONENTS] > 1)
        self._build(samples[alike & (verdicts == UNKNOWN) & (lengths < MAX_LENGTH)], share)

    def splice(self, samples: Array) -> Splices | None:
        """Splices for those of the samples that gain from one. They are valid until this thread's next call."""
        self.index(samples, self._wanted, self._may_build)
        self.vet(samples)
        verdicts = self.entries.verdicts(samples)
        if len(bad := np.flatnonzero(verdicts > SURPLUS)):
            raise SampleError(int(samples[bad[0]]), DAMAGE[verdicts[bad[0]]])
        if not len(samples := samples[(verdicts == SOUND) & (self._wanted & self.entries.worth_keeping)[samples]]):
            return None
        room = scratch(jpeg_splice.room_needed(self.entries.jobs[samples, 1]))
        bounds = jpeg_splice.splice(self.entries, samples, self.boxes[samples], room)
        lengths = np.diff(bounds)
        done, files = samples[lengths > 0], Samples(room, bounds[:-1][lengths > 0], lengths[lengths > 0, None])
        return Splices(done, files, self.boxes[done, 4:], self.corners[done])

    def doubts(self) -> list[SampleError]:
        """Files that decode, but show signs of damage."""
        doubtful = np.flatnonzero(self.entries.verdicts(np.arange(len(self.keys))) == SURPLUS)
        return [SampleError(sample, DAMAGE[SURPLUS]) for sample in doubtful.tolist()]


def pays(lengths: Array, skipped: Array, rows: Array) -> Array:
    """Whether to splice files of these lengths, to skip that share of each and keep so many rows of MCUs."""
    return lengths * (skipped - _COST_PER_BYTE) > _COST + _COST_PER_ROW * rows
