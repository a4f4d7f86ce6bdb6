"""The host's CPU time for a GPU pipeline, on a stand-in device that drops every launch and copy. It needs no GPU."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import numba
import torch

from bench.loaders import LOADERS, Job
from headrace.pipeline import pipeline
from headrace.pipeline.devices import ImmediateStream, InterpretedDevice

_PAUSE = 0.2  # seconds, for prefetching to end, so that the batches counted are the batches made


class _IdleStream(ImmediateStream):
    def __init__(self) -> None:
        self._memory = torch.empty(0, dtype=torch.uint8)

    def run(self, work: Callable[[], Any]) -> None:
        """Nothing is launched."""

    def empty(self, size: int) -> torch.Tensor:
        """Like torch's allocator in a steady state, it asks the system for nothing."""
        if len(self._memory) < size:
            self._memory = torch.empty(2 * size, dtype=torch.uint8)
        return self._memory[:size]


class _IdleDevice(InterpretedDevice):
    def __init__(self) -> None:
        super().__init__()
        self.copy, self.compute = _IdleStream(), _IdleStream()

    def pinned(self, size: int) -> torch.Tensor:
        return torch.zeros(size, dtype=torch.uint8)  # Pinned pages are present, and a verdict of 0 is no damage.


@contextlib.contextmanager
def _compiled_time() -> Iterator[list[float]]:
    """Collects the seconds of each call of headrace's compiled functions, which run without the GIL."""
    seconds: list[float] = []

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        start = time.thread_time()
        try:
            return function(*arguments)
        finally:
            seconds.append(time.thread_time() - start)

    with contextlib.ExitStack() as patches:
        for module in [module for name, module in sys.modules.items() if name.startswith("headrace.")]:
            for name, value in list(vars(module).items()):
                if isinstance(value, numba.core.dispatcher.Dispatcher) and value.targetoptions.get("nogil"):
                    patches.enter_context(mock.patch.object(module, name, partial(timed, value)))
        yield seconds


def host_time(job: Job, epochs: int = 4) -> tuple[float, float]:
    """Microseconds an image on all threads, and at most how many of those hold the GIL."""
    with mock.patch.object(pipeline, "choose_device", lambda *_: _IdleDevice()):
        loader = LOADERS["headrace"](job)
    sum(1 for _ in loader())
    time.sleep(_PAUSE)
    with _compiled_time() as free:
        start = time.process_time()
        count = sum(len(images) for _ in range(epochs) for images in loader())
        time.sleep(_PAUSE)
        total = time.process_time() - start
    return 1e6 * total / count, 1e6 * (total - sum(free)) / count
