import threading

import numpy as np
import pytest
import torch

from headrace import types
from headrace.errors import ArgumentError, HeadraceError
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
