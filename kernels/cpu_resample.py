"""Separable resampling on the CPU, for a band of `LANES` output rows at a time.

The vertical pass runs along source rows. Its result is transposed, so the horizontal pass has one lane per row and
needs no shuffles, whatever the scale and the channel count. Transposed back, it is what the stages read.
"""

from functools import cache
from typing import Any

import numpy as np

from headrace.compiling import address_of, call_native, inlined, pointer
from headrace.kernels import filters
from headrace.kernels.expression import float32, int32, int64, load, stored, tensor
from headrace.kernels.lanes import LANES, add_scaled, store, transpose, zeros
from headrace.kernels.native import compile_loop
from headrace.kernels.table import (
    COUNT,
    FILTER,
    HIGH,
    LEAD,
    ORIGIN,
    SCALE,
    STEP,
    STRIDE,
    X_AXIS,
    Y_AXIS,
    load_float,
    load_int,
)
from headrace.kernels.translation import Translator
from headrace.types import Array

TAP_WORDS = 5  # the arguments of a tap loop


@cache
def tap_loop(kinds: int) -> Any:
    """A compiled loop that gives, for a run of outputs, their first source pixels and the weights of one tap."""
    locate, weight, as_float, as_int = map(Translator(), (filters.locate, filters.weight, load_float, load_int))

    def body(index: Any, axis: Any, start: Any, tap: Any, firsts: Any, weights: Any) -> list[tensor]:
        first, distance = locate(load(axis + ORIGIN), load(axis + STEP), as_float(axis + LEAD), start + index)
        share = weight(as_int(axis + FILTER), (distance + tap) * as_float(axis + SCALE), kinds)
        return [stored(firsts + index, first), stored(weights + index, share)]

    return compile_loop(body, [int64, None, None, int32, float32])


@inlined
def tap_count(axis: Any) -> int:
    """How many different pixels an output reads along an axis."""
    return min(axis[COUNT], axis[HIGH] + 1)


@inlined
def weigh(axis_at: int, start: int, count: int, loop: int, words: Array, taps_at: int) -> None:
    """Write the taps of `count` outputs: a first pixel each, then `tap_count` weights each, which sum to one.

    A tap beyond an edge adds its weight to the edge pixel, so the passes need no bounds tests.
    `taps_at` must have room for `count * (tap_count + 3)` words of four bytes.
    """
    axis = pointer(axis_at, np.int64)
    last, taps = axis[HIGH], tap_count(axis)
    firsts, weights = pointer(taps_at, np.int32), pointer(taps_at + 4 * count, np.float32)
    spare_at = taps_at + 4 * count * (taps + 1)
    shares, totals = pointer(spare_at, np.float32), pointer(spare_at + 4 * count, np.float32)
    for index in range(count * (taps + 2)):
        weights[index] = 0
    words[0], words[1], words[3], words[4] = axis_at, start, taps_at, spare_at
    for tap in range(axis[COUNT]):
        words[2] = tap
        call_native(loop, (address_of(words), count))
        for index in range(count):
            first = min(max(firsts[index], 0), last + 1 - taps)
            weights[index * taps + min(max(firsts[index] + tap, 0), last) - first] += shares[index]
            totals[index] += shares[index]
    for index in range(count):
        firsts[index] = min(max(firsts[index], 0), last + 1 - taps)
        for tap in range(taps):
            weights[index * taps + tap] /= totals[index]


@inlined
def _blend_runs(target: Any, source: Any, count: int, pitch: int, weights: Any, taps: int) -> None:
    for block in range(0, count, 4 * LANES):
        index = min(block, count - 4 * LANES)  # The last block overlaps the one before, to stay inside the row.
        a, b, c, d = zeros(), zeros(), zeros(), zeros()
        for tap in range(taps):
            at, share = tap * pitch + index, weights[tap]
            a = add_scaled(a, share, source, at)
            b = add_scaled(b, share, source, at + LANES)
            c = add_scaled(c, share, source, at + 2 * LANES)
            d = add_scaled(d, share, source, at + 3 * LANES)
        store(target, index, a)
        store(target, index + LANES, b)
        store(target, index + 2 * LANES, c)
        store(target, index + 3 * LANES, d)


@inlined
def _blend_rows(target_at: int, source: Any, count: int, stride: int, pitch: int, weights: Any, taps: int) -> None:
    """`target[i]` is the weighted sum of `source[i * stride]` in `taps` rows, `pitch` apart."""
    target = pointer(target_at, np.float32)
    if stride == 1 and LANES <= count < 4 * LANES:
        for block in range(0, count, LANES):
            index, sums = min(block, count - LANES), zeros()
            for tap in range(taps):
                sums = add_scaled(sums, weights[tap], source, tap * pitch + index)
            store(target, index, sums)
    elif stride != 1 or count < LANES:
        for index in range(count):
            total = np.float32(0)
            for tap in range(taps):
                total += weights[tap] * np.float32(source[tap * pitch + index * stride])
            target[index] = total
    elif taps == 2:  # A loop of a constant length is unrolled, and these two are the common ones.
        _blend_runs(target, source, count, pitch, weights, 2)
    elif taps == 3:
        _blend_runs(target, source, count, pitch, weights, 3)
    else:
        _blend_runs(target, source, count, pitch, weights, taps)


@inlined
def _blend_columns(
    target: Any, sources: tuple[Any, ...], step: int, firsts: Any, weights: Any, taps: int, count: int
) -> None:
    """Output `i` is the weighted sum of `taps` columns of a band, and pixel `j` of a source is at `j * step`.

    Three sources share each weight and address. Their results alternate in `target`.
    """
    for index in range(count):
        a, b, c = zeros(), zeros(), zeros()
        for tap in range(taps):
            at, share = (firsts[index] + tap) * step, weights[index * taps + tap]
            a = add_scaled(a, share, sources[0], at)
            b = add_scaled(b, share, sources[1], at)
            c = add_scaled(c, share, sources[2], at)
        store(target, 3 * index * LANES, a)
        store(target, (3 * index + 1) * LANES, b)
        store(target, (3 * index + 2) * LANES, c)


@inlined
def resample_band(
    read_at: int,
    source_at: int,
    itemsize: int,
    channels: int,
    y_taps_at: int,
    height: int,
    top: int,
    x_taps_at: int,
    width: int,
    scratch: Array,
    band_at: int,
    band_pitch: int,
) -> None:
    """Resample up to `LANES` rows from `top` on, of a tile of `height` x `width`, into `band[channel, row, x]`."""
    read = pointer(read_at, np.int64)
    taps_y = tap_count(pointer(read_at + 8 * Y_AXIS, np.int64))
    taps_x = tap_count(pointer(read_at + 8 * X_AXIS, np.int64))
    pitch, stride = read[Y_AXIS + STRIDE], read[X_AXIS + STRIDE]
    tops, lefts = pointer(y_taps_at, np.int32), pointer(x_taps_at, np.int32)
    left, right = min(lefts[0], lefts[width - 1]), max(lefts[0], lefts[width - 1]) + taps_x - 1
    lowest = highest = read[0]
    for channel in range(channels):
        lowest, highest = min(lowest, read[channel]), max(highest, read[channel])

    # Interleaved channels go through the vertical pass together, as one run of memory. Others go one by one.
    compact = highest - lowest < abs(stride) <= 4
    spacing = 1 if compact else stride
    step = stride if compact else 1
    nearest = right if step < 0 else left
    count = (right - left) * abs(step) + (highest - lowest if compact else 0) + 1
    padded = (count + LANES - 1) // LANES * LANES
    blended_at = (address_of(scratch) + 63) & -64
    columns_at, results = blended_at + 4 * LANES * padded, pointer(blended_at + 8 * LANES * padded, np.float32)
    for first in range(0, channels, 3 if compact else 1):
        base, last = (lowest, min(first + 2, channels - 1)) if compact else (read[first], first)
        if first == 0 or not compact:
            for row in range(min(LANES, height - top)):
                at = source_at + itemsize * (base + tops[top + row] * pitch + nearest * stride)
                target_at = blended_at + 4 * row * padded
                weights = pointer(y_taps_at + 4 * (height + (top + row) * taps_y), np.float32)
                if itemsize == 1:
                    _blend_rows(target_at, pointer(at, np.uint8), count, spacing, pitch, weights, taps_y)
                else:
                    _blend_rows(target_at, pointer(at, np.float32), count, spacing, pitch, weights, taps_y)
            columns, blended = pointer(columns_at, np.float32), pointer(blended_at, np.float32)
            for index in range(0, padded, LANES):
                transpose(columns, index * LANES, LANES, blended, index, padded)
        origin = columns_at - 4 * LANES * (base + nearest * step)
        sources = (
            pointer(origin + 4 * LANES * read[first], np.float32),
            pointer(origin + 4 * LANES * read[min(first + 1, last)], np.float32),
            pointer(origin + 4 * LANES * read[last], np.float32),
        )
        weights = pointer(x_taps_at + 4 * width, np.float32)
        if taps_x == 2:
            _blend_columns(results, sources, step * LANES, lefts, weights, 2, width)
        elif taps_x == 3:
            _blend_columns(results, sources, step * LANES, lefts, weights, 3, width)
        else:
            _blend_columns(results, sources, step * LANES, lefts, weights, taps_x, width)
        for channel in range(first, last + 1):
            for x in range(0, width, LANES):
                to, start = channel * LANES * band_pitch + x, (3 * x + channel - first) * LANES
                transpose(pointer(band_at, np.float32), to, band_pitch, results, start, 3 * LANES)


def scratch_needed(reads: Array, tile: int) -> tuple[int, int]:
    """The floats that `weigh` and `resample_band` need, given the columns of one operand in every plane."""
    most = np.abs(reads).max(axis=0).tolist()
    taps = max(min(most[axis + COUNT], most[axis + HIGH] + 1) for axis in (Y_AXIS, X_AXIS))
    span = min(most[X_AXIS + HIGH] + 1, (most[X_AXIS + STEP] * tile >> 32) + taps + 2)
    return tile * (taps + 3), LANES * (2 * (4 * span + LANES) + 3 * (tile + LANES) + 2 * LANES)
