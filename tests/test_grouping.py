import re

import numpy as np
import pytest

from docs import reference
from headrace import types
from headrace.errors import DataError
from headrace.pipeline import grouping
from headrace.pipeline.pipeline import scheduler_of
from headrace.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from headrace.readers.caffe import write_encoded
from tests.support import assert_close, build, caffe_labels, encode, labels_of, picture, samples

EXAMPLES = {one.kind: one.__doc__.partition(">>> ")[2].strip() for one in reference.operators()}
EXAMPLES = {kind: code for kind, code in EXAMPLES.items() if not re.search("folder|readers|external_source", code)}
EXAMPLES["normalize, over the batch"] = "x = fn.normalize(images, axes=(0, 1), batch=True)"
EXAMPLES["multi_paste, from other samples"] = "x = fn.multi_paste(fn.resize(images, size=9), in_ids=[1])"


@pytest.mark.parametrize("kind", EXAMPLES)
def test_no_operator_can_tell_that_batches_are_made_together(kind, database, tmp_path, monkeypatch):
    """An operator that fails here must call `call.whole_batch()`."""
    monkeypatch.chdir(tmp_path)

    def graph(fn, _):
        encoded, labels = fn.readers.caffe(path=[database] * 2)
        names = {"fn": fn, "types": types, "np": np, "labels": labels, "jpegs": encoded}
        exec(EXAMPLES[kind], names | {"images": fn.decoders.image(encoded)}, made := {})
        return [*made.values(), labels]

    together, apart = build(graph, batch_size=2), build(graph, batch_size=2)
    if grouper := scheduler_of(together)._grouper:
        grouper.size, scheduler_of(apart)._grouper = 2, None
    for _ in range(2):
        for got, wanted in zip(together.run(), apart.run()):
            assert_close(samples(got), samples(wanted))


def test_groups_grow_only_while_they_are_small(database, monkeypatch):
    sizes = []
    for limit in (2**25, 100_000):
        monkeypatch.setattr(grouping, "GROUP_BYTES", limit)
        pipe = build(lambda fn, _: fn.decoders.image(fn.readers.caffe(path=database)[0]), batch_size=1)
        for _ in range(40):
            pipe.run()
        sizes.append(scheduler_of(pipe)._grouper.size)
    assert sizes[0] >= 16 and 2 <= sizes[1] <= 4


def test_a_group_that_would_be_too_large_is_not_made(tmp_path, monkeypatch):
    monkeypatch.setattr(grouping, "GROUP_BYTES", 20_000)
    write_encoded(tmp_path, [("", encode(picture(side, side)), 0) for side in [4] * 30 + [200] * 10])
    pipe = build(lambda fn, _: fn.decoders.image(fn.readers.caffe(path=tmp_path)[0]), batch_size=1)
    batches = [pipe.run()[0]._batch for _ in range(40)]
    assert batches[20].data.base.size > 48 and {batch.data.base.nbytes for batch in batches[30:]} == {120_000}


def test_an_error_in_a_group_comes_on_its_own_batch(tmp_path, jpegs):
    write_encoded(tmp_path, [("", b"bad" if index == 25 else jpegs[0], index) for index in range(40)])

    def graph(fn, _):
        encoded, labels = fn.readers.caffe(path=tmp_path)
        return fn.decoders.image(encoded), labels

    pipe, seen = build(graph, batch_size=2), []
    for _ in range(20):
        try:
            seen += labels_of(pipe.run())
        except DataError as error:
            assert error.sample == 1
    assert seen == [index for index in range(40) if index not in (24, 25)]


def test_a_reset_drops_what_is_waiting_for_its_group(database):
    loader = DALIGenericIterator(
        caffe_labels([database] * 5, batch_size=3),
        ["label"],
        reader_name="Reader",
        last_batch_policy=LastBatchPolicy.PARTIAL,
    )
    for stop in (5, 99, 12, 99):
        labels = [label for _, (step,) in zip(range(stop), loader) for label in step["label"].ravel().tolist()]
        assert labels == (list(range(10)) * 5)[: 3 * stop]
