"""What can be checked of the GPU code with no GPU: its results in the interpreter, and its machine code."""

import functools
import re

import numpy as np
import pytest
import torch
import triton.language as tl
from triton.language.extra import libdevice

from bench import gpu_code
from headrace import extend, math, types
from headrace.auto_aug.rand_augment import rand_augment
from headrace.pipeline import conditionals, pipeline
from headrace.pipeline.devices import InterpretedDevice
from tests.support import INTERPRETED, as_bytes, build, picture, python

pytestmark = pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")


def test_the_gpu_tests_pass_in_the_interpreter():
    result = python(
        "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", HEADRACE_BACKEND="interpret", timeout=900
    )
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 50


@extend.pixel_op
def everything(r, g, b, x, y, random, steps=3):
    angle, grain = libdevice.atan2(y, x), random.normal()
    return tl.exp(angle) + r**0.7 + grain, tl.sqrt(g) * libdevice.tanh(x % 7), b.to(tl.int32) // steps + tl.log2(y)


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
        fn.water(images, interp_type=types.INTERP_LINEAR),
        everything(resized),
        fn.rotate(volumes, angle=9, axis=(1, 2, 3), fill_value=0),
        fn.warp_affine(images, matrix=(1, 0, 0, 0, 1, 0), interp_type=types.INTERP_NN),
        fn.slice(images, start=(-5, -5), out_of_bounds_policy="reflect"),
        fn.coord_transform(fn.gaussian_blur(images, sigma=1), M=2),
        fn.normalize(images, axes=(0, 1)) + fn.reductions.max(volumes) + fn.reductions.min(images),
        fn.reductions.std_dev(volumes, fn.reductions.mean(volumes)),
        (images // 3 % 5 << 1) ** images + math.asinh(images) * math.cbrt(images),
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
def test_every_kernel_compiles_without_spills(monkeypatch, jpegs, architecture):
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    with offline.compiling_for(architecture) as kernels:
        build(every_kernel, as_bytes(jpegs[:4]), torch.zeros(4, 3, 4, 5, 2)).run()
    assert len(kernels) >= 11 + 2 * 6
    for kernel in set(kernels):
        usage = offline.usage(kernel)
        assert kernel.asm["cubin"] and usage.target.startswith(f"sm_{architecture}")
        assert usage.registers > 0 and (usage.spills, usage.stack) == (0, 0)


def test_stages_round_as_the_cpu_does(monkeypatch):
    """The interpreter divides exactly and rounds each product, so only the compiled code can show this."""
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    with offline.compiling_for(90) as kernels:
        build(lambda fn, _, x: math.sqrt(x * x + 3) / x, np.ones((2, 9), np.float32), device="gpu").run()
    found = set(re.findall(r"\b(?:div|sqrt|mul|fma)\.[\w.]*f32", kernels[0].asm["ptx"].replace(".ftz", "")))
    assert found == {"div.rn.f32", "sqrt.rn.f32", "mul.rn.f32"}


def branching(fn, _, images):
    if fn.random.coin_flip():
        images = everything(images)
    return images


def side_by_side(fn, _, images):
    if fn.random.coin_flip():
        return fn.resize(images, size=12)
    return fn.rotate(images, angle=9) if fn.random.coin_flip() else fn.resize(fn.flip(images), size=5)


def augmenting(fn, _, images):
    return rand_augment(images, n=1, m=9)


@pytest.mark.parametrize(("graph", "jumps"), [(branching, 1), (side_by_side, 1), (augmenting, 0)])
def test_branches_compile_without_spills(monkeypatch, graph, jumps):
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    defined = lambda *given: conditionals.defined(functools.partial(graph, *given))
    with offline.compiling_for(90) as kernels:
        build(defined, [picture(9, 9)] * 64, device="gpu", layout="HWC").run()
    assert {(usage.spills, usage.stack) for usage in map(offline.usage, set(kernels))} == {(0, 0)}
    # Two of a kernel's branches may choose how to store.
    assert max(kernel.asm["ttgir"].count("scf.if") for kernel in kernels if kernel.name == "fused") >= 2 + jumps


@pytest.mark.parametrize(("case", "widest"), [("flip, HWC uint8", 4), ("flip, normalize to HWC float32", 16)])
def test_interleaved_pixels_are_stored_four_elements_at_a_time(case, widest):
    from headrace.kernels import offline

    (kernel,) = gpu_code.compiled(case, 90).values()
    assert max(gpu_code.widths(offline.instructions(kernel), "STG")) == widest
