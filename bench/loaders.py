"""The recipes, for headrace and each peer. A loader is an iterable of epochs' worth of image batches.

With `fixed`, a recipe's random choices are pinned, so that the loaders' outputs can be compared.
"""

import importlib
import importlib.util
import io
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from bench.support import ON_GPU
from headrace.readers.caffe import CaffeDataset

RECIPES = {"notebook": 1.0, "train": 58.0, "validation": 58.0}  # each with its levels per unit of output
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
_WHOLE = (1.0, 1.0), (0.01, 100.0)  # the area and ratios of a "random" crop that keeps everything


@dataclass(frozen=True)
class Job:
    database: str
    recipe: str
    batch_size: int
    threads: int
    fixed: bool = False
    decoder: str | None = None  # headrace's, on a GPU
    extra: Callable[[Any, Any], Any] | None = None  # `extra(fn, images)` goes between the crop and the normalisation


Loader = Callable[[], Iterable[torch.Tensor]]


def recipe(fn: Any, types: Any, job: Job, jpegs: Any) -> Any:
    how = {"device": "mixed", "decoder": job.decoder} if job.decoder else {"device": "mixed" if ON_GPU else "cpu"}
    if job.recipe == "notebook":
        size = 299.0 if job.fixed else fn.random.uniform(range=(256, 480))
        x, y = (0.5 if job.fixed else fn.random.uniform(range=(0.0, 1.0)) for _ in "xy")
        images = fn.resize(fn.decoders.image(jpegs, **how), resize_shorter=size, interp_type=types.INTERP_LINEAR)
        arguments = {"crop": (227, 227), "crop_pos_x": x, "crop_pos_y": y, "mean": [128.0] * 3, "std": [1.0] * 3}
    elif job.recipe == "train":
        window = dict(zip(("random_area", "random_aspect_ratio"), _WHOLE)) if job.fixed else {}
        images = fn.resize(fn.decoders.image_random_crop(jpegs, **how, **window), size=(224, 224))
        arguments = {"mirror": 1 if job.fixed else fn.random.coin_flip(), "mean": MEAN, "std": STD}
    else:
        images = fn.resize(fn.decoders.image(jpegs, **how), resize_shorter=256)
        arguments = {"crop": (224, 224), "mean": MEAN, "std": STD}
    if job.extra:
        window = {name: arguments.pop(name) for name in list(arguments) if name.startswith("crop")}
        images = job.extra(fn, fn.crop(images, **window))
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, **arguments)


def _graph(fn: Any, types: Any, job: Job) -> tuple[Any, Any]:
    jpegs, labels = fn.readers.caffe(path=job.database, random_shuffle=not job.fixed, name="Reader")
    return recipe(fn, types, job, jpegs), labels


def _dali_style(package: str, job: Job) -> Loader:
    library, plugin = importlib.import_module(package), importlib.import_module(f"{package}.plugin.pytorch")
    pipe = library.Pipeline(job.batch_size, job.threads, 0 if ON_GPU else None)
    with pipe:
        pipe.set_outputs(*_graph(library.fn, library.types, job))
    steps = plugin.DALIClassificationIterator(pipe, reader_name="Reader", prepare_first_batch=False)
    return lambda: (step[0]["data"] for step in steps)


class _Pictures(torch.utils.data.Dataset):
    def __init__(self, job: Job) -> None:
        from torchvision.transforms import v2

        self._records, self._job = CaffeDataset([job.database]), job
        if job.recipe == "notebook":
            self._shape = v2.CenterCrop(227) if job.fixed else v2.RandomCrop(227)
        elif job.recipe == "train":
            crop = v2.RandomResizedCrop(224, *(_WHOLE if job.fixed else ()))
            self._shape = v2.Compose([crop, v2.RandomHorizontalFlip(1.0 if job.fixed else 0.5)])
        else:
            self._shape = v2.Compose([v2.Resize(256), v2.CenterCrop(224)])
        statistics = ([128.0] * 3, [1.0] * 3) if job.recipe == "notebook" else (MEAN, STD)
        self._finish = v2.Compose(
            [v2.PILToTensor(), v2.ToDtype(torch.float32), v2.Normalize(*statistics, inplace=True)]
        )
        self._resize = v2.functional.resize
        self._files, self._labels = self._records.read(np.arange(len(self._records)))

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        picture = Image.open(io.BytesIO(self._files[index].data))
        ImageOps.exif_transpose(picture, in_place=True)
        picture = picture if picture.mode == "RGB" else picture.convert("RGB")
        if self._job.recipe == "notebook":
            picture = self._resize(picture, [299 if self._job.fixed else random.randint(256, 480)])
        return self._finish(self._shape(picture)), int(self._labels[index][0])


def _torchvision(job: Job) -> Loader:
    options = {"num_workers": job.threads, "persistent_workers": True, "multiprocessing_context": "fork"}
    steps = torch.utils.data.DataLoader(_Pictures(job), job.batch_size, not job.fixed, pin_memory=ON_GPU, **options)
    return lambda: (images.cuda(non_blocking=True) if ON_GPU else images for images, _ in steps)


def _nvimgcodec(job: Job) -> Loader:
    """Whole pictures, decoded and no more: the ceiling of any loader that is built on it."""
    nv, records = importlib.import_module("nvidia.nvimgcodec"), CaffeDataset([job.database])
    files, _ = records.read(np.arange(len(records)))
    decoder = nv.Decoder(max_num_cpu_threads=job.threads)

    def epoch() -> Iterator[Any]:
        for first in range(0, len(records), job.batch_size):
            yield decoder.decode([nv.CodeStream(files[index]) for index in range(first, first + job.batch_size)])

    return epoch


def _installed(package: str) -> bool:
    try:
        return importlib.util.find_spec(package) is not None
    except ModuleNotFoundError:
        return False


DECODE_ONLY = "nvImageCodec (decode only)"
LOADERS: dict[str, Callable[[Job], Loader]] = {"headrace": partial(_dali_style, "headrace")}
if _installed("nvidia.dali"):
    LOADERS["DALI"] = partial(_dali_style, "nvidia.dali")
if _installed("torchvision"):
    LOADERS["torchvision"] = _torchvision
if ON_GPU and _installed("nvidia.nvimgcodec"):
    LOADERS[DECODE_ONLY] = _nvimgcodec
