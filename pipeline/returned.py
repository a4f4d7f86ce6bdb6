"""Makes a batch of what a user's function returned, with no copy if nothing else can write to that memory."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from headrace import types
from headrace.pipeline.devices import Device
from headrace.pipeline.packing import copied
from headrace.pipeline.values import Batch
from headrace.readers.samples import bounds_of
from headrace.types import Array


class Returned:
    """What a user's function gave for one output. Where it lies in one run of memory, that may become the batch's."""

    def __init__(self, data: Any, device: Device | None, allocate: Callable[[int], Array]) -> None:
        self._device, self._allocate = device, allocate
        self._flat = _as_one_run(data, device.place if device else torch.device("cpu"))
        if self._flat is None:
            self._batch = copied(data, device, allocate, device.compute if device else None)
            return
        shapes = np.array([data.shape[1:]] * len(data) if isinstance(data, torch.Tensor) else [x.shape for x in data])
        shapes = shapes.astype(np.int64)
        offsets = bounds_of(shapes.prod(axis=1))[:-1]
        self._batch = Batch(shapes, types.to_dali_type(data[0].dtype), "", device is not None, None, offsets)

    def batch(self, inputs: list[Batch]) -> Batch:
        """Call this once nothing here refers to the data. It takes any of the function's `inputs` that it lies in."""
        flat, batch = self._flat, self._batch
        if flat is not None:
            lent = [given for given in inputs if _address(given) == flat.data_ptr()]
            if lent:
                inputs.remove(lent[0])
            elif not _owns_its_memory(flat):  # The function may fill it again.
                flat = flat.clone()
            batch.data = flat if self._device else flat.numpy().view(batch.dtype.storage)
        batch.exclusive, batch.ready = True, self._device.compute.record() if self._device and batch.on_gpu else None
        return batch


def _address(batch: Batch) -> int:
    return batch.data.data_ptr() if batch.on_gpu else batch.data.ctypes.data


def _as_one_run(data: Any, place: torch.device) -> torch.Tensor | None:
    """The bytes of a tensor, or of a list of them, if they follow one another from the start of their memory."""
    pieces = data if isinstance(data, list | tuple) else [data]
    if not pieces or not all(isinstance(piece, torch.Tensor) for piece in pieces):
        return None
    first, size = pieces[0], 0
    for piece in pieces:
        is_alike = (piece.dtype, piece.ndim, piece.device) == (first.dtype, first.ndim, place)
        if not (is_alike and piece.is_contiguous() and piece.data_ptr() == first.data_ptr() + size):
            return None
        size += piece.nbytes
    storage = first.untyped_storage()
    if first.storage_offset() or not 0 < size <= storage.nbytes() or not (pieces is data or first.ndim):
        return None
    return torch.empty(0, dtype=torch.uint8, device=place).set_(storage, 0, (size,), (1,))


def _owns_its_memory(tensor: torch.Tensor) -> bool:
    """Memory that torch cannot resize is another library's. The two users are the tensor, and `storage`."""
    storage = tensor.untyped_storage()
    return storage.resizable() and torch._C._storage_Use_Count(storage._cdata) <= 2
