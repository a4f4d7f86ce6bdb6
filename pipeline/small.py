"""Moves the elements of small host batches at once. They mostly feed arguments, where a kernel would end a phase."""

import numpy as np

from headrace import types
from headrace.compiling import brief
from headrace.pipeline.numbers import at_hand
from headrace.pipeline.values import Batch, Uploaded, Value, Viewed
from headrace.pipeline.window import Window, dense_strides
from headrace.readers.samples import bounds_of
from headrace.types import Array, DALIDataType

SMALL = 256  # elements in the average sample


def if_small(value: Value, shapes: Array) -> Batch | None:
    """A value's elements, if they are `at_hand` and a result of these `shapes` is small."""
    if value.dtype is types.BFLOAT16 or shapes.prod(axis=1).sum() > SMALL * len(shapes):
        return None
    return at_hand(value.source if isinstance(value, Uploaded) else value)


def packed(data: Array, shapes: Array, dtype: DALIDataType, layout: str = "") -> Batch:
    """Samples that follow one another in a new flat array."""
    return Batch(shapes, dtype, layout, False, data, bounds_of(shapes.prod(axis=1))[:-1], exclusive=True)


@brief
def _count(firsts: Array, sizes: Array, axes: Array, found: Array) -> None:
    done = 0
    for sample in range(len(sizes)):
        if sizes[sample]:
            found[done], size = firsts[sample], 1
            for axis in range(axes.shape[2] - 1, -1, -1):  # Each axis repeats the block that those after it made.
                stride, extent = axes[0, sample, axis], axes[1, sample, axis]
                for at in range(done + size, done + size * extent):
                    found[at] = found[at - size] + stride
                size *= extent
            done += size


def places(firsts: Array, strides: Array, shapes: Array) -> Array:
    """Where each element of each sample in turn lies in flat memory."""
    sizes = shapes.prod(axis=1)
    found = np.empty(sizes.sum(), np.int64)
    _count(np.array(firsts), sizes, np.array([strides, shapes]), found)
    return found


def elements(batch: Batch) -> Array:
    return batch.data[places(batch.offsets, dense_strides(batch.shapes), batch.shapes)]


def write(target: Batch, source: Batch, start: Array | int = 0) -> None:
    """Copy each sample of `source` into that of `target`, with its corner at `start`."""
    strides = dense_strides(target.shapes)
    target.data[places(target.offsets + (start * strides).sum(axis=1), strides, source.shapes)] = elements(source)


def view(source: Value, window: Window, layout: str) -> Value:
    """A window that stays inside its source, and may add axes."""
    if not (batch := if_small(source, window.shapes)):
        return Viewed(window.shapes, source.dtype, layout, source.on_gpu, source, window)
    strides = dense_strides(batch.shapes).take(window.axes, 1) if batch.rank else window.step
    found = places(batch.offsets + (window.start * strides).sum(axis=1), window.step * strides, window.shapes)
    return packed(batch.data[found], window.shapes, batch.dtype, layout)
