"""Operators that scale, shift and mix values."""

from collections.abc import Callable
from functools import cache
from typing import Any, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Definition, Planner, operator
from headrace.fn.reductions import Along, AxesArguments, chosen_axes
from headrace.kernels import stages
from headrace.kernels.language import tl
from headrace.kernels.stage import Stage
from headrace.kernels.table import MAX_CHANNELS
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode, as_node
from headrace.pipeline.primitives import apply, broadcast, convert, in_order, view, with_layout
from headrace.pipeline.values import Batch, Parameter, Value
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType

__all__ = ["coord_transform", "normalize"]

MAX_COMPONENTS = 32
_STATISTIC = "a statistic is computed once, and not again for each element"


@operator()
def normalize(
    data: DataNode,
    /,
    *,
    mean: Any = None,
    stddev: Any = None,
    batch: bool = False,
    ddof: int = 0,
    epsilon: float = 0.0,
    scale: float = 1.0,
    shift: float = 0.0,
    dtype: DALIDataType = types.FLOAT,
    **arguments: Unpack[AxesArguments],
) -> Definition:
    """`(x - mean) / sqrt(stddev ** 2 + epsilon) * scale + shift`, where constant data gives `shift`.

    `mean` and `stddev` are numbers, arrays or nodes that broadcast to the input. Without them they are computed along
    the axes, over each sample or the whole `batch`, with `ddof` less in the divisor. If one is given and the axes are
    not, they are those along which it has a length of 1.

    >>> standard = fn.normalize(images, axis_names="HW", epsilon=1e-6)
    """
    given = {name: as_node(value) for name, value in (("mean", mean), ("stddev", stddev)) if value is not None}
    if epsilon < 0 or ddof < 0:
        raise ArgumentError("epsilon and ddof must not be negative")

    def plan(call: Call, data: Value, *values: Value) -> Value:
        known = dict(zip(given, values))
        for name, value in known.items():
            _check_statistic(name, value, data)
        options = {"epsilon": np.float64(epsilon), "scale": np.float64(scale)}
        if len(known) < 2:
            along = Along(data, _normalized_axes(call, data, values))
            sums, counts = _over_the_batch(call, along) if batch else (along.moments(), along.counts)
            if "mean" not in known:
                known["mean"] = apply(stages.quotient, types.FLOAT64, value=sums["total"], divisor=counts)
        if "stddev" in known:
            factor = _from_stddev(known["stddev"], options)
        else:
            on_gpu = sums["total"].on_gpu or known["mean"].on_gpu
            factor = broadcast(stages.deviations, types.FLOAT64, on_gpu, **sums, mean=known["mean"], count=counts)
            factor = in_order(
                apply(stages.inverse_spread, types.FLOAT, value=factor, count=counts - ddof, **options), _STATISTIC
            )
        centre = known["mean"] if mean is not None else in_order(convert(known["mean"], types.FLOAT), _STATISTIC)
        result = broadcast(
            stages.normalize, types.FLOAT, data.on_gpu, value=data, mean=centre, factor=factor, shift=np.float32(shift)
        )
        return convert(result if result.layout == data.layout else with_layout(result, data.layout), dtype)

    return Definition(plan, extra_inputs=list(given.values()))


def _check_statistic(name: str, value: Value, data: Value) -> None:
    if value.rank > data.rank or (value.on_gpu and not data.on_gpu):
        raise ArgumentError(f"{name} has more axes than the input, or is on the GPU when that is not")
    require(
        (value.shapes == 1) | (value.shapes == data.shapes[:, data.rank - value.rank :]),
        lambda i: (
            f"{name} has the shape {tuple(value.shapes[i].tolist())}, and the input {tuple(data.shapes[i].tolist())}"
        ),
    )


def _normalized_axes(call: Call, data: Value, given: tuple[Value, ...]) -> list[int]:
    varies = [False] * data.rank
    for value in given:
        varies[data.rank - value.rank :] = (value.shapes != 1).any(axis=0).tolist()
    is_chosen = call.given("axes") or call.given("axis_names")
    axes = chosen_axes(call, data) if is_chosen else [axis for axis in range(data.rank) if not varies[axis]]
    if (is_chosen and not axes) or any(varies[axis] for axis in axes):
        raise ArgumentError(
            f"it needs at least one axis to reduce, along which mean and stddev have a length of 1, not {axes}"
        )
    return axes


def _from_stddev(stddev: Value, options: dict[str, Any]) -> Value:
    factor = apply(stages.inverse_stddev, types.FLOAT, value=stddev, **options)
    return factor if isinstance(stddev, Batch) and not stddev.rank else in_order(factor, _STATISTIC)


def _over_the_batch(call: Call, along: Along) -> tuple[dict[str, Value], Array]:
    """This ends a phase, since the samples of one are independent."""
    call.whole_batch()
    data = call.in_memory(along.data)
    sums = Along(data, along.axes).moments()
    shapes = sums["total"].shapes
    require(
        shapes == shapes[0],
        lambda i: f"with batch=True the other axes must match, and {data.shapes[i].tolist()} does not",
    )
    for name, value in sums.items():
        own = call.on_host(value).packed().data.reshape(call.size, *shapes[0])
        sums[name] = primitives.constant(np.array(own.sum(axis=0, dtype=np.float64)), call.size)
    return sums, np.full(call.size, along.counts.sum())


@operator()
def coord_transform(
    points: DataNode,
    /,
    *,
    M: PerSample[Floats] | None = None,
    T: PerSample[Floats] | None = None,
    MT: PerSample[Floats] | None = None,
    dtype: DALIDataType = types.FLOAT,
    **common: Unpack[Common],
) -> Planner:
    """`M @ point + T`, for each vector along the last axis. `MT` gives both, with `T` as the last column.

    A single number stands for that many times the identity, or for a `T` that has it everywhere.

    >>> grey = fn.coord_transform(images, M=[0.299, 0.587, 0.114], dtype=types.UINT8)
    """
    if MT is not None and (M is not None or T is not None):
        raise ArgumentError("MT cannot be given together with M or T")

    def plan(call: Call, data: Value) -> Value:
        if not data.rank:
            raise ArgumentError("the input must be vectors, not scalars")
        last, count = data.rank - 1, int(data.shapes[0, -1])
        require(
            data.shapes[:, -1] == count,
            lambda i: f"the vectors have {data.shapes[i, -1]} components, and others {count}",
        )
        maps = _maps(call, count).astype(np.float32)
        rows = maps.shape[1]
        if max(count, rows) <= MAX_CHANNELS:
            result = mixed(with_layout(data, "." * last + "C"), maps, np.asarray)
        else:  # Each row of the result is then a plane, with its own parameters.
            parts = {f"part{k}": view(data, Window.box(data.shapes).along(last, k, 0, rows)) for k in range(count)}
            columns = {f"map0_{k}": Parameter(maps[:, :, k], last) for k in range(count + 1)}
            result = apply(_product(1), types.FLOAT, **parts, **columns)
        result = convert(result, dtype)
        return with_layout(result, data.layout)

    return plan


def mixed(data: Value, maps: Array, parameter: Callable[[Array], Any]) -> Value:
    """Each pixel's channels through a matrix whose last column is added. `parameter` makes an argument of an entry."""
    rows, columns = maps.shape[1:]
    numbers = {f"map{row}_{k}": parameter(maps[:, row, k]) for row in range(rows) for k in range(columns)}
    return primitives.mix(_product(rows), types.FLOAT, rows, vector=data, **numbers)


def _maps(call: Call, count: int) -> Array:
    """Each sample's `MT`."""
    name = "MT" if call.given("MT") else "M"
    given, columns = call.vectors(name, 1.0), count + (name == "MT")
    if not 1 <= max(count, given.shape[1] // max(columns, 1)) <= MAX_COMPONENTS or not count:
        raise ArgumentError(f"vectors must have from 1 to {MAX_COMPONENTS} components")
    if given.shape[1] == 1:
        given = given[:, None] * np.eye(count, columns)
    elif given.shape[1] % columns:
        raise ArgumentError(f"{name} has {given.shape[1]} values, which are not rows of {columns}")
    given = given.reshape(call.size, -1, columns)
    if name == "MT":
        return given
    shifts = np.broadcast_to(call.vectors("T", 0.0, (1, given.shape[1])), given.shape[:2])
    return np.concatenate([given, shifts[..., None]], axis=2)


@cache
def _product(rows: int) -> Stage:
    def product(vector: Any = None, **given: tl.tensor) -> list[tl.tensor]:
        parts = [part.to(tl.float32) for part in vector or (v for name, v in given.items() if name.startswith("part"))]
        sums = (sum(given[f"map{row}_{k}"] * part for k, part in enumerate(parts)) for row in range(rows))
        return [total + given[f"map{row}_{len(parts)}"] for row, total in enumerate(sums)]

    return Stage(product)
