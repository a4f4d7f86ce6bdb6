"""`pixel_op` and `coordinate_op`."""

import numpy as np
import pytest
import triton.language as tl

from headrace import extend, fn, types
from headrace.errors import ArgumentError
from tests.support import as_bytes, assert_close, assert_like_dali, build, picture, run, samples

IMAGES = [picture(21, 30), picture(26, 17, seed=1)]


@extend.pixel_op
def darken(r, g, b, amount=0.0):
    return r - amount, g - amount, b - amount


@extend.pixel_op
def rotate_colours(r, g, b, x, y, random, weights=(1.0, 1.0)):
    return g * weights[0], b + x - y, r * weights[1] + random.uniform(0, 9)


@extend.pixel_op
def gain(value, factor=1.0):
    return value * factor


@extend.coordinate_op
def ripple(x, y, width, height, depth=4.0):
    return x + depth * tl.sin(y / height * 6.283), y


@extend.coordinate_op
def affine(x, y, matrix=((1, 0, 0), (0, 1, 0))):
    a, b, c, d, e, f = matrix
    return a * x + b * y + c, d * x + e * y + f


def kernels(pipe):
    return [line for line in pipe.explain().splitlines() if line.startswith("kernel")]


def test_results_are_rounded_and_saturated_unless_a_type_is_given(device):
    amounts = np.float32([30.5, -200.25])
    wanted = [image - amount for image, amount in zip(IMAGES, amounts)]
    rounded = [np.floor(image + 0.5).clip(0, 255).astype(np.uint8) for image in wanted]
    assert_close(run(lambda _, __, x, a: darken(x, amount=a), IMAGES, amounts, device=device), rounded)
    floats = run(lambda _, __, x, a: darken(x, amount=a, dtype=types.FLOAT), IMAGES, amounts, device=device)
    assert_close(floats, wanted)


def test_users_operators_share_the_built_in_ones_kernel(jpegs, decoder_device):
    def graph(fn, _, x, first):
        images = darken(gain(first(fn.decoders.image(x, device=decoder_device))), amount=fn.random.uniform())
        return fn.crop_mirror_normalize(images, crop=(20, 20), mirror=1, pad_output=True)

    for first, name in ((ripple, "ripple"), (lambda x: fn.resize(x, size=30), "resize")):
        (kernel,) = kernels(build(lambda *given, first=first: graph(*given, first), as_bytes(jpegs[:2])))
        assert f"{name} + gain + darken + crop_mirror_normalize" in kernel


@pytest.mark.parametrize(("shape", "layout"), [((), ""), ((4, 5), "HW"), ((6, 3, 4), "CHW"), ((2, 3, 4, 1), "FHWC")])
@pytest.mark.parametrize("kind", [np.int16, np.float16])
def test_a_function_of_one_value_takes_any_rank_and_channels(device, shape, layout, kind):
    data = np.random.default_rng(0).integers(-99, 99, (2, *shape)).astype(kind)
    assert_close(run(lambda _, __, x: gain(x, factor=3), data, layout=layout, device=device), data * 3)


def test_parameters_by_channel_and_by_pixel(device):
    floats = [np.float32(image) for image in IMAGES]
    by_channel = run(lambda _, __, x: gain(x, factor=np.array([1, 2, 3])), floats, device=device)
    assert_close(by_channel, [image * np.float32([1, 2, 3]) for image in floats])
    masks = [image[..., :1] > 128 for image in IMAGES]
    assert_close(
        run(lambda _, __, x, m: gain(x, factor=m), floats, masks, device=device), list(map(np.multiply, floats, masks))
    )
    darker = run(lambda _, __, x, m: darken(x, amount=m), floats, masks, device=device)
    assert_close(darker, list(map(np.subtract, floats, masks)))


def test_whole_parameters_are_integers_and_none_is_truncated():
    posterize = extend.pixel_op(lambda value, bits=4: value.to(tl.int32) >> bits << bits)
    shift = extend.pixel_op(lambda value, amount=0: value + amount)
    assert_close(run(lambda _, __, x, n: posterize(x, bits=n), IMAGES, np.int64([6, 6])), [x & 192 for x in IMAGES])
    assert run(lambda _, __, x, n: shift(x, amount=n), [np.float32(1)], np.float32([0.25])) == [1.25]


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_the_number_of_channels_may_change(device, layout):
    grey = extend.pixel_op(lambda r, g, b: max(r, g, b))
    spread = extend.pixel_op(lambda value: (value, 255 - value, 7, value // 2))
    axis = layout.index("C")
    images = [np.moveaxis(image, 2, axis) for image in IMAGES]
    tops = [image.max(axis) for image in images]
    wanted = [np.stack([top, 255 - top, top * 0 + 7, top // 2], axis) for top in tops]
    assert_close(run(lambda _, __, x: spread(grey(x)), images, layout=layout, device=device), wanted)
    assert_close(
        run(lambda _, __, x: grey(x), images, layout=layout, device=device), [np.expand_dims(t, axis) for t in tops]
    )


def test_positions_are_those_before_any_later_crop(device):
    place = extend.pixel_op(lambda _, x, y, width, height, channel: x + 100 * y + width * height * channel)

    def graph(fn, types, x):
        return fn.crop_mirror_normalize(place(x, dtype=types.FLOAT), crop=(4, 6), crop_pos_x=1, crop_pos_y=0, mirror=1)

    c, y, x = np.ogrid[:3, :4, 29:23:-1]
    assert_close(run(graph, IMAGES[:1], device=device), [np.float32(x + 0.5 + 100 * (y + 0.5) + 630 * c)])


def test_random_numbers(device):
    noise = extend.pixel_op(lambda r, g, b, random: (random.uniform(), random.uniform(), random.normal(3, 2)))
    grain = extend.pixel_op(lambda _, random: random.uniform())
    blank = np.zeros((2, 100, 100, 3), np.float32)
    first, second = run(lambda _, __, x: noise(x, seed=5), blank, device=device)
    np.testing.assert_allclose(first.mean((0, 1)), [0.5, 0.5, 3], rtol=0.03)
    np.testing.assert_allclose(first.std((0, 1)), [12**-0.5, 12**-0.5, 2], rtol=0.03)
    (values,) = run(lambda _, __, x: grain(x), blank[:1], device=device)
    series = [*first.T, *second.T, *values.T, np.roll(first.T[0], 1, 0), np.roll(first.T[0], 1, 1)]
    assert np.abs(np.corrcoef(np.reshape(series, (11, -1))) - np.eye(11)).max() < 0.04
    assert_close(run(lambda _, __, x: noise(x, seed=5), blank[:1], seed=9), [first], 1e-5)


@pytest.mark.parametrize("interp_type", ["INTERP_NN", "INTERP_LINEAR"])
@pytest.mark.parametrize("fill_value", [None, 70.0])
@pytest.mark.parametrize("channels", [1, 3, 5])
def test_coordinates_are_sampled_as_by_dalis_warp_affine(device, interp_type, fill_value, channels):
    def graph(library, types, x, matrix):
        warp = affine if library is fn else library.warp_affine
        return warp(x, matrix=matrix, interp_type=getattr(types, interp_type), fill_value=fill_value)

    matrices = np.float32([[[0.9, 0.31, -4.013], [-0.27, 1.2, 3.004]], [[-1.5, 0, 20.1], [0.01, 0.5, -2.003]]])
    images = [picture(21, 30, channels), picture(26, 17, channels)]
    assert_like_dali(graph, images, matrices, layout="HWC", device=device, tolerance=interp_type == "INTERP_LINEAR")


@pytest.mark.parametrize("interp_type", ["INTERP_NN", "INTERP_LINEAR"])
def test_water_is_dalis(device, interp_type):
    def graph(fn, types, x):
        return fn.water(x, ampl_x=3.3, freq_y=0.2, phase_x=1.0, interp_type=getattr(types, interp_type))

    assert_like_dali(graph, IMAGES, layout="HWC", device=device, tolerance=interp_type == "INTERP_LINEAR")


def test_the_nearest_pixel_is_copied_exactly(device):
    labels = [2**60 + np.arange(12).reshape(3, 4, 1)]
    mirror = extend.coordinate_op(lambda x, y, width: (width - x, y), interp_type=types.INTERP_NN)
    assert_close(run(lambda _, __, x: mirror(x), labels, device=device), [labels[0][:, ::-1]])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_wild_coordinates_and_empty_images_read_nothing_out_of_bounds(device):
    wild = extend.coordinate_op(lambda x, y: ((1e30 * x).to(tl.int32) / (y - 0.5), tl.log(-x)), fill_value=9)
    images = [IMAGES[0], np.zeros((0, 4, 3), np.uint8)]
    results = run(lambda fn, _, x: fn.crop(wild(x), crop=(40, 40), out_of_bounds_policy="pad"), images, device=device)
    assert [set(result.ravel()) for result in results] == [{0, 9}, {0}]


@pytest.mark.parametrize("seed", range(12))
def test_fusion_never_changes_their_results(device, seed):
    def graph(fn, types, x):
        random = np.random.default_rng(seed)
        pad = {"out_of_bounds_policy": "pad", "crop_pos_x": fn.random.uniform(range=(0, 1))}
        choices = [
            lambda x: rotate_colours(x, weights=fn.random.uniform(range=(0.5, 1), shape=2)),
            lambda x: darken(x, amount=fn.random.uniform(range=(0, 30))),
            lambda x: ripple(x, fill_value=3, interp_type=int(random.integers(2))),
            lambda x: fn.flip(x, horizontal=fn.random.coin_flip(), vertical=1),
            lambda x: fn.crop(x, crop=random.integers(5, 25, 2), **pad),
            lambda x: fn.resize(x, size=random.integers(9, 25, 2), antialias=False),
            lambda x: fn.crop_mirror_normalize(
                x, dtype=types.UINT8, output_layout="".join(random.permutation([*"HWC"]))
            ),
        ]
        for choice in random.integers(len(choices), size=5):
            x = choices[choice](x)
        return fn.crop_mirror_normalize(x, pad_output=bool(seed % 2), output_layout="WHC")

    assert_close(run(graph, IMAGES, device=device), run(graph, IMAGES, fuse=False), 1 if device == "cpu" else 2)


def test_a_mixing_stage_under_a_view_of_its_channels(device):
    def graph(fn, types, x):
        swapped = extend.pixel_op(lambda r, g, b: (g, b, r))(x)
        return [fn.decoders.image(swapped, output_type=colour) for colour in (types.RGB, types.GRAY)]

    reversed_, grey = map(samples, build(graph, IMAGES, layout="HWC").run())
    assert_close(reversed_, [image[..., [0, 2, 1]] for image in IMAGES])
    assert_close(grey, [np.uint8(image @ [[0.299], [0.587], [0.114]] + 0.5) for image in reversed_], 1)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda x: darken(x, amonut=1), "did you mean 'amount'"),
        (lambda x: darken(x, amount="much"), "amount='much' is not a finite number"),
        (lambda x: darken(x, amount=(1, 2)), "amount has 2 values, and needs 1"),
        (lambda x: gain(x, factor=(1, 2)), "factor has 2 values, and the image has 3 channels"),
        (lambda x: gain(x, factor=fn.crop(x, crop=(2, 2))), r"factor has the shape \(2, 2, 3\)"),
        (lambda x: affine(x, matrix=[1, 2, 3]), "matrix has 3 values, and needs 6"),
        (lambda x: ripple(x, interp_type=types.INTERP_CUBIC), "INTERP_CUBIC is not INTERP_NN or INTERP_LINEAR"),
        (lambda x: darken(extend.pixel_op(lambda r, g, b: r)(x)), r"takes 3 channels \(r, g, b\), and the image has 1"),
        (lambda x: extend.pixel_op(lambda v, gamma: v)(x), r"takes 2 channels \(v, gamma\)"),
        (lambda x: extend.pixel_op(lambda v, *, gamma: v)(x), "'gamma' is required"),
        (lambda x: extend.pixel_op(lambda v: [v] * 5)(x), "the most is 4"),
        (lambda x: extend.pixel_op(lambda v, seed=1: v), "'seed', which headrace needs"),
        (lambda x: extend.coordinate_op(lambda x, y: x)(x), "must return two values"),
    ],
)
def test_errors(graph, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda _, __, x: graph(x), IMAGES)
