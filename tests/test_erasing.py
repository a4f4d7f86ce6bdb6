import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run, samples

IMAGES = [picture(20, 30), picture(13, 7, seed=1), picture(1, 1, seed=2)]
FORMS = [
    {},
    {"shape": (4, 5)},
    {"anchor": (2.7, -3), "shape": (5.6, 8), "fill_value": 9.8},
    {"anchor": (1, 2, 3, 4, 9, 9), "shape": (6, 6, 40, 2, -3, 2), "fill_value": (1, 2, 3)},
    {"anchor": (1, 5), "shape": (2, 1), "axis_names": "W", "axes": [0]},
    {"anchor": (0.1, 0.3), "shape": (0.6, 0.7), "axes": (1, 0), "normalized": True},
    {"anchor": (0.5, 0.5), "shape": (5, 3), "normalized_anchor": True, "centered_anchor": True},
    {"anchor": (1, 2), "shape": (0.4, 0.5), "axis_names": "CH", "normalized_shape": True},
]


def every_form(fn, _, images):
    return [fn.erase(images, **form) for form in FORMS]


def test_every_form_of_erase_matches_dali(device):
    assert_like_dali(every_form, IMAGES, layout="HWC", device=device)


def test_erase_matches_dali_on_planes_and_volumes():
    def graph(fn, _, data):
        return fn.erase(data, anchor=(1, 2, 3), shape=(2, 3, 4), fill_value=(0.5, -7)), fn.erase(
            data, anchor=[1], shape=[2], axis_names="H"
        )

    for layout in ("CDHW", "FHWC"):
        assert_like_dali(graph, [np.ones([2 if axis == "C" else 6 for axis in layout], np.float32)], layout=layout)


@pytest.mark.parametrize("counts", [(3, 0, 1), (70, 9, 0)])
def test_each_sample_has_its_own_regions(device, counts):
    random = np.random.default_rng(0)
    anchors, shapes = ([random.uniform(-1, top, (count, 2)).astype(np.float32) for count in counts] for top in (20, 5))
    graph = lambda fn, _, images, anchor, shape, fill: fn.erase(images, anchor=anchor, shape=shape, fill_value=fill)
    fills = list(np.float32([[1, 2, 3], [4, 5, 6], [7, 8, 9]]))
    assert_like_dali(graph, IMAGES, anchors, shapes, fills, layout="HWC", device=device)


def test_erase_fuses_and_its_plan_can_be_used_again(device):
    def graph(fn, _):
        images = fn.resize(fn.external_source(lambda: IMAGES, layout="HWC", device=device), size=(10, 12))
        return fn.flip(fn.crop(fn.erase(images, anchor=(2, 3), shape=(4, 5), fill_value=7), crop=(8, 8)))

    wanted = run(lambda fn, _, x: fn.resize(x, size=(10, 12)), IMAGES, layout="HWC", device=device)
    for image in wanted:
        image[2:6, 3:8] = 7
    pipe = build(graph, batch_size=3)
    for _ in range(2):
        assert_close(samples(pipe.run()[0]), [image[1:9, 9:1:-1] for image in wanted])
    assert pipe.explain().startswith("1 kernel ")


def boxes_of(images):
    """The top, left, height and width of the zeros in each plane that has some, which must be a box."""
    found = [np.argwhere(image == 0) for image in images]
    boxes = np.array([[*at.min(axis=0), *np.ptp(at, axis=0) + 1, len(at)] for at in found if len(at)])
    assert (boxes[:, 2] * boxes[:, 3] == boxes[:, 4]).all()
    return boxes


def test_random_erasing_draws_torchvisions_boxes():
    v2, stats = pytest.importorskip("torchvision.transforms.v2"), pytest.importorskip("scipy.stats")
    ranges, blank = {"scale": (0.05, 0.6), "ratio": (0.5, 4.0)}, np.ones((1500, 1, 20, 36), np.uint8)
    ours = run(lambda fn, _, x: fn.random_erasing(x, probability=0.7, **ranges), blank, layout="CHW")
    torch.manual_seed(0)
    theirs = map(v2.RandomErasing(0.7, **ranges), torch.from_numpy(blank))
    ours, theirs = (boxes_of(np.asarray(image)[0] for image in images) for images in (ours, theirs))
    assert abs(len(ours) - len(theirs)) < 75
    for got, wanted in zip(ours.T, theirs.T):
        assert stats.ks_2samp(got, wanted, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_random_fill_is_noise_in_the_same_box(device, dtype):
    def graph(fn, _, images):
        fills = ({"fill_value": 0}, {"fill_value": "random"}, {"fill_value": "random", "probability": 0})
        return [fn.random_erasing(images, **{"probability": 0.7, "scale": (0.2, 0.4), "seed": 3} | f) for f in fills]

    images = [np.full((30 + index, 40, 3), 77, dtype) for index in range(8)]
    zeroed, noisy, untouched = map(samples, build(graph, images, device=device).run())
    assert_close(untouched, images)
    assert all((image[box != 0] == 77).all() for image, box in zip(noisy, zeroed))
    draws = np.concatenate([image[box == 0] for image, box in zip(noisy, zeroed)])
    mean, spread = (0, 1) if dtype is np.float32 else (127.5, 73.9)
    np.testing.assert_allclose([draws.mean(), draws.std()], [mean, spread], atol=0.05 * spread)


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("erase", {"anchor": (1, 2), "shape": (1, 2, 3, 4)}, "anchor has 2 values and shape 4"),
        ("erase", {"shape": (1, 2, 3)}, "both need 2 for each region"),
        ("erase", {"axes": (0, 3)}, "of the input's 3"),
        ("erase", {"axis_names": "D"}, "not all in the layout"),
        ("erase", {"fill_value": (1, 2)}, "the image has 3 channels"),
        ("erase", {"normalized": True, "normalized_shape": False}, "cannot be given together"),
        ("random_erasing", {"scale": (0.5, 1.5)}, "within 0 to 1"),
        ("random_erasing", {"ratio": (2, 1)}, "lowest first"),
        ("random_erasing", {"fill_value": "noise"}, "one of 'random'"),
    ],
)
def test_bad_input_names_the_operator(name, arguments, cause):
    with pytest.raises(ArgumentError, match=f"{name}: .*{cause}"):
        run(lambda fn, _, data: getattr(fn, name)(data, **arguments), IMAGES, layout="HWC")
