"""tifffile and imagecodecs, for what Pillow cannot give: many bands, signed and float values, and deep colour.

Both are large, so they are imported only when such a picture comes.
"""

import io
import math

import numpy as np

from headrace.readers.pixel_limit import MAX_PIXELS
from headrace.types import Array


def tiff(record: Array, shape: tuple[int, int, int]) -> Array:
    """The first page, which must have this HWC shape, with its type and orientation as stored."""
    import tifffile

    with tifffile.TiffFile(io.BytesIO(record.data)) as file:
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


def jpeg2000(record: Array) -> Array:
    import imagecodecs

    return imagecodecs.jpeg2k_decode(record.tobytes())
