"""Indexing of nodes, and their shapes."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.pipeline import primitives, small
from headrace.pipeline.arguments import checked
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode, Operator
from headrace.pipeline.values import Batch, Uploaded, Value, Viewed
from headrace.pipeline.window import Window
from headrace.types import Array, DALIDataType

_FAR = 2**31  # beyond any axis
_BOUNDS = ("start", "stop", "step")


@dataclass(frozen=True)
class NewAxis:
    """In an index, `newaxis` adds an axis of length 1, and `newaxis("C")` names it too."""

    name: str = ""

    def __call__(self, name: str | None = None) -> "NewAxis":
        if name is not None and (not isinstance(name, str) or len(name) != 1):
            raise ArgumentError(f"an axis's name is one character, not {name!r}")
        return NewAxis(name or "")


newaxis = NewAxis()


def layout_with(data: Value, axes: Sequence[int], names: str) -> str:
    """The layout after new axes come in at these places of the result. Without names there is none."""
    if not names:
        return "" if axes else data.layout
    if len(names) != len(axes):
        raise ArgumentError(f"the names {names!r} do not suit {len(axes)} new axes; each needs one character")
    if data.rank and not data.layout:
        raise ArgumentError(f"a new axis can be named {names[0]!r} only if the input has a layout")
    old, new = iter(data.layout), dict(zip(axes, names))
    return "".join(new.get(axis) or next(old) for axis in range(data.rank + len(axes)))


def with_new_axes(data: Value, axes: Sequence[int], layout: str) -> Value:
    """The same elements, with axes of length 1 at these places of the result."""
    kept = [axis for axis in range(data.rank + len(axes)) if axis not in axes]
    shapes = np.ones((len(data.shapes), data.rank + len(axes)), np.int64)
    shapes[:, kept] = data.shapes
    if isinstance(data.source if isinstance(data, Uploaded) else data, Batch):
        return primitives.reshape(data, shapes, layout)
    start, step = np.zeros_like(shapes), np.zeros_like(shapes)
    step[:, kept] = 1
    order = tuple(kept.index(axis) if axis in kept else -1 for axis in range(shapes.shape[1]))
    return Viewed(shapes, data.dtype, layout, data.on_gpu, data, Window(order, start, step, shapes))


def without_axes(data: Value, axes: Sequence[int]) -> Value:
    kept = [axis for axis in range(data.rank) if axis not in axes]
    layout = "".join(name for axis, name in enumerate(data.layout) if axis in kept)
    return primitives.reshape(data, data.shapes.take(kept, 1), layout) if axes else data


def _checked_index(given: Any) -> DataNode | int:
    if isinstance(given, DataNode):
        return given
    try:
        number = operator.index(given.value if isinstance(given, types.ScalarConstant) else given)
    except TypeError:
        raise TypeError(f"a node's index or bound must be an integer or a node, not {given!r:.80}") from None
    return max(-_FAR, min(number, _FAR))


def _whole(call: Call, name: str, default: Any = None) -> Any:
    given = call.option(name, default)
    if not isinstance(given, DataNode):
        return given
    numbers = call.scalars(name)
    require(numbers % 1 == 0, lambda i: f"{name} is {numbers[i]}, which is not a whole number")
    return numbers.clip(-_FAR, _FAR).astype(np.int64)


def _element(call: Call, place: int, extents: Array) -> tuple[Any, ...]:
    index = _whole(call, f"index {place}") + np.zeros_like(extents)
    start = np.where(index < 0, index + extents, index)
    inside = (start >= 0) & (start < extents)
    require(inside, lambda i: f"the index {index[i]} is out of range for an axis of length {extents[i]}")
    return start, 1, 1


def _range(call: Call, place: int, extents: Array) -> tuple[Any, ...]:
    """As `slice.indices` does it."""
    step = _whole(call, f"step {place}", 1) + np.zeros_like(extents)
    require(step != 0, lambda _: "a slice's step must not be 0")
    back = (step < 0).astype(np.int64)
    low, high = -back, extents - back

    def bound(name: str, missing: Array) -> Array:
        given = _whole(call, f"{name} {place}")
        return missing if given is None else np.minimum(np.maximum(given + extents * (given < 0), low), high)

    start, stop = bound("start", np.where(back, high, low)), bound("stop", np.where(back, low, high))
    size = np.maximum(-((start - stop) // step), 0)
    return start * (size > 0), np.where(size > 1, step, 1), size  # An unused step may be too large for a kernel.


def subscript(node: DataNode, key: Any) -> DataNode:
    """`node[key]`. `None` is `newaxis`, and `...` stands for the axes that are left."""
    items = [newaxis if item is None else item for item in (key if isinstance(key, tuple) else [key])]
    items += [...] * all(item is not ... for item in items)
    new = [item for item in items if isinstance(item, NewAxis)]
    names = "".join(item.name for item in new)
    if sum(item is ... for item in items) > 1 or len(names) not in (0, len(new)):
        raise ArgumentError("an index can have `...` only once, and must name all of its new axes or none")
    arguments: dict[str, DataNode | int] = {}
    for place, item in enumerate(items):
        if isinstance(item, slice):
            given = {f"{name} {place}": getattr(item, name) for name in _BOUNDS}
            arguments |= {name: _checked_index(bound) for name, bound in given.items() if bound is not None}
        elif item is not ... and not isinstance(item, NewAxis):
            arguments[f"index {place}"] = _checked_index(item)
    used = len(items) - len(new) - 1
    flips = any(isinstance(step, DataNode) or step < 0 for name, step in arguments.items() if name.startswith("step"))

    def plan(call: Call, data: Value) -> Value:
        if used > data.rank:
            raise ArgumentError(f"there are {used} indices for samples with {data.rank} axes")
        window, axis = replace(Window.box(data.shapes), flips=flips), 0
        dropped: list[int] = []
        added: list[int] = []
        for place, item in enumerate(items):
            if item is ...:
                axis += data.rank - used
            elif isinstance(item, NewAxis):
                added.append(axis - len(dropped) + len(added))
            else:
                if not isinstance(item, slice):
                    window = window.along(axis, *_element(call, place, data.shapes[:, axis]))
                    dropped.append(axis)
                elif any(f"{name} {place}" in arguments for name in _BOUNDS):
                    window = window.along(axis, *_range(call, place, data.shapes[:, axis]))
                axis += 1
        data = without_axes(small.view(data, window, data.layout), dropped) if arguments else data
        return with_new_axes(data, added, layout_with(data, added, names)) if added else data

    return DataNode(Operator("subscript", plan, node.device, (node,), arguments))


def shapes_of(data: Value, dtype: DALIDataType) -> Value:
    """A vector for each sample."""
    numbers = primitives.convert_numbers(data.shapes.reshape(-1).astype(np.float64), dtype)
    return primitives.convert(Batch.stacked(numbers.reshape(data.shapes.shape)), dtype)


def shape_of(node: DataNode, dtype: Any, device: str) -> DataNode:
    """`node.shape()`."""
    final = types.INT64 if dtype is None or dtype is types.NO_TYPE else checked("dtype", dtype, DALIDataType)
    if device not in ("cpu", "gpu"):
        raise ArgumentError(f"shape: device={device!r} is not one of 'cpu', 'gpu'")
    return DataNode(Operator("shape", lambda _, data: shapes_of(data, final), device, (node,)))
