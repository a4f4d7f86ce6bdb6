"""Times each operator alone beside DALI, through `run()`, on batches of small and of large samples.

Both libraries take their inputs from `external_source(no_copy=True)`, and their outputs are compared first.
"""

import argparse
import contextlib
import importlib
import io
import os
import pkgutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from PIL import Image

from bench import cases
from bench.cases import Kit
from bench.loaders import LOADERS
from bench.seek_index import remade
from bench.support import ON_GPU, photos, private_cache, save, settle

SIZES = {"small": (256, 32, 32), "large": (32, 480, 640)}  # a batch size, a height and a width
CASES: dict[str, Callable[[Kit], Any]] = {
    name: case
    for module in pkgutil.iter_modules(cases.__path__)
    for name, case in importlib.import_module(f"bench.cases.{module.name}").CASES.items()
}


def inputs(pictures: list[tuple[str, bytes, int]], count: int, height: int, width: int) -> dict[str, Any]:
    files = [remade(pictures[index % len(pictures)][1], (width, height)) for index in range(count)]
    decoded = [Image.open(io.BytesIO(file)) for file in files]
    coarse = (picture.convert("L").resize((8, 6)).resize((width, height)) for picture in decoded)
    masks = np.stack(list(coarse)).astype(np.int32) // 48
    images = np.stack(decoded)
    return {
        "images": images,
        "floats": images * np.float32(1.1),
        "masks": masks,
        "jpegs": [np.frombuffer(f, "B") for f in files],
    }


def pipeline(package: str, case: Callable[[Kit], Any], data: dict[str, Any], threads: int) -> Any:
    kit = Kit(package, data)
    with kit.library.Pipeline(len(data["images"]), threads, 0 if ON_GPU else None) as pipe:
        pipe.set_outputs(case(kit))
    return pipe


def rate(pipe: Any, seconds: float) -> float:
    """Samples a second. The first batches fill the pools of memory, and some were prefetched."""
    for _ in range(6):
        batch = pipe.run()[0]
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        count += len(batch := pipe.run()[0])
    if ON_GPU:
        batch[0].as_cpu()  # This waits for the last batch.
    result = count / (time.perf_counter() - start)
    settle()
    return result


def compare(name: str, data: dict[str, Any], given: argparse.Namespace) -> list[list[float]]:
    pipes = [pipeline(package, CASES[name], data, given.threads) for package in ("headrace", "nvidia.dali")]
    ours, theirs = (np.float64(np.array(pipe.run()[0].as_cpu().at(0))) for pipe in pipes)
    if "random" not in name and not np.abs(ours - theirs).mean() <= 0.5 + 1e-5 * np.abs(theirs).mean():
        raise SystemExit(f"{name}: headrace and DALI disagree")
    return [[rate(pipe, given.seconds) for pipe in pipes] for _ in range(given.rounds)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of operators' names")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.3, help="the least that each timing takes")
    given = parser.parse_args()
    if "DALI" not in LOADERS:
        raise SystemExit("This benchmark needs DALI: pip install -e '.[bench]'")
    pictures = photos(given.folder)
    data, results, ratios = {size: inputs(pictures, *shape) for size, shape in SIZES.items()}, {}, []
    print("Samples a second, and the ratio to DALI with its range, for " + " and ".join(map(str, SIZES.values())))
    for name in (name for name in CASES if any(part in name for part in given.only)):
        line = f"{name:32}"
        for size in SIZES:
            with private_cache(), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                rounds = results[f"{name}, {size}"] = compare(name, data[size], given)
            own = [ours / theirs for ours, theirs in rounds]
            ratios.append(median(own))
            line += (
                f" | {median(ours for ours, _ in rounds):9,.0f}/s {median(own):5.2f}x ({min(own):.2f}-{max(own):.2f})"
            )
        print(line, flush=True)
    print(
        f"Geometric mean {geometric_mean(ratios):.2f}x; {sum(r < 1 for r in ratios)} of {len(ratios)} slower than DALI"
    )
    save("operators", {"threads": given.threads, "samples_per_second": results})


if __name__ == "__main__":
    main()
