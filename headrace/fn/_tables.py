"""Operators that map values through a table."""

__all__: list[str] = []
