"""Compiles a trace for the CPU, as LLVM instructions inside a Numba function.

That takes a few hundredths of a second, so only the few large loops that every pipeline shares are kept on disk.
"""

import ctypes
import platform
import zlib
from collections.abc import Callable, Sequence
from functools import cache, reduce
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils
from numba.core.ccallback import CFunc
from numba.extending import intrinsic

from headrace.code_cache import cached
from headrace.compiling import CPU_FEATURES
from headrace.errors import HeadraceError
from headrace.kernels.expression import argument, dtype, float16, int1, int8, int64, pointer, tensor
from headrace.kernels.guards import Section, sections
from headrace.kernels.trace import Line, Trace

_WORD = ir.IntType(64)
_INTRINSICS = {"abs": "fabs", "fma": "fmuladd"}  # where LLVM's name is not Triton's
_INSTRUCTIONS = {  # for floats, signed integers and unsigned ones
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "", ""),
    "//": ("", "sdiv", "udiv"),
    "<<": ("", "shl", "shl"),
    ">>": ("", "ashr", "lshr"),
    "&": ("", "and_", "and_"),
    "|": ("", "or_", "or_"),
    "^": ("", "xor", "xor"),
}


def _type(of: dtype) -> Any:
    return {16: ir.HalfType, 32: ir.FloatType, 64: ir.DoubleType}[of.bits]() if of.kind == "f" else ir.IntType(of.bits)


@cache
def _link_float16() -> None:
    """On x86 without F16C, LLVM calls GCC's run-time library, and ends the process if it cannot find that."""
    if platform.machine() != "x86_64" or "+f16c" in CPU_FEATURES:
        return
    try:
        for name in ("__extendhfsf2", "__truncsfhf2"):
            binding.add_symbol(name, ctypes.cast(ctypes.CDLL("libgcc_s.so.1")[name], ctypes.c_void_p).value)
    except (OSError, AttributeError):
        raise HeadraceError("float16 needs a processor with F16C, or the libgcc of GCC 12 or later") from None


def _frozen(builder: Any, value: Any) -> Any:
    """Out of range, a result is then just some number. Otherwise LLVM could drop a later clamp of an address."""
    builder._insert(frozen := ir.Instruction(builder.block, value.type, "freeze", [value]))
    return frozen


def _converted(builder: Any, value: Any, own: dtype, to: dtype) -> Any:
    if own.kind == to.kind == "f":
        convert = builder.fpext if to.bits > own.bits else builder.fptrunc
    elif own.kind == "f":
        return _frozen(builder, (builder.fptosi if to.kind == "i" else builder.fptoui)(value, _type(to)))
    elif to.kind == "f":
        convert = builder.sitofp if own.kind == "i" else builder.uitofp
    else:
        convert = builder.trunc if to.bits <= own.bits else builder.sext if own.kind == "i" else builder.zext
    return convert(value, _type(to))


def _emit(builder: Any, line: Line, operands: Sequence[Any] = (), types: Sequence[dtype] = ()) -> Any:
    kind = _type(line.dtype)
    match line.operation:
        case "constant":
            return kind(float(line.detail) if line.dtype.kind == "f" else int(line.detail))
        case "to":
            return _converted(builder, operands[0], types[0], line.dtype)
        case "bitcast":
            return builder.bitcast(operands[0], kind)
        case "where":
            return builder.select(*operands)
        case "load" | "store":
            at = builder.gep(operands[0], [_converted(builder, operands[1], types[1], int64)], inbounds=True)
            return builder.load(at) if line.operation == "load" else builder.store(operands[2], at)
        case name if name.isidentifier():
            name, signature = _INTRINSICS.get(name, name), ir.FunctionType(kind, [kind] * len(operands))
            return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature), operands)
        case symbol if symbol in _INSTRUCTIONS:
            result = getattr(builder, _INSTRUCTIONS[symbol]["fiu".index(line.dtype.kind)])(*operands)
            return _frozen(builder, result) if symbol in ("<<", ">>") else result
    floats = builder.fcmp_unordered if line.operation == "!=" else builder.fcmp_ordered
    return {"f": floats, "i": builder.icmp_signed, "u": builder.icmp_unsigned}[types[0].kind](line.operation, *operands)


def _emit_loops(builder: Any, trace: Trace, count: Any, arguments: Sequence[Any], most: int | None) -> None:
    """A loop for each section, since a jump inside one would not be vectorised. Values pass between them in arrays."""
    lines, values = trace.lines, dict[int, Any]()
    first, *others = sections(*trace, "0") if most else [Section((), [], []), Section((), [*range(len(lines))], [])]
    elements = {at: int8 if lines[at].dtype == int1 else lines[at].dtype for one in others for at in one.exports}
    arrays = {at: builder.alloca(_type(element), most) for at, element in elements.items()}

    def emit(places: list[int], index: Any, known: dict[int, Any]) -> None:
        for place in places:
            if (line := lines[place]).operation == "argument":
                known[place] = [index, *arguments][int(line.detail)]
                continue
            for at in (at for at in line.operands if at not in known):
                if lines[at].operation == "argument":  # LLVM must see the index, to know what is contiguous.
                    known[at] = index
                else:
                    known[at] = builder.trunc(builder.load(builder.gep(arrays[at], [index])), _type(lines[at].dtype))
            known[place] = _emit(builder, line, *zip(*((known[at], lines[at].dtype) for at in line.operands)))

    emit(first.lines, None, values)
    for guard, places, exports in others:
        terms = (values[at] if truth else builder.not_(values[at]) for at, truth in guard)
        with builder.if_then(reduce(builder.and_, terms, cgutils.true_bit)), cgutils.for_range(builder, count) as loop:
            emit(places, loop.index, known := values.copy())
            for at in exports:
                builder.store(builder.zext(known[at], _type(elements[at])), builder.gep(arrays[at], [loop.index]))


def compile_loop(
    body: Callable[..., Sequence[tensor]],
    arguments: Sequence[dtype | None],
    most: int | None = None,
    keep: bool = False,
) -> Any:
    """Compile a loop, for `index` in `range(count)`, of the stores that `body(index, *arguments)` returns.

    Its `address` is that of a C function of two words: the address of the arguments, as int64, and `count`.

    An argument is a pointer to the given type, or an int64 for None. Nothing written through one pointer may be
    reached through another, which lets LLVM vectorise the loop. Given the `most` that `count` can be, it
    jumps over what a choice does not need.
    """
    values = [argument(str(place), element or int64) for place, element in enumerate([None, *arguments])]
    given = (pointer(value) if element else value for value, element in zip(values, [None, *arguments]))
    return _compiled(Trace.of(body(*given)), tuple(arguments), most, keep)


@cache
def _compiled(trace: Trace, arguments: tuple[dtype | None, ...], most: int | None, keep: bool) -> Any:
    if any(line.dtype == float16 for line in trace.lines):
        _link_float16()
    kinds = [_WORD if element is None else _type(element).as_pointer() for element in arguments]

    def define(module: Any) -> Any:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD, *kinds]), "loop")
        function.linkage = "internal"
        for value in function.args:
            if value.type is not _WORD:
                value.add_attribute("noalias")
        builder = ir.IRBuilder(function.append_basic_block())
        _emit_loops(builder, trace, function.args[0], function.args[1:], most)
        builder.ret_void()
        return function

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = builder.inttoptr(values[0], _WORD.as_pointer())
        loaded = [builder.load(builder.gep(words, [_WORD(place)])) for place in range(len(kinds))]
        typed = [word if kind is _WORD else builder.inttoptr(word, kind) for word, kind in zip(loaded, kinds)]
        builder.call(define(builder.module), [values[1], *typed])
        return ir.IntType(32)(0)

    signature = numba.int32(numba.int64, numba.int64)
    run = intrinsic(lambda _, words, count: (signature, generate))
    function = FunctionType(_call.__code__, {"run": run, "__name__": __name__})
    if keep:
        function.__qualname__ = f"loop_{zlib.crc32(repr((trace, arguments, most)).encode()):08x}"
    callback = CFunc(function, (signature.args, signature.return_type), {}, {})
    (cached(callback) if keep else callback).compile()
    return callback


def _call(words: int, count: int) -> int:
    return run(words, count)  # type: ignore[name-defined]  # noqa: F821
