"""Reductions. A fold cuts each row of `LENGTH` elements into pieces of `WIDTH`, and combines those element by element.

Neighbouring outputs read neighbouring elements, which suits both devices. Any reduction is a few folds.
"""

from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import address_of, call_native, compiled, inlined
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
_START, _ONE, _SEVERAL, _HALVE, _LAST = range(5)  # the CPU's loops
_WORDS = 8  # for their arguments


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


@inlined
def _add_pieces(loops: Array, words: Array, at: int, itemsize: int, rest: int, run: int, downwards: bool) -> None:
    """Start `run` totals, and add the `rest` elements from `at` on. `words` has the totals and the steps."""
    call_native(loops[_START], (address_of(words), run))
    while rest > 0:
        words[2], several = at, (_PIECES - 1) * words[4] + (1 if downwards else run) <= rest
        call_native(loops[_SEVERAL if several else _ONE], (address_of(words), run if downwards else min(run, rest)))
        step = words[4] * (_PIECES if several else 1)
        at, rest = at + itemsize * step, rest - step


@compiled
def _fold(rows: Array, out: int, size: int, source: int, itemsize: int, loops: Array, words: Array) -> None:
    """A loop's arguments are the totals and their step, the values and their step, and the step between pieces."""
    for sample in range(len(rows)):
        height, width, length = rows[sample, table.HEIGHT], rows[sample, table.WIDTH], rows[sample, LENGTH]
        first, target = source + itemsize * rows[sample, routines.SOURCE], out + size * rows[sample, table.OUT]
        downwards = width < 16 and height > width and length < 32 * width  # Short rows would make short loops.
        wide = width
        while not downwards and 0 < 2 * wide <= min(_RUN // 2, length // _PIECES):
            wide *= 2
        count, others = (height, width) if downwards else (width, height)
        for start in range(0, count, _RUN):
            for other in range(others):
                y, x = (start, other) if downwards else (other, start)
                totals, values = target + size * (y * width + x), first + itemsize * (y * length + x)
                words[1], words[3], words[4] = (width, length, width) if downwards else (1, 1, wide)
                words[0] = totals if wide == width else address_of(words[_WORDS:])
                run = min(_RUN, count - start) if wide == width else wide
                _add_pieces(loops, words, values, itemsize, length - x, run, downwards)
                while wide > width < run:  # Halve the wide totals, the last time into the output.
                    run //= 2
                    words[2], words[4] = words[0] + size * run, totals if run == width else words[0]
                    call_native(loops[_LAST if run == width else _HALVE], (address_of(words), run))


@dataclass(frozen=True)
class Fold(Routine):
    kind: int

    @property
    def identity(self) -> Array:
        """What a total starts as, in eight bytes."""
        limits: Any = np.finfo(self.dtype.storage) if self.dtype.is_float else np.iinfo(self.dtype.storage)
        return np.full(
            8 // self.dtype.storage.itemsize, {MIN: limits.max, MAX: limits.min}.get(self.kind, 0), limits.dtype
        )

    def table(self, height: Array, length: Array, width: Array) -> Array:
        return routines.table_of(height, width, length, self.identity.view(np.int64).repeat(len(width)))

    def run(self, rows: Array, out: int, source: int) -> None:
        with routines.compiling:
            loops = _loops(self)
        words = np.empty(_WORDS + _RUN, np.int64)
        _fold(rows, out, self.dtype.storage.itemsize, source, self.source.storage.itemsize, loops, words)

    def kernel(self) -> tuple[Any, ...]:
        return fold, self.kind


@cache
def _loops(fold: Fold) -> Array:
    combined, kept, own = Translator()(_combined), in_memory(fold.dtype), in_memory(fold.source)

    def start(index: Any, totals: Any, step: Any, *_: Any) -> list[tensor]:
        return [stored(totals + index * step, fold.identity[0])]

    def add(pieces: int, index: Any, totals: Any, step: Any, values: Any, stride: Any, apart: Any) -> list[tensor]:
        total = load(totals + index * step)
        for piece in range(pieces):
            total = combined(total, load(values + (index * stride + piece * apart)), fold.kind)
        return [stored(totals + index * step, total)]

    def halve(index: Any, totals: Any, _: Any, upper: Any, __: Any, out: Any = None) -> list[tensor]:
        total = combined(load(totals + index), load(upper + index), SUM if fold.kind == SQUARES else fold.kind)
        return [stored((out or totals) + index, total)]

    loops = [
        compile_loop(start, [kept, None]),
        *(compile_loop(partial(add, pieces), [kept, None, own, None, None]) for pieces in (1, _PIECES)),
        *(compile_loop(halve, [kept, None, kept, None, *out]) for out in ([], [kept])),
    ]
    return np.array([loop.address for loop in loops])


def accumulator(source: types.DALIDataType, kind: int, exact: bool) -> types.DALIDataType:
    """The type of the totals. `exact` keeps a sum of integers whole, and lets it wrap."""
    if kind in (MIN, MAX):
        return source
    return types.INT64 if exact and not source.is_float else types.FLOAT64
