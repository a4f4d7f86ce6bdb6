"""`check`: tests an author's operator on both devices, with no GPU.

A process can either compile Triton or interpret it, so each of those gets its own.
"""

import functools
import inspect
import io
import linecache
import marshal
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from types import CodeType
from typing import Any

import cloudpickle
import numpy as np

from headrace import fn
from headrace.errors import HeadraceError
from headrace.kernels.language import HAS_TRITON, jit
from headrace.pipeline import Pipeline
from headrace.types import Array

_ARCHITECTURE = 90


@dataclass(frozen=True, repr=False)
class Report:
    """The largest `differences` that were found, and the most that any one of the kernels uses."""

    name: str
    differences: dict[str, float]
    kernels: int
    registers: int
    spills: int  # bytes

    def __repr__(self) -> str:
        lines = [f"  {what}: the largest difference is {size:g}" for what, size in self.differences.items()]
        kernels = f"{self.kernels} kernel{'s' * (self.kernels != 1)}"
        usage = f"  sm_{_ARCHITECTURE}: {kernels}, {self.registers} registers, {self.spills} bytes of spills"
        return "\n".join([f"{self.name} passes", *lines, usage])


@dataclass(frozen=True)
class _Trial:
    operator: Callable[..., Any]
    batches: list[list[Array]]
    arguments: dict[str, Any]

    def run(self, on_gpu: bool, fuse: bool = True) -> list[Array]:
        """The operator's results, with flips before and after it to fuse with."""
        with Pipeline(len(self.batches[0]), 1, seed=0, prefetch_queue_depth=1, fuse=fuse) as pipe:
            nodes = []
            for batch in self.batches:
                node = fn.external_source([batch], device="gpu" if on_gpu else "cpu")
                nodes.append(fn.flip(fn.flip(node, vertical=1), vertical=1) if batch[0].ndim == 3 else node)
            result = self.operator(*nodes, **self.arguments)
            is_staged = hasattr(self.operator, "fn") and self.batches[0][0].ndim == 3
            pipe.set_outputs(fn.flip(result) if is_staged else result)
        try:
            output = pipe.run()[0].as_cpu()
            return [output.at(index) for index in range(len(output))]
        finally:
            pipe.close()

    def interpret(self) -> dict[str, list[Array]]:
        return {"fused": self.run(True), "unfused": self.run(True, fuse=False)}

    def compile(self) -> list[Any]:
        from headrace.kernels import offline

        os.environ["HEADRACE_BACKEND"] = "interpret"  # Triton is imported, so this only puts host memory in its place.
        with offline.compiling_for(_ARCHITECTURE) as kernels:
            self.run(True)
        return list(map(offline.usage, set(kernels)))


def check(operator: Callable[..., Any], /, *batches: Sequence[Array], **arguments: Any) -> Report:
    """Compare an operator on the CPU with Triton's interpreter, and fused with unfused, and compile it for sm_90.

    `batches` are its inputs, each a list of arrays; the default is a few small RGB images. `arguments` are constants.
    Results must agree to one level, or for floats to 1e-3 of their size. Otherwise it raises `HeadraceError`.
    """
    if not HAS_TRITON:
        raise HeadraceError("extend.check needs Triton, which is not installed")
    inputs = sum(one.kind is one.POSITIONAL_ONLY for one in inspect.signature(operator).parameters.values())
    given = [list(map(np.asarray, batch)) for batch in batches] or [_images(seed) for seed in range(max(inputs, 1))]
    trial = _Trial(operator, given, arguments)
    on_cpu = [trial.run(False), trial.run(False, fuse=False)] if getattr(operator, "has_cpu_version", True) else []
    _Pickler(file := io.BytesIO()).dump(trial)
    with ThreadPoolExecutor() as pool:
        compiled, interpreted = pool.map(functools.partial(_in_a_process, file.getvalue()), ["compile", "interpret"])
    pairs = {"fused against unfused, in the interpreter": tuple(interpreted.values())}
    if on_cpu:
        pairs["fused against unfused, on the CPU"] = tuple(on_cpu)
        pairs["the CPU against the interpreter"] = on_cpu[0], interpreted["fused"]
    differences = {what: _difference(f"{operator.__name__}: {what}", *pair) for what, pair in pairs.items()}
    most = (max((getattr(usage, field) for usage in compiled), default=0) for field in ("registers", "spills"))
    return Report(operator.__name__, differences, len(compiled), *most)


def _images(seed: int) -> list[Array]:
    random = np.random.default_rng(seed)
    return [random.integers(0, 256, (*size, 3), np.uint8) for size in ((37, 53), (64, 32), (9, 17))]


def _difference(what: str, first: list[Array], second: list[Array]) -> float:
    largest = 0.0
    for sample, (one, other) in enumerate(zip(first, second)):
        is_float, one, other = one.dtype.kind == "f", one.astype(np.float64), other.astype(np.float64)
        scale = np.abs(one[np.isfinite(one)]).max(initial=0)
        wrong = ~np.isclose(one, other, rtol=0, atol=1e-3 * scale if is_float else 1, equal_nan=True)
        if wrong.any():
            at = tuple(np.argwhere(wrong)[0].tolist())
            raise HeadraceError(
                f"{what}: {wrong.sum()} of the {wrong.size} values of sample {sample} differ; "
                f"at {at} they are {one[at]:g} and {other[at]:g}"
            )
        finite = np.isfinite(one)
        largest = max(largest, float(np.abs(one[finite] - other[finite]).max(initial=0)))
    return largest


def _code_again(data: bytes, lines: list[str]) -> CodeType:
    code = marshal.loads(data)
    linecache.cache[code.co_filename] = (0, None, lines, code.co_filename)  # A notebook's cells are in no file.
    return code


class _Pickler(cloudpickle.Pickler):
    """Triton compiles from source text, so code takes that along."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            return _code_again, (marshal.dumps(value), linecache.getlines(value.co_filename))
        if type(value).__name__ in ("JITFunction", "InterpretedFunction"):
            return jit, (value.fn,)
        return super().reducer_override(value)


def _in_a_process(trial: bytes, method: str) -> Any:
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["HEADRACE_BACKEND"] = "interpret" if method == "interpret" else "cpu"
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "trial")).write_bytes(trial)
        script = f"import sys, {__name__} as check; check._serve(*sys.argv[1:])"
        done = subprocess.run([sys.executable, "-c", script, path, method], env=environment, capture_output=True)
        if done.returncode:
            ending = done.stderr.decode(errors="replace")[-2000:]
            cause = "crashed, as an access out of bounds does" if done.returncode < 0 else "failed"
            raise HeadraceError(f"the attempt to {method} the operator {cause}\n{ending}")
        result = pickle.loads(path.read_bytes())
    if isinstance(result, HeadraceError):
        raise result
    return result


def _serve(file: str, method: str) -> None:
    path = Path(file)
    try:
        result = getattr(pickle.loads(path.read_bytes()), method)()
    except HeadraceError as error:
        result = error
    path.write_bytes(pickle.dumps(result))
