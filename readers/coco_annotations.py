"""COCO's annotations, chosen and arranged by picture."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import DataError
from headrace.readers.coco_file import Columns
from headrace.readers.coco_masks import spans
from headrace.readers.mapped import PathLike, opened
from headrace.readers.samples import Samples, bounds_of, copy_runs
from headrace.types import Array


@dataclass(frozen=True)
class Options:
    """The arguments of `fn.readers.coco` that decide what is kept, and in which form."""

    images: Sequence[str] | None = None
    ltrb: bool = False
    ratio: bool = False
    skip_empty: bool = False
    size_threshold: float = 0.1
    include_iscrowd: bool = True
    avoid_class_remapping: bool = False


@dataclass(frozen=True)
class Wanted:
    """The outputs that follow the pictures, boxes and labels."""

    polygons: bool
    masks: bool
    ids: bool


@dataclass
class Annotations:
    """Each has a sample for each picture, except `runs`. Those that are not `Wanted` may be empty."""

    names: list[str]
    boxes: Samples
    labels: Samples
    ids: Any = None
    polygons: Any = None  # rows of an object, its first vertex, and the end of its vertices
    vertices: Any = None
    sizes: Any = None  # an array of heights and widths
    run_objects: Any = None  # the objects that have run-length masks, in the order of `runs`
    runs: Any = None  # for each such mask, the lengths of its runs down the columns, outside it first


def ragged(values: Array, counts: Array, *row: int) -> Samples:
    """So many rows of `values` for each sample in turn."""
    return Samples.packed(values.ravel(), np.column_stack([counts, *(np.full(len(counts), size) for size in row)]))


def _narrowed(numbers: Array) -> Array:
    """DALI's int32, unless that would change one."""
    return narrow if ((narrow := numbers.astype(np.int32)) == numbers).all() else numbers


def _chosen_images(file: Columns, names: Sequence[str] | None) -> Array:
    if names is None:
        return np.argsort(file.ids, kind="stable")
    by_name = {name: place for place, name in enumerate(file.names)}
    if absent := [name for name in names if name not in by_name]:
        raise DataError(f"has no picture named {absent[0]!r}")
    return np.array([by_name[name] for name in names], np.int64)


def _chosen_objects(file: Columns, images: Array, options: Options) -> tuple[Array, Array]:
    """Those of each picture in turn, and how many it has."""
    is_left_out = (np.asarray(file.boxes).reshape(-1, 4)[:, 2:] < np.float32(options.size_threshold)).any(axis=1)
    if not options.include_iscrowd:
        is_left_out |= np.frombuffer(file.crowds, bool)
    kept, owners = np.flatnonzero(~is_left_out), np.asarray(file.owners)
    kept = kept[np.argsort(owners[kept], kind="stable")]
    first, end = (np.searchsorted(owners[kept], np.asarray(file.ids)[images], side) for side in ("left", "right"))
    return kept[spans(first, end - first)], end - first


def _labels(categories: Array, listed: Array) -> Array:
    known, ranks = np.unique(listed, return_index=True)
    for unknown in categories[~np.isin(categories, known)]:
        raise DataError(f"does not list the category {unknown}; add it, or pass avoid_class_remapping=True")
    return (ranks + 1).astype(np.int32)[np.searchsorted(known, categories)]


def _name_of(found: Annotations, place: Any) -> str:
    """The picture of an object, by its place among those kept."""
    return repr(found.names[np.searchsorted(found.labels.offsets, place, "right") - 1])


def _gathered(values: Array, counts: Array, chosen: Array) -> Array:
    """Some of the runs of `values`, which have these counts."""
    bounds = bounds_of(counts[chosen])
    result = np.empty(bounds[-1], values.dtype)
    copy_runs(result, bounds[:-1], values, bounds_of(counts)[chosen], counts[chosen])
    return result


def _add_outlines(found: Annotations, file: Columns, kept: Array) -> None:
    bounds = bounds_of(counts := found.labels.shapes[:, 0])
    places = (np.arange(len(kept)) - bounds[:-1].repeat(counts)).astype(np.int32)
    polygon_counts, vertex_counts = np.asarray(file.polygon_counts), np.asarray(file.vertex_counts, np.int64)
    polygons = spans(bounds_of(polygon_counts)[kept], own := polygon_counts[kept])
    firsts, ends = bounds_of(own)[bounds], bounds_of(vertex_counts[polygons])
    origins = ends[firsts[:-1]].repeat(np.diff(firsts))
    rows = np.stack([places.repeat(own), ends[:-1] - origins, ends[1:] - origins], axis=1, dtype=np.int32)
    found.polygons = ragged(rows, np.diff(firsts), 3)
    found.vertices = ragged(
        _gathered(np.asarray(file.coordinates), 2 * vertex_counts, polygons), np.diff(ends[firsts]), 2
    )

    has_runs, run_counts = np.isin(kept, file.run_objects), np.asarray(file.run_counts)
    masks = np.searchsorted(file.run_objects, kept[has_runs])
    found.run_objects = ragged(places[has_runs], np.diff(bounds_of(has_runs)[bounds]))
    found.runs = ragged(_gathered(np.asarray(file.runs), run_counts, masks), run_counts[masks])
    if len(masks):
        sizes = np.asarray(file.run_sizes).reshape(-1, 2)[masks]
        for mask in np.flatnonzero((sizes != found.sizes.repeat(found.run_objects.shapes[:, 0], axis=0)).any(axis=1)):
            cause = f"its size {sizes[mask].tolist()} is not the picture's height and width"
            raise DataError(f"has a bad segmentation for {_name_of(found, np.flatnonzero(has_runs)[mask])}: {cause}")


def _arrange(file: Columns, options: Options, wanted: Wanted) -> Annotations:
    images = _chosen_images(file, options.images)
    kept, counts = _chosen_objects(file, images, options)
    if options.skip_empty:
        images, counts = images[counts > 0], counts[counts > 0]
    if not len(images):
        raise DataError("is empty: it has no pictures" + " with objects" * options.skip_empty)
    labels = np.asarray(file.categories)[kept]
    labels = _narrowed(labels) if options.avoid_class_remapping else _labels(labels, np.asarray(file.listed_categories))
    boxes = np.asarray(file.boxes).reshape(-1, 4).take(kept, axis=0)
    names = np.array(file.names, object)[images].tolist()
    found = Annotations(names, ragged(boxes, counts, 4), ragged(labels, counts))
    for place in np.flatnonzero(np.isin(kept, list(file.faults))) if file.faults else ():
        part, cause = file.faults[kept[place]]
        raise DataError(f"has a bad {part} for {_name_of(found, place)}: {cause}")
    if options.ltrb:
        boxes[:, 2:] += boxes[:, :2]
    if wanted.ids:
        found.ids = ragged(_narrowed(np.asarray(file.ids)[images]), np.ones_like(counts))
    if options.ratio or wanted.masks:
        found.sizes = np.stack([file.heights, file.widths], axis=1, dtype=np.int64)[images]
        for unsized in np.flatnonzero(~found.sizes.all(axis=1)):
            raise DataError(f"has no width or height for {names[unsized]!r}")
    if wanted.polygons or wanted.masks:
        _add_outlines(found, file, kept)
    if options.ratio:
        for points in (found.boxes, found.vertices) if wanted.polygons else (found.boxes,):
            pairs = points.data.reshape(-1, 2)
            pairs /= np.repeat(found.sizes[:, ::-1].astype(np.float32), points.shapes.prod(axis=1) // 2, axis=0)
    return found


def from_json(path: PathLike, options: Options, wanted: Wanted) -> Annotations:
    with opened(path, "annotations file") as file:
        try:
            return _arrange(Columns(file, wanted.polygons or wanted.masks, wanted.masks), options, wanted)
        except DataError as error:
            raise DataError(f"the annotations file {path} {error}") from None
