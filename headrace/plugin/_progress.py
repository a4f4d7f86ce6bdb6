"""Where an iterator is in its epochs, and how it moves its pipelines to another place."""

import contextlib
import enum
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from headrace.errors import ArgumentError
from headrace.pipeline import Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.pipeline import keeper_of, scheduler_of
from headrace.pipeline.sources import Cursor, Epochs, order_named
from headrace.pipeline.state import Mark
from headrace.readers.order import RecordOrder


class LastBatchPolicy(enum.Enum):
    """What to do when an epoch's samples do not fill its last batch."""

    FILL = 0
    """Fill it from the start of the same epoch, or with the last sample if the reader has `pad_last_batch`."""
    DROP = 1
    """Leave it out."""
    PARTIAL = 2
    """Return it short."""


def _steps(orders: Sequence[RecordOrder], policy: LastBatchPolicy, batch_size: int, epoch: int) -> int:
    """FILL and DROP look at every shard, so that all ranks take the same number of steps."""
    if policy is LastBatchPolicy.DROP:
        return orders[0].shortest_shard(epoch) // batch_size
    if policy is LastBatchPolicy.FILL:
        return -(-orders[0].longest_shard(epoch) // batch_size)
    return -(-max([order.shard_size(epoch) for order in orders]) // batch_size)


def _leading_orders(pipes: list[Pipeline], size: int, reader_name: str | None) -> list[RecordOrder]:
    """The reader that leads each pipeline's epochs. With `size`, that is one whose epoch is that long, if any."""
    if reader_name:
        orders = [order_named(scheduler_of(pipe).readers, reader_name) for pipe in pipes]
        if len({(order.records, order.sharding.num_shards) for order in orders}) > 1:
            raise ArgumentError(f"the readers named {reader_name!r} differ in their length or num_shards")
        return orders
    for readers in zip(*(scheduler_of(pipe).readers.values() for pipe in pipes)):
        orders = [reader.order for reader in readers]
        shares = [order.full_length / order.sharding.num_shards for order in orders] if size > 0 else []
        if shares and all(np.floor(share) <= size / len(pipes) <= np.ceil(share) for share in shares):
            return orders
    return []


class Progress:
    def __init__(self, pipes: list[Pipeline], size: int, reader_name: str | None, policy: LastBatchPolicy) -> None:
        self.pipes = pipes
        self.batch_size = pipes[0].max_batch_size
        self._is_partial = policy is LastBatchPolicy.PARTIAL
        self.orders = orders = _leading_orders(pipes, size, reader_name)
        self.just_loaded = False
        self._steps: Any = None  # those of an epoch, if that is known
        if orders:
            lead = [reader.order for reader in scheduler_of(pipes[0]).readers.values()].index(orders[0])
            # A pipeline that an earlier iterator used goes on to new epochs.
            cursors = (scheduler_of(pipe).cursor for pipe in pipes)
            epoch = max(cursor.epoch + (cursor.position > 0) if cursor.lead else 0 for cursor in cursors)
            self.mark = Mark(policy.name, lead, None, epoch)
            self._steps = lru_cache(2)(partial(_steps, orders, policy, self.batch_size))
            size = -(-orders[0].full_length // orders[0].sharding.num_shards) if size < 0 else size
        else:
            self.mark = Mark(policy.name, None, size if size > 0 else None)
            if size > 0:
                whole, rest = divmod(size, self.batch_size * len(pipes))
                self._steps = lambda _: whole + (rest > 0 and policy is not LastBatchPolicy.DROP)
        self.size = size
        leads: Sequence[RecordOrder | None] = orders or [None] * len(pipes)
        self._epochs = [Epochs(order, self._steps, self._is_partial) for order in leads]

    def steps(self, upcoming: bool = False) -> int | None:
        """In the current epoch, or if that has ended, in the `upcoming` one."""
        return self._steps(self.mark.epoch + (upcoming and self.mark.ended)) if self._steps else None

    def _is_spent(self) -> bool:
        """Whether the epoch has no step left."""
        return self.mark.ended or (self._steps is not None and self.mark.step >= self._steps(self.mark.epoch))

    def rows(self) -> list[int | None]:
        """How many samples of each pipeline's next batch belong to the epoch. Past its end, `StopIteration`."""
        self.just_loaded = False
        if self._is_spent():
            raise StopIteration
        if not self._is_partial or self.size < 0:
            return [None] * len(self.pipes)
        before = self.mark.step * self.batch_size
        if self.orders:
            return [max(order.shard_size(self.mark.epoch) - before, 0) for order in self.orders]
        left = self.size - before * len(self.pipes)
        return [max(left - place * self.batch_size, 0) for place in range(len(self.pipes))]

    def less_bad_records(self, rows: list[int | None]) -> list[int | None]:
        """The `rows` of the batches just taken, less those that were left out."""
        if self._is_partial:
            for place, (pipe, count) in enumerate(zip(self.pipes, rows)):
                if (ledger := scheduler_of(pipe).last) and ledger.kept is not None:
                    rows[place] = len(ledger.kept if count is None else ledger.kept[ledger.kept < count])
        return rows

    def take_back(self, step: int, cursors: list[Cursor]) -> None:
        """After an interrupt, the whole step is still to come, though some of the pipelines have run."""
        self.mark.step = step
        for pipe, cursor in zip(self.pipes, cursors):
            scheduler_of(pipe).take_back(cursor)

    def align(self) -> None:
        """Move the pipelines to the mark, unless they are there."""
        epoch, position = self.mark.epoch, self.mark.step * self.batch_size if self._steps else 0
        if self._steps and self.mark.step and self._is_spent():
            epoch, position = epoch + 1, 0
        for pipe, epochs in zip(self.pipes, self._epochs):
            keeper_of(pipe).mark, cursor = self.mark, scheduler_of(pipe).cursor
            if (wanted := Cursor(cursor.count, epoch, position, epochs)) != cursor:
                scheduler_of(pipe).restart(wanted)

    def prefetch(self) -> None:
        """After a state from between two epochs, the user may still change a sampler, so that is not asked yet."""
        is_between = self.just_loaded and self.orders and (not self.mark.step or self._is_spent())
        for scheduler in map(scheduler_of, self.pipes):
            if is_between and scheduler.has_draws:
                scheduler.intakes.look_ahead()
            elif not (self.orders and self.steps() == 0):
                scheduler.prefetch()

    def go_to(self, epoch: int, step: int = 0, ended: bool = False, loaded: bool = False) -> None:
        self.mark.epoch, self.mark.step, self.mark.ended, self.just_loaded = epoch, step, ended, loaded
        if self.orders:  # A loaded state may have changed the epoch's length.
            self._steps.cache_clear()
        self.align()

    def reset(self) -> None:
        if self._is_spent() if self.just_loaded else self.mark.step or self.mark.ended:
            self._next_epoch()
        else:
            self.align()  # Something else may have run the pipelines.

    def _drops_a_batch(self) -> bool:
        """Whether each epoch ends with a batch of the stream that is made and not given."""
        return not self.orders and (self.steps() or 0) * self.batch_size * len(self.pipes) < self.size

    def _next_epoch(self) -> None:
        mark, was_spent = self.mark, self._is_spent()
        if self._drops_a_batch() and mark.step == self.steps():
            for pipe in self.pipes:
                with contextlib.suppress(StopIteration):  # The source's last batch, which DROP leaves out.
                    pipe.run()
        self.go_to(mark.epoch + 1)
        for pipe in self.pipes:
            scheduler_of(pipe).reset_sources(rewind=not was_spent)

    def set_epoch(self, epoch: int) -> None:
        if (epoch := checked("epoch", epoch, int)) < 0:
            raise ArgumentError(f"epoch={epoch} is negative")
        mark = self.mark
        if epoch == mark.epoch and not mark.ended and (self.just_loaded or not mark.step):
            self.align()
        elif epoch == mark.epoch + 1 and (mark.step or mark.ended):
            self._next_epoch()
        else:
            self._jump(epoch)

    def _jump(self, epoch: int) -> None:
        """Streams go to where whole epochs would have left them, and sources that cannot go back go on."""
        schedulers, was_begun = list(map(scheduler_of, self.pipes)), self.mark.step or self.mark.ended
        for order in [reader.order for scheduler in schedulers for reader in scheduler.readers.values()]:
            order.restore(order.seed, None)
        self.go_to(epoch)
        for scheduler, epochs in zip(schedulers, self._epochs):
            streams = not all(epochs.leads(reader.order) for reader in scheduler.readers.values())
            count = self._count_before(epoch, epochs.lead, streams) if self._steps else scheduler.cursor.count
            scheduler.restart(scheduler.cursor._replace(count=count))
            if scheduler.intakes.can_rewind:
                scheduler.intakes.seek([(epoch, 0)] * len(scheduler.intakes.feeds))
            elif was_begun:
                scheduler.reset_sources()

    def _count_before(self, epoch: int, lead: RecordOrder | None, streams: bool) -> int:
        """The samples that a pipeline makes in so many whole epochs.

        Beside a `lead`, only a reader that `streams` on goes by it. Without one, a sampler is not run for each epoch.
        """
        if not (lead and streams):
            return epoch * (self._steps(epoch) + self._drops_a_batch()) * self.batch_size

        def made(past: int) -> int:
            steps, size = self._steps(past), lead.shard_size(past)
            # Past its shard's end, a pipeline still makes one sample a step.
            return size + steps - -(-size // self.batch_size) if self._is_partial else steps * self.batch_size

        period = epoch + 1 if lead.draws else lead.sharding.num_shards
        rounds, rest = divmod(epoch, period)
        return (rounds and rounds * sum(map(made, range(period)))) + sum(map(made, range(rest)))


class Sampler:
    """What Lightning, and scripts written for torch's loader, tell of each epoch as `loader.sampler`."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def __len__(self) -> int:
        if self._progress.size < 0:
            raise TypeError("an iterator with neither reader_name nor size has no length")
        return self._progress.size

    def set_epoch(self, epoch: int) -> None:
        """It only moves forward: a trainer may pass over a loader several times in one of its own epochs."""
        if epoch > self._progress.mark.epoch:
            self._progress.set_epoch(epoch)
