"""DALI's other path to `DataNode`."""

from headrace.pipeline import DataNode

__all__ = ["DataNode"]
