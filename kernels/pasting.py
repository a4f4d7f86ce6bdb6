"""Fills canvases from regions that may overlap. The host cuts each into rectangles, so every pixel is written once.

A rectangle has a row of the table, and is `HEIGHT` runs of `WIDTH` elements.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.compiling import brief, compiled, pointer
from headrace.kernels import routines, table
from headrace.kernels.language import jit, tl
from headrace.kernels.routines import OWN, Routine
from headrace.kernels.table import load_int, place
from headrace.types import Array

OUT_PITCH, SOURCE_PITCH, IS_COVERED = range(OWN, OWN + 3)
_OUT, _SOURCE, _OUT_PITCH, _SOURCE_PITCH, _IS_COVERED = map(
    tl.constexpr, (table.OUT, routines.SOURCE, OUT_PITCH, SOURCE_PITCH, IS_COVERED)
)


@brief
def _cut(canvases: Array, bounds: Array, boxes: Array, topmost: Array, found: Array) -> int:
    """Count the rectangles, and list those that `found` has room for: sample, box or -1, y, x, height and width."""
    count = 0
    for sample in range(len(canvases)):
        top, width = 0, canvases[sample, 1]
        while top < canvases[sample, 0]:  # A band ends where any box starts or ends.
            bottom = canvases[sample, 0]
            topmost[:width] = -1
            for box in range(bounds[sample], bounds[sample + 1]):
                first, last = boxes[box, 0], boxes[box, 0] + boxes[box, 2]
                if last > top:
                    bottom = min(bottom, first if first > top else last)
                    if first <= top:
                        topmost[boxes[box, 1] : boxes[box, 1] + boxes[box, 3]] = box
            left = 0
            for right in range(1, width + 1):
                if right == width or topmost[right] != topmost[left]:
                    if count < len(found):
                        for column, number in enumerate((sample, topmost[left], top, left, bottom - top, right - left)):
                            found[count, column] = number
                    count, left = count + 1, right
            top = bottom
    return count


def _rectangles(canvases: Array, bounds: Array, boxes: Array) -> Array:
    canvases = np.ascontiguousarray(canvases)
    given = canvases, bounds, boxes, np.empty(canvases[:, 1].max(), np.int64)
    found = np.empty((8 * (len(boxes) + len(canvases)), 6), np.int64)
    if (count := _cut(*given, found)) > len(found):
        _cut(*given, found := np.empty((count, 6), np.int64))
    return found[:count]


def table_of(
    canvases: Array, bounds: Array, corners: Array, sizes: Array, offsets: Array, strides: Array
) -> tuple[Array, Array]:
    """The rows and their bounds, for HWC or FHWC canvases whose regions have these `bounds`.

    A region lies at `offsets` from the start of its canvas's own source sample, with `strides`.
    """
    found = _rectangles(canvases[:, -3:-1], bounds, np.column_stack([corners, sizes]))
    frames = canvases[:, :-3].prod(axis=1)[found[:, 0]]
    frame = np.arange(frames.sum()) - (frames.cumsum() - frames).repeat(frames)
    sample, region, y, x, height, width = found.repeat(frames, axis=0).T
    tall, wide, channels = canvases[sample, -3:].T
    sources = np.zeros((len(offsets) + 1, 5), np.int64)  # The last stands for no region.
    sources[:-1] = np.column_stack([offsets, corners, strides[:, 0], strides[:, -3]])
    offset, top, left, frame_pitch, pitch = sources[region].T
    rows = routines.table_of(height, width * channels, wide * channels, pitch, region >= 0)
    rows[:, table.OUT] = ((frame * tall + y) * wide + x) * channels
    rows[:, routines.SOURCE] = offset + frame * frame_pitch + (y - top) * pitch + (x - left) * channels
    return rows, np.searchsorted(sample, np.arange(len(canvases) + 1))


@jit
def copy_rectangles(
    rows: tl.tensor, blocks: tl.tensor, out: tl.tensor, source: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr
) -> None:
    row, y, x, live = place(rows, blocks, columns, BLOCK)
    at = source + tl.load(row + _SOURCE) + (y * load_int(row + _SOURCE_PITCH) + x)
    value = tl.load(at, mask=live & (load_int(row + _IS_COVERED) != 0), other=0)
    tl.store(out + tl.load(row + _OUT) + (y * load_int(row + _OUT_PITCH) + x), value, mask=live)


@compiled
def _copy_rectangles(rows: Array, out: int, source: int, size: int) -> None:
    for index in range(len(rows)):
        row = rows[index]
        for y in range(row[table.HEIGHT]):
            target = pointer(out + size * (row[table.OUT] + y * row[OUT_PITCH]), np.uint8)
            line = pointer(source + size * (row[routines.SOURCE] + y * row[SOURCE_PITCH]), np.uint8)
            if row[IS_COVERED]:
                for at in range(size * row[table.WIDTH]):
                    target[at] = line[at]
            else:
                for at in range(size * row[table.WIDTH]):
                    target[at] = 0


@dataclass(frozen=True)
class Paste(Routine):
    def run(self, rows: Array, out: int, source: int) -> None:
        _copy_rectangles(rows, out, source, self.dtype.storage.itemsize)

    def kernel(self) -> tuple[Any, ...]:
        return (copy_rectangles,)
