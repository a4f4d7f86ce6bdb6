"""Times operators, readers and recipes beside DALI, changing one thing at a time from a base case.

The base is `run()` on batches of 16 JPEGs or pictures of 375 x 500, on 2 threads. To bound the memory, batches of 1,024
have pictures of 96 x 128, and 12-megapixel pictures and volumes come in small batches.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from bench.cases import Kit
from bench.cells import CASES, EXAMPLES, PEERS, Setting, encoded, inputs, operator_cell, reader_cell, recipe_cell
from bench.formats import FORMATS
from bench.loaders import PACKAGES
from bench.recipes import RECIPES
from bench.support import Pictures, photos, save
from bench.timing import Clock, Table, Timing

BASE = Setting(16, (375, 500), 2)
VARIATIONS: dict[str, dict[str, Any]] = {
    "base": {},
    "PyTorch iterator": {"through": "pytorch"},
    "Paddle iterator": {"through": "paddle"},
    "batch 1": {"batch_size": 1},
    "batch 1024": {"batch_size": 1024, "extents": (96, 128)},
    "28 pixels": {"extents": (28, 28)},
    "12 megapixels": {"extents": (3000, 4000), "batch_size": 2},
    "PNG": {"encoding": "PNG"},
    "progressive": {"encoding": "progressive"},
    "volumes": {"extents": (32, 96, 96), "batch_size": 8},
    "1 thread": {"threads": 1},
    "busy GIL": {},
}
# One of each kind of work.
_SOME = [
    *("decoders.image", "decoders.image_crop", "resize", "random_resized_crop", "crop_mirror_normalize", "rotate"),
    *("gaussian_blur", "color_twist", "arithmetic, an expression", "normalize", "transpose", "random.uniform"),
    *("box_encoder", "conditional, one branch", "python_function"),
]
# Cases whose arguments have an entry for each axis.
_FOR_VOLUMES: dict[str, Callable[[Kit], Any]] = {
    "resize": lambda k: k.fn.resize(k.images, size=[0.7 * extent for extent in k.extents]),
    "crop_mirror_normalize": lambda k: k.fn.crop_mirror_normalize(k.images, crop=k.half, std=58, output_layout="CDHW"),
    "rotate": lambda k: k.fn.rotate(k.images, angle=30, axis=(1, 2, 3), fill_value=0),
    "warp_affine": lambda k: k.fn.warp_affine(k.images, matrix=[0.9, 0.2, 0, -3, -0.1, 1.1, 0, 2, 0.1, 0, 1, 0]),
    "transpose": lambda k: k.fn.transpose(k.images, perm=[3, 0, 1, 2]),
}
# In batches of 1,024, the other recipes' outputs and DALI's steps between them would pass 8 GB.
_IN_LARGE_BATCHES = {False: ["train", "cifar"], True: ["notebook", "train", "validation", "cifar"]}


def _cells(
    pictures: Pictures, setting: Setting, clock: Clock, full: bool
) -> Iterator[tuple[str, Callable[[], Timing]]]:
    """Those that the setting bears on. Their data is made when the first of them is timed."""
    own = cache(partial(encoded, pictures, setting))
    data = cache(lambda: inputs(own(), setting))
    volumes, recoded = len(setting.extents) == 3, setting.encoding != BASE.encoding
    for name in CASES if full else _SOME:
        decodes, case = name.startswith(("decoders", "peek")), _FOR_VOLUMES.get(name) if volumes else None
        if not (volumes and (decodes or name in PEERS | EXAMPLES)) and (decodes or not recoded):
            yield name, lambda name=name, case=case: operator_cell(name, data(), setting, clock, case)
    if volumes:
        return
    for name in [] if recoded else FORMATS:
        yield f"readers.{name}", lambda name=name: reader_cell(name, own(), setting, clock)
    longer, large = replace(clock, seconds=3 * clock.seconds), setting.batch_size > 512
    for name in _IN_LARGE_BATCHES[full] if large else RECIPES:
        if name != "cifar" or large or (setting.extents == BASE.extents and not recoded):  # Its pictures are its own.
            yield f"recipe {name}", lambda name=name: recipe_cell(name, own(), setting, longer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--only", nargs="+", default=[""], help="patterns for cells' names, such as 'recipe.*PNG'")
    parser.add_argument("--full", action="store_true", help="take every operator through every variation")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument(
        "--seconds", type=float, default=0.12, help="the least that a timing takes; recipes take 3 times it"
    )
    parser.add_argument("--worst", type=int, default=30, help="how many cells to list at the end")
    given = parser.parse_args()
    if "DALI" not in PACKAGES:
        raise SystemExit("This benchmark needs DALI: pip install -e '.[bench]'")
    pictures, table, means = photos(given.folder), Table(), {}
    print("Samples a second, and the ratio to the peer")
    for variation, changes in VARIATIONS.items():
        clock = Clock(given.seconds, given.rounds, busy=variation == "busy GIL")
        for subject, measure in _cells(pictures, replace(BASE, **changes), clock, given.full):
            if any(re.search(pattern, name := f"{subject}: {variation}") for pattern in given.only):
                table.add(name, measure)
        if ratios := [timing.ratio for name, timing in table.timings.items() if name.endswith(f": {variation}")]:
            means[variation] = geometric_mean(ratios)
    print("\nGeometric means: " + "; ".join(f"{variation} {mean:.2f}x" for variation, mean in means.items()))
    save("matrix", {"full": given.full, "variations": means} | table.summarize(given.worst))
    raise SystemExit(bool(table.failed))


if __name__ == "__main__":
    main()
