import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, picture, run

IMAGES = [picture(37, 53), picture(64, 29, seed=1), picture(5, 97, seed=2), picture(1, 1, seed=3)]
FILTERS = ["INTERP_LINEAR", "INTERP_TRIANGULAR", "INTERP_CUBIC", "INTERP_LANCZOS3", "INTERP_GAUSSIAN"]


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": (20, 31)},
        {"size": 17.4},
        {"size": (0, 40)},
        {"size": (0, 0)},
        {"size": (-20, 70.6)},
        {"resize_x": 41},
        {"resize_y": 19.5, "mode": "stretch"},
        {"resize_x": -23, "resize_y": 80},
        {"resize_shorter": 21.3},
        {"resize_shorter": 21.3, "subpixel_scale": False},
        {"resize_shorter": 30, "max_size": 45},
        {"resize_longer": 50},
        {"size": (30, 20), "mode": "not_larger"},
        {"size": (30, 20), "mode": "not_smaller", "max_size": (40, 100)},
        {"resize_x": 60, "max_size": (33, 50)},
        {"size": (9, 11), "antialias": False},
        {"size": (20, 20), "roi_start": (2.5, 3), "roi_end": (30, 25.5)},
        {"resize_shorter": 16, "roi_start": (0.9, 0.1), "roi_end": (0.2, 0.7), "roi_relative": True},
        {"size": (4, 4), "roi_start": (0.5, 0.5), "roi_end": (0.5, 0.5), "roi_relative": True},
        {"size": (8, 8), "roi_start": (-5, -5), "roi_end": (70, 110)},
        {"size": (12, 12), "save_attrs": True},
    ],
    ids=str,
)
def test_sizes_and_regions_match_dali(device, arguments):
    images = IMAGES[:2] if "roi_start" in arguments else IMAGES  # DALI crashes on a region that misses the image.
    assert_like_dali(lambda fn, types, x: fn.resize(x, **arguments), images, device=device, tolerance=1)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("name", FILTERS)
def test_filters_match_dali(device, name, antialias):
    def graph(fn, types, x):
        options = {"interp_type": getattr(types, name), "antialias": antialias, "dtype": types.FLOAT}
        if name == "INTERP_GAUSSIAN":  # It is cut off, so a tap exactly at its edge hangs on float32 rounding.
            options |= {"roi_start": (0.0131, 0.0173), "roi_end": (0.9871, 0.9913), "roi_relative": True}
        return [fn.resize(x, size=size, **options) for size in [(23, 71), (37, 53), (74, 20)]]

    # DALI interpolates its curved filters from tables.
    assert_like_dali(graph, IMAGES, device=device, tolerance=0.01 if name in FILTERS[:2] else 0.25)


def test_nearest_takes_the_pixel_under_each_centre(device):
    images = [picture(36, 54), picture(30, 21)]
    for height, width in [(18, 27), (50, 14), (12, 81)]:
        size = height, width
        got = run(
            lambda fn, types, x, size=size: fn.resize(x, size=size, interp_type=types.INTERP_NN), images, device=device
        )
        rows, columns = (2 * np.arange(extent) + 1 for extent in size)
        wanted = [x[rows * x.shape[0] // (2 * height)][:, columns * x.shape[1] // (2 * width)] for x in images]
        assert_close(got, wanted)


def test_filters_by_axis_and_sizes_by_sample_match_dali(device):
    def graph(fn, types, x, sizes):
        return fn.resize(x, size=sizes, min_filter=types.INTERP_LANCZOS3, mag_filter=types.INTERP_CUBIC)

    sizes = [np.float32([20 + 9 * index, 41 - 9 * index]) for index in range(4)]
    assert_like_dali(graph, IMAGES, sizes, device=device, tolerance=1)


def test_each_sample_may_have_its_own_filter(device):
    kinds = [0, 2, 3, 5]
    got = run(lambda fn, _, x, kinds: fn.resize(x, size=40, interp_type=kinds), IMAGES, np.int32(kinds), device=device)
    wanted = [
        run(lambda fn, _, x, k=kind: fn.resize(x, size=40, interp_type=k), [x])[0] for x, kind in zip(IMAGES, kinds)
    ]
    assert_close(got, wanted, 1)


@pytest.mark.parametrize(
    ("layout", "shape", "size"),
    [
        ("HWC", (19, 45, 1), (11, 50)),
        ("HWC", (19, 45, 2), (11, 50)),
        ("HWC", (19, 45, 4), (11, 50)),
        ("HWC", (19, 45, 6), (11, 50)),
        ("CHW", (3, 19, 45), (11, 50)),
        ("FHWC", (2, 19, 15, 3), (11, 20)),
        ("CFHW", (3, 2, 19, 15), (11, 20)),
        ("DHWC", (7, 9, 15, 2), (4, 11, 9)),
        ("FCDHW", (2, 1, 5, 9, 8), (8, 0, 5)),
    ],
)
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_layouts_and_types_match_dali(device, layout, shape, size, dtype):
    data = [(np.random.default_rng(seed).random(shape) * 255).astype(dtype) for seed in range(2)]
    tolerance = 0.01 if dtype is np.float32 else 1
    assert_like_dali(lambda fn, _, x: fn.resize(x, size=size), data, layout=layout, device=device, tolerance=tolerance)


@pytest.mark.parametrize(("shape", "size"), [((2100, 40), (1100, 17)), ((9, 2500), (13, 1031)), ((700, 900), (3, 2))])
def test_large_and_steep_resizes_match_torch(device, shape, size):
    if device == "gpu" and size == (3, 2):
        shape = 20, 24  # The interpreter takes a millisecond for each tap.
    image = picture(*shape)
    (got,) = run(lambda fn, types, x: fn.resize(x, size=size, dtype=types.FLOAT), [image], device=device)
    # torch cuts a filter at the edge, where DALI repeats the edge pixel, so pad by a whole image on each side.
    padded = torch.nn.functional.pad(
        torch.from_numpy(image).permute(2, 0, 1)[None].double(), [shape[1]] * 2 + [shape[0]] * 2, "replicate"
    )
    wanted = torch.nn.functional.interpolate(padded, (3 * size[0], 3 * size[1]), mode="bilinear", antialias=True)
    wanted = wanted[0, :, size[0] : -size[0], size[1] : -size[1]].permute(1, 2, 0).float().numpy()
    assert_close([got], [wanted], 0.01)


def test_random_resized_crop_of_everything_is_a_resize(device):
    def graph(fn, types, x):
        return fn.random_resized_crop(x, size=(20, 24), random_area=(1, 1), random_aspect_ratio=(0.001, 1000))

    assert_like_dali(graph, IMAGES, device=device, tolerance=1)


def test_random_resized_crop_resizes_the_window_of_the_asked_area_and_ratio(device):
    y, x = np.mgrid[:30, :40].astype(np.float32)
    ramps = [np.stack([y, x], axis=2)] * 16
    crops = run(lambda fn, _, x: fn.random_resized_crop(x, size=8, random_area=(0.2, 0.4)), ramps, device=device)
    heights, widths = np.array([(crop[5, 5] - crop[2, 2]) * 8 / 3 for crop in crops]).T
    assert np.all(np.abs(heights * widths / (30 * 40) - 0.3) < 0.13)
    assert np.all((widths / heights > 0.7) & (widths / heights < 1.4))
    assert len({crop[0, 0, 0] for crop in crops}) > 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "exactly one of"),
        ({"size": 3, "resize_x": 3}, "exactly one of"),
        ({"resize_shorter": 3, "mode": "stretch"}, "mode cannot"),
        ({"size": 3, "mode": "squash"}, "'squash' is not one of"),
        ({"size": (1, 2, 3)}, "size has 3 values, and needs 1 or 2"),
        ({"size": float("nan")}, "size=nan is not"),
        ({"size": 1e9}, "over the limit"),
        ({"size": 3, "roi_start": (0, 0)}, "together"),
        ({"size": 3, "roi_start": (0, 0), "roi_end": (1e9, 1)}, "far outside"),
        ({"size": 3, "interp_type": 17}, "interp_type=17"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ArgumentError, match=f"resize: .*{message}.*\n.*test_resize.py, line"):
        run(lambda fn, _, x: fn.resize(x, **arguments), IMAGES)
