"""Operators that change what a sample's bytes are taken for, and leave the bytes as they are."""

import inspect
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._shaping import reshape
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import with_layout
from headrace.pipeline.values import Value
from headrace.readers.samples import bounds_of
from headrace.types import DALIDataType

__all__ = ["per_frame", "reinterpret"]


@operator()
def reinterpret(
    data: DataNode,
    shape_input: DataNode | None = None,
    /,
    *,
    dtype: DALIDataType | None = None,
    shape: PerSample[int | Sequence[int]] | None = None,
    rel_shape: PerSample[Floats] | None = None,
    src_dims: PerSample[int | Sequence[int]] | None = None,
    layout: str | None = None,
    **common: Unpack[Common],
) -> Planner:
    """Read the same bytes as another `dtype`, and then `reshape` them. With no shape, the last axis adjusts.

    `rel_shape` and `src_dims` need types of one size.

    >>> signed = fn.reinterpret(labels, dtype=types.INT8)
    """
    is_absolute = shape_input is not None or shape is not None
    is_relative = rel_shape is not None or src_dims is not None
    named = {"shape": shape, "rel_shape": rel_shape, "src_dims": src_dims, "layout": layout}
    reshaped = None
    if dtype is None or is_absolute or is_relative or layout is not None:
        reshaped = inspect.unwrap(reshape)(data, shape_input, **named)

    def plan(call: Call, data: Value, *given: Value) -> Value:
        if dtype is not None and dtype is not data.dtype:
            if is_relative and dtype.storage.itemsize != data.dtype.storage.itemsize:
                raise ArgumentError(f"{data.dtype.label} and {dtype.label} differ in size, so give a plain shape")
            data = _retyped(call, data, dtype, flatten=is_absolute)
        return reshaped(call, data, *given) if reshaped else data

    return plan


def _retyped(call: Call, data: Value, dtype: DALIDataType, flatten: bool) -> Value:
    """With `flatten`, the last axis holds everything."""
    old, new, shapes = data.dtype.storage.itemsize, dtype.storage.itemsize, data.shapes.copy()
    if flatten:
        shapes = np.ones((call.size, max(data.rank, 1)), np.int64)
        shapes[:, -1] = data.shapes.prod(axis=1)
    if old != new and not shapes.shape[1]:
        raise ArgumentError(f"a {data.dtype.label} scalar needs a shape to be read as {dtype.label}")
    rows = shapes[:, -1:] * old
    require(rows % new == 0, lambda i: f"{rows[i, 0]} bytes are not a whole number of {dtype.label}")
    shapes[:, -1:] = rows // new
    (batch,), bounds = call.computed([data]), bounds_of(shapes.prod(axis=1))
    size = int(bounds[-1]) * new
    flat = batch.data[:size] if batch.on_gpu else batch.data.view(np.uint8)[:size].view(dtype.storage)
    return batch.changed(shapes=shapes, dtype=dtype, data=flat, offsets=bounds[:-1], exclusive=False)


@operator()
def per_frame(data: DataNode, /, *, replace: bool = False, **common: Unpack[Common]) -> Planner:
    """Name the first axis F, so that as an argument it has a value for each frame. Only `replace` renames an axis.

    >>> gains = fn.per_frame(fn.random.uniform(range=(0.5, 1.5), shape=8))
    """

    def plan(call: Call, data: Value) -> Value:
        if not data.rank:
            raise ArgumentError("a scalar has no axis of frames")
        if not replace and data.layout[:1] not in ("", "F"):
            raise ArgumentError(f"the layout {data.layout!r} does not start with F; replace=True renames that axis")
        return with_layout(data, "F" + (data.layout[1:] or "*" * (data.rank - 1)))

    return plan
