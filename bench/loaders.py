"""The recipes' loaders, for headrace and each peer. Each call of a loader gives an epoch's batches."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.recipes import CLASSES, VIEWS, Job, pipeline
from bench.support import ON_GPU
from headrace.readers.caffe import CaffeDataset

Loader = Callable[[], Iterable[Any]]


def iterator(package: str, framework: str, pipe: Any, outputs: int, **arguments: Any) -> Any:
    plugin = importlib.import_module(f"{package}.plugin.{framework}")
    return plugin.DALIGenericIterator(pipe, list(map(str, range(outputs))), prepare_first_batch=False, **arguments)


def output_count(job: Job) -> int:
    return {"multi-crop": len(VIEWS), "ssd": 3}.get(job.recipe, 2)


def mixed(job: Job, images: torch.Tensor, labels: torch.Tensor) -> list[torch.Tensor]:
    """MixUp on a batch, in place."""
    soft, share = (
        torch.nn.functional.one_hot(labels[:, 0].long(), CLASSES).float(),
        np.random.beta(job.alpha, job.alpha),
    )
    return [one.lerp_(one.roll(1, 0), share) for one in (images, soft)]


def _dali_style(package: str, job: Job) -> Loader:
    steps = iterator(package, "pytorch", pipeline(package, job), output_count(job), reader_name="Reader")
    return lambda: (mixed(job, *step.values()) if job.mix_in_torch else list(step.values()) for (step,) in steps)


def _torchvision(job: Job) -> Loader:
    steps = importlib.import_module("bench.torchvision_recipes").data_loader(job)
    return lambda: ([one.cuda(non_blocking=True) if ON_GPU else one for one in step] for step in steps)


def _first_output(make: Callable[[Job], Loader], job: Job) -> Loader:
    loader = make(job)
    return lambda: (step[0] for step in loader())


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
PACKAGES = {"headrace": "headrace"} | ({"DALI": "nvidia.dali"} if _installed("nvidia.dali") else {})
# A batch of these is a list of all the recipe's outputs, and a batch of `LOADERS` is the first of them.
WHOLE_LOADERS: dict[str, Callable[[Job], Loader]] = {name: partial(_dali_style, own) for name, own in PACKAGES.items()}
if _installed("torchvision"):
    WHOLE_LOADERS["torchvision"] = _torchvision
LOADERS: dict[str, Callable[[Job], Loader]] = {name: partial(_first_output, own) for name, own in WHOLE_LOADERS.items()}
if ON_GPU and _installed("nvidia.nvimgcodec"):
    LOADERS[DECODE_ONLY] = _nvimgcodec
