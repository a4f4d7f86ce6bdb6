"""Draws COCO's polygons and run-length masks as pictures of labels, with the outlines that COCO's tools give.

Places count down the columns of a picture. A run is a start and an end, with a number for its owner in the high bits.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.compiling import brief, compiled, inlined
from headrace.errors import DataError, require
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

_FINER = 5  # Edges are traced on a grid so many times finer than the pixels.
_BITS = 32
_PLACE = 2**_BITS - 1
_FARTHEST, _MOST_PIXELS = 2**20, 2**28


def spans(starts: Array, counts: Array) -> Array:
    """So many indices from each start in turn."""
    bounds = bounds_of(counts)
    return np.repeat(starts - bounds[:-1], counts) + np.arange(bounds[-1])


@brief
def _decode(text: Array, counts: Array) -> int:
    """A count is signed, in groups of five bits, and from the fourth on, relative to the last but one."""
    count, shift = 0, 0
    value: Any = 0
    for at in range(len(text)):
        code = np.int64(text[at]) - 48
        value, shift = value | (code & 31) << min(shift, 58), shift + 5
        if not code & 32:
            counts[count] = value - ((code & 16) << min(shift - 4, 58)) + (counts[count - 2] if count > 2 else 0)
            count, value, shift = count + 1, 0, 0
    return count


def decode_runs(counts: str | Sequence[int]) -> Array:
    if not isinstance(counts, str):
        return np.array(counts, np.uint32)
    text = np.frombuffer(counts.encode(), np.uint8)
    numbers = np.empty(len(text), np.int64)
    return numbers[: _decode(text, numbers)].astype(np.uint32)


@inlined
def _fine(coordinate: float) -> int:
    return int(_FINER * np.float64(coordinate) + 0.5)


@inlined
def _trace(start: Array, end: Array, polygon: Array, owner: int, crossings: Array, count: int) -> int:
    """Note where an edge passes the middle of each column."""
    x, y, x_end, y_end = _fine(start[0]), _fine(start[1]), _fine(end[0]), _fine(end[1])
    height, width, is_flat = polygon[2], polygon[3], abs(x_end - x) >= abs(y_end - y)
    if x > x_end if is_flat else y > y_end:
        x, y, x_end, y_end = x_end, y_end, x, y
    steps = x_end - x if is_flat else y_end - y
    slope, last_u, last_v = (y_end - y if is_flat else x_end - x) / max(steps, 1), 0, 0
    for step in range(steps + 1):
        u, v = (x + step, int(y + slope * step + 0.5)) if is_flat else (int(x + slope * step + 0.5), y + step)
        left = min(u, last_u)
        if step and u != last_u and left % _FINER == _FINER // 2 and 0 <= left < _FINER * width:
            row = math.ceil(min(max((min(v, last_v) + 0.5) / _FINER - 0.5, 0), height))
            if count < len(crossings):
                crossings[count] = owner << _BITS | left // _FINER * height + row
            count += 1
        last_u, last_v = u, v
    return count


@compiled
def _cross(vertices: Array, polygons: Array, crossings: Array) -> int:
    """A polygon is its first vertex, their count, a height and a width. Returns how many crossings need room."""
    count = 0
    for owner in range(len(polygons)):
        first, size = polygons[owner, 0], polygons[owner, 1]
        for at in range(size):
            count = _trace(
                vertices[first + at], vertices[first + (at + 1) % size], polygons[owner], owner, crossings, count
            )
    return count


@compiled
def _paint(runs: Array, owners: Array, pixels: Array) -> None:
    """An owner is a label, and its picture's offset, height and width. Where they overlap, the higher label shows."""
    for run in range(len(runs)):
        owner, start = owners[runs[run, 0] >> _BITS], runs[run, 0] & _PLACE
        label, height, width = owner[0], owner[2], owner[3]
        column, row = start // height, start % height
        for _ in range(runs[run, 1] - runs[run, 0]):
            at = owner[1] + row * width + column
            pixels[at] = max(label, pixels[at]) if pixels[at] else label
            column, row = (column, row + 1) if row + 1 < height else (column + 1, 0)


def _rows(samples: Samples, records: Array, size: int) -> tuple[Array, Array]:
    """Where the rows of these samples are, and for each, its place in the batch."""
    counts = samples.shapes[records, 0]
    return spans(samples.offsets[records] // size, counts), np.repeat(np.arange(len(records)), counts)


def _require_each(valid: Array, samples: Array, cause: str) -> None:
    require(np.bincount(samples[~valid]) == 0, lambda _: cause, DataError)


def _polygon_runs(found: Any, records: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """Each polygon's sample and object, and their runs."""
    rows, samples = _rows(found.polygons, records, 3)
    objects, first, end = found.polygons.data.reshape(-1, 3)[rows].T
    vertices = found.vertices.data.reshape(-1, 2)
    used, users = _rows(found.vertices, records, 2)
    _require_each((abs(vertices[used]) < _FARTHEST).all(axis=1), users, "a polygon lies far outside the picture")
    polygons = np.column_stack([found.vertices.offsets[records][samples] // 2 + first, end - first, sizes[samples]])
    crossings = np.empty(512 * len(polygons), np.int64)
    while (count := _cross(vertices, polygons, crossings)) > len(crossings):
        crossings = np.empty(count, np.int64)
    return samples, objects, np.sort(crossings[:count]).reshape(-1, 2)


def _stored_runs(found: Any, records: Array, sizes: Array) -> tuple[Array, Array, Array]:
    """As `_polygon_runs`, for run-length masks."""
    masks, samples = _rows(found.run_objects, records, 1)
    places, owners = _rows(found.runs, masks, 1)
    totals, firsts = bounds_of(found.runs.data[places]), bounds_of(found.runs.shapes[masks, 0])
    fits = np.diff(totals[firsts]) <= sizes[samples].prod(axis=1)
    _require_each(fits, samples, "a run-length mask is longer than its picture")
    inside = np.flatnonzero((np.arange(len(owners)) - firsts[owners]) % 2)
    origins = (owners[inside] << _BITS) - totals[firsts[owners[inside]]]
    return samples, found.run_objects.data[masks], totals[inside[:, None] + np.arange(2)] + origins[:, None]


def draw(found: Any, records: Array, allocate: Callable[[int], Array]) -> Samples:
    """The masks of some pictures of the `Annotations` that were `found`."""
    sizes = found.sizes[records]
    areas = sizes.prod(axis=1)
    require(areas <= _MOST_PIXELS, lambda _: f"the mask is over the limit of {_MOST_PIXELS:,} pixels", DataError)
    drawn, stored = _polygon_runs(found, records, sizes), _stored_runs(found, records, sizes)
    stored[2][:] += len(drawn[0]) << _BITS
    samples, objects, runs = map(np.concatenate, zip(drawn, stored))
    labels = found.labels.data[found.labels.offsets[records][samples] + objects]
    bounds = bounds_of(areas)
    pixels = allocate(int(bounds[-1]) * labels.itemsize).view(labels.dtype)
    pixels.fill(0)
    _paint(runs, np.column_stack([labels, bounds[samples], sizes[samples]]), pixels)
    return Samples(pixels, bounds[:-1], np.column_stack([sizes, np.ones_like(areas)]), "HWC")
