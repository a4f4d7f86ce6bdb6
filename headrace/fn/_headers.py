"""What a picture's header says."""

from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value
from headrace.readers.pictures import AS_STORED, Headers
from headrace.readers.samples import Samples
from headrace.types import DALIDataType, DALIImageType

__all__ = ["peek_image_shape"]
CHANNELS = {types.RGB: 3, types.BGR: 3, types.YCbCr: 3, types.GRAY: 1, types.ANY_DATA: AS_STORED}


def encoded_files(call: Call, data: Value) -> Samples:
    if data.rank != 1 or data.dtype is not types.UINT8:
        shape = tuple(data.shapes[0].tolist())
        raise ArgumentError(f"the input must be the bytes of files, as flat uint8, not {data.dtype.label} {shape}")
    return call.on_host(data).samples


@operator(devices=("cpu",))
def peek_image_shape(
    encoded: DataNode,
    /,
    *,
    adjust_orientation: bool = True,
    dtype: DALIDataType = types.INT64,
    image_type: DALIImageType = types.RGB,
    **common: Unpack[Common],
) -> Planner:
    """The height, width and channels that decoding to `image_type` would give, from the header alone.

    >>> shapes = fn.peek_image_shape(jpegs)
    """
    if dtype in (types.BOOL, types.BFLOAT16):
        raise ArgumentError(f"dtype={dtype.name} cannot hold a shape")

    def plan(call: Call, data: Value) -> Value:
        if data.layout == "HWC":  # a raw picture
            shapes = data.shapes.copy()
            shapes[:, 2] = CHANNELS[image_type] or shapes[:, 2]
        else:
            shapes = Headers(encoded_files(call, data), CHANNELS[image_type], adjust_orientation).shapes
        with np.errstate(over="ignore"):
            result = shapes.astype(dtype.storage)
        require(result == shapes, lambda i: f"the shape {tuple(shapes[i].tolist())} does not fit {dtype.label}")
        return Batch.stacked(result)

    return plan
