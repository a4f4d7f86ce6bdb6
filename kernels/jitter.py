"""torchvision's colour adjustments as stages. Each step clamps, and on bytes drops the fraction."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from headrace.kernels.expression import tensor
from headrace.kernels.language import tl
from headrace.kernels.stage import Stage

Channels = Sequence[tl.tensor]


def _fused(x: tl.tensor, y: Any, z: tl.tensor) -> tl.tensor:
    """`x * y + z`, rounded once as in torch. Near a whole number, that decides which way a result is truncated."""
    return tensor("fma", x.dtype, x, tl.cast(y, x.dtype), z)


def _least(x: tl.tensor, y: Any) -> tl.tensor:
    """One instruction on a CPU, where `tl.minimum` takes three for the sake of NaN."""
    return tl.where(x < y, x, y)


def _most(x: tl.tensor, y: Any) -> tl.tensor:
    return tl.where(x > y, x, y)


def _level(value: tl.tensor, whole: bool) -> tl.tensor:
    value = _least(_most(value, 0.0), 255.0 if whole else 1.0)
    return tl.floor(value) if whole else value


def _grey(channels: Channels, whole: bool) -> tl.tensor:
    if len(channels) == 1:
        return channels[0]
    red, green, blue = channels
    grey = _fused(blue, 0.114, _fused(green, 0.587, red * 0.2989))
    return tl.floor(grey) if whole else grey


def _blended(channels: Channels, other: tl.tensor, factor: tl.tensor, whole: bool) -> Channels:
    return [_level(_fused(other, 1.0 - factor, channel * factor), whole) for channel in channels]


def _turned(channels: Channels, turns: tl.tensor, whole: bool) -> Channels:
    """Turn the HSV hue, which keeps the highest and lowest channels. Angles are in units that need no division."""
    red, green, blue = channels
    high, low = _most(_most(red, green), blue), _least(_least(red, green), blue)
    sixth = high - low
    angle = tl.where(
        high == red, green - blue, tl.where(high == green, blue - red + 2 * sixth, red - green + 4 * sixth)
    )
    angle += 6 * turns * sixth
    results = []
    for primary in (angle, angle - 2 * sixth, angle - 4 * sixth):
        distance = _least(tl.abs(primary), tl.abs(tl.abs(primary) - 6 * sixth))
        value = _least(_most(high + sixth - distance, low), high)
        results.append(tl.floor(value * (255.999 / 255)) if whole else value)
    return results


def _widened(image: Channels) -> Channels:
    return [channel.to(tl.float32) for channel in image]


@Stage
def grey(image: Channels) -> tl.tensor:
    return _grey(_widened(image), image[0].dtype.kind != "f")


def _step(name: str, channels: Channels, given: dict[str, tl.tensor], whole: bool) -> Channels:
    factor = given[name]
    if name.startswith("brightness"):
        return [_level(channel * factor, whole) for channel in channels]
    if name.startswith("contrast"):
        return _blended(channels, given["total"].to(tl.float32) / given["count"], factor, whole)
    if name.startswith("saturation"):
        return _blended(channels, _grey(channels, whole), factor, whole)
    return _turned(channels, factor, whole)


@cache
def steps(names: tuple[str, ...]) -> Stage:
    """A stage that takes the named steps in turn. Each name starts with its kind, and is that of its factor.

    Contrast is about the `total` of the grey levels, over their `count`. A neutral factor skips its step.
    """

    def adjust(image: Channels, **given: tl.tensor) -> Channels:
        channels, whole = _widened(image), image[0].dtype.kind != "f"
        for name in names:
            is_needed = given[name] != (0 if name.startswith("hue") else 1)
            channels = [tl.where(is_needed, *pair) for pair in zip(_step(name, channels, given, whole), channels)]
        return channels

    return Stage(adjust)
