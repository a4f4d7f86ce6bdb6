"""Reading files by name."""

import os
from dataclasses import replace
from itertools import pairwise
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, SampleError
from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value
from headrace.readers.files import FileDataset
from headrace.readers.samples import bounds_of

__all__ = ["read"]


@operator(devices=("cpu",))
def read(filepaths: DataNode, /, **arguments: Unpack[Common]) -> Planner:
    """Read the bytes of files. Each sample is the bytes of a path, which may be padded with zeros.

    >>> jpegs = fn.io.file.read(np.frombuffer(bytes(folder / "cats" / "cat.jpg"), np.uint8))
    """

    def plan(call: Call, paths: Value) -> Value:
        if paths.dtype is not types.UINT8 or paths.rank != 1:
            raise ArgumentError("each path must be a flat uint8 array, such as np.frombuffer(path.encode(), np.uint8)")
        call.operator.varies = True
        text, bounds = call.on_host(paths).packed().data.tobytes(), bounds_of(paths.shapes[:, 0]).tolist()
        names = [os.fsdecode(text[start:end].partition(b"\0")[0]) for start, end in pairwise(bounds)]
        samples = np.arange(call.size)
        try:
            with call.ledger.working("read"):
                contents, _ = FileDataset(".", names, samples, call.allocate).read(samples)
        except SampleError as error:
            raise SampleError(error.sample, f"{error}: {names[error.sample]!r}") from None
        return replace(Batch.of(contents), exclusive=True)

    return plan
