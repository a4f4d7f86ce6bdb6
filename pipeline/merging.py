"""Joins what the arms of a fork made into one value.

The two arms of an `if` are taken apart from their ends, for as long as both can do the same kind of step. That step is
then done once for the whole batch, so it fuses as any other does. What is left gets a kernel for each arm.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import ArgumentError
from headrace.kernels.filters import Taps
from headrace.kernels.scalar import tensor, where
from headrace.kernels.stage import Stage
from headrace.pipeline.numbers import FEW, at_hand
from headrace.pipeline.primitives import apply, upload, view, with_layout
from headrace.pipeline.scopes import Scope
from headrace.pipeline.values import Anywhere, Batch, Merged, Parameter, Position, Resampled, Staged, Value, Viewed
from headrace.pipeline.window import Window
from headrace.readers.samples import bounds_of
from headrace.types import Array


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
    join = _Join(which, {arm: scope.wholes for arm, (scope, _) in arms.items()})
    if numbers := join.of_numbers(values):
        return numbers
    return (join.fused([values[0], values[1]]) if is_if and len(values) == 2 else None) or join.apart(values)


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
    if _is_open(value, Staged):
        found = (leaf for given in value.arguments.values() for leaf in _leaves(given))
        return list(dict.fromkeys(found))
    return [value] if isinstance(value, Value | Anywhere) else []


def _channels_differ(shapes: Array, layout: str) -> bool:
    return "C" in layout and len(set(shapes[:, layout.index("C")].tolist())) > 1


@dataclass
class _Join:
    which: Array
    wholes: dict[int, dict[Value, Value]]

    def __post_init__(self) -> None:
        self._own = {arm: self.which == arm for arm in self.wholes}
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
        for arm in self._taken:
            if values[arm].shapes.prod(axis=1).max() > FEW * FEW or not (batch := at_hand(values[arm])):
                return None
            batches[arm] = batch.packed()
        starts = bounds_of(np.array([len(batch.data) for batch in batches.values()]))
        offsets = self._woven({arm: batch.offsets + start for (arm, batch), start in zip(batches.items(), starts)})
        shapes = self._woven({arm: batch.shapes for arm, batch in batches.items()})
        data, first = np.concatenate([batch.data for batch in batches.values()]), values[self._taken[0]]
        return Batch(shapes, first.dtype, first.layout, False, data, offsets)

    def fused(self, pair: Sequence[Value]) -> Value | None:
        first, second = (self.wholes[arm].get(value) for arm, value in enumerate(pair))
        if first and first is second:
            return first
        steps: list[Callable[[Sequence[Any]], Value | None]] = [self._windows, self._stages, self._samplers]
        return next(filter(None, (step(pair) for step in steps)), None)

    def _before(self, pair: Sequence[Value]) -> Value | None:
        """The sources of a step that both arms share. Unless they fuse too, nothing is gained."""
        forms = {(value.dtype, value.layout, value.rank, value.on_gpu) for value in pair}
        return self.fused(pair) if len(forms) == 1 else None

    def _windows(self, pair: Sequence[Any]) -> Value | None:
        if not any(_is_open(value, Viewed) for value in pair):
            return None
        sources, windows = zip(*map(_unviewed, pair))
        if windows[0].axes != windows[1].axes or not (source := self._before(sources)):
            return None
        start, step, shapes = (
            self._woven([getattr(one, name) for one in windows]) for name in ("start", "step", "shapes")
        )
        window = Window(windows[0].axes, start, step, shapes, windows[0].flips or windows[1].flips)
        return Viewed(window.shapes, source.dtype, pair[0].layout, source.on_gpu, source, window)

    def _samplers(self, pair: Sequence[Any]) -> Value | None:
        if not all(_is_open(value, Resampled) for value in pair) or pair[0].axes != pair[1].axes:
            return None
        if not (source := self._before([value.source for value in pair])):
            return None
        taps, filters = Taps(*map(self._woven, zip(pair[0].taps, pair[1].taps))), pair[0].filters | pair[1].filters
        return pair[0].changed(
            shapes=self._woven([one.shapes for one in pair]), source=source, taps=taps, filters=filters
        )

    def _stages(self, pair: Sequence[Any]) -> Value | None:
        """Both trees of stages go into the kernel, which jumps over the one that a sample does not take."""
        leaves = [_leaves(value) for value in pair]
        if not any(_is_open(value, Staged) for value in pair):
            return None
        if [len(own) for own in leaves] != [1, 1]:
            return self._on_several(pair, leaves)
        planes = [leaf if isinstance(leaf, Anywhere) else None for (leaf,) in leaves]
        inputs = [plane.source if plane else leaf for plane, (leaf,) in zip(planes, leaves)]
        if not (source := self._before(inputs)):
            return self._on_several(pair, leaves)
        shapes = self._woven([value.shapes for value in pair])
        if any(_channels_differ(rows, source.layout) for rows in (shapes, source.shapes)):
            return None
        if (axes := {plane.axes for plane in planes if plane}) and (len(axes) > 1 or not source.shapes.all()):
            return None
        plain = source
        for both in map(list, axes):  # A warp's output need not be the size of its input.
            _unviewed(source)[0].stored = "a branch reads it anywhere"
            plain = view(source, Window.box(source.shapes).along(both, 0, 1, shapes[:, both]))
        inner = [Anywhere(source, plane.axes) if plane else plain for plane in planes]
        return self._chosen(pair, [{leaf: whole} for (leaf,), whole in zip(leaves, inner)], plain.shapes)

    def _on_several(self, pair: Sequence[Any], leaves: list[list[Any]]) -> Value | None:
        """Stages on several values from before the `if`. Those must match for every sample, whichever arm it takes."""
        inputs: list[Any] = [{leaf: self.wholes[arm].get(leaf) for leaf in own} for arm, own in enumerate(leaves)]
        wholes = [whole for own in inputs for whole in own.values()]
        if not all(wholes) or len({(whole.shapes.tobytes(), whole.on_gpu) for whole in wholes}) > 1:
            return None
        if any(_channels_differ(wholes[0].shapes, value.layout) for value in (*wholes, *pair)):
            return None
        return self._chosen(pair, inputs, wholes[0].shapes)

    def _chosen(self, pair: Sequence[Any], inputs: list[dict[Any, Any]], shapes: Array) -> Value | None:
        first, second = (self._for_all(pair[arm], arm, inputs[arm], shapes) for arm in (0, 1))
        if not np.array_equal(first.shapes, second.shapes):
            return None
        return apply(_choose, first.dtype, second=second, first=first, arm=self.which.astype(np.int32))

    def _for_all(self, value: Any, arm: int, done: dict[Any, Any], shapes: Array) -> Any:
        """An arm's tree of stages on the whole batch. The other samples borrow a neighbour's parameters."""
        rows = np.maximum(np.cumsum(self._own[arm]) - 1, 0)

        def spread(given: Any) -> Any:
            if given in done:
                return done[given]
            if isinstance(given, Parameter):
                return Parameter(given.values[rows], given.axis)
            if isinstance(given, Position):
                return Position(given.axis, given.start[rows], given.step[rows])
            own, channel = shapes.copy(), given.layout.find("C")
            if channel >= 0:
                own[:, channel] = given.shapes[0, channel]
            arguments = {name: spread(argument) for name, argument in given.arguments.items()}
            done[given] = given.changed(shapes=own, arguments=arguments, maker=given.maker)
            return done[given]

        return spread(value)
