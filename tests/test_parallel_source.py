import gc
import multiprocessing
import os
import random
import re
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from headrace.errors import ArgumentError, FunctionError
from headrace.plugin.pytorch import DALIGenericIterator
from tests.support import ROOT, assert_close, build, labels_of, python, samples
from tests.test_external_source import BATCHES, drain, generate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def parallel(*positional, workers=2, method="fork", batch_size=4, seed=1, **arguments):
    graph = lambda fn, _: fn.external_source(*positional, **{"parallel": True} | arguments)
    return build(graph, batch_size=batch_size, py_num_workers=workers, py_start_method=method, seed=seed)


def process_id(_):
    return np.int32(os.getpid())


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def shared_files():
    """Open files with no name: memfds, or where Python lacks those, temporary files."""
    return sum(os.path.realpath(link).endswith("(deleted)") for link in Path("/proc/self/fd").iterdir())


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


def ragged(info):
    if info.idx_in_epoch >= 22:
        raise StopIteration
    generator = np.random.default_rng([info.epoch_idx, info.idx_in_epoch])
    pixels = generator.integers(0, 256, (info.idx_in_epoch % 7 * 30 * info.iteration, 99, 3), np.uint8)
    return pixels[:, ::-1], torch.tensor([info.iteration, info.idx_in_batch]), np.float32(info.epoch_idx)


def whole(info):
    if info.iteration >= 4:
        raise StopIteration
    return np.full((info.iteration + 1, 2), info.epoch_idx), [b"a" * info.iteration] * (info.iteration + 1)


def epochs(pipe, count=2):
    taken = []
    for _ in range(count):
        with pytest.raises(StopIteration):
            while True:
                taken.append(pipe.run())  # Kept, so that memory used twice would show.
        pipe.reset()
    return [sample for outputs in taken for batch in outputs for sample in samples(batch)]


@pytest.mark.parametrize(("workers", "depth"), [(1, 1), (3, 2), (5, 1)])
@pytest.mark.parametrize(
    ("source", "arguments"),
    [
        (ragged, {"num_outputs": 3, "batch": False}),
        (whole, {"num_outputs": 2, "batch": True, "batch_info": True}),
        (generate, {"batch": True, "cycle": "raise"}),
    ],
)
def test_results_equal_the_serial_sources(source, arguments, workers, depth):
    expected = epochs(parallel(source, parallel=False, **arguments))
    assert_close(epochs(parallel(source, workers=workers, prefetch_queue_depth=depth, **arguments)), expected)


def test_results_equal_dalis(device):
    dali = pytest.importorskip("nvidia.dali")
    arrays = lambda info: [np.array(part) for part in ragged(info)]  # DALI needs CUDA to take a torch tensor.
    theirs = build(lambda fn, _: fn.external_source(arrays, 3, batch=False), library=dali, device_id=None)
    assert_close(epochs(parallel(ragged, 3, device=device)), epochs(theirs))


def test_every_worker_has_a_share_and_works_ahead(tmp_path):
    def batch(iteration):
        (tmp_path / str(iteration)).touch()
        return np.int32([os.getpid()])

    assert len(set(labels_of(parallel(process_id, workers=3).run())) - {os.getpid()}) == 3
    pipe = parallel(batch, batch=True, prefetch_queue_depth=4)
    first = labels_of(pipe.run())
    assert eventually(lambda: len(list(tmp_path.iterdir())) == 1 + pipe.prefetch_queue_depth + 4)
    assert len({*first, *labels_of(pipe.run())} - {os.getpid()}) == 2


def test_a_closure_under_spawn():
    offset = np.int32([100, 0])
    pipe = parallel(lambda info: offset + np.int32([info.idx_in_epoch, os.getpid()]), workers=1, method="spawn")
    numbers, (worker, *_) = pipe.run()[0].as_array().T
    assert numbers.tolist() == [100, 101, 102, 103] and is_running(worker) and worker != os.getpid()
    pipe.close()
    assert not is_running(worker)


def test_global_generators_differ_between_workers_and_follow_the_seed():
    draw = lambda _: np.float64([np.random.random(), random.random(), torch.rand((), dtype=torch.float64)])
    first, again, other = (np.ravel(drain(parallel(draw, seed=seed), 3)) for seed in (1, 1, 2))
    assert first.tolist() == again.tolist() and len({*first, *other}) == 2 * 3 * 4 * 3


def test_an_iterator_resumes_with_the_same_draws():
    make = lambda: DALIGenericIterator(
        parallel(lambda info: np.float64([info.idx_in_epoch, np.random.random()])), ["x"]
    )
    take = lambda loader, count: [next(loader)[0]["x"].tolist() for _ in range(count)]
    take(first := make(), 5)
    (second := make()).load_state_dict(first.state_dict())
    assert take(second, 3) == take(first, 3)


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


@pytest.mark.parametrize(
    ("act", "kind", "message"),
    [
        (lambda: {}["absent"], KeyError, r"(?s)absent.*worker process.*in sample"),
        (lambda: (_ for _ in ()).throw(Awkward(1, 2)), FunctionError, r"(?s)external_source: .*Awkward: 1 and 2"),
        (lambda: "text", ArgumentError, "external_source: .*not supported"),
        (lambda: np.int8(1), ArgumentError, "external_source: .*same type"),
    ],
)
def test_an_error_comes_on_its_own_batch(act, kind, message):
    def sample(info):
        return act() if info.idx_in_epoch in (6, 7) else np.int32(info.idx_in_epoch)

    pipe = parallel(sample)
    assert labels_of(pipe.run()) == [0, 1, 2, 3]
    with pytest.raises(kind, match=message):
        pipe.run()
    assert labels_of(pipe.run()) == [8, 9, 10, 11]


@pytest.mark.parametrize(
    ("die", "message"),
    [(lambda: os._exit(3), "exited with status 3"), (lambda: signal.raise_signal(9), "was killed by signal 9")],
)
@pytest.mark.parametrize("last", [False, True])
def test_a_worker_that_dies_raises_though_another_is_busy(die, message, last):
    pipe = parallel(lambda info: die() if info.idx_in_batch == last else time.sleep(600), batch_size=2)
    for _ in range(2):
        with pytest.raises(FunctionError, match=rf"external_source: its worker process \d+ {message}"):
            pipe.run()
    assert not multiprocessing.active_children()


def test_an_interrupt_loses_no_batch(tmp_path):
    def sample(info):
        if not info.idx_in_epoch:  # As a terminal does, to both.
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGINT)
            eventually((tmp_path / "go").exists)
        return np.int32(info.idx_in_epoch)

    pipe, before = parallel(sample), signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pipe.run()
    signal.signal(signal.SIGINT, before)
    (tmp_path / "go").touch()
    assert drain(pipe, 2) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_a_dropped_pipeline_leaves_nothing_behind():
    def sample(info):
        return process_id(info) if not info.iteration else next(iter(()))

    gc.collect()
    before, pipe = shared_files(), parallel(sample)
    (workers,) = drain(pipe)
    assert all(map(is_running, workers)) and shared_files() > before
    gc.disable()
    try:
        del pipe
        assert eventually(lambda: shared_files() == before) and not any(map(is_running, workers))
    finally:
        gc.enable()


def test_workers_end_with_their_parent(tmp_path):
    (script := tmp_path / "script.py").write_text("""
import os, signal, time
import numpy as np, torch
from headrace import Pipeline, fn

def sample(info):
    torch.ones(2**20).sum()
    return np.int32(os.getpid()) if info.iteration < 3 else time.sleep(600)

with Pipeline(2, py_num_workers=2) as pipe:
    pipe.set_outputs(fn.external_source(sample, parallel=True))
torch.set_num_threads(2)
torch.ones(2**20).sum()  # OpenMP's threads have started.
pipe.build()
child = os.fork()
print(*pipe.run()[0].as_array(), flush=True)
os.wait() if child else signal.raise_signal(signal.SIGKILL)
""")
    workers = set(python(script, timeout=120).stdout.split())
    assert len(workers) == 4 and eventually(lambda: not any(map(is_running, workers)))


def test_sources_that_workers_cannot_take_run_on_the_callers_thread():
    assert drain(parallel(iter(np.int32(range(4))).__next__)) == drain(parallel(np.int32(range(4)))) == [[0, 1, 2, 3]]
    assert labels_of(parallel(process_id, workers=0).run()) == [os.getpid()] * 4
    assert labels_of(parallel(name="x").run(x=BATCHES[0])) == [0, 1]
    parent, lock = os.getpid(), threading.Lock()

    def uses_cuda(info):
        if os.getpid() != parent and info.iteration:
            raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")
        return np.int32(info.idx_in_epoch + lock.locked())

    for method, reason in [("fork", "it uses CUDA"), ("spawn", "it cannot be pickled")]:
        with pytest.warns(UserWarning, match=f"runs on your thread, since {reason}"):
            assert drain(parallel(uses_cuda, method=method), 2) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_wrong_settings_are_named():
    for settings, name in [
        ({"workers": -1}, "py_num_workers"),
        ({"method": "threads"}, "py_start_method"),
        ({"prefetch_queue_depth": 0}, "prefetch_queue_depth"),
    ]:
        with pytest.raises(ArgumentError, match=name):
            parallel(process_id, **settings).build()


def test_the_example_in_the_docs():
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "external-sources.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["images"].as_array().shape == (50, 32, 32, 3) and labels_of([names["labels"]]) == [*range(10)] * 5
    names.clear()
