import gc
import os
import sys
import threading
import time

import numpy as np
import pytest
import torch

from headrace import Pipeline, fn, pipeline_def, tensors, types
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.buffers import HostPool
from headrace.pipeline.pipeline import scheduler_of
from headrace.pipeline.sources import Cursor, Epochs, order_named
from tests.support import build, caffe_labels, labels_of, picture, python


def test_pipeline_def_shares_out_the_arguments():
    @pipeline_def(num_threads=3, seed=5)
    def numbers(low, batch_size, high=9):
        assert (batch_size, Pipeline.current().device_id) == (2, None)
        return fn.random.uniform(range=(low, high))

    pipe = numbers(7, high=8, batch_size=2, seed=6, exec_dynamic=True)
    assert (pipe.max_batch_size, pipe.num_threads, pipe.seed, Pipeline.current()) == (2, 3, 6, None)
    assert np.floor(pipe.run()[0].as_array()).tolist() == [7, 7]


def test_a_functions_own_output_dtype_is_not_a_check():
    pipe = pipeline_def(lambda output_dtype: fn.random.coin_flip())(batch_size=2, output_dtype=types.FLOAT16)
    assert pipe.run()[0].dtype is types.INT32


def test_positional_arguments_are_in_dalis_order():
    pipe = Pipeline(4, 2, 0, 12, True, {"cpu_size": 3, "gpu_size": 1})
    assert (pipe.batch_size, pipe.num_threads, pipe.device_id, pipe.seed, pipe.prefetch_queue_depth) == (4, 2, 0, 12, 3)


def test_output_batches(device):
    images = np.stack([picture(4, 5, seed=seed) for seed in range(3)])
    first, second = build(lambda fn, _, x: [fn.flip(x)] * 2, images, device=device).run()
    wanted = images[:, :, ::-1]
    assert isinstance(first, tensors.TensorListGPU if device == "gpu" else tensors.TensorListCPU)
    assert (len(first), first.shape(), first.layout(), first.dtype) == (3, [(4, 5, 3)] * 3, "HWC", types.UINT8)
    assert (first[-1].shape(), first.as_tensor().shape(), first.as_tensor().layout()) == (
        [4, 5, 3],
        [3, 4, 5, 3],
        "NHWC",
    )
    for got in (first.as_cpu().as_array(), torch.from_dlpack(first).cpu(), np.from_dlpack(first.as_cpu().as_tensor())):
        np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal([np.array(sample.as_cpu()) for sample in first], wanted)
    torch.from_dlpack(first[1]).zero_()
    assert not first.at(1).any() and second.at(1).any()
    with pytest.raises(IndexError):
        first[3]


@pytest.mark.parametrize("depth", [1, 3])
def test_build_reads_nothing_and_run_stays_the_queue_depth_ahead(depth):
    asked = []
    pipe = build(lambda fn, _: fn.external_source(lambda: asked.append(0) or np.zeros(4)), prefetch_queue_depth=depth)
    pipe.build()
    assert not asked
    pipe.run()
    assert len(asked) == 1 + depth


def test_the_scheduler_restarts_at_any_epoch_and_position(database):
    def started_at(pipe, epoch, position):
        scheduler_of(pipe).restart(
            Cursor(0, epoch, position, Epochs(order_named(scheduler_of(pipe).readers, "Reader"), lambda _: 5, False))
        )
        return pipe

    def graph(fn, _):
        return fn.readers.caffe(path=database, name="Reader", random_shuffle=True)[1], fn.random.uniform()

    def take(pipe, count):
        return [[labels_of([batch]) for batch in pipe.run()] for _ in range(count)]

    pipe = build(graph, batch_size=2)
    straight = take(started_at(pipe, 0, 0), 20)
    assert take(started_at(pipe, 2, 6), 4) == straight[13:17]
    assert take(started_at(build(graph, batch_size=2), 1, 2), 3) == straight[6:9]


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("headrace")}


@pytest.mark.parametrize("how", ["close", "drop"])
def test_threads_and_files_end_with_the_pipeline(database, how):
    gc.collect()
    before = our_threads()
    pipe = build(lambda fn, _: fn.flip(fn.decoders.image(fn.readers.caffe(path=database)[0])))
    (batch,) = pipe.run()
    copy, threads = batch.at(0).copy(), our_threads() - before
    assert threads
    if how == "close":
        pipe.close()
        assert not any(thread.is_alive() for thread in threads)
        with pytest.raises(HeadraceError, match="closed"):
            pipe.run()
    del pipe
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)
    np.testing.assert_array_equal(batch.at(0), copy)


def test_host_memory_is_recycled_only_when_every_view_is_gone():
    pool = HostPool()
    first = pool.allocate(2**20)
    address, view = first.ctypes.data, torch.from_numpy(first.view(np.float32)[10:])[5:]
    del first
    second = pool.allocate(2**20)
    assert second.ctypes.data != address
    del view
    assert pool.allocate(2**20 + 5).ctypes.data == address


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_pipeline_that_ran_before_a_fork_raises_in_the_child(database):
    pipe = caffe_labels(database)
    pipe.run()
    time.sleep(0.05)
    if (child := os.fork()) == 0:
        try:
            pipe.run()
        except HeadraceError:
            os._exit(7)
        os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


def test_misuse_is_named():
    for make, kind, message in [
        (lambda: Pipeline(), ArgumentError, "batch_size=None is not an integer"),
        (lambda: Pipeline(2, 0), ArgumentError, "num_threads=0"),
        (lambda: Pipeline(2, batchsize=3), ArgumentError, "did you mean 'batch_size'"),
        (lambda: Pipeline(2).run(), HeadraceError, "no outputs"),
        (lambda: fn.optical_flow, AttributeError, "headrace.fn.optical_flow is not implemented"),
        (lambda: fn.readers.video, AttributeError, "headrace.fn.readers.video is not implemented"),
        (lambda: fn.flip(tuple(fn.readers.caffe(path="x"))), ArgumentError, "not a tuple of 2; unpack it"),
        (lambda: fn.flip(fn.random.uniform().gpu(), device="cpu"), ArgumentError, "must be on the CPU"),
        (lambda: fn.cast(fn.random.uniform()), ArgumentError, "'dtype' is required"),
        (lambda: bool(fn.random.coin_flip()), TypeError, "enable_conditionals=True"),
        (lambda: build(lambda *_: [fn.random.normal(name="n") for _ in "ab"]).build(), ArgumentError, "same name"),
    ]:
        with pytest.raises(kind, match=message):
            make()


def test_choosing_a_backend(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    for backend, message in [("cuda", "found no CUDA GPU"), ("tpu", "'tpu' is not one of")]:
        monkeypatch.setenv("HEADRACE_BACKEND", backend)
        with pytest.raises(HeadraceError, match=message):
            build(lambda fn, _: fn.random.uniform().gpu()).build()
    monkeypatch.delenv("HEADRACE_BACKEND")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with pytest.raises(ArgumentError, match="device_id=2 does not exist"):
        build(lambda fn, _: fn.random.uniform().gpu(), device_id=2).build()


def test_the_cpu_path_needs_neither_triton_nor_nvimgcodec_and_warns_once():
    script = """
import sys
sys.modules["triton"] = sys.modules["nvidia.nvimgcodec"] = None
from tests.support import *
file = encode(picture(30, 40))
def graph(fn, types, x):
    return fn.flip(fn.resize(fn.decoders.image(x, device="mixed"), size=(30, 40), interp_type=types.INTERP_CUBIC))
for device_id in range(3):
    assert_close(run(graph, as_bytes([file]), device_id=device_id), [pillow(file)[:, ::-1]])
"""
    assert python("-c", script, HEADRACE_BACKEND="").stderr.count("found no Triton, so it runs on the CPU") == 1


def test_a_torn_compile_cache_is_only_a_miss(tmp_path):
    script = "from tests.support import *; print(run(lambda fn, _: fn.random.uniform()))"
    first = python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).stdout
    files = list(tmp_path.rglob("*.nb?"))
    assert files
    for file in files:
        file.write_bytes(file.read_bytes()[:40])
    assert python("-c", script, NUMBA_CACHE_DIR=str(tmp_path)).stdout == first


def test_declared_outputs_are_checked():
    def run(**declared):
        return build(lambda fn, _, x: (x, fn.random.uniform()), [picture(2, 2)], layout="HWC", **declared).run()

    assert len(run(output_dtype=[types.UINT8, None], output_ndim=(3, 0), output_layout=["HWC", ""])) == 2
    for declared, message in [
        ({"output_dtype": types.UINT8}, "output_dtype declares uint8 for output 1, which has float32"),
        ({"output_ndim": [2, None]}, "output_ndim declares 2 for output 0, which has 3"),
        ({"output_layout": "CHW"}, "declares 'CHW' for output 0, which has 'HWC'"),
        ({"output_ndim": [3]}, "1 entries for the pipeline's 2 outputs"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            run(**declared)


def test_the_switch_interval_is_short_only_while_there_is_work():
    usual, seen = sys.getswitchinterval(), []
    graph = lambda fn, _, x: fn.python_function(x, function=lambda x: seen.append(sys.getswitchinterval()) or x)
    (pipe := build(graph, np.zeros(4, np.int32))).run()
    pipe.close()
    assert seen[-1] < 2e-4 < usual == sys.getswitchinterval()
