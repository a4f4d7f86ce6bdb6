"""Operators that give samples other shapes or axes."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._windows import checked_layout, chosen_axes, rounded
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.subscripts import layout_with, shapes_of, with_new_axes, without_axes
from headrace.pipeline.values import Value
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType

__all__ = ["expand_dims", "reshape", "shapes", "squeeze", "transpose"]

MAX_RANK = 32


@operator()
def transpose(
    data: DataNode,
    /,
    *,
    perm: int | Sequence[int] | None = None,
    transpose_layout: bool = True,
    output_layout: str | None = None,
    **common: Unpack[Common],
) -> Planner:
    """Make the input's axis `perm[i]` the output's axis `i`; by default, reverse them.

    The axes' names move with them, unless `transpose_layout` is off or an `output_layout` is given.

    >>> planar = fn.transpose(images, perm=[2, 0, 1])
    """

    def plan(call: Call, data: Value) -> Value:
        order = list(reversed(range(data.rank))) if perm is None else np.ravel(perm).tolist()
        if sorted(order) != list(range(data.rank)):
            raise ArgumentError(f"perm={perm} is not an order of the input's {data.rank} axes")
        result = primitives.view(data, Window.box(data.shapes).transposed(order))
        if output_layout is None and transpose_layout:
            return result
        return primitives.with_layout(
            result, checked_layout(data.layout if output_layout is None else output_layout, data.rank)
        )

    return plan


@operator()
def reshape(
    data: DataNode,
    shape_input: DataNode | None = None,
    /,
    *,
    shape: PerSample[int | Sequence[int]] | None = None,
    rel_shape: PerSample[Floats] | None = None,
    src_dims: PerSample[int | Sequence[int]] | None = None,
    layout: str | None = None,
    **common: Unpack[Common],
) -> Planner:
    """Give the same elements another shape or `layout`, with no copy.

    The shape is the second input, `shape`, or the input's times `rel_shape`. One extent may be negative, and is then
    whatever is left. `src_dims` picks the input's extents, with -1 for a new axis of length 1. The layout stays if the
    number of axes does.

    >>> rows = fn.reshape(images, rel_shape=[1, -1], layout="HW")
    """
    is_absolute = (shape_input is not None) + (shape is not None)
    is_relative = rel_shape is not None or src_dims is not None
    if is_absolute + is_relative > 1:
        raise ArgumentError("give only one of a shape input, shape, and rel_shape or src_dims")
    if not (is_absolute or is_relative) and layout is None:
        raise ArgumentError("give a shape, rel_shape, src_dims or layout")

    def plan(call: Call, data: Value, given: Value | None = None) -> Value:
        shapes = data.shapes
        if is_relative:
            shapes = _completed(_relative(call, data), data)
        elif given:
            shapes = _completed(call.numbers(given, "shape", range(MAX_RANK)), data)
        elif is_absolute:
            shapes = _completed(call.vectors("shape", (), range(MAX_RANK)), data)
        kept = data.layout * (shapes.shape[1] == data.rank)
        return primitives.reshape(data, shapes, checked_layout(kept if layout is None else layout, shapes.shape[1]))

    return plan


@operator()
def squeeze(
    data: DataNode,
    /,
    *,
    axes: PerSample[int | Sequence[int]] | None = None,
    axis_names: str | None = None,
    **common: Unpack[Common],
) -> Planner:
    """Remove the `axes`, or those in `axis_names`. Each must have length 1, unless the sample stays empty.

    >>> label = fn.squeeze(labels, axes=0)
    """
    if (axes is None) == (axis_names is None):
        raise ArgumentError("give exactly one of axes and axis_names")

    def plan(call: Call, data: Value) -> Value:
        rows = chosen_axes(call, data)
        require(rows == rows[0], lambda i: f"axes={rows[i].tolist()} differs from the first sample's")
        result = without_axes(data, rows[0].tolist())
        require(
            result.shapes.prod(axis=1) == data.shapes.prod(axis=1),
            lambda i: f"the axes {rows[0].tolist()} of shape {tuple(data.shapes[i].tolist())} must have length 1",
        )
        return result

    return plan


@operator()
def expand_dims(
    data: DataNode, /, *, axes: int | Sequence[int], new_axis_names: str = "", **common: Unpack[Common]
) -> Planner:
    """Add axes of length 1, which are the result's `axes`. It has a layout only with `new_axis_names`, one for each.

    >>> clips = fn.expand_dims(images, axes=0, new_axis_names="F")
    """
    given = np.ravel(axes).tolist()

    def plan(call: Call, data: Value) -> Value:
        rank = data.rank + len(given)
        places = [axis % rank for axis in given if -rank <= axis < rank]
        if len(set(places)) < len(given):
            raise ArgumentError(f"axes={axes} must be different axes of a result that has {rank}")
        return with_new_axes(data, places, layout_with(data, places, new_axis_names))

    return plan


@operator()
def shapes(
    data: DataNode, /, *, dtype: DALIDataType = types.INT64, type: DALIDataType | None = None, **common: Unpack[Common]
) -> Planner:
    """Each sample's shape, which needs none of its elements. `data.shape()` gives it on the CPU, for either device.

    `type` is the old name of `dtype`.

    >>> sizes = fn.shapes(images)
    """
    return lambda call, data: shapes_of(data, dtype if type is None else type)


def given_shapes(call: Call) -> Array:
    """The `shape` argument of an operator that makes samples. Without one, they are scalars."""
    wanted = call.vectors("shape", (), range(MAX_RANK + 1))
    require(wanted >= 0, lambda i: f"shape={wanted[i].tolist()} is negative")
    check_size(wanted)
    return wanted.astype(np.int64)


def _relative(call: Call, data: Value) -> Array:
    factors = call.vectors("rel_shape", (), range(MAX_RANK)) if call.given("rel_shape") else None
    if call.given("src_dims") or factors is None:
        axes = call.vectors("src_dims", (), range(MAX_RANK) if factors is None else [factors.shape[1]]).astype(np.int64)
        require((axes >= -1) & (axes < data.rank), lambda i: f"src_dims={axes[i].tolist()} has no such axis")
    else:
        require(factors[:, data.rank :] < 0, lambda i: f"rel_shape={factors[i].tolist()} has more axes than the input")
        axes = np.broadcast_to(np.minimum(np.arange(factors.shape[1]), data.rank), factors.shape)
    extents = np.take_along_axis(np.column_stack([data.shapes, np.ones(call.size, np.int64)]), axes, axis=1)
    return extents if factors is None else np.where(factors < 0, -1, extents * factors)


def _completed(wanted: Array, data: Value) -> Array:
    check_size(wanted)
    shapes, sizes = rounded(wanted, 2**31), data.shapes.prod(axis=1)
    is_open = shapes < 0
    require(is_open.sum(axis=1) <= 1, lambda i: f"the shape {shapes[i].tolist()} has more than one negative extent")
    rest = sizes // np.maximum(np.where(is_open, 1, shapes).prod(axis=1), 1)
    result = np.where(is_open, rest[:, None], shapes)
    require(
        result.prod(axis=1) == sizes,
        lambda i: (
            f"a sample of shape {tuple(data.shapes[i].tolist())} cannot take the shape {tuple(shapes[i].tolist())}"
        ),
    )
    return result
