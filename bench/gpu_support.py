"""What the parts of `bench.gpu` share: their sizes, and their clocks."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from bench.support import ON_GPU
from headrace.kernels.language import INTERPRETED

ON_CUDA = ON_GPU and not INTERPRETED
PLACE = torch.device("cuda" if ON_CUDA else "cpu")


class Scale(NamedTuple):
    images: tuple[int, int, int]  # a batch for kernels and operators
    batch_size: int  # of whole pipelines
    batches: int  # in an epoch
    seconds: float  # the least that a timing takes
    threads: int
    folder: Path | None = None  # of photos


def synchronize() -> None:
    if ON_CUDA:
        torch.cuda.synchronize()


def host_seconds(work: Callable[[], Any], least: float) -> float:
    """For each call, until the device has finished. Its queue is drained as it goes, so `least` is not far overrun."""
    calls, start = 0, time.perf_counter()
    while not calls or time.perf_counter() - start < least:
        for _ in range(max(calls, 1)):
            work()
        calls += max(calls, 1)
        synchronize()
    return (time.perf_counter() - start) / calls


def device_seconds(work: Callable[[], Any]) -> float:
    """The median of one call, by the device's events and with its cache cleared."""
    if not ON_CUDA:
        return host_seconds(work, 0)
    from triton.testing import do_bench

    return do_bench(work, warmup=10, rep=50, return_mode="median") / 1000


Measurements = Iterator[tuple[str, Callable[[], Any]]]  # each a name, and a function that gives its result
