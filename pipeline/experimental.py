"""Where DALI kept `pipeline_def` while it counted conditionals as experimental."""

from headrace.pipeline.factory import pipeline_def

__all__ = ["pipeline_def"]
