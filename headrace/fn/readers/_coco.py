"""The reader of COCO annotations."""

__all__: list[str] = []
