"""Matches boxes with a detector's anchors, as SSD does."""

from typing import NamedTuple

import numpy as np

from headrace.compiling import compiled
from headrace.types import Array

_CERTAIN = 2**31 - 1  # above the bits of any overlap


class Anchors(NamedTuple):
    columns: Array  # left, top, right, bottom and area, each a row, so that loops over anchors vectorise
    centred: Array  # a row for each anchor: x, y, width and height
    unmatched: Array  # the flat boxes of a sample with no match
    criteria: np.int32  # Overlaps are never negative, so their bits compare as they do, and a maximum vectorises.
    offset: bool
    means: Array
    stds: Array

    @classmethod
    def of(cls, corners: Array, criteria: float, offset: bool, means: Array, stds: Array) -> "Anchors":
        rows = centred(corners)
        columns = np.ascontiguousarray(np.column_stack([corners, rows[:, 2] * rows[:, 3]]).T)
        unmatched = np.zeros(rows.size, np.float32) if offset else rows.ravel()
        return cls(columns, rows, unmatched, np.float32(abs(criteria)).view(np.int32), offset, means, stds)

    def encode(self, corners: Array, labels: Array, bounds: Array, boxes: Array, classes: Array) -> None:
        """Fill a row of `boxes` and of `classes` for each sample, whose `corners` and `labels` lie between `bounds`."""
        scratch = np.empty((3, len(self.centred)), np.int32)
        _encode(self, corners, centred(corners), labels, bounds, boxes, classes, *scratch)


def centred(corners: Array) -> Array:
    low, high = corners[:, :2], corners[:, 2:]
    return np.concatenate([(low + high) / 2, high - low], axis=1)


@compiled
def _encode(
    anchors: Anchors,
    corners: Array,
    rows: Array,
    labels: Array,
    bounds: Array,
    boxes: Array,
    classes: Array,
    overlaps: Array,
    best: Array,
    owners: Array,
) -> None:
    count, zero, columns = len(best), np.float32(0), anchors.columns
    lefts, tops, rights, bottoms, areas = columns[0], columns[1], columns[2], columns[3], columns[4]
    for sample in range(len(bounds) - 1):
        out, named, unmatched = boxes[sample], classes[sample], anchors.unmatched
        for index in range(4 * count):
            out[index] = unmatched[index]
        for anchor in range(count):
            named[anchor], best[anchor] = 0, 0
        for box in range(bounds[sample], bounds[sample + 1]):
            left, top, right, bottom = corners[box, 0], corners[box, 1], corners[box, 2], corners[box, 3]
            area, most, nearest = rows[box, 2] * rows[box, 3], np.int32(0), np.int32(0)
            for anchor in range(count):
                width = max(min(right, rights[anchor]) - max(left, lefts[anchor]), zero)
                common = width * max(min(bottom, bottoms[anchor]) - max(top, tops[anchor]), zero)
                share = common / (area + areas[anchor] - common)
                overlaps[anchor] = bits = np.float32(share if share > zero else zero).view(np.int32)
                most = max(most, bits)
            for anchor in range(count):  # Of equals, the last box and the last anchor win, as in DALI.
                bits, owner = overlaps[anchor], owners[anchor]
                owners[anchor] = np.int32(box) if bits >= best[anchor] else owner
                best[anchor] = max(bits, best[anchor])
                nearest = max(nearest, np.int32(anchor) if bits == most else np.int32(0))
            best[nearest], owners[nearest] = _CERTAIN, box
        for anchor in range(count):
            if best[anchor] > anchors.criteria:
                box = owners[anchor]
                named[anchor] = labels[box]
                for part in range(4):
                    value = rows[box, part]
                    if anchors.offset:
                        side = anchors.centred[anchor, part | 2]
                        value = (value - anchors.centred[anchor, part]) / side if part < 2 else np.log(value / side)
                        value = (value - anchors.means[part]) / anchors.stds[part]
                    out[4 * anchor + part] = value
