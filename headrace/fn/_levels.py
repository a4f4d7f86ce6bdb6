"""The checks and conversions that operators on the values of pixels share."""

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.pipeline.call import Call
from headrace.pipeline.primitives import convert_numbers
from headrace.pipeline.values import Value
from headrace.types import Array, DALIDataType


def full_range(dtype: DALIDataType) -> float:
    """The value of white."""
    if dtype is types.BOOL:
        raise ArgumentError("it works on numbers, not on bool")
    return 1.0 if dtype.is_float else float(np.iinfo(dtype.storage).max)


def channel_axis(data: Value, count: int) -> int:
    """That of images which must have so many channels."""
    if (axis := data.layout.find("C")) < 0:
        raise ArgumentError(f"the input's layout is {data.layout!r}, and must have C")
    counts = data.shapes[:, axis]
    require(counts == count, lambda i: f"the image has {counts[i]} channels, and must have {count}")
    return axis


def within(call: Call, name: str, least: float = 0, most: float = 1) -> Array:
    """An argument's number for each sample. By default it is a probability."""
    given = call.scalars(name)
    require((given >= least) & (given <= most), lambda i: f"{name}={given[i]:g} must be from {least} to {most}")
    return given


def as_elements(numbers: Array, dtype: DALIDataType) -> Array:
    """Values to write into a sample. Unlike results, DALI does not round these."""
    return convert_numbers(numbers if dtype.is_float else np.trunc(numbers), dtype)
