"""Deals an external source's batches out to worker processes ahead of time, and joins what they return, in order."""

import os
from collections import deque
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from headrace.pipeline.interrupts import INTERRUPTS
from headrace.pipeline.packing import MIXED
from headrace.pipeline.pulling import ExternalSource, Place, SourceFault
from headrace.pipeline.serving import Piece, Setup, Task, Unfit
from headrace.pipeline.values import Batch
from headrace.pipeline.workers import Pool, Ticket
from headrace.readers.samples import bounds_of
from headrace.types import Array


class ParallelPuller:
    """Like `Puller`. Workers share each batch of samples, or take whole batches in turn. An iterable has one worker."""

    def __init__(
        self, spec: ExternalSource, size: int, allocate: Callable[[int], Array], workers: int, forks: bool, seed: int
    ) -> None:
        self._spec, self._allocate, self._forks = spec, allocate, forks
        self._workers = workers if spec.is_indexed else 1
        count = min(self._workers, size) if spec.per_sample else 1
        self._runs = [range(size * run // count, size * (run + 1) // count) for run in range(count)]
        self._ahead = max(spec.ahead, -(-self._workers // count))  # No worker is idle while the user has a batch.
        self._slots = -(-(self._ahead + 1) * count // self._workers)
        self._setup = Setup(replace(spec, no_copy=False), size, seed)
        self._pending: deque[list[Ticket]] = deque()
        self.place: Place = (0, 0)
        self._start()

    def _start(self) -> None:
        self._pending.clear()
        self._pool = Pool(self._setup, self._workers, self._slots, self._forks)
        self._is_used = False

    def new_epoch(self) -> None:
        if self._spec.has_epochs:
            self.place = (self.place[0] + 1, 0)
            self._pending.clear()

    def seek(self, epoch: int, position: int) -> None:
        """An iterable's worker has read ahead. Unless it can start a later epoch, a fresh one takes its place."""
        if (epoch, position) == self.place:
            return
        goes_on = self._spec.is_indexed or (self._spec.has_epochs and epoch > self.place[0])
        self.place = (epoch, position)
        self._pending.clear()
        if self._is_used and not goes_on:
            self._pool.close()
            self._start()

    def reseed(self, seed: int) -> bool:
        """Only a callable's tasks are each seeded. An iterable's draws follow from all that its worker has done."""
        if changes := self._spec.is_indexed and seed != self._setup.seed:
            self._setup = replace(self._setup, seed=seed)
            self._pending.clear()
        return changes

    def take(self) -> list[Batch]:
        """After an interrupt, the same batch is still to come."""
        if self._pool.is_torn or self._pool.owner != os.getpid():  # The pipeline may have been built before a fork.
            self._start()
        (epoch, position), self._is_used = self.place, True
        while len(self._pending) <= self._ahead:
            if self._spec.is_indexed:
                start: Place | None = (epoch, position + len(self._pending))
            else:
                start = None if self._pending else self.place
            try:
                self._pending.append([self._pool.submit(Task(start, run, self._setup.seed)) for run in self._runs])
            except INTERRUPTS:
                self._pool.is_torn = True
                raise
        replies = []
        for ticket in self._pending[0]:
            replies.append(reply := self._pool.wait(ticket))
            if reply.error:  # That of the first sample to fail, as with no workers.
                break
        memories = [ticket.slot.reach(reply.size) for ticket, reply in zip(self._pending[0], replies)]
        error = reply.error and reply.error.rebuilt()
        is_over = not isinstance(error, Unfit)  # Otherwise the user's thread takes this batch.
        try:
            if error:
                raise error
            return [self._joined(pieces, memories) for pieces in zip(*(reply.pieces for reply in replies))]
        except INTERRUPTS:
            is_over = False
            raise
        finally:
            del error  # Through its traceback, it would hold a dropped pipeline and its workers in a cycle.
            if is_over:
                self.place = reply.place
                del self._pending[0]

    def _joined(self, pieces: tuple[Piece, ...], memories: list[Array]) -> Batch:
        if len({(piece.dtype, piece.shapes.shape[1]) for piece in pieces}) > 1:
            raise SourceFault(MIXED)
        dtype, shapes = pieces[0].dtype, np.concatenate([piece.shapes for piece in pieces])
        parts = [memory[piece.start : piece.end] for piece, memory in zip(pieces, memories)]
        data = np.concatenate(parts, out=self._allocate(sum(map(len, parts)))).view(dtype.storage)
        return Batch(shapes, dtype, pieces[0].layout, False, data, bounds_of(shapes.prod(axis=1))[:-1], exclusive=True)

    def close(self) -> None:
        self._pending.clear()
        self._pool.close()
