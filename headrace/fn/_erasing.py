"""Operators that blank parts of an image."""

__all__: list[str] = []
