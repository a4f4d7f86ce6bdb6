"""Ctrl-C at each place where Python could raise it while a batch is made and handed over."""

import itertools
import os
import sys
import threading

import numpy as np
import pytest

from headrace.errors import FunctionError
from headrace.pipeline.threads import Threads
from tests.numbered import FILL, over, saved, taken, write_numbered
from tests.support import ROOT, build, labels_of, python

OURS = tuple(os.path.join(ROOT, folder, "") for folder in ("headrace", "pipeline", "readers"))


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_numbered(tmp_path_factory.mktemp("numbered"), 11)


def interrupted(call, point, kind=KeyboardInterrupt):
    """What the call gives, or None if it got as far as that start of our functions or return of a built-in to one."""
    points = itertools.count()

    def watch(frame, event, _):
        is_ours = frame.f_code.co_filename.startswith(OURS) and frame.f_code.co_name != "<genexpr>"
        if event in ("call", "c_return") and is_ours and next(points) == point:
            raise kind

    sys.setprofile(watch)
    try:
        return call()
    except kind:
        return None
    finally:
        sys.setprofile(None)


def numbers():
    for number in itertools.count():
        yield np.int32([number, -number])


def counter():
    counted = itertools.count()
    return lambda: np.int32(next(counted))


def pairs(fn):
    samples = [(np.int32(number), np.int32(-number)) for number in range(7)]
    first, second = fn.external_source(samples, num_outputs=2, batch=False, cycle=True)
    return 10 * first + second


SOURCES = {
    "none": lambda fn: fn.random.uniform(),
    "batches": lambda fn: fn.external_source(lambda number: np.int32([number, -number])),
    "samples": lambda fn: fn.external_source(lambda info: np.int32(info.idx_in_epoch), batch=False),
    "generator": lambda fn: fn.external_source(numbers),
    "cycled pairs": pairs,
    "counter": lambda fn: fn.external_source(counter(), batch=False),
    "workers": lambda fn: fn.external_source(lambda info: np.int32(info.idx_in_epoch), parallel=True),
}


def pipeline(path, source):
    return build(lambda fn, _: (fn.readers.caffe(path=path)[1], SOURCES[source](fn)), batch_size=2, py_num_workers=2)


def at_every_point(ours, twins, same, kind=KeyboardInterrupt):
    """Steps differ in their work, so it goes on until several in a row have come to their end."""
    point = whole = 0
    while whole < 6:
        if (got := interrupted(ours, point, kind)) is None:
            same()
            got, whole = ours(), 0
        else:
            whole += 1
        yield got, twins()
        point += 1
    assert point > 25


@pytest.mark.parametrize("source", SOURCES)
def test_a_pipeline_loses_no_batch(path, source):
    pipe, twin = pipeline(path, source), pipeline(path, source)

    def same():
        assert pipe.checkpoint() == twin.checkpoint()

    for got, wanted in at_every_point(pipe.run, twin.run, same):
        assert [labels_of([batch]) for batch in got] == [labels_of([batch]) for batch in wanted]


@pytest.mark.parametrize(("source", "kind"), [("none", SystemExit), ("batches", KeyboardInterrupt)])
def test_an_iterator_over_two_pipelines_loses_no_step(path, source, kind):
    loader, twin = (over([pipeline(path, source) for _ in range(2)], FILL, size=10**6) for _ in range(2))

    def same():
        assert saved(loader) == saved(twin)

    for got, wanted in at_every_point(iter(loader).__next__, iter(twin).__next__, same, kind):
        assert taken([got]) == taken([wanted])


def test_a_batch_that_was_fed_is_not_lost():
    pipe, twin = (build(lambda fn, _: fn.external_source(name="x"), batch_size=1) for _ in range(2))
    for number in range(1000):
        for one in (pipe, twin):
            one.feed_input("x", np.int32([number]))
    for got, wanted in at_every_point(pipe.run, twin.run, lambda: None):
        assert labels_of(got) == labels_of(wanted)


def test_a_state_saved_after_a_worker_died_resumes_with_the_lost_batch(path):
    def loader(last):
        def sample(info):
            return os._exit(3) if info.iteration == last else np.int32(info.idx_in_epoch)

        graph = lambda fn, _: (fn.readers.caffe(path=path, name="Reader")[1], fn.external_source(sample, parallel=True))
        return over([pipeline(path, "batches"), build(graph, batch_size=2)], size=40)

    dying, resumed, whole = map(loader, (3, None, None))
    before = taken(dying, 3)
    for _ in range(2):
        with pytest.raises(FunctionError, match="exited with status 3"):
            next(dying)
    resumed.load_state_dict(saved(dying))
    assert before + taken(resumed) == taken(whole)


def test_a_thread_is_prepared_though_its_first_task_was_cancelled(monkeypatch):
    cancelled, prepared, run = threading.Event(), [], threading.Thread.run
    monkeypatch.setattr(threading.Thread, "run", lambda thread: (cancelled.wait(), run(thread)))
    pool = Threads(1, "late", lambda: prepared.append(threading.current_thread().name))
    assert pool.submit(int).cancel()
    cancelled.set()
    assert [pool.submit(prepared.copy).result() for _ in range(2)] == [["late"]] * 2


STORM = """
import random, signal, sys
import numpy as np
from tests.support import build

def interrupt(_, frame):
    while frame and not (frame.f_code.co_name == "run" and frame.f_back.f_code.co_name == "<module>"):
        frame = frame.f_back
    if frame:
        raise KeyboardInterrupt

source = lambda number: np.full((2, 400, 400), number, np.int32)
pipe, wanted, count = build(lambda fn, _: fn.external_source(source) + 1, batch_size=2), 2, 0
pipe.run()
signal.signal(signal.SIGALRM, interrupt)
while count < int(sys.argv[1]):
    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 1e-3))
    try:
        (batch,) = pipe.run()
    except KeyboardInterrupt:
        count += 1
    else:
        assert batch.at(1)[-1, -1] == wanted
        wanted += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(wanted)
"""


def test_real_signals_lose_no_batch_and_leave_no_lock_held():
    assert int(python("-c", STORM, 500, timeout=200).stdout) > 10
