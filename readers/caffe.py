"""Caffe data sets: LMDB files of `Datum` records."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from headrace.errors import DataError, require
from headrace.readers import datum
from headrace.readers.lmdb_file import LmdbRecords
from headrace.readers.mapped import PathLike
from headrace.readers.messages import message_class
from headrace.readers.samples import Samples, bounds_of
from headrace.readers.signatures import formats_of
from headrace.types import Array

DATUMS = "Caffe Datums"
CAFFE2 = "Caffe2's TensorProtos"
PICKLES = "pickles"
PICTURES = "bare pictures"
UNKNOWN = "records of an unknown kind"
_SURVEYED = 15  # records, so that one damaged record does not decide what a database holds
_KINDS = ("an encoded picture", "raw bytes", "raw floats")
_ENCODED, _RAW, _FLOAT = range(3)


def content_of(records: LmdbRecords) -> str:
    """What most of a database's values are."""
    some = records.spread(_SURVEYED)
    place = records.files.data, records.offsets[some], records.lengths[some]
    found: Counter[str] = Counter()
    for record, fields, form in zip(some.tolist(), datum.scan(*place), formats_of(*place)):
        value = records[record]
        start, is_sound = bytes(value[:1]), not fields[datum.BROKEN]
        if start == b"\x80" or (start in (b"(", b"]", b"}") and value[-1] == ord(".") and not is_sound):
            found[PICKLES] += 1
        elif is_sound and fields[[datum.DATA, datum.FLOATS, datum.HAS_LABEL]].any():
            found[DATUMS] += 1
        elif form or (is_sound and start == b"\n"):
            found[PICTURES if form else CAFFE2] += 1
    return max(found, key=found.__getitem__, default=UNKNOWN)


class LmdbDataset:
    """What every data set in LMDB files shares."""

    def __init__(self, records: LmdbRecords) -> None:
        self.records = records

    def __len__(self) -> int:
        return len(self.records)

    def describe(self, record: int) -> str:
        return self.records.describe(record)

    def key(self, record: int) -> str:
        return self.records.key(record)

    def read_ahead(self, records: Array) -> None:
        self.records.read_ahead(records)


class CaffeDataset(LmdbDataset):
    """One or more databases, end to end. Raw pictures come as stored, in CHW layout."""

    def __init__(self, source: Sequence[PathLike] | LmdbRecords, images: bool = True, labels: bool = True) -> None:
        super().__init__(records := source if isinstance(source, LmdbRecords) else LmdbRecords.of(source))
        self._images, self._labels, self._data = images, labels, records.files.data
        content = content_of(records)
        if records.key(0).startswith("im") and records.key(len(records) - 1).startswith("label") and content != DATUMS:
            content = f"pictures and labels under paired keys, such as {records.key(0)!r}"
        if content not in (DATUMS, UNKNOWN):
            call = "caffe2" if content == CAFFE2 else "lmdb"
            raise records.files.error(0, f"holds {content}, not {DATUMS}; read it with fn.readers.{call}")
        some = records.spread(_SURVEYED)
        fields = datum.scan(self._data, records.offsets[some], records.lengths[some])
        sound = (fields[:, datum.BROKEN] == 0) & fields[:, [datum.DATA, datum.FLOATS]].any(axis=1)
        self._usual = int(np.bincount(self._kinds(fields)[0][sound], minlength=1).argmax())

    def read(self, records: Array) -> list[Samples]:
        offsets, lengths = self.records.offsets[records], self.records.lengths[records]
        fields = datum.scan(self._data, offsets, lengths)
        require(fields[:, datum.BROKEN] == 0, lambda _: "the record is not a Caffe Datum, or is cut short", DataError)
        outputs = [self._pictures(offsets, lengths, fields)] if self._images else []
        if self._labels:
            labels = fields[:, datum.LABEL].astype(np.int32)
            outputs.append(Samples(labels, np.arange(len(records)), fields[:, [datum.HAS_LABEL]]))
        return outputs

    def _kinds(self, fields: Array) -> tuple[Array, Array, Array]:
        """Each record's kind, its count of values, and the count that its shape calls for."""
        shapes, size = fields[:, datum.CHANNELS : datum.WIDTH + 1], fields[:, datum.DATA]
        counts, needed = np.where(size > 0, size, fields[:, datum.FLOATS]), shapes.clip(0).prod(axis=1, dtype=float)
        encoded = fields[:, datum.ENCODED]
        raw = np.where(encoded < 0, needed > 0, (encoded == 0) & shapes.any(axis=1))
        # Caffe's MNIST converter leaves `encoded` out of raw records, and some scripts leave it out of encoded ones.
        if (unsure := raw & (encoded < 0) & (counts != needed)).any():
            raw[unsure] = formats_of(self._data, fields[unsure, datum.DATA_AT], size[unsure]) == ""
        return np.where(size > 0, raw, _FLOAT), counts, needed

    def _pictures(self, offsets: Array, lengths: Array, fields: Array) -> Samples:
        kinds, counts, needed = self._kinds(fields)
        shapes, usual = fields[:, datum.CHANNELS : datum.WIDTH + 1], self._usual

        def wrong_length(i: int) -> str:
            cause = "is cut short" if counts[i] < needed[i] else "is too long"
            shape = " x ".join(map(str, shapes[i]))
            return f"the raw record {cause}: it has {counts[i]} values, but a shape of {shape} (C x H x W)"

        require(counts > 0, lambda _: "the record is empty: it has no picture data", DataError)
        require((kinds == _ENCODED) | (counts == needed), wrong_length, DataError)
        require(kinds == usual, lambda i: f"the record holds {_KINDS[kinds[i]]}, and others {_KINDS[usual]}", DataError)
        if usual == _ENCODED:
            return self.records.files.samples(fields[:, datum.DATA_AT], counts)
        if usual == _RAW:
            return Samples(self._data, fields[:, datum.DATA_AT], shapes, "CHW")
        bounds = bounds_of(counts)
        floats = np.empty(bounds[-1], np.float32)
        datum.scan(self._data, offsets, lengths, floats, bounds)
        return Samples(floats, bounds[:-1], shapes, "CHW")


def record_key(index: int, name: str) -> bytes:
    """As Caffe makes it. Past eight digits its keys would fall out of order, so those get a prefix."""
    return (b"%08d_%s" if index < 10**8 else b"z%016d_%s") % (index, os.fsencode(name)[-200:])


def write_encoded(path: PathLike, pictures: Iterable[tuple[str, bytes, int]], as_file: bool = False) -> None:
    """Write a new database from each picture's name, encoded bytes and label."""
    import lmdb

    message = message_class()
    records = (
        (record_key(index, name), message(data=picture, label=label, encoded=True).SerializeToString())
        for index, (name, picture, label) in enumerate(pictures)
    )
    try:
        with lmdb.open(os.fspath(path), map_size=2**40, subdir=not as_file, lock=False) as database:
            while group := list(islice(records, 256)):  # A transaction stays in memory until it is committed.
                with database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(group, append=True)
                if 2 * (used := database.info()["last_pgno"] * database.stat()["psize"]) > database.info()["map_size"]:
                    database.set_mapsize(4 * used)
    except lmdb.Error as error:
        raise DataError(f"the LMDB database {path} cannot be written: {error}") from error
