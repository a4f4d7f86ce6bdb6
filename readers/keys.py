"""Random numbers as a function of keys, so that none depends on what was drawn before it."""

from typing import Any

import numpy as np

from headrace.compiling import brief, compiled, inlined
from headrace.readers.samples import bounds_of
from headrace.types import Array


@inlined
def absorb(state: Any, word: Any) -> Any:
    """SplitMix64's finaliser, on uint64 numbers. It is one-to-one in either argument."""
    state = state + (word ^ np.uint64(0x632BE59BD9B4E019)) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@brief
def _combine(words: Array) -> None:
    for column in range(words.shape[1]):
        state = np.uint64(0)
        for row in range(len(words)):
            state = absorb(state, words[row, column])
        words[0, column] = state


def combine(*parts: int | Array) -> Array:
    """A uint64 hash of integers or flat integer arrays, which broadcast."""
    words = np.empty((len(parts), max(1 if isinstance(part, int) else part.size for part in parts)), np.uint64)
    for row, part in enumerate(parts):
        words[row] = part % 2**64 if isinstance(part, int) else part
    _combine(words)
    return words[0]


@compiled
def _fill(keys: Array, bounds: Array, numbers: Array) -> None:
    for index in range(len(keys)):
        key, own = keys[index], numbers[bounds[index] : bounds[index + 1]]
        for place in range(len(own)):
            own[place] = np.int64(absorb(key, np.uint64(place)) >> np.uint64(11)) * 2.0**-53


def uniform(keys: Array, counts: Array) -> Array:
    """For each key in turn, so many float64 numbers in [0, 1)."""
    bounds = bounds_of(counts)
    numbers = np.empty(bounds[-1])
    _fill(keys, bounds, numbers)
    return numbers


def permutation(count: int, *parts: int) -> Array:
    """A shuffle of `range(count)`. Unlike NumPy's generators, it is the same in every version."""
    return np.argsort(combine(*parts, np.arange(count)))
