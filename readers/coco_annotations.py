"""COCO's JSON annotations, as arrays."""

import codecs
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any

import msgspec
import numpy as np

from headrace.errors import DataError
from headrace.readers.coco_masks import decode_runs, spans
from headrace.readers.mapped import PathLike, read_whole
from headrace.readers.samples import Samples
from headrace.types import Array

_Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    height: _Count | None = None
    width: _Count | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[float, float, float, float]
    iscrowd: bool | float | None = False
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # Most of a file is these, and most readers skip them.


class _Category(msgspec.Struct):
    id: _Id


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object] = []
    categories: list[_Category] = []


class _Runs(msgspec.Struct):
    size: tuple[_Count, _Count]
    counts: str | list[_Count]


_decode_segmentation = msgspec.json.Decoder(list[list[float]] | _Runs | None, strict=False).decode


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


def _column(items: Sequence[Any], name: str) -> Array:
    return np.fromiter(map(attrgetter(name), items), np.int64, len(items))


def _narrowed(numbers: Array) -> Array:
    """DALI's int32, unless that would change one."""
    return narrow if ((narrow := numbers.astype(np.int32)) == numbers).all() else numbers


def _chosen(images: list[_Image], names: Sequence[str] | None) -> list[_Image]:
    if names is None:
        return sorted(images, key=attrgetter("id"))
    by_name = {image.file_name: image for image in images}
    if absent := [name for name in names if name not in by_name]:
        raise DataError(f"has no picture named {absent[0]!r}")
    return [by_name[name] for name in names]


def _labels(objects: list[_Object], categories: list[_Category]) -> Array:
    ranks = {category.id: rank for rank, category in reversed(list(enumerate(categories, 1)))}
    try:
        return np.array([ranks[one.category_id] for one in objects], np.int32)
    except KeyError as error:
        raise DataError(f"does not list the category {error}; add it, or pass avoid_class_remapping=True") from None


def _sizes(images: list[_Image]) -> Array:
    if unsized := [image for image in images if not (image.height and image.width)]:
        raise DataError(f"has no width or height for {unsized[0].file_name!r}")
    return np.column_stack([_column(images, "height"), _column(images, "width")])


def _add_segments(found: Annotations, images: list[_Image], objects: list[_Object], masks: bool) -> None:
    polygons, coordinates, run_objects, runs, counts = array("i"), array("f"), array("i"), list[Array](), []
    for image, first, (count,) in zip(images, found.labels.offsets.tolist(), found.labels.shapes.tolist()):
        vertex, before, runs_before = 0, len(polygons), len(runs)
        try:
            for place, one in enumerate(objects[first : first + count]):
                if not isinstance(segments := _decode_segmentation(one.segmentation) or [], _Runs):
                    for polygon in segments:
                        if len(polygon) % 2:
                            raise ValueError("a polygon has an odd number of coordinates")
                        polygons.extend((place, vertex, vertex := vertex + len(polygon) // 2))
                        coordinates.fromlist(polygon)
                elif masks:
                    if segments.size != (image.height, image.width):
                        raise ValueError(f"its size {list(segments.size)} is not the picture's height and width")
                    run_objects.append(place)
                    runs.append(decode_runs(segments.counts))
        except (ValueError, msgspec.ValidationError) as error:
            raise DataError(f"has a bad segmentation for {image.file_name!r}: {error}") from None
        counts.append(((len(polygons) - before) // 3, vertex, len(runs) - runs_before))
    polygon_counts, vertex_counts, run_counts = np.array(counts).T
    found.polygons = ragged(np.array(polygons, np.int32), polygon_counts, 3)
    found.vertices = ragged(np.array(coordinates, np.float32), vertex_counts, 2)
    found.run_objects = ragged(np.array(run_objects, np.int32), run_counts)
    found.runs = ragged(np.concatenate([np.empty(0, np.uint32), *runs]), np.fromiter(map(len, runs), np.int64))


def _arrange(file: _File, options: Options, wanted: Wanted) -> Annotations:
    objects = [one for one in file.annotations if options.include_iscrowd or not one.iscrowd]
    boxes = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), objects)), np.float32).reshape(-1, 4)
    owners, images = _column(objects, "image_id"), _chosen(file.images, options.images)
    kept = np.flatnonzero((boxes[:, 2:] >= np.float32(options.size_threshold)).all(axis=1))
    kept = kept[np.argsort(owners[kept], kind="stable")]
    first, end = (np.searchsorted(owners[kept], _column(images, "id"), side) for side in ("left", "right"))
    kept, counts = kept[spans(first, end - first)], end - first
    if options.skip_empty:
        images, counts = [image for image, count in zip(images, counts) if count], counts[counts > 0]
    if not images:
        raise DataError("is empty: it has no pictures" + " with objects" * options.skip_empty)
    objects, boxes = [objects[at] for at in kept.tolist()], boxes[kept]
    if options.ltrb:
        boxes[:, 2:] += boxes[:, :2]
    if options.avoid_class_remapping:
        labels = _narrowed(_column(objects, "category_id"))
    else:
        labels = _labels(objects, file.categories)
    ids = ragged(_narrowed(_column(images, "id")), np.ones_like(counts))
    found = Annotations([image.file_name for image in images], ragged(boxes, counts, 4), ragged(labels, counts), ids)
    found.sizes = _sizes(images) if options.ratio or wanted.masks else None
    if wanted.polygons or wanted.masks:
        _add_segments(found, images, objects, wanted.masks)
    for points in (found.boxes, found.vertices)[: options.ratio * (1 + wanted.polygons)]:
        pairs = points.data.reshape(-1, 2)
        pairs /= np.repeat(found.sizes[:, ::-1].astype(np.float32), points.shapes.prod(axis=1) // 2, axis=0)
    return found


def from_json(path: PathLike, options: Options, wanted: Wanted) -> Annotations:
    content = read_whole(path, "annotations file").removeprefix(codecs.BOM_UTF8)
    try:
        return _arrange(msgspec.json.decode(content, type=_File, strict=False), options, wanted)
    except DataError as error:
        cause = str(error)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        cause = "is cut short" if "truncated" in str(error) else f"is not COCO's JSON, in UTF-8: {error}"
    raise DataError(f"the annotations file {path} {cause}")
