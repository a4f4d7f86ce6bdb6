"""Data sets of one file per sample."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numba
import numpy as np

from headrace.compiling import address_of, compiled
from headrace.errors import ArgumentError, DataError, SampleError, require
from headrace.readers.labels import Labels
from headrace.readers.mapped import PathLike
from headrace.readers.samples import Samples, Share, alone, bounds_of
from headrace.types import Array

# Python gives up the GIL four times for each file it reads, and beside a busy thread may wait 5 ms each time.
_word, _int = numba.int64, numba.int32
_openat = numba.types.ExternalFunction("openat", _int(_int, _word, _int))
_read = numba.types.ExternalFunction("read", _word(_int, _word, _word))
_lseek = numba.types.ExternalFunction("lseek", _word(_int, _word, _int))
_close = numba.types.ExternalFunction("close", _int(_int))
_fadvise = numba.types.ExternalFunction("posix_fadvise", _int(_int, _word, _word, _int))
_FILE_COST = 2**14  # opening one, in bytes copied
_READ = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # A named pipe must not hang the reader.
_SEARCH = _READ | getattr(os, "O_PATH", 0)
_fresh = partial(np.empty, dtype=np.uint8)
_WILL_NEED = getattr(os, "POSIX_FADV_WILLNEED", None)


@compiled
def _measure(names: Array, starts: Array, sizes: Array) -> None:
    """Each file's size, or -1. `names` starts with the folder that the others are relative to."""
    folder = _openat(-1, address_of(names), _SEARCH)
    for index in range(len(starts)):
        file = _openat(folder, address_of(names) + starts[index], _READ)
        is_readable = _read(file, address_of(sizes), 0) == 0  # A folder is not, though it has an end.
        sizes[index] = _lseek(file, 0, os.SEEK_END) if is_readable else -1
        _close(file)
    _close(folder)


@compiled
def _read_files(names: Array, starts: Array, heads: Array, data: Array, bounds: Array, stale: Array) -> None:
    """Read each file to its row of `heads`, and on to between its `bounds`. Note whether it failed to fit exactly."""
    folder = _openat(-1, address_of(names), _SEARCH)
    for index in range(len(starts)):
        file = _openat(folder, address_of(names) + starts[index], _READ)
        at, end, got = bounds[index], bounds[index + 1], 1
        if heads.shape[1]:
            _read(file, address_of(heads[index]), heads.shape[1])
        while got > 0 and at < end:
            got = _read(file, address_of(data) + at, min(end - at, 2**30))
            at += max(got, 0)
        stale[index] = at < end or _read(file, address_of(stale) + index, 1) != 0
        _close(file)
    _close(folder)


@compiled
def _advise(names: Array, starts: Array) -> None:
    folder = _openat(-1, address_of(names), _SEARCH)
    for start in starts:
        file = _openat(folder, address_of(names) + start, _READ)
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
        self._names = np.frombuffer(
            os.fsencode("\0".join([self._root, *(os.fspath(name) for name in names), ""])), np.uint8
        )
        self._starts = np.flatnonzero(self._names == 0) + 1
        if len(self._starts) != len(names) + 1:
            raise DataError(f"the file name {next(name for name in names if chr(0) in str(name))!r} has a zero byte")
        self.labels = Labels.named(labels, self.describe)
        self._sizes = np.full(len(names), -1)
        self.share: Share = alone  # A pipeline lends its threads here.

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

    def _bounds(self, records: Array, head: int) -> Array:
        """Knowing the sizes first lets several threads fill one array with no gaps."""
        if len(unknown := records[self._sizes[records] < 0]):
            _measure(self._names, self._starts[unknown], sizes := np.empty(len(unknown), np.int64))
            self._sizes[unknown] = sizes

        def cause(sample: int) -> str:
            return f"the file {'cannot be read' if os.path.exists(self._path(records[sample])) else 'does not exist'}"

        require((sizes := self._sizes[records]) >= 0, cause, DataError)
        return bounds_of(np.maximum(sizes - head, 0))

    def read(self, records: Array) -> list[Samples]:
        return [self.read_apart(records, 0)[1], self.labels.take(records)]

    def read_apart(self, records: Array, head: int) -> tuple[Array, Samples]:
        """So many bytes from the start of each file, padded with zeros, and the rest."""
        starts, stale = self._starts[records], np.empty(len(records), np.uint8)
        heads = np.zeros((len(records), head), np.uint8)

        def fill(first: int, last: int) -> None:
            _read_files(self._names, starts[first:last], heads[first:], data, bounds[first:], stale[first:last])

        for _ in range(3):  # A file may have changed since it was measured.
            bounds = self._bounds(records, head)
            data = self._allocate(int(bounds[-1]))
            self.share(fill, bounds + _FILE_COST * np.arange(len(bounds)))
            if not stale.any():
                return heads, Samples(data, bounds[:-1], np.diff(bounds)[:, None])
            self._sizes[records[stale > 0]] = -1
        raise SampleError(int(stale.argmax()), "the file cannot be read, or keeps changing its size")
