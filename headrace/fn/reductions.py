"""Statistics of each sample, along some axes or all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, missing_operators, operator
from headrace.fn._windows import named_axes
from headrace.kernels import stages
from headrace.kernels.folding import MAX, MIN, SQUARES, SUM
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, broadcast, convert, reshape
from headrace.pipeline.reducing import reduce
from headrace.pipeline.values import Value
from headrace.types import Array, DALIDataType

__all__ = ["max", "mean", "mean_square", "min", "rms", "std_dev", "sum", "variance"]
__getattr__ = missing_operators(__name__, __all__)


class AxesArguments(Common, total=False):
    """`axes`, or `axis_names` in the layout, are those to reduce. The default is all."""

    axes: int | Sequence[int]
    axis_names: str


class ReductionArguments(AxesArguments, total=False):
    """Reduced axes leave the shape and the layout, unless `keep_dims` keeps them, with a length of 1."""

    keep_dims: bool


def chosen_axes(call: Call, data: Value) -> list[int]:
    axes, names = call.option("axes"), call.option("axis_names")
    if axes is not None and names is not None:
        raise ArgumentError("axes and axis_names cannot both be given")
    if names is not None:
        axes = named_axes(data, names)
    axes = range(data.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    found = {axis % data.rank for axis in axes if -data.rank <= axis < data.rank}
    if len(found) < len(axes):
        raise ArgumentError(f"the axes {axes} repeat, or are not among the input's {data.rank}")
    return sorted(found)


class Along(NamedTuple):
    """A batch, and the axes to reduce."""

    data: Value
    axes: list[int]
    keep: bool = True

    @property
    def counts(self) -> Array:
        return self.data.shapes[:, self.axes].prod(axis=1, dtype=np.float64)

    def reduce(self, kind: int, exact: bool = False) -> Value:
        """Sums of integers are exact if int64 must hold them, or if asked."""
        exact |= self.data.dtype.storage.itemsize <= (2 if kind == SQUARES else 4)
        return reduce(self.data, self.axes, kind, exact, self.keep)

    def moments(self) -> dict[str, Value]:
        return {"total": self.reduce(SUM), "squares": self.reduce(SQUARES)}


def _planner(compute: Callable[..., Value]) -> Planner:
    return lambda call, data, *rest: compute(
        Along(data, chosen_axes(call, data), call.option("keep_dims", False)), *rest
    )


@operator()
def sum(data: DataNode, /, *, dtype: DALIDataType | None = None, **arguments: Unpack[ReductionArguments]) -> Planner:
    """The sum. That of integers is 64-bit, and wraps in a narrower `dtype`.

    >>> totals = fn.reductions.sum(images, axis_names="HW")
    """

    def compute(along: Along) -> Value:
        data = along.data
        usual = data.dtype if data.dtype.is_float else types.INT64 if data.dtype.storage.kind == "i" else types.UINT64
        to = usual if dtype is None else dtype
        total = along.reduce(SUM, exact=not to.is_float)
        return convert(total, to) if total.dtype.is_float or total.dtype is to else apply(stages.keep, to, value=total)

    return _planner(compute)


@operator()
def min(data: DataNode, /, **arguments: Unpack[ReductionArguments]) -> Planner:
    """The smallest value.

    >>> darkest = fn.reductions.min(images)
    """
    return _planner(lambda along: convert(along.reduce(MIN), along.data.dtype))


@operator()
def max(data: DataNode, /, **arguments: Unpack[ReductionArguments]) -> Planner:
    """The largest value.

    >>> brightest = fn.reductions.max(images, axes=-1, keep_dims=True)
    """
    return _planner(lambda along: convert(along.reduce(MAX), along.data.dtype))


def _real_type(data: Value) -> DALIDataType:
    return types.FLOAT64 if data.dtype is types.FLOAT64 else types.FLOAT


def _average(kind: int, root: bool, dtype: DALIDataType | None) -> Planner:
    def compute(along: Along) -> Value:
        to, total = _real_type(along.data) if dtype is None else dtype, along.reduce(kind)
        result = apply(stages.quotient, types.FLOAT64, value=total, divisor=along.counts)
        result = apply(stages.root, types.FLOAT64, value=result) if root else result
        return convert(result if to.is_float else apply(stages.truncate, types.FLOAT64, value=result), to)

    return _planner(compute)


@operator()
def mean(data: DataNode, /, *, dtype: DALIDataType | None = None, **arguments: Unpack[ReductionArguments]) -> Planner:
    """The mean, as float32. An integer `dtype` drops its fraction.

    >>> colours = fn.reductions.mean(images, axes=(0, 1))
    """
    return _average(SUM, False, dtype)


@operator()
def mean_square(
    data: DataNode, /, *, dtype: DALIDataType | None = None, **arguments: Unpack[ReductionArguments]
) -> Planner:
    """The `mean` of the squares.

    >>> energy = fn.reductions.mean_square(images)
    """
    return _average(SQUARES, False, dtype)


@operator()
def rms(data: DataNode, /, *, dtype: DALIDataType | None = None, **arguments: Unpack[ReductionArguments]) -> Planner:
    """The root of `mean_square`.

    >>> levels = fn.reductions.rms(images)
    """
    return _average(SQUARES, True, dtype)


def _spread(root: bool, ddof: int, dtype: DALIDataType | None) -> Planner:
    def compute(along: Along, centre: Value) -> Value:
        data, sums, counts = along.data, along.moments(), along.counts
        shapes, sizes = sums["total"].shapes, centre.shapes.prod(axis=1)
        require(
            (sizes == 1) | (sizes == shapes.prod(axis=1)),
            lambda i: f"the mean has {sizes[i]} values, and the result {shapes[i].prod()}",
        )
        if centre.on_gpu and not data.on_gpu:
            raise ArgumentError("the mean is on the GPU and the input is not; call .cpu() on it")
        centre = reshape(centre, np.where(sizes[:, None] == 1, 1, shapes))
        result = broadcast(stages.deviations, types.FLOAT64, data.on_gpu, **sums, mean=centre, count=counts)
        result = apply(stages.quotient, types.FLOAT64, value=result, divisor=np.maximum(counts - ddof, 0))
        result = apply(stages.root, types.FLOAT64, value=result) if root else result
        return convert(result, _real_type(data) if dtype is None else dtype)

    return _planner(compute)


@operator()
def variance(
    data: DataNode,
    mean: DataNode,
    /,
    *,
    ddof: int = 0,
    dtype: DALIDataType | None = None,
    **arguments: Unpack[ReductionArguments],
) -> Planner:
    """The sum of squared distances from `mean`, divided by their count less `ddof`.

    >>> spread = fn.reductions.variance(images, fn.reductions.mean(images), ddof=1)
    """
    return _spread(False, ddof, dtype)


@operator()
def std_dev(
    data: DataNode,
    mean: DataNode,
    /,
    *,
    ddof: int = 0,
    dtype: DALIDataType | None = None,
    **arguments: Unpack[ReductionArguments],
) -> Planner:
    """The root of `variance`.

    >>> contrast = fn.reductions.std_dev(images, fn.reductions.mean(images))
    """
    return _spread(True, ddof, dtype)
