"""DALI's enumerations and small value types."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, IntEnum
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


# Values for settings that only tune DALI's internals.
OperatorConcurrency = Enum("OperatorConcurrency", "NONE BACKEND FULL")
PipelineAPIType = Enum("PipelineAPIType", "BASIC ITERATOR SCHEDULED")
StreamPolicy = Enum("StreamPolicy", "SINGLE PER_BACKEND PER_OPERATOR")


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


@dataclass(frozen=True, eq=False)
class ScalarConstant:
    """A number with a type, for arithmetic on nodes. `uint8()`, `float32()` and the like give it another."""

    value: Any
    dtype: DALIDataType

    def __getattr__(self, name: str) -> Callable[[], "ScalarConstant"]:
        if name not in _BY_LABEL:
            raise AttributeError(name)
        return lambda: Constant(self.value, _BY_LABEL[name])

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)


make_constant_node: Any = None  # The graph sets this, since a leaf cannot import it.


def Constant(
    value: Any,
    dtype: DALIDataType | None = None,
    shape: Any = None,
    layout: str | None = None,
    device: str | None = None,
    **arguments: Any,
) -> Any:
    """A `ScalarConstant` for a Python number alone. Otherwise a node, each sample of which is `value` in `shape`."""
    value = value.value if isinstance(value, ScalarConstant) else value
    dtype = None if dtype is None or dtype == NO_TYPE else DALIDataType(getattr(dtype, "value", dtype))
    if not isinstance(value, int | float) or arguments or any(given is not None for given in (shape, layout, device)):
        return make_constant_node(value, dtype, shape, layout, device, **arguments)
    if dtype is None:
        dtype = BOOL if isinstance(value, bool) else FLOAT if isinstance(value, float) else INT32
        dtype = INT64 if dtype is INT32 and not -(2**31) <= value < 2**31 else dtype
    if dtype.is_float or dtype is BOOL:
        return ScalarConstant(float(value) if dtype.is_float else bool(value), dtype)
    if not np.iinfo(dtype.storage).min <= int(value) <= np.iinfo(dtype.storage).max:
        raise ValueError(f"the constant {value} does not fit {dtype.label}")
    return ScalarConstant(int(value), dtype)


def to_numpy_type(dtype: DALIDataType) -> type:
    """The NumPy scalar type in which `as_array` returns this element type."""
    return np.float32 if dtype is BFLOAT16 else dtype.storage.type
