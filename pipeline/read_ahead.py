"""Tells data sets which records come next, so that a slow disk works on many at once while batches are decoded."""

import resource
from dataclasses import dataclass

import numpy as np

from headrace.pipeline.graph import Operator
from headrace.pipeline.sources import Reader, Selection
from headrace.pipeline.threads import Task, Threads
from headrace.readers.order import MIXED_BLOCKS
from headrace.readers.samples import Dataset
from headrace.types import Array


def storage_reads() -> int:
    """A count that stands still while all that the process reads is in the page cache."""
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


@dataclass
class _Lookout:
    reader: Reader
    always: bool
    stride: int
    epoch: int = -1
    until: int = 0  # the place up to which records have been seen to
    reads: int = -1
    hint: Task[None] | None = None


class ReadAhead:
    """It keeps one or two strides ahead. By default, a stride that read nothing from storage brings no hint."""

    def __init__(self, readers: dict[Operator, Reader], batch_size: int) -> None:
        self._thread = Threads(1, "headrace-read-ahead")
        self._lookouts = {}
        for operator, reader in readers.items():
            if operator.source.read_ahead is not False:
                stride = max(2 * batch_size, 32, reader.order.sharding.shuffle_block * MIXED_BLOCKS)
                self._lookouts[operator] = _Lookout(reader, bool(operator.source.read_ahead), stride)

    def follow(self, selection: Selection) -> None:
        """Call this with each batch, before it is read."""
        for operator, lookout in self._lookouts.items():
            places, stride = selection.records[operator][1], lookout.stride
            epoch, place = places.epoch.item(-1), places.place.item(-1)
            if epoch != lookout.epoch or not 0 <= lookout.until - place <= 2 * stride:
                lookout.epoch, lookout.until = epoch, max(place + 1 - len(places.place), 0)
            if place + stride < lookout.until or (lookout.hint and not lookout.hint.is_done):
                continue
            first, lookout.until = lookout.until, place + 2 * stride
            before, lookout.reads = lookout.reads, storage_reads()
            if lookout.always or lookout.reads != before:
                records = lookout.reader.order.in_turn(epoch)[first : lookout.until]
                lookout.hint = self._thread.submit(_hint, lookout.reader.dataset, records) if len(records) else None

    def close(self) -> None:
        self._thread.close()


def _hint(dataset: Dataset, records: Array) -> None:
    """Nobody waits for its error. Whatever is wrong with a record shows when that is read."""
    dataset.read_ahead(np.unique(records))
