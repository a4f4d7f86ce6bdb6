"""The recipes as graphs, for headrace and DALI, and the data that they read.

With `fixed`, a recipe's random choices are pinned, so that the loaders' outputs can be compared.
"""

import contextlib
import importlib
import io
import json
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from bench.cases.boxes import SSD_WINDOW, ssd300_anchors
from bench.formats import tensor_protos, write_lmdb
from bench.support import ON_GPU, Pictures, database_of, distinct

# Each with its batch size.
RECIPES = {
    "notebook": 128,
    "train": 128,
    "validation": 128,
    "randaugment": 128,
    "multi-crop": 32,
    "ssd": 64,
    "cifar": 512,
}
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
VIEWS = [(224, (0.4, 1.0))] * 2 + [(96, (0.05, 0.4))] * 6  # each a size and a range of areas
CLASSES, BOX_STDS = 1000, (0.1, 0.1, 0.2, 0.2)
FIXED_COLOUR = {"brightness": 0.9, "saturation": 1.2}  # The libraries define contrast and hue in different ways.


@dataclass(frozen=True)
class Job:
    database: str
    recipe: str
    batch_size: int
    threads: int
    fixed: bool = False
    decoder: str | None = None  # headrace's, on a GPU
    extra: Callable[[Any, Any], Any] | None = None  # `extra(fn, images)` goes between the crop and the normalisation
    mix_in_torch: bool = False  # MixUp is left out of the graph, and done on each batch

    @property
    def alpha(self) -> float:
        """MixUp's. A huge one pins the weights at a half."""
        return 1e7 if self.fixed else 0.2

    @property
    def decoding(self) -> dict[str, str]:
        return (
            {"device": "mixed", "decoder": self.decoder} if self.decoder else {"device": "mixed" if ON_GPU else "cpu"}
        )


def _mirror(fn: Any, job: Job) -> Any:
    return 1 if job.fixed else fn.random.coin_flip()


def _twisted(fn: Any, job: Job, images: Any, **reaches: float) -> Any:
    if job.fixed:
        return fn.color_twist(images, **FIXED_COLOUR)
    factors = {name: fn.random.uniform(range=(1 - reach, 1 + reach)) for name, reach in reaches.items()}
    return fn.color_twist(images, hue=fn.random.uniform(range=(-18.0, 18.0)), **factors)


def _placed(node: Any) -> Any:
    return node.gpu() if ON_GPU else node


def recipe(fn: Any, types: Any, job: Job, jpegs: Any) -> Any:
    """The pictures of "notebook", "train" or "validation"."""
    if job.recipe == "notebook":
        size = 299.0 if job.fixed else fn.random.uniform(range=(256, 480))
        x, y = (0.5 if job.fixed else fn.random.uniform(range=(0.0, 1.0)) for _ in "xy")
        images = fn.decoders.image(jpegs, **job.decoding)
        images = fn.resize(images, resize_shorter=size, interp_type=types.INTERP_LINEAR)
        arguments = {"crop": (227, 227), "crop_pos_x": x, "crop_pos_y": y, "mean": [128.0] * 3, "std": [1.0] * 3}
    elif job.recipe == "train":
        images = _random_crops(fn, job, jpegs)
        arguments = {"mirror": _mirror(fn, job), "mean": MEAN, "std": STD}
    else:
        images = fn.resize(fn.decoders.image(jpegs, **job.decoding), resize_shorter=256)
        arguments = {"crop": (224, 224), "mean": MEAN, "std": STD}
    if job.extra:
        window = {name: arguments.pop(name) for name in list(arguments) if name.startswith("crop")}
        images = job.extra(fn, fn.crop(images, **window))
    return fn.crop_mirror_normalize(images, dtype=types.FLOAT, **arguments)


def _random_crops(fn: Any, job: Job, jpegs: Any) -> Any:
    decode = fn.decoders.image if job.fixed else fn.decoders.image_random_crop
    return fn.resize(decode(jpegs, **job.decoding), size=(224, 224))


def _records(fn: Any, job: Job) -> Any:
    return fn.readers.caffe(path=job.database, random_shuffle=not job.fixed, name="Reader")


def _classification(library: Any, job: Job) -> tuple[Any, ...]:
    jpegs, labels = _records(library.fn, job)
    return recipe(library.fn, library.types, job, jpegs), labels


def _randaugment(library: Any, job: Job) -> tuple[Any, ...]:
    fn, scheme = library.fn, library.auto_aug.rand_augment
    jpegs, labels = _records(fn, job)
    images = _random_crops(fn, job, jpegs)
    if not job.fixed:
        images = scheme.rand_augment(images, n=2, m=9, max_translate_abs=100)
    images = fn.crop_mirror_normalize(images, mirror=_mirror(fn, job), mean=MEAN, std=STD)
    if job.mix_in_torch:
        return images, labels
    if library.__name__ == "headrace":
        return tuple(fn.mixup(images, labels, num_classes=CLASSES, alpha=job.alpha))
    share, before = fn.random.beta(alpha=job.alpha, beta=job.alpha), np.roll(range(job.batch_size), 1).tolist()
    own = images, fn.one_hot(labels, num_classes=CLASSES)
    return tuple([one + share * (fn.permute_batch(one, indices=before) - one) for one in own])


def _view(fn: Any, job: Job, images: Any, size: int, area: tuple[float, float]) -> Any:
    if job.fixed:
        images = fn.gaussian_blur(_twisted(fn, job, fn.resize(images, size=(size, size))), sigma=1.0)
    else:
        images = fn.random_resized_crop(images, size=size, random_area=area)
        if fn.random.coin_flip(probability=0.8):
            images = _twisted(fn, job, images, brightness=0.4, contrast=0.4, saturation=0.2)
        if fn.random.coin_flip(probability=0.2):
            images = fn.saturation(images, saturation=0.0)
        if fn.random.coin_flip():
            images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2.0)))
    return fn.crop_mirror_normalize(images, mirror=_mirror(fn, job), mean=MEAN, std=STD)


def _multi_crop(library: Any, job: Job) -> tuple[Any, ...]:
    images = library.fn.decoders.image(_records(library.fn, job)[0], **job.decoding)
    return tuple([_view(library.fn, job, images, size, area) for size, area in VIEWS])


def _ssd(library: Any, job: Job) -> tuple[Any, ...]:
    fn, files = library.fn, {"file_root": job.database, "annotations_file": f"{job.database}/annotations.json"}
    jpegs, boxes, labels = fn.readers.coco(**files, ltrb=True, ratio=True, random_shuffle=not job.fixed, name="Reader")
    window = {"scaling": [1.0, 1.0]} if job.fixed else SSD_WINDOW
    start, shape, boxes, labels = fn.random_bbox_crop(boxes, labels, num_attempts=50, bbox_layout="xyXY", **window)
    images = fn.resize(fn.decoders.image_slice(jpegs, start, shape, **job.decoding), size=(300, 300))
    images, mirror = _twisted(fn, job, images, brightness=0.125, contrast=0.5, saturation=0.5), _mirror(fn, job)
    boxes = _placed(fn.bb_flip(boxes, horizontal=mirror, ltrb=True))
    targets = fn.box_encoder(boxes, _placed(labels), anchors=ssd300_anchors(), offset=True, stds=BOX_STDS)
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD), *targets


def _cifar(library: Any, job: Job) -> tuple[Any, ...]:
    fn = library.fn
    images, labels = fn.readers.caffe2(path=job.database, random_shuffle=not job.fixed, name="Reader")
    images = fn.paste(_placed(fn.reshape(images, shape=(32, 32, 3), layout="HWC")), ratio=1.25, fill_value=0)
    x, y = (0.25 if job.fixed else fn.random.uniform(range=(0.0, 1.0)) for _ in "xy")
    window = {"crop": (32, 32), "crop_pos_x": x, "crop_pos_y": y}
    return fn.crop_mirror_normalize(images, **window, mirror=_mirror(fn, job), mean=MEAN, std=STD), labels


_GRAPHS = {"randaugment": _randaugment, "multi-crop": _multi_crop, "ssd": _ssd, "cifar": _cifar}


def defined(package: str, graph: Callable[[], Any], batch_size: int, threads: int, conditionals: bool) -> Any:
    library = importlib.import_module(package)
    for scheme in ("auto_augment", "rand_augment", "trivial_augment") if conditionals else ():
        importlib.import_module(f"{package}.auto_aug.{scheme}")  # DALI would try to convert an import in the graph.
    define = library.pipeline_def(graph, enable_conditionals=conditionals)
    with warnings.catch_warnings(record=True):  # DALI's schemes call operators that it has deprecated.
        return define(batch_size=batch_size, num_threads=threads, device_id=0 if ON_GPU else None)


def pipeline(package: str, job: Job) -> Any:
    library, outputs = importlib.import_module(package), _GRAPHS.get(job.recipe, _classification)

    def graph() -> Any:
        return outputs(library, job)

    return defined(package, graph, job.batch_size, job.threads, job.recipe in ("randaugment", "multi-crop"))


def _write_coco(folder: Path, pictures: Pictures, records: int) -> None:
    """Each picture has 1 to 13 boxes: 7 on average, as in COCO."""
    random, images, objects = np.random.default_rng(0), [], []
    for number, (_, data, _) in enumerate(islice(cycle(pictures), records)):
        (folder / f"{number}.jpg").write_bytes(distinct(data, number))
        width, height = size = Image.open(io.BytesIO(data)).size
        images.append({"id": number, "file_name": f"{number}.jpg", "width": width, "height": height})
        for sides in random.uniform(0.08, 0.7, (1 + number % 13, 2)):
            box = (np.array([random.uniform(0, 1 - sides), sides]) * size).ravel().tolist()
            objects.append({"image_id": number, "category_id": 1 + len(objects) % 80, "bbox": box})
    content = {"images": images, "annotations": objects, "categories": [{"id": 1 + one} for one in range(80)]}
    (folder / "annotations.json").write_text(json.dumps(content))


def _write_raw(folder: Path, pictures: Pictures, records: int) -> None:
    """As a Caffe2 LMDB, and for torchvision, which keeps CIFAR in memory, as arrays."""
    small = [np.asarray(Image.open(io.BytesIO(data)).convert("RGB").resize((32, 32))) for _, data, _ in pictures]
    labels, order = np.int32([label for _, _, label in pictures]), np.arange(records) % len(pictures)
    write_lmdb(folder, islice(cycle(map(tensor_protos, zip(small, labels.tolist()))), records))
    np.savez(folder / "arrays.npz", images=np.stack(small)[order], labels=labels[order])


@contextlib.contextmanager
def data_for(name: str, pictures: Pictures, records: int) -> Iterator[str]:
    """A temporary data set of so many records, in the form that a recipe reads."""
    write = {"ssd": _write_coco, "cifar": _write_raw}.get(name)
    with tempfile.TemporaryDirectory() if write else database_of(pictures, records) as path:
        if write:
            write(Path(path), pictures, records)
        yield path
