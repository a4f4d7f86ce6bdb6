"""Crops, flips and transposes: one coordinate map for each axis, which any chain of them folds into."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from headrace.types import Array


@dataclass(frozen=True, eq=False)
class Window:
    """Index `i` on axis `a` reads index `start[:, a] + i * step[:, a]` on the source's axis `axes[a]`.

    The arrays have a row for each sample. A window may reach outside its source; what it reads there is unspecified.
    """

    axes: tuple[int, ...]
    start: Array
    step: Array
    shapes: Array

    @classmethod
    def box(cls, shapes: Array, start: Array | None = None) -> "Window":
        start = np.zeros_like(shapes) if start is None else start
        return cls(tuple(range(shapes.shape[1])), start, np.ones_like(shapes), shapes)

    def then(self, inner: "Window") -> "Window":
        """This window onto what `inner` shows, as one onto `inner`'s source."""
        start, step = inner.start[:, self.axes], inner.step[:, self.axes]
        axes = tuple(inner.axes[axis] for axis in self.axes)
        return Window(axes, start + step * self.start, step * self.step, self.shapes)

    def along(self, axes: int | Sequence[int], start: Array | int, step: Array | int, size: Array | int) -> "Window":
        """This window with new maps for some axes."""
        starts, steps, shapes = self.start.copy(), self.step.copy(), self.shapes.copy()
        starts[:, axes], steps[:, axes], shapes[:, axes] = start, step, size
        return replace(self, start=starts, step=steps, shapes=shapes)

    def flipped(self, axis: int, flags: Array | bool) -> "Window":
        start, step, size = self.start[:, axis], self.step[:, axis], self.shapes[:, axis]
        return self.along(axis, start + flags * step * (size - 1), np.where(flags, -step, step), size)

    def transposed(self, order: Sequence[int]) -> "Window":
        axes = tuple(self.axes[axis] for axis in order)
        return Window(axes, self.start[:, order], self.step[:, order], self.shapes[:, order])

    def reach(self, source_shapes: Array) -> tuple[Array, Array]:
        """The lowest and highest index of the source that is read, on each of its axes. Empty only if the source is."""
        order = np.argsort(self.axes).tolist()
        first, last = self.start[:, order], (self.start + self.step * np.maximum(self.shapes - 1, 0))[:, order]
        return clipped(np.minimum(first, last), np.maximum(first, last), source_shapes)


def clipped(low: Array, high: Array, extents: Array) -> tuple[Array, Array]:
    """An inclusive range moved inside `extents`. It keeps at least one index, unless the extent is 0."""
    return np.maximum(np.minimum(low, extents - 1), 0), np.minimum(np.maximum(high, 0), extents - 1)


def dense_strides(shapes: Array) -> Array:
    strides = np.ones_like(shapes)
    strides[:, :-1] = np.cumprod(shapes[:, :0:-1], axis=1)[:, ::-1]
    return strides
