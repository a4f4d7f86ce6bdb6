"""Makes several small batches as one, since planning costs about the same whatever the size.

A sample's result follows from its own place in the order, so the batches are what they would have been alone. If a
group fails for any reason, its batches are made one by one, and an error comes on its own batch.
"""

from itertools import accumulate
from typing import Any

from headrace.pipeline.call import NeedsOwnBatch
from headrace.pipeline.executor import Running
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.planner import Planner
from headrace.pipeline.sources import Selection
from headrace.pipeline.values import Batch

GROUP_BYTES = 2**25  # of all that a group's steps write
_MOST_BATCHES = 64


class Grouper:
    """It is used on one thread. `size`, the batches in a group, follows from the bytes that the last ones took."""

    def __init__(self, planner: Planner) -> None:
        self.planner, self.size, self.most = planner, 1, _MOST_BATCHES
        self._open: Group | None = None

    def submit(self, selection: Selection, ledger: Ledger) -> "Member":
        group = self._open
        if group and group.is_open and selection.epochs[-1] and not group.parts[0][0].epochs[0]:
            group.start()  # What is only prefetched of the second epoch must leave no seek index.
        if not (group and group.is_open):
            group = self._open = Group(self.planner)
        group.parts.append((selection, ledger))
        if len(group.parts) >= self.size:
            group.start()
        return Member(self, group, len(group.parts) - 1)

    def learn(self, batches: int, size: int) -> None:
        self.size = max(min(2 * self.size, batches * GROUP_BYTES // max(size, 1), self.most), 1)


class Group:
    def __init__(self, planner: Planner) -> None:
        self.parts: list[tuple[Selection, Ledger]] = []
        self.is_open, self._planner = True, planner
        self._batches: list[list[Batch]] | None = None
        self.task: Any = None  # None before it starts, and once it has failed

    def start(self) -> None:
        (selection, self._ledger), *others = self.parts
        if others:
            selection, self._ledger = Selection.joined([own for own, _ in self.parts]), Ledger(4 * GROUP_BYTES)
        self.is_open, self.task = False, self._planner.submit(selection, self._ledger)

    def running(self, grouper: Grouper, place: int) -> Running:
        if self.is_open:
            self.start()
        if len(self.parts) == 1:
            running = self.task.result()
            grouper.learn(1, self._ledger.size)
            return running
        if self._batches is None and self.task:
            self._finish(grouper)
        if self._batches is None:
            return self._planner.submit(*self.parts[place]).result()
        self.parts[place][1].notes = self._ledger.notes
        return Running(self._batches[place], [], [], [])

    def _finish(self, grouper: Grouper) -> None:
        try:
            whole = self.task.result().result()
        except Exception as error:
            self.task, grouper.size = None, 1
            grouper.most = 1 if isinstance(error, NeedsOwnBatch) else grouper.most
            return
        bounds = list(accumulate((len(own.keys) for own, _ in self.parts), initial=0))
        self._batches = [list(batches) for batches in zip(*(batch.split(bounds) for batch in whole))]
        self.parts[0][1].take(self._ledger)
        grouper.learn(len(self.parts), self._ledger.size)


class Member:
    """One batch of a group, in the place of a `Task`."""

    def __init__(self, grouper: Grouper, group: Group, place: int) -> None:
        self._grouper, self._group, self._place = grouper, group, place
        self._running: Running | None = None

    def result(self) -> Running:
        self._running = self._running or self._group.running(self._grouper, self._place)
        return self._running

    def cancel(self) -> None:
        """The scheduler drops all its batches at once."""
        self._group.is_open = False
        if self._group.task:
            self._group.task.cancel()
