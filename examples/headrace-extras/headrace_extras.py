"""Three operators and a reader, made with headrace's public names alone. Copy this folder to start your own."""

import zipfile
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import triton
import triton.language as tl

from headrace import extend, types


@extend.pixel_op
def solarize(value: tl.tensor, threshold: float = 128.0) -> tl.tensor:
    """Invert the values from `threshold` up."""
    return tl.where(value >= threshold, 255 - value, value)


@extend.coordinate_op
def barrel(x: tl.tensor, y: tl.tensor, width: tl.tensor, height: tl.tensor, strength: float = 0.3) -> Any:
    """Bend the image as a wide lens does."""
    across, down = 2 * x / width - 1, 2 * y / height - 1
    stretch = (1 + strength * (across * across + down * down)) / (1 + strength)
    return (across * stretch + 1) * width / 2, (down * stretch + 1) * height / 2


@extend.kernel_op(
    shapes=lambda _: [256],
    dtype=types.INT32,
    grid=lambda _: 16,
    cpu=lambda image: np.bincount(image.ravel(), minlength=256).astype(np.int32),
)
@triton.jit
def histogram(images: tl.tuple, out: tl.tuple, BLOCK: tl.constexpr = 1024) -> None:
    """Count each level in uint8 images with three axes."""
    sample = tl.program_id(1)
    shape, image = images.shapes + 3 * sample, images.data + tl.load(images.offsets + sample)
    size, start = tl.load(shape) * tl.load(shape + 1) * tl.load(shape + 2), tl.program_id(0) * BLOCK
    while start < size:
        at = start + tl.arange(0, BLOCK)
        level = tl.load(image + at, mask=at < size, other=0).to(tl.int32)
        tl.atomic_add(out.data + 256 * sample + level, 1, mask=at < size)
        start += tl.num_programs(0) * BLOCK


@extend.reader
class zip_reader:
    """The files of a zip archive, each labelled with the rank of its folder."""

    def __init__(self, path: str) -> None:
        self._archive = zipfile.ZipFile(path)
        self._names = sorted(name for name in self._archive.namelist() if not name.endswith("/"))
        folders = sorted({PurePosixPath(name).parent for name in self._names})
        self._labels = {folder: label for label, folder in enumerate(folders)}

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        name = self._names[index]
        return self._archive.read(name), self._labels[PurePosixPath(name).parent]

    def describe(self, index: int) -> str:
        return f"{self._names[index]} in {self._archive.filename}"
