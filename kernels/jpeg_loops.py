"""The CPU's loops from a JPEG's tokens to its pixels. Each vector lane has a block or a pixel of its own."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from headrace.jpeg_layout import CHUNK, PASSED, SIZE_SHIFT, SLOTS, ZIGZAG
from headrace.kernels import jpeg_maths, routines
from headrace.kernels.expression import int16, int32, load, stored, tensor, typed, uint8, where
from headrace.kernels.native import compile_loop
from headrace.kernels.translation import Translator
from headrace.types import Array

_translate = Translator()


def _value(action: tensor, passed: tensor) -> tensor:
    ones = (1 << (action >> SIZE_SHIFT & 15)) - 1
    bits = passed & ones
    return where(bits > ones >> 1, bits, bits - ones)


def _from_tokens(index: Any, out: Any, tokens: Any, firsts: Any, quantizers: Any) -> list[tensor]:
    """`firsts` are the DC values."""

    def product(step: int) -> tensor:
        token = tokens + (index + step * SLOTS * CHUNK)
        value = _value(load(token), load(token + PASSED)) if step else load(firsts + index)
        return value * load(quantizers + (index + step * CHUNK))

    return _inverse_dct(index, out, product)


def _from_values(index: Any, out: Any, values: Any, quantizers: Any) -> list[tensor]:
    """The blocks are of one component, whose quantisers are the high bytes of words."""
    return _inverse_dct(index, out, lambda step: load(values + (index + step * CHUNK)) * (load(quantizers + step) >> 8))


def _inverse_dct(index: Any, out: Any, product: Callable[[int], tensor]) -> list[tensor]:
    """`product` gives the value at a zigzag place times its quantiser. `out` is [row][block][2] words of 4 samples."""
    transform, clamp, block = _translate(jpeg_maths.transform), _translate(jpeg_maths.clamp), [typed(0)] * 64
    columns = []
    for column in range(8):
        for place in range(8 * column, 8 * column + 8):
            block[place] = product(ZIGZAG.index(place)).to(int16).to(int32)
        columns.append([clamp(value >> 11, -32768, 32767) for value in transform(*block[place - 7 : place + 1], 11)])
    stores = []
    for row, values in enumerate(zip(*columns)):
        samples = [clamp((value >> 18) + 128, 0, 255) for value in transform(*values, 18)]
        for half in range(2):
            a, b, c, d = samples[4 * half : 4 * half + 4]
            stores.append(stored(out + (2 * index + (2 * row * CHUNK + half)), a | b << 8 | c << 16 | d << 24))
    return stores


def _column(near: Any, far: Any, at: Any) -> tensor:
    return 3 * load(near + at).to(int16) + load(far + at)


def _bias(smooth_y: Any, smooth_x: int, y: Any, x: int) -> tensor:
    return _translate(jpeg_maths.smoothing_bias)(smooth_y, smooth_x, y, x).to(int16)


def _smooth_rows(index: Any, out: Any, near: Any, far: Any, y: Any, smooth_y: Any, _: Any) -> list[tensor]:
    return [stored(out + index, 4 * _column(near, far, index) + _bias(smooth_y, 0, y, 0) >> 4)]


def _smooth_pairs(index: Any, out: Any, near: Any, far: Any, y: Any, smooth_y: Any, one: Any) -> list[tensor]:
    """If LLVM knew that `one` is 1, it would carry each sample over to the next turn, and not vectorise."""
    own = 3 * _column(near, far, index)
    values = (own + _column(near, far, index + (2 * x - 1) * one) + _bias(smooth_y, 1, y, x) >> 4 for x in range(2))
    return [stored(out + (2 * index + x), value) for x, value in enumerate(values)]


def _colour(convert: Any) -> Any:
    def body(index: Any, out: Any, *planes: Any) -> list[tensor]:
        values = _translate(convert)(*(load(plane + index).to(int32) for plane in planes))
        values = values if isinstance(values, tuple) else [values]
        return [stored(out + (len(values) * index + lane), value) for lane, value in enumerate(values)]

    return body


@cache
def loops(progressive: bool = False) -> Array:
    """Their addresses, in the order of `jpeg_layout`."""
    as_libjpeg9 = partial(jpeg_maths.to_rgb.fn, BLUE_IN_GREEN=22553)
    conversions = jpeg_maths.to_rgb, as_libjpeg9, jpeg_maths.to_grey, lambda *rgb: rgb, lambda grey, *_: grey
    bodies: list[tuple[Any, list[Any]]] = [(_from_tokens, [int32, int16, int16, int16])]
    bodies += [(body, [uint8, uint8, uint8, None, None, None]) for body in (_smooth_rows, _smooth_pairs)]
    bodies += [(_colour(convert), [uint8] * 4) for convert in conversions]
    bodies += [(_from_values, [int32, int16, int32])] * progressive
    with routines.compiling:
        return np.array([compile_loop(body, arguments, keep=True).address for body, arguments in bodies])
