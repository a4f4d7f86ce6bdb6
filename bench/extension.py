"""Times the notebook recipe with two of a user's pixel operators, beside the plain one and DALI's `python_function`."""

import argparse
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import triton.language as tl

import headrace
from bench.loaders import LOADERS, Job
from bench.pipelines import time_epochs
from bench.support import database_of, photos, private_cache, save


@headrace.extend.pixel_op
def darken(r: Any, g: Any, b: Any, amount: float) -> Any:
    return r - amount, g - amount, b - amount


@headrace.extend.pixel_op
def saturate(r: Any, g: Any, b: Any, amount: float) -> Any:
    grey = 0.299 * r + 0.587 * g + 0.114 * b
    return [grey + (channel - grey) * amount for channel in (r, g, b)]


@headrace.extend.pixel_op
def gamma(value: Any, amount: float) -> Any:
    return 255 * (value / 255) ** amount


@headrace.extend.pixel_op
def vignette(value: Any, x: Any, y: Any, width: Any, height: Any, amount: float) -> Any:
    return value * tl.exp(-amount * ((x / width - 0.5) ** 2 + (y / height - 0.5) ** 2))


def _as_bytes(image: Any) -> Any:
    image += 0.5
    return np.clip(image, 0, 255, out=image).astype(np.uint8)


def _saturate(image: Any, amount: Any) -> Any:
    matrix = np.eye(3) * amount + (1 - amount) * np.array([[0.299], [0.587], [0.114]])
    return _as_bytes(image.reshape(-1, 3).astype(np.float32) @ matrix.astype(np.float32)).reshape(image.shape)


def _vignette(image: Any, amount: Any) -> Any:
    down, across = (np.exp(-amount * ((np.arange(n, dtype=np.float32) + 0.5) / n - 0.5) ** 2) for n in image.shape[:2])
    return _as_bytes(image * np.outer(down, across.repeat(3)).reshape(image.shape))


# Each operator has the range of its amount, and NumPy for DALI, which uses a look-up table wherever one will do.
_LEVELS = np.arange(256, dtype=np.float32)
OPERATORS = {
    darken: ((0.0, 40.0), lambda image, amount: _as_bytes(_LEVELS - amount).take(image)),
    saturate: ((0.5, 1.5), _saturate),
    gamma: ((0.7, 1.4), lambda image, amount: _as_bytes(255 * (_LEVELS / 255) ** amount).take(image)),
    vignette: ((0.5, 2.0), _vignette),
}
PAIRS = {"darken, saturate": (darken, saturate), "gamma, vignette": (gamma, vignette)}


def augment(pair: tuple[Any, ...], fixed: bool, fn: Any, images: Any) -> Any:
    ranges = (OPERATORS[operator][0] for operator in pair)
    amounts = [
        fn.random.uniform(values=[high]) if fixed else fn.random.uniform(range=(low, high)) for low, high in ranges
    ]
    if fn is headrace.fn:
        for operator, amount in zip(pair, amounts):
            images = operator(images, amount=amount)
        return images

    def both(image: Any, *amounts: Any) -> Any:
        for operator, amount in zip(pair, amounts):
            image = OPERATORS[operator][1](image, amount)
        return image

    result = fn.python_function(images.cpu(), *amounts, function=both, output_layouts="HWC")
    return result.gpu() if images.device == "gpu" else result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--batches", type=int, default=16, help="in an epoch")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    names = [name for name in ("headrace", "DALI") if name in LOADERS]
    with private_cache(), database_of(photos(given.folder), given.batches * given.batch_size) as database:
        plain = Job(database, "notebook", given.batch_size, given.threads)
        ways = {("headrace", "plain"): plain}
        for label, pair in PAIRS.items():
            fixed = replace(plain, fixed=True, extra=partial(augment, pair, True))
            ours, *others = (next(iter(LOADERS[name](fixed)())) for name in names)
            if any((ours - theirs).abs().mean() > 1 for theirs in others):
                raise SystemExit(f"{label}: headrace and DALI disagree")
            ways |= {(name, label): replace(plain, extra=partial(augment, pair, False)) for name in names}
        rounds, order = [], list(ways)
        for _ in range(given.rounds):
            rounds.append({way: time_epochs(way[0], ways[way], False) for way in order})
            order = order[2:] + order[:2]
    for label in PAIRS:
        for epoch in ("first", "later"):
            ours = [one["headrace", label][epoch] for one in rounds]
            line = f"{label}, {epoch:5}: {median(ours):6,.0f}/s"
            for way in [("headrace", "plain"), *((name, label) for name in names[1:])]:
                theirs = [one[way][epoch] for one in rounds]
                ratios = [mine / other for mine, other in zip(ours, theirs)]
                line += f" | {way[1] if way[1] == 'plain' else way[0]} {median(theirs):6,.0f}/s"
                line += f", {median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"
            print(line)
    save("extension", {"images_per_second": {", ".join(way): [one[way] for one in rounds] for way in ways}})


if __name__ == "__main__":
    main()
