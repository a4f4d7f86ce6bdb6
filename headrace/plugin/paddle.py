"""Iterators that give Paddle tensors, by DLPack and without a copy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import paddle
import torch

from headrace.pipeline import Pipeline
from headrace.pipeline.pipeline import scheduler_of
from headrace.plugin.base_iterator import BaseIterator, Classification, LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]

_REFLECTED = {"add": "radd", "subtract": "rsub", "multiply": "rmul", "divide": "rtruediv", "matmul": "rmatmul"}


class Tensor(paddle.Tensor):
    """A Paddle tensor that NumPy's functions accept, like DALI's batches. Plain ones refuse `np.mod(label, 1)`."""

    def __array_ufunc__(self, function: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if function.__name__ in _REFLECTED and method == "__call__" and inputs[0] is not self and not options:
            return getattr(self, f"__{_REFLECTED[function.__name__]}__")(inputs[0])  # `array * tensor` stays a tensor.
        arrays = (given.numpy() if isinstance(given, paddle.Tensor) else given for given in inputs)
        return getattr(function, method)(*arrays, **options)


class DALIGenericIterator(BaseIterator):
    __doc__ = BaseIterator.__doc__

    @contextlib.contextmanager
    def _consuming(self, pipe: Pipeline) -> Iterator[None]:
        device = scheduler_of(pipe).device
        if device and device.place.type == "cuda" and paddle.is_compiled_with_cuda():
            # torch's allocator must know of Paddle's stream, or it could reuse a batch that Paddle is still reading.
            handle = paddle.device.cuda.current_stream(device.place.index).cuda_stream
            with torch.cuda.stream(torch.cuda.get_stream_from_external(handle, device.place)):
                yield
        else:
            yield

    def _convert(self, tensor: torch.Tensor) -> Any:
        with torch.cuda.device_of(tensor):  # torch exports only from the current device.
            return Tensor(paddle.from_dlpack(tensor if paddle.is_compiled_with_cuda() else tensor.cpu()))


class DALIClassificationIterator(Classification, DALIGenericIterator):
    __doc__ = Classification.__doc__
