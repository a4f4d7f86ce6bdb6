"""Noise. It follows from the sample's key and each element's place, so a later crop or flip does not change it."""

from typing import Any, Unpack

import numpy as np

from headrace import types
from headrace.fn._declaration import Planner, Random, missing_operators, operator
from headrace.fn._levels import as_elements, within
from headrace.kernels import noise, poisson
from headrace.kernels.stage import Stage
from headrace.pipeline.arguments import PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert, convert_numbers
from headrace.pipeline.values import Parameter, Position, Value
from headrace.pipeline.window import dense_strides
from headrace.types import Array

__all__ = ["gaussian", "salt_and_pepper", "shot"]
__getattr__ = missing_operators(__name__, __all__)


def random_operands(keys: Array, shapes: Array, shared: int | None = None) -> dict[str, Any]:
    """The arguments from which a stage draws. The elements along the axis `shared` all get the same numbers."""
    distinct, zeros = shapes.copy(), np.zeros(len(shapes), np.int64)
    if shared is not None:
        distinct[:, shared] = 1
    places: dict[str, Any] = {
        f"place {axis}": Position(axis, zeros, strides)
        for axis, strides in enumerate(dense_strides(distinct).T)
        if axis != shared
    }
    return {"key": Parameter(keys.view(np.int64)[:, None])} | (places or {"place 0": np.int32(0)})


@operator()
def gaussian(
    data: DataNode, /, *, mean: PerSample[float] = 0.0, stddev: PerSample[float] = 1.0, **random: Unpack[Random]
) -> Planner:
    """Add normally distributed noise to each element. Integers are rounded and saturated.

    >>> grainy = fn.noise.gaussian(images, stddev=fn.random.uniform(range=(0, 20)))
    """

    def plan(call: Call, data: Value) -> Value:
        return _noisy(call, noise.gaussian, data, "mean", "stddev")

    return plan


@operator()
def shot(data: DataNode, /, *, factor: PerSample[float] = 20.0, **random: Unpack[Random]) -> Planner:
    """Count photons: each element becomes `factor` times a Poisson draw whose mean is the element over `factor`.

    A negative mean counts as 0, and a `factor` of 0 changes nothing. Integers are rounded and saturated.

    >>> dim_light = fn.noise.shot(images, factor=8.0)
    """

    def plan(call: Call, data: Value) -> Value:
        return _noisy(call, poisson.shot, data, "factor")

    return plan


def _noisy(call: Call, stage: Stage, data: Value, *names: str) -> Value:
    is_wide = data.dtype.storage.itemsize > 2 and data.dtype is not types.FLOAT
    sums = types.FLOAT64 if is_wide else types.FLOAT
    given = {name: call.scalars(name).astype(sums.storage) for name in names}
    return convert(apply(stage, sums, value=data, **given, **random_operands(call.keys(), data.shapes)), data.dtype)


@operator()
def salt_and_pepper(
    data: DataNode,
    /,
    *,
    prob: PerSample[float] = 0.05,
    salt_vs_pepper: PerSample[float] = 0.5,
    salt_val: PerSample[float] | None = None,
    pepper_val: PerSample[float] | None = None,
    per_channel: bool = False,
    **random: Unpack[Random],
) -> Planner:
    """Replace each pixel, or with `per_channel` each element, with probability `prob`.

    A share `salt_vs_pepper` of those become `salt_val`, and the rest `pepper_val`. These default to the type's largest
    and smallest values, or 1 and -1 for floats. Data with no layout has its channels last.

    >>> speckled = fn.noise.salt_and_pepper(images, prob=0.02)
    """

    def plan(call: Call, data: Value) -> Value:
        spoilt = within(call, "prob")
        salted = spoilt * within(call, "salt_vs_pepper")
        given = {"spoilt": spoilt.astype(np.float32), "salted": salted.astype(np.float32)}
        for name, default in zip(("pepper", "salt"), _extremes(data.dtype)):
            is_given = call.given(f"{name}_val")
            given[name] = as_elements(call.scalars(f"{name}_val"), data.dtype) if is_given else default
        channel = data.layout.find("C") if data.layout else data.rank - 1
        place = random_operands(call.keys(), data.shapes, None if per_channel or channel < 0 else channel)
        return apply(noise.salt_and_pepper, data.dtype, value=data, **given, **place)

    return plan


def _extremes(dtype: types.DALIDataType) -> Array:
    if dtype.is_float or dtype is types.BOOL:
        return convert_numbers(np.array([-float(dtype.is_float), 1]), dtype)
    return np.array([np.iinfo(dtype.storage).min, np.iinfo(dtype.storage).max], dtype.storage)
