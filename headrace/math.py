"""Functions of each element of nodes and constants. With the arithmetic operators, an expression is one kernel.

Operands broadcast as in NumPy. `abs`, `clamp`, `min`, `max` and `pow` keep integers whole; the rest make them float32.
"""

from collections.abc import Callable
from typing import Any

from headrace.pipeline.arithmetic import expression
from headrace.pipeline.graph import DataNode


def _unary(name: str) -> Callable[[Any], DataNode]:
    def function(input: Any) -> DataNode:
        return expression(name, input)

    function.__name__ = function.__qualname__ = name
    return function


abs, fabs, floor, ceil = map(_unary, ["abs", "fabs", "floor", "ceil"])
sqrt, rsqrt, cbrt, exp, log, log2, log10 = map(_unary, ["sqrt", "rsqrt", "cbrt", "exp", "log", "log2", "log10"])
sin, cos, tan, asin, acos, atan = map(_unary, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])


def min(left: Any, right: Any) -> DataNode:
    return expression("min", left, right)


def max(left: Any, right: Any) -> DataNode:
    return expression("max", left, right)


def clamp(value: Any, lo: Any, hi: Any) -> DataNode:
    return expression("clamp", value, lo, hi)


def pow(base: Any, exponent: Any) -> DataNode:
    return expression("pow", base, exponent)


def fpow(base: Any, exponent: Any) -> DataNode:
    return expression("fpow", base, exponent)


def atan2(x: Any, y: Any) -> DataNode:
    """The angle whose tangent is `x / y`, in the right quadrant."""
    return expression("atan2", x, y)
