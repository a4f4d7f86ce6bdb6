import itertools
import operator

import numpy as np
import pytest

import headrace
from headrace import math, types
from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run, samples

dali = pytest.importorskip("nvidia.dali")
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
KINDS = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
PAIRS = list(itertools.product(KINDS, KINDS))
IMAGES = [picture(5, 7), picture(6, 4, seed=1)]


def numbers(kind, seed, low=-250):
    values = np.random.default_rng(seed).uniform(low, 250, (2, 40)).astype(kind if "float" in kind else np.int64)
    values = values > 0 if kind == "bool" and seed == 0 else values.astype(kind)
    return np.where(values == 0, np.ones_like(values), values) if seed else values


def functions(fn):
    return (headrace if fn is headrace.fn else dali).math


def assert_same(graph, *batches, device="cpu", rtol=0, **settings):
    ours = build(graph, *batches, device=device, **settings).run()
    theirs = build(graph, *batches, library=dali, device_id=None, **settings).run()
    for place, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
        for one, other in zip(samples(got), samples(wanted)):
            assert (one.dtype, one.shape, got.layout()) == (other.dtype, other.shape, wanted.layout()), place
            if one.dtype.kind == "f":
                np.testing.assert_allclose(one, other, rtol=rtol or 1e-6, atol=1e-7, err_msg=f"output {place}")
            else:
                np.testing.assert_array_equal(one, other, f"output {place}")


@pytest.mark.parametrize("left", KINDS)
def test_every_pair_of_types_is_promoted_as_in_dali(left):
    def graph(fn, _, x, *others):
        return [x * other for other in others]

    assert_same(graph, numbers(left, 0), *(numbers(right, 1) for right in KINDS))


@pytest.mark.parametrize(("left", "right"), PAIRS[1::11] + PAIRS[7::17] + [("uint8", "uint8"), ("int8", "uint64")])
def test_binary_operators(device, left, right):
    def graph(fn, _, x, y):
        names = ["add", "sub", "truediv", "floordiv", "mod", "lt", "ge", "eq"]
        names += [] if "float" in left + right else ["and_", "or_", "xor"]
        return [*(getattr(operator, name)(x, y) for name in names), functions(fn).min(x, y), functions(fn).max(x, y)]

    # DALI takes a negative integer to be less than any float.
    low = [1 if "float" in own and "float" not in other else -250 for own, other in ((left, right), (right, left))]
    assert_same(graph, numbers(left, 0, low[0]), numbers(right, 1, low[1]), device=device)


def test_negative_integers_compare_rightly_with_floats():
    assert run(lambda _, __, x: x < -4.5, np.int32([[-5, -3]]))[0].tolist() == [True, False]


@pytest.mark.parametrize("kind", ["uint8", "int16", "int32", "uint64"])
def test_integer_powers_shifts_and_unary_operators(device, kind):
    def graph(fn, _, x, y):
        return x**y, x**3, x << y, x >> y, -x, +x, ~x, abs(x), functions(fn).clamp(x, y, 99), ~(x > 9) | (x != y)

    assert_same(graph, numbers(kind, 0), numbers(kind, 1, low=1) % 7, device=device)


@pytest.mark.parametrize("kind", ["uint8", "float32", "float64"])
def test_math_functions(device, kind):
    names = (
        "sqrt rsqrt cbrt exp log log2 log10 fabs floor ceil sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
    )

    def graph(fn, _, x):
        own = functions(fn)
        return [*(getattr(own, name)(x) for name in names.split()), own.fpow(x, 2.5), own.atan2(x, -0.3), 1.5**x]

    values = np.concatenate([np.linspace(-1, 1, 40), np.geomspace(1e-6, 80, 41), -np.geomspace(1e-3, 80, 9)])
    assert_same(
        graph, [np.abs(values).astype(kind) + 1 if kind == "uint8" else values.astype(kind)], device=device, rtol=1e-5
    )


def test_constants_and_broadcasting(device):
    def graph(fn, types, x, scalar, row):
        planar = fn.transpose(x, perm=[2, 0, 1])
        return [
            x + 100,
            200 - x,
            x + types.Constant(100, types.UINT8),
            x * types.Constant(3).int16() / 2.0,
            x * np.uint8(3) + True,
            x - np.float64([1.5, 2, 3]),
            x * scalar + [1, 2, 3],
            x * (scalar * 2 - 1),
            planar - np.int64([1, 2, 3]).reshape(3, 1, 1),
            x * row,
            fn.reductions.max(x, axes=2, keep_dims=True) - fn.reductions.min(x, axes=(0, 1)),
            types.Constant(7, shape=(2, 1)) * scalar * np.arange(6),
        ]

    rows = [np.arange(image.shape[1], dtype=np.int16)[:, None] for image in IMAGES]
    assert_same(graph, IMAGES, np.float32([0.5, 3]), rows, layout="HWC", device=device)


def test_constants_as_outputs():
    def graph(_, types):
        shaped = types.Constant([1, 2, 3, 4], shape=[2, 2], layout="HW", dtype=types.UINT8)
        return 5, 2.5, True, np.int64([1, 2]), np.int32([]), np.eye(2), shaped, types.Constant(3, types.FLOAT)

    assert_like_dali(graph)
    assert run(lambda *_: [np.array([2**40])])[0] == 2**40 == run(lambda *_: types.Constant(2**40))[0]


def test_sixteen_bit_floats_and_an_array_on_the_left(device):
    halves = np.float16([[1.5, -2.25]])
    assert_close(run(lambda _, __, x: np.int32([2, 4]) * x + x, halves, device=device), np.float16([[4.5, -11.25]]))
    assert_close(run(lambda _, __, x: x * 0.1, halves, device=device), halves.astype(np.float32) * np.float32(0.1))


def test_an_expression_is_one_kernel(device):
    def graph(fn, types, x, y):
        gain = fn.random.uniform(range=(0.5, 2))
        return fn.cast(math.clamp(math.sqrt(x * gain + y) * [1, 2, 3] - (x > 9), 0, 255), dtype=types.UINT8)

    assert build(graph, IMAGES, IMAGES, device=device).explain().startswith("1 kernel for")


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda x: (x > 1) + (x > 2), r"operator \+: it cannot take booleans"),
        (lambda x: (x / 2) & 1, "operator &: it takes integers"),
        (lambda x: x + [1, 2], r"operator \+: the shapes \(5, 7, 3\) and \(2,\) do not broadcast, in sample 0"),  # noqa: RUF005
        (lambda x: math.max(x, headrace.fn.reshape(x, layout="CHW")), "math.max: the layouts 'CHW' and 'HWC'"),
    ],
)
def test_errors(graph, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda _, __, x: graph(x), IMAGES, layout="HWC")


def test_nodes_stay_hashable_and_refuse_other_operands():
    node = types.Constant([1])
    assert isinstance(node, headrace.data_node.DataNode) and {node: 1}[node] == 1
    with pytest.raises(TypeError, match="numbers"):
        node + "text"
