"""Records that lie in mapped files, and what to say of a file that is missing or holds no data.

All of a data set's files are mapped into one range of addresses, so a batch that spans files is still one array and
some offsets. No descriptor stays open, and a forked process shares the mappings.
"""

import contextlib
import ctypes
import mmap
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numba
import numpy as np

from headrace.compiling import compiled
from headrace.errors import DataError, SampleError
from headrace.readers.samples import CHECKED_SPAN, Samples, bounds_of, copy_runs
from headrace.types import Array

PathLike = str | os.PathLike[str]
Kind = TypeVar("Kind")
_VOTERS = 33
_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_MAP_FIXED = 0x10
_SPARE_MAPPINGS = 4096  # left for the rest of the process: its threads, libraries and large arrays
_ADVICE_STEP = 2**17  # Linux reads no more than a disk's read-ahead size for one piece of advice.
_PAGE, _WILL_NEED = mmap.PAGESIZE, mmap.MADV_WILLNEED

_mmap = ctypes.CDLL(None, use_errno=True).mmap
_mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64
_mmap.restype = ctypes.c_void_p
_madvise = numba.types.ExternalFunction("madvise", numba.int32(numba.int64, numba.int64, numba.int32))


def stand_in(content: bytes | Array) -> str | None:
    """The end of a sentence about a file that starts like this, if it only stands where data should be."""
    if not len(content):
        return "is empty"
    if bytes(content[: len(_LFS_POINTER)]) == _LFS_POINTER:
        return "is a Git LFS pointer, not the data; fetch that with `git lfs pull`"
    return None


@contextlib.contextmanager
def _naming(path: PathLike, what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "does not exist" if isinstance(error, FileNotFoundError) else f"cannot be read: {error.strerror}"
        raise DataError(f"the {what} {path} {cause}") from error


@contextlib.contextmanager
def opened(path: PathLike, what: str) -> Iterator[BinaryIO]:
    """A file that holds data. Errors call it "the `what`"."""
    with _naming(path, what), open(path, "rb") as file:
        if cause := stand_in(file.peek()):
            raise DataError(f"the {what} {path} {cause}")
        yield file


def read_whole(path: PathLike, what: str) -> bytes:
    with opened(path, what) as file:
        return file.read()


def _size_of(path: PathLike, what: str) -> int:
    with _naming(path, what):
        status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"the {what} {path} is {'a folder, ' * stat.S_ISDIR(status.st_mode)}not an ordinary file")
    return status.st_size


def _require_mappings(count: int) -> None:
    with contextlib.suppress(OSError):
        limit = int(Path("/proc/sys/vm/max_map_count").read_text())
        room = limit - Path("/proc/self/maps").read_bytes().count(b"\n") - _SPARE_MAPPINGS
        if count > room:
            raise DataError(f"{count} files are more than the {room} that can be mapped; raise vm.max_map_count")


class MappedFiles:
    """File `i` is `data[starts[i] : ends[i]]`, and starts on a page. Errors call each "the `what`"."""

    def __init__(self, paths: Sequence[PathLike], what: str) -> None:
        self.paths, self.what = list(paths), what
        if len(paths) > 256:
            _require_mappings(len(paths))
        sizes = np.array([_size_of(path, what) for path in paths], np.int64)
        bounds = bounds_of(-(-sizes // _PAGE) * _PAGE)
        self.starts, self.ends = bounds[:-1], bounds[:-1] + sizes
        # Pages that cannot be written take no memory. When the last view of them goes, all the files are unmapped.
        self._range = mmap.mmap(-1, int(bounds[-1]) + _PAGE, mmap.MAP_PRIVATE, mmap.PROT_READ)
        self.data = np.frombuffer(self._range, np.uint8)
        self.checked = np.zeros(len(self.data) // CHECKED_SPAN + 1, np.int64)
        for index, size in enumerate(sizes.tolist()):
            self._map(index, size)

    def _map(self, index: int, size: int) -> None:
        address = self.data.ctypes.data + int(self.starts[index])
        with _naming(self.paths[index], self.what), open(self.paths[index], "rb", buffering=0) as file:
            if cause := stand_in(file.read(len(_LFS_POINTER))):
                raise self.error(index, cause)
            if _mmap(address, size, mmap.PROT_READ, mmap.MAP_SHARED | _MAP_FIXED, file.fileno(), 0) != address:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Array:
        return self.data[self.starts[index] : self.ends[index]]

    def error(self, index: int, cause: str) -> DataError:
        return DataError(f"the {self.what} {self.paths[index]} {cause}")

    @contextlib.contextmanager
    def skimming(self) -> Iterator[None]:
        """For a walk over headers that lie among the records. Reading ahead of each would load most of the files."""
        self._range.madvise(mmap.MADV_RANDOM)
        try:
            yield
        finally:
            self._range.madvise(mmap.MADV_NORMAL)

    def samples(self, offsets: Array, lengths: Array) -> Samples:
        """Runs of bytes in `data`, with no copy."""
        return Samples(self.data, offsets, lengths[:, None], checked=self.checked)

    def read_ahead(self, offsets: Array, lengths: Array) -> None:
        """Ask the system to start loading runs of bytes in `data`."""
        _advise(self.data.ctypes.data + offsets.ravel(), lengths.ravel())


@compiled
def _advise(addresses: Array, lengths: Array) -> None:
    for index in range(len(addresses)):
        end = addresses[index] + lengths[index]
        for address in range(addresses[index] & -_PAGE, end, _ADVICE_STEP):
            _madvise(address, min(_ADVICE_STEP, end - address), _WILL_NEED)


def typed(data: Array, offsets: Array, shapes: Array, dtype: np.dtype[Any]) -> Samples:
    """Samples that start at these bytes: in place, unless one is not aligned."""
    if not np.count_nonzero(offsets % dtype.itemsize):
        return Samples(data[: len(data) - len(data) % dtype.itemsize].view(dtype), offsets // dtype.itemsize, shapes)
    sizes = shapes.prod(axis=1) * dtype.itemsize
    bounds = bounds_of(sizes)
    copy_runs(aligned := np.empty(bounds[-1], np.uint8), bounds[:-1], data, offsets, sizes)
    return Samples.packed(aligned.view(dtype), shapes)


def joined(arrays: Sequence[Array]) -> Samples:
    """A copy, for the rare batch that cannot be read where it lies."""
    shapes = np.array([array.shape for array in arrays], np.int64)
    return Samples.packed(np.concatenate([array.ravel() for array in arrays]), shapes)


def usual_kind(count: int, kind_of: Callable[[int], Kind]) -> Kind | None:
    """The commonest among some of so many records, evenly spread, or failing those, that of the first sound one.

    A batch's own majority would blame a good record in one batch, and pass a bad one in another.
    """
    spread, kinds = np.unique(np.linspace(0, count - 1, _VOTERS).astype(np.int64)).tolist(), list[Kind]()
    for place, record in enumerate(chain(spread, range(count))):
        if kinds and place >= len(spread):
            break
        with contextlib.suppress(DataError, SampleError, ValueError):  # It is raised again when the record is read.
            kinds.append(kind_of(record))
    return max(kinds, key=kinds.count, default=None)


class MappedRecords:
    """The records of each file in turn. Record `i` is `lengths[i]` bytes from `files.data[offsets[i]]`."""

    def __init__(self, files: MappedFiles, found: Sequence[tuple[Array, Array]]) -> None:
        """`found` has each file's offsets, from its own start, and lengths. All must lie within that file."""
        self.files = files
        self.bounds = bounds_of(np.array([len(offsets) for offsets, _ in found]))
        self.offsets = np.concatenate([offsets + start for (offsets, _), start in zip(found, files.starts)])
        self.lengths = np.concatenate([lengths for _, lengths in found], dtype=np.int64)

    def __len__(self) -> int:
        return len(self.offsets)

    def place(self, record: int) -> tuple[int, int]:
        """Which file a record is in, and its number there."""
        file = int(np.searchsorted(self.bounds, record, side="right")) - 1
        return file, int(record - self.bounds[file])

    def describe(self, record: int) -> str:
        file, number = self.place(record)
        return f"the record {number} of {self.files.paths[file]}"

    def key(self, record: int) -> str:
        return str(record)

    def samples(self, records: Array) -> Samples:
        return self.files.samples(self.offsets[records], self.lengths[records])

    def read_ahead(self, records: Array) -> None:
        self.files.read_ahead(self.offsets[records], self.lengths[records])
