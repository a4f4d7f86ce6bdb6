"""The hot GPU kernels, each timed against a device copy of the same bytes."""

import io
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from PIL import Image

from bench.gpu_support import PLACE, Measurements, Scale, device_seconds
from headrace import Pipeline, fn, types
from headrace.kernels import gpu

TARGET = 0.6  # of a copy's bandwidth
_STATISTICS = {"mirror": 1, "mean": [123.7, 116.3, 103.5], "std": [58.4, 57.1, 57.4]}


def _smaller(images: Any, **arguments: Any) -> Any:
    """To 70%, about as an ImageNet crop is, from sizes that only the batch knows."""
    return fn.resize(images, size=images.shape(dtype=types.FLOAT)[:2] * 0.7, **arguments)


def _resized(**arguments: Any) -> Callable[[Any], Any]:
    return lambda images: fn.crop_mirror_normalize(_smaller(images), **_STATISTICS, **arguments)


# Each reads the whole of its input, so a launch's tensors are the bytes that it moves.
CASES: dict[str, Callable[[Any], Any]] = {
    "resize, normalize to CHW float32": _resized(),
    "resize, normalize to CHW float16": _resized(dtype=types.FLOAT16),
    "resize, normalize to HWC float16": _resized(dtype=types.FLOAT16, output_layout="HWC"),
    "Lanczos resize to HWC uint8": partial(_smaller, interp_type=types.INTERP_LANCZOS3),
    "flip, normalize to CHW float32": partial(fn.crop_mirror_normalize, **_STATISTICS),
    "flip, normalize to HWC float32": partial(fn.crop_mirror_normalize, output_layout="HWC", **_STATISTICS),
    "flip, HWC uint8": fn.flip,
    "brightness, HWC uint8": partial(fn.brightness, brightness=1.2),
    "color_twist, HWC uint8": partial(fn.color_twist, hue=20, saturation=1.2),
    "rotate, HWC uint8": partial(fn.rotate, angle=5, keep_size=True, fill_value=0),
    "decode": partial(fn.decoders.image, device="mixed", decoder="triton"),
    "sum": partial(fn.reductions.sum, axes=(0, 1)),
    "blur": partial(fn.gaussian_blur, sigma=1.0),
    "equalize": fn.equalize,
}
_HUFFMAN = ("search", "finish", "decode")  # They are not bound by memory, and each changes what the next starts from.


class Launch(NamedTuple):
    name: str
    function: Any
    programs: int
    arguments: list[Any]


def noise(count: int, height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (count, height, width, 3), np.uint8)


def _as_jpeg(pixels: np.ndarray) -> np.ndarray:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=50)
    return np.frombuffer(file.getvalue(), np.uint8)


def launches(case: str, images: np.ndarray) -> list[Launch]:
    """Run one batch, and keep its launches with copies of what they were given."""
    found: list[Launch] = []

    def start(function: Any, programs: int, *arguments: Any, start: Any = gpu.start) -> None:
        if (name := function.fn.__name__) not in _HUFFMAN:
            copies = [given.clone() if isinstance(given, torch.Tensor) else given for given in arguments]
            found.append(Launch(name, function, programs, copies))
        start(function, programs, *arguments)

    with Pipeline(len(images), prefetch_queue_depth=1) as pipe:
        if case == "decode":
            source = fn.external_source([[_as_jpeg(images[0])] * len(images)])
        else:
            source = fn.external_source([images], layout="HWC").gpu()
        pipe.set_outputs(CASES[case](source))
    with mock.patch.object(gpu, "start", start):
        pipe.run()[0].as_cpu()
    pipe.close()
    names = [f"{case}: {number}. {launch.name}" for number, launch in enumerate(found, 1)]
    return [launch._replace(name=name if len(found) > 1 else case) for launch, name in zip(found, names)]


def _against_a_copy(case: str, images: np.ndarray) -> dict[str, Any]:
    results = {}
    for name, function, programs, arguments in launches(case, images):
        moved = sum(given.nbytes for given in arguments if isinstance(given, torch.Tensor))
        source = torch.randint(256, (moved // 32 * 16,), dtype=torch.uint8, device=PLACE)
        ours = device_seconds(partial(gpu.start, function, programs, *arguments))
        copy = device_seconds(partial(torch.empty_like(source).copy_, source))
        results[name] = {"bytes": moved, "seconds": ours, "of_a_copy": copy / ours, "on_target": copy / ours >= TARGET}
    return results


def measurements(scale: Scale) -> Measurements:
    images = noise(*scale.images)
    for case in CASES:
        yield case, partial(_against_a_copy, case, images)
