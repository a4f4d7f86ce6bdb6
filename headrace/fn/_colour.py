"""Colour operators."""

__all__: list[str] = []
