"""What `triton.language`, its `math` and its `libdevice` mean in a stage: the functions that work on each element."""

from typing import Any

from headrace.kernels.expression import (
    float16,
    float32,
    float64,
    int1,
    int8,
    int16,
    int32,
    int64,
    load,
    tensor,
    typed,
    uint8,
    uint16,
    uint32,
    uint64,
    where,
)
from headrace.kernels.maths import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    ceil,
    cos,
    cosh,
    exp,
    exp2,
    floor,
    log,
    log1p,
    log2,
    log10,
    maximum,
    minimum,
    pow,
    rsqrt,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    with_sign,
)

__all__ = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cast",
    "cbrt",
    "ceil",
    "clamp",
    "constexpr",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "float16",
    "float32",
    "float64",
    "floor",
    "fma",
    "full",
    "int1",
    "int8",
    "int16",
    "int32",
    "int64",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "maximum",
    "minimum",
    "pow",
    "range",
    "round",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "static_assert",
    "static_range",
    "tan",
    "tanh",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "where",
    "zeros",
    "zeros_like",
]  # fmt: skip

static_range = range = range


def constexpr(value: Any) -> Any:
    return value


def static_assert(condition: Any, message: str = "") -> None:
    if not condition:
        raise AssertionError(message)


def full(shape: Any, value: Any, dtype: Any) -> tensor:
    if len(shape):
        raise TypeError("a stage sees only its own pixel, so a shape must be that of one of its values")
    return typed(value, dtype)


def zeros(shape: Any, dtype: Any) -> tensor:
    return full(shape, 0, dtype)


def zeros_like(input: tensor) -> tensor:
    return typed(0, input.dtype)


def cast(input: Any, dtype: Any, bitcast: bool = False) -> tensor:
    return typed(input).to(dtype, bitcast)


def abs(x: Any) -> Any:
    return x.__abs__()


def clamp(x: Any, min: Any, max: Any) -> tensor:
    return minimum(maximum(x, min), max)


def round(x: Any) -> tensor:
    """Halves go away from zero."""
    size = floor(abs(x))
    size = where(abs(x) - size >= 0.5, size + 1, size)
    return with_sign(x, size)


def fma(x: Any, y: Any, z: Any) -> Any:
    return x * y + z


def sigmoid(x: Any) -> tensor:
    return 1.0 / (1.0 + exp(-x))
