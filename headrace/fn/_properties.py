"""What is known of a sample besides its elements."""

from typing import Literal, Unpack

import numpy as np

from headrace.errors import ArgumentError
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn.readers._shared import _keys
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import constant
from headrace.pipeline.sources import ReaderSource
from headrace.pipeline.values import Batch, Value

__all__ = ["get_property"]


@operator()
def get_property(data: DataNode, /, *, key: Literal["source_info", "layout"], **common: Unpack[Common]) -> Planner:
    """Text, as UTF-8 bytes: the `layout`, or as `source_info` the record's name, which `output_key` also gives.

    `source_info` needs the output of a reader, or of a decoder of that.

    >>> names = fn.get_property(jpegs, key="source_info")
    """
    if key == "layout":
        return lambda call, data: constant(np.array(list(data.layout.encode()), np.uint8), call.size)
    reader = data.operator
    while reader.kind in ("cpu", "gpu") or reader.kind.startswith("decoders."):
        reader = reader.inputs[0].operator
    if not isinstance(reader.source, ReaderSource):
        raise ArgumentError(f"source_info needs the output of a reader or its decoder, not that of {reader.label}")

    def plan(call: Call, _: Value) -> Value:
        call.operator.varies = True
        dataset, places = call.selection.records[reader]
        return Batch.of(_keys(dataset, places.record))

    return plan
