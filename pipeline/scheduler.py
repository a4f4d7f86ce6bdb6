"""Keeps a few batches in flight ahead of the user, in order.

External sources are called on the user's thread. One background thread then reads and plans each batch, and starts it
on the executor. It works only on what was asked for, so an idle pipeline does nothing. A dropped one needs no
finalizer, which could deadlock: each pool's threads end by themselves once nothing refers to it.
"""

import os
import warnings
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.feeds import Feed
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.grouping import Grouper, Member
from headrace.pipeline.ledger import Ledger, Note, labelled
from headrace.pipeline.planner import Planner
from headrace.pipeline.read_ahead import ReadAhead
from headrace.pipeline.skipping import Skipper
from headrace.pipeline.sources import Cursor, Reader, Selection
from headrace.pipeline.stats import Totals
from headrace.pipeline.threads import Task
from headrace.pipeline.values import Batch

FeedPlaces = list[tuple[int, int]]


class Intake(NamedTuple):
    """What the external sources gave for one batch, from these `places`: data, an error, or `StopIteration`."""

    places: FeedPlaces
    fed: dict[Operator, list[Batch]]
    error: Exception | None
    ledger: Ledger

    @property
    def is_end(self) -> bool:
        return isinstance(self.error, StopIteration)


class Job(NamedTuple):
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
        feeds: dict[Operator, Feed],
        executor: Executor,
        planner: Planner,
        skipper: Skipper | None,
        batch_size: int,
        depth: int,
        setup: Callable[[], None],
    ) -> None:
        self.graph, self.readers, self.feeds, self.device = graph, readers, feeds, executor.device
        self.cursor = Cursor()  # of the batch that the user gets next
        self.last: Ledger | None = None  # of the one before
        self.totals = Totals()
        self._executor, self._planner, self._skipper = executor, planner, skipper
        self._batch_size, self._depth, self._setup = batch_size, depth, setup
        # The user's own sources are not called further ahead than the user asked.
        is_free = not (feeds or skipper or self.device or any(one.source.is_users for one in readers))
        self._grouper = Grouper(planner) if is_free else None
        self._read_ahead = ReadAhead(readers, batch_size)
        self.has_draws = any(reader.order.draws for reader in readers.values())
        self._batch_bytes = 0
        self._given: float | None = None  # when the user last got a batch
        self._jobs: deque[Job] = deque()
        self._kept: deque[Intake] = deque()  # taken from the sources, and in no job
        self._begun: tuple[FeedPlaces, dict[Operator, Any]] | None = None  # an intake that an interrupt cut short
        self._ends_to_pass = 0  # of the sources, that the run of a loaded state had passed already
        self._handed: Intake | None = None  # that of the batch before the cursor, for `take_back`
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
        if self._jobs[0].intake.is_end:
            raise StopIteration
        return self._jobs[0]

    def steps(self) -> list[Note]:
        """Those of the last batch. If there was none, the first is prefetched, and stays to be taken."""
        if self.last:
            return self.last.notes
        job = self._first_job()
        job.running()
        return job.intake.ledger.notes

    def memory(self) -> dict[str, int]:
        return {"batches in flight": self._batch_bytes * len(self._jobs)} | self._executor.memory()

    def _advance(self) -> None:
        self.prefetch(extra=1)
        self._handed, self.cursor, _ = self._jobs[0]
        del self._jobs[0]

    def take_back(self, cursor: Cursor) -> None:
        """An interrupt or a worker's death kept the batch at `cursor` from the user. If passed, it is made again."""
        if self.cursor is not cursor and self._handed:
            self._jobs.appendleft(self._submit(cursor, self._handed._replace(ledger=Ledger())))
            self.cursor = cursor

    def prefetch(self, needed_now: bool = False, extra: int = 0) -> None:
        self._process = self._process or os.getpid()
        jobs, kept = self._jobs, self._kept
        depth = (self._depth + 1) * (self._grouper.size if self._grouper else 1) - 1
        while len(jobs) < depth + extra and not (jobs and jobs[-1].intake.is_end):
            if not kept:
                if not (intake := self._take(urgent=needed_now and not jobs)):
                    return
                kept.append(intake)
            cursor = jobs[-1].following if jobs else self.cursor
            if self.has_draws and jobs and cursor.lead and not cursor.position:
                return  # A sampler is not asked before its epoch, since the user may change it until then.
            job = self._submit(cursor, kept[0])
            del kept[0]
            jobs.append(job)

    def prefetch_sources(self) -> None:
        """Go only as far as `prefetch` does before a sampler's epoch: far enough to see whether the sources end."""
        if not (self._jobs or self._kept) and (intake := self._take(urgent=False)):
            self._kept.append(intake)

    def _take(self, urgent: bool) -> Intake | None:
        """None if a source is waiting for `feed_input`."""
        (places, taken), ledger = self._begun or ([feed.place for feed in self.feeds.values()], {}), Ledger()
        feeds = [entry for entry in self.feeds.items() if entry[0] not in taken]
        try:
            self._setup()
        except Exception as error:
            return Intake(places, {}, _bare(error), ledger)
        for operator, feed in feeds:
            if not feed.has_data(urgent):
                if urgent:
                    raise operator.error(HeadraceError, "it has no data; call feed_input before each run")
                return None
        self._begun = places, taken
        for operator, feed in feeds:  # All of them, even after one fails, so that they stay in step.
            try:
                with ledger.working("sources"):
                    taken[operator] = feed.take()
            except Exception as error:
                taken[operator] = _bare(error)
        fed = {operator: batches for operator, batches in taken.items() if isinstance(batches, list)}
        errors = [error for operator, error in taken.items() if operator not in fed]
        intake, self._begun = Intake(places, fed, gravest(errors) if errors else None, ledger), None
        if self._ends_to_pass and intake.is_end:
            self._ends_to_pass -= 1
            self._start_sources_over()
            return self._take(urgent)
        return intake

    def _submit(self, cursor: Cursor, intake: Intake) -> Job:
        if intake.error and intake.is_end:
            return Job(intake, cursor, intake.error)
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

    def restart(self, cursor: Cursor) -> None:
        """Drop what was prefetched and go on from `cursor`. Batches from external sources are used again."""
        for job in reversed(self._jobs):
            if not isinstance(job.started, Exception):
                job.started.cancel()
            self._kept.appendleft(job.intake._replace(ledger=Ledger()))
        self._jobs.clear()
        self.cursor = cursor

    @property
    def feed_places(self) -> FeedPlaces:
        """Those from which the external sources gave, or will give, the batch that the user gets next."""
        if intakes := [job.intake for job in self._jobs] or self._kept:
            return intakes[0].places
        return self._begun[0] if self._begun else [feed.place for feed in self.feeds.values()]

    @property
    def passed_ends(self) -> int:
        """The ends of the sources that the user will not meet: a reset came when they were only prefetched."""
        pairs = zip(self.feeds.values(), self.feed_places)
        ahead = [feed.place[0] - epoch for feed, (epoch, _) in pairs if feed.can_rewind]
        return self._ends_to_pass + max(ahead, default=0)

    def seek_sources(self, places: FeedPlaces, passed_ends: int = 0, lenient: bool = False) -> None:
        """Not every source can go back, so one that is past its place by a prefetch alone is left where it is."""
        self.restart(self.cursor)
        self._ends_to_pass = 0
        while self._kept and (self.feed_places, self.passed_ends) != (places, passed_ends):
            self._kept.popleft()
        self._ends_to_pass = 0 if self._kept else passed_ends
        if self.feed_places == places:
            return
        self._begun = None
        for feed, place in zip(self.feeds.values(), places):
            try:
                feed.seek(*place)
            except ArgumentError as error:
                if not lenient:
                    raise
                warnings.warn(f"A source goes on from where it is, and will not be exact. {error}", stacklevel=1)

    def reseed_sources(self, seeds: list[int]) -> None:
        """What workers made with other seeds is dropped, if the sources can make it again. `seek_sources` follows."""
        changed = [feed.reseed(seed) for feed, seed in zip(self.feeds.values(), seeds)]
        if any(changed) and self.can_rewind:
            self._drop_intakes()

    def _drop_intakes(self) -> None:
        self.restart(self.cursor)
        self._kept.clear()
        self._ends_to_pass = 0

    @property
    def can_rewind(self) -> bool:
        return bool(self.feeds) and all(feed.can_rewind for feed in self.feeds.values())

    def reset_sources(self, rewind: bool = False) -> None:
        """Let external sources go on past the end that they reported, or if they can `rewind`, start them over."""
        if rewind and self.can_rewind:
            self._drop_intakes()
        elif self._jobs and self._jobs[-1].intake.is_end:
            self._jobs.pop()
        elif self._kept and self._kept[-1].is_end:
            self._kept.pop()
        else:
            return
        self._start_sources_over()

    def _start_sources_over(self) -> None:
        self._begun = None
        for feed in self.feeds.values():
            feed.new_epoch()

    def close(self) -> None:
        for part in (self._planner, self._executor, self._skipper, self._read_ahead, *self.feeds.values()):
            if part:
                part.close()
        self._jobs.clear()
        self._handed = None


def _bare(error: Exception) -> Exception:
    """The traceback of a source's end would hold a dropped pipeline in a cycle."""
    return error.with_traceback(None) if isinstance(error, StopIteration) else error


def gravest(errors: list[Exception]) -> Exception:
    """The first, but any fault before a source's end."""
    return min(errors, key=lambda error: isinstance(error, StopIteration))
