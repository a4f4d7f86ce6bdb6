"""libjpeg-turbo's integer arithmetic, bit for bit. Both devices' JPEG decoders are made of these functions."""

from headrace.kernels.language import jit, tl


@jit
def clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@jit
def transform(
    in0: tl.tensor, in1: tl.tensor, in2: tl.tensor, in3: tl.tensor,
    in4: tl.tensor, in5: tl.tensor, in6: tl.tensor, in7: tl.tensor, SHIFT: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The 8-point inverse DCT of Loeffler, Ligtenberg and Moschytz, with 13-bit constants, before its `SHIFT`."""
    in0 = (in0 << 13) + (1 << SHIFT - 1)  # Every output takes its rounding from here.
    total, difference, turn = in0 + (in4 << 13), in0 - (in4 << 13), (in2 + in6) * 4433
    outer, inner = turn + in2 * 6270, turn - in6 * 15137
    even0, even1, even2, even3 = total + outer, difference + inner, difference - inner, total - outer

    shared = (in1 + in3 + in5 + in7) * 9633
    mix17, mix35 = (in1 + in7) * -7373, (in3 + in5) * -20995
    mix37, mix15 = shared - (in3 + in7) * 16069, shared - (in1 + in5) * 3196
    odd0, odd1 = in1 * 12299 + mix17 + mix15, in3 * 25172 + mix35 + mix37
    odd2, odd3 = in5 * 16819 + mix35 + mix15, in7 * 2446 + mix17 + mix37
    out0, out1, out2, out3 = even0 + odd0, even1 + odd1, even2 + odd2, even3 + odd3
    return out0, out1, out2, out3, even3 - odd3, even2 - odd2, even1 - odd1, even0 - odd0


@jit
def smoothing_bias(smooth_y: tl.tensor, smooth_x: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    """Of 16. It alternates from one pixel to the next."""
    return tl.where((smooth_y & smooth_x) != 0, 8 - (x & 1), 4 + 4 * (tl.where(smooth_x != 0, x, y) & 1))


@jit
def to_rgb(luma: tl.tensor, cb: tl.tensor, cr: tl.tensor, BLUE_IN_GREEN: tl.constexpr = 22554) -> tuple[tl.tensor, ...]:
    luma, cb, cr = (luma << 16) + 32768, cb - 128, cr - 128
    red, green, blue = luma + 91881 * cr >> 16, luma - BLUE_IN_GREEN * cb - 46802 * cr >> 16, luma + 116130 * cb >> 16
    return clamp(red, 0, 255), clamp(green, 0, 255), clamp(blue, 0, 255)


@jit
def to_grey(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return 19595 * red + 38470 * green + 7471 * blue + 32768 >> 16
