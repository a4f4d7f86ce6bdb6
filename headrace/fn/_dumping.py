"""Operators for debugging."""

import os
from pathlib import Path
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Value
from headrace.readers.samples import bounds_of
from headrace.types import Array

__all__ = ["dump_image"]

_WORDS = np.array([*(b"%d " % level for level in range(256)), b"\n"])  # NumPy pads them with zeros.
_FILE_COST = 2**16  # as bytes copied


@operator()
def dump_image(
    images: DataNode, /, *, suffix: str = "", input_layout: str = "HWC", **common: Unpack[Common]
) -> Planner:
    """Pass on uint8 images with one channel or three, and write each to `INDEX-SUFFIX-0.ppm` in the working folder.

    The files are plain-text PPM or PGM. Each batch overwrites them as it is prefetched.

    >>> images = fn.dump_image(images, suffix="decoded")
    """
    if input_layout != "HWC" or "/" in suffix or "\0" in suffix:
        raise ArgumentError("input_layout must be 'HWC', and suffix must be part of a file's name")
    folder = Path.cwd()  # Batches are prefetched, so a later change of folder would split them.

    def plan(call: Call, data: Value) -> Value:
        if data.dtype is not types.UINT8 or data.rank != 3 or data.layout not in ("", "HWC"):
            raise ArgumentError(
                f"the input must be uint8 HWC, not {data.dtype.label} {data.layout!r} of {data.rank} axes"
            )
        counts = data.shapes[:, 2]
        require((counts == 1) | (counts == 3), lambda i: f"the image has {counts[i]} channels, not 1 or 3")
        samples = call.on_host(data).samples

        def write(first: int, last: int) -> None:
            for index in range(first, last):
                _write(f"{folder}/{index}-{suffix}-0.ppm", samples[index])

        call.outside(lambda: call.share(write, bounds_of(data.shapes.prod(axis=1) * 32 + _FILE_COST)) or [])
        return data

    return plan


def _write(path: str, image: Array) -> None:
    height, width, channels = image.shape
    rows = np.full((height, width * channels + 1), 256)
    rows[:, :-1] = image.reshape(height, width * channels)
    text = _WORDS.take(rows).tobytes().translate(None, b"\0")
    # Emptying a file first would make some file systems write it to the disk as it closes.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.write(b"P%d\n%d %d\n255\n%b" % (2 + (channels == 3), width, height, text))
        file.truncate()
