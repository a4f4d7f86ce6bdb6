"""Shows how often a pretrained model gives the class that it gives with the Pillow loader that it was tested with.

It needs timm, which downloads the weights from Hugging Face. Nothing is timed.
"""

import argparse
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageOps

from bench.support import ON_GPU, photos, private_cache, save
from headrace import Pipeline, fn, types

ROUNDINGS = {"torchvision's geometry": "torchvision", "DALI's geometry": "round"}
FILTERS = {"bilinear": types.INTERP_LINEAR, "bicubic": types.INTERP_CUBIC}
BATCH_SIZE = 8


def pillow_batches(groups: list[list[bytes]], config: dict[str, Any]) -> Iterator[torch.Tensor]:
    transform = timm.data.create_transform(**config)
    for files in groups:
        pictures = (ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB") for file in files)
        yield torch.stack(list(map(transform, pictures)))


def headrace_batches(groups: list[list[bytes]], config: dict[str, Any], rounding: str) -> Iterator[torch.Tensor]:
    side, interpolation = config["input_size"][1], FILTERS[config["interpolation"]]
    statistics = {name: 255 * np.array(config[name]) for name in ("mean", "std")}
    with Pipeline(BATCH_SIZE, 2, 0 if ON_GPU else None) as pipe:
        files = fn.external_source([[np.frombuffer(file, np.uint8) for file in files] for files in groups])
        images = fn.decoders.image(files, device="mixed" if ON_GPU else "cpu")
        shorter = int(side / config["crop_pct"])
        images = fn.resize(images, resize_shorter=shorter, interp_type=interpolation, rounding=rounding)
        pipe.set_outputs(fn.crop_mirror_normalize(images, crop=(side, side), rounding=rounding, **statistics))
    for _ in groups:
        yield torch.from_numpy(pipe.run()[0].as_cpu().as_array())


@torch.inference_mode()
def compare(model: torch.nn.Module, groups: list[list[bytes]]) -> dict[str, dict[str, float]]:
    """For each geometry, how many photos keep their class, and the mean difference of their pixels in 8-bit levels."""
    config = timm.data.resolve_model_data_config(model)
    levels, count = 255 * torch.tensor(config["std"])[:, None, None], sum(map(len, groups))
    results = {name: {"photos": count, "agreeing": 0, "levels": 0.0} for name in ROUNDINGS}
    loaders = [headrace_batches(groups, config, rounding) for rounding in ROUNDINGS.values()]
    for wanted, *batches in zip(pillow_batches(groups, config), *loaders):
        classes, *others = (model(batch.cuda() if ON_GPU else batch).argmax(1) for batch in (wanted, *batches))
        for result, batch, own in zip(results.values(), batches, others):
            result["agreeing"] += int((own == classes).sum())
            result["levels"] += float(((batch - wanted).abs() * levels).mean()) * len(batch) / count
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="PHOTO_FOLDER")
    parser.add_argument("--model", default="timm/resnet50.a1_in1k", help="one that takes a square centre crop")
    given = parser.parse_args()
    files = [data for _, data, _ in photos(given.folder)]
    model = timm.create_model(f"hf_hub:{given.model}", pretrained=True).eval().to("cuda" if ON_GPU else "cpu")
    with private_cache():
        results = compare(model, [files[first : first + BATCH_SIZE] for first in range(0, len(files), BATCH_SIZE)])
    for name, result in results.items():
        agreement = f"{result['agreeing']} of {len(files)} ({result['agreeing'] / len(files):.1%})"
        print(f"{name:22}  top-1 agrees on {agreement}; pixels differ by {result['levels']:.2f} levels on average")
    save("accuracy", {"model": given.model, "results": results})


if __name__ == "__main__":
    main()
