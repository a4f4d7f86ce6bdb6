"""Draws that take an unknown count of random numbers. Each element has a key of its own, so no other is disturbed."""

import math
from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.readers.keys import absorb
from headrace.readers.samples import Share, alone, bounds_of
from headrace.types import Array

_COST = 256  # of one draw, in bytes copied


@inlined
def _unit(key: Any, draw: int) -> float:
    """Between 0 and 1, and neither."""
    return (np.int64(absorb(key, np.uint64(draw)) >> np.uint64(12)) + 0.5) * 2.0**-52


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
