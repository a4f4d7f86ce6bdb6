"""Colour jitter, with torchvision's arithmetic."""

import itertools
import math
from collections.abc import Sequence
from functools import cache
from typing import Any, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Planner, Random, operator
from headrace.fn._levels import channel_axis, within
from headrace.fn._windows import as_image, axes_of
from headrace.kernels import jitter
from headrace.kernels.folding import SUM
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.reducing import reduce
from headrace.pipeline.values import Value
from headrace.types import Array

__all__ = ["color_jitter"]

_NAMES = ("brightness", "contrast", "saturation", "hue")
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
_NEUTRAL = np.array([1.0, 1.0, 1.0, 0.0])
_LIMITS = [(0, math.inf)] * 3 + [(-0.5, 0.5)]
_ORDERS = np.array(list(itertools.permutations(range(4))))
# Each order of the steps on one side of the contrast is a part of this one. The hue, which costs most, comes once.
_SLOTS = (BRIGHTNESS, SATURATION, BRIGHTNESS, HUE, BRIGHTNESS, SATURATION, BRIGHTNESS)


def _range(step: int, given: Floats) -> tuple[float, float]:
    (least, most), centre = _LIMITS[step], _NEUTRAL[step]
    if isinstance(given, Sequence):
        ends = list(given)
    else:
        ends = [centre - given if step == HUE else max(centre - given, 0), centre + given]
    if len(ends) != 2 or not least <= ends[0] <= ends[1] <= most:
        raise ArgumentError(
            f"{_NAMES[step]}={given} must be a number from 0 up, or a range, that stays within {least} to {most}"
        )
    return ends[0], ends[1]


@cache
def _slots(active: tuple[int, ...]) -> tuple[list[int], Array]:
    """The steps of a kernel that can take the `active` ones in any order, and which of them each of `_ORDERS` uses.

    That has a row for the kernel before the contrast, and one for the kernel after it.
    """
    used = np.zeros((2, len(_SLOTS), len(_ORDERS)), bool)
    for index, order in enumerate(_ORDERS.tolist()):
        side, slot = 0, -1
        for step in (step for step in order if step in active):
            if step == CONTRAST:
                side, slot = 1, -1
            else:
                slot = _SLOTS.index(step, slot + 1)
                used[side, slot, index] = True
    needed = np.flatnonzero(used.any(axis=(0, 2)))
    return [_SLOTS[slot] for slot in needed], used[:, needed]


def _factors(call: Call, draws: Array, ranges: Array) -> Array:
    factors = ranges[:, 0] + (ranges[:, 1] - ranges[:, 0]) * draws
    for step, (name, (least, most)) in enumerate(zip(_NAMES, _LIMITS)):
        if call.given(f"{name}_factor"):
            factors[:, step] = within(call, f"{name}_factor", least, most)
    return factors


def _orders(call: Call, draws: Array) -> Array:
    """Each sample's place in `_ORDERS`."""
    if not call.given("order"):
        return (draws * len(_ORDERS)).astype(np.int64)
    given = call.vectors("order", lengths=(4,))
    matches = (given[:, None] == _ORDERS).all(axis=2)
    require(matches.any(axis=1), lambda i: f"order={given[i].tolist()} must have each of 0, 1, 2 and 3 once")
    return matches.argmax(axis=1)


def _adjusted(data: Value, channels: int, active: tuple[int, ...], factors: Array, orders: Array) -> Value:
    """The steps before the contrast join the kernel before. It, and those after it, join the kernel after."""
    kinds, used = _slots(active)
    names = [f"{_NAMES[kind]} {slot}" for slot, kind in enumerate(kinds)]
    before, after = np.where(used[..., orders], factors.T[kinds], _NEUTRAL[kinds, None]).astype(np.float32)

    def mixed(image: Value, steps: dict[str, Array], **others: Any) -> Value:
        return primitives.mix(jitter.steps(tuple(steps)), image.dtype, channels, image=image, **steps, **others)

    result = mixed(data, dict(zip(names, before))) if names else data
    if CONTRAST not in active:
        return result if names else primitives.with_layout(data, data.layout)
    if names:  # In planes, the channels need not be interleaved and parted again.
        result = primitives.transpose(result, data.layout.translate(dict.fromkeys(b"CHW")) + "CHW")
    result = primitives.in_order(result, "contrast needs the mean of the whole image first")
    greys = primitives.mix(jitter.grey, types.FLOAT if data.dtype.is_float else data.dtype, 1, image=result)
    totals = reduce(greys, sorted(axes_of(greys, "CHW")), SUM, exact=True)
    totals = primitives.spread(primitives.transpose(totals, data.layout), data.shapes, data.layout)
    steps = {"contrast": factors[:, CONTRAST].astype(np.float32)} | dict(zip(names, after))
    counts = data.shapes[:, axes_of(data, "HW")].prod(axis=1).astype(np.float32)
    return mixed(primitives.transpose(result, data.layout), steps, total=totals, count=counts)


@operator()
def color_jitter(
    images: DataNode,
    /,
    *,
    brightness: Floats = 0.0,
    contrast: Floats = 0.0,
    saturation: Floats = 0.0,
    hue: Floats = 0.0,
    probability: PerSample[float] = 1.0,
    brightness_factor: PerSample[float] | None = None,
    contrast_factor: PerSample[float] | None = None,
    saturation_factor: PerSample[float] | None = None,
    hue_factor: PerSample[float] | None = None,
    order: PerSample[Sequence[int]] | None = None,
    **random: Unpack[Random],
) -> Planner:
    """With a `probability`, torchvision's `ColorJitter`, drawn afresh for each sample. DALI lacks this.

    The images are grey or RGB, as uint8 or as floats from 0 to 1. `brightness`, `contrast` and `saturation` are each a
    range of factors, or how far from 1 those may be. `hue` is a range of turns within -0.5 to 0.5, or how far from 0.
    Contrast is about the mean grey of each image or frame, and the hue is that of HSV. As in torchvision, each step
    clamps floats to 0 to 1, so divide levels by 255 first, and normalize afterwards.

    To supply a factor yourself, give `brightness_factor` and so on in place of its range. `order` lists the steps,
    from 0 for brightness to 3 for hue, and is otherwise random.

    >>> jittered = fn.color_jitter(images, brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, probability=0.8)
    """
    ranges = np.array([_range(step, given) for step, given in enumerate((brightness, contrast, saturation, hue))])
    drawn = (ranges != _NEUTRAL[:, None]).any(axis=1)
    supplied = np.array(
        [given is not None for given in (brightness_factor, contrast_factor, saturation_factor, hue_factor)]
    )
    if (drawn & supplied).any():
        name = _NAMES[(drawn & supplied).argmax()]
        raise ArgumentError(f"{name} and {name}_factor cannot both be given")
    active = tuple(np.flatnonzero(drawn | supplied).tolist())

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        if not data.dtype.is_float and data.dtype is not types.UINT8:
            raise ArgumentError(f"the input must be uint8 or floats, not {data.dtype.label}")
        channels = 1 if data.shapes[0, data.layout.find("C")] == 1 else 3
        channel_axis(data, channels)
        draws = call.uniform(6).reshape(call.size, 6)
        is_jittered = draws[:, 5] < within(call, "probability")
        factors = np.where(is_jittered[:, None], _factors(call, draws[:, :4], ranges), _NEUTRAL)
        steps = tuple(step for step in active if channels == 3 or step < SATURATION)
        return _adjusted(data, channels, steps, factors, _orders(call, draws[:, 4]))

    return plan
