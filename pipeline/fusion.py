"""Fusion: the rules that pull as much of a value's recipe as they can into one kernel.

A window is carried from the kernel's output back towards its inputs. Each rule moves it across one kind of value, or
says why it cannot. What no rule takes is read from memory, and the window then says how much of it is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from headrace.kernels.filters import Taps
from headrace.kernels.program import Apply
from headrace.kernels.table import MAX_CHANNELS
from headrace.pipeline.values import (
    Anywhere,
    Decoded,
    Merged,
    Parameter,
    Part,
    Position,
    Resampled,
    Reshaped,
    Scattered,
    Staged,
    Swept,
    Value,
    Viewed,
)
from headrace.pipeline.window import Window, clipped


@dataclass(frozen=True, eq=False)
class Sampler:
    """Reads between the pixels of two axes: by `taps`, or with none, wherever a stage says."""

    axes: tuple[int, int]  # of the kernel's output, in order
    taps: Taps | None
    filters: int = 0
    transposed: bool = False


@dataclass(frozen=True, eq=False)
class Load:
    """An operand from memory. On a sampler's axes, the window covers the source pixels that the taps count in."""

    source: Value
    window: Window
    sampler: Sampler | None
    reason: str | None  # why the source is not computed in this kernel, unless it is only data


Operation = Load | Parameter | Position | Apply


@dataclass(eq=False)
class Fusion:
    """The operations that compute `window` of `root` in one kernel. Each may use the results before it."""

    root: Value
    window: Window
    operations: list[Operation] = field(default_factory=list)
    sampled_axes: tuple[int, int] | None = None
    fused: list[Value] = field(default_factory=list)
    _done: dict[tuple[Value, Window], int] = field(default_factory=dict)
    _origins: dict[Window, Window] = field(default_factory=dict)
    _pixels: dict[tuple[Window, int], Window] = field(default_factory=dict)

    def __post_init__(self) -> None:
        axis = self.root.layout.find("C")
        self.channel_axis = axis if axis >= 0 and self.has_few(axis) else -1
        self.lower(self.root, self.window)

    def has_few(self, axis: int) -> bool:
        """Whether a kernel can hold a pixel's values along this axis together: every sample has the same few."""
        counts = set(self.window.shapes[:, axis].tolist())
        return len(counts) == 1 and 1 <= counts.pop() <= MAX_CHANNELS

    @property
    def is_steady(self) -> bool:
        """Whether it treats channels alike, and its operands run the same way in every batch."""
        mixes = any(isinstance(operation, Apply) and operation.mixes for operation in self.operations)
        return not mixes and not any(
            load.window.flips or load.window.live is not None or isinstance(load.source, Decoded) for load in self.loads
        )

    @property
    def loads(self) -> list[Load]:
        return [operation for operation in self.operations if isinstance(operation, Load)]

    def emit(self, operation: Operation) -> int:
        self.operations.append(operation)
        return len(self.operations) - 1

    def lower(self, value: Value, window: Window, sampler: Sampler | None = None) -> int:
        """Which operation gives `window` of `value`, read by `sampler` if there is one."""
        if (value, window) not in self._done:
            if value is self.root or not (value.stored or value.result):
                for rule in RULES:
                    if (result := rule(self, value, window, sampler)) is not None:
                        break
            else:
                result = "an earlier phase computed it" if value.result else value.stored
            if isinstance(result, int):
                self.fused.append(value)
            else:
                result = self.emit(Load(value.result or value, window, sampler, result))
            self._done[value, window] = result
        return self._done[value, window]

    def whole_pixels(self, window: Window, count: int) -> Window:
        """`window`, on the first `count` channels. Equal ones are one object, so what they read is lowered once."""
        origin, axis = self._origins.get(window, window), self.channel_axis
        if (origin.start[0, axis], origin.step[0, axis], origin.shapes[0, axis]) == (0, 1, count):
            return origin
        if (origin, count) not in self._pixels:
            self._pixels[origin, count] = made = origin.along(axis, 0, 1, count)
            self._origins[made] = origin
        return self._pixels[origin, count]

    def sample_along(self, window: Window, source_axes: tuple[int, int]) -> tuple[tuple[int, int], bool] | None:
        """Make two axes the kernel's y and x, if it has no others. Returns them, and whether they are swapped."""
        first, second = (window.axes.index(axis) for axis in source_axes)
        axes = min(first, second), max(first, second)
        if self.sampled_axes not in (None, axes) or self.channel_axis in axes:
            return None
        self.sampled_axes = axes
        return axes, first > second


# A rule returns the operation that gives the value, or why it cannot, or None for another kind of value.
Rule = Callable[[Fusion, Value, Window, Sampler | None], int | str | None]
RULES: list[Rule] = []
_TWO_INTERPOLATIONS = "two interpolations in a row stay two kernels"
_OTHER_AXES = "the next kernel interpolates along other axes"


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
def move_window_before_stage(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> int | str | None:
    """A stage treats each element alone, so it may as well be given just those that are kept."""
    if not isinstance(value, Staged):
        return None
    planes = {name: given for name, given in value.arguments.items() if isinstance(given, Anywhere)}
    if sampler:
        return (
            _TWO_INTERPOLATIONS if _interpolates(value) else "under an interpolation it would run again for every tap"
        )
    picks: tuple[int, ...] = ()
    if value.mixes:
        axis = window.axes.index(value.layout.index("C"))
        start, step = window.start[:, axis], window.step[:, axis]
        if fusion.channel_axis < 0 and axis not in (fusion.sampled_axes or ()) and fusion.has_few(axis):
            fusion.channel_axis = axis  # The output's layout need not name it.
        if axis != fusion.channel_axis or (start != start[0]).any() or (step != step[0]).any():
            return "it mixes channels, and the next kernel does not hold the same ones of each pixel together"
        last = int(value.shapes[0, window.axes[axis]]) - 1
        picks = tuple(min(max(int(start[0] + step[0] * lane), 0), last) for lane in range(MAX_CHANNELS))
        window = fusion.whole_pixels(window, value.mixes)
    places = {}
    for name, given in planes.items():
        if not (found := fusion.sample_along(window, given.axes)):
            return _OTHER_AXES
        axes, swapped = found
        whole = window.along(axes, 0, 1, given.source.shapes[:, [window.axes[axis] for axis in axes]])
        places[name] = fusion.lower(given.source, whole, Sampler(axes, None, transposed=swapped))
    for name, other in value.arguments.items():
        if isinstance(other, Value):
            places[name] = fusion.lower(other, window)
        elif not isinstance(other, Anywhere):
            places[name] = fusion.emit(_seen_through(other, window))
    return fusion.emit(Apply(value.stage, tuple(places.items()), value.dtype, value.mixes, picks))


@rule
def fold_window_into_taps(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> int | str | None:
    """Tap positions are linear in the output index, so a crop or a flip only moves their origin and step."""
    if not isinstance(value, Resampled):
        return None
    if sampler or not (found := fusion.sample_along(window, value.axes)):
        return _TWO_INTERPOLATIONS if sampler else _OTHER_AXES
    axes, swapped = found
    taps = Taps(*(pair[:, ::-1] for pair in value.taps)) if swapped else value.taps
    taps = taps._replace(origin=taps.origin + window.start[:, axes] * taps.step, step=taps.step * window.step[:, axes])
    extents = value.source.shapes[:, [window.axes[axis] for axis in axes]]
    low, high = clipped(*taps.reach(window.shapes[:, axes]), extents)
    sampler = Sampler(axes, taps._replace(origin=taps.origin - (low << 32)), value.filters)
    return fusion.lower(value.source, window.along(axes, low, 1, high - low + 1), sampler)


@rule
def stop_at_whole_samples(fusion: Fusion, value: Value, window: Window, sampler: Sampler | None) -> str | None:
    if isinstance(value, Reshaped):
        return "a new shape needs the elements in memory, in order"
    if isinstance(value, Merged):
        return "its branches have kernels of their own"
    if isinstance(value, Scattered):
        return "a branch makes it for its own samples"
    if isinstance(value, Part):
        return "a branch with a kernel of its own reads it"
    return "each of its results reads many elements" if isinstance(value, Swept) else None


def _interpolates(value: Staged) -> bool:
    """Whether the operator that made a value interpolates, and not only converts the result."""
    first = next(iter(value.arguments.values()))
    if isinstance(first, Value) and first.maker is not value.maker:
        return False
    return _interpolates(first) if isinstance(first, Staged) else isinstance(first, Resampled | Anywhere)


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
