"""The real GPU executor, on streams that delay and reorder whatever the events allow."""

import contextlib
import sys
from collections import deque
from concurrent.futures import Executor, Future

import numpy as np
import pytest
import torch

from headrace.errors import DataError
from headrace.pipeline import pipeline, planner
from headrace.pipeline.devices import ImmediateStream, InterpretedDevice
from headrace.pipeline.pipeline import scheduler_of
from tests.support import INTERPRETED, as_bytes, build, encode

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not INTERPRETED, reason="the double needs Triton's interpreter")]


class LazyEvent:
    def __init__(self, stream):
        self.stream, self.place = stream, stream.issued

    def complete(self):
        while self.stream.done < self.place:
            self.stream.queue.popleft()()
            self.stream.done += 1

    def synchronize(self):
        if not self.stream.device.ignores("host"):
            self.complete()


class LazyStream(ImmediateStream):
    """Does nothing until an event forces it to, unless it is `eager`. Fresh memory is blank."""

    def __init__(self, device, name, eager):
        self.device, self.name, self.eager = device, name, eager
        self.queue, self.issued, self.done = deque(), 0, 0

    def run(self, work):
        self.queue.append(work)
        self.issued += 1
        if self.eager:
            self.record().complete()

    def empty(self, size):
        return torch.zeros(size, dtype=torch.uint8)

    def record(self):
        return LazyEvent(self)

    def wait(self, event):
        if not self.device.ignores(self.name):
            self.run(event.complete)


class LazyDevice(InterpretedDevice):
    def __init__(self, eager, removed):
        super().__init__()
        self.waits, self.removed = set(), removed
        self.copy, self.compute, self.user = (
            LazyStream(self, name, name == eager) for name in ("copy", "compute", "user")
        )

    def ignores(self, waiter):
        """A wait is known by who waits, and the function that asks for it."""
        wait = waiter, sys._getframe(2).f_code.co_name
        self.waits.add(wait)
        return wait == self.removed

    def pinned(self, size):
        return torch.zeros(size, dtype=torch.uint8)

    def current(self):
        return self.user


class InlinePlanner(Executor):
    """Lets the host run as far ahead of the device as it can, and makes the test repeatable."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


def lazy_device(monkeypatch, eager, removed):
    device = LazyDevice(eager, removed)
    monkeypatch.setattr(pipeline, "choose_device", lambda *_: device)
    monkeypatch.setattr(planner, "Threads", lambda *_: InlinePlanner())
    return device


def is_right(monkeypatch, eager, removed=None):
    """Whether a user who only queues work, and looks at none of it until the end, gets every batch."""
    device = lazy_device(monkeypatch, eager, removed)
    data = np.arange(1, 9 * 2 * 6 + 1, dtype=np.int32).reshape(9, 2, 2, 3, 1)

    def graph(fn, _):
        uploaded, made_there = fn.external_source(data).gpu(), fn.external_source(torch.from_numpy(data), device="gpu")
        return fn.flip(uploaded), uploaded, fn.flip(made_there)

    pipe, seen = build(graph, batch_size=2), []
    for _ in data:
        tensors = [batch.as_torch() for batch in pipe.run()]
        device.user.run(lambda tensors=tensors: seen.append([tensor.numpy().copy() for tensor in tensors]))
    device.user.record().complete()
    wanted = np.stack([data[:, :, :, ::-1], data, data[:, :, :, ::-1]], axis=1)
    return np.array_equal(seen, wanted), device.waits


SCHEDULES = [None, "copy", "compute", "user"]
WAITS = [("host", "_upload"), ("copy", "_upload"), ("compute", "_upload"), ("compute", "_borrow"), ("user", "next")]


@pytest.mark.parametrize("eager", SCHEDULES)
def test_every_schedule_gives_the_right_batches(monkeypatch, eager):
    assert is_right(monkeypatch, eager) == (True, set(WAITS))


@pytest.mark.parametrize("removed", WAITS, ids=str)
def test_each_wait_is_needed(monkeypatch, removed):
    assert not all(is_right(monkeypatch, eager, removed)[0] for eager in SCHEDULES)


@pytest.mark.parametrize("removed", [None, ("host", "verdicts")], ids=str)
def test_the_triton_decoder_waits_for_its_verdicts_at_hand_over_and_not_before(monkeypatch, removed):
    device, file = lazy_device(monkeypatch, None, removed), encode(np.zeros((8, 8, 1), np.uint8))
    graph = lambda fn, _, x: fn.decoders.image(x, device="mixed", decoder="triton")
    pipe = build(graph, as_bytes([file[:-5] + file[-2:]]))
    scheduler_of(pipe).prefetch()
    assert (device.compute.issued > 0, device.compute.done, device.copy.done) == (True, 0, 0)
    with contextlib.nullcontext() if removed else pytest.raises(DataError, match="ends early"):
        pipe.run()
