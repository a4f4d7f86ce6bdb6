"""Operators that make samples from a few numbers."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Definition, Planner, operator
from headrace.fn._joining import check_inputs, checked_axis
from headrace.fn._shaping import given_shapes
from headrace.fn._windows import checked_layout
from headrace.kernels import joining, stages
from headrace.kernels.program import in_registers
from headrace.pipeline import graph, primitives, small
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.subscripts import layout_with, with_new_axes
from headrace.pipeline.values import Batch, Position, Value
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType

__all__ = ["constant", "full", "full_like", "one_hot", "ones", "ones_like", "zeros", "zeros_like"]


class ShapeArguments(Common, total=False):
    """Each sample is a scalar, or has `shape`. `layout` names its axes."""

    shape: PerSample[int | Sequence[int]]
    layout: str


@operator()
def constant(
    *,
    fdata: Floats | None = None,
    idata: int | Sequence[int] | None = None,
    shape: int | Sequence[int] | None = None,
    dtype: DALIDataType | None = None,
    layout: str | None = None,
    **common: Unpack[Common],
) -> Definition:
    """The floats `fdata` or the integers `idata` as every sample: a vector, or in `shape`, which one number can fill.

    >>> matrix = fn.constant(fdata=[1, 0, 0, 0, 1, 0], shape=(2, 3))
    """
    if (fdata is None) == (idata is None):
        raise ArgumentError("give exactly one of fdata and idata")
    numbers = np.array(idata, np.int64, ndmin=1) if fdata is None else np.array(fdata, np.float32, ndmin=1)
    return Definition(graph.constant(numbers, dtype, shape, layout).operator.plan)


@operator()
def full(fill_value: DataNode, /, **arguments: Unpack[ShapeArguments]) -> Planner:
    """Samples filled with `fill_value`, which gives the type and is broadcast as in NumPy.

    >>> grey = fn.full(fn.random.uniform(range=(0, 255)), shape=(8, 8, 3), layout="HWC")
    """
    return lambda call, fill: _filled(fill, given_shapes(call), call.option("layout", ""))


@operator()
def full_like(data_like: DataNode, fill_value: DataNode, /, **common: Unpack[Common]) -> Planner:
    """`full`, with the shape, type and layout of the first input, whose elements are not computed.

    >>> red = fn.full_like(images, [255, 0, 0])
    """
    check_inputs([data_like, fill_value])
    return lambda call, like, fill: _filled(primitives.convert(fill, like.dtype), like.shapes, like.layout, call.on_gpu)


@operator()
def zeros(*, dtype: DALIDataType = types.INT32, **arguments: Unpack[ShapeArguments]) -> Planner:
    """Samples of zeros.

    >>> origin = fn.zeros(shape=2)
    """
    return _all(0, dtype)


@operator()
def ones(*, dtype: DALIDataType = types.INT32, **arguments: Unpack[ShapeArguments]) -> Planner:
    """Samples of ones.

    >>> weights = fn.ones(shape=3, dtype=types.FLOAT)
    """
    return _all(1, dtype)


@operator()
def zeros_like(data_like: DataNode, /, *, dtype: DALIDataType | None = None, **common: Unpack[Common]) -> Planner:
    """Zeros with the input's shape and layout, and by default its type.

    >>> black = fn.zeros_like(images)
    """
    return _all(0, dtype)


@operator()
def ones_like(data_like: DataNode, /, *, dtype: DALIDataType | None = None, **common: Unpack[Common]) -> Planner:
    """Ones with the input's shape and layout, and by default its type.

    >>> valid = fn.ones_like(images, dtype=types.BOOL)
    """
    return _all(1, dtype)


def _all(number: int, dtype: DALIDataType | None) -> Planner:
    def plan(call: Call, *like: Value) -> Value:
        shapes, layout = (like[0].shapes, like[0].layout) if like else (given_shapes(call), call.option("layout", ""))
        final = like[0].dtype if dtype is None else dtype
        fill = primitives.constant(np.array(number, in_registers(final).storage), call.size)
        return primitives.convert(_filled(fill, shapes, layout, call.on_gpu), final)

    return plan


def _filled(fill: Value, shapes: Array, layout: str, on_gpu: bool = False) -> Value:
    def mismatch(i: int) -> str:
        own, wanted = (tuple(rows[i].tolist()) for rows in (fill.shapes, shapes))
        return f"a fill_value of shape {own} does not broadcast to the shape {wanted}"

    if fill.rank > shapes.shape[1]:
        raise ArgumentError(mismatch(0))
    require((fill.shapes == 1) | (fill.shapes == shapes[:, shapes.shape[1] - fill.rank :]), mismatch)
    fill = primitives.upload(fill) if on_gpu else fill
    return small.view(fill, Window.spreading(fill.shapes, shapes), checked_layout(layout, shapes.shape[1]))


def truncated(numbers: Array, dtype: DALIDataType) -> Array:
    """Fill values as DALI converts them, in the type that stages see: fractions are cut, and -1 is 255 in uint8."""
    if not (dtype.is_float or np.isfinite(numbers).all()):
        raise ArgumentError(f"{dtype.label} cannot be filled with an infinity or NaN")
    numbers = (
        numbers if dtype.is_float or dtype is types.BOOL else numbers.clip(-(2**63), 2**63 - 1024).astype(np.int64)
    )
    return numbers.astype(in_registers(dtype).storage)


@operator()
def one_hot(
    classes: DataNode,
    /,
    *,
    num_classes: int = 0,
    axis: int | None = None,
    axis_name: str = "",
    dtype: DALIDataType = types.FLOAT,
    on_value: float = 1.0,
    off_value: float = 0.0,
    **common: Unpack[Common],
) -> Planner:
    """Give each class number a new `axis` (the last) of `num_classes` values: `on_value` at its own place.

    The rest are `off_value`, as are all for a number out of range. Without `axis`, a batch of single numbers becomes
    vectors, whatever its shape. The result has a layout only with an `axis_name`.

    >>> targets = fn.one_hot(labels, num_classes=10, on_value=0.91, off_value=0.01)
    """
    if not 1 <= num_classes < 2**31:
        raise ArgumentError(f"num_classes={num_classes} must be given, and positive")
    on, off = truncated(np.array([on_value, off_value], np.float32).astype(np.float64), dtype)

    def plan(call: Call, data: Value) -> Value:
        if axis is None and data.rank and (singles := (data.shapes == 1).all(axis=1)).any():
            if singles.all():
                data = primitives.reshape(data, data.shapes[:, :0])
            else:
                call.whole_batch()
        along = checked_axis(-1 if axis is None else axis, data.rank + 1)
        layout, shapes = layout_with(data, [along], axis_name), np.insert(data.shapes, along, num_classes, axis=1)
        check_size(shapes)
        # The host writes a long vector as quickly as a kernel does, but would have to upload it.
        if along == data.rank and (batch := small.if_small(data, shapes if call.on_gpu else data.shapes)):
            return primitives.convert(_marked(call, batch, shapes, layout, on, off), dtype)
        data = primitives.upload(data) if call.on_gpu else data
        data = primitives.apply(stages.truncate, data.dtype, value=data) if data.dtype.is_float else data
        data = primitives.spread(with_new_axes(data, [along], layout), shapes, layout)
        position = Position(along, np.zeros(call.size, np.int64), np.ones(call.size, np.int64))
        return primitives.apply(joining.mark_class, dtype, value=data, position=position, on=on, off=off)

    return plan


def _marked(call: Call, classes: Batch, shapes: Array, layout: str, on: np.generic, off: np.generic) -> Batch:
    numbers, count = np.trunc(small.elements(classes).astype(np.float64)), int(shapes[0, -1])
    (known,) = ((numbers >= 0) & (numbers < count)).nonzero()
    data = call.allocate(len(numbers) * count * on.itemsize).view(on.dtype)
    data[:] = off
    data[known * count + numbers[known].astype(np.int64)] = on
    return small.packed(data, shapes, types.to_dali_type(on.dtype), layout)
