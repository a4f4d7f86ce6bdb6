"""What happened to one batch: its steps, and the time that each stage of the pipeline spent on it."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from torch.autograd import profiler

from headrace.types import Array, DALIDataType

STAGES = ("sources", "read", "plan", "decode", "upload", "kernels", "functions")


@dataclass(frozen=True)
class Note:
    """A step. It makes the indices from `low` to `high` of `shapes`, and `stops` at operators that it reads."""

    kind: str  # "decode", "upload", "kernel" or "function"
    operators: list[Any]
    on_gpu: bool
    dtype: DALIDataType
    shapes: Array
    low: Array | None = None
    high: Array | None = None
    stops: tuple[tuple[Any, str], ...] = ()


class _Nesting(threading.local):
    inner = 0.0  # seconds that the open span has spent in others


_nesting = _Nesting()


class Ledger:
    """Any thread may add to the lists."""

    def __init__(self) -> None:
        self.notes: list[Note] = []
        self.worked: list[tuple[str, float]] = []
        self.waited: list[tuple[str, float]] = []
        self.decoded: list[tuple[str, int]] = []

    def working(self, stage: str) -> contextlib.AbstractContextManager[None]:
        """Time a stage, less any spans inside it."""
        return _span(self.worked, stage, f"headrace.{stage}")

    def waiting(self, stage: str) -> contextlib.AbstractContextManager[None]:
        return _span(self.waited, stage, f"headrace.{stage}.blocked")

    def queued(self, stage: str, since: float) -> None:
        self.waited.append((stage, perf_counter() - since))


def labelled(label: str) -> contextlib.AbstractContextManager[Any]:
    """A range in torch's profiler, if that is running."""
    return profiler.record_function(label) if profiler._is_profiler_enabled else contextlib.nullcontext()


@contextlib.contextmanager
def _span(entries: list[tuple[str, float]], stage: str, label: str) -> Iterator[None]:
    outer, _nesting.inner, start = _nesting.inner, 0.0, perf_counter()
    try:
        with labelled(label):
            yield
    finally:
        seconds = perf_counter() - start
        entries.append((stage, seconds - _nesting.inner))
        _nesting.inner = outer + seconds
