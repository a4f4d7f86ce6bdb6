"""The stages of arithmetic on nodes. Each takes operands of any types, and works as DALI's C++ does."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from headrace.kernels import maths
from headrace.kernels.expression import dtype, int32, tensor, typed, uint64, where
from headrace.kernels.stage import Stage


def _divided(left: tensor, right: tensor) -> tensor:
    """Unlike Python's `//`, this does not round floats."""
    return left / right if left.dtype.kind == "f" else left // right


def _raised(base: tensor, exponent: tensor) -> tensor:
    """For integers it wraps, and a negative exponent gives 0."""
    if base.dtype.kind == "f":
        return maths.pow(base, exponent)
    result = typed(1, base.dtype)
    for bit in range(base.dtype.bits - (base.dtype.kind == "i")):
        result, base = where((exponent >> bit) & 1, result * base, result), base * base
    return where(exponent < 0, 0, result)


def _shift(move: Callable[[Any, Any], Any]) -> Callable[[tensor, tensor], tensor]:
    def apply(value: tensor, count: tensor) -> tensor:
        wide = value.dtype if value.dtype.bits >= 32 else int32
        return move(value.to(wide), count.to(wide) & (wide.bits - 1))

    return apply


def _comparison(compare: Callable[[Any, Any], Any]) -> Callable[[tensor, tensor], tensor]:
    def apply(left: tensor, right: tensor) -> tensor:
        if left.dtype == right.dtype:
            return compare(left, right)
        # No type holds both a uint64 and a negative number.
        result = compare(left.to(uint64), right.to(uint64))
        return where(left < 0, compare(0, 1), where(right < 0, compare(1, 0), result))

    return apply


def _smaller(left: tensor, right: tensor) -> tensor:
    return where(left < right, left, right)


COMPARISONS = {
    symbol: _comparison(getattr(operator, name))
    for symbol, name in {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}.items()
}
BITWISE: dict[str, Callable[..., Any]] = {"&": operator.and_, "|": operator.or_, "^": operator.xor, "~": operator.inv}
BITWISE |= {"<<": _shift(operator.lshift), ">>": _shift(operator.rshift)}
_ELEMENTARY = (
    "acos acosh asin asinh atan atan2 atanh cbrt ceil cos cosh exp floor log log10 log2 rsqrt sin sinh sqrt tan tanh"
)
REAL = {name: getattr(maths, name) for name in _ELEMENTARY.split()}
REAL |= {"/": operator.truediv, "fabs": abs, "fpow": _raised}
FUNCTIONS = COMPARISONS | BITWISE | REAL
FUNCTIONS |= {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": _divided,
    "%": operator.mod,
    "pow": _raised,
}
FUNCTIONS |= {"negate": operator.neg, "abs": abs, "min": _smaller, "max": lambda a, b: where(a > b, a, b)}
FUNCTIONS |= {"clamp": lambda value, low, high: _smaller(high, where(value < low, low, value))}


@cache
def stage(name: str, common: dtype | None, exponent: int | None = None) -> Stage:
    """It converts its operands to the `common` type first. A small constant `exponent` takes the second one's place."""

    def call(_: Any, operands: dict[str, tensor]) -> tensor:
        values = [value.to(common or value.dtype) for _, value in sorted(operands.items())]
        return FUNCTIONS[name](*values) if exponent is None else maths.pow(values[0], exponent)

    return Stage(call, call)
