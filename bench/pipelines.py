"""Times whole recipes through the PyTorch iterator, beside each installed peer, after checking that they agree."""

import argparse
import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from bench.loaders import DECODE_ONLY, LOADERS, WHOLE_LOADERS
from bench.recipes import RECIPES, STD, Job, data_for
from bench.support import ON_GPU, busy_thread, photos, private_cache, save, settle

# The mean difference allowed, in levels. torchvision rounds sizes and crop positions in its own way, and on a GPU
# DALI's chroma upsampling is cruder than headrace's.
TOLERANCE = {"DALI": 1.0 if ON_GPU else 0.1, "torchvision": 8.0}
# The third epoch is left out: it indexes the few records whose windows were too large to gain in the second.
EPOCHS = {"first": slice(0, 1), "indexing": slice(1, 2), "later": slice(3, 5)}
_LONGER = {"cifar": 10}  # times as many batches, since its batches are so quick

Ways = dict[str, tuple[str, Job]]  # By label, a loader's name and its job. headrace's is first.


def ways_of(job: Job, names: Sequence[str]) -> Ways:
    """DALI lacks MixUp, so it is timed both with its own operators and with torch on each batch."""
    ways = {name: (name, job) for name in names if name != DECODE_ONLY or job.recipe not in ("ssd", "cifar")}
    if job.recipe == "randaugment" and "DALI" in names:
        ways["DALI, torch's MixUp"] = "DALI", replace(job, mix_in_torch=True)
    return ways


def _first_batch(name: str, job: Job) -> list[torch.Tensor]:
    return [one.cpu() for one in next(iter(WHOLE_LOADERS[name](job)()))]


def check_agreement(ways: Ways) -> dict[str, float]:
    """Outputs must have one form, and when pinned, the same values. This gives the pictures' difference in levels."""
    few = {label: (name, replace(job, batch_size=min(job.batch_size, 16))) for label, (name, job) in ways.items()}
    few.pop(DECODE_ONLY, None)
    _, job = few.pop("headrace")
    forms = [(one.shape, one.dtype) for one in _first_batch("headrace", job)]
    ours, differences = _first_batch("headrace", replace(job, fixed=True)), {}
    for label, (name, own) in few.items():
        if [(one.shape, one.dtype) for one in _first_batch(name, own)] != forms:
            raise SystemExit(f"{job.recipe}: {label} does not give headrace's shapes and types, {forms}")
        pairs = list(zip(ours, _first_batch(name, replace(own, fixed=True)), strict=True))
        gap = max((mine - other).abs().mean().item() for mine, other in pairs if mine.ndim == 4)
        differences[label] = gap * (1 if job.recipe == "notebook" else STD[0])
        if not differences[label] <= TOLERANCE[name]:
            raise SystemExit(f"{job.recipe}: headrace and {label} differ by {differences[label]:.2f} levels on average")
        # A box that fits several anchors equally well may take any of them.
        if not all((mine - other).abs().sum() <= 0.1 * mine.abs().sum() for mine, other in pairs if mine.ndim < 4):
            raise SystemExit(f"{job.recipe}: headrace and {label} give different targets")
    return differences


def time_epochs(name: str, job: Job, busy: bool, labels: Sequence[str] = tuple(EPOCHS)) -> dict[str, float]:
    """Images per second of a new loader. The clock starts before anything is prefetched.

    A peer's speed does not depend on the epoch, so its second stands for all.
    """
    settle()
    spans, epochs = {label: EPOCHS[label] if name == "headrace" else slice(1, 2) for label in labels}, []
    with private_cache():
        loader = LOADERS[name](job)
        with busy_thread() if busy else contextlib.nullcontext():
            for _ in range(max(span.stop for span in spans.values())):
                start = time.perf_counter()
                count = sum(len(images) for images in loader())
                if ON_GPU:
                    torch.cuda.synchronize()
                epochs.append((count, time.perf_counter() - start))
        del loader
        settle()
    return {label: sum(n for n, _ in epochs[span]) / sum(t for _, t in epochs[span]) for label, span in spans.items()}


def compare(job: Job, given: argparse.Namespace) -> dict[str, Any]:
    ways = ways_of(job, ["headrace", *given.peers])
    names, differences = list(ways), check_agreement(ways)
    print(f"\n{job.recipe}: mean difference in levels: " + "; ".join(f"{n} {d:.3f}" for n, d in differences.items()))
    timings: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for turn in range(given.rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            timings[name].append(time_epochs(*ways[name], given.busy, given.epochs))
    for label in given.epochs:
        ours = [timing[label] for timing in timings["headrace"]]
        line = f"  {label:9} headrace {median(ours):7,.0f}/s"
        for name in names[1:]:
            theirs = [timing[label] for timing in timings[name]]
            ratios = [mine / other for mine, other in zip(ours, theirs)]
            line += f" | {name} {median(theirs):6,.0f}/s, {median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
        print(line, flush=True)
    return {"batch_size": job.batch_size, "mean_difference": differences, "images_per_second": timings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--peers", nargs="*", choices=list(LOADERS)[1:], default=list(LOADERS)[1:])
    parser.add_argument("--epochs", nargs="+", choices=EPOCHS, default=list(EPOCHS), help="which of headrace's to time")
    parser.add_argument("--batch-size", type=int, help="default: each recipe's own")
    parser.add_argument(
        "--batches", type=int, default=100 if ON_GPU else 10, help="in an epoch; cifar has 10 times more"
    )
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="run beside a busy Python thread")
    given = parser.parse_args()
    print("Images per second: medians, with headrace's ratio to each peer and its range over the rounds.")
    pictures, results = photos(given.folder), {}
    for name in given.recipes:
        size = given.batch_size or RECIPES[name]
        with private_cache(), data_for(name, pictures, given.batches * _LONGER.get(name, 1) * size) as database:
            results[name] = compare(Job(database, name, size, given.threads), given)
    settings = vars(given) | {"folder": given.folder and given.folder.name}
    save("pipelines-busy" if given.busy else "pipelines", {"settings": settings, "recipes": results})


if __name__ == "__main__":
    main()
