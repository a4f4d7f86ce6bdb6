"""TrivialAugment (Müller and Hutter, arXiv 2103.10158)."""

from collections.abc import Sequence
from typing import Any

from headrace.auto_aug import _suites
from headrace.auto_aug.core import Augmentation, SignedBin, check_count, check_options, pick, select
from headrace.pipeline import DataNode


def trivial_augment_wide(
    data: DataNode,
    num_magnitude_bins: int = 31,
    shape: Any = None,
    fill_value: int | None = 128,
    interp_type: Any = None,
    max_translate_abs: Any = None,
    max_translate_rel: Any = None,
    seed: int | None = None,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Apply one random augmentation to each uint8 image, at a random magnitude. The arguments are `rand_augment`'s."""
    suite = get_trivial_augment_wide_suite(shape is not None, max_translate_abs, max_translate_rel)
    given = _suites.options(shape, fill_value, interp_type)
    return apply_trivial_augment(_suites.without(suite, excluded), data, num_magnitude_bins, seed, **given)


def apply_trivial_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    check_count("num_magnitude_bins", num_magnitude_bins, 1)
    check_options(augmentations, options)
    choice, signed = pick(len(augmentations), seed, 0), SignedBin(pick(num_magnitude_bins, seed, 1), pick(2, seed, 2))
    return select(augmentations, choice, data, magnitude_bin=signed, num_magnitude_bins=num_magnitude_bins, **options)


def get_trivial_augment_wide_suite(
    use_shape: bool = False, max_translate_abs: Any = None, max_translate_rel: Any = None
) -> list[Augmentation]:
    return _suites.with_plain_ones(
        _suites.translations(use_shape, max_translate_abs, max_translate_rel, (32, 1.0)),
        _suites.ranged(shear_x=(0, 0.99), shear_y=(0, 0.99), rotate=(0, 135)),
        _suites.ranged(**dict.fromkeys(["brightness", "contrast", "color", "sharpness"], (0.01, 0.99))),
        _suites.ranged(posterize=(8, 2), solarize=None),
    )
