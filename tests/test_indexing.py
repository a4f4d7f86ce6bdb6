import numpy as np
import pytest

from headrace.errors import ArgumentError
from headrace.pipeline.subscripts import newaxis
from tests.support import as_bytes, assert_close, assert_like_dali, build, picture, pillow, run

LARGE = [picture(19, 23), picture(24, 17, seed=1)]
SMALL = [picture(5, 4), picture(4, 6, seed=1)]
both_sizes = pytest.mark.parametrize("images", [SMALL, LARGE], ids=["small", "large"])


def steps(pipe):
    """The kinds of work that a batch takes."""
    return [kind for line in pipe.explain().splitlines() if (kind := line.split()[0]) in ("decode", "kernel")]


@both_sizes
def test_indices_and_slices_match_dali(images, device):
    def graph(fn, _, x, at):
        return x[1:, ::-1, 0], x[at:, : -at - 1 : 2], x[::at, -2], x[-1, at, 1], x[3:1]

    assert_like_dali(graph, images, np.int32([1, -2]), device=device, layout="HWC")


def test_every_slice_matches_numpy():
    bounds = [-9, -5, -2, 0, 1, 4, 5, 9]
    cases = np.array([(start, stop, step) for start in bounds for stop in bounds for step in (-7, -2, -1, 1, 3)])
    data = [np.arange(index % 6) for index in range(len(cases))]
    for pick in (lambda x, k: x[k[0] : k[1] : k[2]], lambda x, k: x[k[0] :: k[2]], lambda x, k: x[: k[1] : k[2]]):
        assert_close(run(lambda fn, _, x, k, pick=pick: pick(x, k), data, cases), list(map(pick, data, cases)))


@both_sizes
@pytest.mark.parametrize(
    "key", [np.s_[..., None], np.s_[None, 1, ..., None, ::-1], np.s_[..., np.int8(1)], np.s_[-(10**30) :: 10**30], ()]
)
def test_new_axes_and_ellipsis_match_numpy(images, key):
    got = run(lambda fn, _, x: fn.flip(x)[key], images)
    assert_close(got, [image[:, ::-1][key] for image in images])


def test_new_axes_can_be_named():
    outputs = build(lambda fn, _, x: (x[newaxis("F"), :, 0, newaxis("X")], x[newaxis]), LARGE, layout="HWC").run()
    assert [output.layout() for output in outputs] == ["FHXC", ""]


@both_sizes
def test_squeeze_expand_dims_and_shapes_match_dali(images, device):
    def graph(fn, types, x):
        return (
            fn.squeeze(x[:, :, 1:2], axis_names="C"),
            fn.squeeze(x[:1, :, :1], axes=[2, 0]),
            fn.squeeze(x[:0, :2], axes=1),
            fn.expand_dims(x, axes=[4, 0], new_axis_names="AB"),
            fn.expand_dims(fn.flip(x), axes=2),
            fn.shapes(x),
            x.shape(dtype=types.FLOAT),
            x[0, 0, 0].shape(),
        )

    assert_like_dali(graph, images, device=device, layout="HWC")


def test_numbers_for_arguments_cost_no_kernel_and_no_decoding(jpegs):
    def graph(fn, types, files):
        shape = fn.decoders.image(files).shape(dtype=types.INT32)
        pair = fn.squeeze(fn.stack(shape[1] * 1, shape[0])[None], axes=0)
        return fn.cat(pair, fn.ones(shape=1), fn.one_hot(shape[-1], num_classes=4, dtype=types.INT32)[::-1])

    pipe = build(graph, as_bytes(jpegs[:2]))
    assert pipe.run()[0].as_array().tolist() == [[*pillow(file).shape[1::-1], 1, 1, 0, 0, 0] for file in jpegs[:2]]
    assert not steps(pipe)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, x: x[4], "subscript: the index 4 is out of range for an axis of length 4, in sample 1"),
        (lambda fn, x: x[0, 0, 0, :], "subscript: there are 4 indices for samples with 3 axes"),
        (lambda fn, x: x[::0], "subscript: a slice's step must not be 0"),
        (lambda fn, x: x[x.shape()[:2]], "subscript: index 0 has 2 values"),
        (lambda fn, x: x[x.shape()[0] / 2], "subscript: index 0 is 2.5, which is not a whole number"),
        (lambda fn, x: x[newaxis("F")], "subscript: .* only if the input has a layout"),
        (lambda fn, x: x[newaxis("F"), None], "must name all of its new axes or none"),
        (lambda fn, x: fn.squeeze(x, axes=0), r"squeeze: the axes \[0\] of shape \(5, 4, 3\) must have length 1"),
        (lambda fn, x: fn.squeeze(x, axis_names="C"), "squeeze: axis_names='C' are not all in the layout"),
        (lambda fn, x: fn.expand_dims(x, axes=[1, 1]), "expand_dims: .* must be different axes"),
        (lambda fn, x: fn.expand_dims(x, axes=4), "expand_dims: .* of a result that has 4"),
    ],
)
def test_errors_name_the_operator(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(lambda fn, _, x: graph(fn, x), SMALL)


@pytest.mark.parametrize("key", [1.0, "H", [0, 1], np.s_[0.5:]])
def test_other_indices_are_refused(key):
    with pytest.raises(TypeError, match="must be an integer or a node"):
        build(lambda fn, _, x: x[key], SMALL)
