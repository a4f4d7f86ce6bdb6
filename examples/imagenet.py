"""A ResNet on ImageNet's folders, with RandAugment and MixUp. Run it again to resume, and under torchrun for DDP."""

import argparse
import os
from pathlib import Path

import drawn
import torch
import torch.distributed as dist
import torchvision

from headrace import fn, pipeline_def
from headrace.auto_aug.rand_augment import rand_augment
from headrace.distributed import placement
from headrace.plugin.pytorch import DALIClassificationIterator, LastBatchPolicy

NORMAL = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}


@pipeline_def(seed=0)
def training(folder, shard, size, classes):
    jpegs, labels = fn.readers.file(file_root=folder, random_shuffle=True, name="Reader", **shard)
    images = fn.resize(fn.decoders.image_random_crop(jpegs, device="mixed"), size=(size, size))
    images = rand_augment(images, n=2, m=9, shape=(size, size))
    images = fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), **NORMAL)
    images, soft_labels = fn.mixup(images, labels, num_classes=classes, alpha=0.2, label_smoothing=0.1)
    return images, soft_labels.gpu()


@pipeline_def
def validation(folder, shard, size):
    jpegs, labels = fn.readers.file(file_root=folder, name="Reader", **shard)
    images = fn.resize(fn.decoders.image(jpegs, device="mixed"), resize_shorter=size * 8 // 7)
    return fn.crop_mirror_normalize(images, crop=(size, size), **NORMAL), labels.gpu()


def from_every_rank(value):
    values = [value] * placement().num_shards
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values


def save(path, parts, loader):
    """With every rank's place in the data, a run can resume on another number of ranks."""
    state = {name: part.state_dict() for name, part in parts.items()} | {"loader": from_every_rank(loader.state_dict())}
    if path and placement().shard_id == 0:
        torch.save(state, f"{path}.part")
        os.replace(f"{path}.part", path)


@torch.no_grad()
def top1(model, loader):
    hits = [hit for (batch,) in loader for hit in (model(batch["data"]).argmax(1) == batch["label"][:, 0]).tolist()]
    right, seen = map(sum, zip(*from_every_rank((sum(hits), len(hits)))))
    return right / seen


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds train/ and val/, with class folders; default: drawn digits")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    parser.add_argument("--save-every", type=int, default=500, help="steps")
    parser.add_argument("--model", default="resnet18", help="one of torchvision's")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=32, help="on each rank")
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args(arguments)
    data, here = given.data or drawn.class_folders(), placement()
    classes = sum(path.is_dir() for path in (data / "train").iterdir())
    if here.device_id is not None:
        torch.cuda.set_device(here.device)
    if "RANK" in os.environ:
        dist.init_process_group("gloo" if here.device_id is None else "nccl")

    settings = {"shard": here.shard, "size": given.size, "batch_size": given.batch_size, "device_id": here.device_id}
    train = DALIClassificationIterator(training(data / "train", classes=classes, **settings), reader_name="Reader")
    test = DALIClassificationIterator(
        validation(data / "val", **settings), reader_name="Reader", last_batch_policy=LastBatchPolicy.PARTIAL
    )
    torch.manual_seed(0)
    model = torchvision.models.get_model(given.model, num_classes=classes).to(here.device)
    rate = 0.1 * given.batch_size * here.num_shards / 256
    optimizer = torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, given.epochs)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if given.checkpoint and given.checkpoint.exists():
        state = torch.load(given.checkpoint, here.device)
        for name, part in (parts | {"loader": train}).items():
            part.load_state_dict(state[name])
    trained = torch.nn.parallel.DistributedDataParallel(model) if dist.is_initialized() else model

    for epoch in range(schedule.last_epoch, given.epochs):
        model.train()
        for step, (batch,) in enumerate(train):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(trained(batch["data"]), batch["label"]).backward()
            optimizer.step()
            if (step + 1) % given.save_every == 0:
                save(given.checkpoint, parts, train)
        schedule.step()
        save(given.checkpoint, parts, train)
        score = top1(model.eval(), test)
        if here.shard_id == 0:
            print(f"epoch {epoch}: top-1 accuracy {score:.3f}")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
