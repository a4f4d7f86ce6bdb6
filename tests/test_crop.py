import numpy as np
import pytest
import torch

from headrace import types
from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run

IMAGES = [picture(37, 53), picture(64, 29, seed=1), picture(20, 97, seed=2)]
FLAGS = [np.array(flag, np.int32) for flag in (1, 0, 1)]
PLACES = [np.array(place, np.float32) for place in (0.0, 0.35, 1.0)]
LAYOUTS = [("CHW", (3, 9, 11)), ("HWC", (9, 11, 7)), ("FHWC", (2, 9, 11, 3)), ("CDHW", (2, 6, 9, 11))]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"crop": (16, 20)},
        {"crop": (15.7, 0)},
        {"crop": (16, 20), "rounding": "truncate"},
        {"crop_h": 7, "crop_w": 29, "crop_pos_x": 0.3, "crop_pos_y": 1},
        {"crop": (40, 40), "out_of_bounds_policy": "trim_to_shape"},
        {"crop": (41, 60), "out_of_bounds_policy": "pad", "fill_values": (1, 2, 255)},
        {"crop": (41, 60), "out_of_bounds_policy": "pad", "fill_values": 9, "crop_pos_x": 0.1},
    ],
    ids=str,
)
def test_crop_matches_dali(device, arguments):
    assert_like_dali(lambda fn, _, x: fn.crop(x, **arguments), IMAGES, device=device)


@pytest.mark.parametrize(("layout", "shape"), LAYOUTS)
def test_other_layouts_match_dali(device, layout, shape):
    def graph(fn, types, x, flags):
        depth = {"crop_d": 3, "crop_pos_z": 0.8} if "D" in layout else {}
        mean = list(range(shape[layout.index("C")]))
        padding = {"out_of_bounds_policy": "pad", "fill_values": mean[::-1]}
        return (
            fn.crop(x, crop_h=4, crop_w=6, dtype=types.FLOAT, **depth),
            fn.flip(x, horizontal=flags, vertical=1, depthwise=flags),
            fn.crop_mirror_normalize(x, crop=(12, 6), mirror=flags, mean=mean, output_layout=layout[::-1], **padding),
        )

    data = list(np.random.default_rng(0).integers(0, 256, (3, *shape), np.uint8))
    assert_like_dali(graph, data, FLAGS, layout=layout, device=device)


@pytest.mark.parametrize("pad_output", [False, True])
@pytest.mark.parametrize("output_layout", ["CHW", "HWC"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("FLOAT", 1e-4), ("FLOAT16", 0.13), ("UINT8", 1), ("INT8", 1)])
def test_crop_mirror_normalize_matches_dali(device, dtype, tolerance, output_layout, pad_output):
    def graph(fn, types, x, flags, places):
        return fn.crop_mirror_normalize(
            x,
            crop=(17, 23),
            crop_pos_x=places,
            mirror=flags,
            mean=(120, 110, 100),
            std=(60, 55, 50),
            scale=64,
            shift=20,
            dtype=getattr(types, dtype),
            output_layout=output_layout,
            pad_output=pad_output,
        )

    assert_like_dali(graph, IMAGES, FLAGS, PLACES, device=device, tolerance=tolerance)


def test_padding_is_mirrored_and_not_normalised_as_in_dali(device):
    def graph(fn, types, x, flags, means):
        padding = {"out_of_bounds_policy": "pad", "fill_values": (7, 8, 9)}
        return fn.crop_mirror_normalize(x, crop=(40, 60), crop_pos_x=0.2, mirror=flags, mean=means, std=2, **padding)

    means = [np.float32([index, 10, 20]) for index in range(3)]
    assert_like_dali(graph, IMAGES, FLAGS, means, device=device)


@pytest.mark.parametrize("fill", [7, (1, 2, 3, 4)])
@pytest.mark.parametrize("policy", ["pad", "trim_to_shape"])
def test_a_padded_channel_is_filled_as_in_dali(device, policy, fill):
    arguments = {"crop": (40, 40), "pad_output": True, "out_of_bounds_policy": policy, "fill_values": fill}
    assert_like_dali(lambda fn, _, x: fn.crop_mirror_normalize(x, **arguments), IMAGES, device=device)


def test_bfloat16_rounds_as_torch_does(device):
    (batch,) = build(
        lambda fn, _, x: fn.crop_mirror_normalize(x, crop=(16, 16), mean=100.3, std=4, dtype=types.BFLOAT16),
        IMAGES,
        device=device,
    ).run()
    wide = run(lambda fn, _, x: fn.crop_mirror_normalize(x, crop=(16, 16), mean=100.3, std=4), IMAGES)
    assert torch.equal(torch.from_dlpack(batch).cpu(), torch.from_numpy(np.stack(wide)).bfloat16())


def test_channel_counts_may_differ_within_a_batch(device):
    images = [picture(8, 9, channels) for channels in (1, 3, 4)]
    got = run(lambda fn, _, x: fn.flip(fn.resize(x, size=(8, 9))), images, device=device)
    assert_close(got, [image[:, ::-1] for image in images])


def test_empty_samples_pass_through_and_can_be_padded(device):
    images = [np.zeros((0, 5, 3), np.uint8), picture(2, 2), np.zeros((4, 0, 3), np.uint8)]
    assert_close(run(lambda fn, _, x: fn.flip(x), images, device=device), [image[:, ::-1] for image in images])
    padding = {"crop": (2, 2), "out_of_bounds_policy": "pad", "fill_values": 5}
    blank = np.full((2, 2, 3), 5, np.uint8)
    assert_close(run(lambda fn, _, x: fn.crop(x, **padding), images, device=device), [blank, images[1], blank])
    assert_close(run(lambda fn, _, x: fn.crop(x, **padding), images[::2], device=device), [blank, blank])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"crop": (30, 30)}, r"crop of shape \(30, 30, 3\) at .* image of shape \(64, 29, 3\), in sample 1"),
        ({"crop": (3, 3), "crop_pos_x": 1.5}, "must be from 0 to 1"),
        ({"crop": (-3, 3)}, "negative"),
        ({"crop": 3}, "crop=3 is not a list"),
        ({"crop_w": 3}, "together"),
        ({"crop": (2, 2, 2)}, "needs volumes"),
        ({"mean": (1, 2)}, "mean has 2 values, and the image has 3 channels"),
        ({"std": 0}, "std must not be 0"),
        ({"output_layout": "NCHW"}, "output_layout='NCHW'"),
        ({"mirorr": 1}, "no argument 'mirorr'; did you mean 'mirror'"),
        ({"device": "mixed"}, "device='mixed'"),
    ],
)
def test_wrong_arguments_are_named(arguments, message):
    with pytest.raises(ArgumentError, match=f"crop_mirror_normalize: .*{message}.*\n.*test_crop.py, line"):
        run(lambda fn, _, x: fn.crop_mirror_normalize(x, **arguments), IMAGES)
