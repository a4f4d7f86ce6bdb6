"""This process's share of the data, and its GPU, from `torch.distributed`."""

import os
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed

from headrace.errors import ArgumentError

__all__ = ["Placement", "placement"]


@dataclass(frozen=True)
class Placement:
    shard_id: int
    num_shards: int
    device_id: int | None  # for `Pipeline`; None if there is no GPU

    @property
    def shard(self) -> dict[str, int]:
        """The arguments for a reader."""
        return {"shard_id": self.shard_id, "num_shards": self.num_shards}

    @property
    def device(self) -> torch.device:
        """The same device, for the model."""
        return torch.device("cpu") if self.device_id is None else torch.device("cuda", self.device_id)


def placement(group: Any = None) -> Placement:
    """The shard and the device of this rank. If several ranks share a model, give the data-parallel `group`.

    Before there is a process group, it goes by torchrun's variables. With neither, it gives the whole data set.
    """
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        shard, shards = torch.distributed.get_rank(group), torch.distributed.get_world_size(group)
        if shard < 0:
            raise ArgumentError("this process is not in the group")
        return Placement(shard, shards, _device_id(torch.distributed.get_rank()))
    rank, ranks = int(os.environ.get("RANK", -1)), int(os.environ.get("WORLD_SIZE", 1))
    if rank < 0 and ranks > 1:
        raise ArgumentError(f"WORLD_SIZE is {ranks} and RANK is not set; call this after init_process_group")
    return Placement(max(rank, 0), ranks, _device_id(max(rank, 0)))


def _device_id(rank: int) -> int | None:
    if not torch.cuda.is_available():
        return None
    # A script that chose a GPU knows best. Asking before CUDA has started would start it, which forbids a later fork.
    if torch.cuda.is_initialized() and (chosen := torch.cuda.current_device()):
        return chosen
    return int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count()  # A rank may see just its own.
