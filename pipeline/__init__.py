"""The graph, its fusion into kernels, and the scheduler that runs it."""

from headrace.pipeline import experimental
from headrace.pipeline.conditionals import do_not_convert
from headrace.pipeline.factory import pipeline_def
from headrace.pipeline.graph import DataNode
from headrace.pipeline.pipeline import Pipeline

__all__ = ["DataNode", "Pipeline", "do_not_convert", "experimental", "pipeline_def"]
