"""Image decoders. Each decodes only the pixels that reach the pipeline's outputs."""

from collections.abc import Callable
from typing import Literal, Unpack

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn import _windows as windows
from headrace.fn._declaration import Common, Planner, missing_operators, operator
from headrace.kernels import stages
from headrace.pipeline.evaluation import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, mix, upload, view
from headrace.pipeline.values import Decoded, Value
from headrace.pipeline.window import Window
from headrace.readers.decoding import Pictures, Route
from headrace.types import DALIDataType, DALIImageType

__all__ = ["image", "image_crop", "image_random_crop", "image_slice"]
__getattr__ = missing_operators(__name__, __all__)
DEFAULT_DECODER = "nvimgcodec"
_decoder = operator(devices=("cpu", "mixed"))


class DecoderArguments(Common, total=False):
    """`output_type` is `RGB`, `BGR` or `GRAY`. `adjust_orientation` (on) applies EXIF orientation.

    With `device="mixed"`, the input is on the CPU and the output on the GPU. There, baseline JPEGs go to the `decoder`:
    `"nvimgcodec"` (the default), or `"triton"`, whose pixels equal the CPU's.
    """

    output_type: DALIImageType
    adjust_orientation: bool
    dtype: DALIDataType
    decoder: Literal["nvimgcodec", "triton"]


class _Crop(DecoderArguments, windows.CropArguments, total=False):
    pass


class _RandomCrop(DecoderArguments, windows.RandomCropArguments, total=False):
    pass


class _Slice(DecoderArguments, windows.SliceArguments, total=False):
    pass


@_decoder
def image(encoded: DataNode, /, **arguments: Unpack[DecoderArguments]) -> Planner:
    """Decode to uint8 HWC. A raw picture from `readers.caffe` is accepted too, as Caffe's BGR.

    >>> images = fn.decoders.image(jpegs, device="mixed")
    """
    return _planner(arguments)


@_decoder
def image_crop(encoded: DataNode, /, **arguments: Unpack[_Crop]) -> Planner:
    """Decode a window of a given size and position.

    >>> centres = fn.decoders.image_crop(jpegs, crop=(24, 24))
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
    colour = arguments.get("output_type", types.RGB)
    if colour not in (types.RGB, types.BGR, types.GRAY):
        raise ArgumentError(f"output_type={colour.name} is not supported; use RGB, BGR or GRAY")
    if arguments.get("dtype", types.UINT8) is not types.UINT8:
        raise ArgumentError(f"dtype={arguments['dtype'].name} is not supported; decode to UINT8, then cast")
    if arguments.get("decoder") == "triton" and arguments.get("device") != "mixed":
        raise ArgumentError("decoder='triton' runs on the GPU, so it needs device='mixed'")

    def plan(call: Call, data: Value, *corners: Value) -> Value:
        if data.layout == "HWC":
            data = _from_raw(upload(data) if call.on_gpu else data, colour)
        else:
            data = _decoded(call, data, colour)
        return view(data, windows.check_inside(choose(call, data, *corners), data)) if choose else data

    return plan


def _decoded(call: Call, data: Value, colour: DALIImageType) -> Value:
    if data.rank != 1 or data.dtype is not types.UINT8:
        shape = tuple(data.shapes[0].tolist())
        raise ArgumentError(f"the input must be the bytes of files, as flat uint8, not {data.dtype.label} {shape}")
    channels = 1 if colour is types.GRAY else 3
    pictures = Pictures(call.on_host(data).samples, channels, call.option("adjust_orientation", True))
    route = (
        Route.CPU
        if not call.on_gpu
        else Route.TRITON
        if call.option("decoder", DEFAULT_DECODER) == "triton"
        else Route.NVJPEG
    )
    data = Decoded(pictures.shapes, types.UINT8, "HWC", call.on_gpu, pictures, call.visits(), route, call.blame)
    return view(data, Window.box(data.shapes).flipped(2, True)) if colour is types.BGR else data


def _from_raw(data: Value, colour: DALIImageType) -> Value:
    channels = data.shapes[:, 2]
    require((channels == 1) | (channels == 3), lambda i: f"the raw picture has {channels[i]} channels, not 1 or 3")
    step, whole = channels // 3, Window.box(data.shapes)  # A step of 0 repeats a grey picture's one channel.
    data = view(data, whole.along(2, 0, step, 3).flipped(2, colour is not types.BGR))
    return convert(mix(stages.luma, types.FLOAT, 1, rgb=data), data.dtype) if colour is types.GRAY else data
