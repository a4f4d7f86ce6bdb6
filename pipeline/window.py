"""Crops, flips and transposes: one coordinate map for each axis, which any chain of them folds into."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from headrace.types import Array


@dataclass(frozen=True, eq=False)
class Window:
    """Index `i` on axis `a` reads index `start[:, a] + i * step[:, a]` on the source's axis `axes[a]`.

    The arrays have a row for each sample. A window may reach outside its source; what it reads there is unspecified.
    An axis whose source axis is -1 is new, and repeats the rest.
    """

    axes: tuple[int, ...]
    start: Array
    step: Array
    shapes: Array
    flips: bool = False  # whether it may run backwards, in this batch or another
    live: Array | None = None  # the samples that it reads, if not all. What the others show is unspecified

    @classmethod
    def box(cls, shapes: Array, start: Array | None = None) -> "Window":
        start = np.zeros(shapes.shape, np.int64) if start is None else start
        return cls(tuple(range(shapes.shape[1])), start, np.zeros(shapes.shape, np.int64) + 1, shapes)

    @classmethod
    def spreading(cls, own: Array, shapes: Array) -> "Window":
        """Samples of their `own` shapes as `shapes`, by NumPy's broadcasting."""
        new, step = shapes.shape[1] - own.shape[1], np.zeros(shapes.shape, np.int64)
        step[:, new:] = own == shapes[:, new:]
        return cls((*[-1] * new, *range(own.shape[1])), np.zeros(shapes.shape, np.int64), step, shapes)

    def then(self, inner: "Window") -> "Window":
        """This window onto what `inner` shows, as one onto `inner`'s source."""
        live = inner.live if self.live is None else self.live if inner.live is None else self.live & inner.live
        if not inner.axes:
            return Window(self.axes, self.start, self.step, self.shapes, self.flips, live)
        start, step = inner.start.take(self.axes, 1), inner.step.take(self.axes, 1)
        axes = tuple(inner.axes[axis] if axis >= 0 else -1 for axis in self.axes)
        if -1 in self.axes:
            start = start * (np.array(self.axes) >= 0)
        return Window(axes, start + step * self.start, step * self.step, self.shapes, self.flips or inner.flips, live)

    def along(self, axes: int | Sequence[int], start: Array | int, step: Array | int, size: Array | int) -> "Window":
        """This window with new maps for some axes."""
        starts, steps, shapes = self.start.copy(), self.step.copy(), self.shapes.copy()
        starts[:, axes], steps[:, axes], shapes[:, axes] = start, step, size
        return Window(self.axes, starts, steps, shapes, self.flips, self.live)

    def flipped(self, axis: int, flags: Array | bool) -> "Window":
        start, step, size = self.start[:, axis], self.step[:, axis], self.shapes[:, axis]
        window = self.along(axis, start + flags * step * (size - 1), np.where(flags, -step, step), size)
        return (
            window if flags is False else Window(self.axes, window.start, window.step, window.shapes, True, self.live)
        )

    def transposed(self, order: Sequence[int]) -> "Window":
        axes = tuple(self.axes[axis] for axis in order)
        maps = self.start.take(order, 1), self.step.take(order, 1), self.shapes.take(order, 1)
        return Window(axes, *maps, self.flips, self.live)

    def for_samples(self, rows: Array, live: Array) -> "Window":
        """Sample `i` gets the window of `rows[i]`, if it is `live`."""
        live = live if self.live is None else live & self.live[rows]
        return Window(self.axes, self.start[rows], self.step[rows], self.shapes[rows], self.flips, live)

    def reach(self, source_shapes: Array) -> tuple[Array, Array]:
        """The lowest and highest index of the source that is read, on each of its axes. Empty only if the source is."""
        order = [self.axes.index(axis) for axis in range(source_shapes.shape[1])]
        first = self.start.take(order, 1)
        last = (self.start + self.step * np.maximum(self.shapes - 1, 0)).take(order, 1)
        return clipped(np.minimum(first, last), np.maximum(first, last), source_shapes)


def clipped(low: Array, high: Array, extents: Array) -> tuple[Array, Array]:
    """An inclusive range moved inside `extents`. It keeps at least one index, unless the extent is 0."""
    return np.maximum(np.minimum(low, extents - 1), 0), np.minimum(np.maximum(high, 0), extents - 1)


def dense_strides(shapes: Array) -> Array:
    strides = np.ones(shapes.shape, np.int64)
    for axis in range(shapes.shape[1] - 1, 0, -1):  # NumPy is slow along a short axis.
        strides[:, axis - 1] = strides[:, axis] * shapes[:, axis]
    return strides
