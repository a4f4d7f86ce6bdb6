import itertools

import pytest

from headrace.errors import ArgumentError
from tests.support import build, caffe_labels, labels_of


def stream(pipe, count):
    return list(itertools.chain.from_iterable(labels_of(pipe.run()) for _ in range(-(-count // pipe.batch_size))))[
        :count
    ]


@pytest.mark.parametrize("batch_size", [1, 3, 16])
@pytest.mark.parametrize(("shard_id", "num_shards"), [(0, 1), (1, 3), (3, 4), (6, 7)])
@pytest.mark.parametrize(("stick", "pad"), list(itertools.product([False, True], repeat=2)))
def test_the_stream_and_its_description_match_dali(database, batch_size, shard_id, num_shards, stick, pad):
    dali = pytest.importorskip("nvidia.dali")
    arguments = {"shard_id": shard_id, "num_shards": num_shards, "stick_to_shard": stick, "pad_last_batch": pad}
    graph = lambda fn, _: fn.readers.caffe(path=str(database), name="Reader", **arguments)
    ours, theirs = build(graph, batch_size=batch_size), build(graph, batch_size=batch_size, library=dali)
    assert [labels_of(ours.run()) for _ in range(30)] == [labels_of(theirs.run()) for _ in range(30)]
    assert ours.reader_meta() == theirs.reader_meta()
    assert (ours.epoch_size(), ours.epoch_size("Reader")) == (theirs.epoch_size(), theirs.epoch_size("Reader"))


@pytest.mark.parametrize("how", ["random_shuffle", "shuffle_after_epoch"])
def test_ranks_with_their_own_seeds_share_out_each_epoch(database, how):
    ranks = [stream(caffe_labels(database, seed=k, shard_id=k, num_shards=2, **{how: True}), 30) for k in range(2)]
    epochs = [[rank[start : start + 5] for rank in ranks] for start in range(0, 30, 5)]
    assert all(sorted(first + second) == list(range(10)) for first, second in epochs)
    assert len({frozenset(first) for first, _ in epochs}) > 3


def test_a_reader_that_sticks_shuffles_its_own_shard(database):
    labels = stream(caffe_labels(database, shard_id=1, num_shards=2, random_shuffle=True, stick_to_shard=True), 20)
    epochs = {tuple(labels[start : start + 5]) for start in range(0, 20, 5)}
    assert len(epochs) > 2
    assert all(sorted(epoch) == [5, 6, 7, 8, 9] for epoch in epochs)


def test_the_order_follows_the_seeds_and_not_the_batch_size(database):
    def order(**arguments):
        return stream(caffe_labels(database, **arguments), 30)

    assert order(random_shuffle=True, batch_size=7) == order(random_shuffle=True) != order(random_shuffle=True, seed=2)
    dealt = order(shuffle_after_epoch=True)
    assert (
        order(shuffle_after_epoch=True, seed=2) == dealt != order(shuffle_after_epoch=True, shuffle_after_epoch_seed=3)
    )


def test_readers_with_equal_seeds_stay_aligned(database):
    def graph(fn, _):
        return [fn.readers.caffe(path=database, random_shuffle=True, seed=seed)[1] for seed in (5, 5, 6)]

    outputs = build(graph, batch_size=25).run()
    assert labels_of(outputs, 0) == labels_of(outputs, 1) != labels_of(outputs, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"shard_id": 2, "num_shards": 2}, "shard_id=2 does not exist with num_shards=2"),
        ({"shard_id": -1}, "shard_id=-1"),
        ({"num_shards": 0}, "num_shards=0"),
        ({"shard_id": 0.5}, "shard_id=0.5 is not an integer"),
        ({"num_shards": 11}, "num_shards=11 is more than the data set's 10 records"),
        ({"shuffle_after_epoch": True, "stick_to_shard": True}, "cannot both"),
    ],
)
def test_wrong_shards_are_named(database, arguments, message):
    with pytest.raises(ArgumentError, match=f"readers.caffe.*{message}"):
        caffe_labels(database, **arguments).build()
