"""Times each operator alone beside DALI, through `run()`, on batches of small and of large samples.

Both libraries take their inputs from `external_source(no_copy=True)`, and their outputs are compared first.
"""

import argparse
import contextlib
import importlib
import io
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from PIL import Image

from bench.loaders import LOADERS
from bench.seek_index import remade
from bench.support import ON_GPU, photos, private_cache, save, settle

SIZES = {"small": (256, 32, 32), "large": (32, 480, 640)}  # a batch size, a height and a width
_MATRIX = [0.9, 0.2, -3.0, -0.1, 1.1, 2.0]


class Kit:
    """What a case is written with: one library's modules, and its inputs as nodes."""

    def __init__(self, package: str, data: dict[str, Any]) -> None:
        self.library, self._data = importlib.import_module(package), data
        self.fn, self.types, self.math = self.library.fn, self.library.types, self.library.math
        self.height, self.width = data["images"].shape[1:3]
        self.half = self.height // 2, self.width // 2
        self.decoder = "mixed" if ON_GPU else "cpu"

    def host(self, name: str) -> Any:
        layout = {"masks": "HW", "jpegs": None}.get(name, "HWC")
        return self.fn.external_source(lambda: self._data[name], no_copy=True, layout=layout)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, node := self.host(name).gpu() if ON_GPU else self.host(name))
        return node


def _reduction(name: str, **arguments: Any) -> Callable[[Kit], Any]:
    return lambda k: getattr(k.fn.reductions, name)(k.images, **arguments)


CASES: dict[str, Callable[[Kit], Any]] = {
    "decoders.image": lambda k: k.fn.decoders.image(k.host("jpegs"), device=k.decoder),
    "decoders.image_crop": lambda k: k.fn.decoders.image_crop(k.host("jpegs"), crop=k.half, device=k.decoder),
    "decoders.image_slice": lambda k: k.fn.decoders.image_slice(
        k.host("jpegs"), rel_start=(0.3, 0.4), rel_shape=(0.5, 0.5), device=k.decoder
    ),
    "decoders.image_random_crop": lambda k: k.fn.decoders.image_random_crop(k.host("jpegs"), device=k.decoder),
    "resize": lambda k: k.fn.resize(k.images, size=(0.7 * k.height, 0.7 * k.width)),
    "random_resized_crop": lambda k: k.fn.random_resized_crop(k.images, size=k.half),
    "crop": lambda k: k.fn.crop(k.images, crop=k.half),
    "crop_mirror_normalize": lambda k: k.fn.crop_mirror_normalize(k.images, mirror=1, mean=[9, 8, 7], std=[5, 6, 7]),
    "slice": lambda k: k.fn.slice(k.images, start=(-4, -4), shape=(k.width, k.height), out_of_bounds_policy="pad"),
    "flip": lambda k: k.fn.flip(k.images),
    "transpose": lambda k: k.fn.transpose(k.images, perm=[2, 0, 1]),
    "reshape": lambda k: k.fn.reshape(k.images, rel_shape=[1, -1]),
    "cast": lambda k: k.fn.cast(k.floats, dtype=k.types.UINT8),
    "rotate": lambda k: k.fn.rotate(k.images, angle=30, fill_value=0),
    "warp_affine": lambda k: k.fn.warp_affine(k.images, matrix=_MATRIX),
    "water": lambda k: k.fn.water(k.images, interp_type=k.types.INTERP_LINEAR),
    "arithmetic, one operator": lambda k: k.images + k.images,
    "arithmetic, an expression": lambda k: k.math.clamp((k.images - 128) * 1.2 + [5.0, 0.0, 9.0], -99, 99),
    "math.exp": lambda k: k.math.exp(k.floats * -0.01),
    "gaussian_blur": lambda k: k.fn.gaussian_blur(k.images, sigma=1.5),
    "normalize": lambda k: k.fn.normalize(k.images, axis_names="HW"),
    "coord_transform": lambda k: k.fn.coord_transform(k.images, M=[0.3, 0.6, 0.1, -0.2, -0.3, 0.5, 0.5, -0.4, -0.1]),
    "reductions.sum": _reduction("sum"),
    "reductions.min": _reduction("min", axes=2),
    "reductions.max": _reduction("max", axes=0),
    "reductions.mean": _reduction("mean", axes=(0, 1)),
    "reductions.mean_square": _reduction("mean_square", axes=1),
    "reductions.rms": _reduction("rms"),
    "reductions.variance": lambda k: k.fn.reductions.variance(k.floats, k.fn.reductions.mean(k.floats)),
    "reductions.std_dev": lambda k: k.fn.reductions.std_dev(
        k.images, k.fn.reductions.mean(k.images, axes=(0, 1)), axes=(0, 1)
    ),
    "segmentation.random_object_bbox": lambda k: k.fn.segmentation.random_object_bbox(k.host("masks"), format="box"),
    "python_function": lambda k: k.fn.python_function(k.host("images"), function=np.invert),
    "dl_tensor_python_function": lambda k: k.fn.dl_tensor_python_function(k.images, function=list),
    "dump_image": lambda k: k.fn.dump_image(k.fn.crop(k.images, crop=(k.height // 4, k.width // 4))),
    "random.uniform": lambda k: k.fn.random.uniform(shape=k.half),
    "random.normal": lambda k: k.fn.random.normal(shape=k.half),
    "random.coin_flip": lambda k: k.fn.random.coin_flip(shape=k.half),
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
