import numpy as np
import pytest

from headrace import types
from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run, samples

IMAGES = [picture(9, 21), picture(14, 5, seed=1), picture(1, 1, seed=2)]
CLIPS = [np.stack([picture(5, 6, seed=seed + frame) for frame in range(count)]) for seed, count in enumerate((3, 1, 2))]
FACTORS = [np.float32(factor) for factor in (0.4, 1.0, 1.7)]


def every_adjustment(fn, _, images, factor):
    return [
        fn.brightness_contrast(images, brightness=factor, brightness_shift=-0.1, contrast=1.3),
        fn.brightness(images, brightness=1.2, brightness_shift=factor),
        fn.contrast(images, contrast=factor, contrast_center=factor),
        fn.color_twist(images, hue=-400, saturation=factor, brightness=1.1, contrast=factor),
        fn.hsv(images, hue=factor, saturation=0.3, value=factor),
        fn.hue(images, hue=77),
        fn.saturation(images, saturation=factor),
    ]


def test_adjustments_match_dali(device):
    assert_like_dali(every_adjustment, IMAGES, FACTORS, device=device, tolerance=1)


@pytest.mark.parametrize("dtype", [np.int16, np.float32])
def test_adjustments_of_other_types_match_dali(dtype):
    def graph(fn, types, images, factor):
        return [
            fn.brightness_contrast(images, brightness_shift=0.1, contrast=factor, dtype=types.FLOAT),
            fn.color_twist(images, hue=30, contrast=factor, dtype=types.FLOAT),
        ]

    images = [image.astype(dtype) for image in IMAGES]
    assert_like_dali(graph, images, FACTORS, tolerance=0.01)
    assert_like_dali(lambda fn, _, x: fn.hsv(x, value=1.2), images, tolerance=1)


def test_the_brightness_shift_is_a_share_of_the_output_range():
    graph = lambda fn, types, images: fn.brightness(images, brightness_shift=0.25, dtype=types.INT16)
    assert_like_dali(graph, IMAGES, tolerance=1)


@pytest.mark.parametrize("layout", ["FHWC", "DHWC"])
def test_sequences_and_volumes_match_dali(layout):
    assert_like_dali(every_adjustment, CLIPS, FACTORS, layout=layout, tolerance=1)


def test_an_argument_can_have_a_value_for_each_frame(device):
    def graph(fn, _, clips, factors):
        factors = fn.reshape(factors, layout="F")
        return fn.contrast(clips, contrast=factors), fn.color_twist(clips, hue=20, saturation=factors)

    factors = [np.float32([0.2, 1.9, 0.7]), np.float32([1.4]), np.float32([0.5])]
    assert_like_dali(graph, CLIPS, factors, layout="FHWC", device=device, tolerance=1)
    with pytest.raises(ArgumentError, match="contrast has 3 frames, and needs 2"):
        run(graph, CLIPS, factors[::-1], layout="FHWC")


def test_planar_and_empty_images_are_adjusted_too():
    graph = lambda fn, _, images: fn.color_twist(images, hue=50, contrast=1.2)
    images = [*IMAGES, np.zeros((0, 4, 3), np.uint8)]
    planar = run(graph, [image.transpose(2, 0, 1).copy() for image in images], layout="CHW")
    assert_close([image.transpose(1, 2, 0) for image in planar], run(graph, images))


@pytest.mark.parametrize("source", ["RGB", "BGR", "GRAY", "YCbCr"])
def test_colour_spaces_match_dali(device, source):
    def graph(fn, types, images):
        targets = [getattr(types, name) for name in ("RGB", "BGR", "GRAY", "YCbCr") if name != source]
        return [fn.color_space_conversion(images, image_type=getattr(types, source), output_type=to) for to in targets]

    images = [image[..., :1].copy() if source == "GRAY" else image for image in CLIPS]
    assert_like_dali(graph, images, device=device, tolerance=1)


def test_grey_is_copied_exactly_to_three_channels():
    levels = np.arange(256, dtype=np.uint8).reshape(16, 16, 1)
    graph = lambda fn, types, x: fn.color_space_conversion(x, image_type=types.GRAY, output_type=types.RGB)
    assert_close(run(graph, [levels]), [levels.repeat(3, axis=2)])


def test_colour_operators_fuse_with_their_neighbours(device):
    def graph(fn, types, images):
        images = fn.color_space_conversion(fn.resize(images, size=(8, 8)), image_type=types.BGR, output_type=types.RGB)
        images = fn.brightness_contrast(fn.hsv(images, hue=40), contrast=1.2)
        images = fn.lookup_table(images, keys=range(256), values=range(255, -1, -1), dtype=types.UINT8)
        return fn.crop_mirror_normalize(images, crop=(6, 6), mirror=1)

    pipe = build(graph, IMAGES, device=device, layout="HWC")
    assert_close(samples(pipe.run()[0]), run(graph, IMAGES, layout="HWC", fuse=False), tolerance=2 * (device == "gpu"))
    assert pipe.explain().startswith("1 kernel ")


@pytest.mark.parametrize(
    ("name", "arguments", "sample", "layout", "cause"),
    [
        ("brightness", {}, np.zeros(5, np.uint8), None, "must be images"),
        ("contrast", {}, np.zeros((2, 2, 3), bool), None, "not on bool"),
        ("hue", {}, np.zeros((2, 3), np.uint8), "HW", "must have C"),
        ("hsv", {}, np.zeros((2, 2, 4), np.uint8), "HWC", "has 4 channels, and must have 3"),
        ("saturation", {}, np.zeros((2, 2, 3), np.uint8), "ABC", "must have H and W"),
        ("color_space_conversion", {"image_type": types.GRAY}, IMAGES[0], None, "has 3 channels, and must have 1"),
        ("color_space_conversion", {"image_type": types.BGR}, np.zeros((2, 2, 3), np.float32), None, "must be uint8"),
        ("color_space_conversion", {"image_type": types.ANY_DATA}, IMAGES[0], None, "not ANY_DATA"),
    ],
)
def test_bad_input_names_the_operator(name, arguments, sample, layout, cause):
    arguments = arguments and arguments | {"output_type": types.RGB}
    with pytest.raises(ArgumentError, match=f"{name}: .*{cause}"):
        run(lambda fn, _, data: getattr(fn, name)(data, **arguments), [sample], layout=layout)
