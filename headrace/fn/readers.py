"""Readers: endless, sharded streams of records."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, Unpack

from headrace.errors import ArgumentError, DataError
from headrace.fn._declaration import Definition, Random, missing_operators, operator
from headrace.pipeline.evaluation import Call
from headrace.pipeline.primitives import transpose
from headrace.pipeline.sources import ReaderSource
from headrace.pipeline.values import Batch, Value
from headrace.readers import files as file_sets
from headrace.readers.caffe import CaffeDataset
from headrace.readers.order import Sharding
from headrace.readers.samples import Dataset

__all__ = ["caffe", "file"]
__getattr__ = missing_operators(__name__, __all__)
_reader = operator(devices=("cpu",))
Path = str | os.PathLike[str]


class ReaderArguments(Random, total=False):
    """The reader has shard `shard_id` of `num_shards`, and moves on one shard each epoch unless `stick_to_shard`.

    `random_shuffle` deals all records to the shards afresh each epoch, then shuffles the shard. `shuffle_after_epoch`
    only deals. The deal follows `shuffle_after_epoch_seed`, which must be the same on all ranks; the shuffle follows
    `seed`. `pad_last_batch` repeats the last record until every shard has the same number of whole batches.
    """

    shard_id: int
    num_shards: int
    random_shuffle: bool
    shuffle_after_epoch: bool
    shuffle_after_epoch_seed: int
    stick_to_shard: bool
    pad_last_batch: bool


@_reader
def caffe(
    *,
    path: Path | Sequence[Path],
    image_available: bool = True,
    label_available: bool = True,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read pictures and int32 labels from Caffe LMDB databases, with no lock and no write.

    An encoded picture comes as its bytes. A raw one comes as HWC, uint8 or float32, with its channels as stored.

    >>> jpegs, labels = fn.readers.caffe(path=database, random_shuffle=True, name="Reader")
    """
    paths = _listed(path)
    if not paths:
        raise ArgumentError("path is an empty list")
    if not (image_available or label_available):
        raise ArgumentError("image_available and label_available cannot both be false")
    open_dataset = partial(CaffeDataset, paths, image_available, label_available)
    return reader_definition(open_dataset, arguments, 2 if image_available and label_available else None)


@_reader
def file(
    *,
    file_root: Path | None = None,
    file_list: Path | None = None,
    files: Path | Sequence[Path] | None = None,
    labels: int | Sequence[int] | None = None,
    file_filters: str | Sequence[str] = file_sets.FILE_FILTERS,
    dir_filters: str | Sequence[str] = "*",
    case_sensitive_filter: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read the bytes of files, and int32 labels.

    The files are those in the class folders of `file_root`; or in `file_list`, a UTF-8 text file of `name label`
    lines; or `files`, whose `labels` default to 0, 1, 2 and so on. Names are relative to `file_root` if it is given.

    >>> jpegs, labels = fn.readers.file(file_root=folder)
    """
    if files is not None and file_list is not None:
        raise ArgumentError("files and file_list cannot both be given")
    if labels is not None and files is None:
        raise ArgumentError("labels can only be given with files")
    if file_root is None and file_list is None and files is None:
        raise ArgumentError("give one of file_root, file_list and files")

    def open_dataset() -> Dataset:
        if file_list is not None:
            return file_sets.from_list(file_list, file_root)
        if files is None:
            filters = _listed(file_filters), _listed(dir_filters)
            return file_sets.from_folders(file_root or ".", *filters, case_sensitive_filter)
        if not (names := _listed(files)):
            raise DataError("files is an empty list")
        return file_sets.FileDataset(file_root or ".", names, range(len(names)) if labels is None else _listed(labels))

    return reader_definition(open_dataset, arguments, 2)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def reader_definition(open_dataset: Callable[[], Dataset], arguments: Any, outputs: int | None) -> Definition:
    def plan(call: Call) -> list[Value]:
        dataset, places = call.selection.records[call.operator]
        with call.ledger.working("read"):
            batches = map(Batch.of, dataset.read(places.record))
        return [transpose(batch, "HWC") if batch.layout == "CHW" else batch for batch in batches]

    sharding = Sharding(**{field.name: arguments[field.name] for field in fields(Sharding) if field.name in arguments})
    return Definition(plan, outputs, ReaderSource(open_dataset, sharding))
