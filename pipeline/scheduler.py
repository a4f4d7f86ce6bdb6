"""Keeps a few batches in flight ahead of the user, in order.

External sources are called on the user's thread. One background thread then reads and plans each batch, and starts it
on the executor. It works only on what was asked for, so an idle pipeline does nothing. A dropped one needs no
finalizer, which could deadlock: each pool's threads end by themselves once nothing refers to it.
"""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.evaluation import start_batch
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.feeds import Feed
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.sources import Cursor, Reader, Selection
from headrace.pipeline.values import Batch


@dataclass(frozen=True)
class Intake:
    """What the external sources gave for one batch: data, an error, or `StopIteration`."""

    fed: dict[Operator, list[Batch]] = field(default_factory=dict)
    error: Exception | None = None

    @property
    def is_end(self) -> bool:
        return isinstance(self.error, StopIteration)


@dataclass(frozen=True)
class Job:
    intake: Intake
    following: Cursor
    started: Future[Running] | None


class Scheduler:
    def __init__(
        self,
        graph: Graph,
        readers: dict[Operator, Reader],
        feeds: dict[Operator, Feed],
        executor: Executor,
        batch_size: int,
        depth: int,
        fuse: bool,
    ) -> None:
        self.graph, self.readers, self.feeds, self.device = graph, readers, feeds, executor.device
        self.cursor = Cursor()  # of the batch that the user gets next
        self._executor, self._batch_size, self._depth = executor, batch_size, depth
        self._start: Callable[[Cursor, int, Intake], Running] = lambda cursor, size, intake: start_batch(
            graph, Selection.at(cursor, size, readers, intake.fed), executor, fuse
        )
        self._planner = ThreadPoolExecutor(1, "headrace-planner", executor.prepare_thread)
        self._jobs: deque[Job] = deque()
        self._kept: deque[Intake] = deque()  # taken from the sources for jobs that were dropped
        self._process: int | None = None

    def next(self) -> list[Batch]:
        """The next batch, ready for the caller's stream. A batch that fails raises here, and the next one follows."""
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise HeadraceError("this pipeline ran before the process forked; make a new one in the child")
        self.prefetch(needed_now=True)
        job = self._jobs[0]
        if job.intake.is_end:
            raise StopIteration
        try:
            if job.started is None:
                raise job.intake.error or HeadraceError("the batch was not started")
            batches = job.started.result().result()
        except Exception:  # Not an interrupt: after one, the same batch is still to come.
            self._advance()
            raise
        self._advance()
        if self.device:
            stream = self.device.current()
            for batch in batches:
                if batch.on_gpu:
                    stream.wait(batch.ready)
                    stream.uses(batch.data)
        return batches

    def _advance(self) -> None:
        self.prefetch(extra=1)
        self.cursor = self._jobs.popleft().following

    def prefetch(self, needed_now: bool = False, extra: int = 0) -> None:
        while len(self._jobs) < self._depth + extra and not (self._jobs and self._jobs[-1].intake.is_end):
            urgent = needed_now and not self._jobs
            if not self._kept:
                if hungry := [operator for operator, feed in self.feeds.items() if not feed.has_data(urgent)]:
                    if urgent:
                        raise hungry[0].error(HeadraceError, "it has no data; call feed_input before each run")
                    return
                self._kept.append(self._take())
            self._jobs.append(self._submit(self._kept.popleft()))

    def _take(self) -> Intake:
        fed, errors = {}, []
        for operator, feed in self.feeds.items():  # All of them, even after one fails, so that they stay in step.
            try:
                fed[operator] = feed.take()
            except Exception as error:
                errors.append(error)
        return Intake(fed, min(errors, key=lambda error: isinstance(error, StopIteration), default=None))

    def _submit(self, intake: Intake) -> Job:
        cursor = self._jobs[-1].following if self._jobs else self.cursor
        if intake.is_end:
            return Job(intake, cursor, None)
        size = cursor.room(self._batch_size)
        sizes = {len(batch.shapes) for batches in intake.fed.values() for batch in batches}
        if cursor.epochs and sizes:  # The reader's epoch sets the size, and surplus samples are cut.
            sizes = {size, min(size, *sizes)}
        if len(sizes) > 1 and not intake.error:
            cause = f"the sources of one batch gave different numbers of samples: {sorted(sizes)}"
            intake = replace(intake, error=next(iter(intake.fed)).error(ArgumentError, cause))
        size = max(sizes, default=size)
        started = None if intake.error else self._planner.submit(self._start, cursor, size, intake)
        return Job(intake, cursor.after(size, self._batch_size), started)

    def restart(self, cursor: Cursor) -> None:
        """Drop what was prefetched and go on from `cursor`. Batches from external sources are used again."""
        for job in reversed(self._jobs):
            if job.started:
                job.started.cancel()
            self._kept.appendleft(job.intake)
        self._jobs.clear()
        self.cursor = cursor

    def reset_sources(self, rewind: bool = False) -> None:
        """Let external sources go on past the end that they reported, or if they can `rewind`, start them over."""
        if rewind and self.feeds and all(feed.can_rewind for feed in self.feeds.values()):
            self.restart(self.cursor)
            self._kept.clear()
        elif self._jobs and self._jobs[-1].intake.is_end:
            self._jobs.pop()
        elif self._kept and self._kept[-1].is_end:
            self._kept.pop()
        else:
            return
        for feed in self.feeds.values():
            feed.new_epoch()

    def close(self) -> None:
        self._planner.shutdown(cancel_futures=True)
        self._executor.close()
        self._jobs.clear()
