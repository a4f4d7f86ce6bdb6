"""Pillow: the decoder of rare JPEGs, and of the formats other than JPEG and PNG."""

import contextlib
import io
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from PIL import (
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    Jpeg2KImagePlugin,
    PngImagePlugin,
    PpmImagePlugin,
    TiffImagePlugin,
    WebPImagePlugin,
)

from headrace.errors import SampleError
from headrace.readers import deep_decoder
from headrace.types import Array

# Not all that Pillow knows: some of the others start programs. `Image.open` would add a lower limit on pixels.
_OPENERS: dict[str, Any] = {
    "PNG": PngImagePlugin.PngImageFile,
    "BMP": BmpImagePlugin.BmpImageFile,
    "TIFF": TiffImagePlugin.TiffImageFile,
    "WEBP": WebPImagePlugin.WebPImageFile,
    "PPM": PpmImagePlugin.PpmImageFile,
    "GIF": GifImagePlugin.GifImageFile,
    "JPEG2000": Jpeg2KImagePlugin.Jpeg2KImageFile,
}
_ORIENTATION_TAG = 0x0112
_PALETTE = 3  # as a TIFF's photometric interpretation
_INVERSE = {6: 8, 8: 6}
_KEPT_MODES = "L", "LA", "RGB", "RGBA", "P"
_CUT_SHORT = "truncated", "not enough", "buffer is not large enough", "buffer is smaller", "eof"


class Header(NamedTuple):
    """What `decode` gives. `orientation` is left to apply, and `white` is the value of full brightness."""

    height: int
    width: int
    orientation: int
    channels: int
    itemsize: int  # 1 for uint8, 2 for uint16 and 4 for float32
    white: int
    indexed: bool = False
    by_pillow: bool = True


@contextlib.contextmanager
def _blaming(sample: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Pillow's parsers raise many types.
        if isinstance(error, Image.DecompressionBombError):
            raise SampleError(sample, f"the picture declares more pixels than its format's limit ({error})") from error
        is_cut = isinstance(error, EOFError) or any(sign in str(error).lower() for sign in _CUT_SHORT)
        cause = "the data ends early: it is cut short" if is_cut else "the picture is damaged or cut short"
        raise SampleError(sample, f"{cause} ({error})") from error


def _upright(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else 1


def header(record: Array, form: str, sample: int, upright: bool, deep: bool) -> Header:
    """Colour with more than 8 bits keeps them only if `deep`."""
    with _blaming(sample):
        if form == "TIFF" and (special := _special_tiff(record, upright, deep)):
            return special
        picture = _OPENERS[form](io.BytesIO(record.data))
        orientation = _upright(Image.Image.getexif(picture).get(_ORIENTATION_TAG))  # PNG's method decodes the picture.
        if form == "TIFF":  # Pillow turns these upright itself.
            orientation = 1 if upright else _INVERSE.get(orientation, orientation)
        elif not upright:
            orientation = 1
        mode, size = picture.mode, (picture.height, picture.width, orientation)
        channels = len(picture.getbands()) if mode in _KEPT_MODES else 1 if mode[0] in "1IF" else 3
        if mode == "F":
            return Header(*size, 1, 4, 1)
        if mode == "I" and form == "TIFF":
            return Header(*size, 1, 4, 32767 if picture.tag_v2[TiffImagePlugin.BITSPERSAMPLE] == (16,) else 65535)
        if mode[0] == "I" or _has_deep_rows(picture):
            return Header(*size, channels, 2, 65535 if mode[0] == "I" else picture.tile[0][3][1])
        if deep and form == "JPEG2000" and (bits := _jpeg2000_bits(record)) > 8:
            return Header(*size, channels, 2, 2**bits - 1, by_pillow=False)
        return Header(*size, channels, 1, 255, mode == "P")


def _has_deep_rows(picture: Any) -> bool:
    """Whether it is a binary PPM with two bytes to a value, of which Pillow would keep one."""
    return picture.mode == "RGB" and picture.tile[:1] and picture.tile[0][0] == "ppm" and picture.tile[0][3][1] > 255


def _jpeg2000_bits(record: Array) -> int:
    return (int(record[record.tobytes().index(b"\xff\x4f\xff\x51") + 42]) & 127) + 1


def _special_tiff(record: Array, upright: bool, deep: bool) -> Header | None:
    """The header of a TIFF that Pillow would refuse, or would lose bits or bands of."""
    file = io.BytesIO(record.data)
    tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if 43 in record[2:4] else 8))
    if tags.next + 2 > len(record):
        raise EOFError("its directory is past its end")
    file.seek(tags.next)
    tags.load(file)
    height, width = tags[TiffImagePlugin.IMAGELENGTH], tags[TiffImagePlugin.IMAGEWIDTH]
    bands, (bits, *_) = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))
    is_float = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 3
    colours = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 1)
    is_plain = colours <= 2
    # Pillow warns past its limit, and refuses past twice that. nvImageCodec fails on odd kinds, and misreads palettes.
    times = np.inf if colours == _PALETTE else 1 if is_plain and bits >= 8 and bands != 2 else 2
    is_huge = height * width > times * (Image.MAX_IMAGE_PIXELS or np.inf)
    if not (is_huge or (is_plain and (bands > 4 or (bands > 1 and (is_float or (deep and bits > 8)))))):
        return None
    itemsize, white = (4, 1) if is_float else (2, 2**bits - 1) if bits > 8 else (1, 255)
    orientation = _upright(tags.get(_ORIENTATION_TAG)) if upright else 1
    return Header(height, width, orientation, bands if is_plain else 3, itemsize, white, by_pillow=False)


def decode(record: Array, form: str, sample: int, found: Header, as_stored: bool) -> Array:
    """The whole picture as HWC, as its header says. A palette's colours replace its indices, unless `as_stored`."""
    if not found.by_pillow:
        return deep_decoder.decode(record, sample)
    with _blaming(sample):
        picture = _OPENERS[form](io.BytesIO(record.data))
        if _has_deep_rows(picture):
            values = np.frombuffer(record, ">u2", found.height * found.width * 3, picture.tile[0][2])
            return values.reshape(found.height, found.width, 3)
        picture.load()
        picture.info.pop("transparency", None)
        if found.itemsize == 1 and (picture.mode not in _KEPT_MODES or (found.indexed and not as_stored)):
            picture = picture.convert("L" if picture.mode == "1" else "RGB")
        return np.atleast_3d(np.asarray(picture))


def decode_jpeg(record: Array, sample: int, size: Array, components: int, gray: bool) -> Array:
    """The whole picture, as uint8 HWC. Its header is already known, and Pillow's parser would add a lower limit."""
    wanted = "L" if gray else "RGB"  # For grey, that is the JPEG's own luma, as libjpeg-turbo gives it.
    mode, stored = {1: ("L", "L"), 3: (wanted, wanted)}.get(components, ("CMYK", "CMYK;I"))
    with _blaming(sample):
        picture = Image.frombytes(mode, (int(size[1]), int(size[0])), record.tobytes(), "jpeg", stored, "")
        return np.atleast_3d(np.asarray(picture if mode == wanted else picture.convert(wanted)))
