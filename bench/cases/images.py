"""Pictures' headers, and the decoder's other outputs."""

from collections.abc import Callable
from typing import Any

from bench.cases import Kit

CASES: dict[str, Callable[[Kit], Any]] = {
    "peek_image_shape": lambda k: k.fn.peek_image_shape(k.host("jpegs")),
    "decoders.image, YCbCr": lambda k: k.fn.decoders.image(
        k.host("jpegs"), output_type=k.types.YCbCr, device=k.decoder
    ),
    "decoders.image, uint16": lambda k: k.fn.decoders.image(k.host("jpegs"), dtype=k.types.UINT16, device=k.decoder),
}
