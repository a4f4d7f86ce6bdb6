"""Operators that spoil a picture on purpose."""

import io
from typing import Unpack

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._levels import channel_axis
from headrace.fn._staged import coordinate_op
from headrace.fn._windows import as_image, axes_of
from headrace.kernels import masking
from headrace.kernels.language import tl
from headrace.kernels.sampling import Random
from headrace.pipeline.arguments import PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert_numbers
from headrace.pipeline.values import Batch, Position, Value
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

__all__ = ["grid_mask", "jitter", "jpeg_compression_distortion", "sphere"]

_LONGEST_JPEG = 65500  # pixels
_JPEG_COST = 32  # of a byte's round trip, in bytes copied


@operator()
def grid_mask(
    images: DataNode,
    /,
    *,
    tile: PerSample[int] = 100,
    ratio: PerSample[float] = 0.5,
    angle: PerSample[float] = 0.0,
    shift_x: PerSample[float] = 0.0,
    shift_y: PerSample[float] = 0.0,
    **common: Unpack[Common],
) -> Planner:
    """Black out a square every `tile` pixels, whose side is `ratio` of that.

    The grid is turned about the top left corner by `angle` radians, and shifted along its own axes.

    >>> barred = fn.grid_mask(images, tile=24, ratio=0.4, angle=0.3)
    """

    def plan(call: Call, data: Value) -> Value:
        data, tiles, angles = as_image(data), call.scalars("tile"), call.scalars("angle")
        require(tiles > 0, lambda i: f"tile={tiles[i]:g} must be positive")
        given = {"tile": tiles, "side": tiles * call.scalars("ratio"), "cos": np.cos(angles), "sin": np.sin(angles)}
        given |= {name: call.scalars(name) for name in ("shift_x", "shift_y")}
        zeros = np.zeros(call.size, np.int64)
        x, y = (Position(axis, zeros, zeros + 1) for axis in axes_of(data, "WH"))
        grid = {name: numbers.astype(np.float32) for name, numbers in given.items()}
        return apply(masking.grid, data.dtype, value=data, zero=convert_numbers(zeros, data.dtype), x=x, y=y, **grid)

    return plan


@coordinate_op(interp_type=types.INTERP_NN, fill_value=0.0)
def sphere(x: tl.tensor, y: tl.tensor, width: tl.tensor, height: tl.tensor, mask: int = 1) -> tuple[tl.tensor, ...]:
    """Make images bulge as through a fisheye lens, except where `mask` is 0.

    >>> bulging = fn.sphere(images)
    """
    if not mask:
        return x, y
    x, y = x - width * 0.5, y - height * 0.5
    scale = tl.sqrt(x * x + y * y) / tl.maximum(tl.floor(tl.maximum(width, height) * 0.5), 1.0)
    return width * 0.5 + scale * x, height * 0.5 + scale * y


@coordinate_op(interp_type=types.INTERP_NN, fill_value=0.0)
def jitter(
    x: tl.tensor,
    y: tl.tensor,
    width: tl.tensor,
    height: tl.tensor,
    channel: tl.tensor,  # Asking for it gives each channel its own draws.
    random: Random,
    nDegree: int = 2,
    mask: int = 1,
) -> tuple[tl.tensor, ...]:
    """Take each element from a random one of the `nDegree` x `nDegree` pixels around it, except where `mask` is 0.

    >>> frosted = fn.jitter(images, nDegree=5)
    """
    if not mask:
        return x, y
    x = tl.floor(x) + tl.floor(random.uniform() * nDegree) - tl.floor(nDegree * 0.5)
    y = tl.floor(y) + tl.floor(random.uniform() * nDegree) - tl.floor(nDegree * 0.5)
    return tl.clamp(x, 0.0, width - 1), tl.clamp(y, 0.0, height - 1)


@operator()
def jpeg_compression_distortion(
    images: DataNode, /, *, quality: PerSample[int] = 50, **common: Unpack[Common]
) -> Planner:
    """Give uint8 RGB images the artefacts of a 4:2:0 JPEG, whose `quality` is clamped to the range from 1 to 100.

    libjpeg-turbo encodes and decodes each on the host, so images on a GPU go there and back.

    >>> blocky = fn.jpeg_compression_distortion(images, quality=5)
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        if data.dtype is not types.UINT8 or not data.layout.endswith("HWC"):
            raise ArgumentError(f"the input must be uint8 and HWC or FHWC, not {data.dtype.label} and {data.layout!r}")
        channel_axis(data, 3)
        require(data.shapes[:, -3:] <= _LONGEST_JPEG, lambda _: f"a JPEG's side is at most {_LONGEST_JPEG:,} pixels")
        qualities, sizes = call.scalars("quality").clip(1, 100), data.shapes.prod(axis=1)
        source, total = call.on_host(data).samples, int(sizes.sum())
        result = Samples.packed(call.allocate(total)[:total], data.shapes, data.layout)

        def spoil(first: int, last: int) -> None:
            for index in (first + np.flatnonzero(sizes[first:last])).tolist():
                for frame in np.ndindex(source[index].shape[:-3]):
                    result[index][frame] = _through_jpeg(source[index][frame], int(qualities[index]))

        call.share(spoil, bounds_of(sizes) * _JPEG_COST)
        return Batch.of(result)

    return plan


def _through_jpeg(pixels: Array, quality: int) -> Array:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
    file.seek(0)
    return np.asarray(JpegImageFile(file))
