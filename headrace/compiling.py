"""How headrace's Numba functions are compiled, and the machine operations that Numba lacks."""

import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

from headrace.code_cache import cached

if numba.config.DISABLE_JIT:
    raise RuntimeError("headrace's loops work on raw memory and cannot run as Python: unset NUMBA_DISABLE_JIT")
if hasattr(os, "register_at_fork"):  # A child forked while another thread compiles would wait for this lock for ever.
    _lock = global_compiler_lock._lock
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)

# Those that code is compiled for. With NUMBA_CPU_NAME=generic there are none, whatever this processor has.
CPU_FEATURES = codegen.get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES


def compiled(function: Callable[..., Any], nogil: bool = True) -> Any:
    """Compile a function on first use, to run without the GIL, and keep the machine code on disk.

    It may not allocate. Counting references to each slice would cost atomic operations, and compile time.
    """
    return cached(numba.njit(nogil=nogil, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)(function))


def brief(function: Callable[..., Any]) -> Any:
    """Like `compiled`, but it keeps the GIL: beside a busy thread, getting that back takes milliseconds."""
    return compiled(function, nogil=False)


def apart(function: Callable[..., Any]) -> Any:
    """Like `inlined`, for a large function or a hot loop that is better compiled once, by itself."""
    return inlined(function, always=False)


def inlined(function: Callable[..., Any], always: bool = True) -> Any:
    """Compile a function into each of its `compiled` callers."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": always, "_nrt": False}
    dispatcher = numba.njit(error_model="numpy", **options)(function)
    # Numba would compile it again for each constant that it is called with. Inlining propagates those anyway.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda kinds, named: template(tuple(map(numba.types.unliteral, kinds)), named)
    return dispatcher


def read_only(array: Any) -> Any:
    """A view that cannot be written to. Numba would compile a function once for each kind."""
    view = array.view()
    view.flags.writeable = False
    return view


@intrinsic
def pointer(_: Any, address: Any, dtype: Any) -> Any:
    """`pointer(address, np.float32)` can be indexed like an array, with no test for a negative index."""
    result = numba.types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(numba.int64, dtype), generate


@intrinsic
def address_of(_: Any, array: Any) -> Any:
    """Where an array's first element is. The caller must keep the array alive."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.ptrtoint(data, context.get_value_type(numba.int64))

    return numba.int64(array), generate


@intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """Keeps a rare path, and its need for registers, out of a hot loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(cgutils.bool_t, [cgutils.bool_t] * 2)
        return builder.call(
            builder.module.declare_intrinsic("llvm.expect", [cgutils.bool_t], kind), [values[0], cgutils.false_bit]
        )

    return numba.boolean(numba.boolean), generate


@intrinsic
def either(_: Any, condition: Any, first: Any, second: Any) -> Any:
    """`first if condition else second`, with no jump, for a condition that the processor cannot foresee."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        chosen = builder.select(*values)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return first(numba.boolean, first, first), generate


@intrinsic
def stream_line(_: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes to an aligned address, past the caches. Other threads may not see them before a `fence`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, start = (builder.inttoptr(value, ir.VectorType(ir.IntType(64), 8).as_pointer()) for value in values)
        store = builder.store(builder.load(start, align=1), to, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(numba.int64, numba.int64), generate


@intrinsic
def fence(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


@intrinsic
def call_native(_: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at an address with a tuple of integers and addresses, and return its `int`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        words = cgutils.unpack_tuple(builder, values[1])
        kind = ir.FunctionType(ir.IntType(32), [word.type for word in words])
        return builder.call(builder.inttoptr(values[0], kind.as_pointer()), words)

    return numba.int32(numba.int64, numba.types.UniTuple(numba.int64, len(arguments))), generate
