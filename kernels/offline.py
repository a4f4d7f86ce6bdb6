"""Compiles Triton kernels for a GPU that is not there, and reads the assembler's report on them."""

import contextlib
import re
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import triton

from headrace.kernels import gpu


class Usage(NamedTuple):
    """Of one thread. Spills and stack are in bytes, and are slow."""

    target: str
    registers: int
    spills: int
    stack: int


class _AbsentGpu:
    """A driver that can only compile. Triton keeps kernels by device, so each target has its own number."""

    def __init__(self, architecture: int) -> None:
        self._architecture = architecture

    def get_current_device(self) -> int:
        return self._architecture

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> Any:
        return triton.backends.compiler.GPUTarget("cuda", self._architecture, 32)


@contextlib.contextmanager
def compiling_for(architecture: int) -> Iterator[list[Any]]:
    """Meanwhile, in the whole process, each launch only compiles its kernel and adds it to the list."""
    driver, kernels = triton.runtime.driver, list[Any]()
    before, driver._active, gpu.compiled_only = driver._active, _AbsentGpu(architecture), kernels
    try:
        yield kernels
    finally:
        driver._active, gpu.compiled_only = before, None


def usage(kernel: Any) -> Usage:
    code = kernel.asm["ptx"]
    target = re.findall(r"\.target (\w+)", code)[0]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(code)
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"--gpu-name={target}", "kernel.ptx"]
        report = subprocess.run(command, capture_output=True, text=True, check=True, cwd=folder).stderr
    counts = (re.findall(rf"(\d+) {what}", report) for what in ("registers", "bytes spill", "bytes stack"))
    return Usage(target, *(sum(map(int, found)) for found in counts))


def instructions(kernel: Any) -> list[str]:
    """The machine code, without predicates and padding."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.nvdisasm.path, "-c", file.name]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return [text for text in re.findall(r"/\*[\da-f]+\*/\s+(?:@\S+ )?(.*?) ?;", listing) if text != "NOP"]
