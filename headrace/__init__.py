"""headrace loads and augments training images, with NVIDIA DALI's Python API."""

from headrace import fn, tensors, types
from headrace.pipeline import Pipeline, pipeline_def

__version__ = "0.1.0"
__all__ = ["Pipeline", "fn", "pipeline_def", "tensors", "types"]
