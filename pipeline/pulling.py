"""Takes batches from the user's callable or iterable, on the user's thread or in a worker process."""

import contextlib
import inspect
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from headrace import types
from headrace.pipeline.devices import Device
from headrace.pipeline.interrupts import INTERRUPTS
from headrace.pipeline.packing import Gathered, borrowed, copied
from headrace.pipeline.values import Batch
from headrace.types import Array, DALIDataType

Place = tuple[int, int]


class SourceFault(Exception):
    """The source, or its data, does not suit. Unlike the source's own exceptions, it is raised again by name."""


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
    ahead: int  # the batches that worker processes prepare, or 0 if it is not parallel

    @cached_property
    def is_indexed(self) -> bool:
        """Whether it is a callable that is told its position."""
        return is_callback(self.source) and _wants_an_argument(self.source)

    @property
    def has_epochs(self) -> bool:
        """Whether a new epoch starts it over. Other sources just go on."""
        return self.is_indexed or self.cycle == "raise"


def is_callback(source: Any) -> bool:
    return callable(source) and not (inspect.isgeneratorfunction(source) or hasattr(source, "__iter__"))


def _wants_an_argument(function: Callable[..., Any]) -> bool:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Some built-ins have no signature.
        return False
    return any(given.kind in (given.POSITIONAL_ONLY, given.POSITIONAL_OR_KEYWORD) for given in parameters)


def _opened(source: Any) -> Any:
    return source() if inspect.isgeneratorfunction(source) else iter(source)


def _reopened(source: Any, position: int) -> Iterator[Any]:
    yield from itertools.islice(_opened(source), position, None)


class Puller:
    """Its `place` is an epoch and a batch, for an indexed callable; otherwise a pass, and the items taken in it."""

    def __init__(
        self, spec: ExternalSource, batch_size: int, device: Device | None, allocate: Callable[[int], Array]
    ) -> None:
        self._spec, self._batch_size, self._device, self._allocate = spec, batch_size, device, allocate
        self._epoch = self._position = 0
        self._iterator: Iterator[Any] | None = None
        self._ended = False
        self._begun: tuple[list[Gathered], int] | None = None  # the samples taken before an interrupt, and how many
        self._unpacked: list[Any] = []  # a batch or a sample that the source gave just before an interrupt
        self._sizes = [0] * len(spec.outputs)  # of the last batch, in bytes

    @property
    def place(self) -> Place:
        return self._epoch, self._position

    def new_epoch(self) -> None:
        if self._spec.has_epochs:
            self._begun, self._unpacked = None, []
            self._start(self._epoch + 1)

    def _start(self, epoch: int) -> None:
        self._epoch, self._position, self._iterator, self._ended = epoch, 0, None, False

    def seek(self, epoch: int, position: int) -> None:
        source, goes_back = self._spec.source, (epoch, position) < self.place
        self._begun, self._unpacked = None, []
        if self._spec.is_indexed or (epoch, position) == self.place:
            self._epoch, self._position = epoch, position
            return
        if is_callback(source) or (goes_back and isinstance(source, Iterator) and self._spec.cycle == "no"):
            kind = "a callable with no argument" if is_callback(source) else "an iterator that is further on"
            raise SourceFault(
                f"{kind} cannot resume; use a callable that takes its position, an iterable or a generator function"
            )
        if goes_back:
            self._start(epoch)
        while self._epoch < epoch:
            if self._iterator is None:  # Each pass is begun, since a source may shuffle or count when one is.
                with contextlib.suppress(Exception):
                    self._next()
            self._start(self._epoch + 1)
        while self._position < position:
            with contextlib.suppress(Exception):  # The first run met it too, and went on.
                self._next()
            if self._position < position and (self._ended or self._iterator is None):
                raise SourceFault(f"it cannot resume after {position} items, since the source has fewer")

    def take(self, samples: range | None = None) -> list[Batch]:
        """The next batch of each output, or some of its `samples`. Raises `StopIteration` at the end of an epoch."""
        iteration = self._position
        self._position += self._spec.is_indexed
        try:
            return self._gather(iteration, samples) if self._spec.per_sample else self._take_whole(iteration)
        except INTERRUPTS:  # The same batch is still to come.
            self._position -= self._spec.is_indexed
            raise

    def _take_whole(self, iteration: int) -> list[Batch]:
        given, self._unpacked = self._unpacked, []
        try:
            index = types.BatchInfo(iteration, self._epoch) if self._spec.batch_info else iteration
            given = given or [self._fetch(index)]
            return [self.pack(part) for part in self._parts(given[0])]
        except INTERRUPTS:
            self._unpacked = given
            raise

    def _gather(self, iteration: int, samples: range | None) -> list[Batch]:
        epoch, size = self._epoch, self._batch_size
        begun = self._begun or ([Gathered(self._device, self._allocate, last + last // 4) for last in self._sizes], 0)
        outputs, done = begun
        given, self._unpacked, self._begun = self._unpacked, [], None
        try:
            for index in samples or range(done, size):
                given = given or [self._fetch(types.SampleInfo(iteration * size + index, index, iteration, epoch))]
                for output, part in zip(outputs, self._parts(given[0])):
                    if output.count <= done:  # An interrupt may have come between two outputs.
                        output.add(part)
                given, done = [], done + 1
            self._sizes = [output.size for output in outputs]
            with _blaming_the_data():
                return [output.batch() for output in outputs]
        except INTERRUPTS:
            if not samples:
                self._begun, self._unpacked = (outputs, done), given
            raise

    def pack(self, data: Any) -> Batch:
        with _blaming_the_data():
            if self._spec.no_copy and (lent := borrowed(data)):
                return lent
            batch = copied(data, self._device, self._allocate)
        batch.exclusive = not self._spec.repeat_last
        return batch

    def _fetch(self, index: Any) -> Any:
        if self._spec.is_indexed:
            return self._spec.source(index)
        if self._spec.cycle == "quiet" and self._position:
            try:  # Not `suppress`: an interrupt in its `__exit__` would lose the item.
                return self._next()
            except StopIteration:
                self._start(self._epoch + 1)
        return self._next()

    def _next(self) -> Any:
        source = self._spec.source
        if self._ended and self._spec.cycle == "raise":  # A worker asks on past the end, and some iterators rewind.
            raise StopIteration
        self._position += 1
        try:
            if self._iterator is None:
                if is_callback(source):
                    return source()
                self._iterator = _opened(source)
            for item in map(next, [self._iterator]):  # An interrupt can come straight after a plain call of `next`.
                return item
            raise StopIteration
        except INTERRUPTS:
            self._position -= 1
            if inspect.isgenerator(self._iterator) and not self._iterator.gi_frame:  # The interrupt has ended it.
                self._iterator = _reopened(source, self._position)
            raise
        except StopIteration:
            self._ended = self._iterator is not None and self._spec.cycle != "no"
            raise

    def _parts(self, data: Any) -> Any:
        if not self._spec.several:
            return (data,)
        if not hasattr(data, "__len__") or len(data) != len(self._spec.outputs):
            raise SourceFault(f"the source must give num_outputs={len(self._spec.outputs)} items")
        return data

    def close(self) -> None:
        self._iterator = None


@contextlib.contextmanager
def _blaming_the_data() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise SourceFault(str(error)) from None
