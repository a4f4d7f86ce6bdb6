"""`headrace.show`: a batch as a contact sheet."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from PIL import Image, ImageDraw

from headrace.errors import ArgumentError
from headrace.pipeline.tensors import Tensor, TensorList
from headrace.types import Array

_GAP, _CAPTION = 4, 14
_BOX_COLOURS = ("#ff3b30", "#34c759", "#0a84ff", "#ffcc00", "#ff2dce", "#00d5e0")


def show(
    batch: Any,
    labels: Any = None,
    boxes: Any = None,
    *,
    path: str | os.PathLike[str] | None = None,
    names: Sequence[str] | Mapping[int, str] | None = None,
    box_format: Literal["ltrb", "xywh"] = "ltrb",
    limit: int = 24,
    columns: int = 6,
    size: int = 192,
) -> Image.Image:
    """A contact sheet of the first `limit` images, each fitted to `size` pixels. A notebook shows it; `path` saves it.

    `batch` is images, as CHW or HWC, or all the outputs of `run()` or of an iterator's step, among which it finds the
    labels and boxes too. Values that are not uint8 are stretched to the full range. `names` gives each label's text.
    Boxes are rows of four numbers, in pixels, or as fractions of the image if none is over 1.
    """
    if min(limit, columns, size) < 1 or box_format not in ("ltrb", "xywh"):
        raise ArgumentError("limit, columns and size must be at least 1, and box_format 'ltrb' or 'xywh'")
    outputs = _outputs(batch)
    samples = [_samples(output, limit) for output in outputs]
    found = next((place for place, own in enumerate(samples) if own and own[0].ndim > 1 and not _are_boxes(own)), None)
    if found is None:
        shapes = ", ".join(str(own[0].shape) if own else "none" for own in samples)
        raise ArgumentError(f"there are no images to show among samples of shape {shapes}; are they still encoded?")
    layout = outputs[found].layout().removeprefix("N") if isinstance(outputs[found], TensorList | Tensor) else ""
    images = _as_bytes([_as_hwc(image, layout) for image in samples.pop(found)])
    boxes = next(filter(_are_boxes, samples), None) if boxes is None else _samples(boxes, limit)
    tags = (own for own in samples if own and (own[0].ndim < 2 or own[0].shape[1:] == (1,)) and own[0].size < 10_000)
    labels = next(tags, None) if labels is None else _samples(labels, limit)
    for name, given in (("labels", labels), ("boxes", boxes)):
        if given is not None and len(given) != len(images):
            raise ArgumentError(f"there are {len(given)} {name} for {len(images)} images")
    columns, pitch = min(columns, len(images)), (size + _GAP, size + _GAP + _CAPTION * (labels is not None))
    sheet = Image.new("RGB", (columns * pitch[0] + _GAP, math.ceil(len(images) / columns) * pitch[1] + _GAP), "white")
    for index, image in enumerate(images):
        texts = _texts(labels[index], names) if labels is not None else []
        corners = _corners(boxes[index], box_format, image.shape) if boxes is not None else np.empty((0, 4))
        tile = _tile(image, size, corners, texts, labels is not None)
        sheet.paste(tile, (_GAP + index % columns * pitch[0], _GAP + index // columns * pitch[1]))
    if path is not None:
        sheet.save(path)
    return sheet


def _outputs(batch: Any) -> list[Any]:
    if isinstance(batch, list) and batch and isinstance(batch[0], Mapping):
        batch = batch[0]
    if isinstance(batch, Mapping):
        return list(batch.values())
    is_several = isinstance(batch, tuple) or (isinstance(batch, list) and batch and isinstance(batch[0], TensorList))
    return list(batch) if is_several else [batch]


def _samples(batch: Any, limit: int) -> list[Array]:
    batch = np.asarray(batch) if isinstance(batch, Tensor) else batch
    samples = (batch[index] for index in range(min(len(batch), limit)))
    return [np.asarray(_on_host(sample)) for sample in samples]


def _on_host(sample: Any) -> Any:
    """From torch or Paddle. NumPy has no bfloat16."""
    if not hasattr(sample, "detach"):
        return sample
    sample = sample.detach().cpu()
    return (sample.float() if "bfloat16" in str(sample.dtype) else sample).numpy()


def _are_boxes(samples: list[Array]) -> bool:
    return bool(samples) and all(sample.shape[1:] == (4,) and sample.dtype != np.uint8 for sample in samples)


def _as_hwc(image: Array, layout: str) -> Array:
    """With three channels. A sequence or a volume shows its first frame."""
    if not {"H", "W"} <= set(layout):
        is_planar = image.ndim > 2 and image.shape[-3] <= 4 < image.shape[-1]
        layout = "HW" if image.ndim == 2 else "." * (image.ndim - 3) + ("CHW" if is_planar else "HWC")
    if not image.size:
        return np.zeros((1, 1, 3), image.dtype)
    image = image[tuple(slice(None) if axis in "HWC" else 0 for axis in layout)]
    layout = "".join(axis for axis in layout if axis in "HWC")
    image = np.atleast_3d(image.transpose([layout.index(axis) for axis in "HWC" if axis in layout]))
    return image[..., [0, 1, 2] if image.shape[2] > 2 else [0, 0, 0]]


def _as_bytes(images: list[Array]) -> list[Array]:
    """Each channel is stretched over the whole batch, which undoes a normalisation by channel."""
    if images[0].dtype == np.uint8:
        return images
    values = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    low = np.min([v.min(axis=(0, 1)) for v in values], axis=0)
    high = np.max([v.max(axis=(0, 1)) for v in values], axis=0)
    if low.min() >= 0:  # It was not normalised, so its colours keep their balance.
        top = high.max()
        low, high = np.float32(0), np.float32(255 if 64 < top <= 255 else max(top, 1))
    return [
        ((image - low) * (255 / np.maximum(high - low, 1e-6))).round().clip(0, 255).astype(np.uint8) for image in values
    ]


def _texts(label: Array, names: Sequence[str] | Mapping[int, str] | None) -> list[str]:
    known = dict(names if isinstance(names, Mapping) else enumerate([] if names is None else names))
    values = label.ravel()[:100].tolist()
    return [str(known.get(value, f"{value:.3g}" if isinstance(value, float) else value)) for value in values]


def _corners(boxes: Array, box_format: str, shape: tuple[int, ...]) -> Array:
    """As fractions of the image."""
    if boxes.size and boxes.shape[-1] != 4:
        raise ArgumentError(f"boxes must be rows of four numbers, not of shape {boxes.shape}")
    corners = np.nan_to_num(boxes.reshape(-1, 4).astype(np.float64))
    if corners.max(initial=0) > 1.001:
        corners /= [shape[1], shape[0]] * 2
    if box_format == "xywh":
        corners[:, 2:] += corners[:, :2]
    return corners.clip(0, 1)


def _tile(image: Array, size: int, corners: Array, texts: list[str], captioned: bool) -> Image.Image:
    scale = size / max(image.shape[:2])
    width, height = (max(round(extent * scale), 1) for extent in image.shape[1::-1])
    tile = Image.new("RGB", (size, size + _CAPTION * captioned), "white")
    method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BILINEAR
    tile.paste(Image.fromarray(image).resize((width, height), method))
    draw, by_box = ImageDraw.Draw(tile), len(texts) == len(corners)
    for index, (left, top, right, bottom) in enumerate((corners * ([width - 1, height - 1] * 2)).tolist()):
        if right > left and bottom > top:  # Others are padding.
            colour = _BOX_COLOURS[index % len(_BOX_COLOURS)]
            draw.rectangle((left, top, right, bottom), outline=colour, width=2)
            draw.text((left + 3, top + 2), texts[index] if by_box else "", colour, stroke_width=1, stroke_fill="black")
    draw.text((0, height + 1), " ".join(texts), "black")
    return tile
