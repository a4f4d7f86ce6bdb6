"""A pool of threads that survives Ctrl-C, and does not starve beside a busy thread.

`concurrent.futures` takes its locks in Python code, so an interrupt can leave one held, and a worker then waits for
ever. All waiting here is on `SimpleQueue`s, which are written in C.

A thread that wants the GIL waits for Python's switch interval, 5 ms, before it may take it, and NumPy gives it up many
times a batch. So while any of these threads has work, the interval is short. It only matters while a thread is waiting.
"""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from headrace.errors import HeadraceError

T = TypeVar("T")
INTERVAL = 1e-4  # seconds

_working: set[object] = set()
_usual = sys.getswitchinterval()
_pools: "weakref.WeakSet[_Queue]" = weakref.WeakSet()
_exiting = threading.Event()


def _is_ours(interval: float) -> bool:
    return abs(interval - INTERVAL) < 2e-6  # Python keeps whole microseconds.


def _began(mark: object) -> None:
    global _usual
    _working.add(mark)
    if not _is_ours(interval := sys.getswitchinterval()):
        _usual = interval
        sys.setswitchinterval(min(interval, INTERVAL))


def _ended(mark: object) -> None:
    _working.discard(mark)
    if not _working and _is_ours(sys.getswitchinterval()):
        sys.setswitchinterval(_usual)


def _forked() -> None:
    for mark in _working.copy():
        _ended(mark)


def _exit() -> None:
    _exiting.set()
    for queue in list(_pools):
        queue.close()


os.register_at_fork(after_in_child=_forked)
threading._register_atexit(_exit)  # type: ignore[attr-defined]  # `atexit` would only run once the threads had ended.


def usable_cores() -> int:
    """A container or a job scheduler may allow the process fewer than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def stop_if_exiting() -> None:
    if _exiting.is_set():
        raise HeadraceError("Python is exiting")


class Task(Generic[T]):
    """One thread at a time may wait for it."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Any = work
        self._claim: dict[str, bool] = {}  # `setdefault` settles whether it runs, whichever thread comes first
        self._signal: SimpleQueue[None] = SimpleQueue()
        self._value: Any = None
        self._error: BaseException | None = None
        self.is_done = False
        self.waits_for: Task[Any] | None = None  # one that is cancelled with it

    def _run(self, prepare: Callable[[], None] | None) -> bool:
        """Returns False if it was cancelled. An error in `prepare` is the task's own."""
        if not self._claim.setdefault("runs", True):
            return False
        try:
            if prepare:
                prepare()
            self._value = self._work()
        except BaseException as error:
            self._error = error
        self._end()
        del self  # An error's traceback holds this frame, and a cycle would hold a batch's memory.
        return True

    def _end(self) -> None:
        self._work, self.waits_for, self.is_done = None, None, True
        self._signal.put(None)

    def cancel(self) -> bool:
        """Returns whether that was in time."""
        try:
            return not self._claim.setdefault("runs", False)
        finally:
            if self._claim.get("runs") is False:
                self._error, earlier = HeadraceError("the pipeline has stopped"), self.waits_for
                self._end()
                if earlier:
                    earlier.cancel()

    def exception(self) -> BaseException | None:
        if not self.is_done:
            self._signal.get()
        return self._error

    def result(self) -> T:
        try:
            if self.exception() and self._error:
                raise self._error
            return self._value
        finally:
            del self


class _Queue(SimpleQueue[Task[Any] | None]):
    """All that a pool's threads refer to. They end once they get None."""

    def __init__(self, count: int) -> None:
        self.seats, self.is_closed = list(range(count)), False
        self.threads: list[threading.Thread] = []
        self.unfinished: set[Task[Any]] = set()

    def close(self) -> None:
        self.is_closed = True
        self.put(None)

    def finish(self, task: Task[Any]) -> None:
        self.unfinished.discard(task)
        _ended(task)

    def serve(self, prepare: Callable[[], None] | None) -> None:
        try:
            self.seats.pop()
        except IndexError:  # An interrupt made `submit` start one too many.
            return
        self.threads.append(threading.current_thread())
        while task := self.get():
            if self.is_closed:
                task.cancel()
            if task._run(prepare):
                prepare = None
            self.finish(task)
            del task
        self.put(None)


class Threads:
    """Up to `count` threads, started as they are needed. They end when this is closed or dropped.

    Each calls `prepare` before the first task that it runs.
    """

    def __init__(self, count: int, name: str, prepare: Callable[[], None] | None = None) -> None:
        self._queue, self._name, self._prepare = _Queue(count), name, prepare
        _pools.add(self._queue)
        weakref.finalize(self, self._queue.put, None).atexit = False

    def submit(self, work: Callable[..., T], /, *arguments: Any) -> Task[T]:
        queue, task = self._queue, Task(partial(work, *arguments))
        try:
            if queue.seats and len(queue.unfinished) >= len(queue.threads):
                threading.Thread(target=queue.serve, args=(self._prepare,), name=self._name).start()
            _began(task)
            queue.unfinished.add(task)
            queue.put(task)
        except BaseException:
            queue.finish(task)
            raise
        if queue.is_closed or _exiting.is_set():  # Its threads may have gone.
            queue.close()
            task.cancel()
            queue.finish(task)
        return task

    def close(self) -> None:
        """Cancel what has not started, and wait for the rest."""
        self._queue.close()
        for thread in self._queue.threads:
            thread.join()
