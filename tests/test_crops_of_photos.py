"""The ways in which recipes resize and crop a photo: torchvision's, DALI's fused one, and many crops at once."""

import numpy as np
import pytest
from PIL import Image

from headrace.errors import ArgumentError
from tests.support import as_bytes, assert_close, assert_like_dali, build, picture, pillow, run, samples
from tests.test_indexing import LARGE, steps

SIZES = [(height, width) for height in range(1, 130, 3) for width in (1, 7, 33, 49, 50, 75, 98, 100, 375)]


@pytest.fixture
def functional():
    return pytest.importorskip("torchvision.transforms.functional")


@pytest.mark.parametrize(("shorter", "most"), [(24, None), (49, None), (35, 61), (30, 31)])
def test_torchvisions_sizes(functional, shorter, most):
    wanted = {size: functional._compute_resized_output_size(size, [shorter], most) for size in SIZES}
    graph = lambda fn, _, x: fn.resize(x, resize_shorter=shorter, max_size=most, rounding="torchvision").shape()
    assert_close(run(graph, [np.zeros(size, np.uint8) for size in wanted]), np.maximum(list(wanted.values()), 1))


def test_torchvisions_centre_crop_and_its_padding(functional):
    images = [picture(height, 27 - height) for height in range(1, 27)]
    graph = lambda fn, _, x: fn.crop(x, crop=(9, 12), rounding="torchvision", out_of_bounds_policy="pad")
    assert_close(run(graph, images), [np.array(functional.center_crop(Image.fromarray(x), [9, 12])) for x in images])


@pytest.mark.parametrize("name", ["BILINEAR", "BICUBIC"])
def test_torchvisions_pixels(functional, name):
    def graph(fn, types, x):
        given = {"resize_shorter": 32, "interp_type": getattr(types, f"INTERP_{name[2:]}"), "rounding": "torchvision"}
        apart = fn.crop(fn.resize(x, **given), crop=(27, 27), rounding="torchvision")
        return apart, fn.resize_crop_mirror(x, crop=(27, 27), **given)

    images = [picture(*size) // 2 + 64 for size in SIZES[::5] if min(size) > 30]  # Pillow clips between its passes.
    resized = (functional.resize(Image.fromarray(x), 32, functional.InterpolationMode[name]) for x in images)
    wanted = [np.array(functional.center_crop(x, [27, 27])) for x in resized]
    for batch in build(graph, images).run():
        assert_close(samples(batch), wanted, 1)


def test_torchvisions_geometry_decodes_only_the_window(jpegs):
    def graph(fn, _, files):
        images = fn.resize(fn.decoders.image(files), resize_shorter=32, rounding="torchvision")
        return fn.crop_mirror_normalize(images, crop=(16, 16), rounding="torchvision")

    pipe = build(graph, as_bytes(jpegs))
    assert steps(pipe) == ["decode", "kernel"] and "window is" in pipe.explain()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("resize_crop_mirror", {"resize_shorter": 14.3, "crop": (9, 11), "crop_pos_x": 0.3}),
        ("resize_crop_mirror", {"size": (30, 8), "crop": (12, 13), "rounding": "truncate"}),
        ("resize_crop_mirror", {"resize_x": -13, "roi_start": (2, 3), "roi_end": (15, 16), "crop_h": 5, "crop_w": 6}),
        ("fast_resize_crop_mirror", {"resize_longer": 9}),
    ],
)
def test_resize_crop_mirror_matches_dali(name, arguments, device):
    graph = lambda fn, _, x, mirror: getattr(fn, name)(x, mirror=mirror, **arguments)
    assert_like_dali(graph, LARGE * 2, np.int32([0, 1, 2, 3]), device=device, layout="HWC", tolerance=1)


@pytest.mark.parametrize(("layout", "crop"), [("DHWC", (3, 5, 6)), ("CDHW", (5, 6)), ("FHWC", (5, 6))])
def test_resize_crop_mirror_of_volumes_and_sequences_matches_dali(layout, crop):
    volumes = [np.stack([picture(9, 11, seed=seed) for seed in range(5)])] * 2

    def graph(fn, _, x, mirror):
        if fn.__name__ == "headrace.fn":
            return fn.resize_crop_mirror(x, size=7, crop=crop, mirror=mirror)
        # Where the layout starts with F or C, DALI's own operator does not give what it documents, which is this.
        flags = {"horizontal": mirror & 1, "vertical": mirror & 2, "depthwise": mirror & 4}
        return fn.flip(fn.crop(fn.resize(x, size=7), crop=crop), **flags)

    assert_like_dali(graph, volumes, np.int32([5, 6]), layout=layout, tolerance=1)


def test_resize_crop_mirror_refuses_a_crop_far_outside():
    with pytest.raises(ArgumentError, match=r"resize_crop_mirror: the region .* is far outside the image"):
        run(lambda fn, _, x: fn.resize_crop_mirror(x, size=1, crop=(999, 999)), LARGE)


def test_several_crops_of_one_image_decode_it_once(jpegs):
    def crops(fn, _, images):
        return [fn.random_resized_crop(images, size=size, random_area=(0.05, 0.4)) for size in (24, 24, 12, 12, 12)]

    pipe = build(lambda fn, _, files: crops(fn, _, fn.decoders.image(files)), as_bytes(jpegs))
    for got, wanted in zip(pipe.run(), build(crops, list(map(pillow, jpegs))).run(), strict=True):
        assert_close(samples(got), samples(wanted))
    assert steps(pipe) == ["decode", *["kernel"] * 5]
