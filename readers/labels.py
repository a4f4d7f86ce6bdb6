"""Labels: a number or an array for each record, in a type that loses no fraction and no digit of a whole number."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.errors import SampleError
from headrace.readers.samples import Samples, bounds_of, copy_runs
from headrace.types import Array

NUMBER = rb"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN)"
_NUMBERS = re.compile(rb"[\s\[]*(%s(?:(?:,?\s+|,)%s)*)[\s\]]*" % (NUMBER, NUMBER))


def number(word: bytes) -> int | float:
    return int(word) if word.lstrip(b"+-").isdigit() else float(word)


def numbers_in(text: bytes) -> int | list[int | float] | None:
    """What a text such as `3`, `0.5 1` or `[1, 2]` says, or None if it is not numbers."""
    if text.isdigit() and len(text) < 19:
        return int(text)
    found = _NUMBERS.fullmatch(text)
    return [number(word) for word in found[1].replace(b",", b" ").split()] if found else None


def _as_array(label: Any, record: int) -> Array:
    try:
        array = np.atleast_1d(np.asarray(label))
    except ValueError:  # Its rows differ in length.
        array = np.array(None)
    if array.dtype.kind not in "biuf":
        raise SampleError(record, f"the label {label!r:.80} is not a number or an array of numbers, of up to 64 bits")
    return array if array.size else array.astype(np.int32)  # An empty list would count as floats.


def _holds(dtype: Any, values: Array) -> Array:
    """Which values a type keeps. A float type may round a fraction to its precision."""
    with np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
    if cast.dtype.kind != "f":
        return cast == values
    return (cast == values) | np.isnan(values) | ((values != np.trunc(values)) & np.isfinite(cast))


@dataclass(frozen=True)
class Labels:
    """A record's label has `shapes[record]`, and starts at `values[bounds[record]]`."""

    values: Array
    bounds: Array
    shapes: Array

    @classmethod
    def of(cls, labels: Sequence[Any] | Array, dtype: Any = None) -> "Labels":
        """A number gets the shape (1,). The type is int32 or float32, or has 64 bits if a label needs them."""
        values, shapes = _flattened(labels)
        bounds = bounds_of(shapes.prod(axis=1))
        if dtype is None:
            narrow, wide = (np.float32, np.float64) if values.dtype.kind == "f" else (np.int32, np.int64)
            dtype = narrow if _holds(narrow, values).all() else wide
        if len(lost := np.flatnonzero(~_holds(dtype, values))):
            record = int(np.searchsorted(bounds, lost[0], side="right")) - 1
            raise SampleError(record, f"the label {values[lost[0]]} does not fit {np.dtype(dtype)}")
        return cls(values.astype(dtype), bounds, shapes)

    @classmethod
    def named(cls, labels: Sequence[Any] | Array, describe: Callable[[int], str], dtype: Any = None) -> "Labels":
        """Like `of`, for a whole data set: an error names the record."""
        try:
            return cls.of(labels, dtype)
        except SampleError as error:
            raise error.kind(f"{error}, in {describe(error.sample)}") from None

    def take(self, records: Array) -> Samples:
        starts = self.bounds[records]
        sizes = self.bounds[records + 1] - starts
        if (sizes == 1).all():
            return Samples(self.values[starts], np.arange(len(records)), self.shapes[records])
        bounds = bounds_of(sizes)
        copy_runs(values := np.empty(bounds[-1], self.values.dtype), bounds[:-1], self.values, starts, sizes)
        return Samples(values, bounds[:-1], self.shapes[records])


def _flattened(labels: Sequence[Any] | Array) -> tuple[Array, Array]:
    """All the values, and each label's shape."""
    try:
        whole = np.asarray(labels)
        if whole.dtype.kind in "biuf":
            return whole.reshape(-1), np.tile(np.array(whole.shape[1:] or (1,), np.int64), (len(whole), 1))
    except ValueError:  # They differ in shape.
        pass
    arrays = list(map(_as_array, labels, range(len(labels))))
    rank = next((array.ndim for array in arrays if array.size), 1)
    shapes = [array.shape if array.size or array.ndim == rank else (0,) * rank for array in arrays]
    for record, shape in enumerate(shapes):
        if len(shape) != rank:
            raise SampleError(record, f"the label has {len(shape)} axes, and others have {rank}")
    return np.concatenate([array.reshape(-1) for array in arrays]), np.array(shapes, np.int64)
