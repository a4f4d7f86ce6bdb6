"""Operators that fill boxes in a sample."""

from collections.abc import Sequence
from typing import Any, Literal, Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, Random, operator
from headrace.fn._levels import as_elements, full_range, within
from headrace.fn._windows import as_image, axes_of, by_channels, named_axes
from headrace.fn.noise import random_operands
from headrace.kernels import noise, stages
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import CONSTANT, Batch, Parameter, Staged, Value
from headrace.pipeline.window import Window
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

__all__ = ["erase", "random_erasing"]

_ATTEMPTS = 10


def _mask(data: Value, axis: int, samples: Array, bits: Array, ends: Array) -> Value:
    """Along one axis, the `bits` of the regions that span each index. Each region has a sample, and two `ends`."""
    shapes = np.ones_like(data.shapes)
    last = axis + (data.layout[axis + 1 :] == "C")  # If it covers the channels too, a row of pixels is one plain run.
    shapes[:, axis : last + 1] = data.shapes[:, axis : last + 1]
    bounds = bounds_of(shapes.prod(axis=1))
    changes = np.zeros(bounds[-1] + 1, bits.dtype)
    places: Array = bounds[samples, None] + ends * (shapes[samples, last, None] if last > axis else 1)
    np.bitwise_xor.at(changes, places.ravel().astype(np.intp), bits.repeat(2))
    mask = Batch.of(Samples.packed(np.bitwise_xor.accumulate(changes)[:-1], shapes))
    mask.origin = CONSTANT  # If the regions vary between batches, the operator has said so.
    return primitives.spread(primitives.upload(mask) if data.on_gpu else mask, data.shapes, data.layout)


def _filled(data: Value, axes: Sequence[int], counts: Array, start: Array, end: Array, fill: Any) -> Value:
    """Each sample has so many regions, which are rows of `start` and `end`. A pixel tests up to 64 at once."""
    samples = np.arange(len(counts)).repeat(counts)
    numbers, extents = np.arange(len(samples)) - bounds_of(counts)[samples], data.shapes[:, axes][samples]
    start = start.clip(0, extents)
    ends = np.stack([start, end.clip(start, extents)], axis=2).astype(np.int64)
    word: Any = np.uint8 if counts.max() <= 8 else np.uint64
    for first in range(0, max(counts.max(), 1), 64):
        data = primitives.in_order(data, "a kernel fills up to 64 regions") if first else data
        own = np.flatnonzero(numbers // 64 == first // 64)
        bits = word(1) << (numbers[own] - first).astype(word)
        masks = {f"mask{k}": _mask(data, axis, samples[own], bits, ends[own, k]) for k, axis in enumerate(axes)}
        data = primitives.apply(stages.fill_regions, data.dtype, value=data, fill=fill, **masks)
    return data


def _constant_fill(call: Call, data: Value) -> Parameter:
    values = call.vectors("fill_value")
    if values.shape[1] > 1 and "C" not in data.layout:
        raise ArgumentError(f"fill_value has {values.shape[1]} values, and the layout {data.layout!r} has no C")
    return by_channels(as_elements(values, data.dtype), "fill_value", data)


def _erased_axes(call: Call, data: Value) -> list[int]:
    if call.given("axis_names"):
        axes = named_axes(data, call.option("axis_names"))
    elif call.given("axes"):
        axes = np.atleast_1d(call.option("axes")).tolist()
    else:
        axes = [axis for axis, name in enumerate(data.layout or as_image(data).layout) if name != "C"]
    if not axes or len({axis % data.rank for axis in axes if -data.rank <= axis < data.rank}) < len(axes):
        raise ArgumentError(f"the axes {axes} must be one or more of the input's {data.rank}, with none repeated")
    return [axis % data.rank for axis in axes]


@operator()
def erase(
    data: DataNode,
    /,
    *,
    anchor: PerSample[Floats] = (),
    shape: PerSample[Floats] = (),
    axes: int | Sequence[int] | None = None,
    axis_names: str | None = None,
    fill_value: PerSample[Floats] = 0.0,
    normalized: bool | None = None,
    normalized_anchor: bool | None = None,
    normalized_shape: bool | None = None,
    centered_anchor: bool = False,
    **common: Unpack[Common],
) -> Planner:
    """Fill regions with `fill_value`, which is one number or one for each channel. Fractions of a pixel are dropped.

    For each region in turn, `anchor` and `shape` have a number for each of `axis_names`, or else `axes`, or else every
    axis but C. `normalized` makes both shares of the sample's extents. An anchor is a region's start, or with
    `centered_anchor`, its middle.

    >>> cut = fn.erase(images, anchor=(0.1, 0.2, 0.6, 0.5), shape=(0.3, 0.3, 0.2, 0.4), normalized=True, fill_value=128)
    """
    if normalized is not None and (normalized_anchor, normalized_shape) != (None, None):
        raise ArgumentError("normalized cannot be given together with normalized_anchor or normalized_shape")

    def plan(call: Call, data: Value) -> Value:
        along, (sizes, counts) = _erased_axes(call, data), call.lists("shape")
        starts, own = call.lists("anchor") if isinstance(anchor, DataNode) or np.size(anchor) else (0 * sizes, counts)
        require(
            (own == counts) & (counts % len(along) == 0),
            lambda i: f"anchor has {own[i]} values and shape {counts[i]}; both need {len(along)} for each region",
        )
        finite = np.bincount(np.arange(call.size).repeat(counts), ~np.isfinite(starts + sizes), call.size) == 0
        require(finite, lambda _: "an anchor or a shape is not finite")
        # Like DALI's, the arithmetic is float32, which decides where an edge falls.
        extents = data.shapes[:, along].repeat(counts // len(along), axis=0).astype(np.float32)
        starts, sizes = (
            numbers.astype(np.float32).reshape(extents.shape) * (extents if normalized or is_share else 1)
            for numbers, is_share in ((starts, normalized_anchor), (sizes, normalized_shape))
        )
        starts = starts - sizes / 2 if centered_anchor else starts
        return _filled(data, along, counts // len(along), starts, starts + sizes, _constant_fill(call, data))

    return plan


def _random_fill(call: Call, data: Value, axes: list[int], start: Array, sizes: Array) -> Value:
    """Only the box is drawn, in a kernel of its own, since that is a small part of the batch."""
    shapes, whole = data.shapes.copy(), Window.box(data.shapes)
    shapes[:, axes] = sizes
    arguments = random_operands(call.keys(stream=1), shapes)
    if not data.dtype.is_float:
        arguments["end"] = Parameter(np.full((call.size, 1), full_range(data.dtype) + 1, np.float32))
    stage = noise.standard_normal if data.dtype.is_float else noise.uniform_below
    patch = primitives.in_order(
        Staged(shapes, data.dtype, data.layout, data.on_gpu, stage, arguments), "only the erased box is drawn"
    )
    return primitives.view(patch, whole.along(axes, -start, 1, data.shapes[:, axes]))


@operator()
def random_erasing(
    images: DataNode,
    /,
    *,
    probability: PerSample[float] = 0.5,
    scale: PerSample[Sequence[float]] = (0.02, 0.33),
    ratio: PerSample[Sequence[float]] = (0.3, 3.3),
    fill_value: PerSample[Floats] | Literal["random"] = 0.0,
    **random: Unpack[Random],
) -> Planner:
    """With a `probability`, fill one box of the image, drawn as by torchvision's `RandomErasing`. DALI lacks this.

    The box has `scale` of the area and a `ratio` of height to width. If none of ten draws fits, nothing is erased. All
    frames of a sequence lose the same box. `fill_value` is one number, one for each channel, or "random": standard
    normal noise for floats, and for integers, any level from 0 up. To choose the box yourself, use `erase`.

    >>> erased = fn.random_erasing(fn.crop_mirror_normalize(images), probability=0.25, fill_value="random")
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        axes, (areas, ratios) = axes_of(data, "HW"), (call.vectors(name, lengths=(2,)) for name in ("scale", "ratio"))
        require(
            np.diff(areas, prepend=0, append=1) >= 0,
            lambda i: f"scale={areas[i].tolist()} must be a range within 0 to 1, lowest first",
        )
        require(
            (ratios > 0) & (ratios[:, :1] <= ratios),
            lambda i: f"ratio={ratios[i].tolist()} must be a range of positive numbers, lowest first",
        )
        extents, draws = data.shapes[:, axes], call.uniform(2 * _ATTEMPTS + 4).reshape(call.size, -1, 2)
        area = (areas[:, :1] + np.diff(areas) * draws[:, 2:, 0]) * extents.prod(axis=1, keepdims=True)
        tallness = ratios[:, :1] * np.exp(np.diff(np.log(ratios)) * draws[:, 2:, 1])
        tried = np.rint(np.sqrt([area * tallness, area / tallness]))
        fits = (tried[0] < extents[:, :1]) & (tried[1] < extents[:, 1:])
        is_erased = fits.any(axis=1) & (draws[:, 0, 0] < within(call, "probability"))
        sizes = (tried[:, np.arange(call.size), fits.argmax(axis=1)] * is_erased).T.astype(np.int64)
        start = (draws[:, 1] * (extents - sizes + 1)).astype(np.int64)
        is_random = isinstance(fill_value, str)
        fill = _random_fill(call, data, axes, start, sizes) if is_random else _constant_fill(call, data)
        return _filled(data, axes, np.ones(call.size, np.int64), start, start + sizes, fill)

    return plan
