"""Times three recipes through the PyTorch iterator, beside each installed peer, after checking that they agree."""

import argparse
import contextlib
import os
import threading
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from bench.loaders import DECODE_ONLY, LOADERS, RECIPES, Job
from bench.support import ON_GPU, database_of, photos, private_cache, save, settle

# The mean difference allowed, in levels. torchvision rounds sizes and crop positions in its own way, and on a GPU
# DALI's chroma upsampling is cruder than headrace's.
TOLERANCE = {"DALI": 1.0 if ON_GPU else 0.1, "torchvision": 8.0}
# The third epoch is left out: it indexes the few records whose windows were too large to gain in the second.
EPOCHS = {"first": slice(0, 1), "indexing": slice(1, 2), "later": slice(3, 5)}


def check_agreement(job: Job) -> dict[str, float]:
    fixed = replace(job, fixed=True)
    batches = {name: next(iter(make(fixed)())).cpu() for name, make in LOADERS.items() if name != DECODE_ONLY}
    ours, differences = batches.pop("headrace"), {}
    for name, theirs in batches.items():
        differences[name] = (ours - theirs).abs().mean().item() * RECIPES[job.recipe]
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype) or not differences[name] <= TOLERANCE[name]:
            raise SystemExit(
                f"{job.recipe}: headrace and {name} disagree, by {differences[name]:.2f} levels on average"
            )
    return differences


@contextlib.contextmanager
def busy_thread() -> Iterator[None]:
    """A Python thread that never waits, as a training loop of small operations hardly does."""
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    (thread := threading.Thread(target=spin)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def time_epochs(name: str, job: Job, busy: bool) -> dict[str, float]:
    """Images per second of a new loader. The clock starts before anything is prefetched."""
    settle()
    epochs = []
    with private_cache():
        loader = LOADERS[name](job)
        with busy_thread() if busy else contextlib.nullcontext():
            for _ in range(max(span.stop for span in EPOCHS.values())):
                start = time.perf_counter()
                count = sum(len(images) for images in loader())
                if ON_GPU:
                    torch.cuda.synchronize()
                epochs.append((count, time.perf_counter() - start))
        del loader
        settle()
    return {label: sum(n for n, _ in epochs[span]) / sum(t for _, t in epochs[span]) for label, span in EPOCHS.items()}


def compare(job: Job, names: list[str], rounds: int, busy: bool) -> dict[str, Any]:
    differences = check_agreement(job)
    print(f"\n{job.recipe}: mean difference in levels: " + ", ".join(f"{n} {d:.3f}" for n, d in differences.items()))
    timings: dict[str, list[dict[str, float]]] = {name: [] for name in names}
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            timings[name].append(time_epochs(name, job, busy))
    for label in EPOCHS:
        ours = [timing[label] for timing in timings["headrace"]]
        line = f"  {label:9} headrace {median(ours):7,.0f}/s"
        for name in names[1:]:
            theirs = [timing[label] for timing in timings[name]]
            ratios = [mine / other for mine, other in zip(ours, theirs)]
            line += f" | {name} {median(theirs):6,.0f}/s, {median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
        print(line, flush=True)
    return {"mean_difference": differences, "images_per_second": timings}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--peers", nargs="*", choices=list(LOADERS)[1:], default=list(LOADERS)[1:])
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--batches", type=int, default=100 if ON_GPU else 16, help="in an epoch")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--busy", action="store_true", help="run beside a busy Python thread")
    given = parser.parse_args()
    print("Images per second: medians, with headrace's ratio to each peer and its range over the rounds.")
    with private_cache(), database_of(photos(given.folder), given.batches * given.batch_size) as database:
        jobs = (Job(database, recipe, given.batch_size, given.threads) for recipe in given.recipes)
        results = {job.recipe: compare(job, ["headrace", *given.peers], given.rounds, given.busy) for job in jobs}
    settings = vars(given) | {"folder": given.folder and given.folder.name}
    save("pipelines-busy" if given.busy else "pipelines", {"settings": settings, "recipes": results})


if __name__ == "__main__":
    main()
