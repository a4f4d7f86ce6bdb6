"""Trains with DDP under torchrun, from the states in a folder if it has any. Each step is saved there."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from headrace import distributed
from tests.numbered import numbered_pipeline, over

database, folder, last_step = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
dist.init_process_group("gloo")
here = distributed.placement()
loader = over(numbered_pipeline(database, seed=None, settings={"device_id": here.device_id}, **here.shard))
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
if (checkpoint := folder / "checkpoint.json").exists():
    loader.load_state_dict(json.loads(checkpoint.read_text()))

for epoch in range(loader.current_epoch, 2):
    loader.set_epoch(epoch)
    with model.join():  # Shards are uneven, so a rank may have a step more.
        for step, (batch,) in enumerate(loader):
            model.zero_grad()
            model(batch["label"].float()).square().mean().backward()
            for part in model.parameters():  # An optimiser would take seconds to import.
                part.data -= 1e-3 * part.grad
            with open(folder / f"seen-{epoch}-{here.num_shards}-{here.shard_id}", "a") as seen:
                print(*batch["label"].ravel().tolist(), file=seen)
            if (epoch, step) == (1, last_step):
                dist.all_gather_object(states := [None] * here.num_shards, loader.state_dict())
                if here.shard_id == 0:
                    checkpoint.write_text(json.dumps(states))
                dist.barrier()
                os.kill(os.getpid(), signal.SIGKILL)

(folder / f"weights-{here.shard_id}").write_text(str([part.item() for part in model.parameters()]))
dist.destroy_process_group()
