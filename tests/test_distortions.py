import numpy as np
import pytest

from headrace.errors import ArgumentError
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice
from tests.support import INTERPRETED, assert_close, assert_like_dali, build, encode, picture, pillow, run

IMAGES = [picture(21, 34), picture(17, 9, seed=1)]


def differing(graph, device):
    """The share of elements that are not DALI's."""
    dali = pytest.importorskip("nvidia.dali")
    ours = run(graph, IMAGES, layout="HWC", device=device)
    theirs = run(graph, IMAGES, layout="HWC", library=dali, device_id=None)
    return max(np.mean(one != other) for one, other in zip(ours, theirs))


def test_an_upright_grid_has_equal_squares_and_keeps_the_rest_exactly(device):
    image = np.full((20, 23, 1), 2**30 + 1, np.int32)
    y, x, _ = np.indices(image.shape)
    graph = lambda fn, _, data: fn.grid_mask(data, tile=10, ratio=0.3, shift_x=2)
    assert_close(run(graph, [image], device=device), [np.where(((x - 2) % 10 < 3) & (y % 10 < 3), 0, image)])


def test_a_turned_grid_is_dalis(device):
    assert differing(lambda fn, _, x: fn.grid_mask(x, tile=7, angle=0.4, shift_x=1.3, shift_y=-2.7), device) < 0.01


def test_sphere_is_dalis(device):
    assert differing(lambda fn, _, data: fn.sphere(data, fill_value=9), device) < 0.01
    assert_close(run(lambda fn, _, data: fn.sphere(data, mask=0), IMAGES, device=device), IMAGES)


@pytest.mark.parametrize(("degree", "steps"), [(2, [-1, 0]), (3, [-1, 0, 1])])
def test_jitter_takes_each_element_from_a_neighbour(device, degree, steps):
    y, x, _ = np.indices((20, 20, 2))
    (moved,) = run(lambda fn, _, data: fn.jitter(data, nDegree=degree), [1 + y * 20 + x], device=device)
    down, across = (moved - 1) // 20 - y, (moved - 1) % 20 - x
    assert set(zip(down.ravel(), across.ravel())) == {(one, other) for one in steps for other in steps}
    assert (across[..., 0] != across[..., 1]).any()


def test_jpeg_distortion_is_a_round_trip_at_each_samples_quality(device):
    images = [*IMAGES, np.zeros((0, 4, 3), np.uint8)]
    graph = lambda fn, _, data, quality: fn.jpeg_compression_distortion(data, quality=quality)
    wanted = [pillow(encode(image, quality=quality)) for image, quality in zip(IMAGES, (1, 70))]
    assert_close(run(graph, images, list(np.int32([-5, 70, 9])), device=device), [*wanted, images[2]])


def test_jpeg_distortion_of_frames_is_dalis():
    clips = [np.stack([picture(18, 25, seed=seed) for seed in range(2)])]
    assert_like_dali(lambda fn, _, data: fn.jpeg_compression_distortion(data, quality=20), clips, layout="FHWC")


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, _, data: fn.grid_mask(data, tile=0), "tile=0 must be positive"),
        (lambda fn, _, data: fn.jpeg_compression_distortion(data * 1.0), "must be uint8"),
        (lambda fn, _, data: fn.jpeg_compression_distortion(data[:, :, :2]), "has 2 channels"),
    ],
)
def test_bad_arguments_are_named(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(graph, IMAGES, layout="HWC")


@pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")
def test_the_stages_compile_for_a_gpu_without_spills(monkeypatch):
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    graph = lambda fn, _, data: [fn.noise.shot(fn.grid_mask(data)), fn.sphere(data), fn.jitter(data)]
    with offline.compiling_for(90) as kernels:
        build(graph, IMAGES, device="gpu", layout="HWC").run()
    assert {(usage.spills, usage.stack) for usage in map(offline.usage, set(kernels))} == {(0, 0)}
