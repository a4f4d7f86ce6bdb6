"""Random numbers. A sample's draws depend on the seed, the epoch, the shard and its place, not on the batch size."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Planner, Random, missing_operators, operator
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.evaluation import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, convert_numbers
from headrace.pipeline.values import Batch, Value
from headrace.readers.samples import Samples
from headrace.types import Array, DALIDataType

__all__ = ["coin_flip", "normal", "uniform"]
__getattr__ = missing_operators(__name__, __all__)


class DrawArguments(Random, total=False):
    """Each sample is a scalar, or has `shape`, or the shape of the optional input."""

    shape: PerSample[int | Sequence[int]]


@operator()
def uniform(
    shape_like: DataNode | None = None,
    /,
    *,
    range: PerSample[Sequence[float]] | None = None,
    values: PerSample[Floats] | None = None,
    dtype: DALIDataType = types.FLOAT,
    **arguments: Unpack[DrawArguments],
) -> Planner:
    """Numbers in `range` (-1 to 1), or picks from `values`. The upper end is included for integer types only.

    >>> sizes = fn.random.uniform(range=(256, 480))
    """
    if range is not None and values is not None:
        raise ArgumentError("range and values cannot both be given")

    def draw(call: Call, counts: Array) -> Array:
        shares = call.uniform(counts)
        if values is not None:
            choices = call.vectors("values")
            return choices[np.arange(call.size).repeat(counts), (shares * choices.shape[1]).astype(np.int64)]
        ends = call.vectors("range", (-1, 1), (2,))
        require(ends[:, 0] < ends[:, 1], lambda i: f"range={ends[i].tolist()} must go from low to high")
        if not dtype.is_float:
            low, high = np.floor(ends).T
            return np.floor(shares * (high + 1 - low).repeat(counts)) + low.repeat(counts)
        low, high = ends.T
        below = np.nextafter(high.astype(np.float32), np.float32(-np.inf))  # Rounding must not reach the upper end.
        return np.minimum(low.repeat(counts) + shares * (high - low).repeat(counts), below.repeat(counts))

    return _planner(draw, dtype, shape_like, arguments)


@operator()
def normal(
    shape_like: DataNode | None = None,
    /,
    *,
    mean: PerSample[float] = 0.0,
    stddev: PerSample[float] = 1.0,
    dtype: DALIDataType = types.FLOAT,
    **arguments: Unpack[DrawArguments],
) -> Planner:
    """Normally distributed numbers.

    >>> offsets = fn.random.normal(stddev=0.1, shape=3)
    """

    def draw(call: Call, counts: Array) -> Array:
        spread = call.scalars("stddev")
        require(spread >= 0, lambda i: f"stddev={spread[i]} is negative")
        radius = np.sqrt(-2 * np.log(1 - call.uniform(counts)))
        standard = radius * np.cos(2 * np.pi * call.uniform(counts, stream=1), dtype=np.float32)
        return call.scalars("mean").repeat(counts) + spread.repeat(counts) * standard

    return _planner(draw, dtype, shape_like, arguments)


@operator()
def coin_flip(
    shape_like: DataNode | None = None,
    /,
    *,
    probability: PerSample[float] = 0.5,
    dtype: DALIDataType = types.INT32,
    **arguments: Unpack[DrawArguments],
) -> Planner:
    """1 with the given probability, and otherwise 0.

    >>> mirror = fn.random.coin_flip()
    """

    def draw(call: Call, counts: Array) -> Array:
        return (call.uniform(counts) < call.scalars("probability").repeat(counts)).astype(np.float64)

    return _planner(draw, dtype, shape_like, arguments)


def _planner(
    draw: Callable[[Call, Array], Array], dtype: DALIDataType, shape_like: DataNode | None, arguments: DrawArguments
) -> Planner:
    if shape_like is not None and "shape" in arguments:
        raise ArgumentError("shape cannot be given together with an input")

    def plan(call: Call, like: Value | None = None) -> Value:
        shapes = like.shapes if like else call.vectors("shape", (), range(33))
        require(shapes >= 0, lambda i: f"shape={shapes[i].tolist()} is negative")
        check_size(shapes)
        shapes = shapes.astype(np.int64)
        numbers = convert_numbers(draw(call, shapes.prod(axis=1)), dtype)
        return convert(Batch.of(Samples.packed(numbers, shapes, like.layout if like else "")), dtype)

    return plan
