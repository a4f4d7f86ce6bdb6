"""Self-supervised training on two large and several small views of each picture, which is decoded once."""

import argparse
from pathlib import Path

import drawn
import torch
import torchvision
from torch.nn import functional

from headrace import fn, pipeline_def, types
from headrace.distributed import placement
from headrace.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


def view(images, size, area):
    images = fn.random_resized_crop(images, size=size, random_area=area)
    images = fn.color_jitter(images, brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, probability=0.8)
    if fn.random.coin_flip(probability=0.2, dtype=types.BOOL):  # Each sample takes its own branch.
        images = fn.saturation(images, saturation=0)
    if fn.random.coin_flip(dtype=types.BOOL):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2.0)))
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=128, std=58)


@pipeline_def(enable_conditionals=True)
def views(folder, size, small_views):
    jpegs, _ = fn.readers.file(file_root=folder, random_shuffle=True, name="Reader")
    images = fn.decoders.image(jpegs, device="mixed")
    large = [view(images, size, (0.4, 1.0)) for _ in range(2)]
    return large + [view(images, size * 3 // 7, (0.05, 0.4)) for _ in range(small_views)]


def contrastive_loss(codes):
    """Each view must pick out its own picture among the large views of the batch."""
    own = torch.arange(len(codes[0]), device=codes[0].device)
    pairs = [(code, large) for code in codes for large in codes[:2] if code is not large]
    return sum(functional.cross_entropy(code @ large.T / 0.1, own) for code, large in pairs) / len(pairs)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a folder of folders of pictures; default: drawn digits")
    parser.add_argument("--size", type=int, default=112, help="of the large views")
    parser.add_argument("--small-views", type=int, default=4)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args(arguments)
    data = given.data or drawn.class_folders() / "train"
    pipe = views(data, given.size, given.small_views, batch_size=given.batch_size)
    names = [f"view {index}" for index in range(2 + given.small_views)]
    loader = DALIGenericIterator(pipe, names, reader_name="Reader", last_batch_policy=LastBatchPolicy.DROP)

    model = torchvision.models.resnet18(num_classes=128).to(placement().device)
    optimizer = torch.optim.SGD(model.parameters(), 0.03, momentum=0.9)
    for epoch in range(given.epochs):
        for (batch,) in loader:
            optimizer.zero_grad()
            loss = contrastive_loss([functional.normalize(model(images)) for images in batch.values()])
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
