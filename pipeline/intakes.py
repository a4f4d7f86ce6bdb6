"""What a pipeline's external sources have given and the user has not had yet, and how they move together.

Not every source can give a batch twice, so an intake waits here until its batch is handed over, however often the
scheduler drops that and starts it again. All of this runs on the user's thread.
"""

import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.feeds import Feed
from headrace.pipeline.graph import Operator
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.pulling import Place
from headrace.pipeline.values import Batch


class Intake(NamedTuple):
    """What the sources gave for one batch, from these `places`: data, an error, or `StopIteration`."""

    places: list[Place]
    fed: dict[Operator, list[Batch]]
    error: Exception | None
    ledger: Ledger

    @property
    def is_end(self) -> bool:
        return isinstance(self.error, StopIteration)

    def again(self) -> "Intake":
        """For making its batch once more. The first attempt may still be writing in its ledger."""
        return self._replace(ledger=Ledger())


class Intakes:
    """With no sources, intakes are empty. `seek`, `reseed` and `rewind` drop some, so no batch may be in flight."""

    def __init__(self, feeds: dict[Operator, Feed], setup: Callable[[], None]) -> None:
        self.feeds, self._setup = feeds, setup
        self.waiting: deque[Intake] = deque()  # oldest first; only the last can be an end
        self._begun: tuple[list[Place], dict[Operator, Any]] | None = None  # one that an interrupt cut short
        self._ends_to_pass = 0  # those that the run of a loaded state had passed already

    def take(self, urgent: bool) -> bool:
        """Add one to `waiting`. If a source is waiting for `feed_input`, return False, or if it is `urgent`, raise."""
        places, taken = self._begun or ([feed.place for feed in self.feeds.values()], {})
        feeds, ledger = [entry for entry in self.feeds.items() if entry[0] not in taken], Ledger()
        try:
            self._setup()
        except Exception as error:
            self.waiting.append(Intake(places, {}, _bare(error), ledger))
            return True
        for operator, feed in feeds:
            if not feed.has_data(urgent):
                if urgent:
                    raise operator.error(HeadraceError, "it has no data; call feed_input before each run")
                return False
        self._begun = places, taken
        for operator, feed in feeds:  # All of them, even after one fails, so that they stay in step.
            try:
                with ledger.working("sources"):
                    taken[operator] = feed.take()
            except Exception as error:
                taken[operator] = _bare(error)
        fed = {operator: batches for operator, batches in taken.items() if isinstance(batches, list)}
        errors = [error for operator, error in taken.items() if operator not in fed]
        intake = Intake(places, fed, gravest(errors) if errors else None, ledger)
        if self._ends_to_pass and intake.is_end:
            self._ends_to_pass -= 1
            self._new_epoch()
            return self.take(urgent)
        self._begun = None
        self.waiting.append(intake)
        return True

    def look_ahead(self) -> None:
        """Go just far enough to see whether the sources end here."""
        if not self.waiting:
            self.take(urgent=False)

    @property
    def places(self) -> list[Place]:
        """Those from which the sources gave, or will give, the batch that the user gets next."""
        if self.waiting:
            return self.waiting[0].places
        return self._begun[0] if self._begun else [feed.place for feed in self.feeds.values()]

    @property
    def passed_ends(self) -> int:
        """The ends that the user will not meet: a reset came when they were only prefetched."""
        pairs = zip(self.feeds.values(), self.places)
        ahead = [feed.place[0] - epoch for feed, (epoch, _) in pairs if feed.can_rewind]
        return self._ends_to_pass + max(ahead, default=0)

    @property
    def can_rewind(self) -> bool:
        return bool(self.feeds) and all(feed.can_rewind for feed in self.feeds.values())

    def seek(self, places: list[Place], passed_ends: int = 0, lenient: bool = False) -> None:
        """Not every source can go back, so one that is past its place by a prefetch alone is left where it is."""
        self._ends_to_pass = 0
        while self.waiting and (self.places, self.passed_ends) != (places, passed_ends):
            self.waiting.popleft()
        self._ends_to_pass = 0 if self.waiting else passed_ends
        if self.places == places:
            return
        self._begun = None
        for feed, place in zip(self.feeds.values(), places):
            try:
                feed.seek(*place)
            except ArgumentError as error:
                if not lenient:
                    raise
                warnings.warn(f"A source goes on from where it is, and will not be exact. {error}", stacklevel=1)

    def reseed(self, seeds: list[int]) -> None:
        """What workers made with other seeds is dropped, if the sources can make it again. `seek` follows."""
        changed = [feed.reseed(seed) for feed, seed in zip(self.feeds.values(), seeds)]
        if any(changed) and self.can_rewind:
            self._drop()

    def rewind(self) -> None:
        """Leave the rest of this epoch, and start the next."""
        self._drop()
        self._new_epoch()

    def pass_end(self) -> None:
        """If the sources have reported an end, let them go on past it."""
        if self.waiting and self.waiting[-1].is_end:
            self.waiting.pop()
            self._new_epoch()

    def _drop(self) -> None:
        self.waiting.clear()
        self._ends_to_pass = 0

    def _new_epoch(self) -> None:
        self._begun = None
        for feed in self.feeds.values():
            feed.new_epoch()

    def close(self) -> None:
        self._drop()
        for feed in self.feeds.values():
            feed.close()


def _bare(error: Exception) -> Exception:
    """The traceback of a source's end would hold a dropped pipeline in a cycle."""
    return error.with_traceback(None) if isinstance(error, StopIteration) else error


def gravest(errors: list[Exception]) -> Exception:
    """The first, but any fault before a source's end."""
    return min(errors, key=lambda error: isinstance(error, StopIteration))
