"""Random numbers. A sample's draws depend on the seed, the epoch, the shard and its place, not on the batch size."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Planner, Random, missing_operators, operator
from headrace.fn._draws import beta_numbers, stretched, weighted_picks
from headrace.fn._shaping import given_shapes
from headrace.pipeline import small
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, convert_numbers
from headrace.pipeline.values import Batch, Value
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array, DALIDataType

__all__ = ["beta", "choice", "coin_flip", "normal", "uniform"]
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
            return stretched(np.floor(stretched(shares, counts, high + 1 - low, 0)), counts, 1, low)
        low, high = ends.T
        below = np.nextafter(high.astype(np.float32), np.float32(-np.inf))  # Rounding must not reach the upper end.
        return stretched(shares, counts, high - low, low, below)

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
        return stretched(standard, counts, spread, call.scalars("mean"))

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


@operator()
def beta(
    shape_like: DataNode | None = None,
    /,
    *,
    alpha: PerSample[float] = 1.0,
    beta: PerSample[float] = 1.0,
    dtype: DALIDataType = types.FLOAT,
    **arguments: Unpack[DrawArguments],
) -> Planner:
    """Numbers from 0 to 1, from the beta distribution. Their mean is `alpha / (alpha + beta)`.

    >>> weights = fn.random.beta(alpha=0.2, beta=0.2)
    """
    if not dtype.is_float:
        raise ArgumentError(f"dtype={dtype.name} is not a float type")

    def draw(call: Call, counts: Array) -> Array:
        first, second = call.scalars("alpha"), call.scalars("beta")
        require((first > 0) & (second > 0), lambda i: f"alpha={first[i]} and beta={second[i]} must be positive")
        return beta_numbers(call.keys(), first, second, counts, call.share)

    return _planner(draw, dtype, shape_like, arguments)


@operator(devices=("cpu",))
def choice(
    a: DataNode,
    shape_like: DataNode | None = None,
    /,
    *,
    p: PerSample[Floats] | None = None,
    **arguments: Unpack[DrawArguments],
) -> Planner:
    """Picks from the first axis of `a`, or for an integer `a`, from 0 to `a - 1`. `p` gives each its probability.

    >>> filters = fn.random.choice([types.INTERP_LINEAR, types.INTERP_CUBIC], p=[0.75, 0.25])
    """
    _check_one_shape(shape_like, arguments)

    def plan(call: Call, given: Value, like: Value | None = None) -> Value:
        if not given.rank and (given.dtype.is_float or given.dtype is types.BOOL):
            raise ArgumentError(f"a single number to choose below must be an integer, not {given.dtype.label}")
        options = given.shapes[:, 0] if given.rank else call.numbers(given, "a")[:, 0].astype(np.int64)
        require(options > 0, lambda i: f"there are {options[i]} values to choose from")
        outer = like.shapes if like else given_shapes(call)
        check_size(shapes := np.column_stack([outer, given.shapes[:, 1:]]))
        counts = outer.prod(axis=1)
        picks = _picks(call, options, counts)
        if not given.rank:
            return small.packed(picks.astype(given.dtype.storage), shapes, given.dtype)
        batch, sizes = call.on_host(given), given.shapes[:, 1:].prod(axis=1)
        places = stretched(picks, counts, sizes, batch.offsets)
        if given.rank > 1:
            places = small.places(places, np.ones_like(places)[:, None], sizes.repeat(counts)[:, None])
        layout = {0: given.layout[1:], 1: given.layout}.get(outer.shape[1], "")
        return small.packed(batch.data[places], shapes, given.dtype, layout)

    return plan


def _picks(call: Call, options: Array, counts: Array) -> Array:
    """For each sample in turn, `counts` numbers below its `options`."""
    shares = call.uniform(counts)
    if not call.given("p"):
        return stretched(shares, counts, options, 0).astype(np.int64)
    chances, lengths = call.lists("p")
    require(lengths == options, lambda i: f"p has {lengths[i]} values, and there are {options[i]} to choose from")
    bounds = bounds_of(options)
    totals, least = (reduce.reduceat(chances, bounds[:-1]) for reduce in (np.add, np.minimum))
    require(
        (least >= 0) & (np.abs(totals - 1) < 1e-4),
        lambda i: f"p must be probabilities that sum to 1, but their sum is {totals[i]:g} and the least {least[i]:g}",
    )
    return weighted_picks(shares, counts, chances, bounds)


def _check_one_shape(shape_like: DataNode | None, arguments: DrawArguments) -> None:
    if shape_like is not None and "shape" in arguments:
        raise ArgumentError("shape cannot be given together with an input")


def _planner(
    draw: Callable[[Call, Array], Array], dtype: DALIDataType, shape_like: DataNode | None, arguments: DrawArguments
) -> Planner:
    _check_one_shape(shape_like, arguments)

    def plan(call: Call, like: Value | None = None) -> Value:
        shapes = like.shapes if like else given_shapes(call)
        numbers = convert_numbers(draw(call, shapes.prod(axis=1)), dtype)
        return convert(Batch.of(Samples.packed(numbers, shapes, like.layout if like else "")), dtype)

    return plan
