"""External sources: takes the user's data, on the user's thread, and copies it into batches."""

import inspect
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from headrace import types
from headrace.errors import ArgumentError
from headrace.pipeline.devices import Device
from headrace.pipeline.graph import Operator
from headrace.pipeline.packing import borrowed, copied, snapshot
from headrace.pipeline.values import Batch
from headrace.types import DALIDataType


@dataclass(frozen=True)
class Expected:
    """What the user declared about one output."""

    layout: str | None
    dtype: DALIDataType | None
    ndim: int | None


@dataclass(frozen=True)
class ExternalSource:
    source: Any  # None if the data comes by `feed_input`
    cycle: str  # "no", "quiet" or "raise"
    per_sample: bool
    batch_info: bool
    repeat_last: bool
    no_copy: bool
    several: bool  # whether the data comes as a sequence, with an item for each output
    outputs: tuple[Expected, ...]


def is_callback(source: Any) -> bool:
    return callable(source) and not (inspect.isgeneratorfunction(source) or hasattr(source, "__iter__"))


def _wants_an_argument(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return False
    return any(given.kind in (given.POSITIONAL_ONLY, given.POSITIONAL_OR_KEYWORD) for given in parameters)


class Feed:
    """An external source in a built pipeline."""

    def __init__(
        self,
        operator: Operator,
        batch_size: int,
        device: Device | None,
        allocate: Callable[[int], Any],
        workers: int,
        start_method: str,
    ) -> None:
        self._operator, self._batch_size, self._allocate = operator, batch_size, allocate
        self._device = device if operator.device == "gpu" else None
        self._spec: ExternalSource = operator.source
        source = self._spec.source
        self._is_callback = is_callback(source)
        self._is_indexed = self._is_callback and _wants_an_argument(source)
        self._iterator: Iterator[Any] | None = None
        self._iteration = self._epoch = 0
        self._queue: deque[list[Batch]] = deque()
        self._last: list[Batch] | None = None

    @property
    def can_rewind(self) -> bool:
        """Whether the source has epochs, and a way to start one before the last has ended."""
        return self._is_indexed or self._spec.cycle == "raise"

    @property
    def place(self) -> tuple[int, int]:
        """The source's epoch, and the number in it of the batch that `take` gives next."""
        return self._epoch, self._iteration

    def seek(self, epoch: int, iteration: int) -> None:
        """Go on from a `place`."""
        self._epoch, self._iteration = epoch, iteration

    def close(self) -> None:
        self._queue.clear()

    def has_data(self, needed_now: bool) -> bool:
        repeats = self._spec.repeat_last and needed_now and self._last is not None
        return self._spec.source is not None or bool(self._queue) or repeats

    def new_epoch(self) -> None:
        self._iteration, self._epoch = 0, self._epoch + 1
        if self._spec.cycle == "raise":
            self._iterator = None

    def put(self, data: Any, layout: str | None) -> None:
        if self._spec.source is not None:
            raise self._operator.error(ArgumentError, "it has a `source`, so it cannot be fed with feed_input")
        self._queue.append([self._batch(data, replace(self._spec.outputs[0], layout=layout or self._layout))])

    @property
    def _layout(self) -> str | None:
        return self._spec.outputs[0].layout

    def take(self) -> list[Batch]:
        """The next batch of each output. Raises `StopIteration` at the end of the source's epoch."""
        if self._spec.source is None:
            self._last = self._queue.popleft() if self._queue else self._last
            assert self._last is not None
            return self._last
        iteration, size = self._iteration, self._batch_size
        self._iteration += 1
        if self._spec.per_sample:
            infos = (types.SampleInfo(iteration * size + index, index, iteration, self._epoch) for index in range(size))
            # A source may fill one array again for each sample, so each is copied as it comes.
            samples = [[snapshot(part) for part in self._parts(self._next(info))] for info in infos]
            parts = [list(part) for part in zip(*samples)]
        else:
            parts = self._parts(
                self._next(types.BatchInfo(iteration, self._epoch) if self._spec.batch_info else iteration)
            )
        return [self._batch(part, expected) for part, expected in zip(parts, self._spec.outputs)]

    def _next(self, index: Any) -> Any:
        source = self._spec.source
        if self._is_callback:
            return source(index) if self._is_indexed else source()
        fresh = self._iterator is None
        if self._iterator is None:
            self._iterator = source() if inspect.isgeneratorfunction(source) else iter(source)
        try:
            return next(self._iterator)
        except StopIteration:
            if self._spec.cycle != "quiet" or fresh:
                raise
        self._iterator = None
        return self._next(index)

    def _parts(self, data: Any) -> list[Any]:
        if not self._spec.several:
            return [data]
        if not hasattr(data, "__len__") or len(data) != len(self._spec.outputs):
            raise self._operator.error(
                ArgumentError, f"the source must give num_outputs={len(self._spec.outputs)} items"
            )
        return list(data)

    def _batch(self, data: Any, expected: Expected) -> Batch:
        try:
            lent = borrowed(data) if self._spec.no_copy else None
            batch = lent or copied(data, self._device, self._allocate)
            count, layout = len(batch.shapes), expected.layout or batch.layout
            if count > self._batch_size:
                raise ValueError(f"a batch has {count} samples, more than batch_size={self._batch_size}")
            if layout and len(layout) != batch.rank:
                raise ValueError(f"layout={layout!r} does not suit samples of shape {tuple(batch.shapes[0].tolist())}")
            if expected.dtype not in (None, batch.dtype):
                raise ValueError(f"the data is {batch.dtype.label}, not the declared {expected.dtype.label}")
            if expected.ndim not in (None, batch.rank):
                raise ValueError(f"the samples have {batch.rank} axes, not the declared ndim={expected.ndim}")
        except (TypeError, ValueError) as error:
            raise self._operator.error(ArgumentError, error) from None
        return replace(batch, layout=layout, exclusive=not (lent or self._spec.repeat_last))
