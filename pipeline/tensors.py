"""What `Pipeline.run` returns: batches that the user owns, with DALI's methods."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from headrace import types
from headrace.errors import HeadraceError
from headrace.pipeline.executor import download
from headrace.pipeline.values import Batch
from headrace.types import Array, DALIDataType


class Tensor:
    """One sample, or a whole batch of one shape. NumPy, torch and Paddle take it without a copy."""

    def __init__(self, data: torch.Tensor, layout: str) -> None:
        self._data, self._layout = data, layout

    @property
    def dtype(self) -> DALIDataType:
        return types.to_dali_type(self._data.dtype)

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def ndim(self) -> int:
        return self._data.ndim

    def layout(self) -> str:
        return self._layout

    def data_ptr(self) -> int:
        return self._data.data_ptr()

    def as_cpu(self) -> "TensorCPU":
        return TensorCPU(self._data.cpu(), self._layout)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        """NumPy has no bfloat16, so that comes as float32."""
        data = self._data.cpu()
        return np.array((data.float() if data.dtype == torch.bfloat16 else data).numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[Any, int]:
        return self._data.__dlpack_device__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._data}, layout={self._layout!r})"


class TensorCPU(Tensor):
    """A sample from a CPU operator."""


class TensorGPU(Tensor):
    """A sample from a GPU operator. With no GPU, its memory is the host's."""


class TensorList:
    """A batch, whose samples may differ in shape."""

    _sample: type[Tensor]

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    @property
    def dtype(self) -> DALIDataType:
        return self._batch.dtype

    def __len__(self) -> int:
        return len(self._batch.shapes)

    def shape(self) -> list[tuple[int, ...]]:
        return list(map(tuple, self._batch.shapes.tolist()))

    def ndim(self) -> int:
        return self._batch.rank

    def layout(self) -> str:
        return self._batch.layout

    def data_ptr(self) -> int:
        return self._batch.tensor(0, [0]).untyped_storage().data_ptr()

    def is_dense_tensor(self) -> bool:
        return bool((self._batch.shapes == self._batch.shapes[0]).all())

    def __getitem__(self, index: int) -> Tensor:
        if not -len(self) <= index < len(self):
            raise IndexError(f"sample {index} is not in a batch of {len(self)}")
        batch = self._batch
        return self._sample(batch.tensor(int(batch.offsets[index]), batch.shapes[index].tolist()), batch.layout)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def at(self, index: int) -> Array:
        """One sample as a NumPy array."""
        return np.asarray(self[index])

    def as_torch(self, rows: int | None = None) -> torch.Tensor:
        """The batch, or its first `rows` samples, as one torch tensor. They must share a shape."""
        shapes, first = self._batch.shapes[:rows], self._batch.shapes[0]
        if shapes.tobytes() != first.tobytes() * len(shapes):  # Quicker than NumPy's comparison, on a small batch.
            other = (shapes != first).any(axis=1).argmax()
            raise HeadraceError(
                f"the batch is not one tensor: sample 0 has the shape {tuple(first.tolist())} and sample "
                f"{other} has {tuple(shapes[other].tolist())}; resize or crop them to one size"
            )
        return self._batch.tensor(0, [len(shapes), *first.tolist()])

    def as_torch_list(self, rows: int | None = None) -> list[torch.Tensor]:
        """Each sample, or each of the first `rows`, as a torch tensor. They may differ in shape."""
        batch = self._batch
        return list(map(batch.tensor, batch.offsets[:rows].tolist(), batch.shapes[:rows].tolist()))

    def as_tensor(self) -> Tensor:
        return self._sample(self.as_torch(), self.layout() and "N" + self.layout())

    def as_array(self) -> Array:
        return np.asarray(self.as_tensor())

    def as_cpu(self) -> "TensorListCPU":
        return TensorListCPU(download(self._batch) if self._batch.on_gpu else self._batch)

    def __dlpack__(self, **options: Any) -> Any:
        return self.as_torch().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[Any, int]:
        return self.as_torch(0).__dlpack_device__()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dtype={self.dtype.label}, layout={self.layout()!r}, shape={self.shape()})"


class TensorListCPU(TensorList):
    """A batch from a CPU operator."""

    _sample = TensorCPU


class TensorListGPU(TensorList):
    """A batch from a GPU operator. With no GPU, its memory is the host's."""

    _sample = TensorGPU
