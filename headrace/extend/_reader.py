"""`reader`: a length and a record look-up become a reader with the usual order and shards."""

import functools
import inspect
import typing
from collections.abc import Sequence
from typing import Any

import numpy as np

from headrace.errors import ArgumentError, DataError, SampleError
from headrace.fn._declaration import Definition, declared
from headrace.fn.readers._shared import ReaderArguments, reader_definition
from headrace.pipeline.packing import copied, snapshot
from headrace.pipeline.threads import stop_if_exiting
from headrace.readers.samples import Samples
from headrace.types import Array


def reader(source: Any = None, /, *, num_outputs: int = 2, layouts: str | Sequence[str] = ()) -> Any:
    """Make a reader of a class with `__len__` and `__getitem__`, or of a function that returns such an object.

    A record is a tuple of `num_outputs` items, or with one output, that item: bytes, a number, an array or a tensor.
    `layouts` names the axes of the first outputs. The reader takes the arguments of `source`, by name, and those that
    every reader has. A method `describe(index)` may say where a record is, for errors, and `key(index)` may name it.
    A method `read_ahead(indices)` is told of records before they are read, on a thread of its own.
    """
    if source is None:
        return functools.partial(reader, num_outputs=num_outputs, layouts=layouts)
    layouts = [layouts] if isinstance(layouts, str) else list(layouts)
    if not max(len(layouts), 1) <= num_outputs:
        raise ArgumentError(f"num_outputs={num_outputs} must be at least 1, and no less than the number of layouts")
    layouts += [""] * (num_outputs - len(layouts))
    shared = {name: (annotation, None) for name, annotation in typing.get_type_hints(ReaderArguments).items()}
    signature = inspect.signature(source)
    own = [name for name, given in signature.parameters.items() if given.kind not in _VARIADIC]
    for name in _YIELDING & {*own}:
        del shared[name]
    if taken := shared.keys() & own:
        raise ArgumentError(f"{source.__name__} has a parameter {min(taken)!r}, which headrace needs itself")

    def define(**given: Any) -> Definition:
        named = {name: given[name] for name in own if name in given}
        signature.bind(**named)
        # The system's counters cannot tell whether the user's storage is slow, and a class that has the method knows.
        ours = {"read_ahead": True} | {name: value for name, value in given.items() if name not in own}
        outputs = num_outputs if num_outputs > 1 else None
        return reader_definition(lambda: _Records(source, named, layouts), ours, outputs, is_users=True)

    return declared(source, define, [], dict.fromkeys(own, (Any, None)) | shared)


# A source's own parameter of one of these names stays its own.
_YIELDING = {"sampler", "sample_weights", "shuffle_block", "read_ahead", "output_index", "output_key"}
_VARIADIC = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD


def _as_sample(item: Any) -> Any:
    """A Python number becomes a 32-bit array of one, like the labels of every other reader."""
    if type(item) in (int, float):
        return np.array([item], np.int32 if isinstance(item, int) else np.float32)
    if isinstance(item, str) or item is None:
        raise TypeError(f"an item must be bytes, a number or an array, not {item!r:.80}")
    return np.frombuffer(item, np.uint8) if isinstance(item, bytes) else snapshot(item)


def _kind(item: Any) -> str:
    return f"{item.dtype} with {item.ndim} axes"


class _Records:
    def __init__(self, source: Any, arguments: dict[str, Any], layouts: list[str]) -> None:
        self._name, self._layouts = source.__name__, layouts
        try:
            self._records = source(**arguments)
            self._length = len(self._records)
        except Exception as error:
            raise DataError(f"opening it raised {type(error).__name__}: {error}") from error
        if not self._length:
            raise DataError("it has no records")

    def __len__(self) -> int:
        return self._length

    def describe(self, record: int) -> str:
        own = getattr(self._records, "describe", None)
        return str(own(record)) if own else f"record {record} of {self._name}"

    def key(self, record: int) -> str:
        own = getattr(self._records, "key", None)
        return str(own(record) if callable(own) else record)

    def read_ahead(self, records: Array) -> None:
        if callable(own := getattr(self._records, "read_ahead", None)):
            own(records.tolist())

    def _items(self, sample: int, record: int) -> list[Any]:
        stop_if_exiting()
        count = len(self._layouts)
        try:
            items = self._records[record]
            if count > 1 and not (isinstance(items, tuple | list) and len(items) == count):
                raise TypeError(f"a record must be a tuple of num_outputs={count} items, not {items!r:.80}")
            return list(map(_as_sample, items if count > 1 else [items]))
        except Exception as error:
            raise SampleError(sample, f"reading raised {type(error).__name__}: {error}") from error

    def read(self, records: Array) -> list[Samples]:
        outputs = []
        for items, layout in zip(zip(*map(self._items, range(len(records)), records.tolist())), self._layouts):
            kinds = [(item.dtype, item.ndim) for item in items]
            if odd := next((sample for sample, kind in enumerate(kinds) if kind != kinds[0]), 0):
                raise SampleError(odd, f"an item is {_kind(items[odd])}, and in another record it is {_kind(items[0])}")
            if layout and len(layout) != items[0].ndim:
                raise SampleError(0, f"the layout {layout!r} does not suit an item that is {_kind(items[0])}")
            try:
                batch = copied(items, None, lambda size: np.empty(size, np.uint8))
            except TypeError as error:
                raise SampleError(0, str(error)) from None
            if batch.dtype.storage.name != batch.dtype.label:
                raise SampleError(0, f"a reader cannot give {batch.dtype.label}; give float32, and cast that")
            outputs.append(Samples(batch.data, batch.offsets, batch.shapes, layout))
        return outputs
