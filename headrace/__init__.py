"""headrace loads and augments training images, with NVIDIA DALI's Python API."""

from headrace import extend, fn, tensors, types
from headrace.pipeline import Pipeline, pipeline_def
from headrace.sheets import show

__version__ = "0.1.0"
__all__ = ["Pipeline", "extend", "fn", "pipeline_def", "show", "tensors", "types"]
