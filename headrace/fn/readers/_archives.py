"""Readers of files that hold many records."""

__all__: list[str] = []
