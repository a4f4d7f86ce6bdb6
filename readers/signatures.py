"""Tells picture formats apart by their first four bytes."""

import numpy as np

from headrace.types import Array

_STARTS = {
    "JPEG": [b"\xff\xd8"],
    "PNG": [b"\x89PNG"],
    "BMP": [b"BM"],
    "TIFF": [b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"],
    "WEBP": [b"RIFF"],
    "PPM": [b"P%c" % kind for kind in b"123456f"],
    "GIF": [b"GIF8"],
    "JPEG2000": [b"\0\0\0\x0c", b"\xff\x4f\xff\x51"],
}
_NAMES, _WORDS, _MASKS = map(
    np.array,
    zip(
        *((name, int.from_bytes(one, "little"), 256 ** len(one) - 1) for name in _STARTS for one in _STARTS[name]),
        ("", 0, 0),
    ),
)


def formats_of(data: Array, offsets: Array, lengths: Array) -> Array:
    """Pillow's name for each record's format, or "" if it is no picture."""
    if not len(data):
        return np.full(len(offsets), "")
    words = data.take(offsets[:, None] + np.arange(4), mode="clip").view("<u4")
    return np.where(lengths >= 4, _NAMES[((words & _MASKS) == _WORDS).argmax(axis=1)], "")
