"""Threads that do not starve beside a busy one.

A thread that wants the GIL waits for Python's switch interval, 5 ms, before it may take it, and NumPy gives it up many
times a batch. So while any of these threads has work, the interval is short. It only matters while a thread is waiting.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

INTERVAL = 1e-4  # seconds

_working: set[Future[Any]] = set()
_usual = sys.getswitchinterval()


def _is_ours(interval: float) -> bool:
    return abs(interval - INTERVAL) < 2e-6  # Python keeps whole microseconds.


def _ended(task: Future[Any]) -> None:
    _working.discard(task)
    if not _working and _is_ours(sys.getswitchinterval()):
        sys.setswitchinterval(_usual)


def _forked() -> None:
    for task in _working.copy():
        _ended(task)


os.register_at_fork(after_in_child=_forked)


class Threads(ThreadPoolExecutor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        global _usual
        _working.add(task := super().submit(work, *arguments, **named))
        if not _is_ours(interval := sys.getswitchinterval()):
            _usual = interval
            sys.setswitchinterval(min(interval, INTERVAL))
        task.add_done_callback(_ended)
        return task
