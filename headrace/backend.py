"""DALI's other path to the types of what `Pipeline.run` returns."""

from headrace.pipeline.tensors import TensorCPU, TensorGPU, TensorListCPU, TensorListGPU

__all__ = ["TensorCPU", "TensorGPU", "TensorListCPU", "TensorListGPU"]
