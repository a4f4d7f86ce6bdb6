"""The seed of a pipeline that was given none. It follows torch's, if the program has set that."""

import os
import secrets

import torch
import torch.distributed

from headrace.pipeline.graph import Operator
from headrace.pipeline.pulling import ExternalSource
from headrace.pipeline.sources import ReaderSource
from headrace.readers import keys

_BITS = 62
# torch starts from 64 random bits, so a seed that is small, or is not the one found here, was chosen.
_UNCHOSEN = torch.initial_seed() if torch.initial_seed() >= 2**48 else None


def group_rank() -> list[int] | None:
    """This process's rank and the number of ranks, if it is in a process group."""
    group = torch.distributed
    return [group.get_rank(), group.get_world_size()] if group.is_available() and group.is_initialized() else None


def random_seed() -> int:
    return secrets.randbits(_BITS)


def default_seed() -> int:
    """One draw from torch's generator, as its own loader takes, plus the rank, since ranks often share torch's seed.

    A generator that nobody seeded is left alone: forked children would all draw the same from it.
    """
    if torch.initial_seed() == _UNCHOSEN:
        return random_seed()
    rank = group[0] if (group := group_rank()) else int(os.environ.get("RANK") or os.environ.get("LOCAL_RANK") or 0)
    return int(torch.randint(2**_BITS, (), generator=torch.default_generator, device="cpu")) + rank


def are_of_one_draw(seed: int, other: int, ranks: int) -> bool:
    """Whether two default seeds are those of one run's ranks."""
    return abs(seed - other) < ranks


def needs_seed(operator: Operator, skips: bool) -> bool:
    """Whether what it gives may depend on the pipeline's seed, as replacements do if that `skips` bad records."""
    if isinstance(source := operator.source, ExternalSource):
        return bool(source.ahead)
    if operator.arguments.get("seed", 0) >= 0:
        return False
    if isinstance(source, ReaderSource):
        return skips or source.sharding.random_shuffle or source.sampler is not None or source.weights is not None
    return True


def source_seed(seed: int, place: int) -> int:
    """For the global generators in the workers of the pipeline's external source with that place."""
    return int(keys.combine(seed, place)[0])
