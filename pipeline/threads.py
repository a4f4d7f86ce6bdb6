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

_working: set[object] = set()
_usual = sys.getswitchinterval()


def _is_ours(interval: float) -> bool:
    return abs(interval - INTERVAL) < 2e-6  # Python keeps whole microseconds.


def _ended(mark: object) -> None:
    _working.discard(mark)
    if not _working and _is_ours(sys.getswitchinterval()):
        sys.setswitchinterval(_usual)


def _forked() -> None:
    for mark in _working.copy():
        _ended(mark)


os.register_at_fork(after_in_child=_forked)


class Threads(ThreadPoolExecutor):
    def submit(self, work: Callable[..., Any], /, *arguments: Any, **named: Any) -> Future[Any]:
        global _usual
        _working.add(mark := object())
        if not _is_ours(interval := sys.getswitchinterval()):
            _usual = interval
            sys.setswitchinterval(min(interval, INTERVAL))
        try:
            task = super().submit(work, *arguments, **named)
        except BaseException:
            _ended(mark)
            raise
        task.add_done_callback(lambda _: _ended(mark))
        return task
