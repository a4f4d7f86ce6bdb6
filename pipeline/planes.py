"""Cuts samples of any rank into the planes that kernels work on, and writes each plane's row of the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import brief
from headrace.kernels import program, table
from headrace.pipeline.buffers import Placement
from headrace.pipeline.fusion import Fusion, Load, Operation, Sampler
from headrace.pipeline.values import Parameter, Position, Value
from headrace.pipeline.window import dense_strides
from headrace.readers.samples import bounds_of
from headrace.types import Array

_NONE = -1  # An extra last axis, of length 1, stands in where a sample has no y, x or channel axis.


def _extended(array: Array, value: int) -> Array:
    result = np.full((len(array), array.shape[1] + 1), value)
    result[:, :-1] = array
    return result


@brief
def _meet(window: Array, stored: Array, offsets: Array, found: Array) -> None:
    """From a window's start, step and shapes, and the strides, low and high that are `stored`, find its own three."""
    for sample in range(len(offsets)):
        missed, offset = False, 0
        for axis in range(window.shape[2]):
            start, step, size = window[0, sample, axis], window[1, sample, axis], window[2, sample, axis]
            below, above = stored[1, sample, axis] - start, stored[2, sample, axis] - start
            nearest, farthest = (-above, -below) if step < 0 else (below, above)
            if step:
                low, high = max(-(-nearest // abs(step)), 0), min(farthest // abs(step), size - 1)
            else:
                low, high = 0, size - 1 if below <= 0 <= above else -1
            missed |= low > high
            offset += (step * low - below) * stored[0, sample, axis]
            found[0, sample, axis] = step * stored[0, sample, axis]
            found[1, sample, axis], found[2, sample, axis] = low, high
        offsets[sample] += 0 if missed else offset
        for axis in range(found.shape[2] if missed else 0):
            found[1, sample, axis], found[2, sample, axis] = 0, -1


@dataclass
class _Access:
    """A load in the kernel's own coordinates: indices from `low` to `high` are in memory, and `low` is at `offsets`."""

    offsets: Array
    strides: Array
    low: Array
    high: Array

    @classmethod
    def of(cls, load: Load, placement: Placement) -> "_Access":
        window, stored = load.window, np.array([placement.strides, placement.low, placement.high])
        if -1 in window.axes:
            stored = np.concatenate([stored, np.zeros((*stored.shape[:2], 1), np.int64)], axis=2)
        offsets, found = placement.offsets.copy(), np.zeros((3, len(window.shapes), len(window.axes) + 1), np.int64)
        _meet(np.array([window.start, window.step, window.shapes]), stored.take(window.axes, 2), offsets, found)
        return cls(offsets, *found)


class Planes:
    """A fusion as a `program`, and the `rows` of its table. Sample `i` has rows `bounds[i]` to `bounds[i + 1]`."""

    def __init__(self, fusion: Fusion, placements: Mapping[Value, Placement], out_offsets: Array) -> None:
        self._shapes = _extended(fusion.window.shapes, 1)
        self._out_strides = _extended(dense_strides(fusion.window.shapes), 1)
        self._accesses = {load: _Access.of(load, placements[load.source]) for load in fusion.loads}
        self._choose_axes(fusion)
        self._enumerate()
        rank, channels = fusion.root.rank, int(self._shapes[0, self._channel])
        after_x = list(range(self._x + 1, rank)) if self._x != _NONE else []
        pitch = 1 if not after_x else channels if after_x == [self._channel] else None
        instructions = tuple(map(self._instruction, fusion.operations))
        self.program = program.Program.of(instructions, fusion.root.dtype, channels, pitch)
        columns = self.program.columns
        self.rows = np.zeros((self.bounds[-1], columns[-1]), np.int64)
        self._write_head(out_offsets)
        for operation, start, end in zip(fusion.operations, columns, columns[1:]):
            match operation:
                case Load():
                    self._write_load(operation, self.rows[:, start:end])
                case Parameter(values, axis):
                    words = table.words(values)[self._sample]
                    indices = np.minimum(self._indices(_NONE if axis is None else axis), values.shape[1] - 1)
                    outer = axis in self._outer
                    self.rows[:, start:end] = np.take_along_axis(words, indices, 1) if outer else words.take(indices, 1)
                case Position():
                    self._write_position(operation, self.rows[:, start:end])

    def _choose_axes(self, fusion: Fusion) -> None:
        self._channel = fusion.channel_axis
        if fusion.sampled_axes:
            self._y, self._x = fusion.sampled_axes
            return
        # A parameter has one value for each plane and channel, so y and x cannot be axes that it varies along.
        taken = {given.axis for given in fusion.operations if isinstance(given, Parameter)}
        counted = {given.axis for given in fusion.operations if isinstance(given, Position)}
        self._x = last = fusion.root.rank - 1
        if last > 0 and self._channel in (_NONE, last) and fusion.has_few(last):
            # Interleaved channels that are all treated alike are quickest as one run. That must hold for every batch.
            is_alike = not (taken | counted) & {last - 1, last} and fusion.is_steady
            self._channel = _NONE if is_alike and self._merge_into_x(last - 1) else last
        taken.add(self._channel)
        free = [_NONE, _NONE, *(axis for axis in range(last + 1) if axis not in taken)]
        self._x = free.pop()
        while free[-1] != _NONE and not counted & {self._x, free[-1]} and self._merge_into_x(free[-1]):
            free.pop()
        self._y = free[-1]

    def _merge_into_x(self, axis: int) -> bool:
        """Where every operand runs on from one row to the next, make them one long row."""
        x, accesses, width = self._x, self._accesses.values(), self._shapes[:, self._x]
        if (self._shapes[:, axis] == 1).all():
            return True
        every_strides = [self._out_strides, *(access.strides for access in accesses)]
        if not all((strides[:, axis] == strides[:, x] * width).all() for strides in every_strides):
            return False
        whole = ((access.high - access.low + 1 == self._shapes)[:, [axis, x]].all() for access in accesses)
        if not all(whole):
            return False
        self._shapes[:, x] *= self._shapes[:, axis]
        self._shapes[:, axis] = 1
        for access in accesses:
            access.high[:, [axis, x]] = self._shapes[:, [axis, x]] - 1
        return True

    def _enumerate(self) -> None:
        """Find each plane's sample, and its index on every axis other than y, x and the channels."""
        rank = self._shapes.shape[1] - 1
        self._outer = [axis for axis in range(rank) if axis not in (self._y, self._x, self._channel)]
        counts = self._shapes[:, self._outer].prod(axis=1) * self._shapes.all(axis=1)
        self.bounds = bounds_of(counts)
        self._index: dict[int, Array] = {}
        self._sample: Any = slice(None)  # as for images, which spares many copies
        if not self._outer and self.bounds[-1] == len(counts):
            return
        self._sample = np.repeat(np.arange(len(counts)), counts)
        rest = np.arange(self.bounds[-1]) - self.bounds[self._sample]
        for axis in reversed(self._outer):
            rest, self._index[axis] = np.divmod(rest, self._shapes[self._sample, axis])

    def _indices(self, axis: int) -> Array:
        """The index along `axis` at pixel (0, 0), as an array that broadcasts to planes by channels."""
        if axis in self._outer:
            return self._index[axis][:, None]
        return np.arange(table.MAX_CHANNELS) * (axis == self._channel)

    def _write_head(self, offsets: Array) -> None:
        rows, strides = self.rows, self._out_strides[self._sample]
        rows[:, table.HEIGHT : table.WIDTH + 1] = self._shapes[:, [self._y, self._x]][self._sample]
        rows[:, table.OUT] = offsets[self._sample] + sum(self._index[axis] * strides[:, axis] for axis in self._outer)
        rows[:, table.OUT_Y : table.OUT_CHANNEL + 1] = strides[:, [self._y, self._x, self._channel]]

    def _write_load(self, load: Load, rows: Array) -> None:
        access, sample = self._accesses[load], self._sample
        strides, low, high = access.strides[sample], access.low[sample], access.high[sample]
        offsets = access.offsets[sample][:, None]
        for axis in (*self._outer, self._channel):  # Outside the source any pixel will do, so take the nearest.
            first, last = low[:, axis, None], high[:, axis, None]
            offsets = offsets + np.maximum(np.minimum(self._indices(axis), last) - first, 0) * strides[:, axis, None]
        rows[:, : table.MAX_CHANNELS] = offsets
        axes = [self._y, self._x]
        fields = [strides[:, axes], low[:, axes], high[:, axes]]
        if load.sampler and load.sampler.taps:
            fields += [table.words(pair)[sample] for pair in load.sampler.taps]
        for column, pair in enumerate(fields):
            rows[:, table.Y_AXIS + column :: table.AXIS_COLUMNS] = pair

    def _write_position(self, position: Position, rows: Array) -> None:
        start, step = position.start[self._sample], position.step[self._sample]
        rows[:, : table.MAX_CHANNELS] = start[:, None] + step[:, None] * self._indices(position.axis)
        rows[:, table.SLOPE_Y] = step * (position.axis == self._y)
        rows[:, table.SLOPE_X] = step * (position.axis == self._x)

    def _instruction(self, operation: Operation) -> program.Instruction:
        match operation:
            case Load(source, window, None):
                return program.Read(source.dtype, repeats=self._x == _NONE or not window.step[:, self._x].any())
            case Load(source, _, Sampler(_, taps, filters, transposed)):
                return program.Read(source.dtype, filters, taps is None, transposed)
            case Parameter(values, axis):
                return program.Parameter(types.to_dali_type(values.dtype), axis == self._channel)
            case Position(axis):
                return program.Position(axis == self._channel)
        assert isinstance(operation, program.Apply)
        return operation
