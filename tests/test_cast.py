import numpy as np
import pytest
import torch

from headrace import types
from tests.support import assert_close, assert_like_dali, build, run

NAMES = [dtype.name for dtype in types.DALIDataType if dtype not in (types.NO_TYPE, types.BFLOAT16)]


def extremes(dtype):
    if dtype.kind == "f":
        numbers = [0, 0.4, 0.49999997, 0.5, 1.5, 2.5, 127.5, 255.5, 65504, 8388609, 2**31, 2**32, 2**63, 1e30, np.inf]
        with np.errstate(over="ignore"):
            return np.array(numbers + [-number for number in numbers]).astype(dtype)
    if dtype.kind == "b":
        return np.array([True, False])
    limits = np.iinfo(dtype)
    numbers = [sign * 2**bits + step for bits in (0, 7, 8, 15, 16, 31, 32, 63) for sign in (1, -1) for step in (-1, 0)]
    return np.array([limits.max, *(number for number in numbers if limits.min <= number <= limits.max)], dtype)


def saturated(numbers, dtype):
    """In Python's exact integers."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return numbers.astype(dtype)
    finite = [min(max(number, -(2**70)), 2**70) for number in numbers.tolist()]
    whole = [int(number) + int(2 * (number - int(number))) for number in finite]
    if dtype.kind == "b":
        return np.array(whole, object) != 0
    return np.array([min(max(number, np.iinfo(dtype).min), np.iinfo(dtype).max) for number in whole], dtype)


@pytest.mark.parametrize("source", NAMES)
def test_every_pair_of_types_rounds_and_saturates(device, source):
    numbers = extremes(getattr(types, source).storage)
    outputs = build(lambda fn, _, x: [fn.cast(x, dtype=getattr(types, to)) for to in NAMES], [numbers], device=device)
    for name, batch in zip(NAMES, outputs.run()):
        assert_close([batch.at(0)], [saturated(numbers, getattr(types, name).storage)])


def test_matches_dali(device):
    numbers = [np.float32([-0.6, -0.4, 0.4, 0.5, 2.5, -2.5, 300, 1e6, -1e6, np.inf, 3e9])]
    names = ["BOOL", "UINT8", "INT16", "INT32", "INT64", "FLOAT16"]
    assert_like_dali(
        lambda fn, types, x: [fn.cast(x, dtype=getattr(types, to)) for to in names], numbers, device=device
    )


@pytest.mark.parametrize("shape", [(), (5,), (3, 1500), (4, 5, 3), (2, 3, 2, 3, 2, 3)])
def test_any_rank(device, shape):
    data = list(np.random.default_rng(0).integers(-99, 99, (3, *shape), np.int16))
    got = run(lambda fn, types, x: fn.cast(x, dtype=types.FLOAT64), data, device=device)
    assert_close(got, [np.asarray(sample, np.float64) for sample in data])


def test_a_narrow_type_between_two_stages_still_rounds(device):
    numbers = torch.tensor([[0.1, 1.999, 300.7, -70000.0, float("nan")]])
    for narrow in (types.FLOAT16, types.BFLOAT16):
        graph = lambda fn, types, x, to=narrow: fn.cast(fn.cast(x, dtype=to), dtype=types.FLOAT)
        assert_close(run(graph, numbers, device=device), numbers.to(narrow.tensor_type).float().numpy())
