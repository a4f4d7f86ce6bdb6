"""What `Pipeline.run` returns: batches that the user owns, with DALI's methods."""

import ctypes
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from headrace import types
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline.executor import download
from headrace.pipeline.values import Batch
from headrace.types import Array, DALIDataType


def copy_into(target: torch.Tensor, source: torch.Tensor, stream: Any) -> None:
    """`stream` is torch's, or a raw handle. Without one, the copy has ended on return."""
    if not source.is_cuda:
        target.copy_(source)
        return
    chosen = current = torch.cuda.current_stream(source.device)
    if stream is not None:
        handle = getattr(stream, "cuda_stream", getattr(stream, "value", stream))
        chosen = torch.cuda.get_stream_from_external(handle or 0, source.device)
        chosen.wait_stream(current)
        source.record_stream(chosen)
    with torch.cuda.stream(chosen):
        target.copy_(source)
    if stream is None:
        chosen.synchronize()


def _copy_to_address(source: torch.Tensor, pointer: Any, stream: Any, non_blocking: bool) -> None:
    address, size = getattr(pointer, "value", pointer), source.nbytes
    if not size:
        return
    if not address:
        raise ArgumentError("the pointer is null")
    if not source.is_cuda:
        ctypes.memmove(address, source.data_ptr(), size)
        return
    memory = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
    target = torch.as_tensor(SimpleNamespace(__cuda_array_interface__=memory))
    copy_into(target, source.reshape(-1).view(torch.uint8), stream)
    if stream is not None and not non_blocking:
        torch.cuda.synchronize(source.device)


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

    def copy_to_external(
        self, ptr: Any, cuda_stream: Any = None, non_blocking: bool = False, use_copy_kernel: bool = False
    ) -> None:
        """Copy the bytes to an address in the same kind of memory, which must have room for them."""
        _copy_to_address(self._data, ptr, cuda_stream, non_blocking)

    def as_torch(self) -> torch.Tensor:
        return self._data

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return self._data.__cuda_array_interface__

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

    def copy_to_external(self, *arguments: Any, **named: Any) -> None:
        """Like a tensor's, for all the samples, one after another."""
        flat = self._batch.tensor(0, [int(self._batch.shapes.prod(axis=1).sum())])
        self._sample(flat, "").copy_to_external(*arguments, **named)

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
