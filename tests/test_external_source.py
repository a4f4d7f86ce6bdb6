import threading

import numpy as np
import pytest
import torch

from headrace import types
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.pipeline import scheduler_of
from tests.support import assert_close, build, labels_of, picture, samples

BATCHES = [np.int32([0, 1]), np.int32([2, 3]), np.int32([4])]


def source(*positional, batch_size=2, **arguments):
    return build(lambda fn, _: fn.external_source(*positional, **arguments), batch_size=batch_size)


def drain(pipe, most=7):
    values = []
    for _ in range(most):
        try:
            values.append(labels_of(pipe.run()))
        except StopIteration:
            break
    return values


def generate():
    yield from BATCHES


@pytest.mark.parametrize("given", [BATCHES, generate], ids=["iterable", "generator function"])
def test_cycle(given):
    epoch = [[0, 1], [2, 3], [4]]
    assert drain(source(given, cycle=True)) == epoch * 2 + epoch[:1]
    for cycle, second in [("raise", epoch), (None, [])]:
        pipe = source(given, cycle=cycle)
        assert (drain(pipe), drain(pipe)) == (epoch, [])
        pipe.reset()
        assert drain(pipe) == second


def test_callables_are_told_where_they_are_and_run_on_the_callers_thread():
    def sample(info):
        if info.idx_in_epoch == 5:
            raise StopIteration
        assert threading.current_thread() is threading.main_thread()
        return np.int32([info.epoch_idx, info.iteration, info.idx_in_batch, info.idx_in_epoch])

    pipe = source(sample, batch=False)
    assert drain(pipe) == [[0, 0, 0, 0, 0, 0, 1, 1], [0, 1, 0, 2, 0, 1, 1, 3]]
    pipe.reset()
    assert drain(pipe, 1) == [[1, 0, 0, 0, 1, 0, 1, 1]]
    assert drain(source(lambda iteration: np.int32([iteration])), 3) == [[0], [1], [2]]
    assert drain(source(lambda info: np.int32([info.iteration]), batch_info=True), 2) == [[0], [1]]
    assert drain(source(generate())) == drain(source(iter(BATCHES).__next__)) == [[0, 1], [2, 3], [4]]


@pytest.mark.parametrize("batch", [True, False])
def test_a_source_may_reuse_its_array(batch):
    def refill():
        array = np.zeros(1, np.int32)
        for array[0] in range(4):
            yield array

    assert sum(drain(source(refill, batch=batch)), []) == [0, 1, 2, 3]  # noqa: RUF017


def test_several_outputs_of_numpy_and_torch_data(device):
    images = [picture(4, 5), picture(6, 2)[::-1]]
    masks = torch.arange(24.0).reshape(2, 3, 4).permute(0, 2, 1).requires_grad_()
    halves = [torch.ones(3, dtype=torch.bfloat16), torch.zeros(0, dtype=torch.bfloat16)]
    if device == "gpu" and torch.cuda.is_available():
        masks = masks.cuda()
    declared = {"layout": ["HWC", "HW"], "dtype": [types.UINT8], "ndim": [3, 2, 1], "device": device}
    outputs = source(lambda: (images, masks, halves), 3, **declared).run()
    assert [(batch.layout(), batch.dtype) for batch in outputs] == [
        ("HWC", types.UINT8),
        ("HW", types.FLOAT),
        ("", types.BFLOAT16),
    ]
    assert_close(samples(outputs[0]), images)
    assert_close(samples(outputs[1]), masks.detach().cpu().numpy())
    assert [sample.tolist() for sample in samples(outputs[2])] == [[1, 1, 1], []]


def test_feed_input():
    pipe = source(name="x")
    for batch in BATCHES:
        pipe.feed_input("x", batch)
    assert drain(pipe, 3) == [[0, 1], [2, 3], [4]]
    with pytest.raises(HeadraceError, match="external_source 'x': it has no data"):
        pipe.run()
    pipe.feed_input("x", [picture(2, 2)], layout="HWC")
    (fed,) = pipe.run()
    assert pipe.run(x=fed)[0].layout() == "HWC"
    with pytest.raises(ArgumentError, match="'y' is not an external source"):
        pipe.feed_input("y", BATCHES[0])


def test_repeat_last_gives_fresh_copies():
    pipe = source(name="x", repeat_last=True)
    pipe.run(x=BATCHES[0])[0].as_array()[:] = 9
    assert drain(pipe, 2) == [[0, 1]] * 2
    assert labels_of(pipe.run(x=BATCHES[1])) == [2, 3]


def test_a_sources_error_comes_on_its_own_batch_and_the_others_stay_in_step():
    def graph(fn, _):
        return fn.external_source(lambda i: np.int32([6 // (i - 1)])), fn.external_source(lambda i: np.int32([i]))

    pipe = build(graph)
    assert labels_of(pipe.run(), 0) == [-6]
    with pytest.raises(ZeroDivisionError):
        pipe.run()
    assert [labels_of([batch]) for batch in pipe.run()] == [[6], [2]]


@pytest.mark.parametrize(
    ("data", "arguments", "message"),
    [
        (np.zeros(3), {}, "3 samples, more than batch_size=2"),
        ([], {}, "no samples"),
        (5, {}, "expected a batch"),
        ([np.zeros(2), np.zeros((2, 2))], {}, "same number of axes"),
        (["a", "b"], {}, "not supported"),
        (np.zeros((2, 2)), {"layout": "HWC"}, "layout='HWC'"),
        (np.zeros((2, 2)), {"dtype": types.UINT8}, "float64, not the declared uint8"),
        (np.zeros((2, 2)), {"num_outputs": 3}, "num_outputs=3"),
        (np.zeros((2, 2)), {"cycle": True}, "cannot restart"),
    ],
)
def test_wrong_data_is_named(data, arguments, message):
    with pytest.raises(ArgumentError, match=f"external_source: .*{message}"):
        source(lambda: data, **arguments).run()


def test_sources_must_agree_on_the_batch_size():
    with pytest.raises(ArgumentError, match=r"different numbers of samples: \[1, 2\]"):
        build(lambda fn, _, x, y: (x, y), BATCHES[0], BATCHES[2]).run()


def test_samples_one_by_one(device):
    def sample(info):
        size = 40 * info.idx_in_batch * (info.iteration + 1) ** 3  # The batch's memory must grow.
        return np.arange(2 * size, dtype=">i2")[::2], torch.full((2,), size, dtype=torch.bfloat16), b"ab"[:size]

    pipe = source(sample, 3, batch=False, batch_size=3, device=device)
    for iteration in range(3):
        sizes, (ragged, halves, files) = 40 * np.arange(3) * (iteration + 1) ** 3, pipe.run()
        assert_close(samples(ragged), [np.arange(0, 2 * size, 2, np.int16) for size in sizes])
        assert halves.as_torch().cpu().equal(torch.tensor(sizes).bfloat16()[:, None].expand(3, 2))
        assert [bytes(file) for file in samples(files)] == [b"", b"ab", b"ab"]


@pytest.mark.parametrize(("bad", "message"), [("text", "not supported"), (np.int8(1), "same type")])
def test_a_bad_sample_costs_its_own_batch_only(bad, message):
    pipe = source([bad, *np.int32([1, 2, 3])], batch=False)
    with pytest.raises(ArgumentError, match=f"external_source: .*{message}"):
        pipe.run()
    assert drain(pipe) == [[2, 3]]


class Reshuffled:
    """Each pass has an order of its own."""

    def __init__(self):
        self.random = np.random.default_rng(0)

    def __iter__(self):
        return iter(self.random.permutation(10).reshape(5, 2))


class Rewinding:
    """An iterator that starts over by itself when it ends."""

    def __init__(self):
        self.taken = 0

    def __iter__(self):
        self.taken = 0
        return self

    def __next__(self):
        self.taken += 1
        if self.taken % 4 == 0:
            raise StopIteration
        return np.int32([self.taken % 4])


def indexed(info):
    if info.iteration >= 3:
        raise StopIteration
    return np.int32([info.epoch_idx, info.iteration])


RESUMABLE = {
    "samples": (lambda: indexed, {"batch": False}),
    "batches": (lambda: indexed, {"batch_info": True}),
    "generator function": (lambda: generate, {"cycle": "raise"}),
    "generator": (generate, {}),
    "endless": (Reshuffled, {"cycle": True}),
    "epochs": (Reshuffled, {"cycle": "raise"}),
    "endless samples": (Reshuffled, {"cycle": True, "batch": False}),
    "rewinding": (Rewinding, {}),
    "rewinding epochs": (Rewinding, {"cycle": "raise"}),
}


def feed_of(given, **arguments):
    (feed,) = scheduler_of(pipe := source(given, **{"batch": True} | arguments)).intakes.feeds.values()
    return pipe, feed


def history(feed, count):
    steps = []
    for _ in range(count):
        place = feed.place
        try:
            steps.append((place, feed.take()[0].data.tolist()))
        except StopIteration:
            steps.append((place, "end"))
            feed.new_epoch()
    return steps


@pytest.mark.parametrize("parallel", [False, True])
@pytest.mark.parametrize("kind", RESUMABLE)
def test_a_source_resumes_from_any_place(kind, parallel):
    make, arguments = RESUMABLE[kind]
    expected = history(feed_of(make(), **arguments)[1], 18)
    assert any(batch != "end" for _, batch in expected[1:])
    for step in (2, 13) if parallel else range(2, 15):
        _pipe, feed = feed_of(make(), parallel=parallel, **arguments)
        assert history(feed, 2) == expected[:2]
        feed.seek(*expected[step][0])
        assert history(feed, 18 - step) == expected[step:]


def test_going_back_and_sources_that_cannot_resume():
    _pipe, feed = feed_of(generate)
    expected = history(feed, 3)
    feed.seek(*expected[1][0])
    assert history(feed, 2) == expected[1:]
    for given, place, message in [
        (generate(), (0, 0), "an iterator that is further on cannot resume"),
        (lambda: BATCHES[0], (0, 2), "a callable with no argument cannot resume"),
    ]:
        _pipe, feed = feed_of(given)
        feed.take()
        with pytest.raises(ArgumentError, match=f"external_source: {message}"):
            feed.seek(*place)
    with pytest.raises(ArgumentError, match="after 9 items, since the source has fewer"):
        feed_of(BATCHES, cycle="raise")[1].seek(0, 9)


@pytest.mark.parametrize("batch", [True, False])
@pytest.mark.parametrize("indexed", [True, False])
def test_an_interrupt_in_one_source_loses_nothing_and_keeps_all_in_step(batch, indexed):
    def counter(interrupts):
        numbers = iter(range(99))

        def following():
            if interrupts and not interrupts.pop():
                raise KeyboardInterrupt
            return [np.int32(next(numbers)) for _ in range(2)] if batch else np.int32(next(numbers))

        return (lambda _: following()) if indexed else following

    sources = counter([]), counter([0, 1, 1, 1]), counter([])
    pipe, seen = build(lambda fn, _: [fn.external_source(one, batch=batch) for one in sources], batch_size=2), []
    for _ in range(6):
        try:
            seen.append([labels_of([output]) for output in pipe.run()])
        except KeyboardInterrupt:
            places = scheduler_of(pipe).intakes.places
            assert places == places[:1] * 3
    assert seen == [[[first, first + 1]] * 3 for first in range(0, 10, 2)]
    assert len({feed.place for feed in scheduler_of(pipe).intakes.feeds.values()}) == 1


def test_a_generator_function_goes_on_after_an_interrupt():
    interrupts = [1]

    def numbers():
        for number in range(6):
            if number == 3 and interrupts and interrupts.pop():
                raise KeyboardInterrupt
            yield np.int32(number)

    pipe = source(numbers, batch=False)
    with pytest.raises(KeyboardInterrupt):
        pipe.run()
    assert [labels_of(pipe.run()) for _ in range(3)] == [[0, 1], [2, 3], [4, 5]]
