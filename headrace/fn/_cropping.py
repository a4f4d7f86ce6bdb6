"""Operators that keep, mirror and reorder pixels."""

from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._borders import Policy, cut
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._windows import (
    CropArguments,
    SliceArguments,
    as_image,
    axes_of,
    by_channels,
    check_crop_arguments,
    check_slice_arguments,
    crop_window,
    possible_axes,
    slice_axes,
    slice_window,
)
from headrace.kernels import stages
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert, convert_parameter, pad, transpose, view
from headrace.pipeline.values import Parameter, Value
from headrace.pipeline.window import Window
from headrace.types import DALIDataType

__all__ = ["crop", "crop_mirror_normalize", "flip", "slice"]


@operator()
def flip(
    images: DataNode,
    /,
    *,
    horizontal: PerSample[int] = 1,
    vertical: PerSample[int] = 0,
    depthwise: PerSample[int] = 0,
    **common: Unpack[Common],
) -> Planner:
    """Mirror each image along the axes whose flag is nonzero.

    >>> flipped = fn.flip(images, horizontal=fn.random.coin_flip())
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        window = Window.box(data.shapes)
        for letter, name in zip("DHW", ("depthwise", "vertical", "horizontal")):
            for axis in axes_of(data, letter):
                window = window.flipped(axis, call.scalars(name) != 0)
        return view(data, window)

    return plan


@operator()
def crop(
    images: DataNode,
    /,
    *,
    dtype: DALIDataType | None = None,
    out_of_bounds_policy: Policy = "error",
    fill_values: Floats = 0.0,
    **window: Unpack[CropArguments],
) -> Planner:
    """Keep a window of each image.

    As `out_of_bounds_policy` says, a window that leaves the image is an error, or is trimmed, or is padded: with
    `fill_values` (one, or one for each channel), or the edge, a mirror image or the other side.

    >>> centre = fn.crop(images, crop=(60, 80))
    """
    check_crop_arguments(window)

    def plan(call: Call, data: Value) -> Value:
        data = convert(as_image(data, "DHWC"), data.dtype if dtype is None else dtype)
        return cut(call, data, crop_window(call, data), out_of_bounds_policy, axes_of(data, "FDHW"))

    return plan


@operator()
def slice(
    data: DataNode,
    anchor: DataNode | None = None,
    extent: DataNode | None = None,
    /,
    *,
    dtype: DALIDataType | None = None,
    out_of_bounds_policy: Policy = "error",
    fill_values: Floats = 0.0,
    **window: Unpack[SliceArguments],
) -> Planner:
    """Keep a window along any axes, given by its corner and its end or shape. Its borders are as in `crop`.

    >>> red = fn.slice(images, start=0, shape=1, axis_names="C")
    """
    check_slice_arguments(window, (anchor is not None) + (extent is not None))

    def plan(call: Call, data: Value, *corners: Value) -> Value:
        data = convert(data, data.dtype if dtype is None else dtype)
        axes = slice_axes(call, data)
        window = slice_window(call, data, *corners, axes=axes)
        return cut(call, data, window, out_of_bounds_policy, possible_axes(call, data, axes))

    return plan


@operator()
def crop_mirror_normalize(
    images: DataNode,
    /,
    *,
    mirror: PerSample[int] = 0,
    mean: PerSample[Floats] = 0.0,
    std: PerSample[Floats] = 1.0,
    scale: float = 1.0,
    shift: float = 0.0,
    dtype: DALIDataType = types.FLOAT,
    output_layout: str = "CHW",
    pad_output: bool = False,
    out_of_bounds_policy: Policy = "error",
    fill_values: Floats = 0.0,
    **window: Unpack[CropArguments],
) -> Planner:
    """`crop`, mirror left to right, and give `(x - mean) / std * scale + shift` in `output_layout`.

    `mean` and `std` have one value, or one for each channel. `pad_output` adds channels up to a power of two.
    Padding is not normalised.

    >>> batch = fn.crop_mirror_normalize(images, crop=(60, 80), mean=[124, 116, 104], std=[58, 57, 57])
    """
    check_crop_arguments(window)

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data, "DHWC")
        layout = output_layout or data.layout
        if sorted(layout) != sorted(data.layout):
            raise ArgumentError(f"output_layout={layout!r} is not an order of the input's axes, {data.layout!r}")
        means, stds = (by_channels(call.vectors(name), name, data) for name in ("mean", "std"))
        require(stds.values != 0, lambda _: "std must not be 0")
        mean = convert_parameter(means, types.FLOAT)
        factor = convert_parameter(Parameter(scale / stds.values, stds.axis), types.FLOAT)
        data = apply(stages.normalize, types.FLOAT, value=data, mean=mean, factor=factor, shift=np.float32(shift))
        data = convert(data, dtype)
        if pad_output and (channel := axes_of(data, "C")):
            wider = 1 << np.ceil(np.log2(np.maximum(data.shapes[:, channel], 1))).astype(np.int64)
            # As in DALI, the new channels take `fill_values` only where the crop may be padded too.
            values = call.vectors("fill_values") * (out_of_bounds_policy in ("pad", "constant"))
            fill = convert_parameter(Parameter(values, channel[0]), dtype)
            data = pad(data, Window.box(data.shapes).along(channel, 0, 1, wider), channel, fill)
        mirrored = call.scalars("mirror") != 0 if isinstance(mirror, DataNode) or mirror else None
        data = cut(call, data, crop_window(call, data), out_of_bounds_policy, axes_of(data, "FDHW"), mirrored)
        return transpose(data, layout)

    return plan
