"""An external source in a built pipeline: where its batches come from, and the checks on them."""

import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from headrace.errors import ArgumentError, FunctionError
from headrace.pipeline.arguments import checked
from headrace.pipeline.devices import Device
from headrace.pipeline.graph import Operator
from headrace.pipeline.interrupts import INTERRUPTS, WorkerDied
from headrace.pipeline.parallel import ParallelPuller
from headrace.pipeline.pulling import Expected, ExternalSource, Place, Puller, SourceFault, is_callback
from headrace.pipeline.serving import Unfit, WorkerFault
from headrace.pipeline.values import Batch


class Feed:
    """`seed` is that of the global generators in the `workers` of a parallel source."""

    def __init__(
        self,
        operator: Operator,
        batch_size: int,
        device: Device | None,
        allocate: Callable[[int], Any],
        workers: int,
        start_method: str,
        seed: int = 0,
    ) -> None:
        self._operator, self._batch_size = operator, batch_size
        spec: ExternalSource = operator.source
        self._spec = spec
        self._serial = Puller(spec, batch_size, device if operator.device == "gpu" else None, allocate)
        self._puller: Puller | ParallelPuller = self._serial
        self._queue: deque[list[Batch]] = deque()
        self._last: list[Batch] | None = None
        self._unchecked: list[Batch] = []  # what the source gave just before an interrupt
        if not spec.ahead:
            return
        if (workers := checked("py_num_workers", workers, int)) < 0:
            raise ArgumentError(f"py_num_workers={workers} is negative")
        if start_method not in ("fork", "spawn", "forkserver"):
            raise ArgumentError(f"py_start_method={start_method!r} is not 'fork' or 'spawn'")
        if workers and (spec.is_indexed or not (spec.source is None or spec.per_sample or is_callback(spec.source))):
            try:
                self._puller = ParallelPuller(spec, batch_size, allocate, workers, start_method == "fork", seed)
            except Unfit as reason:
                self._do_without_workers(reason)

    def _do_without_workers(self, reason: Unfit) -> None:
        cause = f"the source runs on your thread, since {reason}"
        warnings.warn(str(self._operator.error(ArgumentError, cause)), stacklevel=1)
        self._puller.close()
        place, self._puller = self.place, self._serial
        self.seek(*place)

    @property
    def can_rewind(self) -> bool:
        """Whether the source has epochs, and a way to start one before the last has ended."""
        return self._spec.has_epochs

    @property
    def place(self) -> Place:
        """Where the batch that `take` gives next starts: an epoch or pass, and how far into that."""
        return self._puller.place

    def seek(self, epoch: int, position: int) -> None:
        """Go on from a `place`. An iterable is read up to there, and a source that cannot get there is refused."""
        self._unchecked = []
        try:
            self._puller.seek(epoch, position)
        except SourceFault as fault:
            raise self._operator.error(ArgumentError, fault) from None

    def reseed(self, seed: int) -> bool:
        """Returns whether that changes what the workers draw."""
        return isinstance(self._puller, ParallelPuller) and self._puller.reseed(seed)

    def close(self) -> None:
        self._queue.clear()
        self._puller.close()

    def has_data(self, needed_now: bool) -> bool:
        repeats = self._spec.repeat_last and needed_now and self._last is not None
        return self._spec.source is not None or bool(self._queue) or repeats

    def new_epoch(self) -> None:
        if self._spec.has_epochs:
            self._unchecked = []
        self._puller.new_epoch()

    def put(self, data: Any, layout: str | None) -> None:
        if self._spec.source is not None:
            raise self._operator.error(ArgumentError, "it has a `source`, so it cannot be fed with feed_input")
        (expected,) = self._spec.outputs
        try:
            batch = self._checked(self._serial.pack(data), replace(expected, layout=layout or expected.layout))
        except SourceFault as fault:
            raise self._operator.error(ArgumentError, fault) from None
        self._queue.append([batch])

    def take(self) -> list[Batch]:
        """The next batch of each output. Raises `StopIteration` at the end of the source's epoch."""
        if self._spec.source is None:
            if self._queue:
                self._last = self._queue[0]
                del self._queue[0]
            assert self._last is not None
            return self._last
        batches, self._unchecked = self._unchecked, []
        try:
            batches = batches or self._puller.take()
            return list(map(self._checked, batches, self._spec.outputs))
        except INTERRUPTS:
            self._unchecked = batches
            raise
        except WorkerDied as fault:
            raise self._operator.error(WorkerDied, fault) from None
        except (SourceFault, WorkerFault) as fault:
            kind = ArgumentError if isinstance(fault, SourceFault) else FunctionError
            raise self._operator.error(kind, fault) from None
        except Unfit as reason:
            self._do_without_workers(reason)
        return self.take()

    def _checked(self, batch: Batch, expected: Expected) -> Batch:
        count, layout = len(batch.shapes), expected.layout or batch.layout
        if count > self._batch_size:
            raise SourceFault(f"a batch has {count} samples, more than batch_size={self._batch_size}")
        if layout and len(layout) != batch.rank:
            raise SourceFault(f"layout={layout!r} does not suit samples of shape {tuple(batch.shapes[0].tolist())}")
        if expected.dtype not in (None, batch.dtype):
            raise SourceFault(f"the data is {batch.dtype.label}, not the declared {expected.dtype.label}")
        if expected.ndim not in (None, batch.rank):
            raise SourceFault(f"the samples have {batch.rank} axes, not the declared ndim={expected.ndim}")
        batch.layout = layout
        return batch
