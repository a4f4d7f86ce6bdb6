"""Operators that put samples on a larger canvas."""

__all__: list[str] = []
