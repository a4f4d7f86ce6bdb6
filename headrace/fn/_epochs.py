"""Operators whose values follow the epoch."""

__all__: list[str] = []
