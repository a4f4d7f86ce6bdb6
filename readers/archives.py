"""What tar, RecordIO and TFRecord files share: a walk from header to header, and index files of numbers."""

import io
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from headrace.compiling import inlined
from headrace.errors import DataError
from headrace.readers.mapped import MappedFiles, PathLike, read_whole
from headrace.types import Array

T = TypeVar("T")
# `scan(data, at, rows)` fills rows from the header at `at`. It returns how many, where it stopped, and one of these.
Scan = Callable[[Array, int, Array], tuple[int, int, int]]
GOING, ENDED, CUT, DAMAGED = range(4)
MISMATCH = "no such record starts where the index says: the file is damaged, or the index is not this file's"

_COMPRESSED = {
    "gzip": (b"\x1f\x8b",),
    "bzip2": (b"BZh",),
    "xz": (b"\xfd7zXZ",),
    "zstd": (b"\x28\xb5\x2f\xfd",),
    "zip": (b"PK\x03\x04",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
}
_SMALL_RECORD = 2**15  # Below this, it is quicker to load the whole file than each header's page.
_WALKERS = 8  # They mostly wait for the disk.
_abandoned: weakref.WeakSet[MappedFiles] = weakref.WeakSet()


@inlined
def little_endian(data: Array, at: int, size: int) -> int:
    value: Any = 0
    for index in range(size):
        value |= np.int64(data[at + index]) << (8 * index)
    return value


def each_file(files: MappedFiles, find: Callable[[int], T]) -> list[T]:
    with files.skimming(), ThreadPoolExecutor(_WALKERS, "headrace-opener") as pool:
        try:
            return list(pool.map(find, range(len(files))))
        except BaseException:  # After an error or Ctrl-C, the pool would wait for whole files to be walked.
            _abandoned.add(files)
            raise


def walk(files: MappedFiles, file: int, scan: Scan, columns: int) -> tuple[Array, int]:
    """The rows that `scan` finds in a file, and how that ended."""
    data, pieces, at, status = files[file], list[Array](), 0, GOING
    while status == GOING and not (pieces and files in _abandoned):
        rows, start = np.empty((64 << min(len(pieces), 6), columns), np.int64), at
        count, at, status = scan(data, at, rows)
        pieces.append(rows[:count])
        if status == GOING and at - start < count * _SMALL_RECORD:
            files.read_ahead(files.starts[[file]] + at, np.array([min(2 * (at - start), len(data) - at)]))
    return np.concatenate(pieces), status


def broken(files: MappedFiles, file: int, status: int, record: str, is_first: bool) -> DataError:
    """The error for a file that cannot be followed past a record."""
    for name, signatures in _COMPRESSED.items():
        if is_first and bytes(files[file][:8]).startswith(signatures):
            return files.error(file, f"is compressed with {name}; decompress it, since records are read in place")
    if status == CUT:
        return files.error(file, f"is cut short {record}")
    return files.error(file, f"is damaged {record}" + f", or is not a {files.what}" * is_first)


def walk_records(files: MappedFiles, file: int, scan: Scan) -> tuple[Array, Array]:
    """The offsets and lengths of the records that `scan` finds."""
    rows, status = walk(files, file, scan, 2)
    if status != ENDED:
        raise broken(files, file, status, f"at the record {len(rows)}", not len(rows))
    return rows[:, 0], rows[:, 1]


def index_columns(path: PathLike, columns: Sequence[int]) -> Array:
    """Some columns of an index file that has two numbers a line."""
    text = io.TextIOWrapper(io.BytesIO(read_whole(path, "index file")), "utf-8-sig")
    try:
        with warnings.catch_warnings(action="ignore"):  # of a file with no numbers
            numbers = np.loadtxt(text, np.int64, usecols=columns, ndmin=2)
    except ValueError as error:
        raise DataError(f"the index file {path} must have two whole numbers a line, in UTF-8: {error}") from None
    if not numbers.size or numbers.min() < 0:
        raise DataError(f"the index file {path} {'has a negative number' if numbers.size else 'is empty'}")
    return numbers.T


def require_within(files: MappedFiles, file: int, offsets: Array, lengths: Array, name: Callable[[int], Any]) -> None:
    """Check the records that an index gives."""
    if (outside := lengths > len(files[file]) - offsets).any():
        record = f"at the record {name(int(outside.argmax()))!r}, or the index is not this file's"
        raise broken(files, file, CUT, record, True)
