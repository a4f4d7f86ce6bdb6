"""The reader of NumPy's files."""

__all__: list[str] = []
