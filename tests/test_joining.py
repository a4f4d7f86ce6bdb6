import numpy as np
import pytest

from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run
from tests.test_indexing import LARGE, SMALL, both_sizes, steps


@both_sizes
def test_cat_and_stack_match_dali(images, device):
    def graph(fn, _, x):
        y = fn.flip(x) if images is LARGE else x[::-1]
        return (
            fn.cat(x, y[:3], x[:0], y),
            fn.cat(x[:, 1:], y, axis_name="W"),
            fn.cat(x, y[:, :, :1], axis=-1),
            fn.cat(x, y, axis=2),
            fn.stack(x, y, x, axis_name="F"),
            fn.stack(x, y, axis=-1),
        )

    assert_like_dali(graph, images, device=device, layout="HWC")


def test_joins_of_many_and_of_computed_inputs_match_dali():
    def graph(fn, types, x):
        sized = [fn.resize(x[top:], size=(12, 14), dtype=types.FLOAT) for top in range(3)]
        planes = fn.stack(x[:, :, 2], x[:, :, 0], axis=2, axis_name="C")
        normalized = fn.crop_mirror_normalize(fn.cat(x, planes, axis=2), crop=(9, 9), mirror=1, mean=[1, 2, 3, 4, 5])
        return fn.cat(*(x[top:] for top in range(17))), fn.stack(*sized), fn.cat(x * 2, x + 1, axis=1), normalized

    assert_like_dali(graph, LARGE, layout="HWC", tolerance=0.05)


def test_cat_leaves_out_empty_samples_of_other_shapes(device):
    boxes = [np.float32(picture(count, 4, seed=count)[..., 0]) for count in (3, 0, 300)]
    nothing = [np.zeros(shape, np.float32) for shape in ((0, 0), (0, 4), (2, 0))]
    got = run(lambda fn, _, a, b: fn.cat(a + 1, b, a), nothing, boxes, device=device)
    assert_close(got, boxes)


def test_a_join_of_images_is_one_kernel():
    for join in ("cat", "stack"):
        pipe = build(lambda fn, _, x, join=join: getattr(fn, join)(x, fn.flip(x), x) * 0.5, LARGE)
        assert steps(pipe) == ["kernel"]


@both_sizes
def test_one_hot_matches_dali(images, device):
    def graph(fn, types, masks, labels):
        return (
            fn.one_hot(masks, num_classes=3),
            fn.one_hot(masks, num_classes=5, axis=0, axis_name="C", dtype=types.INT16, on_value=2.7, off_value=-1.6),
            fn.one_hot(masks * 0.9 - 0.5, num_classes=2, axis=1, dtype=types.UINT8),
            fn.one_hot(labels, num_classes=7, axis_name="C", off_value=0.1),
            fn.one_hot(labels, num_classes=9, axis=-1),
            fn.one_hot(masks[0, :1], num_classes=300),
        )

    masks = [image[..., 0] % 5 for image in images]
    assert_like_dali(graph, masks, np.int64([[1], [7]]), device=device, layout="HW")


@both_sizes
def test_constants_match_dali(images, device):
    def graph(fn, types, x, numbers):
        return (
            fn.constant(idata=3),
            fn.constant(fdata=[3.5, 2.5, -1, 300], dtype=types.UINT8, shape=(2, 2), layout="AB"),
            fn.constant(fdata=0.5, shape=[]),
            fn.full(numbers, shape=x.shape(dtype=types.INT32), layout="XYZ"),
            fn.full_like(x, numbers),
            fn.zeros(),
            fn.ones(shape=(20, 30), dtype=types.FLOAT16),
            fn.zeros_like(x),
            fn.ones_like(x, dtype=types.FLOAT),
            fn.cast_like(x, numbers),
            fn.copy(x),
        )

    assert_like_dali(graph, images, np.float32([[1, 2, 3], [4, 5, 6]]), device=device, layout="HWC")


def test_a_reused_plan_does_not_keep_small_inputs():
    batches = [np.int32([[index, 2]]) for index in range(5)]

    def graph(fn, _):
        x = fn.external_source(batches)
        return fn.cat(x[:1], x) + x[0]

    pipe = build(graph, batch_size=1)
    assert_close([pipe.run()[0].as_array()[0] for _ in batches], [np.int32([2 * i, 2 * i, 2 + i]) for i in range(5)])


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, x: fn.cat(), "cat: it needs at least one input"),
        (lambda fn, x: fn.cat(x, x[:, 1:]), r"cat: the shapes \(5, 4, 3\), \(5, 3, 3\) do not match"),
        (lambda fn, x: fn.cat(x, x * 1.0), "cat: input 1 is float32 with 3 axes, and input 0 is uint8"),
        (lambda fn, x: fn.cat(x, x, axis=3), "cat: axis=3 is out of range"),
        (lambda fn, x: fn.cat(x, x, axis_name="C"), "cat: axis_name='C' is not an axis of the layout ''"),
        (lambda fn, x: fn.cat(x, x.gpu()), "cat: an input is on the GPU and the first is not"),
        (lambda fn, x: fn.stack(x, x[0]), "stack: input 1 is uint8 with 2 axes"),
        (lambda fn, x: fn.stack(x, x[1:]), "stack: the shapes .* do not match"),
        (lambda fn, x: fn.one_hot(x), "one_hot: num_classes=0 must be given"),
        (lambda fn, x: fn.one_hot(x, num_classes=2**30), "one_hot: .* is over the limit"),
        (lambda fn, x: fn.full(x, shape=(5, 4, 3)), r"full: a fill_value of shape \(4, 6, 3\) does not broadcast"),
        (lambda fn, x: fn.zeros(shape=2, layout="HW"), "zeros: the layout 'HW' does not suit"),
        (lambda fn, x: fn.constant(idata=[1, 2], shape=3), "constant: a constant of 2 values cannot have the shape"),
    ],
)
def test_errors_name_the_operator(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(lambda fn, _, x: graph(fn, x), SMALL)
