"""Trains with Lightning. Under torchrun, it then resumes from within an epoch and from the end of one."""

import json
import os
import sys
from pathlib import Path

import lightning
import torch

from headrace import distributed
from tests.numbered import FILL, numbered, taken


class Module(lightning.LightningModule):
    def __init__(self, database, seed):
        super().__init__()
        self.layer, self.database, self.seed, self.seen = torch.nn.Linear(1, 1), database, seed, []

    def train_dataloader(self):
        return numbered(self.database, FILL, seed=self.seed, **distributed.placement().shard)

    def val_dataloader(self):
        """The sanity check builds this before the other, but only in a run that is not resumed in mid-epoch."""
        return numbered(self.database, batch_size=99, seed=None)

    def training_step(self, step):
        self.seen.append((self.current_epoch, *taken([step])))
        return self.layer(step[0]["label"].float()).mean()

    def validation_step(self, step):
        labels = sorted(step[0]["label"].ravel().tolist())
        assert len(labels) >= 8 and labels == list(range(len(labels)))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


def fit(database, folder, checkpoint=None, seed=None, **settings):
    """Each step's epoch and batch. With no `checkpoint` to resume from, it saves one for each step and epoch."""
    saver, every = lightning.pytorch.callbacks.ModelCheckpoint, {"save_top_k": -1, "auto_insert_metric_name": False}
    savers = [saver(folder, "step-{step}", every_n_train_steps=1, **every), saver(folder, "epoch-{step}", **every)]
    settings |= {"enable_checkpointing": False} if checkpoint else {"callbacks": savers}
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, default_root_dir=folder, **quiet, **settings)
    trainer.fit(module := Module(database, seed), ckpt_path=checkpoint and folder / f"{checkpoint}.ckpt")
    return module.seen


if __name__ == "__main__":
    database, folder = map(Path, sys.argv[1:])
    runs = []
    for checkpoint in (None, "step-4", "epoch-3"):
        lightning.seed_everything(3)
        runs.append(fit(database, folder, checkpoint, strategy="ddp", devices=int(os.environ["WORLD_SIZE"])))
    (folder / f"seen-{os.environ['RANK']}").write_text(json.dumps(runs))
