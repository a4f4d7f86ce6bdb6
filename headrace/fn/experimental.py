"""Operators under the names that they had while DALI counted them as experimental."""

from headrace.fn import decoders
from headrace.fn._declaration import missing_operators
from headrace.fn._headers import peek_image_shape
from headrace.fn._resizing import resize
from headrace.fn._tables import equalize

__all__ = ["decoders", "equalize", "peek_image_shape", "resize"]
__getattr__ = missing_operators(__name__, __all__)
__path__: list[str] = []  # As a package, it lets `import headrace.fn.experimental.decoders` work.
