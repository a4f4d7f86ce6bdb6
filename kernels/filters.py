"""The resampling filters, and the taps that they give along one axis."""

from typing import NamedTuple

import numpy as np

from headrace.kernels.language import jit, tl
from headrace.types import Array, DALIInterpType

_NEAREST = tl.constexpr(int(DALIInterpType.INTERP_NN))
_CUBIC = tl.constexpr(int(DALIInterpType.INTERP_CUBIC))
_LANCZOS = tl.constexpr(int(DALIInterpType.INTERP_LANCZOS3))
_GAUSSIAN = tl.constexpr(int(DALIInterpType.INTERP_GAUSSIAN))
_BIT = tl.constexpr(1)
_RADIUS = np.array([0.5, 1, 2, 3, 1, 1])  # by DALIInterpType
_ONE = 2**32


class Taps(NamedTuple):
    """Output `i` blends `width` source pixels from `(origin + i * step) >> 32` on. Each field has a row per sample.

    Positions are fixed-point, so the planner and both devices agree exactly on which pixels are read, and folding a
    crop or a flip into them changes no result.
    """

    origin: Array
    step: Array
    width: Array
    filter: Array
    lead: Array  # float32: how far the first tap is from the centre when the position is whole
    scale: Array  # float32: the filter's units per source pixel

    @classmethod
    def across(cls, start: Array, end: Array, size: Array, filter: Array, antialias: bool) -> "Taps":
        """The taps with which `size` outputs cover the source interval from `start` to `end`."""
        step = (end - start) / np.maximum(size, 1)
        nearest = filter == DALIInterpType.INTERP_NN
        stretch = np.where(nearest | (not antialias), 1, np.maximum(np.abs(step), 1))
        radius = _RADIUS[filter] * stretch
        first = start + step / 2 + 0.5 - radius
        # On an exact tie, nearest takes the later pixel and the others start from the earlier one.
        origin = np.where(nearest, np.ceil(first * _ONE) + 1, np.floor(first * _ONE) - 1)
        step = np.where(nearest, np.ceil(step * _ONE), np.floor(step * _ONE))
        whole = (field.astype(np.int64) for field in (origin, step, np.ceil(2 * radius), filter))
        return cls(*whole, *(field.astype(np.float32) for field in (1 - radius, 1 / stretch)))

    def reach(self, size: Array) -> tuple[Array, Array]:
        """The lowest and highest source pixel that `size` outputs read."""
        ends = self.origin >> 32, (self.origin + np.maximum(size - 1, 0) * self.step) >> 32
        return np.minimum(*ends), np.maximum(*ends) + self.width - 1


@jit
def locate(origin: tl.tensor, step: tl.tensor, lead: tl.tensor, index: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The first source pixel that output `index` reads, and its signed distance from that output's centre."""
    position = origin + step * index
    fraction = ((position >> 8) & 0xFFFFFF).to(tl.int32).to(tl.float32) * (1.0 / 0x1000000)
    return (position >> 32).to(tl.int32), lead - fraction


@jit
def _sin_pi(turns: tl.tensor) -> tl.tensor:
    """sin(pi * x) to 4e-6. `tl.sin` would cost the GPU kernel a stack frame."""
    folded = tl.abs(turns - 2.0 * tl.floor(turns * 0.5 + 0.25) - 0.5)
    angle = (0.5 - folded) * 3.14159265
    square = angle * angle
    return angle * (1.0 + square * (-1.0 / 6 + square * (1.0 / 120 + square * (-1.0 / 5040 + square / 362880))))


@jit
def weight(filter: tl.tensor, distance: tl.tensor, FILTERS: tl.constexpr) -> tl.tensor:
    """A tap's weight before normalisation. Only the filters with a bit in `FILTERS` are compiled."""
    t = tl.abs(distance)
    result = tl.maximum(1.0 - t, 0.0)
    if (_BIT << _NEAREST) & FILTERS:
        result = tl.where(filter == _NEAREST, 1.0, result)
    if (_BIT << _CUBIC) & FILTERS:
        cubic = tl.where(t < 1.0, (1.5 * t - 2.5) * t * t + 1.0, ((2.5 - 0.5 * t) * t - 4.0) * t + 2.0)
        result = tl.where(filter == _CUBIC, tl.where(t < 2.0, cubic, 0.0), result)
    if (_BIT << _LANCZOS) & FILTERS:
        lanczos = _sin_pi(t) * _sin_pi(t * (1.0 / 3)) * 0.30396355 / tl.maximum(t * t, 1e-6)
        result = tl.where(filter == _LANCZOS, tl.where(t < 0.01, 1.0, tl.where(t < 3.0, lanczos, 0.0)), result)
    if (_BIT << _GAUSSIAN) & FILTERS:
        # DALI's bell is cut at 1, and falls to 0 over the next 1/32.
        edge = tl.minimum(tl.maximum(33.0 - 32.0 * t, 0.0), 1.0)
        result = tl.where(filter == _GAUSSIAN, tl.exp(-4.0 * t * t) * edge, result)
    return result
