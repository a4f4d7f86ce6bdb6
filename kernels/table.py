"""The int64 table that tells a kernel what to do. Shapes and parameters live here, so they never cause a compile.

A kernel works on planes: `HEIGHT` x `WIDTH` pixels of one to four channels. An image is one plane; a volume or a
sequence is many. Each plane has a row: the columns below, then those of each operand. Offsets count elements.
"""

import numpy as np

from headrace.kernels.language import jit, tl
from headrace.types import Array

MAX_CHANNELS = 4
HEIGHT, WIDTH, OUT, OUT_Y, OUT_X, OUT_CHANNEL, HEAD_COLUMNS = range(7)
_HEIGHT, _WIDTH = tl.constexpr(HEIGHT), tl.constexpr(WIDTH)

# An operand in memory has, for each channel, the offset of the pixel at (LOW, LOW); then these for y; then for x.
# Indices from LOW to HIGH are in memory. The columns from ORIGIN on are those of `filters.Taps`.
STRIDE, LOW, HIGH, ORIGIN, STEP, COUNT, FILTER, LEAD, SCALE, AXIS_COLUMNS = range(10)
Y_AXIS, X_AXIS, READ_COLUMNS = (MAX_CHANNELS + axis * AXIS_COLUMNS for axis in range(3))

# A parameter has its value for each channel. A position has the same, for pixel (0, 0), then its slopes.
SLOPE_Y, SLOPE_X, POSITION_COLUMNS = range(MAX_CHANNELS, MAX_CHANNELS + 3)


def words(values: Array) -> Array:
    """Numbers as table entries. Floats keep their bits."""
    return values.view(f"i{values.itemsize}") if values.dtype.kind == "f" else values.astype(np.int64, copy=False)


@jit
def load_int(entry: tl.tensor) -> tl.tensor:
    return tl.load(entry).to(tl.int32)


@jit
def load_float(entry: tl.tensor) -> tl.tensor:
    return load_int(entry).to(tl.float32, bitcast=True)


@jit
def run_of(rows: tl.tensor, blocks: tl.tensor, columns: tl.tensor) -> tuple[tl.tensor, ...]:
    """This block's row of the table, its first pixel, and how many pixels the plane has from there on."""
    block = blocks + tl.program_id(0).to(tl.int64) * 2
    row, first = rows + tl.load(block).to(tl.int64) * columns, tl.load(block + 1)
    return row, first, load_int(row + _HEIGHT) * load_int(row + _WIDTH) - first


@jit
def place(rows: tl.tensor, blocks: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This block's row of the table, its pixels, and which of them exist."""
    row, first, _ = run_of(rows, blocks, columns)
    index, width = first + tl.arange(0, BLOCK), load_int(row + _WIDTH)
    y = (index.to(tl.uint32) // width.to(tl.uint32)).to(tl.int32)  # Signs would double the cost for each pixel.
    return row, y, index - y * width, y < load_int(row + _HEIGHT)
