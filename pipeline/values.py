"""What operators hand each other while a batch is planned: shapes and types now, and a recipe for the pixels."""

import itertools
import math
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch

from headrace import types
from headrace.errors import SampleError
from headrace.kernels.filters import Taps
from headrace.kernels.routines import Routine
from headrace.kernels.stage import Stage
from headrace.pipeline.window import Window
from headrace.readers.decoding import Pictures, Route
from headrace.readers.samples import Samples, Share, alone, bounds_of, copy_runs
from headrace.readers.seeking import Visits
from headrace.types import Array, DALIDataType

CONSTANT = -1
_serials = itertools.count()

# For a value in a branch: how many of its samples come before each one of the whole batch, and last, their count.
Ranks = Array | None
current_operator: ContextVar[Any] = ContextVar("current_operator", default=None)


@dataclass(eq=False)
class Value:
    """A batch that may not be computed yet. `shapes` has a row for each sample."""

    shapes: Array
    dtype: DALIDataType
    layout: str
    on_gpu: bool
    stored: str = field(default="", init=False)  # why its readers must find it in memory, if they must
    maker: Any = field(default_factory=current_operator.get, init=False)
    result: "Batch | None" = field(default=None, init=False)  # set once an earlier phase has computed it
    serial: int = field(default_factory=_serials.__next__, init=False)  # greater than its sources'

    def changed(self, **fields: Any) -> Self:
        """A new value like this one. `dataclasses.replace` would take five times as long."""
        value = object.__new__(type(self))
        fresh = {"stored": "", "maker": current_operator.get(), "result": None, "serial": next(_serials)}
        value.__dict__ = self.__dict__ | fresh | fields
        return value

    @property
    def rank(self) -> int:
        return self.shapes.shape[1]


@dataclass(eq=False)
class Batch(Value):
    """Samples in memory: sample `i` is contiguous from `data[offsets[i]]`. `data` is flat; on a GPU, a byte tensor."""

    data: Any
    offsets: Array
    ready: Any = None  # on a GPU, the event after which `data` may be read
    checked: Array | None = None  # as in `Samples`
    exclusive: bool = False  # whether `data` is this batch's alone, so that the user may have it
    origin: int | None = None  # its place among the external sources' batches, or `CONSTANT`, if `data` is theirs

    @classmethod
    def of(cls, samples: Samples) -> "Batch":
        dtype = types.to_dali_type(samples.data.dtype)
        return cls(samples.shapes, dtype, samples.layout, False, samples.data, samples.offsets, None, samples.checked)

    @classmethod
    def stacked(cls, array: Array) -> "Batch":
        """From an array whose first axis is the batch."""
        shapes, offsets = _even(*array.shape)
        return cls(shapes, types.to_dali_type(array.dtype), "", False, array.ravel(), offsets)

    @property
    def samples(self) -> Samples:
        return Samples(self.data, self.offsets, self.shapes, self.layout, self.checked)

    def subset(self, samples: Array) -> "Batch":
        return self.changed(shapes=self.shapes[samples], offsets=self.offsets[samples])

    def split(self, bounds: list[int]) -> list["Batch"]:
        """A packed host batch as several, which start at these samples. They share no elements."""
        starts, form = [*self.offsets[bounds[:-1]].tolist(), len(self.data)], (self.dtype, self.layout, False)
        return [
            Batch(self.shapes[first:last], *form, self.data[start:end], self.offsets[first:last] - start)
            for first, last, start, end in zip(bounds, bounds[1:], starts, starts[1:])
        ]

    def packed(self, allocate: Callable[[int], Array] | None = None, share: Share = alone) -> "Batch":
        """A host batch with no gaps between its samples: a copy if there are some, or if given a way to `allocate`."""
        sizes = self.shapes.prod(axis=1)
        bounds = bounds_of(sizes)
        dense = (bounds[:-1] == self.offsets).all()
        data = self.data[: bounds[-1]]

        def copy(first: int, last: int) -> None:
            if dense:
                data[bounds[first] : bounds[last]] = self.data[bounds[first] : bounds[last]]
            else:
                copy_runs(data, bounds[first:last], self.data, self.offsets[first:last], sizes[first:last])

        if allocate or not dense:
            data = (allocate or _allocate)(bounds[-1] * data.itemsize).view(data.dtype)
            share(copy, bounds * data.itemsize)
        return self.changed(data=data, offsets=bounds[:-1], checked=None)

    def tensor(self, offset: int, shape: list[int]) -> torch.Tensor:
        """The elements from `offset` on, without a copy."""
        end, dtype = offset + math.prod(shape), self.dtype.tensor_type
        if self.on_gpu:
            return self.data.view(dtype)[offset:end].view(shape)
        tensor = torch.from_numpy(self.data[offset:end].reshape(shape))  # Each call into torch gives up the GIL.
        return tensor if tensor.dtype == dtype else tensor.view(dtype)


def _even(count: int, *shape: int) -> tuple[Array, Array]:
    shapes = np.empty((count, len(shape)), np.int64)
    shapes[:] = shape
    return shapes, np.arange(count) * math.prod(shape)


def _allocate(size: int) -> Array:
    return np.empty(size, np.uint8)


@dataclass(eq=False)
class Decoded(Value):
    pictures: Pictures
    visits: Visits
    route: Route
    blame: Callable[[SampleError], Exception]  # names the operator and the record, when decoding fails later


@dataclass(eq=False)
class Uploaded(Value):
    source: Value


@dataclass(eq=False)
class Reshaped(Value):
    """The memory of `source`, which nothing else reads."""

    source: Value


@dataclass(eq=False)
class Part(Value):
    """The `samples` of `source` that take a branch. `ranks` are those of the source."""

    source: Value
    samples: Array
    ranks: Ranks


@dataclass(eq=False)
class Scattered(Value):
    """The reverse of a `Part`: sample `i` is `rows[i]` of a branch's `source`. Only its `own` samples may be read."""

    source: Value
    rows: Array
    own: Array
    ranks: Ranks


@dataclass(eq=False)
class Merged(Value):
    """Sample `i` is the next one of `arms[which[i]]`."""

    which: Array
    arms: dict[int, Value]


@dataclass(eq=False)
class Swept(Value):
    """A routine's result on the whole samples of `source`."""

    source: Value
    routine: Routine
    rows: Array
    bounds: Array | None = None  # of each sample's rows, if not one; their offsets count from the sample's start


@dataclass(eq=False)
class Viewed(Value):
    source: Value
    window: Window


@dataclass(eq=False)
class Resampled(Value):
    """Float32 values filtered along two axes. `filters` has a bit for each filter that any batch may use."""

    source: Value
    axes: tuple[int, int]
    taps: Taps
    filters: int


@dataclass(frozen=True, eq=False)
class Parameter:
    """A stage's argument. `values` has a row for each sample, of one value or one for each index along `axis`."""

    values: Array
    axis: int | None = None


@dataclass(frozen=True, eq=False)
class Position:
    """A stage's argument: `start + step * i`, at index `i` along `axis`. Both have a value for each sample."""

    axis: int
    start: Array
    step: Array


@dataclass(frozen=True, eq=False)
class Anywhere:
    """A stage's argument: all of `source` along two axes, y and x, as a `Plane` that the stage reads where it likes."""

    source: Value
    axes: tuple[int, int]


@dataclass(eq=False)
class Staged(Value):
    """A stage applied to each element. Its batch arguments all have this value's shapes.

    One that `mixes` is applied to each pixel: it takes so many channels of its first argument, and gives its own.
    """

    stage: Stage
    arguments: dict[str, Value | Parameter | Position | Anywhere]
    mixes: int = 0
