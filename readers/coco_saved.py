"""DALI's folders of preprocessed COCO annotations. Each file is a 32-bit count, and then so many items."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import DataError
from headrace.readers.coco_annotations import Annotations, Wanted, ragged
from headrace.readers.coco_masks import spans
from headrace.readers.mapped import PathLike, read_whole
from headrace.readers.samples import Samples
from headrace.types import Array


class _Stored(NamedTuple):
    """The files of one of the `Annotations`: its values, and each picture's first row and count of rows."""

    values: str
    dtype: str
    row: tuple[int, ...]
    offsets: str
    counts: str
    index_type: str = "<i8"


_STORED = {
    "boxes": _Stored("boxes", "<f4", (4,), "offsets", "counts", "<i4"),
    "labels": _Stored("labels", "<i4", (), "offsets", "counts", "<i4"),
    "polygons": _Stored("polygon_data", "<i4", (3,), "polygon_offset", "polygons_count"),
    "vertices": _Stored("vertices", "<f4", (2,), "vertices_offset", "vertices_count"),
    "run_objects": _Stored("masks_rles_idx", "<i4", (), "masks_offset", "mask_count"),
}
_RUNS_HEADER = 6  # words: a height, a width and a count, of 64 bits each


def _parts(wanted: Wanted) -> list[str]:
    return list(_STORED)[: 5 if wanted.masks else 4 if wanted.polygons else 2]


def _contents(found: Annotations, wanted: Wanted) -> dict[str, bytes]:
    def counted(values: Array, dtype: str, count: int | None = None) -> bytes:
        if values.dtype.kind == "i" and (values.astype(dtype) != values).any():
            raise DataError("an id has more than 32 bits, which preprocessed annotations cannot hold")
        return (len(values) if count is None else count).to_bytes(4, "little") + values.astype(dtype).tobytes()

    files = {"filenames": os.fsencode("".join(f"{name}\n" for name in found.names))}
    for part in _parts(wanted):
        stored, samples = _STORED[part], getattr(found, part)
        size = max(stored.row, default=1)
        files[stored.values] = counted(
            samples.data, stored.dtype, len(samples.data) // (1 if part == "boxes" else size)
        )
        files[stored.offsets] = counted(samples.offsets // size, stored.index_type)
        files[stored.counts] = counted(samples.shapes[:, 0], stored.index_type)
    if wanted.ids:
        files["original_ids"] = counted(found.ids.data, "<i4")
    if wanted.masks:
        files["heights"], files["widths"] = (counted(extents, "<i4") for extents in found.sizes.T)
        heads = np.column_stack([found.sizes.repeat(found.run_objects.shapes[:, 0], axis=0), found.runs.shapes])
        words = np.insert(found.runs.data, found.runs.offsets.repeat(_RUNS_HEADER), heads.view("<u4").ravel())
        files["masks_rles"] = counted(words, "<u4", len(heads))
    return files


def save(folder: PathLike, found: Annotations, wanted: Wanted) -> None:
    try:
        os.makedirs(folder, exist_ok=True)
        for name, content in _contents(found, wanted).items():
            Path(folder, f"{name}.dat").write_bytes(content)
    except OSError as error:
        raise DataError(f"the annotations cannot be saved in {folder}: {error.strerror}") from error


def _read(folder: PathLike, name: str) -> bytes:
    return read_whole(Path(folder, f"{name}.dat"), "annotations file")


def _require(sound: Any, folder: PathLike, name: str) -> None:
    if not np.all(sound):
        raise DataError(f"the annotations file {Path(folder, name)}.dat is cut short, or does not suit the others")


def _values(folder: PathLike, name: str, dtype: str, count: int | None = None) -> Array:
    content, size = _read(folder, name)[4:], np.dtype(dtype).itemsize
    _require(len(content) % size == 0 if count is None else len(content) == count * size, folder, name)
    return np.frombuffer(content, dtype).copy()


def _samples(folder: PathLike, stored: _Stored, pictures: int) -> Samples:
    first, counts = (_values(folder, name, stored.index_type, pictures).astype(np.int64) for name in stored[3:5])
    size = max(stored.row, default=1)
    # DALI writes no file for an empty list.
    values = _values(folder, stored.values, stored.dtype) if counts.any() else np.empty(0, stored.dtype)
    _require((first >= 0) & (counts >= 0) & (counts <= len(values) // size - first), folder, stored.values)
    return ragged(values[spans(first * size, counts * size)], counts, *stored.row)


def _runs(folder: PathLike, count: int) -> Samples:
    words, at, rows = _values(folder, "masks_rles", "<u4") if count else np.empty(0, np.uint32), 0, []
    for _ in range(count):
        at += _RUNS_HEADER
        _require(at <= len(words) and at + (length := int(words[at - 2])) <= len(words), folder, "masks_rles")
        rows.append((at, length))
        at += length
    offsets, lengths = np.array(rows, np.int64).reshape(-1, 2).T
    return Samples(words, offsets, lengths[:, None])


def _below(values: Array, owners: Samples, limits: Samples) -> Array:
    return (values >= 0) & (values < limits.shapes[:, 0].repeat(owners.shapes[:, 0]))


def load(folder: PathLike, wanted: Wanted) -> Annotations:
    names = [os.fsdecode(line) for line in _read(folder, "filenames").splitlines() if line]
    parts = {part: _samples(folder, _STORED[part], len(names)) for part in _parts(wanted)}
    found = Annotations(names, **parts)
    if wanted.ids:
        found.ids = ragged(_values(folder, "original_ids", "<i4", len(names)), np.ones(len(names), np.int64))
    if wanted.masks:
        extents = [_values(folder, name, "<i4", len(names)) for name in ("heights", "widths")]
        found.sizes, found.runs = np.column_stack(extents).astype(np.int64), _runs(folder, len(found.run_objects.data))
        objects, first, end = found.polygons.data.reshape(-1, 3).T
        most = found.vertices.shapes[:, 0].repeat(found.polygons.shapes[:, 0])
        sound = _below(objects, found.polygons, found.labels) & (first >= 0) & (first <= end) & (end <= most)
        _require(sound, folder, "polygon_data")
        _require(_below(found.run_objects.data, found.run_objects, found.labels), folder, "masks_rles_idx")
        _require(found.sizes > 0, folder, "heights")
    return found
