"""Which record comes where: the one place that knows of shards, epochs, shuffling and padding."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from headrace.errors import ArgumentError
from headrace.readers.keys import permutation
from headrace.types import Array


@dataclass(frozen=True)
class Sharding:
    """The arguments that every reader shares."""

    shard_id: int = 0
    num_shards: int = 1
    random_shuffle: bool = False
    shuffle_after_epoch: bool = False
    shuffle_after_epoch_seed: int = 524287
    stick_to_shard: bool = False
    pad_last_batch: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.shard_id < self.num_shards:
            raise ArgumentError(
                f"shard_id={self.shard_id} does not exist with num_shards={self.num_shards}; shards count from 0"
            )
        for other in ("random_shuffle", "stick_to_shard"):
            if self.shuffle_after_epoch and getattr(self, other):
                raise ArgumentError(f"shuffle_after_epoch and {other} cannot both be true")

    @property
    def deals(self) -> bool:
        """Whether all records are dealt to the shards afresh each epoch."""
        return self.shuffle_after_epoch or (self.random_shuffle and not self.stick_to_shard and self.num_shards > 1)

    @property
    def rotates(self) -> bool:
        """Whether the reader moves on one shard each epoch. After a fresh deal, that would only vary its length."""
        return not (self.stick_to_shard or self.deals)


class Places(NamedTuple):
    """For each sample of a batch, its record, and where in the order it stands."""

    record: Array
    epoch: Array
    shard: Array
    place: Array


class RecordOrder:
    """Turns (epoch, place) into record numbers, with no state but a cache of the current epoch."""

    def __init__(self, records: int, sharding: Sharding, seed: int, batch_size: int) -> None:
        if records < sharding.num_shards:
            raise ArgumentError(f"num_shards={sharding.num_shards} is more than the data set's {records} records")
        self.records, self.sharding, self._seed, self._batch_size = records, sharding, seed, batch_size
        self._bounds = np.arange(sharding.num_shards + 1) * records // sharding.num_shards
        self._cached = -1, np.empty(0, np.int64)
        self.longest_shard = -(-records // sharding.num_shards)
        self.shortest_shard = records // sharding.num_shards

    def shard(self, epoch: int) -> int:
        return (self.sharding.shard_id + epoch * self.sharding.rotates) % self.sharding.num_shards

    def shard_size(self, epoch: int) -> int:
        shard = self.shard(epoch)
        return int(self._bounds[shard + 1] - self._bounds[shard])

    def _epoch(self, epoch: int) -> Array:
        if self._cached[0] != epoch:
            how, shard = self.sharding, self.shard(epoch)
            first, last = self._bounds[shard : shard + 2]
            # The deal ignores the reader's seed, because scripts pass `seed + rank` and ranks must agree on it.
            if how.deals:
                records = permutation(self.records, how.shuffle_after_epoch_seed, epoch)[first:last].copy()
            else:
                records = np.arange(first, last)
            if how.random_shuffle:
                records = records[permutation(len(records), self._seed, epoch, shard)]
            self._cached = epoch, records
        return self._cached[1]

    def within_epoch(self, epoch: int, position: int, count: int) -> Places:
        """Places past the shard's end wrap to its start, or with `pad_last_batch` repeat its last record."""
        places = np.arange(position, position + count)
        records = self._epoch(epoch).take(places, mode="clip" if self.sharding.pad_last_batch else "wrap")
        return Places(records, np.full(count, epoch), np.full(count, self.shard(epoch)), places)

    def _stream_length(self, epoch: int) -> int:
        if self.sharding.pad_last_batch:
            return -(-self.longest_shard // self._batch_size) * self._batch_size
        return self.shard_size(epoch)

    def in_stream(self, position: int, count: int) -> Places:
        """Samples of the endless stream of epochs, in which a batch may span several."""
        if self.sharding.rotates and not self.sharding.pad_last_batch:
            rounds, position = divmod(position, self.records)  # A round of all the shards reads every record once.
            epoch = rounds * self.sharding.num_shards
        else:
            epoch, position = divmod(position, self._stream_length(0))
        pieces = []
        while count:
            length = self._stream_length(epoch)
            if position < length:
                taken = min(count, length - position)
                pieces.append(self.within_epoch(epoch, position, taken))
                count -= taken
            epoch, position = epoch + 1, max(position - length, 0)
        return Places(*map(np.concatenate, zip(*pieces)))
