"""`jit` and `tl`: Triton's where it is installed, and otherwise just enough of them for the CPU."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from headrace.kernels import scalar

if os.environ.get("HEADRACE_BACKEND") == "interpret":
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this as each function is decorated.


@dataclass(frozen=True)
class _CpuOnlyFunction:
    fn: Callable[..., Any]


HAS_TRITON = importlib.util.find_spec("triton") is not None
jit: Any
if HAS_TRITON:
    import triton
    import triton.language as tl

    jit = triton.jit
else:
    jit, tl = _CpuOnlyFunction, scalar

INTERPRETED = HAS_TRITON and os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:
    from triton.runtime.interpreter import interpreter_builder

    # Half of the interpreter's time would go on overflow tests, whose results it then ignores.
    interpreter_builder.options = replace(interpreter_builder.options, sanitize_overflow=False)


def constants(module: Any, names: str) -> list[Any]:
    """Some of a module's numbers, as the only kind of global that a jit function may use."""
    return [tl.constexpr(getattr(module, name)) for name in names.split()]


__all__ = ["HAS_TRITON", "INTERPRETED", "constants", "jit", "tl"]
