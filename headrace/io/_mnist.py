"""`MNISTIter`."""

import math
import os
from typing import Any, Unpack

import numpy as np

from headrace.errors import ArgumentError, DataError
from headrace.fn._declaration import Definition, Random, operator
from headrace.fn.readers._shared import reader_definition
from headrace.io._iterator import DataIter
from headrace.pipeline import Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.pipeline import scheduler_of
from headrace.pipeline.sources import Cursor
from headrace.readers import idx, keys


@operator(devices=("cpu",), label="MNISTIter")
def _read(*, digits: Any, **arguments: Unpack[Random]) -> Definition:
    return reader_definition(lambda: digits, arguments, 2)


class MNISTIter(DataIter):
    """Batches of float32 pixels divided by 256, as (B, 1, rows, columns) or `flat`, from plain or gzipped IDX files.

    It reads part `part_index` of `num_parts`, shuffled once by `seed`, and drops a last batch that is not full.
    As in MXNet, unknown arguments are ignored.
    """

    def __init__(
        self,
        *,
        image: str | os.PathLike[str] = "./train-images-idx3-ubyte",
        label: str | os.PathLike[str] = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        **_: Any,
    ) -> None:
        pipe = Pipeline(batch_size)
        if not 0 <= checked("part_index", part_index, int) < checked("num_parts", num_parts, int):
            raise ArgumentError(
                f"part_index={part_index} does not exist with num_parts={num_parts}; parts count from 0"
            )
        images, labels = idx.read(image, 3), idx.read(label, 1)
        if len(images) != len(labels):
            raise DataError(f"{image} has {len(images):,} images, and {label} has {len(labels):,} labels")
        first, end = (int(len(images) / num_parts * part) for part in (part_index, part_index + 1))
        count = (len(images) if part_index + 1 == num_parts else end) - first  # Rounding must not lose the last one.
        if count < pipe.max_batch_size:
            raise ArgumentError(f"the part has {count} images, fewer than batch_size={batch_size}")
        order = keys.permutation(count, checked("seed", seed, int)) if shuffle else np.arange(count)
        pixels, classes = _read(digits=idx.Digits(images, labels, first + order[: count - count % pipe.max_batch_size]))
        pipe.set_outputs(pixels * (1 / 256), classes)
        shape = (math.prod(images.shape[1:]),) if flat else (1, *images.shape[1:])
        super().__init__(pipe, count // pipe.max_batch_size, shape, np.float32, data_name, label_name)

    def reset(self) -> None:
        """Go back to the first batch."""
        if self._taken % self._batches:
            scheduler_of(self._pipe).restart(Cursor())
        super().reset()
