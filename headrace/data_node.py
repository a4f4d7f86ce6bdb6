"""DALI's other path to `DataNode`."""

from headrace.pipeline import DataNode
from headrace.pipeline.subscripts import newaxis

__all__ = ["DataNode", "newaxis"]
