"""Decoding, geometry, arithmetic, statistics and draws."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.cases import Kit

_MATRIX = [0.9, 0.2, -3.0, -0.1, 1.1, 2.0]


def _reduction(name: str, **arguments: Any) -> Callable[[Kit], Any]:
    return lambda k: getattr(k.fn.reductions, name)(k.images, **arguments)


CASES: dict[str, Callable[[Kit], Any]] = {
    "decoders.image": lambda k: k.fn.decoders.image(k.host("jpegs"), device=k.decoder),
    "decoders.image_crop": lambda k: k.fn.decoders.image_crop(k.host("jpegs"), crop=k.half, device=k.decoder),
    "decoders.image_slice": lambda k: k.fn.decoders.image_slice(
        k.host("jpegs"), rel_start=(0.3, 0.4), rel_shape=(0.5, 0.5), device=k.decoder
    ),
    "decoders.image_random_crop": lambda k: k.fn.decoders.image_random_crop(k.host("jpegs"), device=k.decoder),
    "resize": lambda k: k.fn.resize(k.images, size=(0.7 * k.height, 0.7 * k.width)),
    "random_resized_crop": lambda k: k.fn.random_resized_crop(k.images, size=k.half),
    "crop": lambda k: k.fn.crop(k.images, crop=k.half),
    "crop_mirror_normalize": lambda k: k.fn.crop_mirror_normalize(k.images, mirror=1, mean=[9, 8, 7], std=[5, 6, 7]),
    "slice": lambda k: k.fn.slice(k.images, start=(-4, -4), shape=(k.width, k.height), out_of_bounds_policy="pad"),
    "flip": lambda k: k.fn.flip(k.images),
    "transpose": lambda k: k.fn.transpose(k.images, perm=[2, 0, 1]),
    "reshape": lambda k: k.fn.reshape(k.images, rel_shape=[1, -1]),
    "cast": lambda k: k.fn.cast(k.floats, dtype=k.types.UINT8),
    "rotate": lambda k: k.fn.rotate(k.images, angle=30, fill_value=0),
    "warp_affine": lambda k: k.fn.warp_affine(k.images, matrix=_MATRIX),
    "water": lambda k: k.fn.water(k.images, interp_type=k.types.INTERP_LINEAR),
    "arithmetic, one operator": lambda k: k.images + k.images,
    "arithmetic, an expression": lambda k: k.math.clamp((k.images - 128) * 1.2 + [5.0, 0.0, 9.0], -99, 99),
    "math.exp": lambda k: k.math.exp(k.floats * -0.01),
    "gaussian_blur": lambda k: k.fn.gaussian_blur(k.images, sigma=1.5),
    "normalize": lambda k: k.fn.normalize(k.images, axis_names="HW"),
    "coord_transform": lambda k: k.fn.coord_transform(k.images, M=[0.3, 0.6, 0.1, -0.2, -0.3, 0.5, 0.5, -0.4, -0.1]),
    "reductions.sum": _reduction("sum"),
    "reductions.min": _reduction("min", axes=2),
    "reductions.max": _reduction("max", axes=0),
    "reductions.mean": _reduction("mean", axes=(0, 1)),
    "reductions.mean_square": _reduction("mean_square", axes=1),
    "reductions.rms": _reduction("rms"),
    "reductions.variance": lambda k: k.fn.reductions.variance(k.floats, k.fn.reductions.mean(k.floats)),
    "reductions.std_dev": lambda k: k.fn.reductions.std_dev(
        k.images, k.fn.reductions.mean(k.images, axes=(0, 1)), axes=(0, 1)
    ),
    "segmentation.random_object_bbox": lambda k: k.fn.segmentation.random_object_bbox(k.host("masks"), format="box"),
    "python_function": lambda k: k.fn.python_function(k.host("images"), function=np.invert),
    "dl_tensor_python_function": lambda k: k.fn.dl_tensor_python_function(k.images, function=list),
    "dump_image": lambda k: k.fn.dump_image(k.fn.crop(k.images, crop=(k.height // 4, k.width // 4))),
    "random.uniform": lambda k: k.fn.random.uniform(shape=k.half),
    "random.normal": lambda k: k.fn.random.normal(shape=k.half),
    "random.coin_flip": lambda k: k.fn.random.coin_flip(shape=k.half),
}
