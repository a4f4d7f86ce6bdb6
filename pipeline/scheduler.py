"""Keeps a few batches in flight ahead of the user, in order.

Each batch starts from an intake, which the external sources give on the user's thread. One background thread then reads
and plans it, and starts it on the executor. It works only on what was asked for, so an idle pipeline does nothing. A
dropped one needs no finalizer, which could deadlock: each pool's threads end by themselves once nothing refers to it.
"""

import os
from collections import deque
from time import perf_counter
from typing import NamedTuple

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.grouping import Grouper, Member
from headrace.pipeline.intakes import Intake, Intakes
from headrace.pipeline.ledger import Ledger, Note, labelled
from headrace.pipeline.planner import Planner
from headrace.pipeline.read_ahead import ReadAhead
from headrace.pipeline.skipping import Skipper
from headrace.pipeline.sources import Cursor, Reader, Selection
from headrace.pipeline.stats import Totals
from headrace.pipeline.threads import Task
from headrace.pipeline.values import Batch


class Job(NamedTuple):
    """A batch in flight, and the cursor of the one after it."""

    intake: Intake
    following: Cursor
    started: Task[Running] | Member | Exception

    def running(self) -> Running:
        if isinstance(self.started, Exception):
            raise self.started
        return self.started.result()


class Scheduler:
    def __init__(
        self,
        graph: Graph,
        readers: dict[Operator, Reader],
        intakes: Intakes,
        executor: Executor,
        planner: Planner,
        skipper: Skipper | None,
        batch_size: int,
        depth: int,
    ) -> None:
        self.graph, self.readers, self.intakes, self.device = graph, readers, intakes, executor.device
        self.has_draws = any(reader.order.draws for reader in readers.values())
        self.cursor = Cursor()  # of the batch that the user gets next
        self.last: Ledger | None = None  # of the one before
        self.totals = Totals()
        self._executor, self._planner, self._skipper = executor, planner, skipper
        self._batch_size, self._depth = batch_size, depth
        # The user's own sources are not called further ahead than the user asked.
        is_free = not (intakes.feeds or skipper or self.device or any(one.source.is_users for one in readers))
        self._grouper = Grouper(planner) if is_free else None
        self._read_ahead = ReadAhead(readers, batch_size)
        self._jobs: deque[Job] = deque()  # one for each of the first few of `intakes.waiting`
        self._handed: Intake | None = None  # that of the batch before the cursor, for `take_back`
        self._batch_bytes = 0
        self._given: float | None = None  # when the user last got a batch
        self._process: int | None = None

    @property
    def has_jobs(self) -> bool:
        return bool(self._jobs)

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
        before, self._given, self.last = self._given, perf_counter(), job.intake.ledger
        self._batch_bytes = sum([batch.data.nbytes for batch in batches])
        self.totals.add(self.last, len(batches[0].shapes), before, asked, self._given)
        if self._skipper and self.last.bad:
            self._skipper.report(self.last.bad)
        return batches

    def _first_job(self) -> Job:
        if self._process not in (None, os.getpid()):
            raise HeadraceError("this pipeline ran before the process forked; make a new one in the child")
        self.prefetch(needed_now=True)
        if not self._jobs:  # The sources have ended.
            raise StopIteration
        return self._jobs[0]

    def _advance(self) -> None:
        self.prefetch(extra=1)
        self._handed, self.cursor, _ = self._jobs[0]
        del self._jobs[0], self.intakes.waiting[0]

    def prefetch(self, needed_now: bool = False, extra: int = 0) -> None:
        """Start batches until enough are in flight, or the sources have no more to give."""
        self._process = self._process or os.getpid()
        jobs, waiting = self._jobs, self.intakes.waiting
        depth = (self._depth + 1) * (self._grouper.size if self._grouper else 1) - 1
        while (count := len(jobs)) < depth + extra:
            if count == len(waiting) and not self.intakes.take(urgent=needed_now and not jobs):
                return
            intake, cursor = waiting[count], jobs[-1].following if jobs else self.cursor
            if intake.error and intake.is_end:
                return
            if self.has_draws and jobs and cursor.lead and not cursor.position:
                return  # A sampler is not asked before its epoch, since the user may change it until then.
            jobs.append(self._submit(cursor, intake))

    def _submit(self, cursor: Cursor, intake: Intake) -> Job:
        following = cursor
        try:
            size = cursor.room(self._batch_size)
            sizes = {len(batch.shapes) for batches in intake.fed.values() for batch in batches} or {size}
            if cursor.lead:  # The reader's epoch sets the size, and surplus samples are cut.
                sizes = {size, min(size, *sizes)}
            following = cursor.after(size := max(sizes), self._batch_size)
            if intake.error:
                return Job(intake, following, intake.error)
            if len(sizes) > 1:
                cause = f"the sources of one batch gave different numbers of samples: {sorted(sizes)}"
                return Job(intake, following, next(iter(intake.fed)).error(ArgumentError, cause))
            if intake.places and not cursor.epochs:  # With no iterator, the sources' epoch is the pipeline's.
                cursor = cursor._replace(epoch=intake.places[0][0])
            selection = Selection.at(cursor, size, self.readers, intake.fed)
        except Exception as error:  # A sampler's. Like any other, it comes on its own batch.
            return Job(intake, following, error)
        self._read_ahead.follow(selection)
        if self._skipper:
            leave_out = bool(cursor.epochs and cursor.epochs.partial)
            return Job(intake, following, self._skipper.submit(selection, intake.ledger, leave_out))
        return Job(intake, following, (self._grouper or self._planner).submit(selection, intake.ledger))

    def take_back(self, cursor: Cursor) -> None:
        """An interrupt or a worker's death kept the batch at `cursor` from the user. If passed, it is made again."""
        if self.cursor is not cursor and self._handed:
            job = self._submit(cursor, self._handed.again())
            self.cursor = cursor
            try:
                self._jobs.appendleft(job)
            finally:  # A second interrupt must not leave the two queues out of step.
                self.intakes.waiting.appendleft(job.intake)

    def restart(self, cursor: Cursor) -> None:
        """Drop what was prefetched and go on from `cursor`. Batches from external sources are used again."""
        dropped, self._jobs, self.cursor = self._jobs, deque(), cursor
        for place, job in reversed(list(enumerate(dropped))):
            self.intakes.waiting[place] = job.intake.again()
            if not isinstance(job.started, Exception):
                job.started.cancel()

    def reset_sources(self, rewind: bool = False) -> None:
        """Let external sources go on past the end that they reported, or if they can `rewind`, start them over."""
        if rewind and self.intakes.can_rewind:
            self.restart(self.cursor)
            self.intakes.rewind()
        else:
            self.intakes.pass_end()

    def steps(self) -> list[Note]:
        """Those of the last batch. If there was none, the first is prefetched, and stays to be taken."""
        if self.last:
            return self.last.notes
        job = self._first_job()
        job.running()
        return job.intake.ledger.notes

    def memory(self) -> dict[str, int]:
        return {"batches in flight": self._batch_bytes * len(self._jobs)} | self._executor.memory()

    def close(self) -> None:
        for part in (self._planner, self._executor, self._skipper, self._read_ahead, self.intakes):
            if part:
                part.close()
        self._jobs.clear()
        self._handed = None
