import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from headrace import Pipeline
from headrace.errors import ArgumentError
from headrace.pipeline import resuming
from tests.numbered import (
    DROP,
    FILL,
    PARTIAL,
    labels,
    numbered,
    numbered_pipeline,
    over,
    ranks,
    saved,
    taken,
    write_numbered,
)
from tests.support import build, labels_of, write_database


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"))


@pytest.mark.parametrize("policy", [FILL, DROP, PARTIAL])
@pytest.mark.parametrize("steps", [0, 1, 3, 4, None])
def test_a_resumed_run_has_the_same_batches_though_it_drew_its_own_seed(path, policy, steps):
    first, second = (numbered(path, policy, seed=None, shard_id=1, num_shards=2) for _ in range(2))
    taken(first)
    one_pass = iter(first)
    taken(one_pass, steps)
    second.load_state_dict(state := saved(first))
    assert saved(second) == state and len(json.dumps(state)) < 800
    if len(rest := taken(one_pass)) or not state["iterator"]["ended"]:
        assert taken(second) == rest
    assert [taken(second), taken(second)] == [taken(first), taken(first)]


def test_a_state_can_be_loaded_back_into_a_loader_that_has_gone_on(path):
    loader = over([numbered_pipeline(path, shard_id=k, num_shards=2) for k in range(2)])
    one_pass = iter(loader)
    next(one_pass)
    state, rest = saved(loader), taken(one_pass)
    following = taken(loader)
    for start in (lambda: None, loader.reset, lambda: loader.set_epoch(0)):
        loader.load_state_dict(state)
        start()
        assert (len(loader), taken(loader), taken(loader)) == (4, rest, following)


def test_a_reset_after_loading_a_spent_epoch_starts_the_next(path):
    first, second = numbered(path), numbered(path)
    taken(first, len(first))
    second.load_state_dict(saved(first))
    second.reset()
    assert taken([next(second)]) == taken(first, 1)


@pytest.mark.parametrize("shuffle", [{}, {"random_shuffle": False}, {"stick_to_shard": True}, {"shuffle_block": 2}])
@pytest.mark.parametrize("counts", [(3, 2, 4), (1, 3, 1), (2, 7, 7), (4, 2, 9)])
def test_other_numbers_of_ranks_finish_the_epoch_with_each_sample_once(path, counts, shuffle):
    seen, states = [], None
    for turn, count in enumerate(counts):
        loaders = ranks(path, count, seed=None, batch_size=2 + turn % 2, **shuffle)
        for rank, loader in enumerate(loaders):
            loader.load_state_dict(states[::-1]) if states else loader.set_epoch(1)
            seen += labels(loader, None if turn == 2 else (rank + 1) % 3)
        states = list(map(saved, loaders))
    assert sorted(seen) == list(range(23))
    assert sorted(label for loader in loaders for label in labels(loader)) == list(range(23))
    assert {loader.current_epoch for loader in loaders} == {3}


@pytest.mark.parametrize("policy", [FILL, DROP, PARTIAL])
def test_whatever_the_layouts_each_remaining_sample_comes_once_as_far_as_the_policy_lets_it(tmp_path, policy):
    choose, divided = random.Random(policy.value), set()
    paths = {count: write_numbered(tmp_path / str(count), count) for count in (7, 24, 37, 60)}
    orders = [{}, {"random_shuffle": False}, {"stick_to_shard": True}, {"shuffle_block": 2}, {"pad_last_batch": True}]
    for _ in range(30):
        records, order = choose.choice(list(paths)), choose.choice([*orders, {"sampler": range(6, 0, -1)}])
        left, states, moves = set(order.get("sampler", range(records))), None, choose.randint(1, 3)
        everything = len(left)
        for turn, count in enumerate(choose.sample(range(1, 6), moves + 1)):
            size = choose.randint(1, 4)
            loaders = ranks(paths[records], count, policy, seed=choose.randrange(99), batch_size=size, **order)
            for loader in loaders:
                loader.load_state_dict(states) if states else loader.set_epoch(records % 3)
            lengths, whole = [len(loader) for loader in loaders], count * size
            steps = None if turn == moves else choose.randint(1, 2)
            batches = [[labels for labels, _ in taken(loader, steps)] for loader in loaders]
            seen = Counter(label for own in batches for batch in own for label in batch)
            if policy is not PARTIAL:
                assert set(lengths) == {len(left) // whole if policy is DROP else -(-len(left) // whole)}
                assert all(len(batch) == size for own in batches for batch in own)
            if policy is not FILL or len(left) % whole == 0:
                assert seen.keys() <= left
            if policy is not FILL or len(left) < everything:
                assert all(seen[label] <= 1 for label in left)
            if steps is None or steps >= max(lengths):
                assert list(map(len, batches)) == lengths
                assert len(left - seen.keys()) == (len(left) % whole if policy is DROP else 0)
                divided |= {len(left) % whole == 0} if turn else set()
                break
            left, states = left - seen.keys(), choose.sample(list(map(saved, loaders)), count)
    assert divided == {False, True}


def test_new_ranks_fill_their_last_batches_with_different_samples_that_were_taken(path):
    old, new = ranks(path, 2, FILL), ranks(path, 3, FILL, batch_size=4)
    before = {label for loader in old for label in labels(loader, 3)}
    for loader in new:
        loader.load_state_dict(list(map(saved, old)))
    after = [label for loader in new for label in labels(loader)]
    assert len(after) == len(set(after)) == 12 and before | set(after) == set(range(23))


def test_a_shared_out_epoch_resumes_exactly(path):
    old = ranks(path, 3)
    for loader in old:
        next(loader)
    first, second = (numbered(path, seed=None, shard_id=1, num_shards=2) for _ in range(2))
    first.load_state_dict(list(map(saved, old)))
    next(one_pass := iter(first))
    second.load_state_dict(saved(first))
    assert [taken(second), taken(second)] == [taken(one_pass), taken(first)]


def test_a_list_from_the_same_layout_resumes_exactly(path):
    old, new = ranks(path, 2, seed=None), ranks(path, 2, seed=None)
    passes = list(map(iter, old))
    for one_pass in passes:
        next(one_pass)
    states = list(map(saved, old))
    for loader, one_pass in zip(new, passes):
        loader.load_state_dict(states)
        assert taken(loader) == taken(one_pass)


def test_a_rank_that_has_begun_the_next_epoch_counts_as_finished(path):
    old = [
        over(numbered_pipeline(path, shard_id=k, num_shards=2), reader_name="Reader", auto_reset=True) for k in (0, 1)
    ]
    seen, new = labels(old[0]) + labels(old[1], 2), numbered(path)
    new.load_state_dict(list(map(saved, old)))
    assert sorted(seen + labels(new)) == list(range(23))
    next(old[0])
    with pytest.raises(ArgumentError, match="different epochs"):
        new.load_state_dict(list(map(saved, old)))


def test_readers_in_step_stay_so_on_other_ranks(path):
    def loader(rank, count):
        reader = {"path": path, "random_shuffle": True, "seed": 5 + rank, "shard_id": rank, "num_shards": count}
        return over(build(lambda fn, _: [fn.readers.caffe(name=name, **reader)[1] for name in ("Reader", "Other")]))

    old, new = [loader(rank, 2) for rank in range(2)], loader(0, 1)
    seen = [label for one in old for label in labels(one, 1)]
    new.load_state_dict(list(map(saved, old)))
    rest = taken(new)
    assert all(first == second for first, second in rest)
    assert sorted(seen + [label for first, _ in rest for label in first]) == list(range(23))


def test_a_state_that_does_not_suit_is_refused_and_changes_nothing(path, tmp_path):
    loader, twin = (numbered(path, num_shards=2) for _ in range(2))
    own = saved(loader)
    same_length, shorter = write_numbered(tmp_path / "a", text=b"other"), write_numbered(tmp_path / "b", 22)
    for state, message in [
        (saved(numbered(path, num_shards=3, seed=2)), "another layout, with num_shards=3, not 2; .*list of all"),
        (saved(numbered(path, num_shards=2, shard_id=1)), "shard_id=1, not 0"),
        (saved(numbered(path, num_shards=2, batch_size=4)), "batch_size=4, not 3"),
        (saved(numbered(path, FILL, num_shards=2)), "last_batch_policy=FILL"),
        (saved(numbered(path, num_shards=2, random_shuffle=False)), "random_shuffle=False, not True"),
        (saved(numbered(same_length, num_shards=2)), "another data set, of the same length"),
        ([saved(numbered(shorter))], "another data set, with 22 records, not 23"),
        (saved(over(numbered_pipeline(path, num_shards=2), size=5)), "another reader_name or size"),
        (list(map(saved, ranks(path, 3)))[:2], "none for shard 2"),
        ([], "empty"),
        (own | {"version": 2}, "version 2"),
        (own | {"iterator": own["iterator"] | {"step": -1}}, r"damaged: state.iterator.step is -1"),
        ({"epoch": 3}, "not a state that headrace saved"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            loader.load_state_dict(state)
    assert taken(loader) == taken(twin)


def test_a_data_set_may_move_and_have_a_record_mended(path, tmp_path):
    records = [{"data": b"record %d" % index if index else b"mended", "label": index} for index in range(23)]
    first = numbered(path)
    next(one_pass := iter(first))
    state, rest = saved(first), taken(one_pass)
    for other in (shutil.copytree(path, tmp_path / "moved"), write_database(tmp_path / "mended", records)):
        second = numbered(other, seed=None)
        second.load_state_dict(state)
        assert taken(second) == rest


def test_in_a_process_group_one_ranks_state_serves_the_others(path, monkeypatch):
    def rank(number, seed):
        monkeypatch.setattr(resuming, "group_rank", lambda: [number, 2])
        return numbered(path, seed=seed, shard_id=number, num_shards=2)

    next(first := rank(0, 10))
    state = saved(first)
    next(one_pass := iter(rank(1, 11)))
    (second := rank(1, 11)).load_state_dict(state)
    assert taken(second) == taken(one_pass)
    with pytest.raises(ArgumentError, match="another rank's, and this pipeline has no seed"):
        rank(1, None).load_state_dict(state)


@pytest.mark.parametrize("size", [-1, 8])
@pytest.mark.parametrize("steps", [0, 1, 3, None])
def test_an_external_source_resumes_at_what_was_handed_over(size, steps):
    def source(info):
        if info.iteration == 4:
            raise StopIteration
        return np.int32([10 * info.epoch_idx + info.iteration] * 2)

    def graph(fn, _):
        return fn.external_source(source, batch_info=True), fn.random.uniform()

    first, second = (over(build(graph, batch_size=2, seed=None), size=size) for _ in range(2))
    taken(first)
    taken(one_pass := iter(first), steps)
    second.load_state_dict(saved(first))
    if steps is not None:
        assert taken(second) == taken(one_pass)
    assert (following := taken(second)) == taken(first) and following[0][0] == [20, 20]


def test_dalis_checkpoints_map_onto_the_state(path, tmp_path):
    def pipes(checkpoints):
        settings = [{"enable_checkpointing": True, "checkpoint": checkpoint} for checkpoint in checkpoints]
        return [numbered_pipeline(path, 3, None, settings[k], shard_id=k, num_shards=2) for k in range(2)]

    first = over(pipes([None, None]))
    taken(first)
    next(one_pass := iter(first))
    second = over(pipes(first.checkpoints()))
    assert [taken(second), taken(second)] == [taken(one_pass), taken(first)]

    alone = numbered_pipeline(path, seed=None)
    for _ in range(9):
        alone.run()
    assert alone.checkpoint(tmp_path / "saved") == (tmp_path / "saved").read_bytes()
    again = numbered_pipeline(path, seed=None, settings={"checkpoint": alone.checkpoint()})
    for _ in range(9):
        assert [labels_of([batch]) for batch in again.run()] == [labels_of([batch]) for batch in alone.run()]
    with pytest.raises(ArgumentError, match="not one that headrace saved"):
        Pipeline(2, checkpoint=b"\x0a\xff")


def test_states_of_version_1_keep_loading(path):
    """Each was saved with the batches that followed it. Add new ones; never change these."""
    for case in json.loads(Path(__file__).with_name("states_v1.json").read_text()):
        loader = numbered(path, seed=None, **case["reader"])
        loader.load_state_dict(case["state"])
        assert [taken(loader), taken(loader, 1)] == case["then"]


def test_a_source_that_cannot_go_back_is_refused_unless_a_reader_has_the_data(path):
    def loader(first_output, **length):
        graph = lambda fn, _: (first_output(fn), fn.external_source(lambda: np.zeros(4)))
        return over(build(graph), **length)

    first, second = (loader(lambda fn: fn.epoch(), size=40) for _ in range(2))
    taken(first, 4)
    with pytest.raises(ArgumentError, match="external_source"):
        second.load_state_dict(saved(first))
    first, second = (loader(lambda fn: fn.readers.caffe(path=path, name="Reader")[1]) for _ in range(2))
    taken(first, 4)
    with pytest.warns(UserWarning, match="will not be exact. external_source"):
        second.load_state_dict(saved(first))
    assert labels(second) == list(range(16, 23))


@pytest.mark.parametrize("policy", [FILL, DROP, PARTIAL])
@pytest.mark.parametrize("kind", ["rotating shards", "sampler", "size"])
def test_set_epoch_takes_a_reader_that_streams_on_to_where_whole_epochs_leave_it(path, tmp_path, policy, kind):
    class Growing:
        def set_epoch(self, epoch):
            self.length = 7 + 2 * epoch

        def __iter__(self):
            return iter(range(self.length))

    def pipe(shard):
        lead = {"sampler": Growing() if kind == "sampler" else None, "shard_id": shard, "num_shards": 3}
        return build(
            lambda fn, _: (fn.readers.caffe(path=path, name="Reader", **lead)[1], fn.readers.caffe(path=other)[1]),
            batch_size=1 if policy is PARTIAL else 3,
        )

    other, length = write_numbered(tmp_path, 19), {"size": 11} if kind == "size" else {}
    straight, jumping = (over([pipe(0), pipe(2)], policy, **length) for _ in range(2))
    epochs = [taken(straight) for _ in range(6)]
    for epoch in (5, 1, 3):
        jumping.set_epoch(epoch)
        assert taken(jumping) == epochs[epoch]


@pytest.mark.parametrize("used", [0, 1, 2])
@pytest.mark.parametrize(("epochs", "steps"), [(0, 2), (0, 3), (1, 0), (1, 1), (2, 0), (2, 1)])
def test_a_source_a_little_longer_than_size_resumes_exactly(epochs, steps, used):
    """Its end is prefetched when the epoch is reset, so the iterator never meets it."""
    graph = lambda fn, _: (fn.external_source(list(np.arange(4)[:, None]), cycle="raise"), fn.random.uniform())
    first, second = (over(build(graph, batch_size=1, prefetch_queue_depth=3), size=3) for _ in range(2))
    for loader, count in ((first, epochs), (second, used)):
        for _ in range(count):
            taken(loader)
        loader.reset()
    taken(one_pass := iter(first), steps)
    second.load_state_dict(state := saved(first))
    assert saved(second) == state
    assert [taken(second) for _ in range(4)] == [taken(one_pass), *(taken(first) for _ in range(3))]


@pytest.mark.parametrize("auto_reset", [False, True])
def test_a_sampler_may_be_changed_after_loading_a_state_from_between_epochs(path, auto_reset):
    def loader(sampler):
        source = lambda fn: fn.external_source(list(np.zeros((2, 3))), cycle="raise")
        graph = lambda fn, _: (fn.readers.caffe(path=path, name="Reader", sampler=sampler)[1], source(fn))
        return over(build(graph, batch_size=3), reader_name="Reader", auto_reset=auto_reset)

    taken(first := loader(range(6)))
    (second := loader(sampler := list(range(6)))).load_state_dict(saved(first))
    sampler[:] = range(10, 16)
    assert labels(second) == sampler
