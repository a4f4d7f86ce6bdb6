"""What can be checked of the GPU code with no GPU: its results in the interpreter, and its machine code."""

import re
import subprocess

import numpy as np
import pytest
import torch

from headrace import types
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice
from tests.support import INTERPRETED, as_bytes, build, python

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")


def test_the_gpu_tests_pass_in_the_interpreter():
    result = python(
        "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", HEADRACE_BACKEND="interpret", timeout=900
    )
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 50


class AbsentGpu:
    """A driver that can only compile. Triton keeps kernels by device, so each target has its own number."""

    def __init__(self, architecture):
        self.architecture = architecture

    def get_current_device(self):
        return self.architecture

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return triton.backends.compiler.GPUTarget("cuda", self.architecture, 32)


def every_kernel(fn, _, jpegs, volumes):
    """Between them, these use every jit function, every filter and every type."""
    images, volumes = fn.decoders.image(jpegs, device="mixed"), volumes.gpu()
    raw = fn.external_source([np.zeros((4, 2, 2, 3), np.uint8)], layout="HWC")
    resized = fn.resize(images, resize_shorter=40)
    normalized = {"crop": (32, 32), "mirror": fn.random.coin_flip(), "mean": (1, 2, 3), "std": (4, 5, 6)}
    volumes = fn.crop(volumes)  # This names the axes DHWC.
    padded = {"pad_output": True, "out_of_bounds_policy": "pad", "output_layout": "HWC"}
    return [
        images,
        *(fn.decoders.image(jpegs, device="mixed", decoder="triton", output_type=to) for to in (types.RGB, types.GRAY)),
        fn.crop_mirror_normalize(resized, **normalized),
        fn.crop_mirror_normalize(resized, dtype=types.BFLOAT16, **normalized, **padded),
        fn.crop_mirror_normalize(images, dtype=types.FLOAT16, **normalized),
        fn.resize(images, size=9, interp_type=fn.random.uniform(range=(0, 5), dtype=types.INT32)),
        fn.resize(volumes, size=5, interp_type=types.INTERP_LANCZOS3),
        fn.decoders.image(raw, output_type=types.GRAY, device="mixed"),
        *(chain_of_casts(fn, volumes, names) for names in ("INT64 UINT16 BFLOAT16 UINT64 FLOAT64 INT32", "BOOL INT8")),
    ]


def chain_of_casts(fn, data, names):
    for name in names.split():
        data = fn.cast(data, dtype=getattr(types, name))
    return data


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_without_spills(monkeypatch, tmp_path, jpegs, architecture):
    from headrace.kernels import gpu

    kernels = []
    monkeypatch.setattr(triton.runtime.driver, "_active", AbsentGpu(architecture))
    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    monkeypatch.setattr(gpu, "start", lambda kernel, _, *given: kernels.append(kernel.warmup(*given, grid=(1,))))
    build(every_kernel, as_bytes(jpegs[:4]), torch.zeros(4, 3, 4, 5, 2)).run()
    assert len(kernels) >= 9 + 2 * 6
    for kernel in set(kernels):
        assert kernel.asm["cubin"]
        (source := tmp_path / "kernel.ptx").write_text(kernel.asm["ptx"])
        target = re.search(r"\.target (\w+)", kernel.asm["ptx"])[1]
        command = [triton.knobs.nvidia.ptxas.path, "-v", f"--gpu-name={target}", source, "-o", tmp_path / "kernel.o"]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert target.startswith(f"sm_{architecture}")
        assert " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads" in report
