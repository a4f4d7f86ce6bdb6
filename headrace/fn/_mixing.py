"""Operators that reorder or mix the samples of a batch."""

__all__: list[str] = []
