"""Operators that join, pad and paste samples."""

__all__: list[str] = []
