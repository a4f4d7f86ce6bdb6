"""Operators on bounding boxes and points. A sample has few boxes, so they are worked on the host for either device."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Definition, Planner, operator
from headrace.kernels import stages
from headrace.pipeline.anchors import Anchors
from headrace.pipeline.arguments import PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert
from headrace.pipeline.values import Batch, Parameter, Value
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

__all__ = ["bb_flip", "bbox_paste", "box_encoder", "coord_flip"]


def shape_of(data: Value, sample: int) -> tuple[int, ...]:
    return tuple(data.shapes[sample].tolist())


def read_boxes(call: Call, data: Value, width: int = 4) -> tuple[Array, Array]:
    """A float32 copy of all the samples' boxes, a row for each, and how many each sample has."""
    if not data.dtype.is_float:
        raise ArgumentError(f"the boxes must be floats, not {data.dtype.label}")
    sizes = data.shapes.prod(axis=1)
    fits = sizes % width == 0 if data.rank < 2 else (data.shapes[:, -1] == width) | (sizes == 0)
    require(fits, lambda i: f"a box has {width} numbers, and the boxes have the shape {shape_of(data, i)}")
    return call.on_host(convert(data, types.FLOAT)).packed().data.reshape(-1, width).copy(), sizes // width


def require_of_boxes(valid: Array, rows: Array, counts: Array, fault: str) -> None:
    """Blame the sample of the first box that has a false entry in `valid`."""
    if not valid.all():
        box = np.argwhere(~valid)[0, 0]
        require(counts.cumsum() <= box, lambda _: f"the box ({', '.join(map(str, rows[box]))}) {fault}")


def read_labels(call: Call, data: Value, counts: Array) -> Array:
    """All the samples' labels, with an item along the first axis for each box."""
    first = data.shapes[:, 0] if data.rank else np.ones_like(counts)
    require(first == counts, lambda i: f"there are {counts[i]} boxes, and labels of the shape {shape_of(data, i)}")
    each = data.shapes[counts.argmax(), 1:]
    require((data.shapes[:, 1:] == each) | (counts == 0)[:, None], lambda _: "the labels differ in shape")
    return call.on_host(data).packed().data.reshape(counts.sum(), *each)


def batch_of(numbers: Array, shapes: Array, layout: str = "") -> Batch:
    """Of an array that nothing else holds, so that it goes to the user without a copy."""
    return Batch.of(Samples.packed(numbers.reshape(-1), shapes, layout)).changed(exclusive=True)


@operator()
def bb_flip(
    boxes: DataNode,
    /,
    *,
    horizontal: PerSample[int] = 1,
    vertical: PerSample[int] = 0,
    ltrb: bool = False,
    **common: Unpack[Common],
) -> Planner:
    """Mirror boxes as `flip` mirrors their image. They are in shares of it: x, y, width and height, or `ltrb`.

    >>> mirrored = fn.bb_flip(np.float32([[0.1, 0.2, 0.3, 0.4]]), horizontal=fn.random.coin_flip())
    """

    def plan(call: Call, data: Value) -> Value:
        rows, counts = read_boxes(call, data)
        flags = np.column_stack([call.scalars("horizontal"), call.scalars("vertical")]).repeat(counts, axis=0) != 0
        low, rest = rows[:, :2], rows[:, 2:]
        high = rest if ltrb else low + rest
        start, end = np.where(flags, 1 - high, low), np.where(flags, 1 - low, high)
        return batch_of(np.concatenate([start, end if ltrb else end - start], axis=1), data.shapes, data.layout)

    return plan


@operator()
def bbox_paste(
    boxes: DataNode,
    /,
    *,
    ratio: PerSample[float],
    paste_x: PerSample[float] = 0.5,
    paste_y: PerSample[float] = 0.5,
    ltrb: bool = False,
    **common: Unpack[Common],
) -> Planner:
    """Move boxes as `paste` moves their image, onto a canvas `ratio` times as large. They are as in `bb_flip`.

    >>> moved = fn.bbox_paste(np.float32([[0.1, 0.2, 0.3, 0.4]]), ratio=2.0, paste_x=0.0)
    """

    def plan(call: Call, data: Value) -> Value:
        rows, counts = read_boxes(call, data)
        ratios = call.vectors("ratio", lengths=(1,)).astype(np.float32)
        require(ratios > 0, lambda i: f"ratio={ratios[i, 0]} must be positive")
        places = np.column_stack([call.scalars("paste_x"), call.scalars("paste_y")]).astype(np.float32)
        scale, shift = 1 / ratios, places * ((ratios - 1) / ratios)
        shift = np.where(scale + shift > 1, 1 - scale, shift)  # Rounding must not push a box off the canvas.
        rows *= scale.repeat(counts, axis=0)
        rows += np.concatenate([shift, shift * ltrb], axis=1).repeat(counts, axis=0)
        return batch_of(rows, data.shapes, data.layout)

    return plan


@operator()
def coord_flip(
    points: DataNode,
    /,
    *,
    flip_x: PerSample[int] = 1,
    flip_y: PerSample[int] = 0,
    flip_z: PerSample[int] = 0,
    center_x: PerSample[float] = 0.5,
    center_y: PerSample[float] = 0.5,
    center_z: PerSample[float] = 0.5,
    layout: str = "",
    **common: Unpack[Common],
) -> Planner:
    """Mirror points about a centre, to float32. `layout` names the last axis's entries: by default "x", "xy" or "xyz".

    >>> mirrored = fn.coord_flip(np.float32([[0.1, 0.2], [0.7, 0.4]]), flip_y=1)
    """
    if not set(layout) <= set("xyz") or len(set(layout)) < len(layout):
        raise ArgumentError(f"layout={layout!r} must name each of x, y and z at most once")

    def plan(call: Call, data: Value) -> Value:
        if not data.rank:
            raise ArgumentError("the input must be points, and a sample is one number")
        widths, empty = data.shapes[:, -1], ~data.shapes.all(axis=1)
        names = layout or "xyz"[: max(widths[empty.argmin()], 1)]
        fits = (widths == len(names)) | empty
        require(fits, lambda i: f"the points have the shape {shape_of(data, i)}, which does not suit {names!r}")
        flags, centres = (
            np.column_stack([call.scalars(kind + name) for name in names]) for kind in ("flip_", "center_")
        )
        mean, factor = (
            Parameter(np.where(flags, flipped, plain).astype(np.float32), data.rank - 1)
            for flipped, plain in ((2 * centres, 0), (-1, 1))
        )
        return apply(stages.normalize, types.FLOAT, value=data, mean=mean, factor=factor, shift=np.float32(0))

    return plan


@operator()
def box_encoder(
    boxes: DataNode,
    labels: DataNode,
    /,
    *,
    anchors: Sequence[float],
    criteria: float = 0.5,
    offset: bool = False,
    scale: float = 1.0,
    means: Sequence[float] = (0.0, 0.0, 0.0, 0.0),
    stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0),
    **common: Unpack[Common],
) -> Definition:
    """SSD's targets: a box and a label for each anchor. Boxes and `anchors` are left, top, right and bottom.

    An anchor gets the box that it overlaps most, if their IoU is over `criteria`, and each box gets its best anchor.
    The others keep their own box, with label 0. The result is the centre, width and height; with `offset`, it is the
    centre's shift in anchor sizes and the logarithm of the sizes' ratio, less `means`, over `stds`, or 0 with no match.
    `scale` multiplies boxes and anchors alike, so it cancels.

    >>> targets, classes = fn.box_encoder(np.float32([[0, 0, 0.5, 0.6]]), labels, anchors=[0, 0, 0.5, 0.5, 0, 0, 1, 1])
    """
    if not anchors or len(anchors) % 4:
        raise ArgumentError(f"anchors has {len(anchors)} numbers, and needs 4 for each anchor")
    if not 0 <= criteria <= 1:
        raise ArgumentError(f"criteria={criteria} must be from 0 to 1")
    if len(means) != 4 or len(stds) != 4 or not all(stds) or not scale:
        raise ArgumentError(f"means={means} and stds={stds} need 4 numbers each, and stds and scale must not be 0")
    corners, normal = np.array(anchors, np.float32).reshape(-1, 4), np.array([means, stds], np.float32)
    matcher, count = Anchors.of(corners, criteria, offset, *normal), len(corners)

    def plan(call: Call, data: Value, named: Value) -> list[Batch]:
        rows, counts = read_boxes(call, data)
        require_of_boxes(np.isfinite(rows), rows, counts, "is not finite")
        own, bounds = read_labels(call, named, counts), bounds_of(counts)
        if named.dtype.is_float or own.size != len(rows):
            raise ArgumentError(f"each box needs one integer as its label, not {named.dtype.label} {own.shape[1:]}")
        own = own.flatten()
        targets = call.allocate(call.size * count * 16).view(np.float32).reshape(call.size, -1)
        classes = call.allocate(call.size * count * own.itemsize).view(own.dtype).reshape(call.size, -1)

        def encode(first: int, last: int) -> None:
            matcher.encode(rows, own, bounds[first : last + 1], targets[first:last], classes[first:last])

        call.share(encode, bounds_of(counts + 2) * count)
        shapes = np.tile([count, 4], (call.size, 1))
        return [batch_of(targets, shapes), batch_of(classes, shapes[:, :1].copy())]

    return Definition(plan, 2)
