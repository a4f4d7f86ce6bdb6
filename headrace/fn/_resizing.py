"""Operators that resample."""

from typing import Literal, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Definition, Planner, operator
from headrace.fn._windows import RandomCropArguments, as_image, axes_of, random_window, rounded
from headrace.kernels.filters import Taps
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.evaluation import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, resample
from headrace.pipeline.values import Batch, Value
from headrace.types import Array, DALIDataType, DALIInterpType

__all__ = ["random_resized_crop", "resize"]

Mode = Literal["default", "stretch", "not_larger", "not_smaller"]


class FilterArguments(Common, total=False):
    """`interp_type` (linear) sets `min_filter`, for axes that shrink, and `mag_filter`, for the others.

    With `antialias` (on), a filter widens as its axis shrinks. `dtype` defaults to the input's.
    """

    interp_type: PerSample[DALIInterpType]
    min_filter: PerSample[DALIInterpType]
    mag_filter: PerSample[DALIInterpType]
    antialias: bool
    dtype: DALIDataType


class _RandomResizeArguments(FilterArguments, RandomCropArguments, total=False):
    pass


@operator()
def resize(
    images: DataNode,
    /,
    *,
    size: PerSample[Floats] | None = None,
    resize_x: PerSample[float] | None = None,
    resize_y: PerSample[float] | None = None,
    resize_z: PerSample[float] | None = None,
    resize_shorter: PerSample[float] | None = None,
    resize_longer: PerSample[float] | None = None,
    mode: Mode | None = None,
    max_size: Floats | None = None,
    roi_start: PerSample[Floats] | None = None,
    roi_end: PerSample[Floats] | None = None,
    roi_relative: bool = False,
    subpixel_scale: bool = True,
    save_attrs: bool = False,
    **filters: Unpack[FilterArguments],
) -> Definition:
    """Resize images, sequences or volumes, or the region of them from `roi_start` to `roi_end`.

    Give the size in one way: `size`, `resize_x/y/z`, `resize_shorter` or `resize_longer`. A size of 0 follows from the
    others, as `mode` says, and a negative one flips. With `subpixel_scale`, a fractional size keeps its exact scale
    and the output is centred. `save_attrs` adds an output, the input's size.

    >>> small = fn.resize(images, resize_shorter=fn.random.uniform(range=(16, 32)))
    """
    separate = next((given for given in (resize_x, resize_y, resize_z) if given is not None), None)
    if sum(given is not None for given in (size, separate, resize_shorter, resize_longer)) != 1:
        raise ArgumentError("give exactly one of size, resize_x/y/z, resize_shorter and resize_longer")
    if (roi_start is None) != (roi_end is None):
        raise ArgumentError("roi_start and roi_end must be given together")
    size_name = "size"
    if resize_shorter is not None or resize_longer is not None:
        if mode is not None:
            raise ArgumentError("mode cannot be given with resize_shorter or resize_longer")
        size_name, mode = (
            ("resize_shorter", "not_smaller") if resize_longer is None else ("resize_longer", "not_larger")
        )

    def plan(call: Call, data: Value) -> list[Value]:
        data = as_image(data)
        axes = sorted(axes_of(data, "DHW"))
        extents, lengths = data.shapes[:, axes], (1, len(axes))
        if separate is None:
            wanted = call.vectors(size_name, lengths=lengths)
        else:
            names = {"D": "resize_z", "H": "resize_y", "W": "resize_x"}
            wanted = np.column_stack([call.scalars(names[data.layout[axis]], 0) for axis in axes])
        start, end = np.zeros(extents.shape), extents.astype(np.float64)
        if roi_start is not None:
            start, end = _region(call, extents, roi_relative)
        limits = call.vectors("max_size", 0, lengths)
        wanted = _fit(np.where(end < start, -wanted, wanted), np.abs(end - start), mode, limits)
        require((extents > 0) | (wanted == 0), lambda _: "an empty image cannot be resized to one that is not")
        check_size(np.abs(wanted))
        sizes = np.maximum(rounded(np.abs(wanted)), data.shapes.all(axis=1, keepdims=True))
        reach = np.copysign(np.abs(end - start) / 2, wanted)
        if subpixel_scale:
            reach *= sizes / np.maximum(np.abs(wanted), np.maximum(sizes, 1) / 10)
        centre = (start + end) / 2
        resized = _resampled(call, data, axes, centre - reach, centre + reach, sizes)
        return [resized, Batch.stacked(extents.astype(np.int32))] if save_attrs else [resized]

    return Definition(plan, 2 if save_attrs else None)


@operator()
def random_resized_crop(
    images: DataNode, /, *, size: int | Floats, **arguments: Unpack[_RandomResizeArguments]
) -> Planner:
    """Resize a random window of each image to `size`. The filter may read pixels just outside the window.

    >>> crops = fn.random_resized_crop(images, size=(24, 24), random_area=(0.25, 1.0))
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        axes, window = sorted(axes_of(data, "HW")), random_window(call, data)
        sizes = call.vectors("size", lengths=(1, 2)) * np.ones(2)
        require(sizes >= 1, lambda _: f"size={size} must be positive")
        check_size(sizes)
        start = window.start[:, axes]
        return _resampled(call, data, axes, start, start + window.shapes[:, axes], sizes.astype(np.int64))

    return plan


def _region(call: Call, extents: Array, relative: bool) -> tuple[Array, Array]:
    units = extents if relative else np.ones(extents.shape)
    start, end = (call.vectors(name, lengths=(1, extents.shape[1])) * units for name in ("roi_start", "roi_end"))
    # The work grows with the region, not with the image.
    near = np.maximum(np.abs(start), np.abs(end)) <= 8 * extents + 1024
    require(near, lambda i: f"the region from {start[i].tolist()} to {end[i].tolist()} is far outside the image")
    sliver = np.where((np.abs(end - start) < 1e-3) & (extents > 0), np.where(end < start, -5e-4, 5e-4), 0)
    return start - sliver, end + sliver


def _fit(wanted: Array, extents: Array, mode: Mode | None, limits: Array) -> Array:
    """The fractional size of each axis, negative where it flips. As in DALI, scales and sizes are float32."""
    given = (wanted != 0) & (extents != 0)
    safe = np.where(extents != 0, extents, 1)
    scales = (np.abs(wanted) / safe).astype(np.float32).astype(np.float64)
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
    return np.copysign(sizes.astype(np.float32), wanted)


def _filter(call: Call, name: str) -> tuple[Array, int]:
    """Each sample's filter, and a bit for each one that any batch may have."""
    name = name if call.given(name) else "interp_type"
    kinds = call.scalars(name, types.INTERP_LINEAR).astype(np.int64)
    require((kinds >= 0) & (kinds < len(DALIInterpType)), lambda i: f"{name}={kinds[i]} is not a DALIInterpType")
    return kinds[:, None], 2 ** len(DALIInterpType) - 1 if isinstance(call.option(name), DataNode) else 1 << kinds[0]


def _resampled(call: Call, data: Value, axes: list[int], start: Array, end: Array, sizes: Array) -> Value:
    (shrinking, possible), (growing, also_possible) = _filter(call, "min_filter"), _filter(call, "mag_filter")
    kinds = np.where(sizes < np.abs(end - start).astype(np.float32), shrinking, growing)
    filters, antialias, dtype = int(possible | also_possible), call.option("antialias", True), data.dtype
    taps = Taps.across(start[:, -2:], end[:, -2:], sizes[:, -2:], kinds[:, -2:], antialias)
    data = resample(data, (axes[-2], axes[-1]), sizes[:, -2:], taps, filters)
    if len(axes) == 3:  # A second pass, along the depth, which takes each row as it is.
        start[:, 2], end[:, 2], kinds[:, 2] = 0, sizes[:, 2], types.INTERP_NN
        taps = Taps.across(start[:, ::2], end[:, ::2], sizes[:, ::2], kinds[:, ::2], antialias)
        data = resample(data, (axes[0], axes[2]), sizes[:, ::2], taps, filters | 1 << types.INTERP_NN)
    return convert(data, call.option("dtype", dtype))
