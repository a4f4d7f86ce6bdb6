"""`explain`, `stats`, the profiler's ranges, `show` and `doctor`."""

import os
import re
import subprocess
import sys
import time
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image

import headrace
from headrace.errors import ArgumentError
from headrace.plugin.pytorch import DALIClassificationIterator
from tests.support import ROOT, as_bytes, build, encode, labels_of, picture, python

IMAGES = [picture(40, 40), picture(40, 40, seed=1)]


def recipe(fn, database, device="cpu"):
    jpegs, labels = fn.readers.caffe(path=database, name="<Reader & co>")
    images = fn.resize(fn.decoders.image(jpegs, device=device), size=60, name="first")
    images = fn.crop_mirror_normalize(fn.resize(images, size=40), crop=(20, 20), mirror=fn.random.coin_flip())
    return images, labels


def test_explain_names_kernels_windows_and_reasons_and_loses_no_batch(database, decoder_device):
    pipe = build(lambda fn, _: recipe(fn, database, decoder_device))
    text, place = pipe.explain(), "on the CPU" if decoder_device == "cpu" else "on the GPU"
    assert text.startswith("2 kernels for each batch") and repr(text) == text
    assert f"kernel    resize + crop_mirror_normalize, {place}" in text
    assert "not fused with resize 'first': two interpolations in a row" in text
    window = re.search(r"window is \[(\d+):(\d+), (\d+):(\d+), 0:3\] of \(61, 130, 3\)", text).groups()
    np.testing.assert_allclose(np.int64(window), [15, 46, 32, 98], atol=4)  # the central half, and margins
    assert labels_of(pipe.run()) == [0, 1, 2, 3] and pipe.explain() == text


def test_explain_shows_phases_and_calls_no_function_again():
    calls = []

    def graph(fn, _, x):
        return fn.flip(fn.python_function(fn.crop(x, crop=(8, 8)), function=lambda x: calls.append(0) or x))

    pipe = build(graph, IMAGES)
    steps = [line.split(",")[0].split() for line in pipe.explain().splitlines()[2:] if line[0] != " "]
    assert steps == [["kernel", "crop"], ["function", "python_function"], ["kernel", "flip"]]
    pipe.run()
    assert len(calls) == 2
    assert "fuse=False" in build(lambda fn, _, x: fn.flip(fn.flip(x)), IMAGES, fuse=False).explain()


def test_a_pipeline_draws_itself_even_with_no_data(database):
    texts = list(ElementTree.fromstring(build(lambda fn, _: recipe(fn, database))._repr_svg_()).itertext())
    assert "readers.caffe '<Reader & co>'" in texts and texts.count("kernel 2, CPU") == 2
    assert "flip" in build(lambda fn, _: fn.flip(fn.external_source(name="fed")))._repr_svg_()
    assert headrace.Pipeline(1)._repr_svg_() is None


@pytest.mark.parametrize("slow", ["loader", "model"])
def test_stats_name_the_bottleneck(slow):
    def function():
        time.sleep(0.02 * (slow == "loader"))
        return np.zeros(1)

    pipe = build(lambda fn, _: fn.python_function(function=function), batch_size=1)
    assert pipe.stats().bottleneck is None
    for _ in range(5):
        pipe.run()
        time.sleep(0.2 * (slow == "model"))
    stats = pipe.stats(reset=True)
    assert (stats.bottleneck, stats.batches, pipe.stats().batches) == (slow, 5, 0)
    assert str(stats).startswith(f"The {slow} is the bottleneck")
    assert ("your Python functions" in stats.verdict) == (slow == "loader")


def test_stats_count_each_decoding_path_and_the_memory():
    files = as_bytes([encode(picture(400, 400), quality=95)] * 3 + [encode(picture(400, 400), "PNG")])
    pipe = build(lambda fn, _: fn.decoders.image_crop(fn.external_source([files], cycle=True), crop=(200, 200)))
    for _ in range(6):
        pipe.run()
    first = pipe.stats(reset=True)
    pipe.run()
    assert pipe.stats().decoded == {"seek index": 0.75, "libdeflate": 0.25} and first.decoded["Numba"] > 0
    assert first.working.keys() == {"sources", "plan", "decode"} and min(first.working.values()) > 0
    assert first.memory["host buffers"] > first.memory["batches in flight"] == 2 * 4 * 200 * 200 * 3


def test_stages_are_ranges_in_torchs_profiler(database):
    def ranges(**options):
        pipe = build(lambda fn, _: recipe(fn, database))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], **options) as profile:
            pipe.run()
            pipe.close()
        return {event.name.removeprefix("headrace.") for event in profile.events() if "headrace" in event.name}

    assert ranges() >= {"wait.read_and_plan", "wait.decode_and_kernels"}
    every_thread = torch.profiler._ExperimentalConfig(profile_all_threads=True)
    assert ranges(experimental_config=every_thread) >= {"read", "plan", "decode", "kernels"}


def tiles(sheet, count=2, size=40):
    return np.stack([np.asarray(sheet)[4 : 4 + size, 4 + i * (size + 4) :][:, :size] for i in range(count)]).astype(int)


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0, 255), ((124, 116, 104), (58, 20, 99))])
@pytest.mark.parametrize("dtype", ["FLOAT", "BFLOAT16"])
def test_show_undoes_layout_and_normalisation(device, layout, mean, std, dtype):
    images = np.stack(IMAGES)
    images[:, 0, :2] = [[0], [255]]
    options = {"mean": mean, "std": std, "output_layout": layout, "dtype": getattr(headrace.types, dtype)}
    (batch,) = build(lambda fn, _, x: fn.crop_mirror_normalize(x, **options), images, device=device).run()
    for given in (batch, batch.as_torch(), batch.as_tensor(), list(batch.as_array())):
        assert np.abs(tiles(headrace.show(given, size=40)) - images).max() <= 1


def test_show_finds_labels_and_boxes_and_saves(tmp_path):
    boxes = [np.float32([[0.25, 0.25, 0.75, 1]]), np.zeros((0, 4), np.float32)]
    outputs = build(lambda _, __, *nodes: nodes, np.int32([[3], [1]]), boxes, IMAGES).run()
    sheet = headrace.show(outputs, size=40, path=tmp_path / "sheet.png")
    assert sheet == headrace.show(IMAGES, [3, 1], [[[10, 10, 20, 30]], []], size=40, box_format="xywh")
    assert sheet != headrace.show(outputs, size=40, names=["a", "b", "c", "d"])
    assert tiles(Image.open(tmp_path / "sheet.png"))[0, 30, 9].tolist() == [255, 59, 48]
    assert (tiles(sheet)[1] == IMAGES[1]).all() and np.asarray(sheet)[44:58].min() < 99


def test_show_takes_an_iterators_step_and_odd_images_and_refuses_others(database, jpegs):
    step = next(DALIClassificationIterator(build(lambda fn, _: recipe(fn, database))))
    assert headrace.show(step, size=20, columns=3).size == (3 * 24 + 4, 2 * 38 + 4)
    odd = [np.ones((1, 900)), np.full((5, 5, 1), np.nan), np.ones((3, 2, 6, 6)), np.ones((0, 6, 3))]
    assert headrace.show(odd, size=10).size == (4 * 14 + 4, 18)
    with pytest.raises(ArgumentError, match="still encoded"):
        headrace.show(as_bytes(jpegs))
    with pytest.raises(ArgumentError, match="1 labels for 2 images"):
        headrace.show(IMAGES, [1])


def test_the_doctor_tries_each_device():
    report = python("-m", "headrace", "doctor", HEADRACE_BACKEND="auto" if torch.cuda.is_available() else "interpret")
    states = {line[6:29].strip(): line[:6].strip() for line in report.stdout.splitlines()}
    assert {states[name] for name in ("Triton", "CPU batch", "GPU batch, nvimgcodec", "GPU batch, triton")} == {"ok"}


def test_the_doctor_says_how_to_mend_a_missing_compiler():
    command, environment = [sys.executable, "-m", "headrace", "doctor"], os.environ | {"CC": "no-such-compiler"}
    report = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment)
    assert "no-such-compiler not found" in report.stdout and "install gcc" in report.stdout
    assert report.returncode == torch.cuda.is_available()
