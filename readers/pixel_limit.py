"""The most pixels that a picture may have, and how Pillow is held to that and not to its own limit.

Pillow's limit is one setting for the whole process, which is the user's. So its check is wrapped: it is ours inside
`instead_of_pillows`, on that thread alone, and everywhere else it is as it was.
"""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from PIL import Image

MAX_PIXELS = 2**28

_limit: ContextVar[float] = ContextVar("limit", default=0)
_pillows_check = Image._decompression_bomb_check


def over_the_limit(width: int, height: int) -> str:
    return f"the picture declares {width}x{height} pixels, over the limit of {MAX_PIXELS:,}"


def _check(size: tuple[int, int], **options: Any) -> None:
    if not (limit := _limit.get()):
        _pillows_check(size, **options)
    elif size[0] * size[1] > limit:
        raise Image.DecompressionBombError(over_the_limit(*size))


Image._decompression_bomb_check = _check


@contextlib.contextmanager
def instead_of_pillows(limit: float = MAX_PIXELS) -> Iterator[None]:
    token = _limit.set(limit)
    try:
        yield
    finally:
        _limit.reset(token)
