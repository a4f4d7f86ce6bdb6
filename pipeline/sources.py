"""Where a batch's samples come from: a place in each reader's order, and what each external source gave."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.values import Batch
from headrace.readers import keys
from headrace.readers.order import Places, RecordOrder, Sharding
from headrace.readers.samples import Dataset
from headrace.readers.sampling import Draws, Sampled, Weighted
from headrace.types import Array


@dataclass(frozen=True, eq=False)
class ReaderSource:
    open: Callable[[], Dataset]
    sharding: Sharding
    sampler: Any = None
    weights: Any = None
    read_ahead: bool | None = None  # None is while the data is not in memory
    key_output: int | None = None  # which output has the records' keys
    is_users: bool = False  # whether the user's own code reads, so that a record may differ each time


@dataclass(eq=False)
class Reader:
    dataset: Dataset
    order: RecordOrder
    marks: list[int] | None = None  # what tells this data set from others, once a saved state has needed it


def open_readers(graph: Graph, batch_size: int) -> dict[Operator, Reader]:
    """Readers that are given the same sampler, or the same weights, share their draws and so keep in step."""
    readers: dict[Operator, Reader] = {}
    shared: dict[tuple[int, int, int], tuple[Draws, int]] = {}
    for operator in graph.operators:
        if not isinstance(source := operator.source, ReaderSource):
            continue
        try:
            dataset, seed = source.open(), graph.seeds[operator]
            if draws := _draws(source, len(dataset)):
                draws, seed = shared.setdefault((id(source.sampler), id(source.weights), len(dataset)), (draws, seed))
            readers[operator] = Reader(dataset, RecordOrder(len(dataset), source.sharding, seed, batch_size, draws))
        except HeadraceError as error:
            raise operator.error(type(error), error) from error.__cause__
    return readers


def _draws(source: ReaderSource, records: int) -> Draws | None:
    if source.sampler is not None:
        return Sampled(records, source.sampler, source.sharding.num_shards)
    return None if source.weights is None else Weighted(records, source.weights)


def order_named(readers: dict[Operator, Reader], name: str) -> RecordOrder:
    orders = {operator.name: reader.order for operator, reader in readers.items()}
    if name not in orders:
        names = ", ".join(repr(other) for other in orders if other) or "none"
        raise ArgumentError(f"the pipeline has no reader named {name!r}; its named readers are: {names}")
    return orders[name]


@dataclass(frozen=True)
class Epochs:
    """An iterator's epochs: `batches(epoch)` batches, then the next. A batch never spans two epochs of its `lead`."""

    lead: RecordOrder | None  # with none, readers stream on
    batches: Callable[[int], int] | None  # with none, only the iterator knows when an epoch is over
    partial: bool  # whether a batch may be short

    def leads(self, order: RecordOrder) -> bool:
        """Readers of the same length keep in step. Any other streams on, or part of it might never be read."""
        if not (lead := self.lead):
            return False
        return order.records == lead.records and order.sharding.num_shards == lead.sharding.num_shards


class Cursor(NamedTuple):
    """Where a batch starts. Without `epochs`, only the count of samples before it matters."""

    count: int = 0  # type: ignore[assignment]
    epoch: int = 0
    position: int = 0
    epochs: Epochs | None = None

    @property
    def lead(self) -> RecordOrder | None:
        return self.epochs.lead if self.epochs else None

    def room(self, batch_size: int) -> int:
        """The samples in a batch that starts here. One is read even past the end, to learn the shapes."""
        if self.epochs and self.epochs.partial and self.epochs.lead:
            return max(1, min(batch_size, self.epochs.lead.shard_size(self.epoch) - self.position))
        return batch_size

    def after(self, size: int, batch_size: int) -> "Cursor":
        count, epoch, position, epochs = self
        if not (epochs and epochs.batches):
            return Cursor(count + size, epoch, position, epochs)
        if position // batch_size + 1 < epochs.batches(epoch):
            return Cursor(count + size, epoch, position + batch_size, epochs)
        return Cursor(count + size, epoch + 1, 0, epochs)


@dataclass(frozen=True)
class Selection:
    """All that decides a batch's samples. Planning a `subset` gives those samples what the whole batch would."""

    keys: Array  # of each sample's random draws
    records: dict[Operator, tuple[Dataset, Places]]
    fed: dict[Operator, list[Batch]]
    epochs: Array
    is_group: bool = False  # whether it is several batches

    @classmethod
    def joined(cls, parts: list["Selection"]) -> "Selection":
        """Of batches from readers alone."""
        records = {
            operator: (dataset, Places(*map(np.concatenate, zip(*(part.records[operator][1] for part in parts)))))
            for operator, (dataset, _) in parts[0].records.items()
        }
        sample_keys, epochs = map(np.concatenate, zip(*((part.keys, part.epochs) for part in parts)))
        return cls(sample_keys, records, {}, epochs, True)

    @classmethod
    def at(
        cls, cursor: Cursor, size: int, readers: dict[Operator, Reader], fed: dict[Operator, list[Batch]]
    ) -> "Selection":
        epochs, records, lead = cursor.epochs, {}, None
        for operator, reader in readers.items():
            if epochs and epochs.leads(reader.order):
                places = reader.order.within_epoch(cursor.epoch, cursor.position, size)
            else:
                places = reader.order.in_stream(cursor.count, size)
            records[operator] = reader.dataset, places
            lead = places if lead is None or reader.order is cursor.lead else lead
        sample_keys = keys.combine(np.arange(cursor.count, cursor.count + size)) if lead is None else lead.key
        own = lead.epoch if lead is not None and (cursor.lead or not epochs) else np.full(size, cursor.epoch)
        selection = cls(sample_keys, records, fed, own)
        has_surplus = fed and any(len(batch.shapes) > size for batches in fed.values() for batch in batches)
        return selection.subset(np.arange(size)) if has_surplus else selection

    def subset(self, samples: Array) -> "Selection":
        return Selection(
            self.keys[samples],
            {
                operator: (dataset, Places(*(column[samples] for column in places)))
                for operator, (dataset, places) in self.records.items()
            },
            {operator: [batch.subset(samples) for batch in batches] for operator, batches in self.fed.items()},
            self.epochs[samples],
            self.is_group,
        )
