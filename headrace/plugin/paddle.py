"""Iterators that give Paddle tensors, by DLPack and without a copy."""

import contextlib
from collections.abc import Iterator
from typing import Any

import paddle
import torch

from headrace.pipeline import Pipeline
from headrace.plugin.base_iterator import BaseIterator, Classification, LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]


class DALIGenericIterator(BaseIterator):
    __doc__ = BaseIterator.__doc__

    @contextlib.contextmanager
    def _consuming(self, pipe: Pipeline) -> Iterator[None]:
        device = pipe.scheduler.device
        if device and device.place.type == "cuda" and paddle.is_compiled_with_cuda():
            # torch's allocator must know of Paddle's stream, or it could reuse a batch that Paddle is still reading.
            handle = paddle.device.cuda.current_stream(device.place.index).cuda_stream
            with torch.cuda.stream(torch.cuda.get_stream_from_external(handle, device.place)):
                yield
        else:
            yield

    def _convert(self, tensor: torch.Tensor) -> Any:
        with torch.cuda.device_of(tensor):  # torch exports only from the current device.
            return paddle.from_dlpack(tensor if paddle.is_compiled_with_cuda() else tensor.cpu())


class DALIClassificationIterator(Classification, DALIGenericIterator):
    __doc__ = Classification.__doc__
