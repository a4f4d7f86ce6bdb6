"""Works out stages on a few numbers for each sample at once, which costs a tenth of planning a phase for them."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from headrace.kernels import routines
from headrace.kernels.expression import load, stored, tensor
from headrace.kernels.native import compile_loop
from headrace.kernels.program import in_memory, packed, unpacked
from headrace.kernels.stage import Stage
from headrace.pipeline.values import Batch, Parameter, Staged, Value, Viewed
from headrace.pipeline.window import dense_strides
from headrace.types import Array, DALIDataType, to_dali_type

FEW = 64


def at_hand(value: Value) -> Batch | None:
    """A value's elements, if they are few, on the host, and follow from others there by stages alone."""
    if (known := value.result or value) is not value or isinstance(known, Batch):
        return known if isinstance(known, Batch) and not known.on_gpu else None
    shape = value.shapes[0]
    if value.on_gpu or not 0 < shape.prod() <= FEW or np.count_nonzero(value.shapes != shape):
        return None
    if (rows := _worked_out(value, tuple(shape.tolist()))) is None:
        return None
    offsets = np.arange(0, rows.size, rows.size // len(rows))
    value.result = Batch(value.shapes, value.dtype, value.layout, False, rows.reshape(-1), offsets)
    value.result.maker = value.maker
    return value.result


def _worked_out(value: Value, shape: tuple[int, ...]) -> Array | None:
    if isinstance(value, Viewed):
        return _picked(value, shape)
    if not isinstance(value, Staged) or value.mixes:
        return None
    operands, dtypes = [], []
    for given in value.arguments.values():
        if isinstance(given, Parameter):
            axes = np.arange(given.values.shape[1] if given.axis is None else shape[given.axis])
            rows = given.values.take(axes, 1, mode="clip")
            rows = rows.reshape(len(rows), *(-1 if axis == given.axis else 1 for axis in range(len(shape))))
            operands.append(np.empty((len(rows), *shape), rows.dtype))
            operands[-1][:] = rows
        elif isinstance(given, Value) and (batch := at_hand(given)):
            operands.append(batch.data[batch.offsets[:, None] + np.arange(batch.shapes[0].prod())])
        else:
            return None
        dtypes.append(given.dtype if isinstance(given, Value) else to_dali_type(operands[-1].dtype))
    result = np.empty((len(value.shapes), *shape), value.dtype.storage)
    words = np.array([array.ctypes.data for array in (result, *operands)])
    _loop(value.stage, tuple(value.arguments), value.dtype, *dtypes)(words.ctypes.data, result.size)
    return result


def _picked(value: Viewed, shape: tuple[int, ...]) -> Array | None:
    if not (batch := at_hand(value.source)) or not batch.shapes.all():
        return None
    window, places = value.window, np.indices(shape).reshape(len(shape), 1, math.prod(shape))
    at, strides = batch.offsets[:, None] + np.zeros(places.shape[2], np.int64), dense_strides(batch.shapes)
    for own, axis in enumerate(window.axes):
        if axis >= 0:  # A window may leave its source.
            index = window.start[:, own, None] + window.step[:, own, None] * places[own]
            at += np.maximum(np.minimum(index, batch.shapes[:, axis, None] - 1), 0) * strides[:, axis, None]
    return batch.data[at]


@lru_cache(maxsize=1024)
def _loop(stage: Stage, names: tuple[str, ...], dtype: DALIDataType, *dtypes: DALIDataType) -> Any:
    def body(index: Any, out: Any, *sources: Any) -> list[tensor]:
        operands = (unpacked(load(source + index), of) for source, of in zip(sources, dtypes))
        return [stored(out + index, packed(stage(dict(zip(names, operands)))[0], dtype))]

    with routines.compiling:
        return compile_loop(body, [in_memory(of) for of in (dtype, *dtypes)]).ctypes
