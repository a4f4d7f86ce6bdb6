"""Noise."""

__all__: list[str] = []
