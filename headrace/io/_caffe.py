"""`CaffeDataIter`."""

import io
import math
import os
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from headrace import fn, types
from headrace.errors import ArgumentError, DataError, SampleError, require
from headrace.fn._declaration import Definition, Planner, Random, operator
from headrace.fn.readers._shared import reader_definition
from headrace.io._iterator import DataIter
from headrace.pipeline import DataNode, Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.call import Call
from headrace.pipeline.primitives import view
from headrace.pipeline.values import Batch, Value
from headrace.pipeline.window import Window
from headrace.readers import prototxt as layers
from headrace.readers.caffe import CaffeDataset
from headrace.readers.decoding import Pictures
from headrace.readers.pixel_limit import instead_of_pillows


class CaffeDataIter(DataIter):
    """The batches of Caffe's Data layer, as (B, C, H, W) or `flat`, in key order and round and round.

    `prototxt` is the text of a layer or of a network, or a path to that. Of several Data layers it takes the first, or
    the first in `phase`. An epoch is `num_examples // batch_size` batches, and `reset` neither rewinds nor skips any.
    `seed` fixes the crops and mirroring. As in MXNet, unknown arguments are ignored.

    Caffe's pixels follow the JPEG library that it was built with. `decoder=None` gives libjpeg-turbo's, and is faster.
    """

    def __init__(
        self,
        *,
        prototxt: str | os.PathLike[str],
        flat: bool = False,
        num_examples: int = 10000,
        dtype: Any = "float32",
        phase: str | None = None,
        seed: int | None = None,
        decoder: Any = "libjpeg9",
        data_name: str = "data",
        label_name: str = "softmax_label",
        **_: Any,
    ) -> None:
        if dtype not in ("float32", "float64", np.float32, np.float64):
            raise ArgumentError(f"dtype={dtype!r} is not 'float32' or 'float64'")
        layer, kind = layers.parse(_text(prototxt), phase), types.to_dali_type(np.dtype(dtype))
        dataset = CaffeDataset([layer.source])
        is_encoded, (channels, *size) = _first_picture(dataset, layer)
        images, labels = _read(dataset=dataset)
        if is_encoded:  # OpenCV applies EXIF orientation only when it is told the channels.
            colour = types.GRAY if channels == 1 else types.BGR
            upright = bool(layer.channels)
            images = fn.decoders.image(images, output_type=colour, adjust_orientation=upright, decoder=decoder)
        shape = (channels, layer.crop_size or size[0], layer.crop_size or size[1])
        images = fn.cast(fn.transpose(images, perm=[2, 0, 1]), dtype=kind)
        if layer.mean is not None:
            if len(layer.mean) not in (1, channels):
                raise ArgumentError(f"the mean has {len(layer.mean)} channels, and the pictures have {channels}")
            images -= types.Constant(layer.mean, kind)
        images = _crop(images * types.Constant(layer.scale, kind), layer=layer, shape=shape)
        pipe = Pipeline(layer.batch_size, seed=seed)
        mirrored = fn.flip(images, horizontal=fn.random.coin_flip()) if layer.mirror else images
        pipe.set_outputs(mirrored, fn.cast(_label(labels), dtype=kind))
        pipe.build()
        batches = checked("num_examples", num_examples, int) // layer.batch_size
        shown = (math.prod(shape),) if flat else shape
        super().__init__(pipe, batches, shown, kind.storage.type, data_name, label_name)


def _text(prototxt: str | os.PathLike[str]) -> str:
    if isinstance(prototxt, str) and "{" in prototxt:
        return prototxt
    try:
        return Path(prototxt).read_text("utf-8", errors="replace")  # Only a comment may be in another encoding.
    except OSError as error:
        raise ArgumentError(f"prototxt is not a layer's text, nor a file that can be read: {error}") from None


def _first_picture(dataset: CaffeDataset, layer: layers.DataLayer) -> tuple[bool, tuple[int, ...]]:
    """Whether it is encoded, and its shape as CHW. As in Caffe, this sets the shape of every batch."""
    try:
        first, _ = dataset.read(np.arange(1))
        if first.layout:
            return False, tuple(first.shapes[0].tolist())
        size = Pictures(first, 3, upright=bool(layer.channels)).shapes[0, :2].tolist()
    except SampleError as error:
        raise DataError(f"{error}, in {dataset.describe(0)}") from error
    with instead_of_pillows():
        is_grey = Image.getmodebase(mode := Image.open(io.BytesIO(first[0].data)).mode) == "L" and mode != "P"
    return True, (layer.channels or (1 if is_grey else 3), *size)


@operator(devices=("cpu",), label="CaffeDataIter")
def _read(*, dataset: Any, **arguments: Unpack[Random]) -> Definition:
    return reader_definition(lambda: dataset, arguments, 2)


@operator(devices=("cpu",), label="CaffeDataIter")
def _crop(images: DataNode, /, *, layer: Any, shape: Any, **_: Unpack[Random]) -> Planner:
    def plan(call: Call, data: Value) -> Value:
        slack = data.shapes - shape
        require(
            (slack == 0) | ((slack > 0) & (np.array([0, layer.crop_size, layer.crop_size]) > 0)),
            lambda i: f"a picture of shape {tuple(data.shapes[i].tolist())} cannot give one of {shape}",
            DataError,
        )
        start = (call.uniform(3).reshape(-1, 3) * (slack + 1)).astype(np.int64) if layer.is_training else slack // 2
        return view(data, Window.box(data.shapes - slack, start))

    return plan


@operator(devices=("cpu",), label="CaffeDataIter")
def _label(labels: DataNode, /, **_: Unpack[Random]) -> Planner:
    """A record with none has the label 0."""
    return lambda call, labels: Batch.stacked(labels.data[labels.offsets])
