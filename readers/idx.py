"""MNIST's IDX files of bytes, plain or gzipped."""

import gzip
import math
import os
import zlib

import numpy as np

from headrace.errors import DataError
from headrace.readers.samples import Samples
from headrace.types import Array

_WHERE = "headrace downloads nothing; get MNIST's files from https://github.com/cvdfoundation/mnist, gzipped or not"
_PIECE = 2**24


def locate(path: str | os.PathLike[str]) -> str:
    """The file, or else its gzipped form as it is downloaded."""
    for name in (os.fspath(path), f"{os.fspath(path)}.gz"):
        if os.path.isfile(name):
            return name
    raise DataError(f"the IDX file {os.fspath(path)} does not exist; {_WHERE}")


def read(path: str | os.PathLike[str], rank: int) -> Array:
    """Memory is taken as data comes, not as the header promises."""
    try:
        with open(name := locate(path), "rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            header, data = file.read(4 + 4 * rank), bytearray()
            if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, 8, rank]):
                raise DataError(f"{name} is not an IDX file of {'images' if rank > 1 else 'labels'}")
            size = math.prod(shape := np.frombuffer(header[4:], ">u4").tolist())
            while piece := file.read(min(_PIECE, size + 1 - len(data))):  # Reading to its end checks a gzip file.
                data += piece
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"{name} cannot be read, or is damaged or cut short: {error}") from error
    if len(data) < size:
        raise DataError(f"{name} is cut short: it has {len(data):,} of its {size:,} bytes of data")
    return np.frombuffer(data, np.uint8, size).reshape(shape)


class Digits:
    """The `chosen` images, as CHW, and their labels."""

    def __init__(self, images: Array, labels: Array, chosen: Array) -> None:
        self._images, self._labels, self._chosen = images, labels.astype(np.float32), chosen

    def __len__(self) -> int:
        return len(self._chosen)

    def describe(self, record: int) -> str:
        return f"image {self._chosen[record]}"

    def key(self, record: int) -> str:
        return str(self._chosen[record])

    def read_ahead(self, records: Array) -> None:
        """They are all in memory."""

    def read(self, records: Array) -> list[Samples]:
        own, shape = self._chosen[records], (1, *self._images.shape[1:])
        images = Samples(self._images.reshape(-1), own * math.prod(shape), np.tile(shape, (len(own), 1)))
        return [images, Samples(self._labels, own, np.empty((len(own), 0), np.int64))]
