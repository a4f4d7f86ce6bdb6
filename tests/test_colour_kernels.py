import pytest

from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice
from tests.support import INTERPRETED, build, picture


def every_stage(fn, types, images):
    twisted = fn.brightness_contrast(fn.color_twist(images, hue=9), contrast=2)
    converted = fn.color_space_conversion(twisted, image_type=types.RGB, output_type=types.YCbCr)
    noisy = fn.noise.salt_and_pepper(fn.noise.gaussian(fn.equalize(converted)))
    jittered = fn.color_jitter(noisy, brightness=0.4, contrast=0.4, saturation=0.4, hue=0.1)
    floats = fn.lookup_table(fn.random_erasing(jittered, fill_value="random"), keys=1, values=2)
    return fn.random_erasing(floats, fill_value="random", probability=1)


@pytest.mark.skipif(INTERPRETED, reason="Triton cannot compile and interpret in one process")
def test_the_colour_kernels_compile_without_spills(monkeypatch):
    from headrace.kernels import offline

    monkeypatch.setattr(pipeline, "choose_device", lambda *_: InterpretedDevice())
    with offline.compiling_for(90) as kernels:
        build(every_stage, [picture(9, 9)] * 8, device="gpu").run()
    assert len(set(kernels)) >= 7 and "flatten" in {kernel.name for kernel in kernels}
    assert {(usage.spills, usage.stack) for usage in map(offline.usage, set(kernels))} == {(0, 0)}
