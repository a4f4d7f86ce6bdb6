"""Separable convolution with mirrored borders, to float32. A sample is `OUTER` volumes with `CHANNELS` innermost.

The GPU takes one launch for each axis. The CPU takes all of them in one pass, a row at a time.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import address_of, call_native, compiled, inlined, pointer
from headrace.kernels import routines, table
from headrace.kernels.expression import float32, int64, load, stored, tensor
from headrace.kernels.language import jit, tl
from headrace.kernels.native import compile_loop
from headrace.kernels.program import in_memory
from headrace.kernels.routines import OWN, Routine
from headrace.kernels.table import load_float, load_int, place
from headrace.kernels.translation import Translator
from headrace.types import Array

OUTER, CHANNELS, AXES = OWN, OWN + 1, OWN + 2
EXTENT, STRIDE, RADIUS, WEIGHTS, AXIS_COLUMNS = range(5)  # `WEIGHTS` is the column of the first one
_OUT, _SOURCE, _EXTENT, _STRIDE, _RADIUS, _WEIGHTS = map(
    tl.constexpr, (table.OUT, routines.SOURCE, EXTENT, STRIDE, RADIUS, WEIGHTS)
)
_TAPS = 4  # for each call of a CPU loop
_RUN = 2048


@jit
def mirrored(index: tl.tensor, extent: tl.tensor) -> tl.tensor:
    """The edge is not repeated, and the mirror goes back and forth as often as needed."""
    period = tl.maximum(2 * extent - 2, 1)
    index = tl.abs(index) % period
    return tl.minimum(index, period - index)


@jit
def convolve(
    rows: tl.tensor,
    blocks: tl.tensor,
    out: tl.tensor,
    source: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
    AXIS: tl.constexpr,
) -> None:
    row, _, at, live = place(rows, blocks, columns, BLOCK)
    extent, stride = load_int(row + AXIS + _EXTENT), load_int(row + AXIS + _STRIDE)
    radius, weights = load_int(row + AXIS + _RADIUS), row + tl.load(row + AXIS + _WEIGHTS)
    index = at // stride % extent
    line = source + tl.load(row + _SOURCE) + (at - index * stride)
    total, tap = tl.zeros(at.shape, tl.float32), 0
    while tap <= 2 * radius:
        value = tl.load(line + mirrored(index + tap - radius, extent) * stride, mask=live, other=0)
        total += load_float(weights + tap) * value.to(tl.float32)
        tap += 1
    tl.store(out + tl.load(row + _OUT) + at, total, mask=live)


@inlined
def _blend(
    out: int, source: int, size: int, count: int, steps: Any, weights: int, taps: int, loops: Any, words: Array
) -> None:
    """`count` weighted sums. Tap `t` reads from `steps[t]` elements after `source`."""
    for start in range(0, count, _RUN):
        for first in range(0, taps, _TAPS):
            words[0], words[1] = out + 4 * start, weights + 8 * first
            for tap in range(min(_TAPS, taps - first)):
                words[2 + tap] = source + size * (steps[first + tap] + start)
            call_native(
                loops[(first > 0) * _TAPS + min(_TAPS, taps - first) - 1], (address_of(words), min(_RUN, count - start))
            )


@compiled
def _blur(
    rows: Array, out: int, source: int, size: int, loops: Array, mirror: int, words: Array, steps: Array, floats: Array
) -> None:
    """`loops` has a row for the source's type and one for float32. `steps` has a row for each axis."""
    for sample in range(len(rows)):
        row, channels = rows[sample], rows[sample, CHANNELS]
        if row[table.WIDTH] == 0:
            continue
        for number in range(3):
            axis = row[AXES + number * AXIS_COLUMNS :]
            words[0], words[1] = address_of(steps[number]), address_of(axis)
            call_native(mirror, (address_of(words), axis[EXTENT] + 2 * axis[RADIUS]))
        deep, down, across = row[AXES:], row[AXES + AXIS_COLUMNS :], row[AXES + 2 * AXIS_COLUMNS :]
        margin, length, row_at = across[RADIUS] * channels, down[STRIDE], address_of(row)
        line_at = address_of(floats)
        line, slice_at = pointer(line_at, np.float32), line_at + 4 * (length + 2 * margin)
        for tap in range(2 * across[RADIUS] + 1):
            steps[3, tap] = tap * channels
        target = out + 4 * row[table.OUT]
        for volume in range(row[OUTER]):
            first = source + size * (row[routines.SOURCE] + volume * deep[EXTENT] * deep[STRIDE])
            for z in range(deep[EXTENT]):
                plane, itemsize, own = first + size * z * deep[STRIDE], size, loops[0]
                if deep[RADIUS]:
                    weights, taps = row_at + 8 * deep[WEIGHTS], 2 * deep[RADIUS] + 1
                    _blend(slice_at, first, size, deep[STRIDE], steps[0, z:], weights, taps, own, words)
                    plane, itemsize, own = slice_at, 4, loops[1]
                for y in range(down[EXTENT]):
                    weights, taps = row_at + 8 * down[WEIGHTS], 2 * down[RADIUS] + 1
                    _blend(line_at + 4 * margin, plane, itemsize, length, steps[1, y:], weights, taps, own, words)
                    for x in range(across[RADIUS]):
                        for edge in (x, across[RADIUS] + across[EXTENT] + x):
                            for channel in range(channels):
                                line[edge * channels + channel] = line[margin + steps[2, edge] + channel]
                    weights, taps = row_at + 8 * across[WEIGHTS], 2 * across[RADIUS] + 1
                    _blend(target, line_at, 4, length, steps[3, 0:], weights, taps, loops[1], words)
                    target += 4 * length


def table_of(outer: Array, extents: Array, channels: Array, radii: Array, weights: Array) -> Array:
    """`extents` and `radii` have three columns. `weights[sample, axis]` starts with that window's."""
    strides = (
        np.column_stack([extents[:, 1] * extents[:, 2], extents[:, 2], np.ones_like(channels)]) * channels[:, None]
    )
    firsts = np.broadcast_to(AXES + 3 * AXIS_COLUMNS + weights.shape[2] * np.arange(3), extents.shape)
    axes = np.stack([extents, strides, radii, firsts], axis=2).reshape(len(outer), -1)
    words = table.words(weights.astype(np.float32)).reshape(len(outer), -1)
    return routines.table_of(1, outer * extents[:, 0] * strides[:, 0], outer, channels, axes, words)


@dataclass(frozen=True)
class Blur(Routine):
    axis: int = 0  # the one that the GPU does

    def run(self, rows: Array, out: int, source: int) -> None:
        with routines.compiling:
            loops, mirror = _loops(self.source)
        deep, down, across = rows[:, AXES : AXES + 3 * AXIS_COLUMNS].T.reshape(3, AXIS_COLUMNS, -1)
        steps = np.empty(
            (4, max((axis[EXTENT] + 2 * axis[RADIUS]).max() for axis in (deep, down, across)) + 1), np.int64
        )
        floats = down[STRIDE] + 2 * across[RADIUS] * rows[:, CHANNELS] + deep[STRIDE] * (deep[RADIUS] > 0)
        words, scratch = np.empty(2 + _TAPS, np.int64), np.empty(floats.max(), np.float32)
        _blur(rows, out, source, self.source.storage.itemsize, loops, mirror, words, steps, scratch)

    def kernel(self) -> tuple[Any, ...]:
        return convolve, AXES + self.axis * AXIS_COLUMNS


@cache
def _loops(source: types.DALIDataType) -> tuple[Array, int]:
    """The addresses of loops that set or add to sums of one tap or more, and of one that mirrors an axis."""
    inside, as_float = map(Translator(), (mirrored, load_float))

    def blending(of: types.DALIDataType, adds: bool, taps: int) -> Any:
        def body(index: Any, sums: Any, weights: Any, *sources: Any) -> list[tensor]:
            terms = [as_float(weights + tap) * load(values + index).to(float32) for tap, values in enumerate(sources)]
            return [stored(sums + index, sum(terms, load(sums + index)) if adds else sum(terms[1:], terms[0]))]

        return compile_loop(body, [float32, int64, *[in_memory(of)] * taps])

    def mirror(index: Any, steps: Any, axis: Any) -> list[tensor]:
        return [stored(steps + index, inside(index - load(axis + RADIUS), load(axis + EXTENT)) * load(axis + STRIDE))]

    def addresses(of: types.DALIDataType) -> list[int]:  # A window is odd, so its last call has one tap or three.
        return [
            blending(of, adds, taps).address if taps != 2 else 0
            for adds in (False, True)
            for taps in range(1, _TAPS + 1)
        ]

    return np.array([addresses(source), addresses(types.FLOAT)]), compile_loop(mirror, [int64, int64]).address
