"""Reading files by name."""

__all__: list[str] = []
