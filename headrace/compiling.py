"""How headrace's Numba functions are compiled and cached, and the raw memory access that they share."""

import contextlib
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.extending import intrinsic


@cache
def _checksum(folder: Path) -> int:
    return zlib.crc32(b"".join(file.read_bytes() for file in [Path(__file__), *sorted(folder.glob("*.py"))]))


def compiled(function: Callable[..., Any]) -> Any:
    """Compile a function on first use, to run without the GIL, and keep the machine code on disk."""
    # Numba notices edits to a function's own file only, so its cache entry is named after its neighbours too.
    function.__qualname__ += f"_{_checksum(Path(function.__code__.co_filename).parent):08x}"
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # With no writable folder, each process compiles for itself.
        dispatcher.enable_caching()
    return dispatcher


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only compiled code calls. Without a Python entry point, that takes half the time."""
    return numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A `helper` for inner loops: it is always inlined, and may not allocate, so it counts no references."""
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True, "_nrt": False}
    return numba.njit(error_model="numpy", **options)(function)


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
