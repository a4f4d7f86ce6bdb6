"""Operators that change the element type, or the device."""

from typing import Unpack

from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert
from headrace.types import DALIDataType

__all__ = ["cast", "cast_like", "copy"]


@operator()
def cast(data: DataNode, /, *, dtype: DALIDataType, **common: Unpack[Common]) -> Planner:
    """Convert to `dtype`. Halves round away from zero, and integers saturate.

    >>> labels = fn.cast(labels, dtype=types.INT64)
    """
    return lambda call, data: convert(data, dtype)


@operator()
def cast_like(data: DataNode, like: DataNode, /, **common: Unpack[Common]) -> Planner:
    """`cast` to the type of the second input, whose elements are not computed.

    >>> darker = fn.cast_like(images * 0.5, images)
    """
    return lambda call, data, like: convert(data, like.dtype)


@operator()
def copy(data: DataNode, /, **common: Unpack[Common]) -> Planner:
    """The same elements, on `device`. It costs nothing more, since no two outputs ever share memory.

    >>> twin = fn.copy(images)
    """
    return lambda call, data: data
