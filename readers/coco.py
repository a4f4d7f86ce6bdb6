"""COCO data sets: picture files, and the annotations of each."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from headrace.readers.coco_annotations import Annotations, Wanted
from headrace.readers.coco_masks import draw
from headrace.readers.files import FileDataset
from headrace.readers.mapped import PathLike
from headrace.readers.samples import Samples
from headrace.readers.spellings import as_on_disk
from headrace.types import Array


class CocoDataset(FileDataset):
    """With `counts_coordinates`, polygons have the old form, which counts coordinates and not vertices."""

    def __init__(
        self,
        root: PathLike,
        found: Annotations,
        wanted: Wanted,
        counts_coordinates: bool,
        allocate: Callable[[int], Array],
    ) -> None:
        names = as_on_disk(root, found.names)
        super().__init__(root, names, np.arange(len(names)), allocate)
        self._found, self._draws = replace(found, names=[]), wanted.masks
        polygons = found.polygons
        if counts_coordinates:
            polygons = replace(polygons, data=(polygons.data.reshape(-1, 3) * np.array([1, 2, 2], np.int32)).ravel())
        self._stored = [found.boxes, found.labels] + [polygons, found.vertices] * wanted.polygons
        self._stored += [found.ids] * wanted.ids

    def read(self, records: Array) -> list[Samples]:
        outputs = super().read(records)[:1]
        outputs += [Samples(whole.data, whole.offsets[records], whole.shapes[records]) for whole in self._stored]
        if self._draws:
            outputs.insert(3, draw(self._found, records, self._allocate))
        return outputs
