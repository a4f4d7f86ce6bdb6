"""Finds the records of an LMDB file, by walking its tree one level at a time.

py-lmdb cannot do this job: it dies of SIGBUS on a cut file, refuses a path that is already open, and takes too long
over a million records. Here every read is a checked NumPy index, and no lock file is opened.
"""

import mmap
import os
from pathlib import Path

import numpy as np

from headrace.errors import DataError
from headrace.readers.samples import bounds_of
from headrace.types import Array

_MAGIC = 0xBEEFC0DE
_PAGE_HEADER = {1: 16, 3: 24}  # bytes, by data format: 1 is LMDB 0.9's and 3 is LMDB 1.0's
_NODE_HEADER = 8
_BRANCH_PAGE, _LEAF_PAGE = 1, 2
_VALUE_IS_ELSEWHERE = 1
_TREE = np.dtype(
    [("page_size", "<u4"), ("flags", "<u2"), ("depth", "<u2"), ("pages", "<u8", 3), ("entries", "<u8"), ("root", "<i8")]
)
_META = np.dtype(
    [
        ("magic", "<u4"),
        ("format", "<u4"),
        ("map", "<u8", 2),
        ("free", _TREE),
        ("main", _TREE),
        ("last_page", "<u8"),
        ("transaction", "<u8"),
    ]
)


class LmdbFile:
    """Record `i`, in key order, is `data[offsets[i] : offsets[i] + lengths[i]]`."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        file = self.path / "data.mdb" if self.path.is_dir() else self.path
        if not file.is_file():
            raise DataError(f"there is no LMDB database at {self.path}: {file} does not exist")
        try:
            if not file.stat().st_size:
                raise self._error("is empty")
            with file.open("rb") as handle:
                mapped = mmap.mmap(handle.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise self._error(f"cannot be read: {error.strerror}") from error
        self.data = np.frombuffer(mapped, np.uint8)
        self._halves = np.frombuffer(mapped, "<u2", len(mapped) // 2)
        # The tree's pages are scattered among the records. Reading ahead of each would load much of the file.
        _advise(mapped, "MADV_RANDOM")
        try:
            self._find_records(self._newest_tree())
        except IndexError:
            raise self._error("is cut short or damaged: its tree leads past the end of the file") from None
        _advise(mapped, "MADV_NORMAL")

    def __len__(self) -> int:
        return len(self.offsets)

    def key(self, record: int) -> str:
        start = self._nodes[record] + _NODE_HEADER
        return bytes(self.data[start : start + self._half(start - 2)]).decode(errors="backslashreplace")

    def _error(self, cause: str) -> DataError:
        return DataError(f"the LMDB database {self.path} {cause}")

    def _half(self, at: Array) -> Array:
        return self._halves[at >> 1].astype(np.int64)

    def _number(self, at: Array, halves: int) -> Array:
        return np.sum([self._half(at + 2 * index) << 16 * index for index in range(halves)], axis=0)

    def _meta(self, at: int) -> np.void:
        return self.data[np.arange(at, at + _META.itemsize)].view(_META)[0]

    def _newest_tree(self) -> np.void:
        for version, header in _PAGE_HEADER.items():
            if bytes(self.data[header : header + 8]) == np.array([_MAGIC, version], "<u4").tobytes():
                break
        else:
            raise DataError(f"{self.path} is not an LMDB database (of LMDB 0.9 or 1.0, 64-bit)")
        first = self._meta(header)
        self._version, self._header, self._page_size = version, header, int(first["free"]["page_size"])
        second = self._meta(self._page_size + header)
        if self._page_size < 256 or self._page_size.bit_count() != 1 or second["magic"] != _MAGIC:
            raise self._error("is damaged: its header makes no sense")
        tree = max(first, second, key=lambda meta: meta["transaction"])["main"]
        if not tree["entries"]:
            raise self._error("is empty: it has no records")
        return tree

    def _nodes_of(self, pages: Array, kind: int) -> Array:
        starts = pages * self._page_size
        body = starts + self._header
        relative = self._version > 1  # LMDB 1.0 counts from the end of a page's header
        counts = (self._half(body - 4) - (0 if relative else self._header)) >> 1
        # Distinct pages of bounded size keep the walk within the size of the file, whatever it holds.
        sound = (self._number(starts, 3) == pages) & (self._half(body - 6) & 3 == kind) & (counts > 0)
        if not (sound & (counts * _NODE_HEADER < self._page_size)).all() or len(np.unique(pages)) < len(pages):
            raise self._error("is damaged: its tree has a page that makes no sense")
        bounds = bounds_of(counts)
        slots = np.repeat(body - 2 * bounds[:-1], counts) + 2 * np.arange(bounds[-1])
        return np.repeat(body if relative else starts, counts) + self._half(slots)

    def _find_records(self, tree: np.void) -> None:
        if not 0 < tree["depth"] <= 32 or not 0 <= tree["root"] < 2**47:
            raise self._error("is damaged: its header makes no sense")
        pages = np.array([tree["root"]])
        for _ in range(tree["depth"] - 1):
            pages = self._number(self._nodes_of(pages, _BRANCH_PAGE), 3)
        self._nodes = nodes = self._nodes_of(pages, _LEAF_PAGE)
        if len(nodes) != tree["entries"]:
            raise self._error(f"has {len(nodes)} keys for {tree['entries']} records: it is damaged, or repeats keys")
        flags, key_sizes = self._half(nodes + 4), self._half(nodes + 6)
        self.lengths = self._number(nodes, 2)
        self.offsets = nodes + _NODE_HEADER + key_sizes + (key_sizes & 1 if self._version > 1 else 0)
        large = np.flatnonzero(flags == _VALUE_IS_ELSEWHERE)
        at = self.offsets[large]  # not always even
        page = np.sum([self.data[at + index].astype(np.int64) << 8 * index for index in range(5)], axis=0)
        self.offsets[large] = page * self._page_size + self._header
        for bad, cause in (
            (flags > _VALUE_IS_ELSEWHERE, "holds a sub-database, not a record, under the key {!r}"),
            ((self.offsets < 0) | (self.offsets + self.lengths > len(self.data)), "is cut short at the record {!r}"),
        ):
            if bad.any():
                raise self._error(cause.format(self.key(int(bad.argmax()))))


def _advise(mapped: mmap.mmap, advice: str) -> None:
    if hasattr(mmap, advice):
        mapped.madvise(getattr(mmap, advice))
