"""`headrace demo`: photos to an LMDB, through a training pipeline, to a contact sheet."""

import colorsys
import io
import tempfile
import time
from collections.abc import Iterator
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from tqdm import tqdm

from headrace import Pipeline, fn, pipeline_def, show, types
from headrace.pipeline import DataNode
from headrace.pipeline.pipeline import scheduler_of
from headrace.plugin.pytorch import DALIClassificationIterator
from headrace.readers.caffe import write_encoded
from headrace.readers.listing import find_pictures

BATCH_SIZE = 128
MOST_PHOTOS = 2000
_MEAN = 128.0
Pictures = Iterator[tuple[str, bytes, int]]


def drawn_pictures(count: int = 64) -> Pictures:
    """Landscapes of about an ImageNet photo's size and weight, each with a name and a label."""
    for index in range(count):
        random = np.random.default_rng(index)
        width, height = (500, 375) if index % 4 else (375, 500)
        hue = random.random()

        def colour(shift: float, light: float, hue: float = hue) -> tuple[int, ...]:
            return tuple(int(255 * part) for part in colorsys.hls_to_rgb((hue + shift) % 1, light, 0.6))

        picture = Image.fromarray(
            np.linspace([colour(0, 0.55)] * width, [colour(0.12, 0.95)] * width, height, dtype="B")
        )
        draw = ImageDraw.Draw(picture)
        draw.circle((random.uniform(0.2, 0.8) * width, random.uniform(0.15, 0.4) * height), 40, colour(0.5, 0.85))
        for ridge in range(4):
            heights = (0.45 + 0.13 * ridge) * height + random.normal(0, 7, width // 10 + 2).cumsum()
            outline = [(10 * x, y) for x, y in enumerate(heights.tolist())]
            draw.polygon([(0, height), *outline, (width + 20, height)], colour(0.05 * ridge, 0.55 - 0.12 * ridge))
        grainy = np.asarray(picture.filter(ImageFilter.SMOOTH)) + random.normal(0, 7, (height, width, 1))
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(
            file := io.BytesIO(), "JPEG", quality=94, subsampling=0
        )
        yield f"drawn_{index}.jpg", file.getvalue(), index % 10


def folder_pictures(folder: Path) -> Pictures:
    """The first `MOST_PHOTOS` pictures under a folder, labelled by the folder that each is in."""
    paths = [folder / name for name in find_pictures(folder, MOST_PHOTOS)]
    labels = {parent: label for label, parent in enumerate(sorted({path.parent for path in paths}))}
    return ((str(path.relative_to(folder)), path.read_bytes(), labels[path.parent]) for path in paths)


@pipeline_def
def training_pipeline(database: str) -> tuple[DataNode, DataNode]:
    jpegs, labels = fn.readers.caffe(path=database, random_shuffle=True, name="Reader")
    images = fn.decoders.image(jpegs, device="mixed")
    images = fn.resize(images, resize_shorter=fn.random.uniform(range=(256, 480)), interp_type=types.INTERP_LINEAR)
    place = {axis: fn.random.uniform(range=(0.0, 1.0)) for axis in "xy"}
    images = fn.crop_mirror_normalize(images, crop=(227, 227), crop_pos_x=place["x"], crop_pos_y=place["y"], mean=_MEAN)
    return images, labels


def _device_name(pipe: Pipeline) -> str:
    device = scheduler_of(pipe).device
    if device and device.place.type == "cuda":
        return torch.cuda.get_device_name(device.place)
    return "Triton's interpreter" if device else f"CPU, {pipe.num_threads} threads"


def run(folder: Path | None, sheet: Path, batches: int) -> None:
    with tempfile.TemporaryDirectory() as database:
        write_encoded(
            database, tqdm(folder_pictures(folder) if folder else drawn_pictures(), "Packing", unit=" pictures")
        )
        pipe = training_pipeline(database, batch_size=BATCH_SIZE)
        try:
            loader = DALIClassificationIterator(pipe, reader_name="Reader")
            steps = chain.from_iterable(repeat(loader))
            print("Compiling kernels for the first batch; later runs find them cached.", flush=True)
            show(next(steps), path=sheet)
            for _ in islice(steps, 2 * pipe.prefetch_queue_depth):  # What was prefetched meanwhile must not count.
                pass
            start = time.perf_counter()
            with tqdm(desc="Loading", total=batches * BATCH_SIZE, unit=" images") as progress:
                for (step,) in islice(steps, batches):
                    images = step["data"]
                    progress.update(len(images))
            images.sum().item()  # On a GPU, this waits for the last batch.
            rate = batches * BATCH_SIZE / (time.perf_counter() - start)
            print(f"Device: {_device_name(pipe)}\nSpeed: {rate:,.0f} images per second\nContact sheet: {sheet}")
        finally:
            pipe.close()
