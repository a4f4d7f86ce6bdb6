import numpy as np
import pytest

from headrace.errors import ArgumentError
from tests.support import INTERPRETED, assert_close, assert_like_dali, build, picture, run
from tests.test_indexing import LARGE, SMALL, both_sizes, steps


@both_sizes
def test_pad_matches_dali(images, device):
    def graph(fn, types, x, axis):
        return (
            fn.pad(x, fill_value=-1),
            fn.pad(x, axis_names="WH", shape=(20, -1), align=(1, 4), fill_value=2.7),
            fn.pad(x, axes=axis, shape=1, align=7, fill_value=axis * 10.0 + 20),
            fn.pad(x[: -x.shape()[1] * 9], axes=(0, 2), shape=(20, 5), fill_value=9),
        )

    assert_like_dali(graph, images, np.int32([0, -2]), device=device, layout="HWC")


def test_pad_fills_floats_with_an_infinity():
    padded = run(lambda fn, _, x: fn.pad(x, fill_value=-np.inf), [np.ones(1), np.ones(2)])
    assert_close(padded, np.array([[1, -np.inf], [1, 1]]))


def test_paste_matches_dali(device):
    def graph(fn, _, x, share):
        return (
            fn.paste(x, ratio=1 + share, paste_x=share, paste_y=1 - share, fill_value=[1, 2, 3]),
            fn.paste(x, ratio=1, min_canvas_size=30.7, paste_y=1, fill_value=7),
        )

    count = 2 if INTERPRETED else 41
    images = [picture(10 + index % 4 * 5, 30 - index % 7) for index in range(count)]
    assert_like_dali(graph, images, np.linspace(0, 1, count, dtype=np.float32), device=device, layout="HWC")


@pytest.mark.parametrize(
    "border", [lambda fn, x: fn.pad(x, axes=(0, 1), shape=40), lambda fn, x: fn.paste(x, ratio=1.25, fill_value=0)]
)
def test_padding_cropping_and_flipping_are_one_kernel(border):
    def graph(fn, types, x, share):
        crops = fn.crop(border(fn, x), crop=(32, 32), crop_pos_x=share, crop_pos_y=1 - share)
        return fn.crop_mirror_normalize(fn.flip(crops, horizontal=fn.cast(share, dtype=types.INT32)), mean=9)

    batches = [picture(32, 32, seed=seed) for seed in range(5)], np.linspace(0, 1, 5, dtype=np.float32)
    assert_like_dali(graph, *batches, layout="HWC")
    recipe = lambda fn, _, x: fn.crop_mirror_normalize(border(fn, x), crop=(32, 32), mirror=fn.random.coin_flip())
    assert steps(build(recipe, batches[0])) == ["kernel"]


def test_multi_paste_of_samples_matches_dali(device):
    random, counts = np.random.default_rng(0), [3, 1, 7 if INTERPRETED else 60]
    images = [*LARGE, picture(17, 17, seed=2)]
    ids, starts, sizes, corners = (
        [random.integers(0, top, (count, *shape), np.int32) for count in counts]
        for top, shape in [(3, ()), (8, (2,)), (10, (2,)), (20, (2,))]
    )

    def graph(fn, types, x, ids, starts, sizes, corners):
        given = {"in_ids": ids, "in_anchors": starts, "out_anchors": corners}
        return (
            fn.multi_paste(x, shapes=sizes, output_size=(29, 31), **given),
            fn.multi_paste(x * 1.7, output_size=(45, 45), dtype=types.INT16, **given),
        )

    assert_like_dali(graph, images, ids, starts, sizes, corners, device=device, layout="HWC")


def test_multi_paste_of_inputs_matches_dali(device):
    shares = np.float32(np.random.default_rng(0).integers(0, 5, (2 if INTERPRETED else 20, 3, 2)) / 10)

    def graph(fn, _, x, share):
        given = {"in_anchors_rel": share, "out_anchors_rel": share[::-1], "shapes_rel": share[:, ::-1] + 0.1}
        return fn.multi_paste(x, fn.flip(x), x[:9], **given, output_size=(40, 50)), fn.multi_paste(x, fn.flip(x))

    assert_like_dali(graph, [picture(20, 30, seed=seed) for seed in range(len(shares))], shares, device=device)


def test_multi_paste_takes_sequences_and_samples_with_no_regions():
    clips = np.stack([[picture(6, 7, seed=3 * clip + frame) for frame in range(3)] for clip in range(2)])
    wanted = np.zeros((2, 3, 8, 9, 3), np.uint8)
    wanted[0, :, :6, :7] = clips[1]
    graph = lambda fn, _, x, ids: fn.multi_paste(x, in_ids=ids, output_size=(8, 9))
    assert_close(run(graph, clips, [np.int32([1]), np.int32([])]), wanted)
    wanted = clips.copy()
    wanted[:, :, :2, :3] = clips[:, :, 4:, 4:]
    assert_close(run(lambda fn, _, x: fn.multi_paste(x, x[:, 4:, 4:], output_size=(6, 7)), clips), wanted)


def test_multi_paste_of_a_lattice_has_more_rectangles_than_regions():
    bars = np.int32([[(at, 0), (1, 40)] for at in range(0, 40, 2)])
    corners, sizes = np.concatenate([bars, bars[..., ::-1]]).transpose(1, 0, 2)
    given = {"in_ids": [0] * 40, "in_anchors": corners, "out_anchors": corners, "shapes": sizes}
    wanted = (image := picture(40, 40)).copy()
    wanted[1::2, 1::2] = 0
    assert_close(run(lambda fn, _, x: fn.multi_paste(x, **given), [image]), [wanted])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, x: fn.pad(x, align=0), r"pad: align=\[0.0\] must be positive"),
        (lambda fn, x: fn.pad(x, fill_value=np.nan), "pad: uint8 cannot be filled with an infinity or NaN"),
        (lambda fn, x: fn.pad(x, axes=3), "pad: .* has no such axis"),
        (lambda fn, x: fn.pad(x, shape=(1, 2)), "pad: shape has 2 values, and needs 1 or 3"),
        (lambda fn, x: fn.pad(x, shape=2**20), "pad: .* is over the limit"),
        (lambda fn, x: fn.paste(x, ratio=0.5, fill_value=0), "paste: ratio.* must be 1 or more"),
        (lambda fn, x: fn.paste(x, ratio=2, fill_value=(1, 2)), "paste: fill_value has 2 values"),
        (lambda fn, x: fn.paste(x[0, 0], ratio=2, fill_value=0), "paste: the input must be images"),
        (lambda fn, x: fn.multi_paste(x), "multi_paste: the images differ in shape, so give an output_size"),
        (lambda fn, x: fn.multi_paste(x, output_size=(5, 5)), "multi_paste: .* of an output of size .* in sample 1"),
        (lambda fn, x: fn.multi_paste(x, output_size=(9, 9), shapes=(5, 4)), "multi_paste: .* of an input of size"),
        (lambda fn, x: fn.multi_paste(x, output_size=(9, 9), in_ids=[2]), "multi_paste: in_ids has 2, and the batch"),
        (lambda fn, x: fn.multi_paste(x, x, output_size=(9, 9), shapes=(1, 1)), "multi_paste: .* needs 2 pairs"),
        (lambda fn, x: fn.multi_paste(x, x[:, :, :1], output_size=(9, 9)), "multi_paste: .* other frames or channels"),
        (lambda fn, x: fn.multi_paste(fn.reshape(x, layout="CHW")), "multi_paste: .* must be HWC or FHWC"),
    ],
)
def test_errors_name_the_operator(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(lambda fn, _, x: graph(fn, x), SMALL)
