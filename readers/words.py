"""Many bytes at a time, in compiled code: big-endian loads and stores at any offset, a copy, bit tricks, and a hash."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from headrace.compiling import CPU_FEATURES, inlined
from headrace.readers.keys import absorb
from headrace.types import Array

RUN = 32
_WORD, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), RUN)
_PRIMES = np.uint64(0x9E3779B185EBCA87), np.uint64(0xC2B2AE3D27D4EB4F)


def _word_at(context: Any, builder: Any, kind: Any, value: Any, at: Any, element: Any = _WORD) -> Any:
    array = context.make_array(kind)(context, builder, value)
    if context.enable_boundscheck:  # as for Numba's own indexing
        for index in (at, builder.add(at, _WORD(7 if element is _WORD else RUN - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), element.as_pointer())


@intrinsic
def load_word(_: Any, data: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(builder.load(_word_at(context, builder, data, *values), align=1))

    return numba.uint64(data, numba.int64), generate


@intrinsic
def word_at(_: Any, address: Any) -> Any:
    """Like `load_word`, with no array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bswap(builder.load(builder.inttoptr(values[0], _WORD.as_pointer()), align=1))

    return numba.uint64(numba.uint64), generate


@intrinsic
def store_word(_: Any, data: Any, at: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(builder.bswap(values[2]), _word_at(context, builder, data, *values[:2]), align=1)

    return numba.void(data, numba.int64, numba.uint64), generate


@intrinsic
def copy_until_ff(_: Any, target: Any, to: Any, source: Any, start: Any) -> Any:
    """Copy `RUN` bytes, and return how many of them come before the first 0xFF."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        run = builder.load(_word_at(context, builder, source, values[2], values[3], _BYTES), align=1)
        builder.store(run, _word_at(context, builder, target, values[0], values[1], _BYTES), align=1)
        found = builder.bitcast(builder.icmp_unsigned("==", run, _BYTES([0xFF] * RUN)), ir.IntType(RUN))
        return builder.zext(builder.cttz(found, cgutils.false_bit), _WORD)

    return numba.int64(target, numba.int64, source, numba.int64), generate


@intrinsic
def prefetch(_: Any, data: Any, at: Any) -> Any:
    """Ask for a byte's cache line. Any index is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        byte, flag = builder.gep(context.make_array(data)(context, builder, values[0]).data, values[1:]), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [byte, flag(0), flag(3), flag(1)])

    return numba.void(data, numba.int64), generate


def _on_a_word(instruction: Callable[[Any, Any], Any]) -> Any:
    signature = numba.uint64(numba.uint64)
    return intrinsic(lambda _, word: (signature, lambda context, builder, kinds, values: instruction(builder, *values)))


count_ones, reversed_bits = _on_a_word(ir.IRBuilder.ctpop), _on_a_word(ir.IRBuilder.bitreverse)
lowest_one = _on_a_word(lambda builder, word: builder.cttz(word, cgutils.false_bit))  # its place, or 64


def deposit_by_steps(bits: Any, places: Any) -> Any:
    """The lowest `bits`, moved one by one to where `places` has its ones."""
    result, one = np.uint64(0), np.uint64(1)
    while bits and places:
        result, bits, places = result | places & -places & -(bits & one), bits >> one, places & places - one
    return result


@intrinsic
def deposit(_: Any, bits: Any, places: Any) -> Any:
    """`deposit_by_steps`, as one instruction where that is quick. Before Zen 3, AMD's takes hundreds of cycles."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if "+bmi2" not in CPU_FEATURES or context.codegen().magic_tuple()[1] in ("bdver4", "znver1", "znver2"):
            return context.compile_internal(builder, deposit_by_steps, signature, values)
        kind = ir.FunctionType(_WORD, [_WORD, _WORD])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.bmi.pdep.64"), values)

    return numba.uint64(numba.uint64, numba.uint64), generate


@inlined
def _stir(lane: Any, word: Any) -> Any:
    lane += word * _PRIMES[1]
    return (lane << np.uint64(31) | lane >> np.uint64(33)) * _PRIMES[0]


@inlined
def hash_bytes(data: Array, seed: int) -> Any:
    """An int64 that tells data apart, at the speed of memory. It is no defence against forgery."""
    a = b = c = d = np.uint64(seed)
    whole = len(data) & -32
    for at in range(0, whole, 32):
        a, b = _stir(a, load_word(data, at)), _stir(b, load_word(data, at + 8))
        c, d = _stir(c, load_word(data, at + 16)), _stir(d, load_word(data, at + 24))
    for at in range(whole, len(data)):
        a = _stir(a, np.uint64(data[at]))
    state = np.uint64(len(data))
    for lane in (a, b, c, d):
        state = absorb(state, lane)
    return np.int64(state)
