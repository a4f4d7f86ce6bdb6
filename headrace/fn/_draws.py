"""Compiled parts of the random operators. Each element has its own key, so its count of draws disturbs no other."""

import math
from typing import Any

import numpy as np

from headrace.compiling import brief, compiled, either, inlined
from headrace.readers.keys import absorb
from headrace.readers.samples import Share, alone, bounds_of
from headrace.types import Array

_COST = 256  # of one draw, in bytes copied


@inlined
def _unit(key: Any, draw: int) -> float:
    """That one of a key's `uniform` numbers, but never 0."""
    return max(float(np.int64(absorb(key, np.uint64(draw)) >> np.uint64(11))), 0.5) * 2.0**-53


@inlined
def _log_gamma(key: Any, shape: float) -> float:
    """The logarithm of a gamma variate, by Cheng's rejection method. For a small `shape` the variate underflows."""
    boosted = shape + 1 if shape < 1 else shape
    root, draw = math.sqrt(2 * boosted - 1), 1
    while True:
        first, second = _unit(key, draw), _unit(key, draw + 1)
        logit = math.log(first / (1 - first))
        power = logit / root
        excess, bound = logit - math.log(4) + boosted * (power - math.expm1(power)), first * first * second
        if excess + 1 + math.log(4.5) >= 4.5 * bound or excess >= math.log(bound):
            return math.log(boosted) + power + (math.log(_unit(key, 0)) / shape if shape < 1 else 0.0)
        draw += 2


@compiled
def _fill_beta(keys: Array, shapes: Array, bounds: Array, numbers: Array, first: int, last: int) -> None:
    for sample in range(first, last):
        for place in range(bounds[sample + 1] - bounds[sample]):
            own = _log_gamma(absorb(keys[sample], np.uint64(2 * place)), shapes[0, sample])
            other = _log_gamma(absorb(keys[sample], np.uint64(2 * place + 1)), shapes[1, sample])
            numbers[bounds[sample] + place] = 1 / (1 + math.exp(other - own))


def beta_numbers(keys: Array, alpha: Array, beta: Array, counts: Array, share: Share = alone) -> Array:
    """For each key in turn, so many float64 numbers from the beta distribution with its positive parameters."""
    bounds, shapes = bounds_of(counts), np.array([alpha, beta])
    numbers = np.empty(bounds[-1])
    share(lambda first, last: _fill_beta(keys, shapes, bounds, numbers, first, last), bounds * _COST)
    return numbers


@inlined
def _side(square: float) -> int:
    return max(int(min(math.sqrt(square) + 0.5, 2.0**30)), 1)


@inlined
def _box_size(key: Any, height: int, width: int, limits: Any, attempts: int) -> tuple[int, int]:
    """The first attempt that fits, or else the largest box of an allowed ratio and area. What is float32 is DALI's."""
    least, most, narrowest, widest = limits
    tallest = min(height, max(int(np.float32(1 / narrowest) * np.float32(width)), 1))
    longest = min(width, max(int(np.float32(widest) * np.float32(height)), 1))
    share = tallest * longest / (height * width)
    for attempt in range(1, attempts + 1 if share >= least else 0):
        area = (least + (most - least) * _unit(key, 2 * attempt)) * height * width
        ratio = narrowest * math.exp(math.log(widest / narrowest) * _unit(key, 2 * attempt + 1))
        down, across = _side(area * (1 / ratio)), _side(area * ratio)
        if down <= height and across <= width and narrowest <= np.float32(across / down) <= widest:
            return down, across
    scale = math.sqrt(min(most / share, 1.0))
    return max(int(tallest * scale), 1), max(int(longest * scale), 1)


@brief
def draw_boxes(keys: Array, y: int, x: int, limits: Any, attempts: int, start: Array, shapes: Array) -> None:
    """Shrink whole `shapes` to random boxes along two axes. `limits` are the ranges of their areas and ratios."""
    for sample in range(len(keys)):
        key, height, width = keys[sample], shapes[sample, y], shapes[sample, x]
        shapes[sample, y], shapes[sample, x] = _box_size(key, height, width, limits, attempts)
        start[sample, y] = int(_unit(key, 0) * (height - shapes[sample, y] + 1))
        start[sample, x] = int(_unit(key, 1) * (width - shapes[sample, x] + 1))


@compiled
def _stretch(numbers: Array, bounds: Array, rows: Array) -> None:
    for sample in range(rows.shape[1]):
        own, (scale, shift, limit) = numbers[bounds[sample] : bounds[sample + 1]], rows[:, sample]
        for place in range(len(own)):
            own[place] = min(shift + scale * own[place], limit)


def stretched(numbers: Array, counts: Array, scale: Any, shift: Any, limit: Any = np.inf) -> Array:
    """Each sample's `counts` numbers, changed in place to `shift + scale * number`, but at most `limit`."""
    rows = np.empty((3, len(counts)))
    rows[0], rows[1], rows[2] = scale, shift, limit
    _stretch(numbers, bounds_of(counts), rows)
    return numbers


@compiled
def _pick(shares: Array, bounds: Array, chances: Array, options: Array, picks: Array) -> None:
    for sample in range(len(bounds) - 1):
        ends = chances[options[sample] : options[sample + 1]]
        for option in range(1, len(ends)):
            ends[option] += ends[option - 1]
        for place in range(np.uint64(bounds[sample]), np.uint64(bounds[sample + 1])):
            wanted, low, count = ends[-1] - shares[place] * ends[-1], 0, len(ends)
            while count > 1:
                half = count >> 1
                low, count = either(ends[np.uint64(low + half - 1)] < wanted, low + half, low), count - half
            picks[place] = low


def weighted_picks(shares: Array, counts: Array, chances: Array, options: Array) -> Array:
    """For each of a sample's `counts` shares, the number of one of its `chances`, which lie between two `options`."""
    _pick(shares, bounds_of(counts), chances.copy(), options, picks := np.empty(len(shares), np.int64))
    return picks
