"""What the schemes share: the ranges of their augmentations, and their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.auto_aug import augmentations
from headrace.auto_aug.core import Augmentation
from headrace.errors import ArgumentError


def translations(use_shape: bool, most_pixels: Any, most_share: Any, defaults: tuple[float, float]) -> dict[str, Any]:
    """Each limit is a number, or a height and a width."""
    if (most_pixels if use_shape else most_share) is not None:
        raise ArgumentError("give max_translate_rel with a shape, or max_translate_abs without one")
    most = most_share if use_shape else most_pixels
    limits = np.broadcast_to(defaults[use_shape] if most is None else most, 2)[::-1].tolist()
    return {
        f"translate_{axis}": getattr(augmentations, f"translate_{axis}{'' if use_shape else '_no_shape'}").augmentation(
            (0, limit)
        )
        for axis, limit in zip("xy", limits)
    }


def ranged(**ranges: Any) -> dict[str, Augmentation]:
    """The standard augmentations of these names, with these ranges, or for None their own."""
    standard = {name: getattr(augmentations, name) for name in ranges}
    return {name: one.augmentation(ranges[name] or one.mag_range) for name, one in standard.items()}


def first_ranges() -> dict[str, Augmentation]:
    """Those of AutoAugment, in which a higher magnitude need not be a stronger change."""
    found = ranged(shear_x=None, shear_y=None, rotate=None)
    for name in ("brightness", "contrast", "color", "sharpness"):
        parameter = augmentations.sharpness_kernel_shifted if name == "sharpness" else None
        found[name] = getattr(augmentations, name).augmentation((0.1, 1.9), False, parameter)
    return found | ranged(posterize=None, solarize=(0, 256))


def with_plain_ones(*groups: dict[str, Augmentation]) -> list[Augmentation]:
    plain = [augmentations.equalize, augmentations.auto_contrast, augmentations.identity]
    return [*(one for group in groups for one in group.values()), *plain]


def without(suite: list[Augmentation], excluded: Sequence[str] | None) -> list[Augmentation]:
    names = [one.name for one in suite]
    if unknown := [name for name in excluded or () if name not in names]:
        raise ArgumentError(f"excluded has {unknown[0]!r}, which is not one of {', '.join(names)}")
    return [one for one in suite if one.name not in (excluded or ())]


def options(shape: Any, fill_value: Any, interp_type: Any) -> dict[str, Any]:
    return {"fill_value": fill_value, "interp_type": interp_type} | ({} if shape is None else {"shape": shape})
