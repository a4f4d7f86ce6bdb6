"""Operators that change the element type."""

from typing import Unpack

from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert
from headrace.types import DALIDataType

__all__ = ["cast"]


@operator()
def cast(data: DataNode, /, *, dtype: DALIDataType, **common: Unpack[Common]) -> Planner:
    """Convert to `dtype`. Halves round away from zero, and integers saturate.

    >>> labels = fn.cast(labels, dtype=types.INT64)
    """
    return lambda call, data: convert(data, dtype)
