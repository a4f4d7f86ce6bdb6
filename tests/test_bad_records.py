import threading

import numpy as np
import pytest

from headrace import extend
from headrace.errors import ArgumentError, DataError
from headrace.pipeline.buffers import HostPool
from tests.numbered import FILL, PARTIAL, labels, over, saved, taken
from tests.support import as_bytes, build, encode, labels_of, picture, python, write_database

BAD = {1, 2, 3, 11, 12, 29}


def shaded(index):
    return encode(np.full((8, 8, 3), index, np.uint8), "PNG")


def write(path, count, bad):
    """Damage that shows in turn on reading, in a header, and only in decoding."""
    cut = {"data": encode(picture(8, 8), "PNG")[:-60]}
    kinds = [b"\xff", {"data": b"not a picture"}, cut]
    return write_database(path, [kinds[i % 3] if i in bad else {"data": shaded(i), "label": i} for i in range(count)])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write(tmp_path_factory.mktemp("damaged"), 30, BAD)


def pipeline(path, batch_size=6, device="cpu", reader=None, **settings):
    """Each record's label, and the shade of its picture, which is the same."""

    def graph(fn, _):
        pictures, numbers = fn.readers.caffe(path=path, name="Reader", **(reader or {}))
        return numbers, fn.slice(
            fn.decoders.image(pictures, device=device), start=[0] * 3, shape=[1] * 3, axes=[0, 1, 2]
        )

    return build(graph, batch_size=batch_size, **({"on_error": "skip"} | settings))


def test_a_bad_record_is_replaced_with_its_label_logged_once_and_counted(path, decoder_device, caplog):
    loader = over(pipe := pipeline(path, 15, decoder_device), FILL)
    epochs = [taken(loader), taken(loader)]
    for steps in epochs:
        assert all(numbers == shades for numbers, shades in steps)
        seen = [number for numbers, _ in steps for number in numbers]
        assert len(seen) == 30 and not BAD & set(seen)
        assert {place for place, number in enumerate(seen) if place != number} == BAD
    assert epochs[0] != epochs[1]
    stats = pipe.stats()
    assert len(caplog.messages) == len(stats.bad_records) == 6 and stats.skipped >= 12
    assert all(any(f"key{index:06}" in message for message in caplog.messages) for index in BAD)
    assert "Bad records: 6" in str(stats)


def test_replacements_depend_on_neither_threads_nor_batch_size_nor_what_came_before(path):
    def loader(batch_size=6, **settings):
        return over(pipeline(path, batch_size, reader={"random_shuffle": True}, **settings), FILL)

    first, resumed = loader(), loader(seed=None)
    epoch = labels(first)
    assert (
        labels(loader(30, num_threads=1, prefetch_queue_depth=1)) == labels(loader(1, prefetch_queue_depth=5)) == epoch
    )
    next(one_pass := iter(first))
    resumed.load_state_dict(saved(first))
    assert taken(resumed) == taken(one_pass)


def test_all_readers_get_the_same_replacement_from_among_the_samplers_records(path, tmp_path):
    masks, sampler = write(tmp_path, 30, {4}), [1, 2, 4, 7, 8, 9, 10]

    def graph(fn, _):
        read = [fn.readers.caffe(path=own, sampler=sampler) for own in (path, masks)]
        return read[0][1], read[1][1], *(fn.decoders.image(pictures) for pictures, _ in read)

    outputs = build(graph, batch_size=21, on_error="skip").run()
    assert labels_of(outputs, 0) == labels_of(outputs, 1) and set(labels_of(outputs, 0)) == {7, 8, 9, 10}


@pytest.mark.parametrize("length", [{"reader_name": "Reader"}, {"size": 28}], ids=str)
@pytest.mark.parametrize("batch_size", [1, 4, 30])
def test_under_partial_a_bad_record_is_left_out(path, batch_size, length):
    steps = taken(over(pipeline(path, batch_size), PARTIAL, **length))
    assert all(numbers and numbers == shades for numbers, shades in steps)
    assert [number for numbers, _ in steps for number in numbers] == sorted(set(range(length.get("size", 30))) - BAD)


def test_many_bad_records_in_a_batch_cost_in_proportion():
    reads = []

    @extend.reader(num_outputs=1)
    class Records:
        def __len__(self):
            return 512

        def __getitem__(self, index):
            reads.append(index)
            return 1 // (index % 8 > 0) * index

    pipe = build(lambda *_: Records(), batch_size=512, on_error="skip", max_bad_share=0.2, prefetch_queue_depth=1)
    assert all(number % 8 for number in labels_of(pipe.run()))
    pipe.close()
    assert len(reads) < 2 * 512 * 5  # with the prefetched batch; starting again for each bad record takes 32 times 512


def test_too_many_bad_records_are_an_error(path, tmp_path):
    with pytest.raises(DataError, match=r"of 30 records are bad, and max_bad_share allows 3\. .*key0000"):
        pipeline(path, 30, max_bad_share=0.1).run()
    with pytest.raises(DataError, match="allows 15"):
        pipeline(write(tmp_path / "most", 30, range(20)), 30).run()
    with pytest.raises(DataError, match="still bad after 100 replacements"):
        pipeline(write(tmp_path / "all", 2, range(2)), 2).run()


def test_only_a_readers_damaged_record_is_skipped(path, database):
    def with_source(fn, _, files):
        return fn.decoders.image(files), fn.readers.caffe(path=database)[1]

    with pytest.raises(DataError, match="sample 1 of the batch"):
        build(with_source, as_bytes([shaded(0), b"broken"]), on_error="skip").run()
    with pytest.raises(ArgumentError, match="crop"):
        too_large = lambda fn, _: fn.crop(fn.decoders.image(fn.readers.caffe(path=database)[0]), crop=(70, 70))
        build(too_large, on_error="skip").run()
    with pytest.raises(ArgumentError, match="on_error='ignore'"):
        pipeline(path, on_error="ignore")


def test_by_default_each_error_comes_on_its_own_batch_in_every_epoch(path):
    loader = over(pipeline(path, 1, on_error="raise"), FILL)
    for _ in range(2):
        one_pass = iter(loader)
        for index in range(30):
            if index in BAD:
                with pytest.raises(DataError, match=f"key{index:06}"):
                    next(one_pass)
            else:
                assert labels(one_pass, 1) == [index]
        assert not taken(one_pass)


def test_after_an_interrupt_the_same_step_is_still_to_come(database):
    interrupts = [KeyboardInterrupt]

    def source(iteration):
        if iteration == 3 and interrupts:
            raise interrupts.pop()
        return np.zeros(2)

    def pipe(source):
        graph = lambda fn, _: (fn.readers.caffe(path=database, name="Reader")[1], fn.external_source(source))
        return build(graph, batch_size=2)

    one_pass = iter(over([pipe(lambda: np.zeros(2)), pipe(source)]))
    next(one_pass)
    with pytest.raises(KeyboardInterrupt):
        next(one_pass)
    assert labels(one_pass, 1) == [2, 3] * 2


def test_a_dropped_pipeline_that_skipped_ends_its_threads(path):
    before, pipe = set(threading.enumerate()), pipeline(path)
    pipe.run()
    threads = set(threading.enumerate()) - before
    del pipe
    for thread in threads:
        thread.join(20)
    assert threads and not any(thread.is_alive() for thread in threads)


def test_ctrl_c_and_exit_do_not_wait_for_prefetched_batches():
    script = """
import os, signal, time
from tests.support import build, headrace

@headrace.extend.reader(num_outputs=1)
class Slow:
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        print(index, flush=True)
        if index == 2:
            os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)
        return index

signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
pipe = build(lambda *_: Slow(), batch_size=100, on_error="skip")
try:
    pipe.run()
except KeyboardInterrupt:
    print("interrupted")
"""
    lines = python("-c", script).stdout.split()
    assert "interrupted" in lines and len(lines) < 50


def test_a_pool_lets_go_of_a_block_that_one_huge_batch_needed():
    pool = HostPool()
    pool.allocate(2**26)
    assert pool.held > 2**26
    addresses = {pool.allocate(2**20).ctypes.data for _ in range(50)}
    assert pool.held < 2**21 and len(addresses) == 1
