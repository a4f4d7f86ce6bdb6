"""`on_error="skip"`: finds a batch's bad records, and makes it again without them.

Each place has a fixed series of records, and gets the first that is sound. Nothing is remembered from one batch to the
next, so a resumed run makes the same choices. A thread of its own waits on each batch, while the user trains.
"""

import logging
from dataclasses import replace

import numpy as np

from headrace.errors import DataError, HeadraceError
from headrace.pipeline.cpu_executor import finish
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.graph import Operator
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.planner import Planner
from headrace.pipeline.sources import Reader, Selection
from headrace.pipeline.threads import Task, Threads
from headrace.readers import keys
from headrace.types import Array

MOST_REPLACEMENTS = 100  # for one place
_GROUP = 16  # samples that are tried together, once a batch has shown several bad records
_log = logging.getLogger("headrace")

# For each reader and epoch, the records that may replace others. A sampler's left-out records are not among them.
Pools = dict[Operator, dict[int, Array]]


class Skipper:
    def __init__(
        self, planner: Planner, executor: Executor, readers: dict[Operator, Reader], share: float | None
    ) -> None:
        self._planner, self._readers = planner, readers
        self._thread = Threads(1, "headrace-skipper", executor.prepare_thread)
        self._seen: set[tuple[str, ...]] = set()
        self._records = max(reader.order.reach for reader in readers.values())
        self._limit = max(self._records / 20, min(self._records / 2, 20)) if share is None else self._records * share

    def submit(self, selection: Selection, ledger: Ledger, leave_out: bool) -> Task[Running]:
        """Like `Planner.submit`, but bad records are replaced or left out."""
        started = self._planner.submit(selection, ledger)
        pools = {
            operator: {epoch: self._readers[operator].order.whole_shard(epoch) for epoch in set(places.epoch.tolist())}
            for operator, (_, places) in selection.records.items()
        }
        seed = next(iter(self._readers.values())).order.seed
        mended = self._thread.submit(_Mending(self._planner, selection, pools, seed, ledger, leave_out).result, started)
        mended.waits_for = started
        return mended

    def report(self, errors: list[HeadraceError]) -> None:
        """Call this as a batch is handed over, so that one that is only prefetched leaves no trace."""
        for error in errors:
            if error.records not in self._seen:
                self._seen.add(error.records)
                _log.warning("Skipped a bad record. %s", str(error).splitlines()[0])
        if len(self._seen) > self._limit:
            count = f"{len(self._seen):,} of {self._records:,} records are bad"
            raise DataError(f"{count}, and max_bad_share allows {int(self._limit):,}. The last was: {errors[-1]}")

    def close(self) -> None:
        self._thread.close()


def _outcome(started: Task[Running]) -> Running | HeadraceError:
    """The batch once it is known to be sound, or the error of a bad record in it. Any other error is raised."""
    try:
        running = started.result()
        finish(running.tasks)
        for check in running.checks:
            check()
    except DataError as error:
        if error.sample is None or not error.records:
            raise
        error.__cause__ = error.__context__ = None  # Their tracebacks hold the failed batch's memory.
        return error.with_traceback(None)
    return running


class _Mending:
    """The search for one sound batch."""

    def __init__(
        self, planner: Planner, selection: Selection, pools: Pools, seed: int, ledger: Ledger, leave_out: bool
    ) -> None:
        self._planner, self._selection, self._pools, self._seed = planner, selection, pools, seed
        self._ledger, self._leave_out = ledger, leave_out
        self._failures = np.zeros(len(selection.keys), np.int64)  # how far each place is in its series

    def result(self, started: Task[Running]) -> Running:
        samples, ledger = np.arange(len(self._failures)), self._ledger
        while isinstance(outcome := _outcome(started), HeadraceError):
            self._note(outcome, samples)
            # An error names one record, so making the whole batch again for each would cost their number times as much.
            if len(ledger.bad) == 2 and len(samples) > _GROUP:
                for group in np.array_split(samples, -(-len(samples) // _GROUP)):
                    self._sift(group)
            if self._leave_out:
                ledger.kept = np.flatnonzero(self._failures == 0)
                samples = ledger.kept if len(ledger.kept) else np.arange(1)  # One replacement gives the shapes.
            ledger.notes.clear()
            ledger.decoded.clear()
            started = self._planner.submit(self._selected(samples), ledger)
        return outcome

    def _sift(self, samples: Array) -> None:
        """Move these places on to sound records, or if bad ones are left out, just find those."""
        while len(samples := samples[self._failures[samples] == 0] if self._leave_out else samples):
            try:
                outcome = _outcome(self._planner.submit(self._selected(samples), Ledger()))
            except HeadraceError:  # It may come of taking part of a batch. If not, the whole one raises it too.
                return
            if not isinstance(outcome, HeadraceError):
                return
            place = self._note(outcome, samples)
            if len(samples) > 1 and self._failures[place] > 2:  # Its long series need not hold up the others.
                self._sift(samples[samples == place])

    def _note(self, error: HeadraceError, samples: Array) -> int:
        place = int(samples[error.sample])
        self._failures[place] += 1
        self._ledger.bad.append(error)
        if self._failures[place] > MOST_REPLACEMENTS:
            first = next(iter(self._ledger.bad))
            raise DataError(f"a sample is still bad after {MOST_REPLACEMENTS} replacements of its record: {first}")
        return place

    def _selected(self, samples: Array) -> Selection:
        """A replacement keeps its place's random draws. Readers in step have equal pools, and so stay in step."""
        selection, failures = self._selection.subset(samples), self._failures[samples]
        picks, records = keys.combine(self._seed, selection.keys, failures), {}
        for operator, (dataset, places) in selection.records.items():
            chosen = places.record.copy()
            for sample in np.flatnonzero(failures).tolist():
                pool = self._pools[operator][places.epoch.item(sample)]
                chosen[sample] = pool[picks.item(sample) % len(pool)]
            records[operator] = dataset, places._replace(record=chosen)
        return replace(selection, records=records)
