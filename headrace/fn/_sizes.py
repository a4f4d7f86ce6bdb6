"""The ways in which a resize is told its size, and the region of the input that then fills it."""

from typing import Literal

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common
from headrace.fn._windows import rounded
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.values import Value
from headrace.types import Array

Mode = Literal["default", "stretch", "not_larger", "not_smaller"]
_SEPARATE = {"D": "resize_z", "H": "resize_y", "W": "resize_x"}
_MODES = {"resize_shorter": "not_smaller", "resize_longer": "not_larger"}


class SizeArguments(Common, total=False):
    """Give the size in one way: `size`, `resize_x/y/z`, `resize_shorter` or `resize_longer`.

    A size of 0 follows from the others, as `mode` says, and a negative one flips. `max_size` limits it. With
    `subpixel_scale` (on), a fractional size keeps its exact scale and the output is centred. `roi_start` and `roi_end`
    choose a region of the input, in pixels, or in shares with `roi_relative`.
    """

    size: PerSample[Floats]
    resize_x: PerSample[float]
    resize_y: PerSample[float]
    resize_z: PerSample[float]
    resize_shorter: PerSample[float]
    resize_longer: PerSample[float]
    mode: Mode
    max_size: Floats
    roi_start: PerSample[Floats]
    roi_end: PerSample[Floats]
    roi_relative: bool
    subpixel_scale: bool


def check_size_arguments(arguments: SizeArguments, rounding: str | None) -> None:
    names = set(arguments)
    if len(names & {"size", *_MODES}) + bool(names & set(_SEPARATE.values())) != 1:
        raise ArgumentError("give exactly one of size, resize_x/y/z, resize_shorter and resize_longer")
    if len(names & {"roi_start", "roi_end"}) == 1:
        raise ArgumentError("roi_start and roi_end must be given together")
    if "mode" in names and names & set(_MODES):
        raise ArgumentError("mode cannot be given with resize_shorter or resize_longer")
    if rounding == "torchvision" and arguments.get("subpixel_scale"):
        raise ArgumentError("subpixel_scale=True cannot be given with rounding='torchvision'")


def resized_region(call: Call, data: Value, axes: list[int]) -> tuple[Array, Array, Array]:
    """Along `axes`, where the output starts and ends in the input, and its size."""
    extents, lengths = data.shapes[:, axes], (1, len(axes))
    if name := next(filter(call.given, ("size", *_MODES)), ""):
        wanted = call.vectors(name, lengths=lengths)
    else:
        wanted = np.column_stack([call.scalars(_SEPARATE[data.layout[axis]], 0) for axis in axes])
    start, end = _region(call, extents) if call.given("roi_start") else (np.zeros(extents.shape), extents * 1.0)
    wanted = np.where(end < start, -wanted, wanted)
    spans = np.abs(end - start)
    limits = call.vectors("max_size", 0, lengths)
    mode = call.option("mode", _MODES.get(name))
    is_whole = call.option("rounding") == "torchvision"
    wanted = _fit_whole(wanted, spans, mode, limits) if is_whole else _fit(wanted, spans, mode, limits)
    require((extents > 0) | (wanted == 0), lambda _: "an empty image cannot be resized to one that is not")
    check_size(np.abs(wanted))
    sizes = np.maximum(rounded(np.abs(wanted)), data.shapes.all(axis=1, keepdims=True))
    reach = np.copysign(spans / 2, wanted)
    if call.option("subpixel_scale", not is_whole):
        reach *= sizes / np.maximum(np.abs(wanted), np.maximum(sizes, 1) / 10)
    centre = (start + end) / 2
    return centre - reach, centre + reach, sizes


def check_near(start: Array, end: Array, extents: Array) -> None:
    """The work grows with the region, not with the image."""
    near = np.maximum(np.abs(start), np.abs(end)) <= 8 * extents + 1024
    require(near, lambda i: f"the region from {start[i].tolist()} to {end[i].tolist()} is far outside the image")


def _region(call: Call, extents: Array) -> tuple[Array, Array]:
    units = extents if call.option("roi_relative") else np.ones(extents.shape)
    start, end = (call.vectors(name, lengths=(1, extents.shape[1])) * units for name in ("roi_start", "roi_end"))
    check_near(start, end, extents)
    sliver = np.where((np.abs(end - start) < 1e-3) & (extents > 0), np.where(end < start, -5e-4, 5e-4), 0)
    return start - sliver, end + sliver


def _fit_whole(wanted: Array, extents: Array, mode: Mode | None, limits: Array) -> Array:
    """`_fit` as torchvision does it: sizes are rounded down, and again after a limit has scaled those."""

    def floored(sizes: Array) -> Array:  # A whole size must not slip to the one below, by a rounding error.
        return np.trunc(sizes * (1 + 1e-12))

    sizes = floored(_fit(wanted, extents, mode, np.zeros(1), np.float64))
    if limits.any():
        sizes = np.copysign(floored(_fit(np.abs(sizes), np.abs(sizes), mode, limits, np.float64)), sizes)
    return sizes


def _fit(wanted: Array, extents: Array, mode: Mode | None, limits: Array, precision: type = np.float32) -> Array:
    """The fractional size of each axis, negative where it flips. As in DALI, scales and sizes are float32."""
    given = (wanted != 0) & (extents != 0)
    safe = np.where(extents != 0, extents, 1)
    scales = (np.abs(wanted) / safe).astype(precision).astype(np.float64)
    limits = np.where(limits > 0, limits, np.inf)
    if mode in ("not_smaller", "not_larger"):
        larger = mode == "not_smaller"
        scale = (np.max if larger else np.min)(scales, 1, keepdims=True, where=given, initial=0 if larger else 1e38)
        scale = np.minimum(scale, (limits / safe).min(axis=1, keepdims=True))
        sizes = np.where(given & (scales == scale), np.abs(wanted), extents * scale)
    else:
        count = np.maximum(given.sum(axis=1, keepdims=True), 1)
        mean = scales.prod(axis=1, keepdims=True, where=given) ** (1 / count)
        sizes = np.minimum(np.where(given, np.abs(wanted), extents * (1 if mode == "stretch" else mean)), limits)
    sizes = np.minimum(np.where(given.any(axis=1, keepdims=True), sizes, extents), 1e38)
    return np.copysign(sizes.astype(precision), wanted)
