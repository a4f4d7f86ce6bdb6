import random
import threading
from collections import Counter

import numpy as np
import pytest
import torch
from torch.utils import data

from headrace import extend
from headrace.errors import ArgumentError
from headrace.pipeline import read_ahead
from headrace.plugin.pytorch import DALIGenericIterator
from headrace.readers.order import RecordOrder, Sharding
from tests.numbered import FILL, labels, numbered, numbered_pipeline, over, ranks, saved, taken, write_numbered
from tests.support import build, labels_of

PLAIN = {"random_shuffle": False}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"))


def test_set_epoch_gives_that_epochs_batches(path):
    straight, jumping = (numbered(path, shard_id=1, num_shards=3) for _ in range(2))
    epochs = [taken(straight) for _ in range(4)]
    for epoch, steps in [(2, None), (2, 1), (3, None), (0, 2), (0, None), (1, None)]:
        jumping.set_epoch(epoch)
        assert (jumping.current_epoch, taken(jumping, steps)) == (epoch, epochs[epoch][:steps])
    straight, jumping = (over(numbered_pipeline(path), size=6) for _ in range(2))
    jumping.set_epoch(2)
    assert taken(jumping) == [taken(straight) for _ in range(3)][2]
    with pytest.raises(ArgumentError, match="epoch=-1"):
        jumping.set_epoch(-1)
    jumping.current_epoch = 9  # Subclasses keep counts of their own under this name.
    assert taken(jumping) == taken(straight)


class OwnGenerator:
    def __init__(self):
        self.generator = np.random.default_rng()

    def __iter__(self):
        return iter(random.sample(self.generator.permutation(23)[np.random.permutation(23)].tolist(), 23))


SAMPLERS = {
    "global generator": lambda: data.RandomSampler(range(23)),
    "own generator": lambda: data.RandomSampler(
        range(23), generator=torch.Generator().manual_seed(random.getrandbits(30))
    ),
    "set_epoch": lambda: data.DistributedSampler(range(23), num_replicas=1, rank=0),
    "NumPy and random": OwnGenerator,
}


@pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)
def test_ranks_agree_on_a_random_sampler_and_resume_on_others(path, make):
    def loaders(count):
        return [numbered(path, seed=None, shard_id=k, num_shards=count, sampler=make(), **PLAIN) for k in range(count)]

    old, new = loaders(3), loaders(2)
    before = torch.get_rng_state(), random.getstate()
    epochs = [[label for loader in old for label in labels(loader)] for _ in range(2)]
    assert torch.equal(torch.get_rng_state(), before[0]) and random.getstate() == before[1]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(23)) and epochs[0] != epochs[1]
    seen = [label for loader in old for label in labels(loader, 1)]
    for loader in new:
        loader.load_state_dict(list(map(saved, old)))
        seen += labels(loader)
    assert sorted(seen) == list(range(23))


def test_a_sampler_sets_the_order_and_the_length_and_may_change_between_epochs(path):
    indices = [7, 7, 3, 20, 1]
    assert list(map(labels, ranks(path, 2, sampler=indices, **PLAIN))) == [[7, 3, 1], [7, 20]]
    assert [labels(loader) for loader in ranks(path, 2, FILL, sampler=indices, **PLAIN)][1] == [7, 20, 7]
    loader = numbered(path, sampler=indices, **PLAIN)
    assert (len(loader), loader.size, labels(loader)) == (2, 5, indices)
    indices += [2, 4]
    assert (len(loader), labels(loader)) == (3, indices)
    next(iter(loader))
    with pytest.raises(ArgumentError, match="other indices for epoch 2"):
        numbered(path, sampler=indices[::-1], **PLAIN).load_state_dict(saved(loader))
    pipe = numbered_pipeline(path, 4, sampler=torch.tensor([5, 2, 9]), **PLAIN)
    assert [labels_of(pipe.run(), 0) for _ in range(2)] + [pipe.epoch_size("Reader")] == [[5, 2, 9, 5], [2, 9, 5, 2], 3]


def test_a_seeded_sampler_begins_as_it_would_in_torch(path):
    make = lambda: data.WeightedRandomSampler(range(23), 9, generator=torch.Generator().manual_seed(4))
    assert labels(numbered(path, sampler=make(), **PLAIN)) == list(make())


def test_readers_that_share_a_sampler_keep_in_step(path):
    sampler = data.RandomSampler(range(23))
    outputs = build(
        lambda fn, _: [fn.readers.caffe(path=path, sampler=sampler)[1] for _ in range(2)], batch_size=30
    ).run()
    assert labels_of(outputs, 0) == labels_of(outputs, 1)


def test_weights_set_how_often_each_record_comes(path):
    weights = np.zeros(23)
    weights[[0, 5, 22]] = 1, 2, 5
    counts = Counter(labels_of(numbered_pipeline(path, 4000, sample_weights=weights).run(), 0))
    assert counts.keys() == {0, 5, 22}
    np.testing.assert_allclose([counts[0], counts[5], counts[22]], [500, 1000, 2500], atol=120)
    first, second = (numbered(path, seed=None, sample_weights=torch.arange(23.0)) for _ in range(2))
    next(one_pass := iter(first))
    second.load_state_dict(saved(first))
    assert [taken(second), taken(second)] == [taken(one_pass), taken(first)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weights": [1, 2]}, "one for each of 23 records"),
        ({"sample_weights": [1] * 22 + [np.nan]}, r"sample_weights\[22\]=nan"),
        ({"sample_weights": [0] * 23}, "all 0"),
        ({"sampler": [0, 23]}, "index 23, and the data set has 23"),
        ({"sampler": [-1]}, "index -1"),
        ({"sampler": []}, "no indices"),
        ({"sampler": [0.5]}, "single integers"),
        ({"sampler": data.BatchSampler(range(23), 4, False)}, "single integers"),
        ({"sampler": iter([0])}, "afresh for each epoch"),
        ({"sampler": [0], "num_shards": 2}, "more than the 1 indices"),
        ({"sampler": data.DistributedSampler(range(23), 2, 0), "num_shards": 2}, "share already"),
        ({"sampler": [0], "shuffle_block": 4}, "cannot both"),
        ({"shuffle_block": 0}, "at least 1"),
    ],
)
def test_a_wrong_choice_of_records_is_named(path, arguments, message):
    with pytest.raises(ArgumentError, match=message):
        numbered_pipeline(path, **arguments).run()


@pytest.mark.parametrize("stick", [False, True])
def test_a_block_shuffle_reads_a_few_blocks_at_a_time(stick):
    def shard(rank, epoch):
        how = Sharding(rank, 2, random_shuffle=True, stick_to_shard=stick, shuffle_block=10)
        return RecordOrder(2003, how, rank, 4).whole_shard(epoch)

    epochs = [np.concatenate([shard(rank, epoch) for rank in range(2)]) for epoch in range(2)]
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(2003))
    blocks = [set(epoch[:60] // 10) for epoch in epochs]
    assert all(6 <= len(own) <= 16 and max(own) - min(own) > 20 for own in blocks) and blocks[0] != blocks[1]


def test_the_output_size_follows_the_epoch_with_no_leak_and_resumes(database, decoder_device):
    def loader():
        def graph(fn, _):
            images = fn.decoders.image(fn.readers.caffe(path=database, name="Reader")[0], device=decoder_device)
            return fn.resize(images, size=fn.by_epoch({0: 4, 2: 8, 1: 6}), antialias=False), fn.epoch()

        pipe = build(graph, batch_size=5, prefetch_queue_depth=3)
        return DALIGenericIterator(pipe, ["image", "epoch"], reader_name="Reader")

    def sizes(steps):
        return {(*step["image"].shape[1:3], *step["epoch"].unique().tolist()) for (step,) in steps}

    first, second = loader(), loader()
    assert sizes(first) == {(4, 4, 0)}
    next(iter(first))
    second.load_state_dict(saved(first))
    assert [sizes(second), sizes(second), sizes(second)] == [{(6, 6, 1)}, {(8, 8, 2)}, {(8, 8, 3)}]


@pytest.mark.parametrize("size", [-1, 4])
def test_the_epoch_of_a_pipeline_with_no_reader(size):
    def graph(fn, _):
        return fn.by_epoch([5, 7]), fn.external_source(np.zeros((2, 2)), cycle="raise")

    loader = over(build(graph, batch_size=2), size=size)
    assert [labels(loader) for _ in range(3)] == [[5] * 4, [7] * 4, [7] * 4]
    pipe = build(graph, batch_size=2)
    assert [labels_of(pipe.run(), 0) for _ in range(2)] == [[5, 5]] * 2
    pipe.reset()
    assert labels_of(pipe.run(), 0) == [7, 7]


@pytest.mark.parametrize("values", [[], {1: 3}, [[1], [1, 2]], ["a"], [2**40], 3, {0: 1, 0.5: 2}], ids=str)
def test_a_wrong_schedule_is_named(values):
    with pytest.raises(ArgumentError, match="by_epoch: values="):
        build(lambda fn, _: fn.by_epoch(values))


class Named:
    def __init__(self, hints=None):
        self.read_ahead = hints

    def __len__(self):
        return 200

    def __getitem__(self, index):
        return index

    def key(self, index):
        return f"é{index}"


def test_any_reader_gives_indices_and_keys(path, device):
    reader = extend.reader(Named, num_outputs=1)
    pipe = build(lambda *_: reader(output_index=True, output_key=True, sampler=[9, 10], device=device, name="Reader"))
    (step,) = next(DALIGenericIterator(pipe, ["value", "index", "key"], reader_name="Reader"))
    assert step["index"].dtype == torch.int64 and step["key"] == ["é9", "é10"] * 2
    assert step["index"].tolist() == step["value"].tolist() == [[9], [10]] * 2
    *_, keys = build(lambda fn, _: fn.readers.caffe(path=path, output_key=True)).run()
    assert keys.at(1).tobytes() == b"key000001"


@pytest.mark.parametrize(("setting", "is_cold"), [(None, False), (None, True), (True, False), (False, True)])
def test_reading_ahead_names_the_coming_records_while_the_disk_is_in_use(path, monkeypatch, setting, is_cold):
    hints, counter = [], iter(range(10**6))
    monkeypatch.setattr(read_ahead, "storage_reads", lambda: next(counter) * is_cold)
    monkeypatch.setattr("headrace.readers.caffe.CaffeDataset.read_ahead", lambda _, records: hints.append(records))
    pipe = numbered_pipeline(path, 23, read_ahead=setting)
    for _ in range(6):
        pipe.run()
        pipe._scheduler._read_ahead._thread.submit(int).result()
    assert all(hint.tolist() == list(range(23)) for hint in hints)
    assert len(hints) == 0 if setting is False else len(hints) > 4 if setting or is_cold else len(hints) == 1


def test_a_users_reader_is_told_of_records_before_their_batch():
    told, is_told = [], threading.Event()
    reader = extend.reader(Named, num_outputs=1)
    pipe = build(lambda *_: reader(hints=lambda records: (told.append(records), is_told.set()), random_shuffle=True))
    first = labels_of(pipe.run())
    assert is_told.wait(60)
    assert set(first + [label for _ in range(12) for label in labels_of(pipe.run())]) <= set(told[0])
