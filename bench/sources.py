"""Times `external_source` beside DALI's: on the caller's thread and in worker processes, by batch and by sample."""

import argparse
import importlib
import io
import os
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench.loaders import PACKAGES
from bench.support import Pictures, photos, save
from bench.timing import Clock, Disagreement, Table, Timing, running


class Samples:
    """A picture and a label by their place. `prepare` is the user's own work on each."""

    def __init__(self, items: Any, batch_size: int, prepare: Any = np.asarray) -> None:
        self._items, self.batch_size, self._prepare = items, batch_size, prepare

    def _at(self, index: int) -> tuple[Any, Any]:
        return self._prepare(self._items[index % len(self._items)]), np.array([index % 1000], np.int32)

    def sample(self, info: Any) -> tuple[Any, Any]:
        return self._at(info.idx_in_epoch)

    def batch(self, iteration: int) -> list[Any]:
        first = iteration * self.batch_size
        return [list(part) for part in zip(*map(self._at, range(first, first + self.batch_size)))]


def _decoded(data: bytes) -> Any:
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((224, 224)))


def pipeline(package: str, samples: Samples, batch: bool, parallel: bool, workers: int) -> Any:
    library = importlib.import_module(package)
    # DALI keeps only so many batches in the making, so each worker needs a place in its queue.
    depth = {"prefetch_queue_depth": workers} if parallel and batch else {}
    with library.Pipeline(samples.batch_size, workers, None, py_num_workers=workers) as pipe:
        source = samples.batch if batch else samples.sample
        pipe.set_outputs(*library.fn.external_source(source, 2, batch=batch, parallel=parallel, **depth))
    return pipe


def _compare(samples: Samples, batch: bool, parallel: bool, workers: int, clock: Clock) -> Timing:
    pipes = [pipeline(package, samples, batch, parallel, workers) for package in PACKAGES.values()]
    for pipe in pipes:
        pipe.start_py_workers()
    if not all(np.array_equal(*(one.as_array() for one in pair)) for pair in zip(*(pipe.run() for pipe in pipes))):
        raise Disagreement("headrace and DALI give different batches")
    return clock.in_turn(*map(running, pipes), drained=4 + workers)


def cells(pictures: Pictures, workers: int, clock: Clock) -> dict[str, Callable[[], Timing]]:
    files = [data for _, data, _ in pictures[:64]]
    large = list(map(_decoded, files))
    sources = {
        "32-pixel arrays": Samples([picture[::7, ::7].copy() for picture in large], 256),
        "224-pixel arrays": Samples(large, 64),
        "Pillow decodes": Samples(files, 16, _decoded),
    }
    return {
        f"external_source, {kind}, {where}, by {unit}": partial(
            _compare, samples, unit == "batch", where == "parallel", workers, clock
        )
        for (kind, samples), where, unit in product(sources.items(), ("serial", "parallel"), ("batch", "sample"))
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.0, help="the least that each timing takes")
    given = parser.parse_args()
    if "DALI" not in PACKAGES:
        raise SystemExit("This benchmark needs DALI: pip install -e '.[bench]'")
    table = Table()
    print("Samples a second, and the ratio to DALI with its range")
    for name, measure in cells(photos(given.folder), given.workers, Clock(given.seconds, given.rounds)).items():
        table.add(name, measure)
    save("sources", {"workers": given.workers} | table.summarize(3))
    raise SystemExit(bool(table.failed))


if __name__ == "__main__":
    main()
