"""Where a batch's samples come from: a place in each reader's order, and what each external source gave."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from headrace.pipeline.graph import Operator
from headrace.pipeline.values import Batch
from headrace.readers import keys
from headrace.readers.order import Places, RecordOrder, Sharding
from headrace.readers.samples import Dataset
from headrace.types import Array


@dataclass(frozen=True)
class ReaderSource:
    open: Callable[[], Dataset]
    sharding: Sharding


@dataclass(frozen=True)
class Reader:
    dataset: Dataset
    order: RecordOrder


@dataclass(frozen=True)
class Epochs:
    """Asks for batches that never span two epochs of `lead`: `batches(epoch)` of them, then the next epoch."""

    lead: RecordOrder
    batches: Callable[[int], int]
    partial: bool  # whether a batch stops at the end of the shard, or fills up

    def leads(self, order: RecordOrder) -> bool:
        """Readers of the same length keep in step. Any other streams on, or part of it might never be read."""
        return (order.records, order.sharding.num_shards) == (self.lead.records, self.lead.sharding.num_shards)


@dataclass(frozen=True)
class Cursor:
    """Where a batch starts. Without `epochs`, only the count of samples before it matters."""

    count: int = 0
    epoch: int = 0
    position: int = 0
    epochs: Epochs | None = None

    def room(self, batch_size: int) -> int:
        """The samples in a batch that starts here. One is read even past the end, to learn the shapes."""
        if self.epochs and self.epochs.partial:
            return max(1, min(batch_size, self.epochs.lead.shard_size(self.epoch) - self.position))
        return batch_size

    def after(self, size: int, batch_size: int) -> "Cursor":
        moved = replace(self, count=self.count + size)
        if not self.epochs:
            return moved
        if self.position // batch_size + 1 < self.epochs.batches(self.epoch):
            return replace(moved, position=self.position + batch_size)
        return replace(moved, epoch=self.epoch + 1, position=0)


@dataclass(frozen=True)
class Selection:
    """All that decides a batch's samples. Planning a `subset` gives those samples what the whole batch would."""

    keys: Array  # of each sample's random draws
    records: dict[Operator, tuple[Dataset, Places]]
    fed: dict[Operator, list[Batch]]

    @classmethod
    def at(
        cls, cursor: Cursor, size: int, readers: dict[Operator, Reader], fed: dict[Operator, list[Batch]]
    ) -> "Selection":
        epochs, places = cursor.epochs, {}
        for reader in readers.values():
            if epochs and epochs.leads(reader.order):
                places[reader.order] = reader.order.within_epoch(cursor.epoch, cursor.position, size)
            else:
                places[reader.order] = reader.order.in_stream(cursor.count, size)
        if places:
            lead = places[epochs.lead if epochs else next(iter(places))]
            sample_keys = keys.combine(lead.epoch, lead.shard, lead.place)
        else:
            sample_keys = keys.combine(np.arange(cursor.count, cursor.count + size))
        records = {operator: (reader.dataset, places[reader.order]) for operator, reader in readers.items()}
        return cls(sample_keys, records, fed).subset(np.arange(size))

    def subset(self, samples: Array) -> "Selection":
        return Selection(
            self.keys[samples],
            {
                operator: (dataset, Places(*(column[samples] for column in places)))
                for operator, (dataset, places) in self.records.items()
            },
            {operator: [batch.subset(samples) for batch in batches] for operator, batches in self.fed.items()},
        )
