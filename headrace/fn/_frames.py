"""Arguments that have a value for each frame of a sequence, as those whose layout starts with F do."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace.errors import ArgumentError, SampleError, require
from headrace.pipeline import primitives
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Parameter, Value
from headrace.readers.samples import bounds_of
from headrace.types import Array


def is_sequence(value: Value) -> bool:
    return value.layout.startswith("F")


def sequence_arguments(call: Call) -> dict[str, Value]:
    values = {name: call.value(node) for name, node in call.operator.arguments.items() if isinstance(node, DataNode)}
    return {name: value for name, value in values.items() if is_sequence(value)}


class Frames:
    """Gives arguments as a row for each frame of the batch in turn, or with no `counts`, for each sample."""

    def __init__(self, call: Call, counts: Array | None) -> None:
        self.call, self.counts = call, counts
        if counts is not None:
            self._samples = np.arange(call.size).repeat(counts)
            self._places = np.arange(len(self._samples)) - bounds_of(counts)[self._samples]

    @classmethod
    def of(cls, call: Call, data: Value) -> "Frames":
        """Those of `data`, if any argument tells them apart."""
        names = sequence_arguments(call)
        if names and not is_sequence(data):
            raise ArgumentError(f"{min(names)} has a value for each frame, and the input's layout is {data.layout!r}")
        return cls(call, data.shapes[:, 0] if names else None)

    def numbers(self, value: Value, name: str) -> Array:
        """A sequence of one frame stands for all of them."""
        if self.counts is None or not is_sequence(value):
            return self._repeated(self.call.numbers(value, name))
        own, sizes, counts = value.shapes[:, 0], value.shapes[:, 1:].prod(axis=1), self.counts
        require((own == counts) | (own == 1), lambda i: f"{name} has {own[i]} frames, and needs {counts[i]}")
        require(sizes == sizes[0], lambda i: f"{name} has {sizes[i]} values a frame here, and elsewhere {sizes[0]}")
        batch = self.call.on_host(primitives.widened(value))
        firsts = batch.offsets[self._samples] + self._places * (own > 1)[self._samples] * sizes[0]
        rows = batch.data[firsts[:, None] + np.arange(sizes[0])].astype(np.float64)
        self.require(np.isfinite(rows), lambda i: f"{name}={rows[i].tolist()} is not finite")
        return rows

    def vectors(self, name: str, default: Any = None, lengths: Sequence[int] | None = None) -> Array:
        given = self.call.option(name)
        if not isinstance(given, DataNode) or not is_sequence(value := self.call.value(given)):
            return self._repeated(self.call.vectors(name, default, lengths))
        rows = self.numbers(value, name)
        self.call.rows([0] * rows.shape[1], name, lengths)  # This checks the length.
        return rows

    def scalars(self, name: str, default: Any = None) -> Array:
        return self.vectors(name, default, (1,))[:, 0]

    def require(self, valid: Any, cause: Callable[[int], str]) -> None:
        """Blame the sample that a row belongs to."""
        try:
            require(valid, cause)
        except SampleError as error:
            error.sample = error.sample if self.counts is None else int(self._samples[error.sample])
            raise

    def parameter(self, numbers: Array) -> Parameter:
        """A number for each row, as a stage's float32 argument."""
        if self.counts is None:
            return Parameter(numbers.astype(np.float32)[:, None])
        values = np.zeros((len(self.counts), max(self.counts.max(), 1)), np.float32)
        values[self._samples, self._places] = numbers
        return Parameter(values, 0)

    def _repeated(self, rows: Array) -> Array:
        return rows if self.counts is None else rows[self._samples]
