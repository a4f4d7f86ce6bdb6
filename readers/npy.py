"""Data sets of NumPy's .npy files. NumPy parses each distinct header once; the elements are used where they lie."""

import contextlib
import io
import math
import tokenize
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import DataError, SampleError
from headrace.readers.files import FileDataset
from headrace.readers.mapped import MappedFiles, PathLike, joined, stand_in, typed, usual_kind
from headrace.readers.samples import Samples
from headrace.types import Array

REVERSED = "R"  # The layout, on every axis, of a batch in Fortran's order. Transposing it gives the arrays.
_MAGIC = np.lib.format.MAGIC_PREFIX
_LONGEST_HEADER = 10_000
_USUAL = 128  # bytes of a header
_USUAL_START = np.frombuffer(_MAGIC + bytes([1, 0, _USUAL - 10, 0]), np.uint8)
_LARGE = 2**18  # Larger files are mapped, so that a region costs its own pages alone.


class _Header(NamedTuple):
    length: int
    file_length: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    is_fortran: bool
    kind: tuple[str, int]  # the same for arrays that can share a batch


@lru_cache(maxsize=2**16)
def _parse(header: bytes) -> _Header:
    parse = np.lib.format.read_array_header_1_0 if header[6] == 1 else np.lib.format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = parse(io.BytesIO(header[8:]))
    except (ValueError, TypeError, SyntaxError, tokenize.TokenError):
        raise ValueError("has a damaged header") from None
    if min(shape, default=0) < 0 or max(shape, default=0) >= 2**62:
        raise ValueError("has a damaged header")
    if dtype.hasobject:
        raise ValueError("holds pickled Python objects, which are never loaded; save an array of numbers")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise ValueError(f"holds {dtype} values, and not integers, floats or booleans")
    kind = dtype.name, len(shape)
    return _Header(len(header), len(header) + math.prod(shape) * dtype.itemsize, shape, dtype, is_fortran, kind)


def _header(file: memoryview) -> _Header:
    if file[:6] != _MAGIC:
        other = "is a .npz or zip archive, not a .npy file" if file[:2] == b"PK" else "is not a .npy file"
        raise ValueError(stand_in(bytes(file[:64])) or ("is cut short" if _MAGIC[: len(file)] == file else other))
    start = 10 if file[6:7] == b"\1" else 12
    end = start + min(int.from_bytes(file[8:start], "little"), _LONGEST_HEADER)
    if end > len(file) or (header := _parse(bytes(file[:end]))).file_length > len(file):
        raise ValueError("is cut short")
    return header


def _headers(files: Samples) -> list[_Header]:
    data, headers = files.data.data, list[_Header]()
    try:
        for start, length in zip(files.offsets.tolist(), files.shapes[:, 0].tolist()):
            headers.append(_header(data[start : start + length]))
    except ValueError as error:
        raise SampleError(len(headers), f"the file {error}") from None
    return headers


def _usual_headers(heads: Array, bodies: Samples) -> list[_Header] | None:
    """Those of files that are all sound, and have a header of the usual length."""
    if not (heads[:, : len(_USUAL_START)] == _USUAL_START).all():
        return None
    try:
        headers = list(map(_parse, heads.view(f"V{_USUAL}").ravel().tolist()))
    except ValueError:
        return None
    sizes = np.array([header.file_length for header in headers], np.float64) - _USUAL
    return headers if (sizes == bodies.shapes[:, 0]).all() and sizes.all() else None


def _arrays(files: Samples, headers: list[_Header], are_apart: bool, usual: tuple[str, int] | None) -> Samples:
    lengths, _, shapes, dtypes, are_fortran, kinds = zip(*headers)
    if kinds.count(usual := usual or kinds[0]) < len(kinds):
        odd = [kind == usual for kind in kinds].index(False)
        own = f"{dtypes[odd].name} of shape {shapes[odd]}"
        raise SampleError(odd, f"the array is {own}, and others are {usual[0]} with {usual[1]} axes")
    offsets, extents = files.offsets if are_apart else files.offsets + lengths, np.array(shapes, np.int64)
    if all(dtype.isnative for dtype in set(dtypes)):
        if not any(are_fortran):
            return typed(files.data, offsets, extents, dtypes[0])
        if all(are_fortran):
            stored = typed(files.data, offsets, extents[:, ::-1].copy(), dtypes[0])
            return Samples(stored.data, stored.offsets, stored.shapes, REVERSED * extents.shape[1])
    views = (
        np.ndarray(header.shape, header.dtype, files.data, offset, order="F" if header.is_fortran else "C")
        for header, offset in zip(headers, offsets)
    )
    return joined([view.astype(view.dtype.newbyteorder("="), copy=False) for view in views])


class NumpyDataset(FileDataset):
    def __init__(self, root: PathLike, names: Sequence[PathLike], allocate: Callable[[int], Array]) -> None:
        super().__init__(root, names, np.arange(len(names)), allocate)
        self._are_large = True  # until a batch shows otherwise
        self._kind = usual_kind(len(names), lambda at: _header(MappedFiles([self._path(at)], "file")[0].data).kind)

    def _mapped(self, records: Array) -> Samples | None:
        if self._are_large and len(records) <= 1024:  # The batches in flight must not use up the system's mappings.
            with contextlib.suppress(DataError):  # Reading the files will tell which sample is at fault.
                files = MappedFiles(list(map(self._path, records.tolist())), "file")
                return Samples(files.data, files.starts, (files.ends - files.starts)[:, None])
        return None

    def read(self, records: Array) -> list[Samples]:
        headers = None
        if not (files := self._mapped(records)):  # Without their headers, the arrays lie packed and need no copy.
            heads, files = self.read_apart(records, _USUAL)
            files = files if (headers := _usual_headers(heads, files)) else self.read_apart(records, 0)[1]
        self._are_large = bool(files.shapes.sum() > _LARGE * len(records))
        return [_arrays(files, headers or _headers(files), bool(headers), self._kind)]
