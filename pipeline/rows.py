"""Writes the rows of a kernel's table, as `kernels.table` lays them out. NumPy would take a dozen calls an operand.

A row of `places` is a plane's sample, then its index on each axis. `axes` are y, x and the channels, on which that
index is 0. The axis -1 is an extra one of length 1.
"""

from headrace.compiling import brief, inlined
from headrace.kernels import table
from headrace.kernels.table import AXIS_COLUMNS, MAX_CHANNELS, Y_AXIS
from headrace.types import Array

Axes = tuple[int, int, int]


@inlined
def _is_outer(axis: int, axes: Axes) -> bool:
    return axis != axes[0] and axis != axes[1] and axis != axes[2]


@brief
def count_planes(shapes: Array, axes: Axes, bounds: Array) -> None:
    for sample in range(len(shapes)):
        count = 1
        for axis in range(shapes.shape[1]):
            count *= shapes[sample, axis] if _is_outer(axis, axes) else min(shapes[sample, axis], 1)
        bounds[sample + 1] = bounds[sample] + count


@brief
def list_planes(shapes: Array, axes: Axes, bounds: Array, places: Array) -> None:
    for sample in range(len(shapes)):
        for plane in range(bounds[sample], bounds[sample + 1]):
            places[plane, 0], rest = sample, plane - bounds[sample]
            for axis in range(shapes.shape[1] - 1, -1, -1):
                if rest and _is_outer(axis, axes):
                    rest, places[plane, 1 + axis] = rest // shapes[sample, axis], rest % shapes[sample, axis]


@brief
def write_heads(rows: Array, places: Array, axes: Axes, shapes: Array, strides: Array, offsets: Array) -> None:
    for plane in range(len(rows)):
        row, sample = rows[plane], places[plane, 0]
        row[table.HEIGHT], row[table.WIDTH] = shapes[sample, axes[0]], shapes[sample, axes[1]]
        row[table.OUT] = offsets[sample]
        for axis in range(shapes.shape[1]):
            row[table.OUT] += places[plane, 1 + axis] * strides[sample, axis]
        for number in range(3):
            row[table.OUT_Y + number] = strides[sample, axes[number]]


@brief
def write_load(
    rows: Array, places: Array, column: int, axes: Axes, offsets: Array, strides: Array, low: Array, high: Array
) -> None:
    for plane in range(len(rows)):
        row, sample = rows[plane, column:], places[plane, 0]
        for lane in range(MAX_CHANNELS):
            row[lane] = offsets[sample]
            for axis in range(strides.shape[1]):
                if axis != axes[0] and axis != axes[1]:  # Outside the source any pixel will do, so take the nearest.
                    index = min(lane if axis == axes[2] else places[plane, 1 + axis], high[sample, axis])
                    row[lane] += max(index - low[sample, axis], 0) * strides[sample, axis]
        for number in range(2):
            at, axis = Y_AXIS + number * AXIS_COLUMNS, axes[number]
            row[at + table.STRIDE], row[at + table.LOW] = strides[sample, axis], low[sample, axis]
            row[at + table.HIGH] = high[sample, axis]


@brief
def write_taps(rows: Array, places: Array, column: int, taps: Array) -> None:
    for plane in range(len(rows)):
        for field in range(len(taps)):
            for number in range(2):
                at = column + Y_AXIS + number * AXIS_COLUMNS + table.ORIGIN + field
                rows[plane, at] = taps[field, places[plane, 0], number]


@brief
def write_parameter(rows: Array, places: Array, column: int, axis: int, by_channel: bool, words: Array) -> None:
    for plane in range(len(rows)):
        index = places[plane, 1 + axis] if axis >= 0 else 0
        for lane in range(MAX_CHANNELS):
            rows[plane, column + lane] = words[places[plane, 0], min(lane if by_channel else index, words.shape[1] - 1)]


@brief
def write_position(rows: Array, places: Array, column: int, axes: Axes, axis: int, maps: Array) -> None:
    """`maps` has the starts, then the steps."""
    for plane in range(len(rows)):
        row, start, step = rows[plane, column:], maps[0, places[plane, 0]], maps[1, places[plane, 0]]
        for lane in range(MAX_CHANNELS):
            row[lane] = start + step * (lane if axis == axes[2] else places[plane, 1 + axis])
        row[table.SLOPE_Y], row[table.SLOPE_X] = step * (axis == axes[0]), step * (axis == axes[1])
