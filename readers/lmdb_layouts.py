"""The LMDB data sets that are not Caffe's: bare pictures, labels under keys of their own, and pickled pairs."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.errors import DataError, SampleError
from headrace.readers import caffe, pickles
from headrace.readers.caffe import CaffeDataset, LmdbDataset
from headrace.readers.labels import Labels, numbers_in
from headrace.readers.lmdb_file import LmdbFile, LmdbRecords, Table, open_files
from headrace.readers.mapped import PathLike, joined, typed
from headrace.readers.samples import Dataset, Samples
from headrace.types import Array

_PREFIXES = [(image + mark, b"label" + mark) for image in (b"image", b"img") for mark in (b"-", b"_")]
_LABEL_DATABASES = "labels", "label", "targets"
_IMAGE_FIELDS, _LABEL_FIELDS = ("image", "img", "data"), ("label", "target", "labels")
_SURVEYED = 256  # pickles, whose labels settle the type for all


@dataclass(frozen=True)
class Options:
    """`readers.lmdb`'s arguments."""

    database: str | None = None
    label_database: str | None = None
    labels: bool = True
    label_dtype: np.dtype[Any] | None = None
    raw_labels: bool = False


def open_lmdb(paths: Sequence[PathLike], options: Options) -> Dataset:
    """Whichever layout the databases have."""
    files, opened = open_files(paths)
    with files.skimming():
        tables = [_tables(file, options) for file in opened]
    records, labels = LmdbRecords(files, [images for images, _ in tables]), [own for _, own in tables if own]
    if 0 < len(labels) < len(tables):
        raise files.error([own for _, own in tables].index(None), "has no labels under keys of their own, as others do")
    content = caffe.content_of(records)
    if content == caffe.CAFFE2:
        raise files.error(0, f"holds {content}; read it with fn.readers.caffe2")
    if not labels and (options.raw_labels or (options.label_dtype is not None and content == caffe.DATUMS)):
        given = "raw_labels" if options.raw_labels else "label_dtype"
        raise files.error(0, f"holds {content} with no labels under keys of their own, so {given} does not apply")
    if content == caffe.PICKLES and not labels:
        return _Pickled(records, options)
    if content == caffe.DATUMS and not labels:
        return CaffeDataset(records, labels=options.labels)
    alone = replace(options, labels=False)
    inner = _Pickled(records, alone) if content == caffe.PICKLES else None
    images = CaffeDataset(records, labels=False) if content == caffe.DATUMS else inner
    return _Separate(records, images, LmdbRecords(files, labels) if labels else None, options)


def _tables(file: LmdbFile, options: Options) -> tuple[Table, Table | None]:
    """The pictures' entries, and if labels have entries too, those in the same order."""
    database = options.database
    for_labels = options.label_database or next((name for name in _LABEL_DATABASES if name in file.databases), None)
    if database is None and (others := [name for name in file.databases if name != for_labels]):
        if len(others) > 1 or len(file.main.keys):
            main = ", or '' for the records beside them" if len(file.main.keys) else ""
            raise file.error(f"has sub-databases; give database= one of {file.names()}{main}")
        (database,) = others
    table = file.table(database) if database else file.main
    if options.labels and for_labels and for_labels != database:
        return table, _matched(file, table, file.table(for_labels), 0, 0)
    for image, label in _PREFIXES:
        if len(images := file.starting(table, image)) and len(labels := file.starting(table, label)):
            own = table.only(images)
            return own, _matched(file, own, table.only(labels), len(image), len(label)) if options.labels else None
    return table, None


def _matched(file: LmdbFile, images: Table, labels: Table, image_prefix: int, label_prefix: int) -> Table:
    """The label whose key ends like each picture's."""
    wanted, present = file.key_array(images, image_prefix), file.key_array(labels, label_prefix)
    if len(lacking := np.flatnonzero(~np.isin(wanted, present))):
        raise file.error(f"has no label for the record {file.key(images, int(lacking[0]))!r}")
    order = np.argsort(present, kind="stable")
    return labels.only(order[np.searchsorted(present[order], wanted)])


def _unpickled(records: LmdbRecords, record: int, sample: int) -> list[Any]:
    """The picture, and the label if there is one."""
    if not records.lengths[record]:
        raise SampleError(sample, "the record is empty")
    try:
        value = pickles.load(records[record])
        if isinstance(value, dict):
            fields = {key.decode() if isinstance(key, bytes) else key: item for key, item in value.items()}
            if not fields.keys() & _IMAGE_FIELDS:
                raise ValueError(f"it is a dict with none of the keys {', '.join(_IMAGE_FIELDS)}")
            names = (next((name for name in own if name in fields), None) for own in (_IMAGE_FIELDS, _LABEL_FIELDS))
            value = [fields[name] for name in names if name]
        items = list(map(pickles.plain, value if isinstance(value, list | tuple) else [value]))
        if not 1 <= len(items) <= 2:
            raise ValueError(f"it has {len(items)} items, not a picture and a label")
    except Exception as error:  # Unpickling raises many types.
        is_cut = isinstance(error, EOFError) or "truncated" in str(error)
        raise SampleError(sample, f"the pickle {'is cut short' if is_cut else f'is refused: {error}'}") from None
    return items


def _picture(item: Any, sample: int) -> Array:
    """Flat bytes, or HWC."""
    if isinstance(item, bytes | bytearray):
        return np.frombuffer(item, np.uint8)
    if not isinstance(item, np.ndarray) or not 1 <= item.ndim <= 3:
        raise SampleError(sample, f"the pickle's picture is not bytes or an array of up to 3 axes: {item!r:.80}")
    is_column = item.shape[1:] == (1,) and item.dtype == np.uint8  # as OpenCV 3's imencode gives
    return item.reshape(-1) if item.ndim == 1 or is_column else np.atleast_3d(item)


def _label(items: list[Any]) -> Any:
    """Text comes as its bytes."""
    label = items[1] if len(items) > 1 else np.empty(0, np.int32)
    label = label.encode() if isinstance(label, str) else label
    return np.frombuffer(label, np.uint8) if isinstance(label, bytes) else label


class _Pickled(LmdbDataset):
    def __init__(self, records: LmdbRecords, options: Options) -> None:
        super().__init__(records)
        self._has_labels, self._dtype, self._rank = options.labels, options.label_dtype, 1
        kinds, labels, first = [], [], None
        for record in records.spread(_SURVEYED).tolist():
            try:
                items = _unpickled(records, record, record)
                picture, label = _picture(items[0], record), Labels.of([_label(items) if options.labels else 0])
                kinds.append((picture.dtype, picture.ndim))
                labels.append((label, len(items) > 1 and isinstance(items[1], str | bytes)))
            except SampleError as error:  # It is raised again when the record is read.
                first = first or error
        if not kinds:
            raise DataError(f"{first}, in {self.describe(0)}")
        self._kind = max(kinds, key=kinds.count)
        values = [label.values for label, _ in labels if label.values.size] or [np.zeros(1, np.int32)]
        is_text = all(is_text for _, is_text in labels)
        if self._dtype is None:
            self._dtype = np.dtype(np.uint8) if is_text else Labels.of(np.concatenate(values)).values.dtype
        self._is_text, self._rank = is_text, max(label.shapes.shape[1] for label, _ in labels)

    def read(self, records: Array) -> list[Samples]:
        pairs = [_unpickled(self.records, record, sample) for sample, record in enumerate(records.tolist())]
        pictures = [_picture(items[0], sample) for sample, items in enumerate(pairs)]
        for sample, picture in enumerate(pictures):
            if (picture.dtype, picture.ndim) != self._kind:
                own, usual = f"{picture.dtype} with {picture.ndim} axes", "{} with {} axes".format(*self._kind)
                raise SampleError(sample, f"the picture is {own}, and others are {usual}")
        images = replace(joined(pictures), layout="HWC" if self._kind[1] == 3 else "")
        return [images, self._labels(pairs)] if self._has_labels else [images]

    def _labels(self, pairs: list[list[Any]]) -> Samples:
        for sample, items in enumerate(pairs):
            if len(items) > 1 and isinstance(items[1], str | bytes) != self._is_text:
                raise SampleError(sample, f"the label is {items[1]!r:.80}, and some labels are text and some numbers")
        try:  # The first one stands for the data set, so that every batch has its rank.
            labels = Labels.of([np.zeros((1,) * self._rank, np.int32), *map(_label, pairs)], self._dtype)
        except SampleError as error:
            raise SampleError(error.sample - 1, f"{error}{'; give a label_dtype' * ('fit' in str(error))}") from None
        return labels.take(np.arange(len(pairs)) + 1)


class _Separate(LmdbDataset):
    """Pictures, which are bare unless there is a data set of `images`, and perhaps `labels` in entries of their own."""

    def __init__(
        self, records: LmdbRecords, images: Dataset | None, labels: LmdbRecords | None, options: Options
    ) -> None:
        super().__init__(records)
        self._images, self._stored, self._options = images, labels, options
        self._labels = None if options.raw_labels or labels is None else _as_numbers(labels, options.label_dtype)

    def read(self, records: Array) -> list[Samples]:
        images = self._images.read(records) if self._images else [self.records.samples(records)]
        if not self._options.labels:
            return images
        if self._labels:
            return [*images, self._labels.take(records)]
        if self._stored is None:
            nothing = np.zeros(len(records), np.int64)
            return [*images, Samples(np.zeros(1, self._dtype(np.int32)), nothing, nothing[:, None])]
        return [*images, self._raw(self._stored.samples(records))]

    def _dtype(self, default: type) -> np.dtype[Any]:
        return np.dtype(default) if self._options.label_dtype is None else self._options.label_dtype

    def _raw(self, stored: Samples) -> Samples:
        dtype, lengths = self._dtype(np.uint8), stored.shapes[:, 0]
        if dtype == np.uint8:
            return stored
        for sample in np.flatnonzero(lengths % dtype.itemsize).tolist():
            raise SampleError(sample, f"the label's {lengths[sample]} bytes are not whole values of {dtype}")
        return typed(stored.data, stored.offsets, stored.shapes // dtype.itemsize, dtype)


def _as_numbers(stored: LmdbRecords, dtype: np.dtype[Any] | None) -> Labels | None:
    """The labels, if all are numbers, as text or pickled."""
    labels, data = [], stored.files.data.data
    for record, (start, length) in enumerate(zip(stored.offsets.tolist(), stored.lengths.tolist())):
        value = bytes(data[start : start + length])
        label = numbers_in(value)
        if label is None and value.startswith(b"\x80") and value.endswith(b"."):
            with contextlib.suppress(Exception):  # Unpickling raises many types.
                label = pickles.plain(pickles.load(stored[record]))
        if label is None and dtype is None:
            return None
        if label is None:
            cause = f"the label {value[:40]!r} is not numbers; for binary values or text, give raw_labels=True"
            raise DataError(f"{cause}, in {stored.describe(record)}")
        labels.append(label)
    return Labels.named(labels, stored.describe, dtype)
