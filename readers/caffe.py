"""Caffe data sets: LMDB files of `Datum` records."""

import os
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from headrace.errors import DataError, require
from headrace.readers import datum
from headrace.readers.lmdb_file import LmdbFile
from headrace.readers.messages import message_class
from headrace.readers.samples import CHECKED_SPAN, Samples, bounds_of, copy_runs
from headrace.types import Array

_KINDS = ("an encoded picture", "raw bytes", "raw floats")
_ENCODED, _RAW, _FLOAT = range(3)


class CaffeDataset:
    """One or more databases, end to end. Raw pictures come as stored, in CHW layout."""

    def __init__(self, paths: Sequence[str | os.PathLike[str]], images: bool = True, labels: bool = True) -> None:
        self._files = [LmdbFile(path) for path in paths]
        self._bounds = bounds_of(np.array([len(file) for file in self._files]))
        self._images, self._labels = images, labels
        self._checked = [np.zeros(len(file.data) // CHECKED_SPAN + 1, np.int64) for file in self._files]

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def describe(self, record: int) -> str:
        which = int(np.searchsorted(self._bounds, record, side="right")) - 1
        file = self._files[which]
        return f"the record {file.key(record - self._bounds[which])!r} of {file.path}"

    def read(self, records: Array) -> list[Samples]:
        data, offsets, lengths, checked = self._locate(records)
        fields = datum.scan(data, offsets, lengths)
        require(fields[:, datum.BROKEN] == 0, lambda _: "the record is not a Caffe Datum, or is cut short", DataError)
        outputs = [_pictures(data, offsets, lengths, fields, checked)] if self._images else []
        if self._labels:
            labels = fields[:, datum.LABEL].astype(np.int32)
            outputs.append(Samples(labels, np.arange(len(records)), fields[:, [datum.HAS_LABEL]]))
        return outputs

    def _locate(self, records: Array) -> tuple[Array, Array, Array, Array | None]:
        """The records' bytes: in place, unless they come from several files."""
        which = np.searchsorted(self._bounds, records, side="right") - 1
        local = records - self._bounds[which]
        parts = [(self._files[index], which == index) for index in set(which.tolist())]
        offsets, lengths = np.empty((2, len(records)), np.int64)
        for file, own in parts:
            offsets[own], lengths[own] = file.offsets[local[own]], file.lengths[local[own]]
        if len(parts) == 1:
            return parts[0][0].data, offsets, lengths, self._checked[which[0]]
        bounds = bounds_of(lengths)
        data = np.empty(bounds[-1], np.uint8)
        for file, own in parts:
            copy_runs(data, bounds[:-1][own], file.data, offsets[own], lengths[own])
        return data, bounds[:-1], lengths, None


def _pictures(data: Array, offsets: Array, lengths: Array, fields: Array, checked: Array | None) -> Samples:
    shapes, size, encoded = fields[:, datum.CHANNELS : datum.WIDTH + 1], fields[:, datum.DATA], fields[:, datum.ENCODED]
    counts = np.where(size > 0, size, fields[:, datum.FLOATS])
    require(counts > 0, lambda _: "the record is empty: it has no picture data", DataError)
    fits = (shapes > 0).all(axis=1) & (shapes.prod(axis=1, dtype=np.float64) == counts)
    # Caffe's MNIST converter leaves `encoded` out of raw records, and some scripts leave it out of encoded ones.
    raw = np.where(encoded < 0, fits, (encoded == 0) & shapes.any(axis=1))
    kinds = np.where(size > 0, raw, _FLOAT)
    require(
        (kinds == _ENCODED) | fits,
        lambda i: f"the record has {counts[i]} values, but a shape of {' x '.join(map(str, shapes[i]))} (C x H x W)",
        DataError,
    )
    usual = np.bincount(kinds).argmax()
    require(kinds == usual, lambda i: f"the record holds {_KINDS[kinds[i]]}, and others {_KINDS[usual]}", DataError)
    if usual == _ENCODED:
        return Samples(data, fields[:, datum.DATA_AT], size[:, None], checked=checked)
    if usual == _RAW:
        return Samples(data, fields[:, datum.DATA_AT], shapes, "CHW")
    bounds = bounds_of(counts)
    floats = np.empty(bounds[-1], np.float32)
    datum.scan(data, offsets, lengths, floats, bounds)
    return Samples(floats, bounds[:-1], shapes, "CHW")


def write_encoded(path: str | os.PathLike[str], pictures: Iterable[tuple[str, bytes, int]]) -> None:
    """Write a new database from each picture's name, encoded bytes and label. Keys are as Caffe makes them."""
    import lmdb

    message = message_class()
    records = (
        (
            b"%08d_%s" % (index, os.fsencode(name)[-200:]),
            message(data=picture, label=label, encoded=True).SerializeToString(),
        )
        for index, (name, picture, label) in enumerate(pictures)
    )
    with lmdb.open(os.fspath(path), map_size=2**40, lock=False) as database:
        while group := list(islice(records, 256)):  # A transaction stays in memory until it is committed.
            with database.begin(write=True) as transaction:
                transaction.cursor().putmulti(group, append=True)
