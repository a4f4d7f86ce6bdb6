"""Operators that replace each element by its entry in a table."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._windows import as_image, axes_of
from headrace.kernels import stages
from headrace.kernels.histograms import LEVELS, Flatten
from headrace.kernels.table import MAX_CHANNELS
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Anywhere, Value
from headrace.types import DALIDataType

__all__ = ["equalize", "lookup_table"]

MAX_KEY = 65535


def looked_up(keys: Value, tables: Value, axes: tuple[int, int]) -> Value:
    """`tables` has the shapes of `keys`, except that along two `axes` it is one row of entries."""
    result = primitives.apply(stages.look_up, tables.dtype, key=keys, table=Anywhere(tables, axes))
    if not tables.shapes.all():  # Fused with padding, it would read an entry that is not there.
        result.stored = "a sample is empty"
    return result


def _plane_axes(data: Value) -> list[int]:
    """The two that a kernel had best run along, if there are two."""
    if len(named := axes_of(data, "HW")) == 2:
        return sorted(named)
    axes = [axis for axis in range(data.rank) if data.layout[axis : axis + 1] != "C"]
    return axes[-3:-1] if len(axes) > 2 and data.shapes[:, axes[-1]].max() <= MAX_CHANNELS else axes[-2:]


@operator()
def lookup_table(
    data: DataNode,
    /,
    *,
    keys: int | Sequence[int] = (),
    values: Floats = (),
    default_value: float = 0.0,
    dtype: DALIDataType = types.FLOAT,
    **common: Unpack[Common],
) -> Planner:
    """Replace each of the integer `keys`, from 0 to 65,535, by its one of the `values`, and others by `default_value`.

    Of two equal keys, the last counts.

    >>> gamma = fn.lookup_table(images, keys=range(256), values=255 * np.linspace(0, 1, 256) ** 0.8, dtype=types.UINT8)
    """
    places, numbers = np.atleast_1d(keys).tolist(), np.atleast_1d(values).tolist()
    if len(places) != len(numbers):
        raise ArgumentError(f"there are {len(places)} keys and {len(numbers)} values")
    if outside := [key for key in places if not 0 <= key <= MAX_KEY]:
        raise ArgumentError(f"the key {outside[0]} is not from 0 to {MAX_KEY}")
    known = dict(zip(places, numbers))
    entries = np.array([known.get(key, default_value) for key in range(max(places, default=0) + 2)], np.float32)
    entries = primitives.convert_numbers(entries.astype(np.float64), dtype)

    def plan(call: Call, data: Value) -> Value:
        if data.dtype.is_float:
            raise ArgumentError(f"the input must be integers, not {data.dtype.label}")
        if len(axes := _plane_axes(data)) < 2:
            rows = np.column_stack([np.ones(call.size, np.int64), data.shapes.prod(axis=1)])
            return primitives.reshape(plan(call, primitives.reshape(data, rows)), data.shapes, data.layout)
        row = entries[:LEVELS] if data.dtype is types.UINT8 else entries
        table = primitives.constant(row.reshape(-1, *[1] * (data.rank - 1 - axes[1])), call.size)
        shapes = data.shapes.copy()
        shapes[:, axes] = 1, len(row)
        tables = primitives.spread(primitives.upload(table) if data.on_gpu else table, shapes, data.layout)
        return primitives.convert(looked_up(data, tables, (axes[0], axes[1])), dtype)

    return plan


@operator()
def equalize(images: DataNode, /, **common: Unpack[Common]) -> Planner:
    """Spread the levels of uint8 images so that the histogram of each channel, in each frame, is flat.

    >>> level = fn.equalize(images)
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        if data.dtype is not types.UINT8:
            raise ArgumentError(f"the input must be uint8, not {data.dtype.label}")
        others, first = data.layout.replace("HW", ""), data.layout.index("H")
        if others not in ("", "C", "F", "FC"):
            raise ArgumentError(f"the input's layout is {data.layout!r}, not HW, HWC, CHW, FHW, FHWC or FCHW")
        data = primitives.whole(data, "its histogram is counted before any level changes")
        planes, ones = data.shapes[:, axes_of(data, others)], np.ones(call.size, np.int64)
        pixels, interleaved = data.shapes[:, first : first + 2].prod(axis=1), data.shapes[:, first + 2 :].prod(axis=1)
        rows = Flatten.table(planes.prod(axis=1), pixels, interleaved)
        shapes = np.column_stack([planes, ones, ones * LEVELS])
        tables = primitives.sweep(Flatten(types.UINT8, types.UINT8), data, rows, shapes, others + "HW")
        return looked_up(data, primitives.transpose(tables, data.layout), (first, first + 1))

    return plan
