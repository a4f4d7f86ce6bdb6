"""Random windows as numbers, for an image and its mask to share."""

from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import require
from headrace.fn._declaration import Definition, operator
from headrace.fn._windows import RandomCropArguments, random_window
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value

__all__ = ["random_crop_generator"]


@operator(devices=("cpu",))
def random_crop_generator(shape: DataNode, /, **arguments: Unpack[RandomCropArguments]) -> Definition:
    """The int32 corner and size, both (y, x), of a window as `random_resized_crop` draws it. `shape` is HW or HWC.

    >>> anchor, size = fn.random_crop_generator(fn.peek_image_shape(jpegs), random_area=(0.2, 1.0))
    """

    def plan(call: Call, shape: Value) -> list[Batch]:
        sizes = call.numbers(shape, "the shape", (2, 3))[:, :2]
        require(sizes % 1 == 0, lambda i: f"the shape {sizes[i].tolist()} is not of whole numbers")
        check_size(sizes)
        window = random_window(call, Value(np.ascontiguousarray(sizes, np.int64), types.UINT8, "HW", False))
        return [Batch.stacked(rows.astype(np.int32)) for rows in (window.start, window.shapes)]

    return Definition(plan, 2)
