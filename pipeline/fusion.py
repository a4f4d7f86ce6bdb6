"""Fusion: the rules that pull as much of a value's recipe as they can into one kernel.

A window is carried from the kernel's output back towards its inputs. Each rule moves it across one kind of value, or
declines; what no rule takes is read from memory, and the window then says how much of it is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from headrace.kernels.filters import Taps
from headrace.kernels.program import Apply
from headrace.pipeline.values import Parameter, Position, Resampled, Staged, Value, Viewed
from headrace.pipeline.window import Window, clipped


@dataclass(frozen=True, eq=False)
class Sampler:
    axes: tuple[int, int]  # of the kernel's output, in order
    taps: Taps
    filters: int


@dataclass(frozen=True, eq=False)
class Load:
    """An operand from memory. On a sampler's axes, the window covers the source pixels that the taps count in."""

    source: Value
    window: Window
    sampler: Sampler | None


Operation = Load | Parameter | Position | Apply


@dataclass(eq=False)
class Fusion:
    """The operations that compute `window` of `root` in one kernel. Each may use the results before it."""

    root: Value
    window: Window
    operations: list[Operation] = field(default_factory=list)
    sampled_axes: tuple[int, int] | None = None
    _done: dict[tuple[Value, Window], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.lower(self.root, self.window)

    @property
    def loads(self) -> list[Load]:
        return [operation for operation in self.operations if isinstance(operation, Load)]

    def emit(self, operation: Operation) -> int:
        self.operations.append(operation)
        return len(self.operations) - 1

    def lower(self, value: Value, window: Window, sampler: Sampler | None = None) -> int:
        """Which operation gives `window` of `value`, resampled by `sampler` if there is one."""
        if (value, window) not in self._done:
            fusible = value is self.root or not (value.stored or value.result)
            results = (rule(self, value, window, sampler) for rule in (RULES if fusible else ()))
            result = next((result for result in results if result is not None), None)
            if result is None:
                result = self.emit(Load(value.result or value, window, sampler))
            self._done[value, window] = result
        return self._done[value, window]


Rule = Callable[[Fusion, Value, Window, Sampler | None], int | None]
RULES: list[Rule] = []


def rule(function: Rule) -> Rule:
    RULES.append(function)
    return function


@rule
def merge_windows(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> int | None:
    """A window onto a window is a window. Taps stay inside theirs, so a crop before a resize keeps its own edges."""
    if not isinstance(value, Viewed):
        return None
    return fusion.lower(value.source, window.then(value.window), sampler)


@rule
def move_window_before_stage(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> int | None:
    """A stage treats each element alone, so it may as well be given just those that are kept.

    Under a sampler it would run again for every tap, so there it keeps a kernel of its own.
    """
    if not isinstance(value, Staged) or sampler:
        return None
    arguments = tuple(
        (name, fusion.lower(given, window) if isinstance(given, Value) else fusion.emit(_seen_through(given, window)))
        for name, given in value.arguments.items()
    )
    return fusion.emit(Apply(value.stage, arguments, value.dtype))


@rule
def fold_window_into_taps(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> int | None:
    """Tap positions are linear in the output index, so a crop or a flip only moves their origin and step.

    Two interpolations in a row stay two kernels, and so do two on different axes.
    """
    if not isinstance(value, Resampled) or sampler:
        return None
    first, second = (window.axes.index(axis) for axis in value.axes)
    axes = min(first, second), max(first, second)
    if fusion.sampled_axes not in (None, axes):
        return None
    fusion.sampled_axes = axes
    taps = value.taps if first < second else Taps(*(pair[:, ::-1] for pair in value.taps))
    taps = taps._replace(origin=taps.origin + window.start[:, axes] * taps.step, step=taps.step * window.step[:, axes])
    extents = value.source.shapes[:, [window.axes[axis] for axis in axes]]
    low, high = clipped(*taps.reach(window.shapes[:, axes]), extents)
    sampler = Sampler(axes, taps._replace(origin=taps.origin - (low << 32)), value.filters)
    return fusion.lower(value.source, window.along(axes, low, 1, high - low + 1), sampler)


def _seen_through(argument: Parameter | Position, window: Window) -> Parameter | Position:
    if argument.axis is None:
        return argument
    axis = window.axes.index(argument.axis)
    start, step = window.start[:, axis], window.step[:, axis]
    if isinstance(argument, Position):
        return Position(axis, argument.start + argument.step * start, argument.step * step)
    length = max(window.shapes[:, axis].max(), 1)
    if length == argument.values.shape[1] and not np.count_nonzero(start | step - 1):
        return Parameter(argument.values, axis)
    indices = start[:, None] + step[:, None] * np.arange(length)
    return Parameter(np.take_along_axis(argument.values, indices.clip(0, argument.values.shape[1] - 1), axis=1), axis)
