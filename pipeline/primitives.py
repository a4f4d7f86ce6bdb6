"""The few operations that operators are written in. Each returns a value; none touches a pixel."""

from dataclasses import replace
from typing import Any

import numpy as np

from headrace import types
from headrace.kernels import stages
from headrace.kernels.filters import Taps
from headrace.kernels.program import in_registers
from headrace.kernels.stage import Stage
from headrace.pipeline.values import Anywhere, Batch, Parameter, Position, Resampled, Staged, Uploaded, Value, Viewed
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType


def view(source: Value, window: Window) -> Value:
    """Crop, flip or transpose."""
    layout = "".join(source.layout[axis] for axis in window.axes) if source.layout else ""
    return Viewed(window.shapes, source.dtype, layout, source.on_gpu, source, window)


def with_layout(source: Value, layout: str) -> Value:
    """The same elements, with names for their axes."""
    return Viewed(source.shapes, source.dtype, layout, source.on_gpu, source, Window.box(source.shapes))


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
            arguments[name] = Parameter(np.full(len(first.shapes), argument)[:, None])
    return Staged(first.shapes, dtype, first.layout, first.on_gpu, stage, arguments)


def mix(stage: Stage, dtype: DALIDataType, channels: int, /, **arguments: Any) -> Value:
    """Like `apply`, for a stage that takes all the channels of its first argument and returns so many."""
    each = apply(stage, dtype, **arguments)
    axis, shapes = each.layout.index("C"), each.shapes.copy()
    shapes[:, axis] = channels
    return replace(each, shapes=shapes, mixes=int(each.shapes[0, axis]))


def warp(stage: Stage, dtype: DALIDataType, source: Value, /, **arguments: Any) -> Value:
    """Like `apply`, for a stage that reads each image anywhere, as its argument `plane`."""
    axes = source.layout.index("H"), source.layout.index("W")
    result = apply(stage, dtype, plane=Anywhere(source, axes), **arguments)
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


def convert_numbers(numbers: Array, dtype: DALIDataType) -> Array:
    """`convert` for a few float64 numbers on the host, to the type in which stages see `dtype`."""
    if dtype.is_float:
        return numbers.astype(in_registers(dtype).storage)
    rounded = np.trunc(numbers + np.copysign(0.5, numbers))
    if dtype is types.BOOL:
        return rounded != 0
    limits = np.iinfo(dtype.storage)
    return rounded.clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(dtype.storage)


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


def constant(array: Array, count: int) -> Batch:
    """The same array as every sample of a batch."""
    return Batch.stacked(array[None]).subset(np.zeros(count, np.int64))
