"""The language of stages: its types and functions, its branches, and its errors."""

import functools
import math
import random as python_random
import re
import types as python_types

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from triton.language import sin
from triton.language.extra import libdevice

from headrace import extend, types
from headrace.errors import ArgumentError
from headrace.kernels import gpu, native
from tests.support import assert_close, build, picture, run

IMAGES = [picture(5, 7), picture(6, 4, seed=1)]
GAIN, BIAS = 2.0, tl.constexpr(3)
SPECIAL = [0.0, 1.0, -1.0, 2.0, 0.5, np.inf, -np.inf, np.nan, 1e-42, 3e38]


def apply(function, *batches, device="cpu", **arguments):
    operator = extend.pixel_op(function, dtype=types.FLOAT)
    return run(
        lambda _, __, x, *others: operator(x, **arguments, **dict(zip(["other"], others))), *batches, device=device
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "reference", "reach"),
    [
        (lambda v: tl.sin(v), np.sin, 1e6),
        (lambda v: tl.cos(v), np.cos, 50),
        (lambda v: libdevice.tan(v), np.tan, 1.5),
        (lambda v: tl.exp(v), np.exp, 110),
        (lambda v: tl.math.exp2(v), np.exp2, 160),
        (lambda v: tl.log(v), np.log, 1e4),
        (lambda v: tl.log2(v), np.log2, 3),
        (lambda v: tl.sqrt(v), np.sqrt, 1e4),
        (lambda v: tl.rsqrt(v), lambda v: 1 / np.sqrt(v), 10),
        (lambda v: tl.sigmoid(v), lambda v: 1 / (1 + np.exp(-v)), 20),
        (lambda v: libdevice.tanh(v), np.tanh, 4),
        (lambda v: libdevice.atan(v), np.arctan, 9),
        (lambda v: libdevice.atan2(1.5, v), lambda v: np.arctan2(1.5, v), 9),
        (lambda v: libdevice.pow(v, 0.45), lambda v: np.abs(v) ** 0.45 * np.where(v < 0, np.nan, 1), 255),
        (lambda v: v**-3.0, lambda v: v**-3.0, 9),
        (lambda v: v**3, lambda v: v**3, 9),
        (lambda v: v % 0.75, lambda v: np.fmod(v, 0.75), 500),
        (lambda v: v // 8, lambda v: np.floor(v / 8), 500),
        (lambda v: max(v, 1, -v), lambda v: np.fmax(np.abs(v), 1), 3),
        (lambda v: round(v), lambda v: np.trunc(v + np.copysign(0.5, v)), 3),
        (lambda v: tl.clamp(tl.ceil(v), -2, 3), lambda v: np.fmin(np.fmax(np.ceil(v), -2), 3), 5),
    ],
)
def test_functions_are_accurate(device, function, reference, reach):
    values = np.float32([*np.random.default_rng(0).uniform(-reach, reach, 2000), *SPECIAL[:-1]])
    wanted = reference(values.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(apply(function, [values], device=device)[0], wanted, rtol=3e-6, atol=2e-7)


@triton.jit
def _mixed_types(v):
    whole = v.to(tl.int32) - 100
    narrow = v.to(tl.uint8) * 3 + 200
    bits = ((whole // 7) ^ (whole % 5)) << 2 | (~whole >> 3) & 6
    wide = (v.to(tl.uint32) * 0x9E3779B9 >> 27).to(tl.int64) - narrow
    return tl.where((v > 90) & (whole != 3), bits + wide, narrow / 4) + (v < 50) * 2 + tl.minimum(whole, narrow)


@triton.jit
def _whole_kernel(source, out):
    at = tl.arange(0, 256)
    tl.store(out + at, _mixed_types(tl.load(source + at)))


@pytest.mark.gpu
def test_types_follow_tritons_own_rules():
    source = torch.arange(256.0, device="cuda" if torch.cuda.is_available() else "cpu")
    gpu.start(_whole_kernel, 1, source, wanted := torch.empty_like(source))
    for device in ("cpu", "gpu"):
        assert_close(apply(_mixed_types, [source.cpu()], device=device), [wanted.cpu().numpy()])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_dividing_an_integer_by_zero_does_not_stop_the_process(device):
    def divide(v):
        lowest = tl.full(v.shape, -(2**31), tl.int32)
        return lowest // v.to(tl.int32) + 7 % v.to(tl.int32)

    assert apply(divide, [np.float32([0, -1, 4])], device=device)[0].tolist() == [-(2**31), -(2**31), -(2**29)]


def test_branches_on_a_parameter_go_each_samples_way(device):
    def choose(v, other=0):
        if other > 1 and not other == 3:  # noqa: SIM201
            return v * 2
        elif other:
            v += 1
        return v if other != 1 else -v

    values = [np.float32([10])] * 4
    results = apply(choose, values, np.int32([0, 1, 2, 3]), device=device)
    assert np.ravel(results).tolist() == [10, -11, 20, 11]


@triton.jit
def _jit_helper(v, FACTOR: tl.constexpr = 2):
    return v * FACTOR + BIAS


def _plain_helper(v):
    return sum(triton.language.maximum(v, floor) for floor in (0.0, 0.0)) / 2


def test_helpers_constants_and_closures():
    offset, library = 4, python_types.ModuleType("library")
    library.helper, library.WEIGHTS = _jit_helper, np.array([0.5, 0.25])
    halve = extend.pixel_op(lambda v: v / 2)

    def function(v, mode="double", finish=None, repeats: tl.constexpr = 1):
        import triton.language as local

        for _ in tl.static_range(repeats):
            v = library.helper(_plain_helper(v) * GAIN) if mode == "double" else v
        return finish(halve(v) * library.WEIGHTS[0] + offset + local.floor(sin(v * 0 + math.pi / 2)))

    finish = functools.partial(_jit_helper, FACTOR=1)
    wanted = [((image * 4.0 + 3) * 4 + 3).astype(np.float32) / 4 + 8 for image in IMAGES]
    assert_close(apply(function, IMAGES, finish=finish, repeats=2), wanted)


def test_a_constant_is_read_when_the_operator_is_called_and_an_edit_recompiles(monkeypatch):
    scale, pipes = extend.pixel_op(lambda v: v * GAIN, dtype=types.FLOAT), []
    for gain in (5.0, 7.0, 5.0):
        monkeypatch.setitem(globals(), "GAIN", gain)
        pipes.append(build(lambda _, __, x: scale(x), [np.float32([1])]))
    before = native._compiled.cache_info().currsize
    assert [pipe.run()[0].at(0)[0] for pipe in pipes] == [5, 7, 5]
    assert native._compiled.cache_info().currsize == before + 2


def test_an_operator_needs_no_source_text(device):
    exec("def invert(v):\n    return 255 - v", names := {})
    assert_close(apply(names["invert"], IMAGES, device=device), [np.float32(255 - image) for image in IMAGES])


GENERATOR = np.random.default_rng()


def _bad_helper(v):
    return tl.sum(v)  # fault: tl.sum cannot run


def _branches_on_a_pixel(v):
    if v > 128:  # fault: tl.where
        v = 255
    return v


def _loops_on_a_parameter(v, times=2):
    for _ in range(times):  # fault: tl.constexpr
        v += 1
    return v


def _loops_while(v, times=2):
    while times > 0:  # fault: tl.constexpr
        v, times = v + 1, times - 1
    return v


def _never_ends(v, times=2):
    while times > 0:  # fault: never ends
        v += 1
    return v


FAULTS = [
    lambda v: _bad_helper(v),
    _branches_on_a_pixel,
    _loops_on_a_parameter,
    _loops_while,
    _never_ends,
    lambda v: np.sin(v),  # fault: ufunc
    lambda v: math.sin(v),  # fault: plain number
    lambda v: v + np.random.rand(),  # fault: numpy.random.rand cannot run
    lambda v: v + python_random.random(),  # fault: random.random cannot run
    lambda v: v + GENERATOR.random(),  # fault: Generator cannot run
    lambda v: v + tl.rand(1, v),  # fault: random.uniform
    lambda v: print(v),  # fault: print cannot run
    lambda v: v << 1,  # fault: takes integers
    lambda v: v + undefined,  # noqa: F821  # fault: not defined
    lambda v: tl.load(v),  # fault: kernel_op
    lambda v: "text",  # fault: expected a number
    lambda v: None,  # fault: returns nothing
]


@pytest.mark.parametrize("function", FAULTS)
def test_what_cannot_be_compiled_is_reported_at_its_authors_line(function):
    with pytest.raises(ArgumentError) as caught:
        build(lambda _, __, x: extend.pixel_op(function)(x), IMAGES)
    cause, file, text = re.search(r'compiled: (.*)\n  File "(.*)", line \d+.*\n(.*)', str(caught.value)).groups()
    assert file == __file__ and text.partition("# fault: ")[2] in cause and "# fault: " in text
