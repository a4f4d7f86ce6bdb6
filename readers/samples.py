"""Samples that lie in one flat array, and what every data set offers."""

import contextlib
import mmap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from headrace.compiling import address_of, compiled, fence, inlined, read_only, stream_line
from headrace.types import Array

CHECKED_SPAN = 2**15
_CACHED = 2**22  # bytes

# Calls `work(first, last)` on runs of items, perhaps in parallel, given the bounds of their costs in bytes copied.
Share = Callable[[Callable[[int, int], None], Array], None]


def alone(work: Callable[[int, int], None], costs: Array) -> None:
    """A `Share` with no other threads."""
    work(0, len(costs) - 1)


@dataclass(frozen=True)
class Samples:
    """Sample `i` has `shapes[i]` and is contiguous from `data[offsets[i]]`. `data` may be a whole mapped file.

    If it never changes, it can come with the same `checked` each time: a word for every `CHECKED_SPAN` bytes, at first
    zero, where the seek index notes the records that it has no need to hash again.
    """

    data: Array
    offsets: Array
    shapes: Array
    layout: str = ""
    checked: Array | None = None

    @classmethod
    def packed(cls, data: Array, shapes: Array, layout: str = "") -> "Samples":
        """Samples that follow one another in `data`."""
        return cls(data, bounds_of(shapes.prod(axis=1))[:-1], shapes, layout)

    def __getitem__(self, index: int) -> Array:
        start, shape = self.offsets[index], self.shapes[index]
        return self.data[start : start + shape.prod()].reshape(shape)


class Dataset(Protocol):
    """A format is a length and a way to fetch records. Order, shards and shuffling come from `order.RecordOrder`."""

    def __len__(self) -> int: ...

    def read(self, records: Array) -> list[Samples]:
        """Each of the reader's outputs. A bad record raises `SampleError`."""

    def describe(self, record: int) -> str:
        """Where a user can find this record."""

    def key(self, record: int) -> str:
        """The record's own name in the data set."""

    def read_ahead(self, records: Array) -> None:
        """Ask the system to fetch records that will soon be read. It runs on a thread of its own."""


def own_pages(size: int) -> Array:
    """Bytes that go back to the system once dropped. `malloc` would keep them, for each thread that ever took some."""
    pages = mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # Not every system has large pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8, size)


def bounds_of(sizes: Array) -> Array:
    """Where pieces of these sizes start when laid end to end, and last, where they end."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.add.accumulate(sizes, dtype=np.int64, out=bounds[1:])
    return bounds


def copy_runs(target: Array, to: Array, source: Array, start: Array, sizes: Array) -> None:
    """Copy `sizes[i]` elements from `source[start[i]]` to `target[to[i]]`, for every `i`, in one release of the GIL."""
    runs = np.stack([to, start, sizes], axis=1) * source.itemsize
    _copy_runs(target.view(np.uint8), read_only(source.view(np.uint8)), runs)


@compiled
def _copy_runs(target: Array, source: Array, runs: Array) -> None:
    """A copy that is too large to stay in the caches goes past them, so its target need not be read first."""
    is_large = len(target) > _CACHED
    for run in range(len(runs)):
        to, start, size, done = target[runs[run, 0] :], source[runs[run, 1] :], runs[run, 2], 0
        if is_large and size > 4096:
            done = -address_of(to) % 64
            _copy(to, start, done)
            for _ in range((size - done) // 64):
                stream_line(address_of(to) + done, address_of(start) + done)
                done += 64
        _copy(to[done:], start[done:], size - done)
    fence()


@inlined
def _copy(target: Array, source: Array, size: int) -> None:
    for index in range(size):
        target[index] = source[index]
