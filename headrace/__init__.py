"""headrace loads and augments training images, with NVIDIA DALI's Python API."""

from headrace import (
    backend,
    data_node,
    distributed,
    extend,
    fn,
    io,
    math,
    ops,
    pickling,
    tensors,
    test_utils,
    tfrecord,
    types,
)
from headrace.pipeline import Pipeline, pipeline_def
from headrace.pipeline.subscripts import newaxis
from headrace.sheets import show
from headrace.types import OperatorConcurrency, StreamPolicy

__version__ = "0.1.0"
__all__ = [
    "OperatorConcurrency",
    "Pipeline",
    "StreamPolicy",
    "backend",
    "data_node",
    "distributed",
    "extend",
    "fn",
    "io",
    "math",
    "newaxis",
    "ops",
    "pickling",
    "pipeline_def",
    "show",
    "tensors",
    "test_utils",
    "tfrecord",
    "types",
]
backend_impl = backend
