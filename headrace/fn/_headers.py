"""What a picture's header says."""

__all__: list[str] = []
