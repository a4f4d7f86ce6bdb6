"""nvImageCodec's CPU decoders, for what Pillow cannot give: colour of over 8 bits, many bands, and huge TIFFs."""

import struct
import threading

import numpy as np

from headrace.errors import SampleError
from headrace.readers import nvimgcodec
from headrace.types import CPU_ONLY_DEVICE_ID, Array

_ORIENTATION, _EXTRA_SAMPLES, _SHORT = 274, 338, 3  # two of TIFF's tags, and one of its types
_of_this_thread = threading.local()


def _disarmed(record: Array) -> bytes:
    """A copy in which a TIFF is upright, and claims that its colours are already multiplied by alpha.

    Asked for neither, nvImageCodec does that multiplication, and turns the picture past the end of its memory.
    """
    file = bytearray(record.data)
    if order := {b"II": "<", b"MM": ">"}.get(bytes(file[:2])):
        wide, count = ("Q", "Q") if 43 in file[2:4] else ("I", "H")
        entry, (at,) = (
            struct.Struct(f"{order}HH{wide * 2}"),
            struct.unpack_from(order + wide, file, struct.calcsize(wide)),
        )
        first, (entries,) = at + struct.calcsize(count), struct.unpack_from(order + count, file, at)
        for place in range(first, min(first + entries * entry.size, len(file) - entry.size + 1), entry.size):
            tag, _, values, _ = entry.unpack_from(file, place)
            if tag == _ORIENTATION or (tag == _EXTRA_SAMPLES and values == 1):
                struct.pack_into(f"{order}HH{wide}H", file, place, tag, _SHORT, 1, 1)
    return bytes(file)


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
        picture = _of_this_thread.decoder.decode(library.CodeStream(_disarmed(record)), params=how)
    except (RuntimeError, ValueError, struct.error):
        picture = None
    if picture is None:
        raise SampleError(sample, "the picture is damaged or cut short, or of a kind that nvImageCodec cannot decode")
    return np.asarray(picture)
