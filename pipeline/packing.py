"""Turns the user's arrays and tensors into batches."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from headrace import types
from headrace.pipeline.devices import Device, Stream
from headrace.pipeline.tensors import Tensor, TensorList
from headrace.pipeline.values import Batch
from headrace.readers.samples import bounds_of
from headrace.types import Array, DALIDataType

MIXED = "the samples of a batch must have the same type and the same number of axes"


def borrowed(data: Any) -> Batch | None:
    """A batch in the memory of one contiguous host array."""
    array = (
        data.detach().numpy()
        if isinstance(data, torch.Tensor) and data.is_cpu and data.dtype != torch.bfloat16
        else data
    )
    is_plain = isinstance(array, np.ndarray) and array.ndim and len(array) and array.flags.c_contiguous
    return Batch.stacked(array) if is_plain and array.dtype.isnative and array.flags.aligned else None


def copied(data: Any, device: Device | None, allocate: Callable[[int], Array], stream: Stream | None = None) -> Batch:
    """A list of samples, or an array of them. Tensors on `device` stay there, and are read on `stream`."""
    first = data[0] if isinstance(data, list | tuple) and data else None
    layout = data.layout() if isinstance(data, TensorList) else first.layout() if isinstance(first, Tensor) else ""
    # Either way, the pieces follow one another in the batch.
    if isinstance(data, list | tuple | TensorList):
        pieces: list[Any] = [sample if type(sample) is np.ndarray else _as_array(sample) for sample in data]
        shapes = [piece.shape for piece in pieces]
    else:
        pieces = [_as_array(data)]
        if not pieces[0].ndim:
            raise TypeError(f"expected a batch, as a list of samples or an array of them, not {data!r:.80}")
        shapes = [tuple(pieces[0].shape[1:])] * len(pieces[0])
    if not shapes:
        raise ValueError("a batch has no samples")
    dtypes = {types.to_dali_type(dtype) for dtype in {piece.dtype for piece in pieces}}
    if len(dtypes) > 1 or len(set(map(len, shapes))) > 1:
        raise TypeError(MIXED)
    dtype, (extents, bounds) = dtypes.pop(), _laid_out(shapes)
    size = int(bounds[-1]) * dtype.storage.itemsize
    if device and all(isinstance(piece, torch.Tensor) and piece.device == device.place for piece in pieces):
        stream = stream or device.current()
        flat = stream.empty(size)
        target = flat.view(dtype.tensor_type)
        stream.run(lambda: torch.cat([piece.reshape(-1) for piece in pieces], out=target))
        return Batch(extents, dtype, layout, True, flat, bounds[:-1], stream.record())
    host = allocate(size).view(dtype.storage)
    arrays: list[Any] = [piece if type(piece) is np.ndarray else _on_host(piece) for piece in pieces]
    if len(arrays) == 1:
        host.reshape(arrays[0].shape)[...] = arrays[0]
    else:
        np.concatenate(arrays, axis=None, out=host)
    return Batch(extents, dtype, layout, False, host, bounds[:-1])


def _laid_out(shapes: list[Any]) -> tuple[Array, Array]:
    """Samples' shapes as rows, and their bounds when they follow one another."""
    extents = np.fromiter(itertools.chain.from_iterable(shapes), np.int64).reshape(len(shapes), len(shapes[0]))
    return extents, bounds_of(extents.prod(axis=1))


class Gathered:
    """Samples that come one by one. Each is copied at once, since a source may fill its array again for the next.

    They go straight into the batch's memory, which starts with `room` bytes and grows. A fault waits for `batch`.
    """

    def __init__(self, device: Device | None, allocate: Callable[[int], Array], room: int) -> None:
        self._device, self._allocate, self._memory = device, allocate, allocate(room)
        self._shapes: list[Any] = []
        self._tensors: list[Any] = []  # in place of all that, if the first sample is on the device
        self._forms: dict[tuple[Any, int], DALIDataType] = {}
        self._fault: str | None = None
        self.count = self.size = 0  # of samples, and of the bytes that they take on the host

    def add(self, sample: Any) -> None:
        """If this is interrupted, the sample is in the batch exactly when `count` has grown."""
        try:
            array = sample if type(sample) is np.ndarray else _as_array(sample)
            if (dtype := self._forms.get(form := (array.dtype, array.ndim))) is None:
                dtype = self._forms[form] = types.to_dali_type(array.dtype)
        except (TypeError, ValueError) as error:
            self._fault = self._fault or str(error)
            return
        on_device = self._device and isinstance(array, torch.Tensor) and array.device == self._device.place
        if self._tensors or (on_device and not self._shapes):
            tensor = snapshot(array)
            self.count += 1
            self._tensors.append(tensor)
            return
        start, end = self.size, self.size + array.nbytes
        if end > len(self._memory):
            before, self._memory = self._memory, self._allocate(2 * end)
            self._memory[:start] = before[:start]
        target: Array = np.ndarray(array.shape, dtype.storage, self._memory, start)
        target[...] = array if type(array) is np.ndarray else _on_host(array)
        self.count, self.size = self.count + 1, end
        self._shapes.append(array.shape)

    def batch(self, stream: Stream | None = None) -> Batch:
        if self._fault or len({(dtype, rank) for (_, rank), dtype in self._forms.items()}) > 1:
            raise TypeError(self._fault or MIXED)
        if self._tensors:
            return copied(self._tensors, self._device, self._allocate, stream).changed(exclusive=True)
        dtype, (extents, bounds) = next(iter(self._forms.values())), _laid_out(self._shapes)
        data = self._memory[: self.size].view(dtype.storage)
        return Batch(extents, dtype, "", False, data, bounds[:-1], exclusive=True)


def _as_array(data: Any) -> Any:
    """A NumPy array or a tensor, without a copy."""
    if isinstance(data, np.ndarray | np.generic):
        return data
    if isinstance(data, torch.Tensor):
        return data.detach()
    if isinstance(data, Tensor) or hasattr(data, "__cuda_array_interface__"):
        return torch.from_dlpack(data) if hasattr(data, "__dlpack__") else torch.as_tensor(data)
    return np.frombuffer(data, np.uint8) if isinstance(data, bytes) else np.asarray(data)


def snapshot(data: Any) -> Any:
    array = _as_array(data)
    return array.clone() if isinstance(array, torch.Tensor) else array.copy()


def _on_host(array: Any) -> Any:
    if not isinstance(array, torch.Tensor):
        return array
    return (array.view(torch.int16) if array.dtype == torch.bfloat16 else array).cpu().numpy()
