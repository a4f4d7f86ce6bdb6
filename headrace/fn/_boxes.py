"""Operators on bounding boxes and points."""

__all__: list[str] = []
