"""Reductions. A fold cuts each row of `LENGTH` elements into pieces of `WIDTH`, and combines those element by element.

Neighbouring outputs read neighbouring elements, which suits both devices. Any reduction is a few folds.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import address_of, call_native, compiled
from headrace.kernels import routines, table
from headrace.kernels.expression import load, stored, tensor
from headrace.kernels.language import jit, tl
from headrace.kernels.native import compile_loop
from headrace.kernels.program import in_memory
from headrace.kernels.routines import OWN, Routine
from headrace.kernels.table import load_int, place
from headrace.kernels.translation import Translator
from headrace.types import Array

SUM, SQUARES, MIN, MAX = range(4)
LENGTH, IDENTITY = OWN, OWN + 1
_SQUARES, _MIN, _MAX, _OUT, _SOURCE, _WIDTH, _LENGTH, _IDENTITY = map(
    tl.constexpr, (SQUARES, MIN, MAX, table.OUT, routines.SOURCE, table.WIDTH, LENGTH, IDENTITY)
)
_RUN = 1024  # outputs at a time, which stay in the CPU's cache
_PIECES = 4  # for each load and store of them


@jit
def _combined(total: tl.tensor, value: tl.tensor, KIND: tl.constexpr) -> tl.tensor:
    value = value.to(total.dtype)
    if KIND == _MIN:
        total = tl.where(value < total, value, total)
    elif KIND == _MAX:
        total = tl.where(value > total, value, total)
    elif KIND == _SQUARES:
        total += value * value
    else:
        total += value
    return total


@jit
def fold(
    rows: tl.tensor,
    blocks: tl.tensor,
    out: tl.tensor,
    source: tl.tensor,
    columns: tl.tensor,
    BLOCK: tl.constexpr,
    KIND: tl.constexpr,
) -> None:
    row, y, x, live = place(rows, blocks, columns, BLOCK)
    width, length = load_int(row + _WIDTH), load_int(row + _LENGTH)
    first = source + tl.load(row + _SOURCE) + (y * length + x)
    total = tl.load((row + _IDENTITY).to(out.dtype) + tl.zeros_like(x))
    done = tl.zeros((), tl.int64)
    while done < length:
        for _ in tl.static_range(8):  # Their loads overlap.
            inside = live & (x + done < length)
            total = tl.where(inside, _combined(total, tl.load(first + done, mask=inside, other=0), KIND), total)
            done += width
    tl.store(out + tl.load(row + _OUT) + (y * width + x), total, mask=live)


@compiled
def _fold(rows: Array, out: int, size: int, source: int, itemsize: int, loops: Array, words: Array) -> None:
    """The loops' arguments are the totals and their step, the values and their step, and the step between pieces."""
    for sample in range(len(rows)):
        height, width, length = rows[sample, table.HEIGHT], rows[sample, table.WIDTH], rows[sample, LENGTH]
        downwards = width < 16 and height > width and length < 64 * width  # Short rows make short loops.
        count, others = (height, width) if downwards else (width, height)
        words[1], words[3], words[4] = (width, length, width) if downwards else (1, 1, width)
        for start in range(0, count, _RUN):
            for other in range(others):
                y, x = (start, other) if downwards else (other, start)
                words[0] = out + size * (rows[sample, table.OUT] + y * width + x)
                words[2], run = address_of(rows[sample, IDENTITY:]), min(_RUN, count - start)
                call_native(loops[0], (address_of(words), run))
                while x < length:
                    words[2] = source + itemsize * (rows[sample, routines.SOURCE] + y * length + x)
                    several = x + (_PIECES - 1) * width + (1 if downwards else run) <= length
                    call_native(loops[1 + several], (address_of(words), run if downwards else min(run, length - x)))
                    x += width * (_PIECES if several else 1)


@dataclass(frozen=True)
class Fold(Routine):
    kind: int

    def table(self, height: Array, length: Array, width: Array) -> Array:
        limits: Any = np.finfo(self.dtype.storage) if self.dtype.is_float else np.iinfo(self.dtype.storage)
        word = np.zeros(8, np.uint8)
        word.view(self.dtype.storage)[0] = {MIN: limits.max, MAX: limits.min}.get(self.kind, 0)
        return routines.table_of(height, width, length, word.view(np.int64).repeat(len(width)))

    def run(self, rows: Array, out: int, source: int) -> None:
        with routines.compiling:
            loops = _loops(self)
        _fold(
            rows, out, self.dtype.storage.itemsize, source, self.source.storage.itemsize, loops, np.empty(5, np.int64)
        )

    def kernel(self) -> tuple[Any, ...]:
        return fold, self.kind


@cache
def _loops(fold: Fold) -> Array:
    """The addresses of loops that start the totals, and that add one piece or several."""
    combined, kept = Translator()(_combined), in_memory(fold.dtype)

    def start(index: Any, totals: Any, step: Any, identity: Any, *_: Any) -> list[tensor]:
        return [stored(totals + index * step, load(identity))]

    def adding(pieces: int) -> Any:
        def body(index: Any, totals: Any, step: Any, values: Any, stride: Any, apart: Any) -> list[tensor]:
            total = load(totals + index * step)
            for piece in range(pieces):
                total = combined(total, load(values + (index * stride + piece * apart)), fold.kind)
            return [stored(totals + index * step, total)]

        return compile_loop(body, [kept, None, in_memory(fold.source), None, None])

    loops = compile_loop(start, [kept, None, kept, None, None]), adding(1), adding(_PIECES)
    return np.array([loop.address for loop in loops])


def accumulator(source: types.DALIDataType, kind: int, exact: bool) -> types.DALIDataType:
    """The type of the totals. `exact` keeps a sum of integers whole, and lets it wrap."""
    if kind in (MIN, MAX):
        return source
    return types.INT64 if exact and not source.is_float else types.FLOAT64
