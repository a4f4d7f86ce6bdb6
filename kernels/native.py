"""Compiles a trace for the CPU, as LLVM instructions inside a Numba function.

That takes a few hundredths of a second, so nothing is cached on disk.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from headrace.kernels.expression import argument, dtype, int64, pointer, tensor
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


def _emit(builder: Any, line: Line, operands: list[Any], types: list[dtype]) -> Any:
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


def compile_loop(body: Callable[..., Sequence[tensor]], arguments: Sequence[dtype | None]) -> Any:
    """Compile a loop, for `index` in `range(count)`, of the stores that `body(index, *arguments)` returns.

    Its `address` is that of a C function of two words: the address of the arguments, as int64, and `count`.

    An argument is a pointer to the given type, or an int64 for None. Nothing written through one pointer may be
    reached through another, which lets LLVM vectorise the loop.
    """
    values = [argument(str(place), element or int64) for place, element in enumerate([None, *arguments])]
    given = (pointer(value) if element else value for value, element in zip(values, [None, *arguments]))
    return _compiled(Trace.of(body(*given)), tuple(arguments))


@cache
def _compiled(trace: Trace, arguments: tuple[dtype | None, ...]) -> Any:
    kinds = [_WORD if element is None else _type(element).as_pointer() for element in arguments]

    def define(module: Any) -> Any:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD, *kinds]), "loop")
        function.linkage = "internal"
        for value in function.args:
            if value.type is not _WORD:
                value.add_attribute("noalias")
        builder = ir.IRBuilder(function.append_basic_block())
        with cgutils.for_range(builder, function.args[0]) as loop:
            given, values = [loop.index, *function.args[1:]], []
            for line in trace.lines:
                if line.operation == "argument":
                    values.append(given[int(line.detail)])
                    continue
                types = [trace.lines[operand].dtype for operand in line.operands]
                values.append(_emit(builder, line, [values[operand] for operand in line.operands], types))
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
    return numba.cfunc(signature)(lambda words, count: run(words, count))
