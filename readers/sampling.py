"""The records of an epoch, when weights or the user's sampler choose them. They follow from a seed and the epoch."""

import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch

from headrace.errors import ArgumentError
from headrace.readers import keys
from headrace.types import Array


class Draws:
    """The last few epochs are kept, so that a sampler is asked once for each, by all the readers that share it."""

    _KEPT = 3

    def __init__(self, records: int) -> None:
        self.records, self.latest_length = records, 0
        self._kept: dict[tuple[int, int, bool], Array] = {}

    def of(self, epoch: int, seed: int, alone: bool) -> Array:
        """The records for all shards together. A reader is `alone` if no other rank must agree with it."""
        if (key := (epoch, seed, alone)) not in self._kept:
            self._kept[key] = self._draw(*key)
            self.latest_length = len(self._kept[key])
            self._kept = dict(list(self._kept.items())[-self._KEPT :])
        return self._kept[key]

    def _draw(self, epoch: int, seed: int, alone: bool) -> Array:
        raise NotImplementedError


class Weighted(Draws):
    """As many draws as there are records, with replacement."""

    def __init__(self, records: int, weights: Any) -> None:
        super().__init__(records)
        try:
            given = np.array(weights.tolist() if isinstance(weights, torch.Tensor) else weights, np.float64)
        except (TypeError, ValueError):
            raise ArgumentError(f"sample_weights={weights!r:.80} is not a list of numbers") from None
        if given.shape != (records,):
            raise ArgumentError(
                f"sample_weights has the shape {given.shape}, and needs one for each of {records} records"
            )
        if len(wrong := np.flatnonzero(~np.isfinite(given) | (given < 0))):
            raise ArgumentError(f"sample_weights[{wrong[0]}]={given[wrong[0]]} is negative or not finite")
        if not given.any():
            raise ArgumentError("sample_weights are all 0")
        self._ends = np.cumsum(given / given.max())

    def _draw(self, epoch: int, seed: int, alone: bool) -> Array:
        shares = keys.uniform(keys.combine(seed, epoch), np.array([self.records]))
        return np.searchsorted(self._ends / self._ends[-1], shares, side="right")


class Sampled(Draws):
    """Whatever one pass over the user's sampler gives."""

    def __init__(self, records: int, sampler: Any, num_shards: int) -> None:
        super().__init__(records)
        if isinstance(sampler, Iterator | str) or not isinstance(sampler, Iterable):
            raise ArgumentError(f"sampler={sampler!r:.80} is not something that gives indices afresh for each epoch")
        if num_shards > 1 and getattr(sampler, "num_replicas", 1) > 1:
            raise ArgumentError(
                f"the sampler gives one rank's share already, and num_shards={num_shards} would cut that"
            )
        self._sampler = sampler

    def _draw(self, epoch: int, seed: int, alone: bool) -> Array:
        with _seeded(self._sampler, epoch, seed, alone):
            if hasattr(self._sampler, "set_epoch"):
                self._sampler.set_epoch(epoch)
            given = self._sampler.tolist() if isinstance(self._sampler, torch.Tensor) else list(self._sampler)
        if not given:
            raise ArgumentError(f"the sampler gave no indices for epoch {epoch}")
        if np.ndim(given[0]) or (indices := np.array(given)).dtype.kind not in "iu":
            raise ArgumentError(f"the sampler must give single integers, not {given[:3]!r:.80}")
        if len(wrong := indices[(indices < 0) | (indices >= self.records)]):
            raise ArgumentError(f"the sampler gave the index {wrong[0]}, and the data set has {self.records} records")
        return indices.astype(np.int64)


@contextlib.contextmanager
def _seeded(sampler: Any, epoch: int, seed: int, alone: bool) -> Iterator[None]:
    """Seed the global generators and the sampler's own, and put them back afterwards.

    Left as they are, they would differ between ranks, and between a run and its resumption.
    """
    number = int(keys.combine(seed, epoch)[0]) % 2**32
    with contextlib.ExitStack() as undo:
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(random.setstate, random.getstate())
        for reseed in (torch.default_generator.manual_seed, np.random.seed, random.seed):
            reseed(number)
        for name, own in list(getattr(sampler, "__dict__", {}).items()):
            if isinstance(own, torch.Generator):
                own_seed = (own.initial_seed() + epoch) % 2**64 if alone else number
                fresh: Any = torch.Generator(own.device).manual_seed(own_seed)
            elif isinstance(own, np.random.Generator):
                fresh = np.random.default_rng(number)
            elif type(own) in (np.random.RandomState, random.Random):
                fresh = type(own)(number)
            else:
                continue
            undo.callback(vars(sampler).__setitem__, name, own)
            vars(sampler)[name] = fresh
        yield
