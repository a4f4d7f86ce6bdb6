"""Elementary functions for stages, in plain float32 arithmetic, with errors of a few units in the last place.

The library functions would stop the CPU's loops from vectorising, cost the GPU's kernels a stack frame, and differ
between the two. Float64 values do get those.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from headrace.kernels.expression import common_type, float32, float64, int32, promoted, tensor, typed, where

_INFINITY = math.inf


def real(value: Any) -> tensor:
    """A value as float32, unless it is float64."""
    return typed(value, float64 if common_type(value) == float64 else float32)


def _native(name: str) -> Callable[[Any], tensor]:
    return lambda x: tensor(name, real(x).dtype, real(x))


floor, ceil, sqrt = map(_native, ["floor", "ceil", "sqrt"])


def _for_float32(function: Callable[[tensor], tensor]) -> Callable[[Any], tensor]:
    @wraps(function)
    def apply(x: Any) -> tensor:
        return function(real(x)) if real(x).dtype == float32 else _native(function.__name__)(x)

    return apply


def _extreme(wins: Callable[[tensor, tensor], tensor]) -> Callable[[Any, Any], tensor]:
    """Either operand beats NaN."""

    def apply(x: Any, y: Any) -> tensor:
        may_be_nan = common_type(y).kind == "f" and (isinstance(y, tensor) or math.isnan(y))
        x, y = promoted(x, y)
        return where(wins(x, y) | (y != y) if may_be_nan else wins(x, y), x, y)

    return apply


minimum, maximum = _extreme(operator.lt), _extreme(operator.gt)


def with_sign(x: tensor, size: tensor) -> tensor:
    return where(x < 0, -size, size)


def _polynomial(x: tensor, coefficients: Iterable[float]) -> tensor:
    """The lowest power comes first."""
    *lower, highest = coefficients
    total = typed(highest, x.dtype)
    for coefficient in reversed(lower):
        total = tensor("fma", x.dtype, total, x, typed(coefficient, x.dtype))
    return total


def _sine(x: tensor, lead: float) -> tensor:
    """The sine, `lead` turns on. Whole turns are removed in float64, so large angles lose nothing."""
    turns = x.to(float64) * (0.5 / math.pi) + lead
    turns -= floor(turns + 0.5)
    folded = where(abs(turns) > 0.25, 0.5 - abs(turns), abs(turns)).to(float32)
    angle = folded * math.tau
    size = angle * _polynomial(angle * angle, ((-1) ** n / math.factorial(2 * n + 1) for n in range(7)))
    size = where((size > 1) | (folded > 0.24996), 1.0, size)  # The peak is exact, so that cos(0) changes nothing.
    return with_sign(turns.to(float32), size)


@_for_float32
def sin(x: tensor) -> tensor:
    return _sine(x, 0.0)


@_for_float32
def cos(x: tensor) -> tensor:
    return _sine(x, 0.25)


def tan(x: Any) -> tensor:
    return sin(x) / cos(x)


def _exponential(x: tensor, bits: float, rest: Callable[[tensor], tensor]) -> tensor:
    """2 to the power `x * bits`. `rest(whole)` is the natural logarithm of what is left after a whole power."""
    whole = floor(minimum(maximum(x * bits, -160.0), 160.0) + 0.5)
    left = minimum(maximum(rest(whole), -1.0), 1.0)
    result = _polynomial(left, (1 / math.factorial(n) for n in range(8)))
    half = whole.to(int32) >> 1
    for power in (half, whole.to(int32) - half):  # In two steps, so that it overflows and underflows as it should.
        result *= ((power + 127) << 23).to(float32, bitcast=True)
    return where(x != x, x, result)


@_for_float32
def exp2(x: tensor) -> tensor:
    return _exponential(x, 1.0, lambda whole: (x - whole) * math.log(2))


@_for_float32
def exp(x: tensor) -> tensor:
    high = 355 / 512  # With so few bits of log(2), its products are exact.
    return _exponential(x, 1 / math.log(2), lambda whole: x - whole * high - whole * (math.log(2) - high))


def _logarithm(x: tensor, per_bit: float, per_nat: float) -> tensor:
    tiny = x < 2.0**-100
    bits = where(tiny, x * 2.0**50, x).to(int32, bitcast=True)
    power = (bits - 0x3F3504F3) >> 23  # This leaves a number between the roots of 1/2 and 2.
    near_one = (bits - (power << 23)).to(float32, bitcast=True)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = ratio * _polynomial(ratio * ratio, (2 * per_nat / (2 * n + 1) for n in range(5)))
    result = (power - where(tiny, 50, 0)).to(float32) * per_bit + series
    return where((x > 0) & (x < _INFINITY), result, where(x == 0, -_INFINITY, where(x < 0, math.nan, x)))


@_for_float32
def log2(x: tensor) -> tensor:
    return _logarithm(x, 1.0, 1 / math.log(2))


@_for_float32
def log(x: tensor) -> tensor:
    return _logarithm(x, math.log(2), 1.0)


def pow(base: Any, exponent: Any) -> tensor:
    if isinstance(exponent, int | float) and exponent in range(1, 9):
        return math.prod([typed(base)] * int(exponent), start=typed(1, common_type(base, exponent)))
    base, exponent = map(real, promoted(base, exponent))
    size = exp2(exponent * log2(abs(base)))
    negative = where(floor(exponent) != exponent, math.nan, where(floor(exponent * 0.5) * 2 != exponent, -size, size))
    return where((exponent == 0) | (base == 1), 1.0, where(base < 0, negative, size))


def tanh(x: Any) -> tensor:
    x = real(x)
    far = 1.0 - 2.0 / (exp(2.0 * abs(x)) + 1.0)
    near = x * _polynomial(x * x, (1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835))
    return where(abs(x) < (0.25 if x.dtype == float32 else 0.02), near, with_sign(x, far))


def atan2(y: Any, x: Any) -> tensor:
    y, x = map(real, promoted(y, x))
    larger = maximum(abs(x), abs(y))
    slope = minimum(abs(x), abs(y)) / where(larger == 0, 1.0, larger)
    steep = slope > math.tan(math.pi / 8)
    slope = where(steep, (slope - 1.0) / (slope + 1.0), slope)
    terms = ((-1) ** n / (2 * n + 1) for n in range(9 if slope.dtype == float32 else 20))
    angle = slope * _polynomial(slope * slope, terms)
    angle = where(steep, angle + math.pi / 4, angle)
    angle = where(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = where(x < 0, math.pi - angle, angle)
    return where((x != x) | (y != y), math.nan, with_sign(y, angle))


def atan(x: Any) -> tensor:
    return atan2(x, 1.0)


def _other_side(x: tensor) -> tensor:
    return sqrt((1 - x) * (1 + x))


def asin(x: Any) -> tensor:
    return atan2(real(x), _other_side(real(x)))


def acos(x: Any) -> tensor:
    return atan2(_other_side(real(x)), real(x))


def rsqrt(x: Any) -> tensor:
    return 1.0 / sqrt(x)


def log10(x: Any) -> tensor:
    return log(x) * (1 / math.log(10))


def cbrt(x: Any) -> tensor:
    size = abs(real(x))
    root = exp2(log2(size) * (1 / 3))
    better = root + (size / (root * root) - root) * (1 / 3)
    return with_sign(real(x), where((size > 0) & (size < _INFINITY), better, size))


def cosh(x: Any) -> tensor:
    root = exp(abs(real(x)) * 0.5)  # The whole power would overflow too soon.
    return 0.5 * root * root + 0.5 / (root * root)


def sinh(x: Any) -> tensor:
    return tanh(x) * cosh(x)


def log1p(x: Any) -> tensor:
    """The quotient makes up for what rounding the sum lost."""
    x, total = real(x), real(x) + 1.0
    return where((total == 1) | (x == _INFINITY), x, log(total) * (x / (total - 1.0)))


def asinh(x: Any) -> tensor:
    size = abs(real(x))
    near = log1p(size + size * size / (1.0 + sqrt(1.0 + size * size)))
    return with_sign(real(x), where(size > 1e9, log(size) + math.log(2), near))


def acosh(x: Any) -> tensor:
    x, over = real(x), real(x) - 1.0
    return where(x > 1e9, log(x) + math.log(2), where(x < 1, math.nan, log1p(over + sqrt(over * (x + 1.0)))))


def atanh(x: Any) -> tensor:
    size = abs(real(x))
    return with_sign(real(x), 0.5 * log1p(2.0 * size / (1.0 - size)))
