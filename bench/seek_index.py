"""Times very large and very small JPEGs with the seek index and without, beside DALI where it is installed."""

import argparse
import io
import os
import time
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from bench.loaders import LOADERS, Job
from bench.support import database_of, photos, private_cache, save, settle
from headrace.readers import index_cache

# Each is a width and height, how many different pictures, a batch size, and the batches in an epoch.
SIZES = {"12 megapixels": ((4000, 3000), 8, 8, 6), "64 pixels": ((64, 64), 125, 256, 8)}


def remade(data: bytes, size: tuple[int, int]) -> bytes:
    """A 4:2:0 JPEG of this size. An enlarged photo gets a sensor's noise, so that it weighs what a camera's does."""
    picture = Image.open(io.BytesIO(data)).convert("RGB")
    enlarged, picture = size[0] > picture.width, picture.resize(size)
    if enlarged:
        noise = np.random.default_rng(0).normal(0, 4, (size[1], size[0], 1))
        picture = Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))
    picture.save(file := io.BytesIO(), "JPEG", quality=92, subsampling=2)
    return file.getvalue()


def speed(name: str, job: Job, warm_up: int, **environment: str) -> tuple[float, int]:
    """Images per second over two epochs, after some others, and the bytes of index by then."""
    with private_cache(**environment):
        loader = LOADERS[name](job)
        for _ in range(warm_up):
            sum(1 for _ in loader())
        start = time.perf_counter()
        rate = sum(len(images) for _ in range(2) for images in loader()) / (time.perf_counter() - start)
        del loader
        settle()
        return rate, index_cache.current().usage()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    ways = {"indexed": ("headrace", 3, {}), "no index": ("headrace", 1, {"HEADRACE_CACHE_LIMIT": "0"})}
    ways |= {"DALI": ("DALI", 1, {})} if "DALI" in LOADERS else {}
    results = {}
    for label, (size, count, batch_size, batches) in SIZES.items():
        pictures = [(name, remade(data, size), number) for name, data, number in photos(given.folder)[:count]]
        weight = np.mean([len(data) for _, data, _ in pictures])
        with database_of(pictures, batch_size * batches) as database:
            for recipe in ("train", "validation"):
                job = Job(database, recipe, batch_size, given.threads)
                rounds = [
                    {way: speed(name, job, warm_up, **settings) for way, (name, warm_up, settings) in ways.items()}
                    for _ in range(given.rounds)
                ]
                rates = results[f"{label}, {recipe}"] = {way: [one[way][0] for one in rounds] for way in ways}
                share = rounds[0]["indexed"][1] / (weight * batch_size * batches)
                line = " | ".join(f"{way} {median(r):,.1f}/s ({min(r):,.1f}-{max(r):,.1f})" for way, r in rates.items())
                print(f"{label} ({weight / 1000:,.1f} kB, index {share:.1%}), {recipe}: {line}", flush=True)
    save("seek_index", {"threads": given.threads, "images_per_second": results})


if __name__ == "__main__":
    main()
