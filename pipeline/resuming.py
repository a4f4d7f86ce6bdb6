"""Saves where one pipeline is, refuses a state that does not suit it, and goes on from one that does."""

import warnings
import zlib
from collections.abc import Callable
from dataclasses import asdict, replace

import numpy as np

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.scheduler import Scheduler
from headrace.pipeline.seeding import are_of_one_draw, group_rank, source_seed
from headrace.pipeline.sources import Cursor, Reader
from headrace.pipeline.state import EarlierState, Mark, PipelineState, ReaderState, Seed, State
from headrace.readers.order import Earlier

_MARKS = 8
ALL_RANKS = "to resume on another layout, give load_state_dict a list of all the old ranks' states"


def _mark(operator: Operator, reader: Reader, record: int) -> int:
    """A checksum of a record's content, which stays the same when the data set moves."""
    if operator.source.is_users:
        return zlib.crc32(reader.dataset.key(record).encode(errors="backslashreplace"))
    try:
        outputs = reader.dataset.read(np.array([record]))
    except HeadraceError:
        return 0
    return zlib.crc32(b"".join(b"%d%b" % (part[0].size, part[0].ravel()[: 2**16].tobytes()) for part in outputs))


def _marks(operator: Operator, reader: Reader) -> list[int]:
    if reader.marks is None:
        records = {(reader.order.records - 1) * place // (_MARKS - 1) for place in range(_MARKS)}
        reader.marks = [_mark(operator, reader, record) for record in sorted(records)]
    return reader.marks


class Keeper:
    def __init__(self, scheduler: Scheduler, batch_size: int, seed: int, drew_seed: bool) -> None:
        self.scheduler, self.batch_size, self.seed, self._drew_seed = scheduler, batch_size, seed, drew_seed
        self.mark: Mark | None = None  # that of the iterator that runs the pipeline
        self.checkpoint: tuple[State, Cursor] | None = None  # what it was built from, for an iterator to go on with

    def is_within_epoch(self) -> bool:
        mark, epochs = self.mark, self.scheduler.cursor.epochs
        if not (mark and epochs) or mark.ended:
            return False
        if not mark.step:
            return bool(epochs.lead and epochs.lead.earlier and epochs.lead.earlier.epoch == mark.epoch)
        return not epochs.batches or mark.step < epochs.batches(mark.epoch)

    def state(self) -> State:
        scheduler, within = self.scheduler, self.is_within_epoch()
        readers = [self._reader_state(*entry, within) for entry in scheduler.readers.items()]
        sources, ends = list(map(list, scheduler.intakes.places)), scheduler.intakes.passed_ends or None
        own = PipelineState(Seed(self.seed), self.batch_size, scheduler.cursor.count, readers, sources, ends)
        return State(group_rank(), self.mark and replace(self.mark), within, [own])

    def _reader_state(self, operator: Operator, reader: Reader, within: bool) -> ReaderState:
        order, epochs, earlier = reader.order, self.scheduler.cursor.epochs, None
        if self.mark and order.earlier and order.earlier.epoch == self.mark.epoch:
            earlier = EarlierState(list(map(Seed, order.earlier.seeds)), order.earlier.taken)
        marks = _marks(operator, reader)
        state = ReaderState(order.records, marks, Seed(order.seed), order.sharding, bool(order.draws), None, earlier)
        if within and self.mark and epochs and epochs.leads(order):
            return replace(state, checksum=order.checksum(self.mark.epoch, *_first_layout(state)))
        return state

    def check_data(self, saved: PipelineState, epoch: int | None) -> None:
        """Refuse other data, or another way to order it. Samplers are checked too, given their `epoch`."""
        readers, feeds = self.scheduler.readers, self.scheduler.intakes.feeds
        if (len(saved.readers), list(map(len, saved.sources))) != (len(readers), [2] * len(feeds)):
            theirs = f"{len(saved.readers)} readers and {len(saved.sources)} external sources"
            raise ArgumentError(f"the state is of a pipeline with {theirs}; this has {len(readers)} and {len(feeds)}")
        for (operator, reader), old in zip(readers.items(), saved.readers):
            if cause := _difference(operator, reader, old, epoch):
                raise operator.error(ArgumentError, cause)

    def has_layout_of(self, saved: PipelineState, any_shard: bool = False) -> bool:
        return not self._other_layout(saved, any_shard)

    def _other_layout(self, saved: PipelineState, any_shard: bool) -> str | None:
        pairs = [("batch_size", saved.batch_size, self.batch_size)]
        for reader, old in zip(self.scheduler.readers.values(), saved.readers):
            for name in ("num_shards",) if any_shard else ("num_shards", "shard_id"):
                pairs.append((name, getattr(old.sharding, name), getattr(reader.order.sharding, name)))
        return next((f"{name}={then}, not {now}" for name, then, now in pairs if then != now), None)

    def accept(self, state: State, saved: PipelineState) -> Callable[[], None]:
        """Check one of a state's pipelines, and return what goes on from it. Nothing changes before that is called.

        The ranks of a process group step together, and often only one saves. Its place then serves the others, which
        keep their own seeds. A seed that was drawn is known to be the old one if the saved one is of the same draw.
        """
        rank, epoch = group_rank(), state.iterator.epoch if state.iterator else 0
        is_peers = bool(rank and state.rank and rank != state.rank and rank[1:] == state.rank[1:])
        self.check_data(saved, None if is_peers else epoch)
        if other := self._other_layout(saved, any_shard=is_peers):
            raise ArgumentError(f"the state is of another layout, with {other}; {ALL_RANKS}")
        if rank and is_peers and self._drew_seed and not are_of_one_draw(self.seed, saved.seed, rank[1]):
            cause = "the state is another rank's, and this pipeline has no seed"
            if state.within_epoch and any(old.sampled or old.sharding.random_shuffle for old in saved.readers):
                cure = "give it a seed or its own state, or give torch one seed on all ranks and in both runs"
                raise ArgumentError(f"{cause}, so its order is lost; {cure}")
            warnings.warn(f"{cause}, so its random draws will be new ones", RuntimeWarning, stacklevel=1)
        return lambda: self.restore(saved, epoch, adopt_seeds=not is_peers)

    def restore(self, saved: PipelineState, epoch: int, adopt_seeds: bool) -> None:
        scheduler, intakes = self.scheduler, self.scheduler.intakes
        scheduler.restart(scheduler.cursor)
        if adopt_seeds:
            intakes.reseed([source_seed(saved.seed, place) for place in range(len(intakes.feeds))])
        places = [(first, second) for first, second in saved.sources]
        # Beside a reader's data, a source that cannot go back is no reason to lose the run.
        intakes.seek(places, saved.passed_ends or 0, lenient=bool(scheduler.readers))
        scheduler.restart(scheduler.cursor._replace(count=saved.count))
        if adopt_seeds:
            graph, self.seed = scheduler.graph, saved.seed
            graph.seeds.update(Graph(graph.outputs, self.seed, graph.operators).seeds)
        for reader, old in zip(scheduler.readers.values(), saved.readers):
            earlier = Earlier(epoch, list(old.earlier.seeds), old.earlier.taken) if old.earlier else None
            reader.order.restore(old.seed if adopt_seeds else reader.order.seed, earlier)

    def start_from(self, state: State) -> None:
        if len(state.pipelines) != 1:
            raise ArgumentError(f"a checkpoint is of one pipeline, and this is of {len(state.pipelines)}")
        self.accept(state, state.pipelines[0])()
        self.checkpoint = state, self.scheduler.cursor


def _first_layout(state: ReaderState) -> tuple[int, int]:
    """The seed and the number of shards with which the epoch began."""
    if state.earlier and state.earlier.seeds:
        return state.earlier.seeds[0], len(state.earlier.seeds)
    return state.seed, state.sharding.num_shards


def _difference(operator: Operator, reader: Reader, old: ReaderState, epoch: int | None) -> str | None:
    order, marks = reader.order, _marks(operator, reader)
    if old.records != order.records:
        return f"the state is of another data set, with {old.records:,} records, not {order.records:,}"
    # A run that a bad record stopped must be able to resume once that is mended, so a few may differ.
    if sum(then != now and 0 not in (then, now) for then, now in zip(old.marks, marks)) > len(marks) // 4:
        return "the state is of another data set, of the same length"
    for name, then in asdict(old.sharding).items():
        if name not in ("shard_id", "num_shards") and then != (now := getattr(order.sharding, name)):
            return f"the state is of a reader with {name}={then}, not {now}"
    if old.sampled != bool(order.draws):
        return f"the state is of a reader {'with' if old.sampled else 'without'} a sampler or weights"
    if epoch is not None and old.checksum is not None and old.checksum != order.checksum(epoch, *_first_layout(old)):
        return f"the sampler or the weights now give other indices for epoch {epoch} than when the state was saved"
    return None
