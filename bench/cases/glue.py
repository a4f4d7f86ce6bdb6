"""Indexing, joining, padding, pasting and mixing. What DALI lacks has a peer in torchvision."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from bench.cases import Kit

_CLASSES = 1000


def _mosaic(k: Kit) -> Any:
    corners = np.int32([[0, 0], [0, 1], [1, 0], [1, 1]]) * np.int32(k.half)
    given = {"in_anchors": corners[::-1].copy(), "out_anchors": corners, "shapes": corners[[3] * 4]}
    return k.fn.multi_paste(k.images, in_ids=[3, 1, 0, 2], **{n: k.types.Constant(v) for n, v in given.items()})


def _inset(k: Kit) -> Any:
    shapes = k.types.Constant(np.int32([[k.height, k.width], k.half]))
    return k.fn.multi_paste(k.images, k.fn.flip(k.images), shapes=shapes)


def _mixing(name: str) -> Callable[[Kit], Any]:
    def case(k: Kit) -> Any:
        return getattr(k.fn, name)(k.images, k.fn.random.choice(_CLASSES), num_classes=_CLASSES)[0]

    return case


def _mixing_peer(name: str) -> Callable[[torch.Tensor], Any]:
    def peer(images: torch.Tensor) -> Any:
        transform = getattr(importlib.import_module("torchvision.transforms.v2"), name)(num_classes=_CLASSES)
        labels = torch.randint(_CLASSES, (len(images),), device=images.device)
        return transform(images.float() if name == "MixUp" else images, labels)[0]  # Its MixUp takes only floats.

    return peer


CASES: dict[str, Callable[[Kit], Any]] = {
    "indexing": lambda k: k.images[2:-2, ::-2],
    "indexing, one channel": lambda k: k.images[:, :, 1],
    "shapes": lambda k: k.images.shape(),
    "squeeze": lambda k: k.fn.squeeze(k.images[:, :, :1], axis_names="C"),
    "expand_dims": lambda k: k.fn.expand_dims(k.images, axes=0),
    "cat": lambda k: k.fn.cat(k.images, k.images, axis=1),
    "cat, channels": lambda k: k.fn.cat(k.images, k.images, axis=2),
    "stack": lambda k: k.fn.stack(k.images, k.images, k.images),
    "one_hot, labels": lambda k: k.fn.one_hot(k.host("masks")[0, 0], num_classes=_CLASSES),
    "one_hot, masks": lambda k: k.fn.one_hot(k.masks, num_classes=6, axis=0),
    "constant": lambda k: k.fn.constant(fdata=[1, 0, 0, 0, 1, 0], shape=(2, 3)),
    "zeros": lambda k: k.fn.zeros(shape=k.half),
    "ones": lambda k: k.fn.ones(shape=k.half),
    "full": lambda k: k.fn.full(np.float32([1, 2, 3]), shape=(*k.half, 3)),
    "zeros_like": lambda k: k.fn.zeros_like(k.host("images")),
    "ones_like": lambda k: k.fn.ones_like(k.host("images")),
    "full_like": lambda k: k.fn.full_like(k.host("images"), np.uint8([1, 2, 3])),
    "cast_like": lambda k: k.fn.cast_like(k.floats, k.images),
    "copy": lambda k: k.fn.copy(k.images),
    "pad": lambda k: k.fn.pad(k.images, axis_names="HW", shape=(k.height + 8, k.width + 8)),
    "paste": lambda k: k.fn.paste(k.images, ratio=1.25, fill_value=[9, 8, 7]),
    "multi_paste, mosaic": _mosaic,
    "multi_paste, two inputs": _inset,
    "resize_crop_mirror": lambda k: k.fn.resize_crop_mirror(k.images, resize_y=0.7 * k.height, crop=k.half, mirror=1),
    "fast_resize_crop_mirror": lambda k: k.fn.fast_resize_crop_mirror(k.images, resize_y=0.7 * k.height, crop=k.half),
    "batch_permutation, random": lambda k: k.fn.batch_permutation(),
    "permute_batch, random": lambda k: k.fn.permute_batch(k.images, indices=k.fn.batch_permutation()),
    "random.choice": lambda k: k.fn.random.choice([1.0, 2.0, 4.0], p=[0.5, 0.3, 0.2], shape=k.half),
    "random.beta": lambda k: k.fn.random.beta(alpha=0.2, beta=0.2, shape=k.half[:1]),
    "mixup, random": _mixing("mixup"),
    "cutmix, random": _mixing("cutmix"),
}

PEERS: dict[str, Callable[[torch.Tensor], Any]] = {
    "mixup, random": _mixing_peer("MixUp"),
    "cutmix, random": _mixing_peer("CutMix"),
}
