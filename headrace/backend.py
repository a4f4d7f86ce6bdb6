"""DALI's other path to the types of what `Pipeline.run` returns, and its controls of memory."""

import torch

from headrace.pipeline.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

__all__ = ["ReleaseUnusedMemory", "TensorCPU", "TensorGPU", "TensorListCPU", "TensorListGPU"]

ReleaseUnusedMemory = torch.cuda.empty_cache  # GPU memory comes from torch's allocator.


def _tune(amount: float, device_id: int = -1) -> None:
    """This only tunes DALI's memory pools, so it has no effect."""


PreallocateDeviceMemory = PreallocatePinnedMemory = SetHostBufferShrinkThreshold = _tune
SetBufferGrowthFactor = SetDeviceBufferGrowthFactor = SetHostBufferGrowthFactor = _tune
