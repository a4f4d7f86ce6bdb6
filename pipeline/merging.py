"""Joins what the arms of a fork made into one value.

The two arms of an `if` become steps on the whole batch, which fuse as any others do. Where both make the same kind of
step on one source, that source is read once. Otherwise they stand side by side, and each reads only its own samples.
The arms of a wider choice get a kernel each, since one kernel for all would be compiled for each set that is taken.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from headrace.errors import ArgumentError
from headrace.kernels.filters import Taps
from headrace.kernels.scalar import tensor, where
from headrace.kernels.stage import Stage
from headrace.pipeline.numbers import FEW, at_hand
from headrace.pipeline.primitives import apply, constant, upload, view, with_layout
from headrace.pipeline.scopes import Scope
from headrace.pipeline.values import (
    Anywhere,
    Batch,
    Merged,
    Parameter,
    Position,
    Resampled,
    Scattered,
    Staged,
    Value,
    Viewed,
)
from headrace.pipeline.window import Window
from headrace.readers.samples import bounds_of
from headrace.types import Array

_MOST_READS = 8  # of a value that is worked out again for each arm


@Stage
def _choose(second: tensor, first: tensor, arm: tensor) -> tensor:
    return where(arm != 0, second, first)


def merge(which: Array, arms: dict[int, tuple[Scope, Value]], is_if: bool, on_gpu: bool) -> Value:
    """Sample `i` comes from arm `which[i]`. An arm that no sample takes may be missing, or a rehearsal."""
    values = {arm: upload(value) if on_gpu else value for arm, (_, value) in arms.items()}
    if len(kinds := {f"{value.dtype.label} with {value.rank} axes" for value in values.values()}) > 1:
        raise ArgumentError(f"one branch gives {' and another '.join(sorted(kinds))}; they must agree")
    if len(layouts := {value.layout for value in values.values()} - {""}) > 1:
        raise ArgumentError(f"the branches give different layouts: {' and '.join(sorted(layouts))}")
    for layout in layouts:
        values = {arm: value if value.layout else with_layout(value, layout) for arm, value in values.items()}
    join = _Join(which, {arm: scope for arm, (scope, _) in arms.items()})
    if numbers := join.of_numbers(values):
        return numbers
    if not is_if or len(values) < 2:
        return join.apart(values)
    return join.shared([values[0], values[1]]) or join.side_by_side([values[0], values[1]])


def _is_open(value: Any, kind: type) -> bool:
    return isinstance(value, kind) and not (value.stored or value.result)  # type: ignore[attr-defined]


def _unviewed(value: Any) -> tuple[Value, Window]:
    """What lies under any views, and the window onto it."""
    if not _is_open(value, Viewed):
        return value, Window.box(value.shapes)
    source, inner = _unviewed(value.source)
    return source, value.window.then(inner)


def _leaves(value: Any) -> list[Any]:
    """The values and planes that a tree of stages reads."""
    found, seen = [value], {value}
    for given in found:  # It grows. A stage may be reached along very many paths, and is opened once.
        for argument in given.arguments.values() if _is_open(given, Staged) else ():
            if isinstance(argument, Value | Anywhere) and argument not in seen:
                seen.add(argument)
                found.append(argument)
    return [given for given in found if not _is_open(given, Staged)]


def _reads(value: Any) -> int:
    """About how many operands a kernel has that works this value out."""
    if _is_open(value, Viewed):
        return _reads(value.source)
    return sum(map(_reads, _leaves(value))) if _is_open(value, Staged) else 1


def _are_single_values(leaves: list[list[Any]]) -> bool:
    return all(len(own) == 1 and isinstance(own[0], Value) for own in leaves)


def _channels_differ(shapes: Array, layout: str) -> bool:
    return "C" in layout and len(set(shapes[:, layout.index("C")].tolist())) > 1


@dataclass
class _Join:
    which: Array
    scopes: dict[int, Scope]

    def __post_init__(self) -> None:
        self._own = {arm: self.which == arm for arm in self.scopes}
        self._taken = [arm for arm, own in self._own.items() if np.count_nonzero(own)]

    def _woven(self, arrays: Sequence[Array] | dict[int, Array]) -> Array:
        """One array with a row for each sample, from one for each arm."""
        first = arrays[self._taken[0]]
        result = np.empty((len(self.which), *first.shape[1:]), first.dtype)
        for arm in self._taken:
            result[self._own[arm]] = arrays[arm]
        return result

    def apart(self, values: dict[int, Value]) -> Value:
        arms = {arm: view(values[arm], Window.box(values[arm].shapes)) for arm in self._taken}
        first, shapes = arms[self._taken[0]], self._woven({arm: value.shapes for arm, value in arms.items()})
        return Merged(shapes, first.dtype, first.layout, first.on_gpu, self.which, arms)

    def of_numbers(self, values: dict[int, Value]) -> Value | None:
        """Arguments, labels and boxes stay where the planner can see them."""
        batches = {}
        for arm, value in values.items():  # A rehearsal counts too, or the kernel would change when no sample takes it.
            if value.shapes.prod(axis=1).max() > FEW * FEW or not (batch := at_hand(value)):
                return None
            batches[arm] = batch.packed()
        starts = bounds_of(np.array([len(batch.data) for batch in batches.values()]))
        offsets = self._woven({arm: batch.offsets + start for (arm, batch), start in zip(batches.items(), starts)})
        shapes = self._woven({arm: batch.shapes for arm, batch in batches.items()})
        data, first = np.concatenate([batch.data for batch in batches.values()]), values[self._taken[0]]
        return Batch(shapes, first.dtype, first.layout, False, data, offsets)

    def shared(self, pair: Sequence[Value]) -> Value | None:
        """Both arms as steps on sources that are read once, if they can be."""
        if len({(value.dtype, value.layout, value.rank, value.on_gpu) for value in pair}) > 1:
            return None
        first, second = (self.scopes[arm].wholes.get(value) for arm, value in enumerate(pair))
        return first if first and first is second else self._windows(pair) or self._stages(pair)

    def _windows(self, pair: Sequence[Any]) -> Value | None:
        if not any(_is_open(value, Viewed) for value in pair):
            return None
        sources, windows = zip(*map(_unviewed, pair))
        if windows[0].axes != windows[1].axes or not (source := self.shared(sources)):
            return None
        start, step, shapes = (
            self._woven([getattr(one, name) for one in windows]) for name in ("start", "step", "shapes")
        )
        window = Window(windows[0].axes, start, step, shapes, windows[0].flips or windows[1].flips)
        return Viewed(window.shapes, source.dtype, pair[0].layout, source.on_gpu, source, window)

    def _stages(self, pair: Sequence[Any]) -> Value | None:
        """Two trees of stages, on one source or on values from before the `if` whose shapes match in every sample."""
        leaves = [_leaves(value) for value in pair]
        if not any(_is_open(value, Staged) for value in pair):
            return None
        source = self.shared(leaves[0] + leaves[1]) if _are_single_values(leaves) else None
        inputs: list[Any] = [
            {leaf: source or self.scopes[arm].wholes.get(leaf) for leaf in own} for arm, own in enumerate(leaves)
        ]
        wholes = [whole for own in inputs for whole in own.values()]
        if not all(wholes) or len({(whole.shapes.tobytes(), whole.on_gpu) for whole in wholes}) > 1:
            return None
        shapes = wholes[0].shapes
        if any(_channels_differ(shapes, value.layout) for value in (*wholes, *pair)):
            return None
        first, second = (self._arm(arm, inputs[arm], shapes).for_all(pair[arm]) for arm in (0, 1))
        return self._chosen(first, second) if np.array_equal(first.shapes, second.shapes) else None

    def side_by_side(self, pair: Sequence[Value]) -> Value:
        for whole in set(self.scopes[0].wholes.values()) & set(self.scopes[1].wholes.values()):
            if _reads(whole) > _MOST_READS:  # Each `if` of a long row would double the kernel.
                whole.stored = whole.stored or "both branches read it, and it has many operands"
        box = Window.box(self._woven([value.shapes for value in pair]))
        return self._chosen(
            *(view(self._arm(arm, {}).for_all(pair[arm]), replace(box, live=self._own[arm])) for arm in (0, 1))
        )

    def _arm(self, arm: int, done: dict[Any, Any], shapes: Array | None = None) -> "_Arm":
        return _Arm(self.scopes[arm], self._own[arm], done, shapes)

    def _chosen(self, first: Value, second: Value) -> Value:
        """The kernel jumps over the side that a sample does not take."""
        return apply(_choose, first.dtype, second=second, first=first, arm=self.which.astype(np.int32))


@dataclass
class _Arm:
    """Makes an arm's recipes anew for the whole batch. The other samples borrow a neighbour's parameters."""

    scope: Scope
    own: Array
    done: dict[Any, Any]
    shapes: Array | None  # those of the sources in `done`, if all its stages are on them

    def __post_init__(self) -> None:
        self._rows = np.maximum(np.cumsum(self.own) - 1, 0)

    def for_all(self, given: Any) -> Any:
        if given not in self.done:
            self.done[given] = self._made(given)
        return self.done[given]

    def _made(self, given: Any) -> Any:
        rows = self._rows
        if isinstance(given, Parameter):
            return Parameter(given.values[rows], given.axis)
        if isinstance(given, Position):
            return Position(given.axis, given.start[rows], given.step[rows])
        if isinstance(given, Anywhere):
            return Anywhere(self.for_all(given.source), given.axes)
        shapes, fields = given.shapes[rows], dict[str, Any]()
        if self.shapes is not None:
            others = [axis for axis in range(given.rank) if axis != given.layout.find("C")]
            shapes[:, others] = self.shapes[:, others]
        if _is_open(given, Staged):
            fields["arguments"] = {name: self.for_all(argument) for name, argument in given.arguments.items()}
        elif _is_open(given, Resampled):
            fields.update(source=self.for_all(given.source), taps=Taps(*(field[rows] for field in given.taps)))
        elif _is_open(given, Viewed):
            fields.update(source=self.for_all(given.source), window=given.window.for_samples(rows, self.own))
        else:
            return view(self._in_memory(given), replace(Window.box(shapes), live=self.own))
        return given.changed(shapes=shapes, maker=given.maker, **fields)

    def _in_memory(self, value: Value) -> Value:
        whole, value = self.scope.wholes.get(value), value.result or value
        if whole and whole.shapes.all():  # A warp reads one pixel even of the samples that do not take it.
            return whole
        if not np.count_nonzero(self.own):  # Nothing of a rehearsal may run.
            blank = constant(np.zeros((1,) * value.rank, value.dtype.storage), len(self.own), value.layout)
            blank.dtype = value.dtype
            return upload(blank) if value.on_gpu else blank
        form = value.shapes[self._rows], value.dtype, value.layout, value.on_gpu
        scattered = Scattered(*form, value, self._rows, self.own, self.scope.ranks)
        scattered.maker = value.maker
        return scattered
