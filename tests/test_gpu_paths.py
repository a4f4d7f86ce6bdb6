"""GPU paths that small pictures and a matching driver never take, and the command that times a GPU."""

import sys
import time

import numpy as np
import pytest

from headrace import doctor, types
from headrace.readers import nvimgcodec, nvimgcodec_api
from tests.support import INTERPRETED, as_bytes, assert_close, build, encode, picture, pillow, run, samples


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "dtype"), [(2, np.int16), (3, np.uint8), (3, np.float64), (4, np.float32)])
def test_whole_and_partial_blocks_are_interleaved_at_any_alignment(channels, dtype):
    images = [picture(*size, channels).astype(dtype) for size in [(91, 93), (1, 2), (97, 89), (2, 1), (64, 128)]]
    flipped = run(lambda fn, _, x: fn.flip(x), images, device="gpu", layout="HWC")
    assert_close(flipped, [image[:, ::-1] for image in images])


@pytest.mark.gpu
def test_rows_that_do_not_follow_one_another_are_interleaved():
    frames = picture(15, 4).reshape(3, 5, 4, 3)
    resized = lambda fn, x: fn.resize(x, size=(10, 8), interp_type=types.INTERP_NN)
    got = run(lambda fn, _, x: fn.transpose(resized(fn, x), perm=[1, 0, 2, 3]), [frames], device="gpu", layout="FHWC")
    assert_close(got, [frames.repeat(2, 1).repeat(2, 2).swapaxes(0, 1)])


def test_a_driver_too_old_for_nvimgcodec_is_named_with_its_remedy(monkeypatch):
    if not (nvimgcodec.is_usable() and nvimgcodec_api.library().cuda == 13):
        pytest.skip("it needs nvImageCodec for CUDA 13")
    monkeypatch.setattr(nvimgcodec_api, "driver_version", lambda: 12080)
    monkeypatch.setattr(nvimgcodec, "_suits_the_driver", nvimgcodec._suits_the_driver.__wrapped__)
    with pytest.warns(UserWarning, match="--force-reinstall 'nvidia-nvimgcodec-cu12"):
        assert not nvimgcodec.is_usable(device_id=0)
    for driver, is_wrong in [(12080, True), (13000, False)]:
        assert ("cu12" in next(doctor._decoder_findings(True, driver)).remedy) == is_wrong


@pytest.mark.gpu
def test_without_nvjpeg_the_cpus_decoder_takes_its_place(monkeypatch, jpegs):
    monkeypatch.setattr(nvimgcodec, "is_usable", lambda _: False)
    files = [jpegs[0], encode(picture(9, 8), "BMP"), encode(picture(30, 20), progressive=True), jpegs[1]]
    pipe = build(lambda fn, _, x: fn.decoders.image(x, device="mixed", decoder="nvimgcodec"), as_bytes(files))
    assert_close(samples(pipe.run()[0]), list(map(pillow, files)))
    assert pipe.stats().decoded == {"Numba": 0.75, "Pillow": 0.25}


@pytest.fixture
def suite(monkeypatch, tmp_path):
    from bench import gpu

    monkeypatch.setattr(gpu, "LOG", tmp_path / "log")
    gpu.LOG.touch()
    return gpu


@pytest.mark.gpu
def test_the_gpu_benchmark_records_each_outcome_and_goes_on(suite, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "kornia", None)
    monkeypatch.setattr("bench.gpu_operators.CASES", {"flip": lambda kit: 1 / 0})
    for part in ("kernels", "operators"):
        monkeypatch.setattr(sys, "argv", ["gpu", "--measure", part, "--only", "flip, HWC", "flip, h", "flip, K"])
        suite.main()
    kernels, operators = suite.recorded().values()
    assert kernels["flip, HWC uint8"]["flip, HWC uint8"]["bytes"] > 2 * 4 * 24 * 32 * 3
    assert "ZeroDivisionError" in operators["flip, headrace"]["error"]
    assert operators["flip, Kornia"] == {"absent": "kornia"}
    assert capsys.readouterr().out.count("no GPU figure") == 3 * INTERPRETED


def test_a_part_of_the_gpu_benchmark_is_stopped_at_its_deadline(suite):
    assert suite.run_until(time.monotonic() + 0.1, ["-c", "import time; time.sleep(600)"]) is None
    assert suite.run_until(time.monotonic() + 600, ["-c", "raise SystemExit(3)"]) == 3
