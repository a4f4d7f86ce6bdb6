"""The graph, its fusion into kernels, and the scheduler that runs it."""

from headrace.pipeline.graph import DataNode
from headrace.pipeline.pipeline import Pipeline, pipeline_def

__all__ = ["DataNode", "Pipeline", "pipeline_def"]
