"""Caffe2 data sets: LMDB files whose records are lists of tensors. First comes the picture, then the labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.errors import DataError, require
from headrace.readers import wire
from headrace.readers.caffe import LmdbDataset
from headrace.readers.lmdb_file import LmdbRecords
from headrace.readers.mapped import PathLike, usual_kind
from headrace.readers.samples import Samples
from headrace.types import Array

SINGLE, SPARSE, DENSE, WEIGHTED, NO_LABEL = range(5)
# The numbers of `TensorProto`'s types and fields are those of `caffe2.proto`.
_FLOAT, _INT32, _BYTE, _STRING, _INT64 = 1, 2, 3, 4, 10
_DIMENSIONS, _TYPE = 1, 2
_FIELDS = {_FLOAT: 3, _INT32: 4, _BYTE: 5, _STRING: 6, _INT64: 10}
_NAMES = {_FLOAT: "float32", _INT32: "int32", _BYTE: "raw bytes", _STRING: "a string", _INT64: "int64"}


@dataclass(frozen=True)
class Contents:
    """What each record holds, in order. Weighted labels are two tensors, of indices and of weights."""

    image: bool
    label_type: int
    num_labels: int
    additional: int
    box: bool

    @property
    def outputs(self) -> int:
        return self.image + (self.label_type != NO_LABEL) + self.additional + self.box


class _Tensors(NamedTuple):
    """The same tensor of each record in a batch."""

    spans: Array
    usual_type: int


class Caffe2Dataset(LmdbDataset):
    def __init__(self, paths: Sequence[PathLike], contents: Contents) -> None:
        super().__init__(LmdbRecords.of(paths))
        self._contents, self._data = contents, self.records.files.data
        self._kinds = usual_kind(len(self), lambda at: tuple(self._types(self._spans(np.array([at]))[:, 0]).tolist()))

    def _spans(self, records: Array) -> Array:
        """Where each tensor is, for each record."""
        contents, offsets = self._contents, self.records.offsets[records]
        needed = contents.outputs + (contents.label_type == WEIGHTED)
        messages = np.column_stack([offsets, offsets + self.records.lengths[records]])
        spans, counts = wire.parts(self._data, messages, 1, needed)
        require(counts >= needed, lambda i: f"the record has {counts[i]} Caffe2 tensors, and needs {needed}", DataError)
        return np.asarray(spans)

    def read(self, records: Array) -> list[Samples]:
        contents, spans = self._contents, self._spans(records)
        tensors = map(_Tensors, spans, self._kinds or self._types(spans[:, 0]).tolist())
        outputs = [self._pictures(next(tensors))] if contents.image else []
        if contents.label_type != NO_LABEL:
            labels = self._numbers(next(tensors), "the label", 1 if contents.label_type == SINGLE else None)
            if contents.label_type in (SPARSE, WEIGHTED):
                weights = self._numbers(next(tensors), "the weights") if contents.label_type == WEIGHTED else None
                labels = _spread(labels, weights, contents.num_labels)
            outputs.append(labels)
        outputs += [self._numbers(next(tensors), "an additional input") for _ in range(contents.additional)]
        return outputs + [self._numbers(tensor, "the box", 4) for tensor in tensors]

    def _types(self, spans: Array) -> Array:
        given, counts = wire.numbers(self._data, np.ascontiguousarray(spans), _TYPE, np.int64)
        kinds = np.full(len(spans), _FLOAT)
        kinds[np.repeat(np.arange(len(spans)), counts)] = given
        return kinds

    def _type(self, tensors: _Tensors, what: str, allowed: tuple[int, ...]) -> int:
        kinds, usual = self._types(tensors.spans), tensors.usual_type

        def name(kind: int) -> str:
            return _NAMES.get(kind, f"of Caffe2's type {kind}")

        wanted = " or ".join(_NAMES[kind] for kind in allowed)
        is_allowed = (kinds[:, None] == allowed).any(axis=1)
        require(is_allowed, lambda i: f"{what} is {name(kinds[i])}, not {wanted}", DataError)
        require(kinds == usual, lambda i: f"{what} is {name(kinds[i])}, and in other records {name(usual)}", DataError)
        return usual

    def _numbers(self, tensors: _Tensors, what: str, count: int | None = None) -> Samples:
        kind = self._type(tensors, what, (_FLOAT, _INT32, _INT64))
        values, counts = wire.numbers(self._data, tensors.spans, _FIELDS[kind], np.dtype(_NAMES[kind]))
        if count:
            require(counts == count, lambda i: f"{what} has {counts[i]} values, not {count}", DataError)
        return Samples.packed(values, counts[:, None])

    def _pictures(self, tensors: _Tensors) -> Samples:
        kind = self._type(tensors, "the picture", (_STRING, _BYTE))
        (spans,), _ = wire.parts(self._data, tensors.spans, _FIELDS[kind])
        offsets, lengths = spans[:, 0].copy(), spans[:, 1] - spans[:, 0]
        require(lengths > 0, lambda _: "the record is empty: it has no picture data", DataError)
        if kind == _STRING:
            return self.records.files.samples(offsets, lengths)
        extents, ranks = wire.numbers(self._data, tensors.spans, _DIMENSIONS, np.int64)
        require((ranks == 2) | (ranks == 3), lambda i: f"the raw picture has {ranks[i]} axes, not 2 or 3", DataError)
        shapes = np.ones((len(ranks), 3), np.int64)
        shapes[np.arange(3) < ranks[:, None]] = extents
        require(
            (shapes > 0).all(axis=1) & (shapes.prod(axis=1, dtype=np.float64) == lengths),
            lambda i: f"the raw picture has {lengths[i]} bytes, but a shape of {shapes[i].tolist()}",
            DataError,
        )
        return Samples(self._data, offsets, shapes)


def _spread(indices: Samples, weights: Samples | None, size: int) -> Samples:
    """Rows of `size` numbers, which are 1 or a weight at the `indices`, and 0 elsewhere."""
    count, places = len(indices.offsets), indices.data
    rows, valid = np.repeat(np.arange(count), indices.shapes[:, 0]), np.ones(count, bool)
    valid[rows[~((places >= 0) & (places < size) & (places % 1 == 0))]] = False
    require(valid, lambda i: f"the labels {indices[i].tolist()} are not all indices below num_labels={size}", DataError)
    if weights:
        require(weights.shapes == indices.shapes, lambda _: "the labels and their weights differ in number", DataError)
    dense = np.zeros((count, size), np.float32 if weights else places.dtype)
    dense[rows, places.astype(np.int64)] = weights.data if weights else 1
    return Samples.packed(dense.ravel(), np.full((count, 1), size))
