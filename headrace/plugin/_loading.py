"""Saves an iterator's state, and loads one, or those of all the ranks of another layout."""

from dataclasses import replace
from typing import NamedTuple

from headrace.errors import ArgumentError
from headrace.pipeline.pipeline import keeper_of
from headrace.pipeline.resuming import ALL_RANKS, Keeper
from headrace.pipeline.seeding import group_rank
from headrace.pipeline.state import EarlierState, Mark, PipelineState, State
from headrace.plugin._progress import Progress


def _joined(states: list[State]) -> State:
    return replace(states[0], pipelines=[state.pipelines[0] for state in states])


def state_of(progress: Progress) -> State:
    progress.align()
    return _joined([keeper_of(pipe).state() for pipe in progress.pipes])


def take_over_checkpoints(progress: Progress) -> None:
    """Start a new iterator: where an old one was, if the pipelines were built from its checkpoints and have not run."""
    states = []
    for keeper in map(keeper_of, progress.pipes):
        if keeper.checkpoint and keeper.checkpoint[0].iterator and keeper.checkpoint[1] == keeper.scheduler.cursor:
            states.append(keeper.checkpoint[0])
    if not states:
        return progress.align()
    if len(states) < len(progress.pipes) or any(state.iterator != states[0].iterator for state in states):
        raise ArgumentError("the pipelines must all be built from the checkpoints of one iterator, or none of them")
    load(progress, _joined(states))


def _mark_of(state: State, progress: Progress) -> Mark:
    if not (mark := state.iterator):
        raise ArgumentError("the state is of a pipeline that no iterator ran; give it as Pipeline(checkpoint=...)")
    if (mark.lead, mark.size) != (progress.mark.lead, progress.mark.size):
        raise ArgumentError("the state is of an iterator whose epochs were set by another reader_name or size")
    return mark


def load(progress: Progress, state: State) -> None:
    mark = _mark_of(state, progress)
    if len(state.pipelines) != len(progress.pipes):
        count = f"{len(state.pipelines)} pipelines, not {len(progress.pipes)}"
        raise ArgumentError(f"the state is of another layout, with {count}; {ALL_RANKS}")
    if (policy := mark.last_batch_policy) != progress.mark.last_batch_policy:
        raise ArgumentError(f"the state is of another layout, with last_batch_policy={policy}; {ALL_RANKS}")
    for restore in [keeper_of(pipe).accept(state, saved) for pipe, saved in zip(progress.pipes, state.pipelines)]:
        restore()
    _arrive(progress, mark.epoch, mark.step, mark.ended)


def _arrive(progress: Progress, epoch: int, step: int, ended: bool) -> None:
    for pipe in progress.pipes:
        pipe.seed = keeper_of(pipe).seed
    progress.go_to(epoch, step, ended, loaded=True)


class _Shard(NamedTuple):
    """One of the old pipelines."""

    state: State
    mark: Mark
    saved: PipelineState

    def taken(self, epoch: int) -> int | None:
        """How far it got in an epoch. None is to the end."""
        if self.mark.epoch > epoch or self.mark.ended or (self.mark.step and not self.state.within_epoch):
            return None
        return self.mark.step * self.saved.batch_size


def load_all(progress: Progress, states: list[State]) -> None:
    """On the same layout, each rank goes on with its own state. On another, they share what is left of the epoch."""
    if not states:
        raise ArgumentError("the list of states is empty")
    shards = [_Shard(state, _mark_of(state, progress), saved) for state in states for saved in state.pipelines]
    keepers = list(map(keeper_of, progress.pipes))
    if own := _own_state(progress, keepers, states):
        return load(progress, replace(own, rank=None))
    if (lead := progress.mark.lead) is None:
        raise ArgumentError("only a reader's epoch can be shared among other ranks; give the iterator a reader_name")
    for shard in shards:
        keepers[0].check_data(shard.saved, shard.mark.epoch)
    shards = _one_of_each(shards, lead)
    first = min(shards, key=lambda shard: shard.mark.epoch)
    for keeper in keepers[1:]:
        keeper.check_data(first.saved, first.mark.epoch)
    left = _with_remainder(progress, shards, first)
    for keeper in keepers:
        keeper.restore(left, first.mark.epoch, adopt_seeds=False)
    _arrive(
        progress,
        first.mark.epoch,
        0,
        ended=all(shard.mark.ended or shard.mark.epoch > first.mark.epoch for shard in shards),
    )


def _own_state(progress: Progress, keepers: list[Keeper], states: list[State]) -> State | None:
    suitable = [
        state
        for state in states
        if state.iterator
        and state.iterator.last_batch_policy == progress.mark.last_batch_policy
        and len(state.pipelines) == len(keepers)
        and all(map(Keeper.has_layout_of, keepers, state.pipelines))
    ]
    if len(suitable) > 1:  # Ranks may share a shard, or have no readers.
        suitable = [state for state in suitable if state.rank and state.rank == group_rank()] or suitable
    if any(state != suitable[0] for state in suitable):
        cure = "give it just its own, since other ranks can share only an epoch that a reader's num_shards divides"
        raise ArgumentError(f"several of the states have this rank's shard, and none has its rank; {cure}")
    return suitable[0] if suitable else None


def _one_of_each(shards: list[_Shard], lead: int) -> list[_Shard]:
    """By `shard_id`. Ranks that read the same shard, as those of a split model do, count once."""
    layouts = [shard.saved.readers[lead].sharding for shard in shards]
    by_id, count = {how.shard_id: shard for how, shard in zip(layouts, shards)}, layouts[0].num_shards
    if any(how.num_shards != count for how in layouts):
        raise ArgumentError("the states differ in num_shards, so they are not of one run")
    if len(by_id) < count:
        missing = next(shard_id for shard_id in range(count) if shard_id not in by_id)
        raise ArgumentError(f"the list needs the states of all {count} shards, and has none for shard {missing}")
    for how, shard in zip(layouts, shards):
        other = by_id[how.shard_id]
        if (shard.mark, shard.saved.readers) != (other.mark, other.saved.readers):
            raise ArgumentError(f"the list has two different states for shard {how.shard_id}")
    return [by_id[shard_id] for shard_id in range(count)]


def _with_remainder(progress: Progress, shards: list[_Shard], first: _Shard) -> PipelineState:
    """The `first` shard's state, in which each reader that keeps to the iterator's epochs knows what all took."""
    epoch, readers = first.mark.epoch, []
    if any((shard.mark.epoch, shard.mark.step) > (epoch + 1, 0) for shard in shards):
        raise ArgumentError("the states are from different epochs, so they were not saved together")
    taken = [shard.taken(epoch) for shard in shards]
    lead = first.saved.readers[progress.mark.lead or 0]
    for place, old in enumerate(first.saved.readers):
        theirs = [shard.saved.readers[place] for shard in shards]
        if any(other.earlier != old.earlier for other, shard in zip(theirs, shards) if shard.mark.epoch == epoch):
            raise ArgumentError("the states were resumed from different places, so they were not saved together")
        is_led = (old.records, old.sharding.num_shards) == (lead.records, lead.sharding.num_shards)
        before = old.earlier or EarlierState([other.seed for other in theirs], [])
        is_begun = bool(before.taken) or set(taken) != {0}
        readers.append(
            replace(old, earlier=replace(before, taken=[*before.taken, taken]) if is_led and is_begun else None)
        )
    return replace(first.saved, readers=readers)
