"""The reader of COCO annotations."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from headrace.errors import ArgumentError
from headrace.fn._declaration import Definition
from headrace.fn.readers._folders import files_definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader
from headrace.pipeline.buffers import HostPool
from headrace.pipeline.call import Call
from headrace.pipeline.values import Batch
from headrace.readers import coco_saved
from headrace.readers.coco import CocoDataset
from headrace.readers.coco_annotations import Options, Wanted, from_json

__all__ = ["coco"]


@reader
def coco(
    *,
    file_root: Path,
    annotations_file: Path | None = None,
    images: Path | Sequence[Path] | None = None,
    ltrb: bool = False,
    ratio: bool = False,
    skip_empty: bool = False,
    size_threshold: float = 0.1,
    include_iscrowd: bool = True,
    avoid_class_remapping: bool = False,
    polygon_masks: bool = False,
    masks: bool = False,
    pixelwise_masks: bool = False,
    image_ids: bool = False,
    preprocessed_annotations: Path | None = None,
    save_preprocessed_annotations: bool = False,
    save_preprocessed_annotations_dir: Path | None = None,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read encoded pictures, their boxes and their labels. Pictures go by rising id, or in the order of `images`.

    A box is x, y, width and height, or with `ltrb` its edges; `ratio` makes them shares of the picture's size. Those
    narrower or lower than `size_threshold` pixels are left out. Labels count the categories from 1, unless
    `avoid_class_remapping`.

    More outputs may follow. `polygon_masks` adds rows of (object, first vertex, end vertex), and the vertices; `masks`
    is its old form, which counts coordinates. `pixelwise_masks` adds a picture of labels. `image_ids` adds the id.

    `save_preprocessed_annotations` writes the result to a folder, which `preprocessed_annotations` reads in place of
    the JSON file. DALI's folders are the same.

    >>> jpegs, boxes, labels = fn.readers.coco(file_root=folder, annotations_file=folder / "train.json", ltrb=True)
    """
    if bool(annotations_file) == bool(preprocessed_annotations):
        raise ArgumentError("give one of annotations_file and preprocessed_annotations")
    if polygon_masks + masks + pixelwise_masks > 1:
        raise ArgumentError("only one of polygon_masks, masks and pixelwise_masks can be true")
    if save_preprocessed_annotations and not save_preprocessed_annotations_dir:
        raise ArgumentError("save_preprocessed_annotations needs save_preprocessed_annotations_dir")
    names = None if images is None else [os.fspath(name) for name in listed(images)]
    options = Options(names, ltrb, ratio, skip_empty, size_threshold, include_iscrowd, avoid_class_remapping)
    if preprocessed_annotations and (
        changed := [name for name, value in vars(options).items() if value != getattr(Options, name)]
    ):
        raise ArgumentError(f"{changed[0]} cannot change preprocessed_annotations; give it when saving them")
    wanted = Wanted(polygon_masks or masks, pixelwise_masks, image_ids)

    def open_dataset() -> CocoDataset:
        if annotations_file:
            found = from_json(annotations_file, options, wanted)
        else:
            found = coco_saved.load(preprocessed_annotations or "", wanted)
        if save_preprocessed_annotations and save_preprocessed_annotations_dir:
            coco_saved.save(save_preprocessed_annotations_dir, found, wanted)
        return CocoDataset(file_root, found, wanted, masks, HostPool().allocate)

    definition = files_definition(open_dataset, arguments, 3 + 2 * wanted.polygons + wanted.masks + wanted.ids)

    def plan(call: Call) -> list[Batch]:
        outputs = definition.plan(call)
        if wanted.masks:  # They need no copy before the user has them.
            outputs[3].exclusive = True
        return outputs

    return replace(definition, plan=plan)
