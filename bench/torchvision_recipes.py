"""The recipes in torchvision's v2 transforms, on Pillow's pictures, in a DataLoader's workers."""

import io
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import ops, tv_tensors
from torchvision.transforms import v2

from bench.cases.boxes import ssd300_anchors
from bench.recipes import BOX_STDS, CLASSES, FIXED_COLOUR, MEAN, STD, VIEWS, Job
from bench.support import ON_GPU
from headrace.readers.caffe import CaffeDataset


def _opened(file: Any) -> Image.Image:
    ImageOps.exif_transpose(picture := Image.open(file), in_place=True)
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _normalized(pixels: torch.Tensor, mean: list[float] = MEAN, std: list[float] = STD) -> torch.Tensor:
    return v2.functional.normalize(pixels.to(torch.float32, memory_format=torch.contiguous_format), mean, std, True)


def _finished(picture: Image.Image, *statistics: list[float]) -> torch.Tensor:
    return _normalized(v2.functional.pil_to_tensor(picture), *statistics)


def _crop(job: Job, size: int, area: tuple[float, float]) -> Any:
    return v2.Resize((size, size)) if job.fixed else v2.RandomResizedCrop(size, area)


def _flip(job: Job) -> Any:
    return v2.RandomHorizontalFlip(1.0 if job.fixed else 0.5)


def _jitter(job: Job, *reaches: float) -> Any:
    if job.fixed:
        return v2.ColorJitter(**{name: (factor, factor) for name, factor in FIXED_COLOUR.items()})
    return v2.ColorJitter(*reaches, hue=0.05)


def _view(job: Job, size: int, area: tuple[float, float]) -> Callable[[Image.Image], torch.Tensor]:
    def blur(picture: Image.Image) -> Image.Image:
        """As DINO does it. `v2.GaussianBlur` would go through a float tensor and back."""
        return picture.filter(ImageFilter.GaussianBlur(1.0 if job.fixed else random.uniform(0.1, 2.0)))

    steps = [_jitter(job, 0.4, 0.4, 0.2), blur]
    if not job.fixed:
        steps = [v2.RandomApply(steps[:1], 0.8), v2.RandomGrayscale(0.2), v2.RandomApply([blur], 0.5)]
    return v2.Compose([_crop(job, size, area), *steps, _flip(job), _finished])


def _steps(job: Job) -> list[Any]:
    if job.recipe == "notebook":
        return [
            lambda picture: v2.functional.resize(picture, [299 if job.fixed else random.randint(256, 480)]),
            v2.CenterCrop(227) if job.fixed else v2.RandomCrop(227),
            lambda picture: _finished(picture, [128.0] * 3, [1.0] * 3),
        ]
    if job.recipe == "validation":
        return [v2.Resize(256), v2.CenterCrop(224), _finished]
    augments = job.recipe == "randaugment" and not job.fixed
    scheme = [v2.RandAugment(2, 9, interpolation=v2.InterpolationMode.BILINEAR, fill=128)] if augments else []
    return [_crop(job, 224, (0.08, 1.0)), *scheme, _flip(job), _finished]


class _Pictures(Dataset):
    def __init__(self, job: Job) -> None:
        self._records, self._transform = CaffeDataset([job.database]), v2.Compose(_steps(job))
        self._files, self._labels = self._records.read(np.arange(len(self._records)))
        self._views = [_view(job, *view) for view in VIEWS] if job.recipe == "multi-crop" else []
        self._mix = v2.MixUp(alpha=job.alpha, num_classes=CLASSES) if job.recipe == "randaugment" else None

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> list[Any]:
        picture = _opened(io.BytesIO(self._files[index].data))
        return [view(picture) for view in self._views] or [self._transform(picture), self._labels[index].copy()]

    def collate(self, samples: list[Any]) -> Any:
        batch = default_collate(samples)
        return self._mix(batch[0], batch[1][:, 0].long()) if self._mix else batch


class _Detection(Dataset):
    collate = staticmethod(default_collate)

    def __init__(self, job: Job) -> None:
        content = json.loads(Path(job.database, "annotations.json").read_bytes())
        self._files = [Path(job.database, image["file_name"]) for image in content["images"]]
        self._objects: list[list[Any]] = [[] for _ in self._files]
        for one in content["annotations"]:
            self._objects[one["image_id"]].append([*one["bbox"], one["category_id"]])
        crop = [] if job.fixed else [v2.RandomIoUCrop(trials=50), v2.SanitizeBoundingBoxes()]
        self._transform = v2.Compose([*crop, v2.Resize((300, 300)), _jitter(job, 0.125, 0.5, 0.5), _flip(job)])
        self._anchors = torch.tensor(ssd300_anchors()).view(-1, 4)
        self._centred = ops.box_convert(self._anchors, "xyxy", "cxcywh")

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> list[Any]:
        picture, objects = _opened(self._files[index]), torch.tensor(self._objects[index])
        corners = ops.box_convert(objects[:, :4], "xywh", "xyxy")
        boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=picture.size[::-1])
        picture, target = self._transform(picture, {"boxes": boxes, "labels": objects[:, 4].int()})
        return [_finished(picture), *self._encoded(target["boxes"] / 300, target["labels"])]

    def _encoded(self, boxes: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
        """An anchor takes its best box if they overlap by over a half, and each box takes its best anchor."""
        offsets, classes = torch.zeros_like(self._anchors), torch.zeros(len(self._anchors), dtype=torch.int32)
        if len(boxes):
            overlaps = ops.box_iou(boxes, self._anchors)
            (best, box), taken = overlaps.max(0), overlaps.argmax(1)
            best[taken], box[taken] = 2, torch.arange(len(boxes))
            box = box[matched := best > 0.5]
            own, anchors = ops.box_convert(boxes[box], "xyxy", "cxcywh"), self._centred[matched]
            parts = (own - anchors)[:, :2] / anchors[:, 2:], (own / anchors)[:, 2:].log()
            offsets[matched], classes[matched] = torch.cat(parts, 1) / torch.tensor(BOX_STDS), labels[box]
        return [offsets, classes]


class _Small(Dataset):
    def __init__(self, job: Job) -> None:
        with np.load(Path(job.database, "arrays.npz")) as arrays:
            self._images, self._labels = arrays["images"], arrays["labels"]
        crop = [v2.Pad(4), lambda picture: picture.crop((2, 2, 34, 34))] if job.fixed else [v2.RandomCrop(32, 4)]
        self._transform = v2.Compose([*crop, _flip(job), np.asarray])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> list[Any]:
        return [self._transform(Image.fromarray(self._images[index])), self._labels[index : index + 1]]

    def collate(self, samples: list[Any]) -> Any:
        """Pictures this small are quicker to normalize as a batch."""
        images, labels = (torch.from_numpy(np.stack(part)) for part in zip(*samples))
        return _normalized(images.permute(0, 3, 1, 2)), labels


def data_loader(job: Job) -> DataLoader:
    data = {"ssd": _Detection, "cifar": _Small}.get(job.recipe, _Pictures)(job)
    options = {"num_workers": job.threads, "persistent_workers": True, "multiprocessing_context": "fork"}
    return DataLoader(data, job.batch_size, not job.fixed, collate_fn=data.collate, pin_memory=ON_GPU, **options)
