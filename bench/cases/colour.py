"""Colour, tables, noise, erasing and affine matrices. `PEERS` stand in where DALI lacks the operator."""

from collections.abc import Callable
from functools import cache
from typing import Any

from bench.cases import Kit

_JITTER = {"brightness": 0.4, "contrast": 0.4, "saturation": 0.2, "hue": 0.1}
_GAMMA = [255 * (level / 255) ** 0.8 for level in range(256)]


def _conversion(to: str) -> Callable[[Kit], Any]:
    return lambda k: k.fn.color_space_conversion(k.images, image_type=k.types.RGB, output_type=getattr(k.types, to))


def _numbers(k: Kit, *shape: int) -> Any:
    """Values that differ between batches, so that nothing is worked out only once."""
    return k.fn.random.uniform(range=(0.5, 2), shape=shape or None)


CASES: dict[str, Callable[[Kit], Any]] = {
    "brightness_contrast": lambda k: k.fn.brightness_contrast(k.images, brightness=1.2, contrast=0.8),
    "brightness": lambda k: k.fn.brightness(k.images, brightness=1.2),
    "contrast": lambda k: k.fn.contrast(k.images, contrast=1.3),
    "hsv": lambda k: k.fn.hsv(k.images, hue=20, saturation=1.2, value=0.9),
    "hue": lambda k: k.fn.hue(k.images, hue=20),
    "saturation": lambda k: k.fn.saturation(k.images, saturation=1.4),
    "color_twist": lambda k: k.fn.color_twist(k.images, hue=20, saturation=1.2, brightness=0.9, contrast=1.1),
    "color_space_conversion to grey": _conversion("GRAY"),
    "color_space_conversion to YCbCr": _conversion("YCbCr"),
    "lookup_table": lambda k: k.fn.lookup_table(k.images, keys=list(range(256)), values=_GAMMA, dtype=k.types.UINT8),
    "equalize": lambda k: k.fn.equalize(k.images),
    "experimental.equalize": lambda k: k.fn.experimental.equalize(k.images),
    "noise.gaussian, random": lambda k: k.fn.noise.gaussian(k.images, stddev=10),
    "noise.salt_and_pepper, random": lambda k: k.fn.noise.salt_and_pepper(k.images),
    "erase": lambda k: k.fn.erase(k.images, anchor=(0.1, 0.2, 0.6, 0.5), shape=(0.3, 0.3, 0.2, 0.4), normalized=True),
    "transforms.translation, random": lambda k: k.fn.transforms.translation(offset=_numbers(k, 2)),
    "transforms.scale, random": lambda k: k.fn.transforms.scale(scale=_numbers(k, 2), center=k.half),
    "transforms.rotation, random": lambda k: k.fn.transforms.rotation(angle=_numbers(k), center=k.half),
    "transforms.shear, random": lambda k: k.fn.transforms.shear(shear=_numbers(k, 2)),
    "transforms.crop, random": lambda k: k.fn.transforms.crop(from_end=_numbers(k, 2)),
    "transforms.combine, random": lambda k: k.fn.transforms.combine(_numbers(k, 2, 3), _numbers(k, 2, 3)),
    "color_jitter, random": lambda k: k.fn.color_jitter(k.images, **_JITTER),
    "random_erasing": lambda k: k.fn.random_erasing(k.images),
}


def _for_each_sample(name: str, **arguments: Any) -> Callable[[Any], Any]:
    """Given a whole batch, torchvision would draw once for all of it."""

    @cache
    def transform() -> Any:
        from torchvision.transforms import v2

        return getattr(v2, name)(**arguments)

    return lambda batch: list(map(transform(), batch))


PEERS: dict[str, Callable[[Any], Any]] = {
    "color_jitter, random": _for_each_sample("ColorJitter", **_JITTER),
    "random_erasing": _for_each_sample("RandomErasing"),
}
