"""Operators that make samples from a few numbers."""

__all__: list[str] = []
