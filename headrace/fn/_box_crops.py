"""Random crops that follow boxes or a region."""

__all__: list[str] = []
