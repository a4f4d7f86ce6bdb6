"""Colour operators. DALI's are all linear in a pixel's channels."""

from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._frames import Frames
from headrace.fn._jitter import color_jitter
from headrace.fn._levels import channel_axis, full_range
from headrace.fn._linear import mixed
from headrace.fn._windows import as_image
from headrace.kernels import stages
from headrace.pipeline.arguments import PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert, mix, view
from headrace.pipeline.values import Value
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType, DALIImageType

__all__ = [
    "brightness",
    "brightness_contrast",
    "color_jitter",
    "color_space_conversion",
    "color_twist",
    "contrast",
    "hsv",
    "hue",
    "saturation",
]

_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.321], [0.211, -0.523, 0.311]])
# A twist is a weighted sum of three maps of RGB: to its grey, to its colour, and to that colour a quarter turn on.
_TWISTS = (
    np.linalg.inv(_TO_YIQ) @ [np.diag([1, 0, 0]), np.diag([0, 1, 1]), [[0, 0, 0], [0, 0, 1], [0, -1, 0]]] @ _TO_YIQ
)


class ColourArguments(Common, total=False):
    """The result is rounded and saturated to `dtype`, by default the input's. Its values are not rescaled.

    On sequences, an argument whose layout starts with F gives a value for each frame.
    """

    dtype: DALIDataType


def _plan_levels(call: Call, data: Value) -> Value:
    data = as_image(data)
    frames, dtype = Frames.of(call, data), call.option("dtype", data.dtype)
    gain, slope = frames.scalars("brightness", 1.0), frames.scalars("contrast", 1.0)
    centre = frames.scalars("contrast_center", (full_range(data.dtype) + (not data.dtype.is_float)) / 2)
    shift = frames.scalars("brightness_shift", 0.0) * full_range(dtype) + gain * centre * (1 - slope)
    line = {"factor": frames.parameter(gain * slope), "shift": frames.parameter(shift)}
    return convert(apply(stages.scale_and_shift, types.FLOAT, value=data, **line), dtype)


@operator()
def brightness_contrast(
    images: DataNode,
    /,
    *,
    brightness: PerSample[float] = 1.0,
    brightness_shift: PerSample[float] = 0.0,
    contrast: PerSample[float] = 1.0,
    contrast_center: PerSample[float] | None = None,
    **arguments: Unpack[ColourArguments],
) -> Planner:
    """`brightness_shift * white + brightness * (contrast_center + contrast * (x - contrast_center))`.

    White is the output type's largest value, or 1 for floats. The centre defaults to half of the input type's range:
    128 for uint8, and 0.5 for floats.

    >>> varied = fn.brightness_contrast(images, brightness=fn.random.uniform(range=(0.8, 1.2)), contrast=1.1)
    """
    return _plan_levels


@operator()
def brightness(
    images: DataNode,
    /,
    *,
    brightness: PerSample[float] = 1.0,
    brightness_shift: PerSample[float] = 0.0,
    **arguments: Unpack[ColourArguments],
) -> Planner:
    """`brightness_contrast`, with the contrast left alone.

    >>> brighter = fn.brightness(images, brightness=1.3)
    """
    return _plan_levels


@operator()
def contrast(
    images: DataNode,
    /,
    *,
    contrast: PerSample[float] = 1.0,
    contrast_center: PerSample[float] | None = None,
    **arguments: Unpack[ColourArguments],
) -> Planner:
    """`brightness_contrast`, with the brightness left alone.

    >>> flatter = fn.contrast(images, contrast=0.7, contrast_center=110)
    """
    return _plan_levels


def _plan_twist(call: Call, data: Value) -> Value:
    data = as_image(data)
    channel_axis(data, 3)
    frames, centre = Frames.of(call, data), 0.5 if full_range(data.dtype) == 1 else 128
    angle, vividness = np.radians(frames.scalars("hue", 0.0)), frames.scalars("saturation", 1.0)
    gain, slope = frames.scalars("brightness", 1.0), frames.scalars("contrast", 1.0)
    weights = np.column_stack([np.ones_like(angle), vividness * np.cos(angle), vividness * np.sin(angle)])
    weights *= (gain * slope * frames.scalars("value", 1.0))[:, None]
    maps = np.empty((len(weights), 3, 4))
    maps[..., :3] = (weights @ _TWISTS.reshape(3, 9)).reshape(-1, 3, 3)
    maps[..., 3] = (gain * centre * (1 - slope))[:, None]
    return convert(mixed(data, maps, frames.parameter), call.option("dtype", data.dtype))


@operator()
def color_twist(
    images: DataNode,
    /,
    *,
    hue: PerSample[float] = 0.0,
    saturation: PerSample[float] = 1.0,
    brightness: PerSample[float] = 1.0,
    contrast: PerSample[float] = 1.0,
    **arguments: Unpack[ColourArguments],
) -> Planner:
    """Turn the `hue` by degrees and multiply the `saturation`, both in YIQ space, then apply `brightness_contrast`.

    Contrast is about 128, or 0.5 for floats. As in DALI, the channels count as RGB whatever `image_type` says.

    >>> twisted = fn.color_twist(images, hue=fn.random.uniform(range=(-20, 20)), saturation=1.2, contrast=0.9)
    """
    return _plan_twist


@operator()
def hsv(
    images: DataNode,
    /,
    *,
    hue: PerSample[float] = 0.0,
    saturation: PerSample[float] = 1.0,
    value: PerSample[float] = 1.0,
    dtype: DALIDataType = types.UINT8,
    **common: Unpack[Common],
) -> Planner:
    """`color_twist`, with `value` as its brightness. The result is uint8 by default, whatever the input is.

    >>> faded = fn.hsv(images, hue=15, saturation=0.5, value=1.1)
    """
    return _plan_twist


@operator()
def hue(images: DataNode, /, *, hue: PerSample[float] = 0.0, **arguments: Unpack[ColourArguments]) -> Planner:
    """`color_twist` of the hue alone, in degrees.

    >>> shifted = fn.hue(images, hue=30)
    """
    return _plan_twist


@operator()
def saturation(
    images: DataNode, /, *, saturation: PerSample[float] = 1.0, **arguments: Unpack[ColourArguments]
) -> Planner:
    """`color_twist` of the saturation alone. 0 gives grey, in three channels.

    >>> sometimes_grey = fn.saturation(images, saturation=fn.random.coin_flip(probability=0.8))
    """
    return _plan_twist


def _studio_range() -> Array:
    """From (R, G, B, 1) to ITU-R BT.601's (Y, Cb, Cr, 1)."""
    luma, matrix = _TO_YIQ[0], np.eye(4)
    blue, red = ((np.eye(3)[channel] - luma) / (1 - luma[channel]) for channel in (2, 0))
    matrix[:3, :3], matrix[:3, 3] = np.array([219 * luma, 112 * blue, 112 * red]) / 255, (16, 128, 128)
    return matrix


_FROM_RGB = {
    types.RGB: np.eye(4),
    types.BGR: np.eye(4)[[2, 1, 0, 3]],
    types.GRAY: np.array([[*_TO_YIQ[0], 0], [0, 0, 0, 1]]),
    types.YCbCr: _studio_range(),
}


@operator()
def color_space_conversion(
    images: DataNode, /, *, image_type: DALIImageType, output_type: DALIImageType, **common: Unpack[Common]
) -> Planner:
    """Convert uint8 images between RGB, BGR, GRAY and YCbCr. The last is ITU-R BT.601's, with Y from 16 to 235.

    >>> grey = fn.color_space_conversion(images, image_type=types.RGB, output_type=types.GRAY)
    """
    if types.ANY_DATA in (image_type, output_type):
        raise ArgumentError("image_type and output_type must be RGB, BGR, GRAY or YCbCr, not ANY_DATA")
    to_rgb = np.eye(2)[[0, 0, 0, 1]] if image_type is types.GRAY else np.linalg.inv(_FROM_RGB[image_type])
    matrix = (_FROM_RGB[output_type] @ to_rgb)[:-1]
    stage = stages.fixed_mix(tuple(map(tuple, matrix.round(7).tolist())))

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        if data.dtype is not types.UINT8:
            raise ArgumentError(f"the input must be uint8, not {data.dtype.label}")
        axis, whole = channel_axis(data, matrix.shape[1] - 1), Window.box(data.shapes)
        if image_type is output_type:
            return view(data, whole)
        if {image_type, output_type} == {types.RGB, types.BGR}:
            return view(data, whole.flipped(axis, True))
        return mix(stage, types.UINT8, len(matrix), channels=data)

    return plan
