"""The few operations that operators are written in. Each returns a value; none touches a pixel."""

import math
from typing import Any

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.kernels import stages
from headrace.kernels.filters import Taps
from headrace.kernels.program import in_registers
from headrace.kernels.routines import Routine
from headrace.kernels.stage import Stage
from headrace.kernels.table import MAX_CHANNELS
from headrace.pipeline.values import (
    CONSTANT,
    Anywhere,
    Batch,
    Decoded,
    Parameter,
    Part,
    Position,
    Resampled,
    Reshaped,
    Staged,
    Swept,
    Uploaded,
    Value,
    Viewed,
    current_operator,
)
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType


def view(source: Value, window: Window) -> Value:
    """Crop, flip or transpose."""
    layout = "".join(source.layout[axis] for axis in window.axes) if source.layout else ""
    return Viewed(window.shapes, source.dtype, layout, source.on_gpu, source, window)


def with_layout(source: Value, layout: str) -> Value:
    """The same elements, with names for their axes."""
    return Viewed(source.shapes, source.dtype, layout, source.on_gpu, source, Window.box(source.shapes))


def in_order(source: Value, reason: str) -> Value:
    """A value with the same elements, that will lie in memory in plain order. A decoder's need not."""
    value = source.result or source
    if isinstance(value, Decoded | Part):
        value = view(value, Window.box(value.shapes))
    value.stored = value.stored or reason
    return value


def reshape(source: Value, shapes: Array, layout: str = "") -> Value:
    """The same elements in the same order, without a copy."""
    source = source.result or source
    if isinstance(source, Batch):
        return source.changed(shapes=shapes, layout=layout)
    if isinstance(source, Uploaded):
        return upload(reshape(source.source, shapes, layout))
    if np.array_equal(shapes, source.shapes):
        return with_layout(source, layout)
    own = view(source, Window.box(source.shapes))  # It fuses with the source, and no other output can share it.
    return Reshaped(shapes, source.dtype, layout, source.on_gpu, in_order(own, "it is reshaped"))


def spread(source: Value, shapes: Array, layout: str) -> Value:
    """Repeat a value along new leading axes, and along those of length 1."""
    return Viewed(shapes, source.dtype, layout, source.on_gpu, source, Window.spreading(source.shapes, shapes))


def whole(source: Value, reason: str) -> Value:
    """Like `in_order`, but the samples need not follow one another, so a branch's part needs no copy."""
    if isinstance(source, Part) and not source.result:
        return source.changed(source=whole(source.source, reason))
    return in_order(source, reason)


def sweep(routine: Routine, source: Value, rows: Array, shapes: Array, layout: str) -> Value:
    source = whole(source, "the next kernel reads many of its elements for each result")
    return Swept(shapes, routine.dtype, layout, source.on_gpu, source, routine, rows)


def transpose(source: Value, layout: str) -> Value:
    if layout == source.layout:
        return source
    return view(source, Window.box(source.shapes).transposed([source.layout.index(axis) for axis in layout]))


def apply(stage: Stage, dtype: DALIDataType, /, **arguments: Any) -> Staged:
    """Call a stage on each element. The first argument is a value, or one read `Anywhere`, and gives the shapes.

    The others are values, a `Parameter` or `Position`, NumPy scalars, or arrays with an entry for each sample.
    """
    first = next(iter(arguments.values()))
    first = first.source if isinstance(first, Anywhere) else first
    for name, argument in arguments.items():
        if isinstance(argument, np.ndarray | np.generic):
            arguments[name] = _for_each(argument, len(first.shapes))
    return Staged(first.shapes, dtype, first.layout, first.on_gpu, stage, arguments)


def _for_each(numbers: Any, count: int) -> Parameter:
    return Parameter((numbers if numbers.size == count else numbers.repeat(count)).reshape(count, 1))


def broadcast(stage: Stage, dtype: DALIDataType, on_gpu: bool, /, **arguments: Any) -> Value:
    """Like `apply`, for values on either device, whose shapes broadcast as in NumPy."""
    values = [given for given in arguments.values() if isinstance(given, Value)]
    rank = max(value.rank for value in values)
    shapes, layouts = np.ones((len(values[0].shapes), rank), np.int64), {value.layout for value in values}

    def mismatch(i: int) -> str:
        return f"the shapes {' and '.join(str(tuple(value.shapes[i].tolist())) for value in values)} do not broadcast"

    for value in values:
        own, others = value.shapes, shapes[:, rank - value.rank :]
        np.copyto(others, own, where=others == 1)
        require((own == others) | (own == 1), mismatch)
    layout = max(layouts, key=len)
    if not all(map(layout.endswith, layouts)):
        raise ArgumentError(f"the layouts {' and '.join(map(repr, sorted(filter(None, layouts))))} do not match")
    layout *= len(layout) == rank
    for name, given in arguments.items():
        if isinstance(given, np.ndarray | np.generic):
            arguments[name] = _for_each(given, len(shapes))
        elif not isinstance(given, Value):
            continue
        elif given.rank == rank and (given.shapes == shapes).all():
            arguments[name] = upload(given) if on_gpu else given
        else:
            arguments[name] = _as_parameter(given, shapes) or spread(upload(given) if on_gpu else given, shapes, layout)
    return Staged(shapes, dtype, layout, on_gpu, stage, arguments)


def _as_parameter(value: Value, shapes: Array) -> Parameter | None:
    """Numbers that the host has, if each sample has one, or a few along one axis. Those need no reads in a kernel."""
    value = value.source if isinstance(value, Uploaded) else value
    if not isinstance(value, Batch) or value.on_gpu or in_registers(value.dtype) is not value.dtype:
        return None
    shape = value.shapes[0].tolist()
    count = math.prod(shape)
    if not 1 <= count == max([1, *shape]) <= MAX_CHANNELS or (value.shapes != shape).any():
        return None
    current_operator.get().varies |= value.origin != CONSTANT
    axis = None if count == 1 else shapes.shape[1] - value.rank + shape.index(count)
    return Parameter(value.data[value.offsets[:, None] + np.arange(count)], axis)


def mix(stage: Stage, dtype: DALIDataType, channels: int, /, **arguments: Any) -> Value:
    """Like `apply`, for a stage that takes all the channels of its first argument and returns so many."""
    each = apply(stage, dtype, **arguments)
    axis, shapes = each.layout.index("C"), each.shapes.copy()
    shapes[:, axis] = channels
    return each.changed(shapes=shapes, mixes=int(each.shapes[0, axis]))


def warp(stage: Stage, dtype: DALIDataType, plane: Anywhere, shapes: Array, /, **arguments: Any) -> Value:
    """Like `apply`, for a stage that reads a `plane`. Only along its two axes may `shapes` differ from the source's."""
    source, result = plane.source, apply(stage, dtype, plane=plane, **arguments).changed(shapes=shapes)
    require(source.shapes.all(axis=1) | ~shapes.all(axis=1), lambda _: "the input is empty")
    if not source.shapes.all():  # Fused with padding, it would read a pixel that is not there.
        result.stored = "an image is empty"
    return result


def convert(source: Value, dtype: DALIDataType) -> Value:
    """Change the type as DALI does: halves round away from zero, and integers saturate."""
    if dtype is source.dtype:
        return source
    if dtype is types.BOOL and source.dtype.is_float:
        return apply(stages.rounds_to_nonzero, dtype, value=source)
    if dtype.is_float or types.BOOL in (dtype, source.dtype):
        return apply(stages.keep, dtype, value=source)
    limits, own = np.iinfo(dtype.storage), in_registers(source.dtype).storage.type
    if not source.dtype.is_float:
        low, high = max(limits.min, np.iinfo(own).min), min(limits.max, np.iinfo(own).max)
        return apply(stages.clamp, dtype, value=source, low=own(low), high=own(high))
    top, half = own(limits.max), np.nextafter(own(0.5), own(0))
    exact = int(top) == limits.max
    if not exact:  # The limit rounded up to a power of two, which the integer type cannot hold.
        top = np.nextafter(top, own(0))
    result = apply(stages.round_and_clamp, dtype, value=source, low=own(limits.min), high=top, half=half)
    if exact:
        return result
    largest = dtype.storage.type(limits.max)
    return apply(stages.replace_above, dtype, value=result, original=source, limit=top, replacement=largest)


def widened(source: Value) -> Value:
    """Sixteen-bit floats as float32, for a routine."""
    return convert(source, in_registers(source.dtype))


def convert_numbers(numbers: Array, dtype: DALIDataType) -> Array:
    """`convert` for a few float64 numbers on the host, to the type in which stages see `dtype`."""
    if dtype.is_float:
        return numbers.astype(in_registers(dtype).storage)
    rounded = np.trunc(numbers + np.copysign(0.5, numbers))
    if dtype is types.BOOL:
        return rounded != 0
    limits = np.iinfo(dtype.storage)
    return rounded.clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(dtype.storage)


def convert_parameter(parameter: Parameter, dtype: DALIDataType) -> Parameter:
    return Parameter(convert_numbers(parameter.values, dtype), parameter.axis)


def pad(source: Value, window: Window, axes: list[int], fill: Parameter) -> Value:
    """A `view` that shows `fill` where it leaves its source along one of `axes`."""
    result = view(source, window)
    for axis in axes:
        position = Position(axis, window.start[:, axis], window.step[:, axis])
        extent = source.shapes[:, window.axes[axis]].astype(np.int32)
        result = apply(stages.fill_outside, source.dtype, value=result, position=position, extent=extent, fill=fill)
    return result


def resample(source: Value, axes: tuple[int, int], sizes: Array, taps: Taps, filters: int) -> Value:
    """Filter along two axes, to float32."""
    if source.dtype is not types.UINT8:
        source = convert(source, types.FLOAT)
    shapes = source.shapes.copy()
    shapes[:, axes] = sizes
    return Resampled(shapes, types.FLOAT, source.layout, source.on_gpu, source, axes, taps, filters)


def upload(source: Value) -> Value:
    if source.on_gpu:
        return source
    return Uploaded(source.shapes, source.dtype, source.layout, True, source)


def constant(array: Array, count: int, layout: str = "") -> Batch:
    """The same contiguous array as every sample of a batch."""
    shapes = np.empty((count, array.ndim), np.int64)
    shapes[:] = array.shape
    dtype, offsets = types.to_dali_type(array.dtype), np.zeros(count, np.int64)
    return Batch(shapes, dtype, layout, False, array.reshape(-1), offsets, origin=CONSTANT)
