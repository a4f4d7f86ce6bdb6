"""Operators for debugging."""

from pathlib import Path
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.evaluation import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Value

__all__ = ["dump_image"]

_WORDS = np.array([*(b"%d " % level for level in range(256)), b"\n"])  # NumPy pads them with zeros.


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
        for index, (height, width, channels) in enumerate(data.shapes.tolist()):
            rows = np.column_stack([samples[index].reshape(height, width * channels), np.full(height, 256, np.uint16)])
            with open(folder / f"{index}-{suffix}-0.ppm", "wb") as file:
                file.write(b"P%d\n%d %d\n255\n" % (2 + (channels == 3), width, height))
                file.write(_WORDS.take(rows).tobytes().translate(None, b"\0"))
        return data

    return plan
