"""Which record comes where: the one place that knows of shards, epochs, shuffling and padding."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from headrace.errors import ArgumentError
from headrace.readers.keys import combine, permutation
from headrace.readers.sampling import Draws
from headrace.types import Array

_STRETCH = 4096  # places that are worked out at once, so that a small batch takes only slices
MIXED_BLOCKS = 8  # With one block at a time, a data set sorted by class would give batches of one class.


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
    shuffle_block: int = 1

    def __post_init__(self) -> None:
        if not 0 <= self.shard_id < self.num_shards:
            raise ArgumentError(
                f"shard_id={self.shard_id} does not exist with num_shards={self.num_shards}; shards count from 0"
            )
        if self.shuffle_block < 1:
            raise ArgumentError(f"shuffle_block={self.shuffle_block} must be at least 1")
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
    place: Array
    key: Array  # of the random draws for that place


@dataclass(frozen=True)
class Earlier:
    """What other sets of ranks took of an epoch. The first had its usual shards, and each later one shared the rest."""

    epoch: int
    seeds: list[int]  # of the first set's readers, by `shard_id`
    taken: list[list[int | None]]  # for each set, how far each shard got; None is to its end


def _shuffle(count: int, block: int, *parts: int) -> Array:
    """A shuffle of `range(count)`, in which each stretch reads just a few blocks of neighbours."""
    if block == 1:
        return permutation(count, *parts)
    blocks = np.arange(count) // block
    stretches = permutation(-(-count // block), *parts) // MIXED_BLOCKS
    return np.lexsort((combine(*parts, blocks, np.arange(count)), stretches[blocks]))


def _deal(count: int, block: int, *parts: int) -> Array:
    """A shuffle of whole blocks, which a cut into shards leaves whole but for those at the cuts."""
    if block == 1:
        return permutation(count, *parts)
    return np.argsort(permutation(-(-count // block), *parts)[np.arange(count) // block], kind="stable")


def _part(count: int, part: int, parts: int) -> slice:
    return slice(part * count // parts, (part + 1) * count // parts)


class RecordOrder:
    """Turns (epoch, place) into record numbers. It runs on the user's thread, since it may call their sampler."""

    def __init__(
        self, records: int, sharding: Sharding, seed: int, batch_size: int, draws: Draws | None = None
    ) -> None:
        if records < sharding.num_shards:
            raise ArgumentError(f"num_shards={sharding.num_shards} is more than the data set's {records} records")
        self.records, self.sharding, self.draws, self._batch_size = records, sharding, draws, batch_size
        self.restore(seed, None)

    def restore(self, seed: int, earlier: Earlier | None) -> None:
        """Take another seed, and leave out of one epoch what `earlier` ranks had of it."""
        self.seed, self.earlier = seed, earlier
        self._cached: dict[int, Array] = {}
        self._left: Array | None = None
        self._spare = np.empty(0, np.int64)  # the records of that epoch that are not among those left
        self._stretch: tuple[int, int, Places] | None = None  # its epoch, its position, and its places
        self._stream_mark = 0, 0  # an epoch, and where in the stream it starts

    def _drawn(self, epoch: int, seed: int, shards: int) -> Array:
        assert self.draws
        drawn = self.draws.of(epoch, seed if shards == 1 else self.sharding.shuffle_after_epoch_seed, shards == 1)
        if len(drawn) < shards:
            raise ArgumentError(f"num_shards={shards} is more than the {len(drawn)} indices that the sampler gave")
        return drawn

    def checksum(self, epoch: int, seed: int, shards: int) -> int | None:
        """Of what the weights or the sampler choose for an epoch, given that seed and so many shards."""
        return zlib.crc32(self._drawn(epoch, seed, shards).astype("<i8").data) if self.draws else None

    def _shard(self, how: Sharding, shard_id: int, epoch: int) -> int:
        return (shard_id + epoch * (how.rotates and not self.draws)) % how.num_shards

    def _shards(self, how: Sharding, epoch: int, seeds: dict[int, int]) -> Iterator[Array]:
        """The records of the readers with these `shard_id`s and seeds."""
        records = self._drawn(epoch, min(seeds.values()), how.num_shards) if self.draws else np.arange(self.records)
        if how.deals:  # It ignores the reader's seed, because scripts pass `seed + rank` and ranks must agree on it.
            records = records[_deal(len(records), how.shuffle_block, how.shuffle_after_epoch_seed, epoch)]
        for shard_id, seed in seeds.items():
            shard = self._shard(how, shard_id, epoch)
            # Ranks take a sampler's indices in turn, so that together they follow its order.
            part = slice(shard, None, how.num_shards) if self.draws else _part(len(records), shard, how.num_shards)
            own = records[part]
            yield own[_shuffle(len(own), how.shuffle_block, seed, epoch, shard)] if how.random_shuffle else own.copy()

    def whole_shard(self, epoch: int) -> Array:
        """This reader's records in an epoch that it reads from the start."""
        if epoch not in self._cached:
            (records,) = self._shards(self.sharding, epoch, {self.sharding.shard_id: self.seed})
            self._cached = dict([*self._cached.items(), (epoch, records)][-2:])
        return self._cached[epoch]

    def _remainder(self, epoch: int) -> Array | None:
        """What earlier ranks left of an epoch for all the present ones, if there were any."""
        if not (self.earlier and self.earlier.epoch == epoch):
            return None
        if self._left is None:
            first = replace(self.sharding, shard_id=0, num_shards=len(self.earlier.seeds))
            shards = list(self._shards(first, epoch, dict(enumerate(self.earlier.seeds))))
            whole = left = np.concatenate(shards)
            for turn, taken in enumerate(self.earlier.taken):
                if turn:
                    shards = [left[_part(len(left), shard, len(taken))] for shard in range(len(taken))]
                left = np.concatenate(
                    [own[len(own) if count is None else count :] for own, count in zip(shards, taken)]
                )
            self._left, self._spare = left, whole[~np.isin(whole, left)]
        return self._left

    def length(self, epoch: int) -> int:
        """The samples in all shards."""
        if (left := self._remainder(epoch)) is not None:
            return len(left)
        return len(self._drawn(epoch, self.seed, self.sharding.num_shards)) if self.draws else self.records

    @property
    def full_length(self) -> int:
        """The samples in all shards of an epoch. A sampler's may vary, and this is its latest."""
        if not self.draws:
            return self.records
        return self.draws.latest_length or len(self._drawn(0, self.seed, self.sharding.num_shards))

    @property
    def reach(self) -> int:
        """The records that this reader may meet, over all epochs."""
        return self.records // self.sharding.num_shards if self.sharding.stick_to_shard else self.records

    def longest_shard(self, epoch: int) -> int:
        return -(-self.length(epoch) // self.sharding.num_shards)

    def shortest_shard(self, epoch: int) -> int:
        return self.length(epoch) // self.sharding.num_shards

    def shard_size(self, epoch: int) -> int:
        how = self.sharding
        if self._remainder(epoch) is not None:
            own = _part(self.length(epoch), how.shard_id, how.num_shards)
        elif self.draws:
            return len(range(how.shard_id, self.length(epoch), how.num_shards))
        else:
            own = _part(self.records, self._shard(how, how.shard_id, epoch), how.num_shards)
        return own.stop - own.start

    def in_turn(self, epoch: int) -> Array:
        """The records that this reader gives in an epoch. If none are left for it, those that may fill its batches."""
        if (left := self._remainder(epoch)) is None or not len(left):
            return self.whole_shard(epoch)
        own = left[_part(len(left), self.sharding.shard_id, self.sharding.num_shards)]
        return own if len(own) else left

    def _records_at(self, epoch: int, places: Array) -> Array:
        """Places past the shard's end wrap to its start, or with `pad_last_batch` repeat its last record.

        In an epoch that other ranks began, they get records that those took, so that each one left comes just once.
        """
        how = self.sharding
        records = self.in_turn(epoch).take(places, mode="clip" if how.pad_last_batch else "wrap")
        if self._remainder(epoch) is not None and len(self._spare):
            past = places - self.shard_size(epoch)
            turns = how.shard_id * self._batch_size + past[past >= 0] * (not how.pad_last_batch)
            records[past >= 0] = self._spare.take(turns, mode="wrap")
        return records

    def within_epoch(self, epoch: int, position: int, count: int) -> Places:
        own_epoch, start, places = self._stretch or (-1, 0, None)
        if not (places and own_epoch == epoch and start <= position <= start + len(places.record) - count):
            length = max(count, min(_STRETCH, self.shard_size(epoch) - position))
            _, start, places = self._stretch = epoch, position, self._places(epoch, position, length)
        own = slice(position - start, position - start + count)
        return Places(places.record[own], places.epoch[own], places.place[own], places.key[own])

    def _places(self, epoch: int, position: int, count: int) -> Places:
        how, places = self.sharding, np.arange(position, position + count)
        records = self._records_at(epoch, places)
        shard = self._shard(how, how.shard_id, epoch)
        if self.earlier and self.earlier.epoch == epoch:  # Places count from 0 again, and must not repeat their draws.
            shard += len(self.earlier.taken) << 32
        return Places(records, np.full(count, epoch), places, combine(epoch, shard, places))

    def _stream_length(self, epoch: int) -> int:
        if self.sharding.pad_last_batch:
            return -(-self.longest_shard(epoch) // self._batch_size) * self._batch_size
        return self.shard_size(epoch)

    def _epoch_before(self, position: int) -> tuple[int, int]:
        """An epoch that starts in the stream at a position or not long before it, and where."""
        epoch, start = self._stream_mark
        if self.draws or 0 <= position - start <= self.records:  # A sampler's epochs may differ in length.
            return (epoch, start) if start <= position else (0, 0)
        if self.sharding.rotates and not self.sharding.pad_last_batch:
            rounds = position // self.records  # A round of all the shards reads every record once.
            return rounds * self.sharding.num_shards, rounds * self.records
        return position // self._stream_length(0), position - position % self._stream_length(0)

    def in_stream(self, position: int, count: int) -> Places:
        """Samples of the endless stream of epochs, in which a batch may span several."""
        (epoch, start), pieces = self._epoch_before(position), []
        while count:
            end = start + self._stream_length(epoch)
            if position < end:
                self._stream_mark, taken = (epoch, start), min(count, end - position)
                pieces.append(self.within_epoch(epoch, position - start, taken))
                position, count = position + taken, count - taken
            epoch, start = epoch + 1, end
        return pieces[0] if len(pieces) == 1 else Places(*map(np.concatenate, zip(*pieces)))
