"""DALI's enumerations and small value types."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

Array = NDArray[Any]


class DALIDataType(IntEnum):
    """An element type. The numbers are DALI's; `BFLOAT16` is an addition."""

    NO_TYPE = -1
    UINT8 = 0
    UINT16 = 1
    UINT32 = 2
    UINT64 = 3
    INT8 = 4
    INT16 = 5
    INT32 = 6
    INT64 = 7
    FLOAT16 = 8
    FLOAT = 9
    FLOAT64 = 10
    BOOL = 11
    BFLOAT16 = 100

    @cached_property
    def label(self) -> str:
        """The name that torch and NumPy use."""
        return "float32" if self is DALIDataType.FLOAT else self.name.lower()

    @cached_property
    def is_float(self) -> bool:
        return "FLOAT" in self.name

    @cached_property
    def storage(self) -> np.dtype[Any]:
        """The NumPy type that holds it. NumPy has no bfloat16, so that is kept as its bits."""
        return np.dtype("int16" if self is DALIDataType.BFLOAT16 else self.label)

    @cached_property
    def tensor_type(self) -> torch.dtype:
        return getattr(torch, self.label)


class DALIImageType(IntEnum):
    """A decoder's colour space."""

    RGB = 0
    BGR = 1
    GRAY = 2
    YCbCr = 3
    ANY_DATA = 4


class DALIInterpType(IntEnum):
    """A resampling filter."""

    INTERP_NN = 0
    INTERP_LINEAR = 1
    INTERP_CUBIC = 2
    INTERP_LANCZOS3 = 3
    INTERP_TRIANGULAR = 4
    INTERP_GAUSSIAN = 5


@dataclass(frozen=True)
class SampleInfo:
    """What a per-sample `external_source` callable is asked for."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """What an `external_source` callable is asked for with `batch_info=True`."""

    iteration: int
    epoch_idx: int


NO_TYPE = DALIDataType.NO_TYPE
UINT8 = DALIDataType.UINT8
UINT16 = DALIDataType.UINT16
UINT32 = DALIDataType.UINT32
UINT64 = DALIDataType.UINT64
INT8 = DALIDataType.INT8
INT16 = DALIDataType.INT16
INT32 = DALIDataType.INT32
INT64 = DALIDataType.INT64
FLOAT16 = DALIDataType.FLOAT16
BFLOAT16 = DALIDataType.BFLOAT16
FLOAT = DALIDataType.FLOAT
FLOAT64 = DALIDataType.FLOAT64
BOOL = DALIDataType.BOOL

RGB = DALIImageType.RGB
BGR = DALIImageType.BGR
GRAY = DALIImageType.GRAY
YCbCr = DALIImageType.YCbCr
ANY_DATA = DALIImageType.ANY_DATA

INTERP_NN = DALIInterpType.INTERP_NN
INTERP_LINEAR = DALIInterpType.INTERP_LINEAR
INTERP_CUBIC = DALIInterpType.INTERP_CUBIC
INTERP_LANCZOS3 = DALIInterpType.INTERP_LANCZOS3
INTERP_TRIANGULAR = DALIInterpType.INTERP_TRIANGULAR
INTERP_GAUSSIAN = DALIInterpType.INTERP_GAUSSIAN

NHWC = "HWC"
NCHW = "CHW"
NFHWC = "FHWC"
NFCHW = "FCHW"
SAME = ""

CPU_ONLY_DEVICE_ID = -99999

_BY_LABEL = {dtype.label: dtype for dtype in DALIDataType if dtype is not NO_TYPE}


@cache
def to_dali_type(dtype: Any) -> DALIDataType:
    """The element type that matches a NumPy or torch one."""
    label = str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else np.dtype(dtype).name
    if label not in _BY_LABEL:
        raise TypeError(f"data of type {dtype} is not supported; use one of {', '.join(_BY_LABEL)}")
    return _BY_LABEL[label]


def to_numpy_type(dtype: DALIDataType) -> type:
    """The NumPy scalar type in which `as_array` returns this element type."""
    return np.float32 if dtype is BFLOAT16 else dtype.storage.type
