"""An SSD detector on COCO's files. Only each picture's random window is decoded, and the loader makes the targets."""

import argparse
import json
from pathlib import Path

import drawn
import torch
import torchvision
from torch import nn
from torch.nn import functional

from headrace import fn, pipeline_def
from headrace.distributed import placement
from headrace.plugin.pytorch import DALIGenericIterator

STRIDES, RATIOS = (8, 16, 32), (0.5, 1.0, 2.0)


def anchors_for(size):
    """Left, top, right and bottom, in the order of the model's outputs."""
    numbers = []
    for stride in STRIDES:
        cells = -(-size // stride)
        centres = (torch.arange(cells) + 0.5) / cells
        y, x, ratio = torch.cartesian_prod(centres, centres, torch.tensor(RATIOS)).T
        across, down = 2 / cells * ratio**0.5, 2 / cells / ratio**0.5
        numbers += torch.stack([x - across, y - down, x + across, y + down], dim=1).clamp(0, 1).flatten().tolist()
    return numbers


@pipeline_def
def training(folder, annotations, size):
    jpegs, boxes, labels = fn.readers.coco(
        file_root=folder, annotations_file=annotations, ltrb=True, ratio=True, random_shuffle=True, name="Reader"
    )
    start, shape, boxes, labels = fn.random_bbox_crop(
        boxes, labels, scaling=(0.3, 1), aspect_ratio=(0.5, 2), thresholds=(0, 0.1, 0.3, 0.5, 0.7, 0.9), num_attempts=50
    )
    images = fn.resize(fn.decoders.image_slice(jpegs, start, shape, device="mixed"), size=(size, size))
    brightness, contrast, saturation = (fn.random.uniform(range=(1 - most, 1 + most)) for most in (0.125, 0.5, 0.5))
    images = fn.color_twist(images, brightness=brightness, contrast=contrast, saturation=saturation)
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=mirror, mean=128, std=58)
    boxes = fn.bb_flip(boxes, horizontal=mirror, ltrb=True)
    targets = fn.box_encoder(boxes.gpu(), labels, anchors=anchors_for(size), offset=True, stds=(0.1, 0.1, 0.2, 0.2))
    return images, *targets


class Detector(nn.Module):
    """For each anchor: four offsets, then a score for the background and for each class."""

    def __init__(self, classes):
        super().__init__()
        *stem, second, third, fourth, _, _ = torchvision.models.resnet18().children()
        self.width = 4 + 1 + classes
        self.stages = nn.ModuleList([nn.Sequential(*stem, second), third, fourth])
        self.heads = nn.ModuleList(nn.Conv2d(16 * stride, len(RATIOS) * self.width, 3, padding=1) for stride in STRIDES)

    def forward(self, features):
        outputs = []
        for stage, head in zip(self.stages, self.heads):
            features = stage(features)
            outputs.append(head(features).permute(0, 2, 3, 1).reshape(len(features), -1, self.width))
        return torch.cat(outputs, dim=1)


def multibox_loss(outputs, offsets, labels):
    """Matched anchors count, and for each of them, the three background anchors that score worst."""
    matched = labels > 0
    errors = functional.cross_entropy(outputs[..., 4:].transpose(1, 2), labels.long(), reduction="none")
    ranks = errors.masked_fill(matched, 0).argsort(1, descending=True).argsort(1)
    counted = matched | (ranks < 3 * matched.sum(1, keepdim=True))
    placing = functional.smooth_l1_loss(outputs[..., :4][matched], offsets[matched], reduction="sum")
    return (placing + errors[counted].sum()) / matched.sum().clamp(min=1)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs=2, type=Path, metavar=("FOLDER", "ANNOTATIONS"), help="default: drawn digits")
    parser.add_argument("--size", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--epochs", type=int, default=2)
    given = parser.parse_args(arguments)
    folder, annotations = given.data or drawn.coco_files()
    pipe = training(folder, annotations, given.size, batch_size=given.batch_size)
    loader = DALIGenericIterator(pipe, ["images", "offsets", "labels"], reader_name="Reader")

    model = Detector(len(json.loads(annotations.read_bytes())["categories"])).to(placement().device)
    optimizer = torch.optim.SGD(model.parameters(), 0.002, momentum=0.9, weight_decay=5e-4)
    for epoch in range(given.epochs):
        for (batch,) in loader:
            optimizer.zero_grad()
            loss = multibox_loss(model(batch["images"]), batch["offsets"], batch["labels"])
            loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
