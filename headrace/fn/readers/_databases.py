"""Readers of LMDB databases."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

from headrace.errors import ArgumentError
from headrace.fn._declaration import Definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader, reader_definition
from headrace.readers.caffe import CaffeDataset
from headrace.readers.lmdb_layouts import Options, open_lmdb
from headrace.types import BFLOAT16, DALIDataType

__all__ = ["caffe", "lmdb"]


@reader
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
    if not (image_available or label_available):
        raise ArgumentError("image_available and label_available cannot both be false")
    open_dataset = partial(CaffeDataset, _paths(path), image_available, label_available)
    return reader_definition(open_dataset, arguments, 2 if image_available and label_available else None)


@reader
def lmdb(
    *,
    path: Path | Sequence[Path],
    database: str | None = None,
    label_database: str | None = None,
    label_available: bool = True,
    label_dtype: DALIDataType | None = None,
    raw_labels: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read pictures and labels from LMDB databases of any usual layout, with no lock and no write.

    The values may be bare pictures, pickled `(image, label)` pairs, or Datums. Labels may have `label-` keys beside
    `image-` keys, or the pictures' own keys in a `label_database`. `database` names a sub-database. A pickle may hold
    only plain values and NumPy arrays, and never runs code. A record with no label gets an empty one.

    Labels that are all numbers come as int32 or float32, or as `label_dtype`. Others come as their bytes. With
    `raw_labels`, each label's bytes are taken as they are, as values of `label_dtype` (uint8).

    >>> jpegs, labels = fn.readers.lmdb(path=database, random_shuffle=True, name="Reader")
    """
    if label_dtype is BFLOAT16:
        raise ArgumentError("label_dtype=BFLOAT16 is not supported; read FLOAT, then cast")
    if not label_available and (label_database or label_dtype is not None or raw_labels):
        raise ArgumentError("label_database, label_dtype and raw_labels need label_available=True")
    dtype = None if label_dtype is None else label_dtype.storage
    options = Options(database, label_database, label_available, dtype, raw_labels)
    return reader_definition(partial(open_lmdb, _paths(path), options), arguments, 2 if label_available else None)


def _paths(path: Path | Sequence[Path]) -> list[Path]:
    if not (paths := listed(path)):
        raise ArgumentError("path is an empty list")
    return paths
