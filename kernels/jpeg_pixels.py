"""From a JPEG's coefficients to its pixels in Triton."""

from headrace import jpeg_layout as layout
from headrace.kernels.interleaving import store_run
from headrace.kernels.jpeg_maths import clamp, smoothing_bias, to_grey, to_rgb, transform
from headrace.kernels.language import constants, jit, tl
from headrace.kernels.table import load_int, place, run_of

OUT, TOP, LEFT, BOX_COLUMNS, FIRST_BLOCK, MCU_BLOCKS, COLOURS, PICTURE_COLUMNS = constants(
    layout, "OUT TOP LEFT BOX_COLUMNS FIRST_BLOCK MCU_BLOCKS COLOURS PICTURE_COLUMNS"
)
PLANES, PLANE_COLUMNS, SPAN, RATIO, IS_SMOOTH, LAST, AXIS_COLUMNS, YCBCR, RGB = constants(
    layout, "PLANES PLANE_COLUMNS SPAN RATIO IS_SMOOTH LAST AXIS_COLUMNS YCBCR RGB"
)


@jit
def _transform_rows(blocks: tl.tensor, BLOCKS: tl.constexpr, SHIFT: tl.constexpr) -> tl.tensor:
    even, odd = tl.split(tl.reshape(blocks, [BLOCKS, 8, 2, 2, 2]))
    in04, in26 = tl.split(even)
    in15, in37 = tl.split(odd)
    in0, in4 = tl.split(in04)
    in2, in6 = tl.split(in26)
    in1, in5 = tl.split(in15)
    in3, in7 = tl.split(in37)

    out = transform(in0, in1, in2, in3, in4, in5, in6, in7, SHIFT)
    even = tl.join(tl.join(out[0], out[4]), tl.join(out[2], out[6]))
    odd = tl.join(tl.join(out[1], out[5]), tl.join(out[3], out[7]))
    return tl.reshape(tl.join(even, odd), [BLOCKS, 8, 8]) >> SHIFT


@jit
def inverse_dct(coefficients: tl.tensor, samples: tl.tensor, BLOCKS: tl.constexpr) -> None:
    """Blocks of int16, column first, to blocks of bytes: 128 bytes read and 64 written for each, all in order."""
    at = tl.program_id(0).to(tl.int64) * (BLOCKS * 64) + tl.arange(0, BLOCKS * 64)
    columns = _transform_rows(tl.reshape(tl.load(coefficients + at), [BLOCKS, 8, 8]).to(tl.int32), BLOCKS, 11)
    rows = _transform_rows(tl.permute(clamp(columns, -32768, 32767).to(tl.int16), [0, 2, 1]).to(tl.int32), BLOCKS, 18)
    tl.store(samples + at, tl.reshape(clamp(rows + 128, 0, 255).to(tl.uint8), [BLOCKS * 64]))


@jit
def _divide(index: tl.tensor, divisor: tl.tensor) -> tl.tensor:
    """A 16-bit index by 1, 2, 3 or 4. A true division would cost more than the rest of the pixel."""
    return tl.where(divisor == 3, (index.to(tl.uint32) * 43691 >> 17).to(tl.int32), index >> (divisor >> 1))


@jit
def _offset(
    sample: tl.tensor, span: tl.tensor, per_mcu: tl.tensor, per_block: tl.tensor, per_sample: tl.constexpr
) -> tl.tensor:
    """One axis's share of a sample's offset among the box's blocks."""
    mcu = _divide(sample >> 3, span)
    return (mcu * per_mcu + ((sample >> 3) - mcu * span) * per_block) * 64 + (sample & 7) * per_sample


@jit
def _neighbour(sample: tl.tensor, pixel: tl.tensor, axis: tl.tensor) -> tl.tensor:
    return clamp(sample + (2 * (pixel & 1) - 1) * load_int(axis + IS_SMOOTH), 0, load_int(axis + LAST))


@jit
def _component(
    samples: tl.tensor, picture: tl.tensor, y: tl.tensor, x: tl.tensor, live: tl.tensor, COMPONENT: tl.constexpr
) -> tl.tensor:
    """One component at full size. Where it is smooth, the nearest sample on each axis weighs 3 and the next 1."""
    plane = picture + (PLANES + COMPONENT * PLANE_COLUMNS)
    down, across = plane + 1, plane + (1 + AXIS_COLUMNS)
    samples += (tl.load(picture + FIRST_BLOCK) + tl.load(plane)) * 64
    mcu_blocks, span_y, span_x = load_int(picture + MCU_BLOCKS), load_int(down + SPAN), load_int(across + SPAN)
    row_blocks = load_int(picture + BOX_COLUMNS) * mcu_blocks
    near_y, near_x = _divide(y, load_int(down + RATIO)), _divide(x, load_int(across + RATIO))
    row, column = _offset(near_y, span_y, row_blocks, span_x, 8), _offset(near_x, span_x, mcu_blocks, 1, 1)
    value = tl.load(samples + (row + column), mask=live, other=0).to(tl.int32)
    smooth_y, smooth_x = load_int(down + IS_SMOOTH), load_int(across + IS_SMOOTH)
    if (smooth_y | smooth_x) != 0:
        far_row = _offset(_neighbour(near_y, y, down), span_y, row_blocks, span_x, 8)
        far_column = _offset(_neighbour(near_x, x, across), span_x, mcu_blocks, 1, 1)
        value = 3 * value + tl.load(samples + (far_row + column), mask=live, other=0)
        far = 3 * tl.load(samples + (row + far_column), mask=live, other=0).to(tl.int32)
        far += tl.load(samples + (far_row + far_column), mask=live, other=0)
        value = 3 * value + far + smoothing_bias(smooth_y, smooth_x, y, x) >> 4
    return value


@jit
def colour(
    pictures: tl.tensor,
    blocks: tl.tensor,
    samples: tl.tensor,
    out: tl.tensor,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Write the windows, packed, as RGB or grey."""
    picture, y, x, live = place(pictures, blocks, PICTURE_COLUMNS, BLOCK)
    _, first, count = run_of(pictures, blocks, PICTURE_COLUMNS)
    offset = tl.load(picture + OUT) + first.to(tl.int64) * CHANNELS
    y, x, colours = y + load_int(picture + TOP), x + load_int(picture + LEFT), load_int(picture + COLOURS)
    red = _component(samples, picture, y, x, live, 0)
    green, blue = red, red
    if (colours == RGB) | ((colours == YCBCR) & (CHANNELS == 3)):
        green, blue = _component(samples, picture, y, x, live, 1), _component(samples, picture, y, x, live, 2)
        if CHANNELS == 1:
            red = to_grey(red, green, blue)
        elif colours == YCBCR:
            red, green, blue = to_rgb(red, green, blue)
    if CHANNELS == 3:
        store_run(out, offset, count, (red.to(tl.uint8), green.to(tl.uint8), blue.to(tl.uint8)), CHANNELS, BLOCK)
    else:
        tl.store(out + offset + tl.arange(0, BLOCK), red.to(tl.uint8), mask=live)
