"""Short timings of two loaders in turn, and the table of their ratios."""

import contextlib
import gc
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from statistics import geometric_mean, median
from typing import Any

import torch

from bench.support import ON_GPU, busy_thread, wait_until_idle

Step = Callable[[], int]  # makes a batch, and gives its size
_DRAINED = 4  # batches: those that were prefetched, and one more to fill the pools of memory
_LEAST = 3  # batches timed


class Disagreement(Exception):
    pass


@dataclass(frozen=True)
class Clock:
    seconds: float
    rounds: int = 1
    busy: bool = False

    def rate(self, step: Step, drained: int = _DRAINED) -> float:
        """Samples a second. First it uses up what was prefetched, which for small batches can be many."""
        for _ in range(drained):
            step()
        with busy_thread() if self.busy else contextlib.nullcontext():
            start = time.perf_counter()
            while time.perf_counter() - start < self.seconds / 2:
                step()
            sizes, start = [], time.perf_counter()
            while len(sizes) < _LEAST or time.perf_counter() - start < self.seconds:
                sizes.append(step())
            if ON_GPU:
                torch.cuda.synchronize()
            result = sum(sizes) / (time.perf_counter() - start)
        wait_until_idle(0.01)
        return result

    def in_turn(self, ours: Step, theirs: Step, peer: str = "DALI", drained: int = _DRAINED) -> "Timing":
        return Timing(peer, [[self.rate(step, drained) for step in (ours, theirs)] for _ in range(self.rounds)])


def running(pipe: Any) -> Step:
    return lambda: len(pipe.run()[0])


@dataclass(frozen=True)
class Timing:
    peer: str
    samples_per_second: list[list[float]]  # in each round, headrace's and the peer's

    @property
    def ratio(self) -> float:
        return median(ours / theirs for ours, theirs in self.samples_per_second)

    def __str__(self) -> str:
        ratios = [ours / theirs for ours, theirs in self.samples_per_second]
        spread = f" ({min(ratios):.2f}-{max(ratios):.2f})" if len(ratios) > 1 else ""
        return f"{median(ours for ours, _ in self.samples_per_second):11,.0f}/s {self.ratio:6.2f}x{spread} {self.peer}"


class NoPeer(Exception):
    """The peer cannot do this job, so there is nothing to compare."""


def brief(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:300]


@dataclass
class Table:
    """A cell that fails does not end the run, but makes its exit status 1."""

    timings: dict[str, Timing] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, measure: Callable[[], Timing]) -> None:
        try:
            shown = self.timings[name] = measure()
        except NoPeer as error:
            shown = self.skipped[name] = f"left out: {error}"
        except Exception as error:
            shown = self.failed[name] = f"FAILED: {brief(error)}"
        print(f"{name:58} {shown}", flush=True)
        gc.collect()
        gc.freeze()  # The next collection, to free a cell's pipelines, then need not walk through the libraries.

    def summarize(self, most: int) -> dict[str, Any]:
        """Print the worst ratios first, and give all the results in a form for JSON."""
        ranked = sorted(self.timings.items(), key=lambda item: item[1].ratio)
        print("\nThe worst ratios:")
        for name, shown in [*self.failed.items(), *ranked[:most]]:
            print(f"{name:58} {shown}")
        means = {}
        for peer in sorted({timing.peer for _, timing in ranked}):
            ratios = [timing.ratio for _, timing in ranked if timing.peer == peer]
            means[peer], slower = geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
            print(f"Beside {peer}: geometric mean {means[peer]:.2f}x; slower in {slower} of {len(ratios)}")
        cells = {name: asdict(timing) | {"ratio": timing.ratio} for name, timing in ranked}
        return {"geometric_mean": means, "cells": cells, "left_out": self.skipped, "failed": self.failed}
