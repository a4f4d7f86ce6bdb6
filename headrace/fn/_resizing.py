"""Operators that resample."""

from typing import Literal, Unpack

import numpy as np

from headrace import types
from headrace.errors import require
from headrace.fn._declaration import Common, Definition, Planner, operator
from headrace.fn._sizes import SizeArguments, check_near, check_size_arguments, resized_region
from headrace.fn._windows import (
    CropArguments,
    RandomCropArguments,
    as_image,
    axes_of,
    check_crop_arguments,
    crop_window,
    random_window,
)
from headrace.kernels.filters import Taps
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, resample
from headrace.pipeline.values import Batch, Value
from headrace.types import Array, DALIDataType, DALIInterpType

__all__ = ["fast_resize_crop_mirror", "random_resized_crop", "resize", "resize_crop_mirror"]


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


class _ResizeArguments(SizeArguments, FilterArguments, total=False):
    pass


class _ResizeCropArguments(SizeArguments, FilterArguments, CropArguments, total=False):
    pass


@operator()
def resize(
    images: DataNode,
    /,
    *,
    rounding: Literal["round", "torchvision"] = "round",
    save_attrs: bool = False,
    **arguments: Unpack[_ResizeArguments],
) -> Definition:
    """Resize images, sequences or volumes. `save_attrs` adds an output, the input's size.

    With `rounding="torchvision"`, sizes are rounded down and the whole image fills them, as in its `Resize`.

    >>> small = fn.resize(images, resize_shorter=fn.random.uniform(range=(64, 96)))
    """
    check_size_arguments(arguments, rounding)

    def plan(call: Call, data: Value) -> list[Value]:
        data = as_image(data)
        axes = sorted(axes_of(data, "DHW"))
        resized = _resampled(call, data, axes, *resized_region(call, data, axes))
        return [resized, Batch.stacked(data.shapes[:, axes].astype(np.int32))] if save_attrs else [resized]

    return Definition(plan, 2 if save_attrs else None)


@operator()
def resize_crop_mirror(
    images: DataNode, /, *, mirror: PerSample[int] = 0, **arguments: Unpack[_ResizeCropArguments]
) -> Planner:
    """`resize`, `crop` and `flip`. `mirror` is a sum of 1 (horizontal), 2 (vertical) and 4 (depthwise).

    Where the crop leaves the resized image, the edge repeats. `rounding="torchvision"` applies to both steps.

    >>> crops = fn.resize_crop_mirror(images, resize_shorter=104, crop=(96, 96), mirror=fn.random.coin_flip())
    """
    return _resize_crop_mirror(arguments, antialias=True)


@operator()
def fast_resize_crop_mirror(
    images: DataNode, /, *, mirror: PerSample[int] = 0, **arguments: Unpack[_ResizeCropArguments]
) -> Planner:
    """`resize_crop_mirror`, but `antialias` is off by default.

    >>> crops = fn.fast_resize_crop_mirror(images, resize_shorter=104, crop=(96, 96))
    """
    return _resize_crop_mirror(arguments, antialias=False)


def _resize_crop_mirror(arguments: _ResizeCropArguments, antialias: bool) -> Planner:
    check_size_arguments(arguments, arguments.get("rounding"))
    check_crop_arguments(arguments)

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        axes = sorted(axes_of(data, "DHW"))
        start, end, sizes = resized_region(call, data, axes)
        shapes = data.shapes.copy()
        shapes[:, axes] = sizes
        layout = data.layout.replace("F", "N")  # Frames are not resized, so a crop's depth must not stand for them.
        window = crop_window(call, Value(shapes, data.dtype, layout, data.on_gpu))
        step, kept = (end - start) / np.maximum(sizes, 1), window.shapes[:, axes]
        require((sizes > 0) | (kept == 0), lambda _: "the image is empty")
        start = start + step * window.start[:, axes]
        end = start + step * kept
        check_near(start, end, data.shapes[:, axes])
        bits = [1 << "WHD".index(data.layout[axis]) for axis in axes]
        flips = call.vectors("mirror", lengths=(1,)).astype(np.int64) & bits
        return _resampled(call, data, axes, np.where(flips, end, start), np.where(flips, start, end), kept, antialias)

    return plan


@operator()
def random_resized_crop(
    images: DataNode, /, *, size: PerSample[int | Floats], **arguments: Unpack[_RandomResizeArguments]
) -> Planner:
    """Resize a random window of each image to `size`. The filter may read pixels just outside the window.

    >>> crops = fn.random_resized_crop(images, size=(96, 96), random_area=(0.25, 1.0))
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


def _filter(call: Call, name: str) -> tuple[Array, int]:
    """Each sample's filter, and a bit for each one that any batch may have."""
    name = name if call.given(name) else "interp_type"
    kinds = call.scalars(name, types.INTERP_LINEAR).astype(np.int64)
    require((kinds >= 0) & (kinds < len(DALIInterpType)), lambda i: f"{name}={kinds[i]} is not a DALIInterpType")
    return kinds[:, None], 2 ** len(DALIInterpType) - 1 if isinstance(call.option(name), DataNode) else 1 << kinds[0]


def _resampled(
    call: Call, data: Value, axes: list[int], start: Array, end: Array, sizes: Array, antialias: bool = True
) -> Value:
    (shrinking, possible), (growing, also_possible) = _filter(call, "min_filter"), _filter(call, "mag_filter")
    kinds = np.where(sizes < np.abs(end - start).astype(np.float32), shrinking, growing)
    filters, antialias, dtype = int(possible | also_possible), call.option("antialias", antialias), data.dtype
    taps = Taps.across(start[:, -2:], end[:, -2:], sizes[:, -2:], kinds[:, -2:], antialias)
    data = resample(data, (axes[-2], axes[-1]), sizes[:, -2:], taps, filters)
    if len(axes) == 3:  # A second pass, along the depth, which takes each row as it is.
        start[:, 2], end[:, 2], kinds[:, 2] = 0, sizes[:, 2], types.INTERP_NN
        taps = Taps.across(start[:, ::2], end[:, ::2], sizes[:, ::2], kinds[:, ::2], antialias)
        data = resample(data, (axes[0], axes[2]), sizes[:, ::2], taps, filters | 1 << types.INTERP_NN)
    return convert(data, call.option("dtype", dtype))
