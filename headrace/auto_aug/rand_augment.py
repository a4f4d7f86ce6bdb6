"""RandAugment (Cubuk et al., arXiv 1909.13719)."""

from collections.abc import Sequence
from typing import Any

from headrace.auto_aug import _suites
from headrace.auto_aug.core import Augmentation, SignedBin, check_count, check_options, pick, select
from headrace.pipeline import DataNode

_TRANSLATIONS = 100, 100 / 224


def rand_augment(
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    shape: Any = None,
    fill_value: int | None = 128,
    interp_type: Any = None,
    max_translate_abs: Any = None,
    max_translate_rel: Any = None,
    seed: int | None = None,
    monotonic_mag: bool = True,
    excluded: Sequence[str] | None = None,
) -> DataNode:
    """Apply `n` random augmentations to each uint8 image, at magnitude `m` of `num_magnitude_bins`.

    Given the images' `shape`, translations are shares of it, and otherwise pixels. Where a warp uncovers the canvas it
    shows `fill_value`, or for None, the edge.
    """
    make = get_rand_augment_suite if monotonic_mag else get_rand_augment_non_monotonic_suite
    suite = _suites.without(make(shape is not None, max_translate_abs, max_translate_rel), excluded)
    given = _suites.options(shape, fill_value, interp_type)
    return apply_rand_augment(suite, data, n, m, num_magnitude_bins, seed, **given)


def apply_rand_augment(
    augmentations: Sequence[Augmentation],
    data: DataNode,
    n: int,
    m: int,
    num_magnitude_bins: int = 31,
    seed: int | None = None,
    **options: Any,
) -> DataNode:
    """With your own augmentations, each of which gets the `options` that it names."""
    check_count("n", n, 0)
    check_count("num_magnitude_bins", num_magnitude_bins, 1)
    check_count("m", m, 0, num_magnitude_bins)
    for step in range(n):
        check_options(augmentations, options)
        choice, signed = pick(len(augmentations), seed, step, 0), SignedBin(m, pick(2, seed, step, 1))
        data = select(
            augmentations, choice, data, magnitude_bin=signed, num_magnitude_bins=num_magnitude_bins, **options
        )
    return data


def get_rand_augment_suite(
    use_shape: bool = False, max_translate_abs: Any = None, max_translate_rel: Any = None
) -> list[Augmentation]:
    usual = dict.fromkeys(["shear_x", "shear_y", "rotate", "brightness", "contrast", "color", "sharpness"])
    moves = _suites.translations(use_shape, max_translate_abs, max_translate_rel, _TRANSLATIONS)
    return _suites.with_plain_ones(moves, _suites.ranged(**usual, posterize=(8, 4), solarize=None))


def get_rand_augment_non_monotonic_suite(
    use_shape: bool = False, max_translate_abs: Any = None, max_translate_rel: Any = None
) -> list[Augmentation]:
    moves = _suites.translations(use_shape, max_translate_abs, max_translate_rel, _TRANSLATIONS)
    return _suites.with_plain_ones(moves, _suites.first_ranges())
