import importlib
from collections import Counter

import numpy as np
import pytest

from headrace.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment
from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run

IMAGES = [picture(20 + index, 31 - index, seed=index) // (1 + index % 3) for index in range(4)]
IMAGES[3][..., 1] = 77
BINS, SIGNS = np.int32([0, 3, 7, 10]), np.int32([0, 1, 0, 1])
SUITES = {
    "rand_augment.get_rand_augment_suite": {"use_shape": True, "max_translate_rel": (0.2, 0.4)},
    "rand_augment.get_rand_augment_non_monotonic_suite": {"max_translate_abs": 9},
    "trivial_augment.get_trivial_augment_wide_suite": {},
}


def member(fn, path):
    module, name = path.split(".")
    return getattr(importlib.import_module(f"{fn.__name__.removesuffix('.fn')}.auto_aug.{module}"), name)


def settings(one):
    return (
        one.name,
        one.mag_range and tuple(one.mag_range),
        one.randomly_negate,
        np.ravel(one.mag_to_param(2.0)).tolist(),
    )


@pytest.mark.parametrize("path", SUITES)
def test_each_augmentation_of_a_suite_equals_dalis(path, device):
    def graph(fn, _, images, bins, signs):
        suite = member(fn, path)(**SUITES[path]) + [
            member(fn, f"augmentations.{n}") for n in ("invert", "solarize_add")
        ]
        signed = member(fn, "core.signed_bin")(bins, signs)
        return [one(images, magnitude_bin=signed, num_magnitude_bins=11, shape=(20, 30)) for one in suite]

    if device == "cpu" or "get_rand_augment_suite" in path:
        assert_like_dali(graph, IMAGES, BINS, SIGNS, layout="HWC", tolerance=1, device=device)


@pytest.mark.parametrize("name", ["image_net", "reduced_image_net", "reduced_cifar10", "svhn"])
def test_the_published_policies_equal_dalis(name):
    theirs = pytest.importorskip("nvidia.dali.auto_aug.auto_augment")
    ours, theirs = (
        [
            [(settings(one), *rest) for one, *rest in steps]
            for steps in getattr(module, f"get_{name}_policy")().sub_policies
        ]
        for module in (auto_augment, theirs)
    )
    assert ours == theirs


def test_select_gives_each_sample_its_own_augmentation(device):
    suite, images = rand_augment.get_rand_augment_suite(), IMAGES * 4
    choices, given = np.arange(16, dtype=np.int32) % 14, {"num_magnitude_bins": 31}

    def graph(fn, _, images, choices):
        signed = core.signed_bin(20, seed=1)
        return [core.select(suite, choices, images, magnitude_bin=signed, **given)] + [
            one(images, magnitude_bin=signed, **given) for one in suite
        ]

    chosen, *each = (batch.as_cpu() for batch in build(graph, images, choices, layout="HWC", device=device).run())
    assert_close([chosen.at(i) for i in range(16)], [each[choice].at(i) for i, choice in enumerate(choices)])


def marker(digit, **settings):
    """It appends a digit and its parameter to a number."""
    return core.augmentation(lambda x, p: x * 100 + 10 * digit + p, mag_to_param=np.int32, **settings)


MARKERS = [marker(1, mag_range=(0, 2)), marker(5, mag_range=(0, 2), randomly_negate=True)]


def shares(scheme):
    drawn = Counter(np.ravel(run(lambda fn, _, x: scheme(x), np.zeros(4000, np.int32))).tolist())
    return {number: pytest.approx(count / 4000, abs=0.03) for number, count in drawn.items()}


def test_the_schemes_draw_independently_under_one_seed():
    once = {12: 0.5, 52: 0.25, 48: 0.25}
    twice = {100 * a + b: p * q for a, p in once.items() for b, q in once.items()}
    assert shares(lambda x: rand_augment.apply_rand_augment(MARKERS, x, 2, 2, 3, seed=4)) == twice
    trivial = dict.fromkeys([10, 11, 12, 50], 1 / 6) | dict.fromkeys([48, 49, 51, 52], 1 / 12)
    assert shares(lambda x: trivial_augment.apply_trivial_augment(MARKERS, x, 3, seed=4)) == trivial
    policy = core.Policy("two", 3, [[(MARKERS[0], 0.5, 1), (MARKERS[0], 0.2, 2)], [(MARKERS[1], 1, 1)]])
    expected = {0: 0.2, 11: 0.2, 12: 0.05, 1112: 0.05, 51: 0.25, 49: 0.25}
    assert shares(lambda x: auto_augment.apply_auto_augment(policy, x, seed=4)) == expected


@pytest.mark.parametrize(
    "scheme",
    [
        lambda x: rand_augment.rand_augment(x, 2, 15, shape=x.shape(), excluded=["identity", "equalize"]),
        lambda x: trivial_augment.trivial_augment_wide(x, fill_value=None),
        lambda x: auto_augment.auto_augment(x, "reduced_cifar10", max_translate_abs=4),
    ],
)
def test_a_scheme_changes_most_images_and_keeps_their_form(scheme):
    got = run(lambda fn, _, x: scheme(x), IMAGES * 8, layout="HWC")
    assert [(one.shape, one.dtype) for one in got] == [(one.shape, one.dtype) for one in IMAGES * 8]
    assert sum((one != original).any() for one, original in zip(got, IMAGES * 8)) > 16


@pytest.mark.parametrize(
    ("scheme", "cause"),
    [
        (lambda x: rand_augment.rand_augment(x, 2, 31), "m=31 must be an integer from 0 to 30"),
        (lambda x: rand_augment.rand_augment(x, 2, 3, excluded=["shear"]), "'shear', which is not one of"),
        (lambda x: rand_augment.apply_rand_augment(MARKERS, x, 1, 1, fil_value=3), "'fil_value'"),
        (lambda x: trivial_augment.trivial_augment_wide(x, max_translate_rel=0.1), "with a shape"),
        (lambda x: auto_augment.auto_augment(x, "cifar"), "policy_name='cifar'"),
        (lambda x: augmentations.translate_x(x, magnitude_bin=1, num_magnitude_bins=3), "needs the argument 'shape'"),
    ],
)
def test_mistakes_are_named(scheme, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda fn, _, x: scheme(x), IMAGES)
