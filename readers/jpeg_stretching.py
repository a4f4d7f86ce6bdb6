"""How libjpeg 9 upsamples chroma: by an inverse DCT of 16 points, along each axis that has half the samples."""

import numpy as np

from headrace.compiling import apart, pointer
from headrace.jpeg_layout import ZIGZAG
from headrace.readers.jpeg_symbols import value_at
from headrace.types import Array

# The weight of each frequency in the first half of the outputs, as that library's 13-bit constants add up.
_HALVES = [
    [
        [8192, 11363, 10703, 9633, 8192, 6437, 4433, 2260],
        [8192, 9633, 4433, -2259, -8192, -11362, -10704, -6436],
        [8192, 6437, -4433, -11362, -8192, 2261, 10704, 9633],
        [8192, 2260, -10703, -6436, 8192, 9633, -4433, -11363],
    ],
    [
        [8192, 11529, 11363, 11086, 10703, 10217, 9632, 8956],
        [8192, 11086, 9633, 7350, 4433, 1136, -2260, -5461],
        [8192, 10217, 6437, 1136, -4433, -8955, -11363, -11086],
        [8192, 8956, 2260, -5461, -10703, -11086, -6436, 1137],
        [8192, 7350, -2260, -10217, -10703, -3363, 6436, 11529],
        [8192, 5461, -6437, -11529, -4433, 7349, 11363, 3363],
        [8192, 3363, -9633, -8955, 4433, 11529, 2260, -10217],
        [8192, 1136, -11363, -3363, 10703, 5461, -9632, -7350],
    ],
]
_MIRROR = (-1) ** np.arange(8)
_WEIGHTS = np.array([np.resize([*half, *(half * _MIRROR)[::-1]], (16, 8)).T for half in _HALVES], np.int32, order="C")
_PLACES = np.array(ZIGZAG)


@apart
def stretch_block(
    area: int, slot: int, block: int, first: int, quantizers: Array, height: int, width: int, out: int, pitch: int,
    spare: Array,
) -> None:  # fmt: skip
    """Write one block of a chunk, whose DC value is `first`, as so many samples. `spare` has 8 rows of 32."""
    for step in range(64):
        value = value_at(area, slot, block, step) if step else first
        spare[_PLACES[step] >> 3, 16 + (_PLACES[step] & 7)] = value * quantizers[step, block]
    down, across = _WEIGHTS[height // 16], _WEIGHTS[width // 16]
    for column in range(8):
        for y in range(16):
            total = 1 << 10
            for row in range(8):
                total += down[row, y] * spare[column, 16 + row]
            spare[column, y] = np.int32(total) >> 11
    for y in range(height):
        for x in range(16):
            total = 1 << 17
            for column in range(8):
                total += across[column, x] * spare[column, y]
            spare[0, 16 + x] = min(max((np.int32(total) >> 18) + 128, 0), 255)
        for x in range(width):
            pointer(out + y * pitch, np.uint8)[x] = spare[0, 16 + x]
