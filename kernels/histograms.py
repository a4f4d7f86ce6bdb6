"""For each plane of bytes, the table of levels that makes its histogram flat.

A sample is `HEIGHT` planes of `PIXELS`, interleaved in groups of `CHANNELS`. Each gives a row of 256 bytes.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from headrace.compiling import address_of, call_native, compiled, pointer
from headrace.kernels import routines, table
from headrace.kernels.expression import int32, load, stored, tensor, uint8
from headrace.kernels.language import jit, tl
from headrace.kernels.native import compile_loop
from headrace.kernels.routines import OWN, Routine
from headrace.kernels.table import load_int
from headrace.kernels.translation import Translator
from headrace.types import Array

LEVELS = 256
PIXELS, CHANNELS = OWN, OWN + 1
_LEVELS, _HEIGHT, _OUT, _SOURCE, _PIXELS, _CHANNELS = map(
    tl.constexpr, (LEVELS, table.HEIGHT, table.OUT, routines.SOURCE, PIXELS, CHANNELS)
)
_TALLIES = 4  # on the CPU, so that a run of one level does not wait for each count to be stored


@jit
def _new_level(level: tl.tensor, up_to: tl.tensor, darkest: tl.tensor, pixels: tl.tensor) -> tl.tensor:
    """`up_to` pixels have this level or less, and `darkest` have the lowest. A plane of one level keeps it."""
    others = pixels - darkest
    exact = tl.maximum(up_to - darkest, 0).to(tl.float32) * (255.0 / tl.maximum(others, 1).to(tl.float32))
    # Adding 2**23 leaves the nearest integer in the low bits, with ties to even as in DALI.
    return tl.where(others > 0, (exact + 8388608.0).to(tl.int32, bitcast=True), level).to(tl.uint8)


@jit
def flatten(
    rows: tl.tensor, blocks: tl.tensor, out: tl.tensor, source: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """A block counts whole planes, so it needs no atomic sums in memory and no second launch."""
    block = blocks + tl.program_id(0).to(tl.int64) * 2
    row = rows + tl.load(block).to(tl.int64) * columns
    pixels, channels, plane = load_int(row + _PIXELS), load_int(row + _CHANNELS), tl.load(block + 1) // _LEVELS
    end, levels = tl.minimum(plane + BLOCK // _LEVELS, load_int(row + _HEIGHT)), tl.arange(0, _LEVELS)
    while plane < end:
        first = source + tl.load(row + _SOURCE) + (plane // channels * channels * pixels + plane % channels)
        counts, done = tl.zeros((_LEVELS,), tl.int32), 0
        while done < pixels:
            at = done + tl.arange(0, 1024)
            values = tl.load(first + at * channels, mask=at < pixels, other=0).to(tl.int32)
            counts += tl.histogram(values, _LEVELS).to(tl.int32)
            done += 1024
        up_to = tl.cumsum(counts, 0) - (done - pixels)  # The loads past the end counted as level 0.
        darkest = tl.min(tl.where(up_to > 0, up_to, pixels), 0)
        tl.store(out + tl.load(row + _OUT) + (plane * _LEVELS + levels), _new_level(levels, up_to, darkest, pixels))
        plane += 1


@compiled
def _flatten(rows: Array, out: int, source: int, loop: int, words: Array, tallies: Array) -> None:
    counts = pointer(address_of(tallies), np.int32)
    for sample in range(len(rows)):
        pixels, channels = rows[sample, PIXELS], rows[sample, CHANNELS]
        for plane in range(rows[sample, table.HEIGHT]):
            first = rows[sample, routines.SOURCE] + plane // channels * channels * pixels + plane % channels
            values = pointer(source + first, np.uint8)
            for place in range(_TALLIES * LEVELS):
                counts[place] = 0
            for group in range(pixels // _TALLIES):
                for tally in range(_TALLIES):
                    counts[tally * LEVELS + values[(group * _TALLIES + tally) * channels]] += 1
            for pixel in range(pixels - pixels % _TALLIES, pixels):
                counts[np.int64(values[pixel * channels])] += 1
            up_to, darkest = 0, 0
            for level in range(LEVELS):
                for tally in range(_TALLIES):
                    up_to += counts[tally * LEVELS + level]
                counts[level], darkest = up_to, darkest or up_to
            words[0], words[1] = out + rows[sample, table.OUT] + plane * LEVELS, address_of(tallies)
            words[2], words[3] = darkest, pixels
            call_native(loop, (address_of(words), LEVELS))


@cache
def _levels_loop() -> int:
    new_level = Translator()(_new_level)

    def body(level: Any, out: Any, up_to: Any, darkest: Any, pixels: Any) -> list[tensor]:
        return [
            stored(out + level, new_level(level.to(int32), load(up_to + level), darkest.to(int32), pixels.to(int32)))
        ]

    return compile_loop(body, [uint8, int32, None, None]).address


@dataclass(frozen=True)
class Flatten(Routine):
    @staticmethod
    def table(planes: Array, pixels: Array, channels: Array) -> Array:
        return routines.table_of(planes, np.full(len(planes), LEVELS), pixels, channels)

    def run(self, rows: Array, out: int, source: int) -> None:
        with routines.compiling:
            loop = _levels_loop()
        _flatten(rows, out, source, loop, np.empty(4, np.int64), np.empty(_TALLIES * LEVELS, np.int32))

    def kernel(self) -> tuple[Any, ...]:
        return (flatten,)
