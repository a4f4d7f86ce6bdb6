import numpy as np
import pytest

from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run, samples

FLAT = [np.full((60, 70, 3), 100, np.uint8)] * 2


def test_gaussian_noise_is_normal_and_independent(device):
    graph = lambda fn, _, data, spread: fn.noise.gaussian(data, mean=-3, stddev=spread)
    noisy = run(graph, [image.astype(np.float32) for image in FLAT], list(np.float32([2, 9])), device=device)
    first, second = ((image - 97) / spread for image, spread in zip(noisy, (2, 9)))
    for draws in (first, second):
        np.testing.assert_allclose(np.quantile(draws, [0.0228, 0.1587, 0.5, 0.8413, 0.9772]), range(-2, 3), atol=0.08)
    for one, other in (first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1]), first.T[:2]:
        assert abs(np.mean(one * other)) < 0.05


@pytest.mark.parametrize("dtype", [np.uint8, np.int32])
def test_gaussian_noise_rounds_and_saturates_as_in_dali(dtype):
    top = np.iinfo(dtype).max
    graph = lambda fn, _, data: fn.noise.gaussian(data, mean=2.6, stddev=0.0)
    assert_like_dali(graph, [np.array([0, 77, top - 2, top], dtype)])


@pytest.mark.parametrize("per_channel", [False, True])
def test_salt_and_pepper_has_its_shares(device, per_channel):
    graph = lambda fn, _, data: fn.noise.salt_and_pepper(data, prob=0.4, salt_vs_pepper=0.25, per_channel=per_channel)
    noisy = np.stack(run(graph, FLAT, device=device))
    np.testing.assert_allclose([np.mean(noisy == level) for level in (255, 0, 100)], [0.1, 0.3, 0.6], atol=0.02)
    assert (noisy == noisy[..., :1]).all() != per_channel


def test_salt_and_pepper_spoils_whole_pixels_of_planar_images():
    noisy = run(lambda fn, _, x: fn.noise.salt_and_pepper(x, prob=0.5), [FLAT[0].T.copy()], layout="CHW")[0]
    assert (noisy == noisy[0]).all() and set(noisy[0, 0].tolist()) == {0, 100, 255}


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32])
def test_salt_and_pepper_values_match_dali(dtype):
    def graph(fn, _, data):
        given = [{"salt_vs_pepper": 1.0}, {"salt_vs_pepper": 0.0}, {"salt_vs_pepper": 1.0, "salt_val": 7.5}]
        return [fn.noise.salt_and_pepper(data, prob=1.0, **arguments) for arguments in given]

    assert_like_dali(graph, [np.ones(3, dtype)])


@pytest.mark.parametrize("name", ["gaussian", "salt_and_pepper"])
def test_a_later_crop_or_flip_does_not_change_the_noise(device, name):
    images, noisy = [picture(20, 30), picture(12, 17)], lambda fn, _, data: getattr(fn.noise, name)(data, seed=5)
    graph = lambda fn, _, data: fn.flip(fn.slice(noisy(fn, _, data), start=(3, 2), shape=(11, 9), axes=(1, 0)))
    wanted = [image[2:11, 13:2:-1] for image in run(noisy, images, layout="HWC", device=device)]
    for fuse in (True, False):
        assert_close(run(graph, images, layout="HWC", device=device, fuse=fuse), wanted)


def test_each_batch_gets_new_noise():
    pipe = build(lambda fn, _: fn.noise.gaussian(fn.external_source(lambda: FLAT), stddev=9), batch_size=2)
    assert np.mean(samples(pipe.run()[0])[0] == samples(pipe.run()[0])[0]) < 0.1


def test_a_bad_probability_names_the_operator():
    with pytest.raises(ArgumentError, match=r"noise\.salt_and_pepper: prob=2 must be from 0 to 1"):
        run(lambda fn, _, data: fn.noise.salt_and_pepper(data, prob=2), FLAT)


@pytest.mark.parametrize("mean", [0.3, 7.5, 8.0, 60.0])
def test_shot_noise_has_poissons_distribution(device, mean):
    (noisy,) = run(lambda fn, _, x: fn.noise.shot(x, factor=2), [np.full(20_000, 2 * mean, np.float32)], device=device)
    chances = np.exp(-mean) * np.cumprod([1, *(mean / np.arange(1, 150))])
    assert (noisy % 2 == 0).all()
    shares = np.bincount((noisy / 2).astype(int), minlength=150) / noisy.size
    np.testing.assert_allclose(shares.cumsum(), chances.cumsum(), atol=0.012)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_shot_noise_counts_nothing_below_zero_and_needs_a_factor(device, dtype):
    data, graph = [np.array([-7, 0], dtype)] * 2, lambda fn, _, data, factor: fn.noise.shot(data, factor=factor)
    assert_close(run(graph, data, list(np.float32([0, 3])), device=device), [data[0], data[0] * 0])
