"""The standard augmentations, for uint8 images. `shear_x.augmentation(mag_range=(0, 0.5))` gives a variant."""

from typing import Any

import numpy as np

from headrace import fn, types
from headrace.auto_aug._stages import filtered, solarized, solarized_by_adding, stretched
from headrace.auto_aug.core import augmentation
from headrace.errors import ArgumentError
from headrace.pipeline import DataNode
from headrace.types import Array

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def warp_x_param(magnitude: float) -> list[float]:
    return [magnitude, 0]


def warp_y_param(magnitude: float) -> list[float]:
    return [0, magnitude]


def shift_enhance_range(magnitude: float) -> float:
    """A magnitude of 0 then changes nothing."""
    return 1 + magnitude


def sharpness_kernel(magnitude: float) -> Array:
    """From smoothing at -1, through no change at 0."""
    kernel = _SMOOTH * np.float32(-magnitude)
    kernel[1, 1] += 1 + magnitude
    return kernel


def sharpness_kernel_shifted(magnitude: float) -> Array:
    return sharpness_kernel(magnitude - 1)


def poster_mask_uint8(magnitude: float) -> np.uint8:
    """Keeps so many of the highest bits, and at least one."""
    return np.uint8(256 - 2 ** (8 - min(max(round(float(magnitude)), 1), 8)))


def solarize_add_shift(shift: float) -> np.uint8:
    if not 0 <= shift < 128:
        raise ArgumentError(f"solarize_add takes shifts from 0 to 127, not {shift}")
    return np.uint8(shift)


def _moved(data: DataNode, matrix: DataNode, fill_value: Any, interp_type: Any) -> DataNode:
    return fn.warp_affine(data, matrix, inverse_map=False, fill_value=fill_value, interp_type=interp_type)


@augmentation(mag_range=(0, 0.3), randomly_negate=True, mag_to_param=warp_x_param)
def shear_x(data: DataNode, shear: DataNode, fill_value: Any = 128, interp_type: Any = None) -> DataNode:
    return _moved(data, fn.transforms.shear(shear=shear), fill_value, interp_type)


@augmentation(mag_range=(0, 250), randomly_negate=True, mag_to_param=warp_x_param, name="translate_x")
def translate_x_no_shape(data: DataNode, offset: DataNode, fill_value: Any = 128, interp_type: Any = None) -> DataNode:
    return _moved(data, fn.transforms.translation(offset=offset), fill_value, interp_type)


@augmentation(mag_range=(0, 1), randomly_negate=True, mag_to_param=warp_x_param)
def translate_x(
    data: DataNode, share: DataNode, shape: Any, fill_value: Any = 128, interp_type: Any = None
) -> DataNode:
    """By a share of the images' `shape`, which starts with their height and width."""
    sides = shape[1::-1] if isinstance(shape, DataNode) else [shape[1], shape[0]]
    return translate_x_no_shape.op(data, share * sides, fill_value, interp_type)


shear_y, translate_y, translate_y_no_shape = (
    one.augmentation(mag_to_param=warp_y_param, name=one.name.replace("_x", "_y"))
    for one in (shear_x, translate_x, translate_x_no_shape)
)


@augmentation(mag_range=(0, 30), randomly_negate=True)
def rotate(
    data: DataNode, angle: DataNode, fill_value: Any = 128, interp_type: Any = None, rotate_keep_size: bool = True
) -> DataNode:
    return fn.rotate(data, angle=angle, keep_size=rotate_keep_size, fill_value=fill_value, interp_type=interp_type)


_enhancement = augmentation(mag_range=(0, 0.9), randomly_negate=True, mag_to_param=shift_enhance_range)


@_enhancement
def brightness(data: DataNode, factor: DataNode) -> DataNode:
    return fn.brightness(data, brightness=factor)


@_enhancement
def color(data: DataNode, factor: DataNode) -> DataNode:
    return fn.saturation(data, saturation=factor)


@_enhancement
def contrast(data: DataNode, factor: DataNode) -> DataNode:
    """About the image's mean grey."""
    parts = fn.reductions.mean(data, axis_names="HW", keep_dims=True) * np.array([0.299, 0.587, 0.114], np.float32)
    grey = fn.reductions.sum(parts, axis_names="C", keep_dims=True)
    return fn.cast_like((data - grey) * factor + grey, data)


@augmentation(mag_range=(0, 0.9), randomly_negate=True, mag_to_param=sharpness_kernel)
def sharpness(data: DataNode, kernel: DataNode) -> DataNode:
    return filtered(data, kernel=kernel)


@augmentation(mag_range=(0, 4), mag_to_param=poster_mask_uint8)
def posterize(data: DataNode, mask: DataNode) -> DataNode:
    return data & mask


@augmentation(mag_range=(256, 0))
def solarize(data: DataNode, threshold: DataNode) -> DataNode:
    """Invert the values from the threshold up."""
    return solarized(data, threshold)


@augmentation(mag_range=(0, 110), mag_to_param=solarize_add_shift)
def solarize_add(data: DataNode, shift: DataNode) -> DataNode:
    """Add to the values below 128."""
    return solarized_by_adding(data, shift)


@augmentation
def invert(data: DataNode, _: None) -> DataNode:
    return types.Constant(255, types.UINT8) - data


@augmentation
def equalize(data: DataNode, _: None) -> DataNode:
    return fn.equalize(data)


@augmentation
def auto_contrast(data: DataNode, _: None) -> DataNode:
    """Stretch each channel that is not flat to the full range."""
    ends = (reduce(data, axis_names="HW", keep_dims=True) for reduce in (fn.reductions.min, fn.reductions.max))
    return fn.cast_like(stretched(data, *ends), data)


@augmentation
def identity(data: DataNode, _: None) -> DataNode:
    return data
