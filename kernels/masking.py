"""Stages that pick out some of a sample's elements."""

from headrace.kernels.language import tl
from headrace.kernels.stage import Stage


@Stage
def above(value: tl.tensor, level: tl.tensor) -> tl.tensor:
    return value.to(level.dtype) > level


@Stage
def equal(value: tl.tensor, level: tl.tensor) -> tl.tensor:
    return value.to(level.dtype) == level


@Stage
def grid(value: tl.tensor, zero: tl.tensor, x: tl.tensor, y: tl.tensor, **grid: tl.tensor) -> tl.tensor:
    """It counts in pixels, not in tiles, so the squares of an upright grid are all of one size."""
    across = x.to(tl.float32) * grid["cos"] - y.to(tl.float32) * grid["sin"] - grid["shift_x"]
    down = x.to(tl.float32) * grid["sin"] + y.to(tl.float32) * grid["cos"] - grid["shift_y"]
    tile, side = grid["tile"], grid["side"]

    def is_black(place: tl.tensor) -> tl.tensor:
        rest = place - tl.floor(place / tile) * tile
        return tl.where(rest >= tile, rest - tile, rest) < side  # A GPU's quotient may fall just short of a whole one.

    return tl.where(is_black(across) & is_black(down), zero, value)
