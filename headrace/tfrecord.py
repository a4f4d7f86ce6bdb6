"""Descriptions of the features that `fn.readers.tfrecord` reads."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.errors import ArgumentError
from headrace.pipeline.arguments import checked
from headrace.readers.tfrecord import FLOAT32, INT64, STRING, Feature

__all__ = ["Feature", "FixedLenFeature", "VarLenFeature", "float32", "int64", "string"]
int64, string, float32 = INT64, STRING, FLOAT32


def _checked_shape(shape: Sequence[int], dtype: int) -> tuple[int, ...]:
    if dtype not in (int64, string, float32):
        raise ArgumentError(f"the type {dtype!r} is not tfrecord.int64, tfrecord.string or tfrecord.float32")
    extents = tuple(checked("shape", shape, Sequence[int]))
    if min(extents, default=1) < 1 or math.prod(extents) >= 2**31:
        raise ArgumentError(f"shape={shape!r} must have positive extents, and fewer than 2**31 values")
    return extents


def FixedLenFeature(shape: Sequence[int], dtype: int, default_value: Any) -> Feature:
    """Numbers of one shape, or one string as its bytes. A record that lacks the feature gives `default_value`."""
    extents = _checked_shape(shape, dtype)
    if dtype == string:
        if math.prod(extents) > 1:
            raise ArgumentError(f"a string feature holds one string, so its shape cannot be {shape!r}")
        text = checked("default_value", default_value, str | bytes)
        return Feature(dtype, extents, False, np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8))
    try:
        default = np.asarray(default_value).astype(np.int64 if dtype == int64 else np.float32, casting="same_kind")
        return Feature(dtype, extents, False, np.broadcast_to(default.ravel(), math.prod(extents)))
    except (TypeError, ValueError):
        raise ArgumentError(f"default_value={default_value!r} does not suit the feature's type and shape") from None


def VarLenFeature(*arguments: Any) -> Feature:
    """`VarLenFeature([partial_shape,] dtype, default_value)`: any number of values, or of rows of that shape.

    A record that lacks the feature has none, whatever the default.
    """
    if len(arguments) not in (2, 3):
        raise ArgumentError("VarLenFeature takes a type and a default value, and before them, perhaps a partial shape")
    shape, dtype = arguments[0] if len(arguments) == 3 else (), arguments[-2]
    if dtype == string:
        raise ArgumentError("a VarLenFeature cannot hold strings; use FixedLenFeature((), tfrecord.string, '') for one")
    return Feature(dtype, _checked_shape(shape, dtype), True)
