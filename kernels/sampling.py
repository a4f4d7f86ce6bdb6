"""What stages can do beyond arithmetic: read an image at any position, and draw random numbers."""

import itertools
import math
from typing import Any

from headrace.kernels import scalar as tl
from headrace.kernels.program import Plane


def sample(plane: Plane, x: Any, y: Any, width: Any, height: Any, linear: Any, fill: Any | None) -> tl.tensor:
    """The image at a position, with pixel centres at half-integers. Outside it lies `fill`, or else its edge."""

    def tap(down: tl.tensor, across: tl.tensor) -> tl.tensor:
        value = plane.at(down, across)
        inside = (down >= 0) & (down < height) & (across >= 0) & (across < width)
        return value if fill is None else tl.where(inside, value, fill)

    def split(position: Any, extent: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
        # Any position, even an infinite one or NaN, must become an index that int32 holds.
        near, beyond = tl.maximum(tl.cast(position, tl.float32) - 0.5 * linear, -2.0), extent.to(tl.float32) + 1.0
        near = tl.where(near < beyond, near, beyond)
        return tl.floor(near).to(tl.int32), near - tl.floor(near)

    (top, down), (left, across) = split(y, height), split(x, width)
    if not linear:
        return tap(top, left)
    upper, lower = ([tl.cast(tap(row, column), tl.float32) for column in (left, left + 1)] for row in (top, top + 1))
    above, below = (first + (second - first) * across for first, second in (upper, lower))
    return above + (below - above) * down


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
