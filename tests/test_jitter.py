import itertools

import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError
from tests.support import assert_close, build, picture, run, samples

NAMES = ["brightness", "contrast", "saturation", "hue"]
ORDERS = list(np.int32(list(itertools.permutations(range(4)))))
FACTORS = np.random.default_rng(0).uniform([0.3, 0.3, 0, -0.5], [1.8, 1.8, 2, 0.5], (24, 4)).astype(np.float32)


def with_torchvision(image, factors, order, names=NAMES):
    functional = pytest.importorskip("torchvision.transforms.v2.functional")
    result = torch.from_numpy(image).movedim(-1, -3).contiguous()
    for step in order:
        if NAMES[step] in names:
            result = getattr(functional, f"adjust_{NAMES[step]}")(result, float(factors[step]))
    return result.movedim(-3, -1).numpy()


def both_ways(images, names=NAMES, **settings):
    def graph(fn, _, images, order, *factors):
        given = {f"{name}_factor": factor for name, factor in zip(NAMES, factors) if name in names}
        return fn.color_jitter(images, order=order, **given)

    ours = run(graph, images, ORDERS, *map(list, FACTORS.T), **settings)
    return ours, [with_torchvision(*given, names) for given in zip(images, FACTORS, ORDERS)]


def test_every_order_matches_torchvision(device):
    ours, theirs = both_ways([picture(16 + seed, 32, seed=seed) for seed in range(24)], device=device)
    assert_close(ours, theirs, tolerance=4)  # Later steps multiply a difference of one level.
    # Triton's interpreter rounds twice in a fused multiply-add.
    assert np.mean([np.mean(got != wanted) for got, wanted in zip(ours, theirs)]) < (0.001 if device == "cpu" else 0.02)


@pytest.mark.parametrize("names", [[], ["contrast"], ["hue"], ["brightness", "saturation"]])
def test_some_steps_alone_match_torchvision(names):
    assert_close(*both_ways([picture(8, 16, seed=seed) for seed in range(24)], names), tolerance=1)


@pytest.mark.parametrize("channels", [1, 3])
def test_float_sequences_match_torchvision(channels):
    clips = [np.stack([picture(4, 6, channels, seed), picture(4, 6, channels) // 3]) for seed in range(24)]
    assert_close(*both_ways([np.float32(clip / 255) for clip in clips]), tolerance=1e-5)


def test_factors_are_drawn_from_their_ranges():
    grey = np.full((600, 3, 1, 1), 0.25, np.float32)
    for given, (low, high) in [(0.4, (0.6, 1.4)), (1.5, (0, 2.5)), ((2, 3), (2, 3))]:
        factors = np.stack(run(lambda fn, _, x, b=given: fn.color_jitter(x, brightness=b), grey, layout="CHW")) * 4
        np.testing.assert_allclose(np.quantile(factors, [0, 0.5, 1]), np.linspace(low, high, 3), atol=(high - low) / 15)


def test_each_sample_has_its_own_order_or_is_left_alone():
    image, factors = picture(8, 16), [1.6, 1.5, 1.9, 0.2]
    given = {f"{name}_factor": factor for name, factor in zip(NAMES, factors)}
    graph = lambda fn, _, images, order=None: fn.color_jitter(images, **given, order=order, probability=chance)
    chance = 1
    outcomes = [result.tobytes() for result in run(graph, [image] * 24, ORDERS)]
    chance = 0.8
    drawn = [result.tobytes() for result in run(graph, [image] * 600)]
    assert set(drawn) == {*outcomes, image.tobytes()} and len(set(outcomes)) == 24
    assert 90 < drawn.count(image.tobytes()) < 150


def test_jitter_shares_its_kernels_with_its_neighbours(device):
    def graph(fn, _, images, contrast=0.4):
        images = fn.color_jitter(fn.resize(images, size=(9, 9)), brightness=0.4, contrast=contrast, hue=0.1)
        return fn.crop_mirror_normalize(images, crop=(6, 6), mirror=1)

    images = [picture(20, 30), picture(12, 9)]
    pipe = build(graph, images, layout="HWC", device=device)
    assert_close(samples(pipe.run()[0]), run(graph, images, layout="HWC", device=device, fuse=False))
    assert "resize + color_jitter" in pipe.explain() and "color_jitter + crop_mirror_normalize" in pipe.explain()
    assert build(lambda *given: graph(*given, 0), images, layout="HWC").explain().startswith("1 kernel ")


def test_an_empty_image_stays_empty(device):
    images = [np.zeros((0, 5, 3), np.uint8), np.full((2, 2, 3), 100, np.uint8)]
    result = run(lambda fn, _, x: fn.color_jitter(x, contrast=0.5, hue=0.2), images, device=device)
    assert_close(result, images, tolerance=1)


@pytest.mark.parametrize(
    ("arguments", "sample", "cause"),
    [
        ({"hue": 0.6}, picture(2, 2), "within -0.5 to 0.5"),
        ({"contrast": -1}, picture(2, 2), "a number from 0 up"),
        ({"brightness_factor": -1}, picture(2, 2), "brightness_factor=-1 must be from 0"),
        ({"hue": 0.1, "hue_factor": 0}, picture(2, 2), "cannot both be given"),
        ({"order": (0, 1, 1, 2)}, picture(2, 2), "each of 0, 1, 2 and 3 once"),
        ({}, picture(2, 2, 4), "has 4 channels"),
        ({}, np.zeros((2, 2, 3), np.int32), "must be uint8 or floats"),
    ],
)
def test_bad_input_names_the_operator(arguments, sample, cause):
    with pytest.raises(ArgumentError, match=f"color_jitter: .*{cause}"):
        run(lambda fn, _, data: fn.color_jitter(data, **arguments), [sample])
