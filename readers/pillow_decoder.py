"""Pillow: the decoder of rare JPEGs, and of the formats other than JPEG and PNG. It hands on what it cannot give."""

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
from headrace.readers.pixel_limit import MAX_PIXELS, instead_of_pillows
from headrace.types import Array

# Not all that Pillow knows: some of the others start programs.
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
_WHITE_IS_ZERO, _GREY, _RGB = range(3)  # a TIFF's photometric interpretations; those after them are not plain bands
_UNSIGNED, _SIGNED, _FLOAT, _UNDEFINED = range(1, 5)  # its sample formats
_ORDINARY_TIFFS = {  # the interpretation, bands, bits, and kinds of alpha
    *((grey, 1, bits, ()) for grey in (_WHITE_IS_ZERO, _GREY) for bits in (1, 2, 4, 8)),
    (_GREY, 1, 16, ()),
    (_RGB, 3, 8, ()),
    (_RGB, 4, 8, (1,)),
    (_RGB, 4, 8, (2,)),
}
_ORDINARY_COMPRESSIONS = {*range(1, 9), 32771, 32773, 32809, 32946}  # none, fax, LZW, JPEG, deflate and run lengths
_INVERSE = {6: 8, 8: 6}
_KEPT_MODES = "L", "LA", "RGB", "RGBA", "P"
_CUT_SHORT = "truncated", "not enough", "buffer is not large enough", "buffer is smaller", "eof"


class Header(NamedTuple):
    """What `decode` gives. `orientation` is left to apply, and `white` is the value of full brightness.

    Integers of 32 bits or more hold counts or labels, and have a `white` of 0.
    """

    height: int
    width: int
    orientation: int
    channels: int
    itemsize: int  # 1 for uint8, 2 for uint16 and 4 for float32
    white: int
    indexed: bool = False
    decoder: str = "Pillow"


@contextlib.contextmanager
def _blaming(sample: int, limit: float = MAX_PIXELS) -> Iterator[None]:
    try:
        with instead_of_pillows(limit):
            yield
    except Image.DecompressionBombError as error:
        raise SampleError(sample, str(error)) from error
    except ImportError:  # The picture is not at fault, so it must not be skipped.
        raise
    except Exception as error:  # Pillow's parsers raise many types.
        is_cut = isinstance(error, EOFError) or any(sign in str(error).lower() for sign in _CUT_SHORT)
        cause = "the data ends early: it is cut short" if is_cut else "the picture is damaged or cut short"
        raise SampleError(sample, f"{cause} ({error})") from error


def _upright(tag: Any) -> int:
    return int(tag) if tag in range(1, 9) else 1


def header(record: Array, form: str, sample: int, upright: bool, deep: bool) -> Header:
    """A JPEG 2000's colour keeps more than 8 bits only if `deep`."""
    with _blaming(sample, np.inf if form == "TIFF" else MAX_PIXELS):  # GIFs and WebPs take memory as they open.
        if form == "TIFF" and (special := _special_tiff(record, upright)):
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
        if mode[0] == "I" or _has_deep_rows(picture):
            return Header(*size, channels, 2, 65535 if mode[0] == "I" else picture.tile[0][3][1])
        if deep and form == "JPEG2000" and (bits := _jpeg2000_bits(record)) > 8:
            return Header(*size, channels, 2, 2**bits - 1, decoder="imagecodecs")
        return Header(*size, channels, 1, 255, mode == "P")


def _has_deep_rows(picture: Any) -> bool:
    """Whether it is a binary PPM with two bytes to a value, of which Pillow would keep one."""
    return picture.mode == "RGB" and picture.tile[:1] and picture.tile[0][0] == "ppm" and picture.tile[0][3][1] > 255


def _jpeg2000_bits(record: Array) -> int:
    return (int(record[record.tobytes().index(b"\xff\x4f\xff\x51") + 42]) & 127) + 1


def _special_tiff(record: Array, upright: bool) -> Header | None:
    """The header of a TIFF that Pillow would refuse, or would lose bits or bands of."""
    file = io.BytesIO(record.data)
    tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if 43 in record[2:4] else 8))
    if tags.next + 2 > len(record):
        raise EOFError("its directory is past its end")
    file.seek(tags.next)
    tags.load(file)
    height, width = tags[TiffImagePlugin.IMAGELENGTH], tags[TiffImagePlugin.IMAGEWIDTH]
    bands, (bits, *_) = tags.get(TiffImagePlugin.SAMPLESPERPIXEL, 1), tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,))
    kind = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0]
    colours = tags.get(TiffImagePlugin.PHOTOMETRIC_INTERPRETATION, 1)
    extras = tags.get(TiffImagePlugin.EXTRASAMPLES, ())
    if kind not in (_UNSIGNED, _SIGNED, _FLOAT, _UNDEFINED) or not 0 < bits <= 64:
        raise ValueError("its values are not integers or real numbers")
    is_ordinary = kind == _UNSIGNED and (colours, bands, bits, extras) in _ORDINARY_TIFFS
    if colours > _RGB or (is_ordinary and tags.get(TiffImagePlugin.COMPRESSION, 1) in _ORDINARY_COMPRESSIONS):
        return None
    if kind == _FLOAT or bits > 16:
        itemsize, white = 4, int(kind == _FLOAT)
    elif kind == _SIGNED:
        itemsize, white = 4, 2 ** (bits - 1) - 1
    else:
        itemsize, white = 1 if bits == 8 else 2, 2**bits - 1
    orientation = _upright(tags.get(_ORIENTATION_TAG)) if upright else 1
    return Header(height, width, orientation, bands, itemsize, white, decoder="tifffile")


def decode(record: Array, form: str, sample: int, found: Header, as_stored: bool) -> Array:
    """The whole picture as HWC, as its header says. A palette's colours replace its indices, unless `as_stored`."""
    with _blaming(sample):
        if found.decoder == "tifffile":
            return deep_decoder.tiff(record, (found.height, found.width, found.channels))
        if found.decoder == "imagecodecs":
            return deep_decoder.jpeg(record, form)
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
    """The whole picture, as uint8 HWC. Its header is already known."""
    wanted = "L" if gray else "RGB"  # For grey, that is the JPEG's own luma, as libjpeg-turbo gives it.
    mode, stored = {1: ("L", "L"), 3: (wanted, wanted)}.get(components, ("CMYK", "CMYK;I"))
    with _blaming(sample):
        picture = Image.frombytes(mode, (int(size[1]), int(size[0])), record.tobytes(), "jpeg", stored, "")
        return np.atleast_3d(np.asarray(picture if mode == wanted else picture.convert(wanted)))
