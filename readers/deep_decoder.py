"""tifffile and imagecodecs, for what Pillow cannot give: many bands, signed and float values, and deep colour.

Both are large, so they are imported only when such a picture comes.
"""

import contextlib
import io
import logging
import math
import threading
from collections.abc import Iterator

import numpy as np

from headrace.readers.pixel_limit import MAX_PIXELS
from headrace.types import Array

# tifffile remarks on tags that we do not use, such as GDAL's value for gaps, for each picture in each epoch.
_hushed: set[int] = set()
logging.getLogger("tifffile").addFilter(lambda _: threading.get_ident() not in _hushed)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    _hushed.add(threading.get_ident())
    try:
        yield
    finally:
        _hushed.remove(threading.get_ident())


def tiff(record: Array, shape: tuple[int, int, int]) -> Array:
    """The first page, which must have this HWC shape, with its type and orientation as stored."""
    import tifffile

    with _quietly(), tifffile.TiffFile(io.BytesIO(record.data)) as file:
        page = file.pages.first
        planes, depth, height, width, bands = page.shaped
        if (depth, height, width, planes * bands) != (1, *shape) or math.prod(page.tile or ()) > MAX_PIXELS:
            raise ValueError("its sizes disagree, or it is a volume")
        if len(page.dataoffsets) < math.prod(page.chunked):  # tifffile would fill in zeros.
            raise ValueError("some of its strips or tiles are not listed")
        if max(map(sum, zip(page.dataoffsets, page.databytecounts))) > len(record):
            raise EOFError("a strip or tile is past its end")
        values = np.moveaxis(page.asarray(squeeze=False, maxworkers=1), 0, -1).reshape(shape)
        is_negative = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and values.dtype.kind == "u"
        if is_negative:
            values[..., 0] ^= 2**page.bitspersample - 1
        return values


def jpeg(record: Array, form: str) -> Array:
    """A JPEG or a JPEG 2000, as HWC."""
    import imagecodecs

    file = record.tobytes()
    return np.atleast_3d(imagecodecs.jpeg8_decode(file) if form == "JPEG" else imagecodecs.jpeg2k_decode(file))
