"""Operators that choose a random window around boxes. They touch no pixel, so a decoder reads only that window."""

import itertools
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._boxes import batch_of, read_boxes, read_labels, require_of_boxes, shape_of
from headrace.fn._declaration import Definition, Planner, Random, operator
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.box_search import Rules, search
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value
from headrace.readers.samples import bounds_of
from headrace.types import Array

__all__ = ["random_bbox_crop", "roi_random_crop"]
Shape = PerSample[int | Sequence[int]]
MAX_ATTEMPTS = 1_000_000
_ROUNDING = 1e-4  # how far outside its image a box may be


@operator(devices=("cpu",))
def random_bbox_crop(
    boxes: DataNode,
    labels: DataNode | None = None,
    /,
    *,
    thresholds: Floats = 0.0,
    threshold_type: Literal["iou", "overlap"] = "iou",
    all_boxes_above_threshold: bool = True,
    allow_no_crop: bool | None = None,
    scaling: Sequence[float] | None = None,
    aspect_ratio: Sequence[float] | None = None,
    crop_shape: Shape | None = None,
    input_shape: Shape | None = None,
    shape_layout: str = "",
    bbox_layout: str = "",
    ltrb: bool | None = None,
    bbox_prune_threshold: float | None = None,
    num_attempts: int = 1,
    total_num_attempts: int = -1,
    output_bbox_indices: bool = False,
    quiet: bool = False,
    **arguments: Unpack[Random],
) -> Definition:
    """A random window's anchor and shape, for `slice`; then the boxes in it, their labels, and perhaps their indices.

    Boxes are in shares of a 2-D or 3-D image, as `bbox_layout` says: "xyXY" by default, "xyWH", "xyzXYZ" and so on.
    The window's sides are `scaling` (1 to 1) of the image's, with an `aspect_ratio` (1 to 1; in 3-D, one range or those
    of x/y, x/z and y/z) that is in pixels if `input_shape` is given. With `crop_shape` and `input_shape`, in the order
    of `shape_layout` ("WH"), the window has that size, and its anchor and shape are in pixels.

    Each round draws one of `thresholds`, or with `allow_no_crop` (on, but for `crop_shape`) perhaps the whole image.
    It then tries `num_attempts` windows for one whose IoU with every box, or share of it, reaches that threshold. A box
    is kept if its centre is inside, or else `bbox_prune_threshold` of its area. If none is, another round starts. After
    `total_num_attempts`, the best window so far is used, with a warning unless `quiet`.

    >>> anchor, shape, kept = fn.random_bbox_crop(np.float32([[0.2, 0.2, 0.7, 0.9]]), scaling=(0.3, 1), thresholds=0.1)
    """
    if crop_shape is not None and (input_shape is None or scaling or aspect_ratio or allow_no_crop):
        raise ArgumentError("crop_shape needs input_shape, and excludes scaling, aspect_ratio and allow_no_crop")
    if bbox_layout and ltrb is not None:
        raise ArgumentError("ltrb and bbox_layout cannot both be given")
    choices, prune = np.array(thresholds, np.float64).reshape(-1), bbox_prune_threshold
    if not len(choices) or not all(0 <= share <= 1 for share in (*choices, prune or 0)):
        raise ArgumentError(f"thresholds={thresholds} and bbox_prune_threshold={prune} must be from 0 to 1")
    if not 1 <= num_attempts <= MAX_ATTEMPTS or not (total_num_attempts == -1 or 1 <= total_num_attempts < 2**31):
        raise ArgumentError(f"num_attempts must be from 1 to {MAX_ATTEMPTS:,}, and total_num_attempts positive")
    scales = (1.0, 1.0) if scaling is None else scaling
    if len(scales) != 2 or not 0 <= scales[0] <= scales[1] or not scales[1]:
        raise ArgumentError(f"scaling={scaling} must be a range of positive numbers, lowest first")
    may_skip, insist = crop_shape is None if allow_no_crop is None else allow_no_crop, total_num_attempts < 0
    rules = Rules(
        thresholds=np.append(choices, [-1.0] * may_skip),
        ratios=_ratios((1.0, 1.0) if aspect_ratio is None else aspect_ratio),
        smallest=scales[0],
        largest=scales[1],
        attempts=num_attempts,
        total=max(MAX_ATTEMPTS, 100 * num_attempts) if insist else total_num_attempts,
        by_iou=threshold_type == "iou",
        every_box=all_boxes_above_threshold,
        prune=-1.0 if prune is None else prune,
        insist=insist,
    )

    def plan(call: Call, data: Value, named: Value | None = None) -> list[Batch]:
        rank, columns, has_sides = _columns(data, bbox_layout, ltrb is not False)
        given, counts = read_boxes(call, data, 2 * rank)
        corners, bounds = given.take(columns, axis=1), bounds_of(counts)
        corners[:, rank:] += corners[:, :rank] * has_sides
        inside = (corners >= -_ROUNDING) & (corners <= 1 + _ROUNDING)
        require_of_boxes(inside, given, counts, "is out of the image; coordinates must be shares of it, from 0 to 1")
        extents = np.ones((call.size, rank)) if input_shape is None else _pixels(call, "input_shape", rank)
        sizes = np.empty((0, rank)) if crop_shape is None else _pixels(call, "crop_shape", rank)

        windows, found, kept = search(rules, call.keys(), corners, bounds, extents, sizes)
        if insist:
            require(found, lambda _: f"no window suits the boxes in {rules.total:,} attempts; set total_num_attempts")
        elif not (quiet or found.all()):
            cause = "no window suited a sample's boxes in total_num_attempts, so the best one was used"
            warnings.warn(str(call.operator.error(ArgumentError, cause)), stacklevel=1)

        start, extent, chosen = windows[:, :rank], windows[:, rank:] - windows[:, :rank], np.flatnonzero(kept)
        samples = np.arange(call.size).repeat(counts)[chosen]
        moved = ((corners[chosen].reshape(-1, 2, rank) - start[samples, None]) / extent[samples, None]).clip(0, 1)
        moved[:, 1] -= moved[:, 0] * has_sides
        moved = moved.reshape(-1, 2 * rank).take(columns.argsort(), axis=1)
        window = (start, extent) if crop_shape is None else (np.rint(start * extents), sizes)
        outputs = [Batch.stacked(rows.astype(np.float32)) for rows in window]
        left = np.bincount(samples, minlength=call.size)
        outputs.append(_ragged(moved, left))
        if named is not None:
            outputs.append(replace(_ragged(read_labels(call, named, counts)[chosen], left), dtype=named.dtype))
        if output_bbox_indices:
            outputs.append(_ragged((chosen - bounds[samples]).astype(np.int32), left))
        return outputs

    return Definition(plan, 3 + (labels is not None) + output_bbox_indices)


def _ratios(given: Sequence[float]) -> Array:
    """`Rules.ratios`."""
    if len(given) not in (2, 6) or not all(0 < low <= high for low, high in zip(given[::2], given[1::2])):
        raise ArgumentError(f"aspect_ratio={given} must be 1 or 3 ranges of positive numbers, each lowest first")
    ratios = np.ones((3, 3, 2))
    for (a, b), ends in zip(itertools.combinations(range(3), 2), np.resize(given, (3, 2))):
        ratios[a, b], ratios[b, a] = ends, 1 / ends[::-1]
    return ratios


def _columns(data: Value, layout: str, ltrb: bool) -> tuple[int, Array, bool]:
    """The image's rank, where a box has its low corner and then the rest, and whether the rest is its sides."""
    if data.rank != 2:
        raise ArgumentError(f"the boxes must have a row for each, not the shape {shape_of(data, 0)}")
    rank = 3 if data.shapes[:, 1].max() == 6 else 2
    ends, sides = ("xyz"[:rank] + rest[:rank] for rest in ("XYZ", "WHD"))
    layout = layout or (ends if ltrb else sides)
    if sorted(layout) not in (sorted(ends), sorted(sides)):
        raise ArgumentError(f"bbox_layout={layout!r} is not an order of {ends!r} or {sides!r}")
    return rank, np.array([layout.index(name) for name in (sides if "W" in layout else ends)]), "W" in layout


def _whole(call: Call, name: str, rank: int | None = None) -> Array:
    rows = call.vectors(name, lengths=None if rank is None else (rank,))
    require(rows == np.floor(rows), lambda i: f"{name}={rows[i].tolist()} must be whole numbers")
    return rows


def _pixels(call: Call, name: str, rank: int) -> Array:
    """A shape, as width, height and perhaps depth."""
    names, rows = "WHD"[:rank], _whole(call, name, rank)
    if sorted(layout := call.option("shape_layout") or names) != sorted(names):
        raise ArgumentError(f"shape_layout={layout!r} is not an order of {names!r}")
    require(rows > 0, lambda i: f"{name}={rows[i].tolist()} must be positive")
    return rows.take([layout.index(letter) for letter in names], axis=1)


def _ragged(items: Array, counts: Array) -> Batch:
    """Each sample in turn has so many of the items."""
    shapes = np.tile(items.shape, (len(counts), 1))
    shapes[:, 0] = counts
    return batch_of(items, shapes)


@operator(devices=("cpu",))
def roi_random_crop(
    data: DataNode | None = None,
    /,
    *,
    crop_shape: Shape,
    roi_start: Shape,
    roi_end: Shape | None = None,
    roi_shape: Shape | None = None,
    in_shape: Shape | None = None,
    **arguments: Unpack[Random],
) -> Planner:
    """The int64 start of a random window of `crop_shape` that holds a region, or where that is larger, lies within it.

    With an input, of which only the shape is used, or with `in_shape`, the window stays inside that too.

    >>> start = fn.roi_random_crop(images, crop_shape=(60, 80, 3), roi_start=(10, 10, 0), roi_shape=(8, 8, 3))
    """
    if (roi_end is None) == (roi_shape is None):
        raise ArgumentError("give one of roi_end and roi_shape")
    if data is not None and in_shape is not None:
        raise ArgumentError("in_shape cannot be given together with an input")

    def plan(call: Call, like: Value | None = None) -> Value:
        sizes = _whole(call, "crop_shape", like.rank if like else None)
        require(sizes >= 0, lambda i: f"crop_shape={sizes[i].tolist()} is negative")
        rank = sizes.shape[1]
        start = _whole(call, "roi_start", rank)
        end = start + _whole(call, "roi_shape", rank) if roi_end is None else _whole(call, "roi_end", rank)

        def region(i: int) -> str:
            return f"the region from {start[i].tolist()} to {end[i].tolist()}"

        require(end >= start, lambda i: f"{region(i)} ends before it starts")
        low, high = np.minimum(start, end - sizes), np.maximum(start, end - sizes)
        if like or in_shape is not None:
            whole = like.shapes if like else _whole(call, "in_shape", rank)
            require(sizes <= whole, lambda i: f"crop_shape={sizes[i].tolist()} exceeds the shape {whole[i].tolist()}")
            require((start >= 0) & (end <= whole), lambda i: f"{region(i)} leaves the shape {whole[i].tolist()}")
            low, high = np.maximum(low, 0), np.minimum(high, whole - sizes)
        steps = np.floor(call.uniform(rank).reshape(-1, rank) * (high + 1 - low))
        return Batch.stacked((low + steps).astype(np.int64))

    return plan
