"""Values that record what is done to them, under Triton's typing rules. Each stands for one element of a block.

Numba's own rules differ: it widens float32 and int32 arithmetic to 64 bits, and floors `//` and `%`.
"""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np


@dataclass(frozen=True)
class dtype:
    kind: str  # "u", "i" or "f"
    bits: int

    @property
    def name(self) -> str:
        return "int1" if self.bits == 1 else {"u": "uint", "i": "int", "f": "float"}[self.kind] + str(self.bits)

    def holds(self, number: int) -> bool:
        low = -(2 ** (self.bits - 1)) * (self.kind == "i")
        return self.kind == "f" or low <= number < low + 2**self.bits


int1 = dtype("u", 1)
uint8, uint16, uint32, uint64 = (dtype("u", bits) for bits in (8, 16, 32, 64))
int8, int16, int32, int64 = (dtype("i", bits) for bits in (8, 16, 32, 64))
float16, float32, float64 = (dtype("f", bits) for bits in (16, 32, 64))

# Says which way a branch on a value goes in this run of a function.
decide: ContextVar[Callable[["tensor"], bool]] = ContextVar("decide")
_serials = itertools.count()


def typed(value: Any, to: dtype | None = None) -> "tensor":
    """A tensor or a number as a tensor."""
    if isinstance(value, tensor):
        return value.to(to or value.dtype)
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float):
        raise TypeError(f"expected a number, not {value!r:.80}")
    if to is None and isinstance(value, int):
        kinds = [int1] if isinstance(value, bool) else [int32, uint32, int64]
        to = next((kind for kind in kinds if kind.holds(value)), uint64)
    to = to or float32
    number = float(value) if to.kind == "f" else int(value != 0 if to == int1 else value)
    if to.kind != "f" and not to.holds(int(number)):
        raise ValueError(f"{value} does not fit {to.name}")
    return tensor("constant", to, detail=repr(number))


def common_type(*operands: Any) -> dtype:
    """Floats beat integers, then wider beats narrower, then unsigned beats signed. Literals only raise the kind."""

    def rank(value: Any) -> tuple[bool, bool, bool, int, bool]:
        own = typed(value).dtype
        return own.kind == "f", own != int1, isinstance(value, tensor), own.bits, own.kind == "u"

    return typed(max(operands, key=rank)).dtype


def promoted(*operands: Any) -> list["tensor"]:
    common = common_type(*operands)
    return [typed(operand, common) for operand in operands]


def where(condition: Any, x: Any, y: Any) -> "tensor":
    x, y = promoted(x, y)
    return tensor("where", x.dtype, typed(condition, int1), x, y)


def _arithmetic(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> "tensor":
        common = common_type(left, right, 0.0 if symbol == "/" else 0)
        return tensor(symbol, common, typed(left, common), typed(right, common))

    return apply


def _bitwise(symbol: str) -> Callable[[Any, Any], Any]:
    def apply(left: Any, right: Any) -> "tensor":
        left, right = promoted(left, right)
        if left.dtype.kind == "f":
            raise TypeError(f"{symbol} takes integers, not floats; convert with .to(tl.int32)")
        return tensor(symbol, left.dtype, left, right)

    return apply


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda left, right: tensor(symbol, int1, *promoted(left, right))


def _quotient(left: Any, right: Any) -> "tensor":
    """Integers round towards zero, and floats down."""
    left, right = promoted(left, right, 0)[:2]
    if left.dtype.kind == "f":
        return tensor("floor", left.dtype, left / right)
    # A processor stops the program at a division by 0, or of the lowest integer by -1.
    negates = right == -1 if left.dtype.kind == "i" else typed(False)
    result = tensor("//", left.dtype, left, where((right == 0) | negates, 1, right))
    return where(negates, -left, result)


def _remainder(left: Any, right: Any) -> "tensor":
    """It has the sign of `left`, as in C."""
    left, right = promoted(left, right, 0)[:2]
    if left.dtype.kind != "f":
        return left - left // right * right
    wide, divisor = left.to(float64), right.to(float64)
    size = abs(wide) - abs(wide) // abs(divisor) * abs(divisor)
    return where(left < 0, -size, size).to(left.dtype)


def _power(base: Any, exponent: Any) -> Any:
    from headrace.kernels.maths import pow  # It is written in these tensors.

    return pow(base, exponent)


def _both_ways(apply: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return apply, lambda right, left: apply(left, right)


class tensor:
    """The result of `operation` on `operands`. It `varies` if it is known to differ between the pixels of a sample."""

    __array_ufunc__ = None

    def __init__(self, operation: str, of: dtype, *operands: "tensor", detail: str = "", varies: bool = False) -> None:
        self.operation, self.dtype, self.operands, self.detail = operation, of, operands, detail
        self.varies: bool = varies or any(operand.varies for operand in operands)
        self.serial = next(_serials)

    __add__, __radd__ = _both_ways(_arithmetic("+"))
    __sub__, __rsub__ = _both_ways(_arithmetic("-"))
    __mul__, __rmul__ = _both_ways(_arithmetic("*"))
    __truediv__, __rtruediv__ = _both_ways(_arithmetic("/"))
    __floordiv__, __rfloordiv__ = _both_ways(_quotient)
    __mod__, __rmod__ = _both_ways(_remainder)
    __pow__, __rpow__ = _both_ways(_power)
    __lshift__, __rlshift__ = _both_ways(_bitwise("<<"))
    __rshift__, __rrshift__ = _both_ways(_bitwise(">>"))
    __and__, __rand__ = _both_ways(_bitwise("&"))
    __or__, __ror__ = _both_ways(_bitwise("|"))
    __xor__, __rxor__ = _both_ways(_bitwise("^"))
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ["<", "<=", ">", ">=", "==", "!="])

    def __neg__(self) -> Any:
        return typed(0, self.dtype) - self

    def __pos__(self) -> "tensor":
        return self

    def __invert__(self) -> Any:
        return self ^ (-1 if self.dtype.kind != "u" else typed(2**self.dtype.bits - 1, self.dtype))

    def __abs__(self) -> "tensor":
        if self.dtype.kind == "u":
            return self
        return tensor("abs", self.dtype, self) if self.dtype.kind == "f" else where(self < 0, -self, self)

    def __bool__(self) -> bool:
        if self.varies:
            raise TypeError("`if`, `while`, `and`, `or` and `not` cannot test a pixel's value; use tl.where, & and |")
        return decide.get()(self.to(int1))

    def __index__(self) -> NoReturn:
        raise TypeError(
            "this needs a plain number, and was given one that is known only as the kernel runs; use `tl` functions "
            "and .to(...) on it, or annotate a constant parameter with tl.constexpr"
        )

    __float__ = __int__ = __index__

    def __repr__(self) -> str:
        return f"<{self.dtype.name} value in a kernel>"

    @property
    def shape(self) -> tuple[()]:
        return ()

    def to(self, dtype: Any, bitcast: bool = False) -> "tensor":
        own = self.dtype
        if not isinstance(dtype, type(own)):
            raise TypeError(f"expected a type such as tl.int32, not {dtype!r:.80}")
        if dtype == own:
            return self
        if bitcast:
            if own.bits != dtype.bits:
                raise TypeError(f"{own.name} cannot be bitcast to {dtype.name}, which has another size")
            return tensor("bitcast", dtype, self)
        if dtype == int1:
            return self != 0
        if float16 in (own, dtype) and float32 not in (own, dtype):
            return self.to(float32).to(dtype)  # Processors convert halves only to and from float32.
        if self.operation == "to" and self.operands[0].dtype == dtype == float32 and own.kind != "f" and own.bits < 32:
            return self.operands[0].to(int32).to(dtype)  # The same for numbers in range, with no packing of lanes.
        return tensor("to", dtype, self)

    cast = to


@dataclass(frozen=True, eq=False)
class pointer:
    """`offset` elements after `base`, an input whose type is that of the elements."""

    base: tensor
    offset: Any = 0

    def __add__(self, offset: Any) -> "pointer":
        is_start = isinstance(self.offset, int) and not self.offset
        return pointer(self.base, offset if is_start else self.offset + offset)


def argument(name: str, of: dtype, varies: bool = False) -> tensor:
    return tensor("argument", of, detail=name, varies=varies)


def load(source: pointer) -> tensor:
    if not isinstance(source, pointer):
        raise TypeError("a stage sees only its own pixel; use extend.kernel_op to read others")
    return tensor("load", source.base.dtype, source.base, typed(source.offset))


def stored(target: pointer, value: Any) -> tensor:
    """A store, which happens if it is among a trace's results."""
    return tensor("store", target.base.dtype, target.base, typed(target.offset), typed(value, target.base.dtype))
