"""Operators that join the samples of several inputs."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.kernels import joining
from headrace.pipeline import primitives, small
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.subscripts import layout_with, with_new_axes
from headrace.pipeline.values import Anywhere, Parameter, Position, Resampled, Staged, Value, Viewed
from headrace.pipeline.window import Window
from headrace.types import Array

__all__ = ["cat", "stack"]

_AT_ONCE = 8  # A kernel looks at each of its inputs for every element, so more are joined in groups.
_SHORT = 32  # elements along a last axis that make too short a row for a kernel


@operator()
def cat(*inputs: DataNode, axis: int | None = None, axis_name: str | None = None, **common: Unpack[Common]) -> Planner:
    """Join samples along `axis` (0), or the axis named `axis_name`. Their types and other extents must match.

    An empty sample whose other extents do not match is left out.

    >>> mirrored = fn.cat(images, fn.flip(images), axis_name="W")
    """
    check_inputs(inputs)
    if axis is not None and axis_name is not None:
        raise ArgumentError("axis and axis_name cannot both be given")

    def plan(call: Call, *pieces: Value) -> Value:
        rank, layout = check_alike(pieces), _named(pieces).layout
        if axis_name is not None and (len(axis_name) != 1 or axis_name not in layout):
            raise ArgumentError(f"axis_name={axis_name!r} is not an axis of the layout {layout!r}")
        along = layout.index(axis_name) if axis_name else checked_axis(axis or 0, rank)
        fitted = _with_empty_samples_fitted(pieces, along)
        _check_shapes(fitted, np.arange(rank) == along)
        return joined(call, fitted, along, layout)

    return plan


@operator()
def stack(*inputs: DataNode, axis: int = 0, axis_name: str = "", **common: Unpack[Common]) -> Planner:
    """Join samples of one shape and type along a new axis. The result has a layout only with an `axis_name` for that.

    >>> size = fn.stack(images.shape()[1], images.shape()[0])
    """
    check_inputs(inputs)

    def plan(call: Call, *pieces: Value) -> Value:
        axes = [checked_axis(axis, check_alike(pieces) + 1)]
        _check_shapes(pieces, False)
        layout = layout_with(_named(pieces), axes, axis_name)
        return joined(call, [with_new_axes(piece, axes, layout) for piece in pieces], axes[0], layout)

    return plan


def checked_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ArgumentError(f"axis={axis} is out of range for a result with {rank} axes")
    return axis % rank


def check_inputs(inputs: Sequence[DataNode]) -> None:
    if not inputs:
        raise ArgumentError("it needs at least one input")
    if inputs[0].device == "cpu" and any(node.device == "gpu" for node in inputs):
        raise ArgumentError("an input is on the GPU and the first is not; call .gpu() on that, or give device='gpu'")


def check_alike(pieces: Sequence[Value]) -> int:
    """The number of axes, which all must share, as they must their type."""
    first = pieces[0]
    for place, piece in enumerate(pieces):
        if (piece.dtype, piece.rank) != (first.dtype, first.rank):
            own, wanted = (f"{value.dtype.label} with {value.rank} axes" for value in (piece, first))
            raise ArgumentError(f"input {place} is {own}, and input 0 is {wanted}")
    return first.rank


def _named(pieces: Sequence[Value]) -> Value:
    """The first with a layout, if any has one."""
    return max(pieces, key=lambda piece: len(piece.layout))


def _with_empty_samples_fitted(pieces: Sequence[Value], axis: int) -> Sequence[Value]:
    """An empty sample takes the other extents of the first that is not empty, or else of the first."""
    if all(np.count_nonzero(piece.shapes) == piece.shapes.size for piece in pieces):
        return pieces
    shapes = np.array([piece.shapes for piece in pieces])
    is_filled = shapes.all(axis=2)
    blanks = shapes[is_filled.argmax(axis=0), np.arange(shapes.shape[1])]
    blanks[:, axis] = 0
    is_kept = is_filled | np.delete(shapes == blanks, axis, axis=2).all(axis=2)
    shapes = np.where(is_kept[..., None], shapes, blanks)
    return [primitives.reshape(piece, own, piece.layout) for piece, own in zip(pieces, shapes)]


def _check_shapes(pieces: Sequence[Value], may_differ: Array | bool) -> None:
    shapes = np.stack([piece.shapes for piece in pieces], axis=1)
    matches = (shapes == shapes[:, :1]) | may_differ
    require(matches, lambda i: f"the shapes {', '.join(str(tuple(own)) for own in shapes[i].tolist())} do not match")


def _is_cheap(value: Value, stages: bool) -> bool:
    """Whether it is only read from memory, or perhaps passed through `stages` that do not interpolate."""
    if value.stored or value.result:
        return True
    if isinstance(value, Viewed):
        return _is_cheap(value.source, stages)
    if isinstance(value, Staged):
        first = next(iter(value.arguments.values()))
        return stages and not isinstance(first, Anywhere) and isinstance(first, Value) and _is_cheap(first, stages)
    return not isinstance(value, Resampled)


def joined(call: Call, pieces: Sequence[Value], axis: int, layout: str) -> Value:
    """Samples end to end along `axis`, whose other extents are equal."""
    ends = np.cumsum([piece.shapes[:, axis] for piece in pieces], axis=0)
    shapes = pieces[0].shapes.copy()
    shapes[:, axis] = ends[-1]
    check_size(shapes)
    starts = [end - piece.shapes[:, axis] for piece, end in zip(pieces, ends)]
    batches = [batch for piece in pieces if (batch := small.if_small(piece, shapes))]
    if len(batches) == len(pieces):
        dtype, along = batches[0].dtype, np.arange(shapes.shape[1]) == axis
        whole = small.packed(np.empty(shapes.prod(axis=1).sum(), dtype.storage), shapes, dtype, layout)
        for batch, start in zip(batches, starts):
            small.write(whole, batch, start[:, None] * along)
        return whole
    if len(pieces) > _AT_ONCE:
        groups = [joined(call, pieces[at : at + _AT_ONCE], axis, layout) for at in range(0, len(pieces), _AT_ONCE)]
        return joined(call, [primitives.in_order(group, "it is one of many inputs") for group in groups], axis, layout)
    result: Value | None = None
    for piece, start in zip(pieces, starts):
        piece = primitives.upload(piece) if call.on_gpu else piece
        if not _is_cheap(piece, stages=len(pieces) <= 2):
            piece = primitives.in_order(piece, "in a join it would be computed again beside every other input")
        window = Window.box(shapes).along(axis, -start, 1, ends[-1])
        piece = Viewed(shapes, piece.dtype, layout, piece.on_gpu, piece, window)
        if result:
            position = _position(shapes, axis, -start)
            piece = primitives.apply(joining.from_here_on, piece.dtype, value=result, other=piece, position=position)
        result = piece
    assert result
    return result


def _position(shapes: Array, axis: int, start: Array) -> Position | Parameter:
    """A kernel's rows never run along a parameter's axis, so one keeps them off a short last axis, such as channels."""
    longest = shapes[:, axis].max()
    if 2 <= axis == shapes.shape[1] - 1 and 1 <= longest <= _SHORT:
        return Parameter((start[:, None] + np.arange(longest)).astype(np.int32), axis)
    return Position(axis, start, np.ones_like(start))
