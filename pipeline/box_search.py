"""Searches for a random window that overlaps a sample's boxes well enough. Boxes are rows of low, then high corners."""

from typing import Any, NamedTuple

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.readers.keys import absorb
from headrace.types import Array

_SLACK = 1 + 1e-6  # A ratio that was just set must pass the test of it.
_ORDERS = np.array([[0, 1, 2], [1, 0, 2], [0, 2, 1], [2, 0, 1], [1, 2, 0], [2, 1, 0]])  # The first two suit 2-D.


class Rules(NamedTuple):
    thresholds: Array  # each round of attempts draws one; a negative one keeps the whole image
    ratios: Array  # `ratios[a, b]` is the least and the most that side `a` over side `b` may be
    smallest: float  # share of each side of the image
    largest: float
    attempts: int  # in a round
    total: int  # of attempts, after which no round starts
    by_iou: bool  # if not, overlap is the share of the box that is in the window
    every_box: bool  # if not, one box must reach the threshold
    prune: float  # the share of a box that keeps it; if negative, its centre decides
    insist: bool  # whether one failure ends the whole search


def search(rules: Rules, keys: Array, boxes: Array, bounds: Array, extents: Array, sizes: Array) -> tuple[Array, ...]:
    """Each sample's window, in shares of its `extents`; whether that meets the rules; and which boxes it keeps.

    With `sizes`, which is otherwise empty, the windows have those sizes and start at whole pixels.
    """
    rank = extents.shape[1]
    windows = np.tile(np.arange(2, dtype=np.float32).repeat(rank), (len(keys), 1))
    found, kept = np.zeros(len(keys), bool), np.ones(len(boxes), bool)
    _search(rules, keys, boxes, bounds, extents, sizes, windows, found, kept, np.empty(2 * rank, "f"), np.empty(rank))
    return windows, found, kept


@inlined
def _uniform(key: Any, place: int) -> float:
    return np.int64(absorb(key, np.uint64(place)) >> np.uint64(11)) * 2.0**-53


@inlined
def _draw_sides(rules: Rules, key: Any, extent: Array, sides: Array) -> bool:
    """In pixels. Sides of a fixed ratio follow from one another in a random order. The longest stays as long."""
    rank, longest, fixed_longest = len(sides), 0.0, 0.0
    for axis in range(rank):
        sides[axis] = (rules.smallest + (rules.largest - rules.smallest) * _uniform(key, axis)) * extent[axis]
        longest = max(longest, sides[axis])
    order = int(_uniform(key, 3) * (2 if rank == 2 else 6))
    for first in range(rank):
        for second in range(first + 1, rank):
            a, b = _ORDERS[order, second], _ORDERS[order, first]
            if rules.ratios[a, b, 0] == rules.ratios[a, b, 1]:
                sides[a] = sides[b] * rules.ratios[a, b, 0]
        fixed_longest = max(fixed_longest, sides[_ORDERS[order, first]])
    fits = True
    for a in range(rank):
        sides[a] *= longest / fixed_longest
        for b in range(a):
            fits &= rules.ratios[a, b, 0] / _SLACK <= sides[a] / sides[b] <= rules.ratios[a, b, 1] * _SLACK
    return fits


@inlined
def _overlap(window: Array, boxes: Array, box: int, by_iou: bool) -> float:
    rank, common, own, whole = len(window) // 2, 1.0, 1.0, 1.0
    for axis in range(rank):
        low, high = boxes[box, axis], boxes[box, rank + axis]
        common *= max(min(high, window[rank + axis]) - max(low, window[axis]), 0.0)
        own *= high - low
        whole *= window[rank + axis] - window[axis]
    return common / (own + whole - common if by_iou else own) if common > 0 else 0.0


@inlined
def _keeps(window: Array, boxes: Array, box: int, prune: float) -> bool:
    if prune >= 0:
        share = _overlap(window, boxes, box, False)
        return share > 0 and share >= prune
    rank, inside = len(window) // 2, True
    for axis in range(rank):
        inside &= window[axis] <= (boxes[box, axis] + boxes[box, rank + axis]) / 2 < window[rank + axis]
    return inside


@compiled
def _search(
    rules: Rules,
    keys: Array,
    boxes: Array,
    bounds: Array,
    extents: Array,
    sizes: Array,
    windows: Array,
    found: Array,
    kept: Array,
    window: Array,
    sides: Array,
) -> None:
    rank = len(sides)
    for sample in range(len(keys)):
        first, last, extent = bounds[sample], bounds[sample + 1], extents[sample]
        tried, best = 0, -1.0
        while not found[sample] and tried < rules.total:
            threshold = rules.thresholds[int(_uniform(keys[sample], ~tried) * len(rules.thresholds))]
            if threshold < 0:
                for axis in range(2 * rank):
                    windows[sample, axis] = axis >= rank
                for box in range(first, last):
                    kept[box] = True
                found[sample] = True
                break
            for attempt in range(tried, tried + rules.attempts):
                key = absorb(keys[sample], np.uint64(attempt))
                if not (len(sizes) or _draw_sides(rules, key, extent, sides)):
                    continue
                for axis in range(rank):
                    side, draw = sizes[sample, axis] if len(sizes) else sides[axis], _uniform(key, 4 + axis)
                    room = extent[axis] - side
                    start = np.floor(draw * (abs(room) + 1)) + min(room, 0.0) if len(sizes) else draw * room
                    window[axis], window[rank + axis] = start / extent[axis], (start + side) / extent[axis]
                score = 1.0 if rules.every_box or first == last else 0.0
                for box in range(first, last):
                    overlap = _overlap(window, boxes, box, rules.by_iou)
                    score = min(score, overlap) if rules.every_box else max(score, overlap)
                if score < threshold and score <= best:
                    continue
                best, any_kept = score, first == last
                for axis in range(2 * rank):
                    windows[sample, axis] = window[axis]
                for box in range(first, last):
                    kept[box] = _keeps(window, boxes, box, rules.prune)
                    any_kept |= kept[box]
                if score >= threshold:
                    # DALI runs the whole round and judges the last such window. The first has the same distribution.
                    found[sample] = any_kept
                    break
            tried += rules.attempts
        if rules.insist and not found[sample]:
            return
