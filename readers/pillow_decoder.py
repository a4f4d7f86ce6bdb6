"""Pillow: the decoder of every picture that nvImageCodec does not take."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, UnidentifiedImageError

from headrace.errors import SampleError
from headrace.types import Array

# Not all that Pillow knows: some of the others start programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")
_ORIENTATION_TAG = 0x0112
_INVERSE = {6: 8, 8: 6}


@contextlib.contextmanager
def _opened(record: Array, sample: int) -> Iterator[Image.Image]:
    try:
        with Image.open(io.BytesIO(record.data), formats=_FORMATS) as picture:
            yield picture
    except UnidentifiedImageError:
        cause = f"the data is not an image in a known format, or is damaged; it starts with {bytes(record[:16])!r}"
        raise SampleError(sample, cause) from None
    except Exception as error:  # Pillow's parsers raise many types.
        cause = "the data ends early: it is cut short" if "truncated" in str(error).lower() else "decoding failed"
        raise SampleError(sample, f"{cause} ({error})") from error


def header(record: Array, sample: int, upright: bool) -> tuple[int, int, int]:
    """The height and width of what `decode` gives, and the EXIF orientation that is left to apply to it."""
    with _opened(record, sample) as picture:
        tag = Image.Image.getexif(picture).get(_ORIENTATION_TAG, 1)  # PNG's own method decodes the picture.
        orientation = int(tag) if tag in range(1, 9) else 1
        if picture.format == "TIFF":  # Pillow turns these upright itself.
            return picture.height, picture.width, 1 if upright else _INVERSE.get(orientation, orientation)
        return picture.height, picture.width, orientation if upright else 1


def decode(record: Array, sample: int, gray: bool) -> Array:
    """The whole picture, as uint8 HWC. Alpha is dropped."""
    mode = "L" if gray else "RGB"
    with _opened(record, sample) as picture:
        if gray:
            picture.draft("L", None)  # A JPEG's own luma, as libjpeg-turbo gives it.
        if picture.mode[0] in "IF":  # Pillow would clip these, not scale them.
            scaled = np.asarray(picture) * (255 if picture.mode == "F" else 255 / 65535)
            picture = Image.fromarray(np.rint(scaled).clip(0, 255).astype(np.uint8))
        picture.load()
        picture.info.pop("transparency", None)
        return np.atleast_3d(np.asarray(picture if picture.mode == mode else picture.convert(mode)))
