"""`jit` and `tl`: Triton's where it is installed, and otherwise just enough of them for the CPU."""

import importlib.util
import os
from collections.abc import Callable
from dataclasses import dataclass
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

__all__ = ["HAS_TRITON", "jit", "tl"]
