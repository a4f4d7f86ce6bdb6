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
from time import perf_counter

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.feeds import Feed
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.ledger import Ledger, Note, labelled
from headrace.pipeline.planner import Planner
from headrace.pipeline.sources import Cursor, Reader
from headrace.pipeline.stats import Totals
from headrace.pipeline.values import Batch
from headrace.readers.order import RecordOrder


@dataclass(frozen=True)
class Intake:
    """What the external sources gave for one batch: data, an error, or `StopIteration`."""

    fed: dict[Operator, list[Batch]] = field(default_factory=dict)
    error: Exception | None = None
    ledger: Ledger = field(default_factory=Ledger)

    def __post_init__(self) -> None:
        if self.error and self.is_end:  # Its traceback would hold a dropped pipeline in a cycle.
            self.error.__traceback__ = None

    @property
    def is_end(self) -> bool:
        return isinstance(self.error, StopIteration)


@dataclass(frozen=True)
class Job:
    intake: Intake
    following: Cursor
    started: Future[Running] | None

    def running(self) -> Running:
        if self.started is None:
            raise self.intake.error or HeadraceError("the batch was not started")
        return self.started.result()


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
        setup: Callable[[], None],
    ) -> None:
        self.graph, self.readers, self.feeds, self.device = graph, readers, feeds, executor.device
        self.cursor = Cursor()  # of the batch that the user gets next
        self._executor, self._batch_size, self._depth = executor, batch_size, depth
        self._start = Planner(graph, readers, executor, fuse).start
        self._setup = setup
        self.totals = Totals()
        self._last: Ledger | None = None
        self._batch_bytes = 0
        self._given: float | None = None  # when the user last got a batch
        self._planner = ThreadPoolExecutor(1, "headrace-planner", executor.prepare_thread)
        self._jobs: deque[Job] = deque()
        self._kept: deque[Intake] = deque()  # taken from the sources for jobs that were dropped
        self._process: int | None = None

    def next(self) -> list[Batch]:
        """The next batch, ready for the caller's stream. A batch that fails raises here, and the next one follows."""
        asked, job = perf_counter(), self._first_job()
        try:
            with labelled("headrace.wait.read_and_plan"):
                running = job.running()
            with labelled("headrace.wait.decode_and_kernels"):
                batches = running.result()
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
        before, self._given, self._last = self._given, perf_counter(), job.intake.ledger
        self._batch_bytes = sum(batch.data.nbytes for batch in batches)
        self.totals.add(self._last, len(batches[0].shapes), before, asked, self._given)
        return batches

    def _first_job(self) -> Job:
        self._process = self._process or os.getpid()
        if self._process != os.getpid():
            raise HeadraceError("this pipeline ran before the process forked; make a new one in the child")
        self.prefetch(needed_now=True)
        if self._jobs[0].intake.is_end:
            raise StopIteration
        return self._jobs[0]

    def steps(self) -> list[Note]:
        """Those of the last batch. If there was none, the first is prefetched, and stays to be taken."""
        if self._last:
            return self._last.notes
        job = self._first_job()
        job.running()
        return job.intake.ledger.notes

    def memory(self) -> dict[str, int]:
        return {"batches in flight": self._batch_bytes * len(self._jobs)} | self._executor.memory()

    def _advance(self) -> None:
        self.prefetch(extra=1)
        self.cursor = self._jobs.popleft().following

    def prefetch(self, needed_now: bool = False, extra: int = 0) -> None:
        while len(self._jobs) < self._depth + extra and not (self._jobs and self._jobs[-1].intake.is_end):
            urgent = needed_now and not self._jobs
            if not self._kept:
                try:
                    self._setup()
                except Exception as error:
                    self._kept.append(Intake(error=error))
                    continue
                if hungry := [operator for operator, feed in self.feeds.items() if not feed.has_data(urgent)]:
                    if urgent:
                        raise hungry[0].error(HeadraceError, "it has no data; call feed_input before each run")
                    return
                self._kept.append(self._take())
            self._jobs.append(self._submit(self._kept.popleft()))

    def _take(self) -> Intake:
        fed, errors, ledger = {}, [], Ledger()
        for operator, feed in self.feeds.items():  # All of them, even after one fails, so that they stay in step.
            try:
                with ledger.working("sources"):
                    fed[operator] = feed.take()
            except Exception as error:
                errors.append(error)
        return Intake(fed, min(errors, key=lambda error: isinstance(error, StopIteration), default=None), ledger)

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
        started = (
            None
            if intake.error
            else self._planner.submit(self._start, cursor, size, intake.fed, intake.ledger, perf_counter())
        )
        return Job(intake, cursor.after(size, self._batch_size), started)

    def order(self, name: str) -> RecordOrder:
        """That of the reader of this name."""
        orders = {operator.name: reader.order for operator, reader in self.readers.items()}
        if name not in orders:
            names = ", ".join(repr(other) for other in orders if other) or "none"
            raise ArgumentError(f"the pipeline has no reader named {name!r}; its named readers are: {names}")
        return orders[name]

    def restart(self, cursor: Cursor) -> None:
        """Drop what was prefetched and go on from `cursor`. Batches from external sources are used again."""
        for job in reversed(self._jobs):
            if job.started:
                job.started.cancel()
            self._kept.appendleft(replace(job.intake, ledger=Ledger()))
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
        for feed in self.feeds.values():
            feed.close()
        self._jobs.clear()
