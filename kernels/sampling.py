"""What stages can do beyond arithmetic: read an image at any position, and draw random numbers."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from headrace.kernels import scalar as tl


def sample(
    read: Callable[..., tl.tensor], position: Sequence[Any], extents: Sequence[tl.tensor], linear: bool, fill: Any
) -> tl.tensor:
    """An image or volume at a position, with centres at half-integers. Outside it lies `fill`, or else its edge.

    `read(*indices)` gives the element nearest to those.
    """
    firsts, shares = [], []
    for place, extent in zip(position, extents):
        # Any position, even an infinite one or NaN, must become an index that int32 holds.
        near, beyond = tl.maximum(tl.cast(place, tl.float32) - 0.5 * linear, -2.0), extent.to(tl.float32) + 1.0
        near = tl.where(near < beyond, near, beyond)
        firsts.append(tl.floor(near).to(tl.int32))
        shares.append(near - tl.floor(near))

    def tap(indices: list[tl.tensor]) -> tl.tensor:
        if fill is None:
            return read(*indices)
        inside = (index.to(tl.uint32) < extent.to(tl.uint32) for index, extent in zip(indices, extents))
        return tl.where(functools.reduce(operator.and_, inside), read(*indices), fill)

    def blend(indices: list[tl.tensor]) -> tl.tensor:
        if (axis := len(indices)) == len(firsts):
            return tl.cast(tap(indices), tl.float32)
        first, second = blend([*indices, firsts[axis]]), blend([*indices, firsts[axis] + 1])
        return first + (second - first) * shares[axis]

    return blend([]) if linear else tap(firsts)


def _scrambled(bits: tl.tensor) -> tl.tensor:
    """MurmurHash3's finaliser."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


class Random:
    """Each call draws a new number for each element. It follows from the sample's `key` and the element's `place`."""

    def __init__(self, key: tl.tensor, place: tl.tensor) -> None:
        self._state = _scrambled(place.to(tl.uint32) ^ key.to(tl.uint32)) + (key >> 32).to(tl.uint32)
        self._draws = itertools.count()

    def uniform(self, low: Any = 0.0, high: Any = 1.0) -> tl.tensor:
        bits = _scrambled(self._state + next(self._draws) * 0x9E3779B9 % 2**32)
        return low + (high - low) * ((bits >> 8).to(tl.int32).to(tl.float32) * 2.0**-24)

    def normal(self, mean: Any = 0.0, stddev: Any = 1.0) -> tl.tensor:
        radius = tl.sqrt(-2.0 * tl.log(1.0 - self.uniform()))
        return mean + stddev * radius * tl.cos(self.uniform(0.0, math.tau))
