"""Data sets of one file per sample."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np

from headrace.compiling import address_of, compiled
from headrace.errors import ArgumentError, DataError, SampleError
from headrace.readers.labels import Labels
from headrace.readers.mapped import PathLike
from headrace.readers.samples import Samples
from headrace.types import Array

# Python gives up the GIL four times for each file it reads, and beside a busy thread may wait 5 ms each time.
_word, _int = numba.int64, numba.int32
_openat = numba.types.ExternalFunction("openat", _int(_int, _word, _int))
_read = numba.types.ExternalFunction("read", _word(_int, _word, _word))
_close = numba.types.ExternalFunction("close", _int(_int))
_fadvise = numba.types.ExternalFunction("posix_fadvise", _int(_int, _word, _word, _int))
_READ = os.O_RDONLY | os.O_CLOEXEC
_SEARCH = _READ | getattr(os, "O_PATH", 0)
_fresh = partial(np.empty, dtype=np.uint8)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", None)


@compiled
def _read_files(names: Array, starts: Array, data: Array, bounds: Array, first: int) -> tuple[int, bool]:
    """Read files end to end from `first` on. Returns the one that stopped it, and whether for lack of room.

    `names` starts with the folder that the others are relative to.
    """
    folder, index, at, got = _openat(-1, address_of(names), _SEARCH), first, 0, 0
    while index < len(starts):
        file, at = _openat(folder, address_of(names) + starts[index], _READ), bounds[index]
        got = 1 if file >= 0 else -1
        while got > 0 and at < len(data):
            got = _read(file, address_of(data) + at, min(len(data) - at, 2**30))
            at += max(got, 0)
        _close(file)
        if got:
            break
        index += 1
        bounds[index] = at
    _close(folder)
    return index, got > 0


@compiled
def _advise(names: Array, starts: Array) -> None:
    folder = _openat(-1, address_of(names), _SEARCH)
    for start in starts:
        file = _openat(folder, address_of(names) + start, _READ | os.O_NONBLOCK)
        _fadvise(file, 0, 0, _WILL_NEED)
        _close(file)
    _close(folder)


class FileDataset:
    """Files, each with a label. `allocate` gives a batch its memory; fresh pages cost more than the reading does."""

    def __init__(
        self,
        root: PathLike,
        names: Sequence[PathLike],
        labels: Sequence[Any] | Array,
        allocate: Callable[[int], Array] = _fresh,
    ) -> None:
        if len(labels) != len(names):
            raise ArgumentError(f"there are {len(labels)} labels for {len(names)} files")
        self._root, self._allocate = os.path.abspath(root), allocate
        self._names = np.frombuffer(os.fsencode("\0".join([self._root, *map(os.fspath, names), ""])), np.uint8)
        self._starts = np.flatnonzero(self._names == 0) + 1
        if len(self._starts) != len(names) + 1:
            raise DataError(f"the file name {next(name for name in names if chr(0) in str(name))!r} has a zero byte")
        self.labels = Labels.named(labels, self.describe)
        self._usual_size = 2**17

    def __len__(self) -> int:
        return len(self._starts) - 1

    def key(self, record: int) -> str:
        """The file's name, as it was given."""
        return os.fsdecode(bytes(self._names[self._starts[record] : self._starts[record + 1] - 1]))

    def _path(self, record: int) -> str:
        return os.path.join(self._root, self.key(record))

    def describe(self, record: int) -> str:
        return f"the file {self._path(record)}"

    def read_ahead(self, records: Array) -> None:
        if _WILL_NEED is not None:
            _advise(self._names, self._starts[records])

    def read(self, records: Array) -> list[Samples]:
        count, starts = len(records), self._starts[records]
        data, bounds, done = self._allocate(count * self._usual_size * 3 // 2 + 1), np.zeros(count + 1, np.int64), 0
        while True:
            done, full = _read_files(self._names, starts, data, bounds, done)
            if done == count:
                break
            path = self._path(records[done])
            if not full or not os.path.isfile(path):
                cause = "cannot be read" if os.path.exists(path) else "does not exist"
                raise SampleError(done, f"the file {cause}")
            data, previous = self._allocate(2 * len(data) + os.path.getsize(path)), data
            data[: bounds[done]] = previous[: bounds[done]]
        self._usual_size = int(bounds[-1]) // max(count, 1) + 1
        return [Samples(data[: bounds[-1]], bounds[:-1], np.diff(bounds)[:, None]), self.labels.take(records)]
