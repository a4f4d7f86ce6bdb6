"""nvImageCodec's CPU decoders, for what Pillow cannot give: colour of over 8 bits, many bands, and huge TIFFs."""

import threading

import numpy as np

from headrace.errors import SampleError
from headrace.readers import nvimgcodec
from headrace.types import CPU_ONLY_DEVICE_ID, Array

_of_this_thread = threading.local()


def decode(record: Array, sample: int) -> Array:
    """The whole picture as HWC, with its channels, type and orientation as stored."""
    if not nvimgcodec.is_installed():
        raise SampleError(sample, "the picture's depth, bands or size need nvImageCodec, which is not installed")
    from nvidia import nvimgcodec as library

    if not hasattr(_of_this_thread, "decoder"):
        _of_this_thread.decoder = library.Decoder(CPU_ONLY_DEVICE_ID, 1, [library.Backend(library.CPU_ONLY)])
    how = library.DecodeParams(
        color_spec=library.ColorSpec.UNCHANGED, allow_any_depth=True, apply_exif_orientation=False
    )
    try:
        picture = _of_this_thread.decoder.decode(library.CodeStream(record.tobytes()), params=how)
    except (RuntimeError, ValueError):
        picture = None
    if picture is None:
        raise SampleError(sample, "the picture is damaged or cut short, or of a kind that nvImageCodec cannot decode")
    return np.asarray(picture)
