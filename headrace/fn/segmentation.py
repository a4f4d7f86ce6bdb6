"""Operators on label masks."""

from collections.abc import Sequence
from typing import Literal, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Definition, Planner, Random, missing_operators, operator
from headrace.kernels import masking
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.objects import Objects, find_objects
from headrace.pipeline.primitives import apply, convert
from headrace.pipeline.values import Batch, Value
from headrace.pipeline.window import dense_strides
from headrace.readers import keys
from headrace.readers.samples import bounds_of
from headrace.types import Array

__all__ = ["random_mask_pixel", "random_object_bbox"]
__getattr__ = missing_operators(__name__, __all__)
Integers = int | Sequence[int]


@operator(devices=("cpu",))
def random_mask_pixel(
    masks: DataNode,
    /,
    *,
    foreground: PerSample[int] = 0,
    threshold: PerSample[float] | None = None,
    value: PerSample[int] | None = None,
    **arguments: Unpack[Random],
) -> Planner:
    """The int64 position of a random element. Where `foreground` is not 0, it is of the foreground, if there is any.

    That is whatever is above `threshold` (0), or in a mask of integers, equal to `value`.

    >>> centre = fn.segmentation.random_mask_pixel(images, foreground=1, threshold=200)
    """
    if threshold is not None and value is not None:
        raise ArgumentError("threshold and value cannot both be given")

    def plan(call: Call, data: Value) -> Batch:
        if value is not None and data.dtype.is_float:
            raise ArgumentError(f"value needs masks of integers, not {data.dtype.label}; give a threshold")
        sizes, shares = data.shapes.prod(axis=1), call.uniform(1)
        require(sizes > 0, lambda _: "the mask is empty")
        places, wanted = (shares * sizes).astype(np.int64), call.scalars("foreground") != 0
        if wanted.any():
            if value is None:
                marks = apply(masking.above, types.BOOL, value=data, level=call.scalars("threshold", 0.0))
            else:
                marks = apply(masking.equal, types.BOOL, value=data, level=call.scalars("value").astype(np.int64))
            found, bounds = np.flatnonzero(call.on_host(marks).packed().data), bounds_of(sizes)
            firsts = np.searchsorted(found, bounds)
            wanted &= (counts := np.diff(firsts)) > 0
            places[wanted] = found[(firsts[:-1] + (shares * counts).astype(np.int64))[wanted]] - bounds[:-1][wanted]
        return Batch.stacked(places[:, None] // dense_strides(data.shapes) % data.shapes)

    return plan


@operator(devices=("cpu",))
def random_object_bbox(
    masks: DataNode,
    /,
    *,
    format: Literal["anchor_shape", "start_end", "box"] = "anchor_shape",
    foreground_prob: PerSample[float] = 1.0,
    classes: PerSample[Integers] | None = None,
    class_weights: PerSample[Floats] | None = None,
    background: PerSample[int] | None = None,
    threshold: PerSample[Integers] = 0,
    k_largest: int | None = None,
    ignore_class: bool = False,
    output_class: bool = False,
    cache_objects: bool = False,
    **arguments: Unpack[Random],
) -> Definition:
    """The int32 box of a random connected object in a mask of integers, or with none, the whole mask.

    With `foreground_prob`, it draws one of `classes` (by default, any label but `background`) by `class_weights`, and
    then one of that class's `k_largest` boxes whose sides reach `threshold`. With `ignore_class`, it draws among all
    objects. `output_class` adds the label as an output. `cache_objects` has no effect.

    >>> anchor, shape = fn.segmentation.random_object_bbox(images > 200, k_largest=3)
    """
    if ignore_class and (output_class or classes is not None or class_weights is not None):
        raise ArgumentError("ignore_class cannot be given together with classes, class_weights or output_class")
    if k_largest is not None and k_largest < 1:
        raise ArgumentError(f"k_largest={k_largest} must be at least 1")

    def plan(call: Call, data: Value) -> list[Batch]:
        if data.dtype.is_float or not data.rank:
            raise ArgumentError(f"the input must be masks of integers, not {data.dtype.label} with {data.rank} axes")
        listed, backgrounds = _classes(call)
        wanted = np.flatnonzero(call.uniform(1) < call.scalars("foreground_prob"))
        masks = call.on_host(convert(data, types.UINT8) if data.dtype is types.BOOL else data)
        objects = _objects(call, masks, wanted, backgrounds)
        chosen = _choose(call, objects, listed, data.rank)
        start, end, labels = np.zeros_like(data.shapes), data.shapes.copy(), backgrounds.copy()
        for result, found in zip((labels, start, end), objects[1:]):
            result[objects.sample[chosen]] = found[chosen]
        boxes = {"anchor_shape": [start, end - start], "start_end": [start, end], "box": [np.hstack([start, end])]}
        return [Batch.stacked(array.astype(np.int32)) for array in [*boxes[format], *[labels] * output_class]]

    outputs = 1 + (format != "box") + output_class
    return Definition(plan, outputs if outputs > 1 else None)


def _key(samples: Array, labels: Array) -> Array:
    return keys.combine(samples, labels) if len(samples) else np.empty(0, np.uint64)


def _classes(call: Call) -> tuple[tuple[Array, Array] | None, Array]:
    """The sorted keys of the listed classes, with their weights, and each sample's background."""
    backgrounds = call.scalars("background", 0).astype(np.int64)
    if not (call.given("classes") or call.given("class_weights")):
        return None, backgrounds
    given, counts = call.lists("classes" if call.given("classes") else "class_weights")
    weights, weighted = call.lists("class_weights") if call.given("class_weights") else (np.ones(len(given)), counts)
    require(counts == weighted, lambda i: f"there are {counts[i]} classes and {weighted[i]} class_weights")
    samples, labels = np.arange(call.size).repeat(counts), given.astype(np.int64)
    if not call.given("classes"):
        labels = np.arange(len(samples)) - bounds_of(counts)[samples]
        labels += (labels >= backgrounds[samples]) & (backgrounds[samples] >= 0)
    clashes = np.bincount(samples[labels == backgrounds[samples]], minlength=call.size) > 0
    require(
        ~clashes | (not call.given("background")), lambda i: f"the background, {backgrounds[i]}, is one of the classes"
    )
    np.minimum.at(backgrounds, samples[clashes[samples]], labels[clashes[samples]] - 1)
    require(np.bincount(samples[weights < 0], minlength=call.size) == 0, lambda _: "class_weights must not be negative")
    order = np.argsort(names := _key(samples, labels))
    return (names[order], weights[order]), backgrounds


def _objects(call: Call, masks: Batch, wanted: Array, backgrounds: Array) -> Objects:
    parts: dict[int, Objects] = {}

    def find(first: int, last: int) -> None:
        own = wanted[first:last]
        found = find_objects(masks.subset(own).samples, backgrounds[own])
        parts[first] = found._replace(sample=own[found.sample])

    call.share(find, bounds_of(masks.shapes[wanted].prod(axis=1)) * 2)
    return Objects(*map(np.concatenate, zip(*(parts[first] for first in sorted(parts)))))


def _ranks(groups: Array, *scores: Array) -> Array:
    """Each item's place in its group, by its scores, lowest first. The last score counts most."""
    order, ranks = np.lexsort((*scores, groups)), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def _choose(call: Call, objects: Objects, listed: tuple[Array, Array] | None, rank: int) -> Array:
    """Classes race with exponential times, so each wins in proportion to its weight among those that are present."""
    sample, sides = objects.sample, objects.end - objects.start
    labels = objects.label * (not call.option("ignore_class"))
    names, weights = _key(sample, labels), np.ones(len(sample))
    if listed is not None:
        places = np.searchsorted(listed[0], names)
        weights = np.append(listed[1], 0)[places] * (np.append(listed[0], np.uint64(0))[places] == names)
    kept = np.flatnonzero((sides >= call.vectors("threshold", lengths=(1, rank))[sample]).all(axis=1) & (weights > 0))
    if call.given("k_largest"):
        kept = kept[_ranks(names[kept], -sides[kept].prod(axis=1)) < call.option("k_largest")]
    if not len(kept):
        return kept
    places, once = kept - np.searchsorted(sample, sample[kept]), np.ones_like(kept)
    times = -np.log1p(-keys.uniform(keys.combine(call.keys(1)[sample[kept]], labels[kept]), once)) / weights[kept]
    return kept[_ranks(sample[kept], keys.combine(call.keys(2)[sample[kept]], places), times) == 0]
