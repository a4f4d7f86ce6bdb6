"""What happened to one batch: its steps, and the time that each stage of the pipeline spent on it."""

import contextlib
import math
import threading
from dataclasses import dataclass
from time import perf_counter
from typing import Any

from torch.autograd import profiler

from headrace.errors import HeadraceError
from headrace.types import Array, DALIDataType

STAGES = ("sources", "read", "plan", "decode", "upload", "kernels", "functions")
_UNLABELLED = contextlib.nullcontext()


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

    def __init__(self, limit: float = math.inf) -> None:
        self.size, self.limit = 0, limit  # the bytes that its steps write, and the most that they may
        self.notes: list[Note] = []
        self.worked: list[tuple[str, float]] = []
        self.waited: list[tuple[str, float]] = []
        self.decoded: list[tuple[str, int]] = []
        self.bad: list[HeadraceError] = []  # the errors of the records that were skipped
        self.kept: Array | None = None  # the samples that remain, if any were left out

    def take(self, other: "Ledger") -> None:
        self.worked, self.waited, self.decoded = other.worked, other.waited, other.decoded

    def working(self, stage: str) -> "_Span":
        """Time a stage, less any spans inside it."""
        return _Span(self.worked, stage, "")

    def waiting(self, stage: str) -> "_Span":
        return _Span(self.waited, stage, ".blocked")

    def queued(self, stage: str, since: float) -> None:
        self.waited.append((stage, perf_counter() - since))


def labelled(label: str) -> contextlib.AbstractContextManager[Any]:
    """A range in torch's profiler, if that is running."""
    return profiler.record_function(label) if profiler._is_profiler_enabled else _UNLABELLED


class _Span:
    """A class, since a batch has several and a generator's context costs three times as much."""

    __slots__ = ("_entries", "_outer", "_range", "_stage", "_start")

    def __init__(self, entries: list[tuple[str, float]], stage: str, suffix: str) -> None:
        self._entries, self._stage = entries, stage
        self._range = labelled(f"headrace.{stage}{suffix}") if profiler._is_profiler_enabled else None

    def __enter__(self) -> None:
        self._outer, _nesting.inner, self._start = _nesting.inner, 0.0, perf_counter()
        if self._range:
            self._range.__enter__()

    def __exit__(self, *error: Any) -> None:
        if self._range:
            self._range.__exit__(*error)
        seconds = perf_counter() - self._start
        self._entries.append((self._stage, seconds - _nesting.inner))
        _nesting.inner = self._outer + seconds
