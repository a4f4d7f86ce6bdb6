"""Readers of LMDB databases."""

from collections.abc import Sequence
from functools import partial
from typing import Unpack

from headrace.errors import ArgumentError
from headrace.fn._declaration import Definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader, reader_definition
from headrace.readers.caffe import CaffeDataset

__all__ = ["caffe"]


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
    paths = listed(path)
    if not paths:
        raise ArgumentError("path is an empty list")
    if not (image_available or label_available):
        raise ArgumentError("image_available and label_available cannot both be false")
    open_dataset = partial(CaffeDataset, paths, image_available, label_available)
    return reader_definition(open_dataset, arguments, 2 if image_available and label_available else None)
