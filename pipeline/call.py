"""`Call`: all that an operator's `plan` may ask of the batch that is being planned."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from headrace import types
from headrace.compiling import read_only
from headrace.errors import ArgumentError, HeadraceError, SampleError, require
from headrace.pipeline import primitives
from headrace.pipeline.executor import Executor, download
from headrace.pipeline.graph import Branch, DataNode, Operator, ancestors
from headrace.pipeline.ledger import Ledger, Note
from headrace.pipeline.numbers import at_hand
from headrace.pipeline.scopes import Scope
from headrace.pipeline.sources import Selection
from headrace.pipeline.values import Batch, Uploaded, Value, current_operator
from headrace.readers import keys
from headrace.readers.order import Places
from headrace.readers.samples import Dataset
from headrace.readers.seeking import Visits
from headrace.types import Array

MAX_SAMPLE_SIZE = 2**31 - 2**16  # elements; within a sample, GPU kernels count in 32 bits


class _NotForRehearsal(HeadraceError):
    """A branch that no sample takes asked for work."""


class NeedsOwnBatch(Exception):
    """An operator whose samples depend on one another was given a group of batches."""


def check_size(shapes: Array) -> None:
    if not shapes.size or np.maximum.reduce(shapes, None) <= MAX_SAMPLE_SIZE ** (1 / shapes.shape[1]) - 1:
        return
    require(
        np.maximum(shapes, 1).prod(axis=1, dtype=np.float64) <= MAX_SAMPLE_SIZE,
        lambda i: f"a sample of shape {tuple(map(int, shapes[i]))} is over the limit of {MAX_SAMPLE_SIZE:,} elements",
    )


def _upstream_records(operator: Operator, selection: Selection) -> list[tuple[Dataset, Places]]:
    return [selection.records[source] for source in ancestors([operator]) if source in selection.records]


def _blame(operator: Operator, selection: Selection, places: Array | None, error: SampleError) -> HeadraceError:
    read, sample = _upstream_records(operator, selection), error.sample if places is None else int(places[error.sample])
    records = tuple(dataset.describe(int(places.record[error.sample])) for dataset, places in read)
    named = operator.error(error.kind, f"{error}, in {' and '.join(records) or f'sample {sample} of the batch'}")
    named.sample, named.records = sample, records
    return named


class Call:
    """What an operator's `plan` is given: its arguments for this batch, by name, and its random numbers."""

    def __init__(
        self,
        operator: Operator,
        scope: Scope,
        scope_of: Callable[[Branch | None], Scope | None],
        executor: Executor,
        ledger: Ledger,
        seed: int,
        fuse: bool,
    ) -> None:
        self.operator, self.scope, self.selection, self.value = operator, scope, scope.selection, scope.value
        self.ledger, self.fuse, self.scope_of = ledger, fuse, scope_of
        self._seed, self._executor = seed, executor
        self.size = len(self.selection.keys)
        self.on_gpu = operator.device != "cpu" and executor.device is not None
        self.device = executor.device if self.on_gpu else None
        self.allocate, self.share = executor.allocate, executor.share
        self.blame: Callable[[SampleError], HeadraceError] = partial(_blame, operator, self.selection, scope.places)

    def in_memory(self, value: Value) -> Batch:
        """A value's elements, on its device. If they are not computed yet, this ends a phase."""
        self.operator.varies = True
        if isinstance(value, Batch):
            return value
        if value.result is None and not at_hand(value):
            (value.result,) = self._phase([value])
            value.result.maker = value.maker
        assert value.result
        return value.result

    def on_host(self, value: Value) -> Batch:
        if isinstance(value, Uploaded):
            value = value.source
        batch = self.in_memory(value)
        if device := self._executor.device if batch.on_gpu else None:
            batch.ready.synchronize()
            return device.compute.call(partial(download, batch))
        return batch

    def _phase(self, values: Sequence[Value]) -> list[Batch]:
        if self.scope.rehearsal:
            raise _NotForRehearsal
        running = self._executor.start(self._executor.plan(values, ranks=self.scope.ranks), self.ledger)
        current_operator.set(self.operator)
        with self.ledger.waiting("plan"):
            return running.result()

    def whole_batch(self) -> None:
        """A plan calls this first if a sample's result depends on the others in its batch, or if it has effects."""
        if self.selection.is_group:
            raise NeedsOwnBatch

    def computed(self, values: Sequence[Value]) -> list[Batch]:
        """End a phase. The batches are on this operator's device, packed, and its own to change."""
        self.whole_batch()
        if any(value.on_gpu for value in values) and not self.on_gpu:
            raise ArgumentError("it runs on the CPU, and an input is on the GPU; call .cpu() on that")
        return self._phase([primitives.upload(value) if self.on_gpu else value for value in values]) if values else []

    def outside(self, work: Callable[[], list[Batch]]) -> list[Batch]:
        """Make this operator's outputs by the user's own code, on the compute stream if there is one."""
        self.operator.varies = True
        self.whole_batch()
        if self.scope.rehearsal:
            raise _NotForRehearsal
        with self.ledger.working("functions"):
            batches: list[Batch] = self.device.compute.call(work) if self.device else work()
        for first in batches[:1]:
            self.ledger.notes.append(Note("function", [self.operator], self.on_gpu, first.dtype, first.shapes))
        return batches

    def visits(self) -> Visits:
        """Which pass over the data each sample belongs to: its reader's epoch, or with no reader, its batch."""
        read = _upstream_records(self.operator, self.selection)
        passes = read[0][1].epoch if read else self.selection.keys[:1]
        first = ancestors([self.operator])[0]  # Its serial number tells this pipeline from others.
        return Visits(keys.combine(first.serial, passes).view(np.int64), (passes > 0) & bool(read))

    def given(self, name: str) -> bool:
        return name in self.operator.arguments

    def option(self, name: str, default: Any = None) -> Any:
        """An argument as it was given."""
        return self.operator.arguments.get(name, default)

    def numbers(self, value: Value, name: str, lengths: Sequence[int] | None = None) -> Array:
        """A value's elements as a row of float64 for each sample. The rows' length must be one of `lengths`."""
        counts = value.shapes.prod(axis=1)
        require(
            counts == counts[0], lambda i: f"{name} has {counts[i]} values here and {counts[0]} in the first sample"
        )
        _check_length(name, int(counts[0]), lengths)
        batch = self.on_host(primitives.convert(value, types.FLOAT) if value.dtype is types.BFLOAT16 else value)
        rows = batch.data[batch.offsets[:, None] + np.arange(counts[0])].astype(np.float64)
        require(np.isfinite(rows), lambda i: f"{name}={rows[i].tolist()} is not finite")
        return rows

    def vectors(self, name: str, default: Any = None, lengths: Sequence[int] | None = None) -> Array:
        """An argument, constant or not, as `numbers`."""
        return self.rows(self.option(name, default), name, lengths)

    def rows(self, given: Any, name: str, lengths: Sequence[int] | None = None) -> Array:
        """A node, a number or a list as `numbers`. Python's floats are rounded to float32, as in DALI."""
        if isinstance(given, DataNode):
            return self.numbers(self.value(given), name, lengths)
        rows = _repeated(self.size, *(given if isinstance(given, list | tuple) else [given]))
        _check_length(name, rows.shape[1], lengths)
        return rows

    def lists(self, name: str) -> tuple[Array, Array]:
        """An argument whose length may differ between samples: all its numbers in turn, and their counts."""
        if isinstance(given := self.option(name), DataNode):
            batch = self.on_host(primitives.widened(self.value(given))).packed()
            return batch.data.astype(np.float64), batch.shapes.prod(axis=1)
        return np.tile(np.float64(given), self.size), np.full(self.size, np.size(given))

    def scalars(self, name: str, default: Any = None) -> Array:
        """An argument, constant or not, as a float64 for each sample."""
        return self.vectors(name, default, (1,))[:, 0]

    def keys(self, stream: int = 0) -> Array:
        """A random uint64 for each sample. It depends on the seed and that sample's place alone."""
        self.operator.varies = True
        return keys.combine(self._seed, stream, self.selection.keys)

    def uniform(self, counts: Array | int, stream: int = 0) -> Array:
        """For each sample in turn, so many numbers in [0, 1), from its key."""
        return keys.uniform(self.keys(stream), np.full(self.size, counts))


@lru_cache(maxsize=256, typed=True)
def _repeated(count: int, *numbers: Any) -> Array:
    row = np.array(numbers).reshape(1, -1)
    return read_only(
        (row.astype(np.float32) if row.dtype.kind == "f" else row).astype(np.float64).repeat(count, axis=0)
    )


def _check_length(name: str, length: int, lengths: Sequence[int] | None) -> None:
    if not length if lengths is None else length not in lengths:
        wanted = " or ".join(map(str, sorted(set(lengths)))) if lengths else "at least 1"
        raise ArgumentError(f"{name} has {length} values, and needs {wanted}")
