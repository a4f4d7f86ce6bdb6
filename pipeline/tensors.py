"""What `Pipeline.run` returns: batches that the user owns, with DALI's methods."""

import ctypes
from collections.abc import Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from headrace import types
from headrace.absent import names_what_it_lacks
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


def _suiting(layout: str | None, rank: int) -> str:
    if layout and len(layout) != rank:
        raise ArgumentError(f"layout={layout!r} does not suit {rank} axes")
    return layout or ""


@names_what_it_lacks
class Tensor:
    """One sample, or a whole batch of one shape. NumPy, torch and Paddle take it without a copy."""

    def __init__(self, data: Any, layout: str | None = "") -> None:
        """`data` is an array, a tensor or a DLPack capsule."""
        if isinstance(data, np.ndarray):
            data = torch.from_numpy(np.require(data, requirements=["C", "W"]))
        self._data = data.contiguous() if isinstance(data, torch.Tensor) else torch.from_dlpack(data).contiguous()
        self.set_layout(layout)

    def set_layout(self, layout: str | None) -> None:
        self._layout = _suiting(layout, self._data.ndim)

    def squeeze(self, dim: int | None = None) -> bool:
        """Drop, in place, the axes of length 1, or only `dim` if it is one. Returns whether any went."""
        shape = self.shape()
        chosen = range(len(shape)) if dim is None else [range(len(shape))[dim]]
        kept = [axis for axis, extent in enumerate(shape) if extent != 1 or axis not in chosen]
        self._data = self._data.view([shape[axis] for axis in kept])
        self._layout = self._layout and "".join(self._layout[axis] for axis in kept)
        return len(kept) < len(shape)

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

    def device_id(self) -> int:
        """-1 for the host's memory."""
        return self._data.get_device()


@names_what_it_lacks
class TensorList:
    """A batch, whose samples may differ in shape."""

    _sample: type[Tensor]

    def __init__(self, data: Any, layout: str | None = None) -> None:
        """`data` is a list of samples or an array of them, and is copied."""
        if not isinstance(data, Batch):
            from headrace.pipeline.packing import copied  # It takes these classes too.

            if isinstance(self, TensorListGPU):
                raise ArgumentError("a TensorListGPU cannot be made by hand; an external source takes GPU tensors")
            data = copied(data, None, lambda size: np.empty(size, np.uint8))
        self._batch: Batch = data
        if layout:
            self.set_layout(layout)

    def set_layout(self, layout: str | None) -> None:
        self._batch = self._batch.changed(layout=_suiting(layout, self._batch.rank))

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

    def as_reshaped_tensor(self, shape: Sequence[int]) -> Tensor:
        """All the samples, one after another, in any shape with as many elements."""
        return self._sample(self._batch.tensor(0, [int(self._batch.shapes.prod(axis=1).sum())]).view(list(shape)))

    def copy_to_external(self, *arguments: Any, **named: Any) -> None:
        """Like a tensor's, for all the samples, one after another."""
        self.as_reshaped_tensor([-1]).copy_to_external(*arguments, **named)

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

    def device_id(self) -> int:
        return self[0].as_torch().get_device()
