"""Image decoders. Each decodes only the pixels that reach the pipeline's outputs."""

from collections.abc import Callable
from typing import Literal, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn import _windows as windows
from headrace.fn._declaration import Common, Planner, missing_operators, operator
from headrace.fn._headers import CHANNELS, encoded_files
from headrace.kernels import stages, ycbcr
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert, mix, upload, view
from headrace.pipeline.values import Decoded, Value
from headrace.pipeline.window import Window
from headrace.readers.decoding import Route
from headrace.readers.pictures import Pictures
from headrace.types import Array, DALIDataType, DALIImageType

__all__ = ["image", "image_crop", "image_random_crop", "image_slice"]
__getattr__ = missing_operators(__name__, __all__)
DEFAULT_DECODER = "nvimgcodec"
_ROUTES = {"nvimgcodec": Route.NVJPEG, "triton": Route.TRITON, "libjpeg9": Route.LIBJPEG9}
_decoder = operator(devices=("cpu", "mixed"))


class DecoderArguments(Common, total=False):
    """`output_type` is `RGB`, `BGR`, `GRAY`, `YCbCr`, or `ANY_DATA`, which keeps alpha and a palette's indices.

    Values fill the range of `dtype` (uint8), or 0 to 1 for floats; any other than uint8 keeps 16-bit data.
    `adjust_orientation` (on) applies EXIF orientation.

    With `device="mixed"`, the input is on the CPU and the output on the GPU. There, baseline JPEGs go to the `decoder`:
    `"nvimgcodec"` (the default), or `"triton"`, whose pixels equal the CPU's. Those are libjpeg-turbo's. On the CPU,
    `"libjpeg9"` gives that library's instead, which upsamples chroma in another way, more slowly.
    """

    output_type: DALIImageType
    adjust_orientation: bool
    dtype: DALIDataType
    decoder: Literal["nvimgcodec", "triton", "libjpeg9"]


class _Crop(DecoderArguments, windows.CropArguments, total=False):
    pass


class _RandomCrop(DecoderArguments, windows.RandomCropArguments, total=False):
    pass


class _Slice(DecoderArguments, windows.SliceArguments, total=False):
    pass


@_decoder
def image(encoded: DataNode, /, **arguments: Unpack[DecoderArguments]) -> Planner:
    """Decode to HWC. A raw picture from `readers.caffe` is accepted too, as Caffe's BGR.

    >>> images = fn.decoders.image(jpegs, device="mixed")
    """
    return _planner(arguments)


@_decoder
def image_crop(encoded: DataNode, /, **arguments: Unpack[_Crop]) -> Planner:
    """Decode a window of a given size and position.

    >>> centres = fn.decoders.image_crop(jpegs, crop=(60, 80))
    """
    windows.check_crop_arguments(arguments)
    return _planner(arguments, windows.crop_window)


@_decoder
def image_random_crop(encoded: DataNode, /, **arguments: Unpack[_RandomCrop]) -> Planner:
    """Decode a window of random area, aspect ratio and position.

    >>> crops = fn.decoders.image_random_crop(jpegs, random_area=(0.1, 1.0))
    """
    return _planner(arguments, windows.random_window)


@_decoder
def image_slice(
    encoded: DataNode, anchor: DataNode | None = None, extent: DataNode | None = None, /, **arguments: Unpack[_Slice]
) -> Planner:
    """Decode a window given by its corner and its end or shape.

    >>> quarters = fn.decoders.image_slice(jpegs, rel_start=(0.5, 0.0), rel_shape=(0.5, 0.5))
    """
    windows.check_slice_arguments(arguments, (anchor is not None) + (extent is not None))
    return _planner(arguments, windows.slice_window)


def _planner(arguments: DecoderArguments, choose: Callable[..., Window] | None = None) -> Planner:
    colour, dtype = arguments.get("output_type", types.RGB), arguments.get("dtype", types.UINT8)
    if dtype in (types.BOOL, types.INT64, types.UINT64):
        raise ArgumentError(f"dtype={dtype.name} is not supported; decode to another type, then cast")
    if arguments.get("decoder") == "triton" and arguments.get("device") != "mixed":
        raise ArgumentError("decoder='triton' runs on the GPU, so it needs device='mixed'")
    if arguments.get("decoder") == "libjpeg9" and arguments.get("device") == "mixed":
        raise ArgumentError("decoder='libjpeg9' runs on the CPU, so it needs device='cpu'")

    def plan(call: Call, data: Value, *corners: Value) -> Value:
        if data.layout == "HWC":
            data = _from_raw(upload(data) if call.on_gpu else data, colour, dtype)
        else:
            data = _decoded(call, data, colour, dtype)
        return view(data, windows.check_inside(choose(call, data, *corners), data)) if choose else data

    return plan


def _decoded(call: Call, data: Value, colour: DALIImageType, dtype: DALIDataType) -> Value:
    upright = call.option("adjust_orientation", True)
    pictures = Pictures(encoded_files(call, data), CHANNELS[colour], upright, deep=dtype is not types.UINT8)
    decoder = call.option("decoder", DEFAULT_DECODER)
    route = _ROUTES[decoder] if call.on_gpu or decoder == "libjpeg9" else Route.CPU
    stored = types.to_dali_type(pictures.dtype)
    data = Decoded(pictures.shapes, stored, "HWC", call.on_gpu, pictures, call.visits(), route, call.blame)
    if colour is types.BGR:
        data = view(data, Window.box(data.shapes).flipped(2, True))
    return _in_range(data, pictures.whites, colour, dtype)


def _in_range(data: Value, whites: Array, colour: DALIImageType, dtype: DALIDataType) -> Value:
    """Values from 0 to each sample's white, in the range of `dtype`. A white of 0 leaves them as they are."""
    white = 1 if dtype.is_float else np.iinfo(dtype.storage).max
    if dtype is not types.UINT8:
        factor, zero = (white / np.where(whites, whites, white)).astype(np.float32), np.float32(0)
        data = apply(stages.normalize, types.FLOAT, value=data, mean=zero, factor=factor, shift=zero)
    if colour is types.YCbCr:
        data = mix(ycbcr.from_rgb, types.FLOAT, 3, rgb=data, middle=np.float32((white + (not dtype.is_float)) / 2))
    return convert(data, dtype)


def _from_raw(data: Value, colour: DALIImageType, dtype: DALIDataType) -> Value:
    channels, whole = data.shapes[:, 2], Window.box(data.shapes)
    if colour is types.ANY_DATA:
        data = view(data, whole.flipped(2, channels == 3))
    else:
        require((channels == 1) | (channels == 3), lambda i: f"the raw picture has {channels[i]} channels, not 1 or 3")
        # A step of 0 repeats a grey picture's one channel.
        data = view(data, whole.along(2, 0, channels // 3, 3).flipped(2, colour is not types.BGR))
    if colour is types.GRAY:
        data = convert(mix(stages.luma, types.FLOAT, 1, rgb=data), data.dtype)
    if data.dtype is types.UINT8:
        return _in_range(data, np.full(len(channels), 255), colour, dtype)
    if colour is types.YCbCr or dtype not in (types.UINT8, data.dtype):
        raise ArgumentError(
            f"a raw {data.dtype.label} picture has no known range, so it cannot change dtype or be YCbCr"
        )
    return data
