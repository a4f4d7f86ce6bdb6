"""The built-in pixel stages. Each is a function of one value and named parameters, and runs on both devices.

A parameter may be a number per sample or per channel, a position, or another batch: a stage cannot tell which.
"""

import operator
from functools import cache, reduce
from typing import Any

from headrace.kernels.language import tl
from headrace.kernels.stage import Stage


@Stage
def keep(value: tl.tensor) -> tl.tensor:
    """Every stage's result is converted to its declared type, so this one is a plain conversion."""
    return value


def _clamped(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """NaN gives `low`."""
    value = tl.where(value > low, value, low)
    return tl.where(value < high, value, high)


clamp = Stage(_clamped)


@Stage
def round_and_clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor, half: tl.tensor) -> tl.tensor:
    """Round halves away from zero, given the truncation that follows. `half` is the float just below 0.5."""
    return _clamped(value + tl.where(value < 0, -half, half), low, high)


@Stage
def replace_above(value: tl.tensor, original: tl.tensor, limit: tl.tensor, replacement: tl.tensor) -> tl.tensor:
    return tl.where(original > limit, replacement, value)


@Stage
def rounds_to_nonzero(value: tl.tensor) -> tl.tensor:
    return (tl.abs(value) >= 0.5) | (value != value)


@Stage
def normalize(value: tl.tensor, mean: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return (value.to(tl.float32) - mean) * factor + shift


@Stage
def scale_and_shift(value: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return value.to(tl.float32) * factor + shift


@Stage
def fill_outside(value: tl.tensor, position: tl.tensor, extent: tl.tensor, fill: tl.tensor) -> tl.tensor:
    return tl.where((position >= 0) & (position < extent), value, fill)


@Stage
def luma(rgb: list[tl.tensor]) -> tl.tensor:
    red, green, blue = (channel.to(tl.float32) for channel in rgb)
    return 0.299 * red + 0.587 * green + 0.114 * blue


@cache
def fixed_mix(matrix: tuple[tuple[float, ...], ...]) -> Stage:
    """Bytes through a constant matrix, whose last column is added. Most are simple enough to need few of its terms."""

    def product(channels: list[tl.tensor]) -> list[tl.tensor]:
        def result(*weights: float) -> tl.tensor:
            terms = [(weight, channel) for weight, channel in zip(weights, channels) if weight]
            if [weight for weight in weights if weight] == [1] and terms:
                return terms[0][1]
            total = sum((weight * channel.to(tl.float32) for weight, channel in terms), weights[-1] + 0.5)
            return _clamped(total, 0.0, 255.0)

        return [result(*row) for row in matrix]

    return Stage(product)


@Stage
def quotient(value: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    return value / divisor


@Stage
def root(value: tl.tensor) -> tl.tensor:
    return tl.sqrt(value)


@Stage
def truncate(value: tl.tensor) -> tl.tensor:
    return tl.where(value < 0, tl.ceil(value), tl.floor(value))


@Stage
def deviations(total: tl.tensor, squares: tl.tensor, mean: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The sum of squared distances from `mean`. What is lost in the rounding of `squares` counts as 0."""
    mean = mean.to(tl.float64)
    result = squares - mean * (2 * total.to(tl.float64) - count * mean)
    return tl.where(result <= 1e-15 * squares.to(tl.float64), 0.0, result)


@Stage
def inverse_spread(value: tl.tensor, count: tl.tensor, epsilon: tl.tensor, scale: tl.tensor) -> tl.tensor:
    variance = tl.where(count > 0, value / count, 0.0) + epsilon
    return tl.where(variance == 0, 0.0, scale / tl.sqrt(variance))


@Stage
def inverse_stddev(value: tl.tensor, epsilon: tl.tensor, scale: tl.tensor) -> tl.tensor:
    value = value.to(tl.float64)
    return scale / tl.where(epsilon > 0, tl.sqrt(value * value + epsilon), value)


@Stage
def look_up(key: tl.tensor, table: Any) -> tl.tensor:
    """`table` is a plane of one row. Keys past its end get its last entry, and so do negative ones."""
    if key.dtype.bits > 16 or key.dtype.kind == "i":
        key = tl.minimum(key.to(tl.uint64 if key.dtype.bits > 32 else tl.uint32), 2**30)
    return table.at(tl.zeros((), tl.int32), key.to(tl.int32))


@Stage
def fill_regions(value: tl.tensor, fill: tl.tensor, **masks: tl.tensor) -> tl.tensor:
    """There is a mask for each axis, with a bit for each region that spans this index."""
    return tl.where(reduce(operator.and_, masks.values()) != 0, fill, value)
