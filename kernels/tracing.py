"""Compiles Triton functions for the CPU, by running them once on `scalar` values inside a Numba function.

This needs no source text, and takes a few hundredths of a second, so nothing is cached on disk.
"""

from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from headrace.kernels import scalar
from headrace.kernels.language import HAS_TRITON, tl

_WORD = ir.IntType(64)


def on_scalars(value: Any) -> Any:
    """What a jit function, or a global that one refers to, means on the CPU."""
    if value is tl:
        return scalar
    if HAS_TRITON and isinstance(value, tl.constexpr):
        return value.value
    function = getattr(value, "fn", None)
    if not isinstance(function, FunctionType):
        return value
    used = function.__globals__.keys() & function.__code__.co_names
    names = {name: on_scalars(function.__globals__[name]) for name in used}
    return FunctionType(function.__code__, names, argdefs=function.__defaults__, closure=function.__closure__)


def compile_loop(body: Callable[..., None], arguments: Sequence[scalar.dtype | None]) -> Any:
    """Compile `for index in range(count): body(index, *arguments)`.

    Its `address` is that of a C function of two words: the address of the arguments, as int64, and `count`.

    An argument is a pointer to the given type, or an int64 for None. Nothing written through one pointer may be
    reached through another, which lets LLVM vectorise the loop.
    """
    kinds = [_WORD if element is None else element.llvm.as_pointer() for element in arguments]

    def define(module: Any) -> Any:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [_WORD, *kinds]), "loop")
        function.linkage = "internal"
        values: list[Any] = []
        for value, element in zip(function.args[1:], arguments):
            if element is not None:
                value.add_attribute("noalias")
            values.append(scalar.tensor(value, scalar.int64) if element is None else scalar.pointer(value, element))
        builder = ir.IRBuilder(function.append_basic_block())
        scalar.builder.set(builder)
        with cgutils.for_range(builder, function.args[0]) as loop:
            body(scalar.tensor(loop.index, scalar.int64), *values)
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
