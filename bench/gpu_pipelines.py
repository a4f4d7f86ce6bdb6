"""Whole pipelines on the GPU: their rates, their peak memory, and how well they feed ResNet-50."""

import contextlib
import importlib
import itertools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from bench import decode
from bench.gpu_support import ON_CUDA, PLACE, Measurements, Scale, synchronize
from bench.loaders import DECODE_ONLY, LOADERS, Job
from bench.pipelines import check_agreement, time_epochs
from bench.seek_index import remade
from bench.support import database_of, photos, settle

TARGET = 0.97  # of the rate on synthetic data
# By label, a loader and headrace's decoder.
_WAYS = {
    "headrace on nvImageCodec": ("headrace", "nvimgcodec"),
    "headrace on its Triton decoder": ("headrace", "triton"),
    "DALI": ("DALI", None),
}


@contextlib.contextmanager
def _job(scale: Scale, batches: int) -> Iterator[Job]:
    pictures = photos(scale.folder)
    if not ON_CUDA:
        pictures = [(name, remade(data, (16, 16)), label) for name, data, label in pictures[:1]]
    with database_of(pictures, batches * scale.batch_size) as database:
        yield Job(database, "train", scale.batch_size, scale.threads)


def _if_installed(work: Callable[[str, Job], Any], loader: str, job: Job) -> Any:
    return work(loader, job) if loader in LOADERS else {"absent": loader}


def _each_way(work: Callable[[str, Job], Any], job: Job) -> Measurements:
    for label, (loader, decoder) in _WAYS.items():
        yield f"{job.recipe}, {label}", partial(_if_installed, work, loader, replace(job, decoder=decoder))


def _rates(loader: str, job: Job) -> dict[str, Any]:
    next(iter(LOADERS[loader](job)()))  # Compiling is not timed.
    return {"images_per_second": time_epochs(loader, job, False)}


def _difference(loader: str, job: Job) -> dict[str, Any]:
    ways = {"headrace": ("headrace", replace(job, decoder="triton")), loader: (loader, job)}
    return {"mean_difference": check_agreement(ways)}


def pipelines(scale: Scale) -> Measurements:
    with _job(scale, scale.batches) as job:
        yield DECODE_ONLY, partial(_if_installed, _rates, DECODE_ONLY, job)
        for recipe in ("train", "validation", "notebook"):
            own = replace(job, recipe=recipe)
            yield from _each_way(_rates, own)
            yield f"{recipe}, agreement with DALI", partial(_if_installed, _difference, "DALI", own)


def decoders(scale: Scale) -> Measurements:
    def rates(job: Job, cropped: bool) -> dict[str, Any]:
        return {"images_per_second": decode.decoders(job, cropped, 2 * scale.seconds)}

    with _job(scale, decode.BATCHES) as job:
        yield "whole", partial(rates, job, False)
        yield "cropped", partial(rates, job, True)


def _in_use() -> dict[str, int]:
    """The driver's count covers what libraries allocate outside torch, and any other process on the card."""
    host = {"host": int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")}
    free, total = torch.cuda.mem_get_info() if ON_CUDA else (0, 0)
    return host | {"device": total - free}


def _peak(loader: str, job: Job) -> dict[str, Any]:
    """The growth while an epoch is read. The host's includes the pages of the mapped database."""
    settle()
    if ON_CUDA:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    before, seen = _in_use(), [_in_use() for _ in LOADERS[loader](job)()]
    peaks = {where: max(one[where] for one in seen) - before[where] for where in before}
    return {"peak_bytes": peaks | {"torch's tensors": torch.cuda.max_memory_allocated() if ON_CUDA else 0}}


def memory(scale: Scale) -> Measurements:
    with _job(scale, scale.batches) as job:
        yield from _each_way(_peak, job)


@cache
def _training_step() -> Callable[[torch.Tensor], None]:
    """In bfloat16 and channels-last, the quick way, which asks the most of a loader."""
    torch.backends.cudnn.benchmark = True
    model = importlib.import_module("torchvision.models").resnet50().to(PLACE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)

    def step(images: torch.Tensor) -> None:
        with torch.autocast(PLACE.type, torch.bfloat16, enabled=ON_CUDA):
            scores = model(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(images), device=PLACE) % 1000)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    return step


def _seconds(batches: Iterator[torch.Tensor], steps: int) -> float:
    """After a few steps, which use up what was prefetched while nothing ran."""
    for count in (steps // 6, steps):
        synchronize()
        start = time.perf_counter()
        for images in itertools.islice(batches, count):
            _training_step()(images)
    synchronize()
    return time.perf_counter() - start


def _against_synthetic(steps: int, loader: str, job: Job) -> dict[str, Any]:
    """Synthetic data is timed before and after, since a card's clock falls as it warms."""
    epoch = LOADERS[loader](job)
    real = itertools.chain.from_iterable(epoch() for _ in itertools.count())
    synthetic = itertools.repeat(torch.randn_like(next(real)))
    before, fed, after = (steps * job.batch_size / _seconds(own, steps) for own in (synthetic, real, synthetic))
    share = 2 * fed / (before + after)
    return {"images_per_second": fed, "synthetic": [before, after], "of_synthetic": share, "on_target": share >= TARGET}


def training(scale: Scale) -> Measurements:
    with _job(scale, scale.batches) as job:
        yield from _each_way(partial(_against_synthetic, scale.batches), job)
