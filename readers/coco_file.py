"""COCO's JSON file, as columns in the file's own order."""

import re
from array import array
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, BinaryIO, Generic, TypeVar

import msgspec
import numpy as np

from headrace.errors import DataError
from headrace.readers.coco_masks import decode_runs
from headrace.readers.json_pieces import pieces
from headrace.types import Array

_Id = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
_Number = float | None
_NO_BOX = (None,) * 4


class _Image(msgspec.Struct, gc=False):
    id: _Id
    file_name: str
    height: _Count | None = None
    width: _Count | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: _Id
    category_id: _Id
    bbox: tuple[_Number, _Number, _Number, _Number] | None
    iscrowd: bool | float | None = False
    id: Any = None


class _Outlined(_Object, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw(b"null")  # A bad one matters only if its object is kept.


class _Category(msgspec.Struct, gc=False):
    id: _Id


_Kind = TypeVar("_Kind", bound=_Object)


class _Piece(msgspec.Struct, Generic[_Kind]):
    images: list[_Image] | None = None
    annotations: list[_Kind] | None = None
    categories: list[_Category] | None = None


class _Runs(msgspec.Struct, gc=False):
    size: tuple[_Count, _Count]
    counts: str | list[_Count]


_decode_segmentation = msgspec.json.Decoder(list[list[float]] | _Runs | None, strict=False).decode


def _as_written(error: str) -> str:
    return error.replace("got `null`", "got `null`, NaN or Infinity")


class Columns:
    """Those of the pictures, then of the objects. Outlines are read only if asked for, being most of a file."""

    def __init__(self, file: BinaryIO, outlines: bool, runs: bool) -> None:
        self.names: list[str] = []
        self.ids, self.heights, self.widths, self.listed_categories = array("q"), array("i"), array("i"), array("q")
        self.owners, self.categories, self.boxes, self.crowds = array("q"), array("q"), array("f"), bytearray()
        self.polygon_counts, self.vertex_counts, self.coordinates = array("i"), array("i"), array("f")
        self.run_objects, self.run_sizes, self.run_counts, self.runs = array("q"), array("i"), array("q"), array("I")
        self.faults: dict[int, tuple[str, str]] = {}  # for an object, which part of it is bad, and how
        kind: Any = _Piece[_Outlined] if outlines else _Piece[_Object]
        decoder = msgspec.json.Decoder(kind, strict=False)
        has_images = False
        for place, text in pieces(file):
            try:
                piece: _Piece[Any] = decoder.decode(text)
            except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
                raise DataError(self._cause(str(error), place)) from None
            has_images |= piece.images is not None
            self._add_images(piece.images or [])
            self.listed_categories.extend(category.id for category in piece.categories or [])
            if outlines:
                self._add_outlines(piece.annotations or [], runs)
            self._add_objects(piece.annotations or [])
        if not has_images:
            raise DataError("is not COCO's JSON: it has no list of `images`")

    def _cause(self, error: str, place: int) -> str:
        """The decoder counts from the start of its piece."""
        if "truncated" in error:
            return "is cut short"
        earlier = {"images": self.ids, "annotations": self.owners, "categories": self.listed_categories}
        error = re.sub(r"\$\.(\w+)\[(\d+)", lambda at: f"$.{at[1]}[{int(at[2]) + len(earlier[at[1]])}", error)
        error = re.sub(r"\(byte (\d+)", lambda at: f"(near byte {int(at[1]) + place}", error)
        return f"is not COCO's JSON, in UTF-8: {_as_written(error)}"

    def _add_images(self, images: list[_Image]) -> None:
        self.names += [image.file_name for image in images]
        self.ids.fromlist([image.id for image in images])
        self.heights.fromlist([image.height or 0 for image in images])
        self.widths.fromlist([image.width or 0 for image in images])

    def _add_objects(self, objects: list[_Object]) -> None:
        with np.errstate(over="ignore"):
            boxes: Array = np.fromiter(chain.from_iterable([one.bbox or _NO_BOX for one in objects]), np.float32)
        for place in (np.flatnonzero(~np.isfinite(boxes)) // 4).tolist():
            self._note_fault(objects, place, "box", "it has NaN, Infinity or null in place of a number")
        self.boxes.frombytes(boxes.tobytes())
        self.owners.fromlist([one.image_id for one in objects])
        self.categories.fromlist([one.category_id for one in objects])
        self.crowds.extend(map(bool, map(attrgetter("iscrowd"), objects)))

    def _add_outlines(self, objects: list[_Outlined], runs: bool) -> None:
        for place, one in enumerate(objects):
            before = len(self.vertex_counts)
            try:
                if not isinstance(outline := _decode_segmentation(one.segmentation) or [], _Runs):
                    for polygon in outline:
                        if len(polygon) % 2:
                            raise ValueError("a polygon has an odd number of coordinates")
                        self.vertex_counts.append(len(polygon) // 2)
                        self.coordinates.fromlist(polygon)
                elif runs:
                    self.runs.frombytes((lengths := decode_runs(outline.counts)).tobytes())
                    self.run_counts.append(len(lengths))
                    self.run_objects.append(len(self.owners) + place)
                    self.run_sizes.extend(outline.size)
            except (ValueError, msgspec.ValidationError) as error:
                self._note_fault(objects, place, "segmentation", _as_written(str(error)))
            self.polygon_counts.append(len(self.vertex_counts) - before)

    def _note_fault(self, objects: Sequence[_Object], place: int, part: str, cause: str) -> None:
        number, name = len(self.owners) + place, objects[place].id
        self.faults[number] = (
            part,
            f"{cause}, in annotations[{number}]" + f", whose id is {name!r}" * (name is not None),
        )
