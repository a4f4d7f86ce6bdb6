"""A stand-in for `triton.language` that emits LLVM instructions for one element, under Triton's typing rules.

Numba's own rules differ: it widens float32 and int32 arithmetic to 64 bits, and floors `//` and `%`.
"""

import builtins
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

builder: ContextVar[Any] = ContextVar("builder")


@dataclass(frozen=True)
class dtype:
    kind: str  # "u", "i" or "f"
    bits: int

    @property
    def llvm(self) -> Any:
        if self.kind != "f":
            return ir.IntType(self.bits)
        return {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}[self.bits]()


int1 = dtype("u", 1)
uint8, uint16, uint32, uint64 = (dtype("u", bits) for bits in (8, 16, 32, 64))
int8, int16, int32, int64 = (dtype("i", bits) for bits in (8, 16, 32, 64))
float16, float32, float64 = (dtype("f", bits) for bits in (16, 32, 64))


def constexpr(value: Any) -> Any:
    return value


def _typed(value: Any, to: dtype | None = None) -> "tensor":
    if isinstance(value, tensor):
        return value.to(to or value.dtype)
    to = to or (int1 if isinstance(value, bool) else float32 if isinstance(value, float) else int32)
    return tensor(to.llvm(float(value) if to.kind == "f" else int(value)), to)


def _common_type(*operands: Any) -> dtype:
    """Floats beat integers, then wider beats narrower, then unsigned beats signed. Literals only raise the kind."""

    def rank(value: Any) -> tuple[bool, bool, bool, int, bool]:
        own = _typed(value).dtype
        return own.kind == "f", own != int1, isinstance(value, tensor), own.bits, own.kind == "u"

    return _typed(max(operands, key=rank)).dtype


def _intrinsic(name: str, *operands: "tensor") -> "tensor":
    emit, result = builder.get(), operands[0].dtype
    signature = ir.FunctionType(result.llvm, [operand.value.type for operand in operands])
    function = emit.module.declare_intrinsic(f"llvm.{name}", [result.llvm], signature)
    return tensor(emit.call(function, [operand.value for operand in operands]), result)


def _operator(symbol: str, **instructions: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """An operator and its reflection, from the LLVM instruction for each kind of type."""

    def apply(left: Any, right: Any) -> Any:
        common = _common_type(left, right)
        if symbol == "/" and common.kind != "f":
            common = float32
        if common.kind not in instructions:
            raise TypeError(f"Triton has no {symbol} for floats")
        emit = getattr(builder.get(), instructions[common.kind])
        return tensor(emit(_typed(left, common).value, _typed(right, common).value), common)

    return apply, lambda right, left: apply(left, right)


def _comparison(symbol: str) -> Callable[..., Any]:
    def apply(left: Any, right: Any) -> Any:
        emit, common = builder.get(), _common_type(left, right)
        floats = emit.fcmp_unordered if symbol == "!=" else emit.fcmp_ordered
        compare = {"f": floats, "i": emit.icmp_signed, "u": emit.icmp_unsigned}[common.kind]
        return tensor(compare(symbol, _typed(left, common).value, _typed(right, common).value), int1)

    return apply


class tensor:
    """One element of what is a block in Triton."""

    def __init__(self, value: Any, of: dtype) -> None:
        self.value, self.dtype = value, of

    __add__, __radd__ = _operator("+", f="fadd", i="add", u="add")
    __sub__, __rsub__ = _operator("-", f="fsub", i="sub", u="sub")
    __mul__, __rmul__ = _operator("*", f="fmul", i="mul", u="mul")
    __truediv__, __rtruediv__ = _operator("/", f="fdiv")
    __lshift__, __rlshift__ = _operator("<<", i="shl", u="shl")
    __rshift__, __rrshift__ = _operator(">>", i="ashr", u="lshr")
    __and__, __rand__ = _operator("&", i="and_", u="and_")
    __or__, __ror__ = _operator("|", i="or_", u="or_")
    __xor__, __rxor__ = _operator("^", i="xor", u="xor")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ["<", "<=", ">", ">=", "==", "!="])

    def __neg__(self) -> Any:
        return _typed(0, self.dtype) - self

    def __bool__(self) -> bool:
        raise TypeError("a stage cannot branch on its data; use tl.where")

    def to(self, to: dtype, bitcast: bool = False) -> "tensor":
        emit, own = builder.get(), self.dtype
        if to == own:
            return self
        if to == int1:
            return self != 0
        if float16 in (own, to) and float32 not in (own, to) and not bitcast:
            return self.to(float32).to(to)  # Processors convert halves only to and from float32.
        if bitcast or (own.bits == to.bits and "f" not in (own.kind, to.kind)):
            convert = emit.bitcast
        elif own.kind == to.kind == "f":
            convert = emit.fpext if to.bits > own.bits else emit.fptrunc
        elif own.kind == "f":
            convert = emit.fptosi if to.kind == "i" else emit.fptoui
        elif to.kind == "f":
            convert = emit.sitofp if own.kind == "i" else emit.uitofp
        else:
            convert = emit.trunc if to.bits < own.bits else emit.sext if own.kind == "i" else emit.zext
        return tensor(convert(self.value, to.llvm), to)


@dataclass(frozen=True)
class pointer:
    value: Any
    element: dtype

    def __add__(self, offset: Any) -> "pointer":
        return pointer(builder.get().gep(self.value, [_typed(offset, int64).value], inbounds=True), self.element)


def load(source: pointer) -> tensor:
    return tensor(builder.get().load(source.value), source.element)


def store(target: pointer, value: Any) -> None:
    builder.get().store(_typed(value, target.element).value, target.value)


def where(condition: Any, yes: Any, no: Any) -> tensor:
    common = _common_type(yes, no)
    values = _typed(condition, int1).value, _typed(yes, common).value, _typed(no, common).value
    return tensor(builder.get().select(*values), common)


def _extreme(name: str) -> Callable[[Any, Any], tensor]:
    def apply(left: Any, right: Any) -> tensor:
        common = _common_type(left, right)
        intrinsic = {"f": f"{name}num", "i": f"s{name}", "u": f"u{name}"}[common.kind]
        return _intrinsic(intrinsic, _typed(left, common), _typed(right, common))

    return apply


def _function(name: str) -> Callable[[Any], tensor]:
    return lambda value: _intrinsic(name, _typed(value, _common_type(value, 0.0)))


minimum, maximum = _extreme("min"), _extreme("max")
floor, ceil, exp = map(_function, ["floor", "ceil", "exp"])


def abs(value: Any) -> Any:
    if not isinstance(value, tensor):
        return builtins.abs(value)
    return _intrinsic("fabs", value) if value.dtype.kind == "f" else where(value < 0, -value, value)
