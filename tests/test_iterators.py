import itertools

import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError, DataError, HeadraceError
from headrace.plugin.pytorch import DALIClassificationIterator, DALIGenericIterator, LastBatchPolicy
from tests.support import build, caffe_labels, write_database

FILL, DROP, PARTIAL = LastBatchPolicy


def loader(pipes, policy=FILL, **arguments):
    return DALIGenericIterator(pipes, ["label"], last_batch_policy=policy, **(arguments or {"reader_name": "Reader"}))


def epoch(steps, pipeline=0):
    return [step[pipeline]["label"].ravel().tolist() for step in steps]


@pytest.mark.parametrize(
    ("policy", "pad", "wanted"),
    [
        (FILL, False, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 0, 1]]),
        (FILL, True, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 9, 9]]),
        (DROP, False, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (DROP, True, [[0, 1, 2, 3], [4, 5, 6, 7]]),
        (PARTIAL, False, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
        (PARTIAL, True, [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]),
    ],
)
@pytest.mark.parametrize("length", [{"reader_name": "Reader"}, {"size": 10}], ids=str)
def test_epochs_never_drift(database, policy, pad, wanted, length):
    steps = loader(caffe_labels(database, pad_last_batch=pad), policy, **length)
    assert [(len(steps), epoch(steps)) for _ in range(3)] == [(len(wanted), wanted)] * 3


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("shards", "batch_size"), [(3, 1), (3, 3), (4, 2), (7, 5), (2, 16)])
@pytest.mark.parametrize("policy", LastBatchPolicy)
def test_ranks_cover_each_epoch_as_the_policy_says(database, policy, shards, batch_size, shuffle):
    sharding = {"num_shards": shards, "random_shuffle": shuffle}
    ranks = [loader(caffe_labels(database, batch_size, k, shard_id=k, **sharding), policy) for k in range(shards)]
    for _ in range(4):
        lengths, epochs = zip(*((len(rank), epoch(rank)) for rank in ranks))
        batches = list(itertools.chain(*epochs))
        seen = sorted(itertools.chain(*batches))
        assert lengths == tuple(map(len, epochs))
        if policy is PARTIAL:
            assert seen == list(range(10)) and all(batches)
        else:
            assert len(set(lengths)) == 1 and {len(batch) for batch in batches} <= {batch_size}
            assert set(seen) == set(range(10)) if policy is FILL else len(set(seen)) == len(seen)
        if policy is DROP:
            assert lengths[0] == 10 // shards // batch_size


def test_an_exhausted_pipeline_in_a_list_gives_an_empty_batch(database):
    pipes = [caffe_labels(database, 3, shard_id=shard, num_shards=3) for shard in range(3)]
    steps = list(loader(pipes, PARTIAL))
    assert [epoch(steps, index) for index in range(3)] == [[[0, 1, 2], []], [[3, 4, 5], []], [[6, 7, 8], [9]]]
    assert steps[1][0]["label"].shape == (0, 1)


def test_a_reset_or_a_new_loop_in_mid_epoch_starts_a_whole_one(database):
    steps = loader(caffe_labels(database, random_shuffle=True), PARTIAL)
    first = next(steps)[0]["label"].ravel().tolist()
    second = epoch(steps)
    assert sorted(itertools.chain(*second)) == list(range(10)) and second[0] != first
    steps.reset()
    next(steps)
    steps.reset()
    assert sorted(itertools.chain(*epoch(next(steps) for _ in range(3)))) == list(range(10))


def test_a_pass_can_be_sliced_without_a_reset(database):
    one_pass = iter(loader(caffe_labels(database), PARTIAL))
    assert epoch(itertools.islice(one_pass, 1)) + epoch(one_pass) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]


@pytest.mark.parametrize("auto_reset", [False, True])
def test_auto_reset(database, auto_reset):
    steps = loader(caffe_labels(database, 10), reader_name="Reader", auto_reset=auto_reset)
    assert [next(steps, None) is not None for _ in range(4)] == [True, False, auto_reset, False]


def test_a_pipeline_that_has_run_starts_at_its_first_sample(database):
    pipe = caffe_labels(database)
    pipe.run()
    assert epoch(loader(pipe))[0] == [0, 1, 2, 3]


def test_a_size_that_is_not_the_readers_epoch_goes_on_through_the_data(database):
    steps = loader(caffe_labels(database, 2), size=4)
    assert epoch(steps) + epoch(steps) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_a_reader_of_another_length_streams_on(database, tmp_path):
    write_database(tmp_path, [{"data": b"x", "label": index} for index in range(3)])

    def graph(fn, _):
        return fn.readers.caffe(path=tmp_path, name="Reader")[1], fn.readers.caffe(path=database)[1]

    steps = DALIClassificationIterator(build(graph, batch_size=2), reader_name="Reader", last_batch_policy=PARTIAL)
    assert epoch(steps) + epoch(steps) == [[0, 1], [2], [3, 4], [5]]


@pytest.mark.parametrize(
    ("policy", "size", "wanted"),
    [(FILL, -1, [[0, 1], [2, 3], [4, 4]]), (PARTIAL, 5, [[0, 1], [2, 3], [4]]), (DROP, 5, [[0, 1], [2, 3]])],
)
def test_epochs_of_an_external_source(policy, size, wanted):
    batches = np.int32([[0, 1], [2, 3], [4, 4]])
    steps = loader(build(lambda fn, _: fn.external_source(batches, cycle="raise"), batch_size=2), policy, size=size)
    assert [epoch(steps), epoch(steps)] == [wanted] * 2
    next(iter(steps))
    assert epoch(steps) == wanted


def test_a_restart_keeps_the_batches_taken_from_an_external_source(database):
    def graph(fn, _):
        counts = fn.external_source(np.full(4, count) for count in itertools.count())
        return fn.readers.caffe(path=database, name="Reader")[1], counts

    steps = DALIClassificationIterator(build(graph), reader_name="Reader", last_batch_policy=PARTIAL)
    taken = [next(steps), *steps]
    assert [step[0]["data"][0].item() for step in taken] == [0, 0, 4, 8]
    assert epoch(taken) == [[0] * 4, [1] * 4, [2] * 4, [3] * 2]


def test_a_caught_error_leaves_the_epoch_and_the_other_pipelines_right(tmp_path):
    write_database(tmp_path, [b"\xff" if index == 1 else {"data": b"x", "label": index} for index in range(8)])
    pipes = [caffe_labels(tmp_path, 2, shard_id=k, num_shards=2, stick_to_shard=True) for k in range(2)]
    steps = loader(pipes)
    for _ in range(2):
        one_pass = iter(steps)
        with pytest.raises(DataError, match="key000001"):
            next(one_pass)
        rest = list(one_pass)
        assert (epoch(rest, 0), epoch(rest, 1)) == ([[2, 3]], [[6, 7]])


def resized(database, decoder_device, size):
    def graph(fn, _):
        jpegs, labels = fn.readers.caffe(path=database, name="Reader", random_shuffle=True)
        images = fn.resize(fn.decoders.image(jpegs, device=decoder_device), size=size, antialias=False)
        return fn.crop_mirror_normalize(images), labels.gpu() if decoder_device == "mixed" else labels

    return build(graph, batch_size=2)


def test_kept_batches_are_never_overwritten(database, decoder_device):
    steps = DALIClassificationIterator(resized(database, decoder_device, 110), reader_name="Reader")
    kept = [
        (part, part.clone()) for _ in range(2) for (step,) in steps for part in (step["data"][1, 1:], step["label"])
    ]
    assert len(kept) == 20 and all(torch.equal(*pair) for pair in kept)


def test_paddle_gets_its_own_tensors(database, decoder_device):
    paddle = pytest.importorskip("paddle")
    from headrace.plugin.paddle import DALIClassificationIterator as PaddleIterator

    pairs = (
        kind(resized(database, decoder_device, 16), reader_name="Reader")
        for kind in (PaddleIterator, DALIClassificationIterator)
    )
    ours, torchs = map(list, pairs)
    assert len(ours) == 5
    for (got,), (wanted,) in zip(ours, torchs):
        assert isinstance(got["data"], paddle.Tensor)
        assert (got["data"].dtype, got["label"].dtype) == (paddle.float32, paddle.int32)
        np.testing.assert_array_equal(got["data"].numpy(), wanted["data"].cpu())
        np.testing.assert_array_equal(np.mod(got["label"], 2), wanted["label"].cpu() % 2)
    assert paddle.nn.Conv2D(3, 2, 3)(np.float32(0.5) * got["data"]).shape == [2, 2, 14, 14]


def test_wrong_arguments_are_named(database):
    pipe = caffe_labels(database)
    for arguments, message in [
        ({"output_map": ["a", "b"]}, "does not name the pipeline's 1 outputs"),
        ({"reader_name": "reader"}, "no reader named 'reader'; its named readers are: 'Reader'"),
        ({"reader_name": "Reader", "size": 3}, "cannot both"),
        ({"last_batch_policy": "drop"}, "last_batch_policy='drop'"),
        ({"pipelines": [pipe, caffe_labels(database, 3)]}, "same batch size"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            DALIGenericIterator(**({"pipelines": pipe, "output_map": ["a"]} | arguments))
    with pytest.raises(HeadraceError, match="the output 'data': the batch is not one tensor"):
        next(DALIClassificationIterator(build(lambda fn, _: fn.readers.caffe(path=database))))
