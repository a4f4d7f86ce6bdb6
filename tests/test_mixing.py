import numpy as np
import pytest
from scipy import stats

from headrace.errors import ArgumentError
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice
from tests.support import INTERPRETED, assert_close, assert_like_dali, build, picture, run
from tests.test_indexing import LARGE, steps

IMAGES = np.stack([picture(11, 14, seed=seed) for seed in range(5)])
LABELS = np.arange(5)


def mixed(name, images=IMAGES, labels=LABELS, device="cpu", layout=None, **arguments):
    graph = lambda fn, _, x, y: getattr(fn, name)(x, y, **arguments)
    return [batch.as_cpu().as_array() for batch in build(graph, images, labels, device=device, layout=layout).run()]


def drawn(name, count=3000, **arguments):
    """Of black and white images in turn: how much of each pixel, and of each label, is the other sample's."""
    labels = np.arange(count) % 2
    images, soft = mixed(name, np.float32(labels).repeat(256).reshape(-1, 16, 16), labels, num_classes=2, **arguments)
    return np.abs(images - labels[:, None, None]), soft[np.arange(count), 1 - labels]


def test_permute_batch_matches_dali(device):
    def graph(fn, _, x, order):
        return fn.permute_batch(fn.flip(x), indices=order), fn.flip(fn.permute_batch(x, indices=[2, 2, 0]))

    assert_like_dali(graph, [*LARGE, IMAGES[0]], np.int32([1, 2, 0]), device=device, layout="HWC")


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize("moves", [False, True])
def test_batch_permutation_reaches_every_allowed_place(repeats, moves):
    graph = lambda fn, _: fn.batch_permutation(allow_repetitions=repeats, no_fixed_points=moves)
    pipe = build(graph)
    orders = np.array([pipe.run()[0].as_array() for _ in range(60)])
    assert orders.dtype == np.int32 and (np.sort(orders) == range(4)).all() != repeats
    assert [set(column) for column in orders.T.tolist()] == [{0, 1, 2, 3} - {i if moves else -1} for i in range(4)]
    assert run(graph, batch_size=1) == [0]


def test_mixup_blends_images_as_it_does_labels(device):
    images, soft = mixed("mixup", device=device, num_classes=5)
    assert (images.dtype, soft.dtype) == (np.uint8, np.float32)
    assert np.array_equal(soft > 0, np.eye(5) + np.roll(np.eye(5), 1, 0))
    assert_close(soft.sum(axis=1), np.ones(5, np.float32), 1e-6)
    assert np.abs(images - np.tensordot(soft, IMAGES, 1)).max() < 0.501


@pytest.mark.parametrize("layout", ["HWC", "CHW"])
def test_cutmix_weighs_labels_by_the_clipped_box(device, layout):
    given = np.int16(IMAGES if layout == "HWC" else IMAGES.transpose(0, 3, 1, 2)) + np.int16(300 * LABELS).reshape(
        -1, 1, 1, 1
    )
    images, soft = mixed("cutmix", given, device=device, layout=layout, num_classes=5)
    boxes = (images != given).any(axis=1 + layout.index("C"), keepdims=True)
    assert_close(images, np.where(boxes, np.roll(given, 1, 0), given))
    boxes = boxes.reshape(5, 11, 14)
    assert boxes.any() and np.array_equal(boxes, boxes.any(1, keepdims=True) & boxes.any(2, keepdims=True))
    assert_close(soft[LABELS, LABELS - 1], np.float32(boxes.mean(axis=(1, 2))), 1e-6)


def test_the_draws_follow_torchvisions():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    torch = pytest.importorskip("torch")
    assert stats.kstest(drawn("mixup", alpha=2)[1], stats.beta(2, 2).cdf).pvalue > 1e-3
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        peer, batch = v2.CutMix(alpha=0.7), [torch.zeros(2, 1, 16, 16)]
        theirs = [1 - peer.make_params(batch)["lam_adjusted"] for _ in range(1000)]
    assert stats.ks_2samp(drawn("cutmix", alpha=0.7)[1], theirs).pvalue > 1e-3


def test_probabilities_choose_between_blends_boxes_and_nothing():
    pixels, shares = drawn("mixup", alpha=20, cutmix_alpha=20, switch_probability=0.25, probability=0.8)
    assert_close(pixels.mean(axis=(1, 2)), np.float64(shares), 1e-6)
    is_cut = pixels.max(axis=(1, 2)) == 1
    assert abs(is_cut.mean() - 0.2) < 0.03 and abs((shares == 0).mean() - 0.2) < 0.03
    assert set(np.unique(pixels[is_cut])) == {0, 1} and not np.ptp(pixels[~is_cut], axis=(1, 2)).any()
    assert_close(drawn("mixup", 8, alpha=0, cutmix_alpha=2), drawn("cutmix", 8, alpha=2))


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_draws_belong_to_samples_or_to_the_batch(name):
    assert_close(drawn(name, 4)[1], drawn(name, 10)[1][:4])
    assert len(set(drawn(name, 10)[1])) > 5 and len(set(drawn(name, 10, mode="batch")[1])) == 1


def test_soft_labels_and_class_numbers_are_smoothed_alike(device):
    given = {"device": device, "cutmix_alpha": 1, "label_smoothing": 0.1}
    wanted = mixed("mixup", num_classes=5, cutmix_alpha=1)[1] * np.float32(0.9) + np.float32(0.02)
    assert_close(mixed("mixup", labels=np.float32(LABELS[:, None]), num_classes=5, **given)[1], wanted, 1e-6)
    assert_close(mixed("mixup", labels=np.eye(5, dtype=np.uint8), **given)[1], wanted, 1e-6)


@pytest.mark.parametrize("name", ["mixup", "cutmix"])
def test_a_batch_of_one_is_left_alone(name):
    assert_close(mixed(name, IMAGES[:1], np.array([2]), num_classes=3), [IMAGES[:1], np.float32([[0, 0, 1]])])


def test_the_input_is_computed_once_and_the_mix_fuses_with_what_follows(database):
    def graph(fn, _):
        files, labels = fn.readers.caffe(path=database)
        images = fn.random_resized_crop(fn.decoders.image(files), size=24)
        images, soft = fn.mixup(images, labels, num_classes=10, cutmix_alpha=1)
        return fn.crop_mirror_normalize(images, mean=[1, 2, 3], mirror=fn.random.coin_flip()), soft

    assert steps(build(graph)) == ["decode", "kernel", "kernel"]
    assert_close(run(graph), run(graph, fuse=False))


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, x, y: fn.mixup(x, y), "mixup: the labels are single numbers, so num_classes must be given"),
        (lambda fn, x, y: fn.mixup(x, y, num_classes=4), "mixup: the label 4 is not a class number .* sample 4"),
        (lambda fn, x, y: fn.mixup(x, x[0, 0], num_classes=5), r"mixup: a label of shape \(3,\) is neither"),
        (lambda fn, x, y: fn.mixup(x[y:], y, num_classes=5), "mixup: images of the shapes .* cannot be mixed"),
        (lambda fn, x, y: fn.mixup(x, y, num_classes=5, alpha=-1), "mixup: an alpha of -1.0 is negative"),
        (lambda fn, x, y: fn.cutmix(x, y, num_classes=5, probability=2), "cutmix: .* must be from 0 to 1"),
        (lambda fn, x, y: fn.cutmix(x[0, 0], y, num_classes=5), "cutmix: the input must be images"),
        (lambda fn, x, y: fn.permute_batch(x, indices=y + 1), "permute_batch: indices has 5, and the batch has 5"),
        (lambda fn, x, y: fn.permute_batch(x, indices=[0, 1]), "permute_batch: .* must be 5 places"),
    ],
)
def test_errors_name_the_operator(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(lambda fn, _, x, y: graph(fn, x, y), IMAGES, LABELS)


@pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")
def test_joining_pasting_and_mixing_compile_without_spills(monkeypatch):
    from headrace.kernels import offline

    def graph(fn, _, x, y):
        both, _ = fn.mixup(x, y, num_classes=5, cutmix_alpha=1)
        return fn.multi_paste(x, in_ids=[1]), fn.cat(*[x] * 8), both, fn.one_hot(x, num_classes=3)

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    with offline.compiling_for(90) as kernels:
        build(graph, IMAGES, LABELS, device="gpu", layout="HWC").run()
    usages = list(map(offline.usage, set(kernels)))
    assert len(usages) >= 4 and all((usage.spills, usage.stack) == (0, 0) for usage in usages)
