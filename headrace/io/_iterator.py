"""MXNet's iterator protocol, over a pipeline of data and labels."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.pipeline import Pipeline
from headrace.types import Array


class NDArray(np.ndarray[Any, Any]):
    """A NumPy array that also has MXNet's way to get one."""

    def asnumpy(self) -> Array:
        return np.asarray(self)


class _Described(NamedTuple):
    name: str
    shape: tuple[int, ...]


class DataDesc(_Described):
    """As in MXNet, it unpacks to a name and a shape alone."""

    dtype: Any
    layout: str

    def __new__(cls, name: str, shape: tuple[int, ...], dtype: Any = np.float32, layout: str = "NCHW") -> "DataDesc":
        described = super().__new__(cls, name, shape)
        described.dtype, described.layout = dtype, layout
        return described


@dataclass
class DataBatch:
    data: list[Any]
    label: list[Any]
    pad: int = 0
    index: Any = None


class DataIter:
    """An epoch is a fixed number of batches. After it, `reset` starts another."""

    def __init__(
        self, pipe: Pipeline, batches: int, shape: tuple[int, ...], dtype: Any, data_name: str, label_name: str
    ) -> None:
        self.batch_size = pipe.max_batch_size
        self.provide_data = [DataDesc(data_name, (self.batch_size, *shape), dtype)]
        self.provide_label = [DataDesc(label_name, (self.batch_size,), dtype)]
        self._pipe, self._batches, self._taken = pipe, batches, 0
        self._current = DataBatch([None], [None])

    def __iter__(self) -> "DataIter":
        return self

    def __next__(self) -> DataBatch:
        if self._taken >= self._batches:
            raise StopIteration
        self._taken += 1
        outputs = zip(self._pipe.run(), (*self.provide_data, *self.provide_label))
        data, label = ([batch.as_array().reshape(described.shape).view(NDArray)] for batch, described in outputs)
        self._current = DataBatch(data, label)
        return self._current

    next = __next__

    def reset(self) -> None:
        self._taken = 0

    def iter_next(self) -> bool:
        """Move on to a batch for `getdata` and `getlabel`, if the epoch has another."""
        return next(self, None) is not None

    def getdata(self) -> Any:
        return self._current.data[0]

    def getlabel(self) -> Any:
        return self._current.label[0]

    def getpad(self) -> int:
        return self._current.pad
