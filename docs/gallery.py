"""Runs the example in each operator's docstring, and draws what it does to a picture."""

import contextlib
import io
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from bench import examples, formats
from headrace import Pipeline, fn, show, tfrecord, types
from headrace.demo import drawn_pictures
from headrace.readers.caffe import write_encoded
from headrace.types import Array

_SIDE, _COLUMNS, _MARGIN, _CAPTION = 160, 5, 8, 18


def _lettered(data: bytes, word: str) -> bytes:
    """Letters show a flip, a warp or a blur that a landscape would hide."""
    picture = Image.open(io.BytesIO(data)).resize((_SIDE, 120))
    ImageDraw.Draw(picture).text((80, 78), word, "white", anchor="mm", font_size=30)
    picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return file.getvalue()


def write_data(folder: Path) -> Path:
    """Two pictures in `lmdb`, and the first in each other format that the examples read."""
    _, (_, first, _), (_, second, _) = drawn_pictures(3)
    first, second = _lettered(first, "headrace"), _lettered(second, "other")
    write_encoded(folder / "lmdb", [("first", first, 0), ("second", second, 1)])
    (folder / "cats").mkdir()
    (folder / "cats" / "cat.jpg").write_bytes(first)
    np.save(folder / "rows.npy", np.eye(4))
    formats.write_tar(folder / "train.tar", [("cat.jpg", first), ("cat.cls", b"0")])
    formats.write_tfrecord(folder / "train.tfrecord", [formats.example({"image/encoded": first})])
    formats.write_record_io(folder / "train.rec", [(first, 0)])
    formats.write_lmdb(folder / "caffe2_lmdb", [formats.tensor_protos([first, 0])])
    formats.write_coco(folder / "train.json", ["cats/cat.jpg"])
    return folder


def run_example(function: Any, folder: Path) -> list[Array]:
    """The example's first result, for each time that the first picture is in the batch. It may write in `folder`."""
    with contextlib.chdir(folder), contextlib.closing(Pipeline(batch_size=12, num_threads=1, seed=1)) as pipe:
        with pipe:
            jpegs, labels = fn.readers.caffe(path=folder / "lmdb")
            names = {"fn": fn, "types": types, "tfrecord": tfrecord, "folder": folder, "database": folder / "lmdb"}
            images = fn.decoders.image(jpegs)
            pipe.set_outputs(*examples.results(function, jpegs=jpegs, labels=labels, images=images, **names))
        batch = pipe.run()[0].as_cpu()
        return [batch.at(place) for place in range(0, len(batch), 2)]


def _most_changed(results: list[Array], before: Array) -> Array | None:
    """A random operator may leave some samples alone. None if it changes no picture."""
    if results[0].ndim != 3 or sorted(results[0].shape)[1] < 16:
        return None
    if results[0].shape[0] == 3 and results[0].shape[1:] == before.shape[:2]:
        results = [result.transpose(1, 2, 0) for result in results]
    if results[0].shape != before.shape:
        return results[0]
    after = max(results, key=lambda result: np.abs(result - before.astype(np.float32)).sum())
    return None if np.array_equal(after, before) else after


def sheet(functions: Iterable[Any], folder: Path) -> Image.Image | None:
    """The input, then the result of each example that changes it."""
    before = run_example(fn.decoders.image, folder)[0]
    results = {function.kind: _most_changed(run_example(function, folder), before) for function in functions}
    tiles = {"input": before} | {name: after for name, after in results.items() if after is not None}
    if len(tiles) == 1:
        return None
    across, down = _SIDE + _MARGIN, _SIDE + _MARGIN + _CAPTION
    page = Image.new("RGB", (across * min(len(tiles), _COLUMNS), down * -(-len(tiles) // _COLUMNS)), "white")
    for place, (name, pixels) in enumerate(tiles.items()):
        left, top = place % _COLUMNS * across, place // _COLUMNS * down
        page.paste(show([pixels], size=min(max(pixels.shape), _SIDE)), (left, top + _CAPTION))
        ImageDraw.Draw(page).text((left + 4, top + 4), name.removeprefix("decoders."), "black", font_size=12)
    return page
