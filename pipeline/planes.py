"""Cuts samples of any rank into the planes that kernels work on, and writes each plane's row of the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import brief
from headrace.kernels import program, table
from headrace.pipeline import rows
from headrace.pipeline.buffers import Placement
from headrace.pipeline.fusion import Fusion, Load, Operation, Sampler
from headrace.pipeline.values import Parameter, Position, Value
from headrace.pipeline.window import dense_strides
from headrace.types import Array

_NONE = -1  # An extra last axis, of length 1, stands in where a sample has no y, x or channel axis.


def _extended(array: Array, value: int) -> Array:
    result = np.empty((len(array), array.shape[1] + 1), np.int64)
    result[:, :-1], result[:, -1] = array, value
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


@cache
def _parameter(dtype: Any, by_channel: bool) -> program.Parameter:
    return program.Parameter(types.to_dali_type(dtype), by_channel)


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
        if window.live is not None:
            idle = ~window.live
            offsets[idle], found[1, idle], found[2, idle] = placement.offsets[idle], 0, -1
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
        axes, planes = (self._y, self._x, self._channel), (self.rows, self._places)
        rows.write_heads(*planes, axes, self._shapes, self._out_strides, out_offsets.copy())
        for operation, column in zip(fusion.operations, columns):
            if isinstance(operation, Parameter):
                axis = _NONE if operation.axis is None else operation.axis
                words = table.words(operation.values).astype(np.int64, order="C")
                rows.write_parameter(*planes, column, axis, operation.axis == self._channel, words)
            elif isinstance(operation, Load):
                access = self._accesses[operation]
                rows.write_load(*planes, column, axes, access.offsets, access.strides, access.low, access.high)
                if operation.sampler and (taps := operation.sampler.taps):
                    rows.write_taps(*planes, column, np.array(list(map(table.words, taps)), np.int64))
            elif isinstance(operation, Position):
                rows.write_position(
                    *planes, column, axes, operation.axis, np.array([operation.start, operation.step], np.int64)
                )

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
        axes, self.bounds = (self._y, self._x, self._channel), np.zeros(len(self._shapes) + 1, np.int64)
        rows.count_planes(self._shapes, axes, self.bounds)
        self._places = np.zeros((self.bounds[-1], self._shapes.shape[1] + 1), np.int64)
        rows.list_planes(self._shapes, axes, self.bounds, self._places)

    def _instruction(self, operation: Operation) -> program.Instruction:
        if isinstance(operation, Parameter):
            return _parameter(operation.values.dtype, operation.axis == self._channel)
        match operation:
            case Load(source, window, None):
                return program.Read(source.dtype, repeats=self._x == _NONE or not window.step[:, self._x].any())
            case Load(source, _, Sampler(_, taps, filters, transposed)):
                return program.Read(source.dtype, filters, taps is None, transposed)
            case Position(axis):
                return program.Position(axis == self._channel)
        assert isinstance(operation, program.Apply)
        return operation
