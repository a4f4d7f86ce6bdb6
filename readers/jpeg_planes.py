"""Gathers a picture's blocks into a plane for each component, and turns those into its window's pixels."""

from typing import Any

import numpy as np

from headrace import jpeg_layout as layout
from headrace.compiling import address_of, apart, brief, call_native, inlined, pointer
from headrace.jpeg_layout import AXIS_COLUMNS, CHUNK, IS_SMOOTH, LAST, PLANE_COLUMNS, PLANES, RATIO, SIDE, SPAN
from headrace.types import Array

# Rows of a picture's `plan`, each with a column for every block of a chunk, or for `_PLANE` every component.
COMPONENT, PAIR, _CORNER, _PITCH, _ACROSS, _DOWN, _PLANE, PLAN_ROWS = range(8)

_CONVERSIONS = layout.INTERLEAVE, layout.TO_RGB, layout.INTERLEAVE, layout.TO_RGB_9  # by COLOURS
_MARGIN = 64  # bytes beside each row, for the neighbours of its ends and for whole vectors


def as_libjpeg9(pictures: Array) -> None:
    """Make their blocks stretch to twice the size wherever that library's do, and repeat samples beyond that."""
    planes = pictures[:, PLANES:].reshape(-1, 3, PLANE_COLUMNS)
    for axis in (planes[..., 1 : 1 + AXIS_COLUMNS], planes[..., 1 + AXIS_COLUMNS :]):
        doubles = 1 - axis[..., RATIO] % 2
        axis[..., SIDE] <<= doubles
        axis[..., RATIO] >>= doubles
        axis[..., IS_SMOOTH], axis[..., LAST] = 0, (axis[..., LAST] + 1 << doubles) - 1
    pictures[pictures[:, layout.COLOURS] == layout.YCBCR, layout.COLOURS] = layout.YCBCR_9


@brief
def room_needed(pictures: Array) -> int:
    """Bytes for the planes of any of them, and three spare rows."""
    most = 0
    for picture in pictures:
        size = 96 * picture[layout.BOX_COLUMNS] + 8 * _MARGIN
        for component in range(3):
            y, x = _axes(picture, component)
            size += y[SIDE] * y[SPAN] * picture[layout.BOX_ROWS] * _pitch(picture, x)
        most = max(most, size)
    return most & -_MARGIN


@inlined
def _pitch(picture: Array, x: Array) -> int:
    return x[SIDE] * x[SPAN] * picture[layout.BOX_COLUMNS] + _MARGIN


@inlined
def _axes(picture: Array, component: int) -> tuple[Array, Array]:
    first = PLANES + component * PLANE_COLUMNS + 1
    return picture[first:], picture[first + AXIS_COLUMNS :]


@apart
def lay_out(picture: Array, room: int, plan: Array) -> None:
    at, block = room + _MARGIN, 0
    for component in range(1 if picture[layout.COLOURS] == layout.GREY else 3):
        y, x = _axes(picture, component)
        pitch, plan[_PLANE, component] = _pitch(picture, x), at
        for row in range(y[SPAN]):
            for column in range(x[SPAN]):
                plan[COMPONENT, block], plan[PAIR, block] = component, min(component, picture[layout.LAST_PAIR])
                plan[_CORNER, block], plan[_PITCH, block] = at + y[SIDE] * row * pitch + x[SIDE] * column, pitch
                plan[_ACROSS, block], plan[_DOWN, block] = x[SIDE] * x[SPAN], y[SIDE] * y[SPAN] * pitch
                block += 1
        at += y[SIDE] * y[SPAN] * pitch * picture[layout.BOX_ROWS]
    plan[_PLANE, 3] = at
    for later in range(block, CHUNK):
        plan[COMPONENT, later], plan[PAIR, later] = plan[COMPONENT, later - block], plan[PAIR, later - block]


@inlined
def corner(plan: Array, block: Any, row: int, column: int) -> tuple[int, int]:
    """The address and pitch of a block of the MCU in this row and column of the box."""
    return plan[_CORNER, block] + row * plan[_DOWN, block] + column * plan[_ACROSS, block], plan[_PITCH, block]


@inlined
def sides(picture: Array, component: int) -> tuple[int, int]:
    y, x = _axes(picture, component)
    return y[SIDE], x[SIDE]


@inlined
def place_blocks(picture: Array, plan: Array, samples: int, row: int, column: int, mcus: int) -> None:
    """Copy the inverse DCT's result for so many MCUs, from this one of the box on."""
    for _ in range(mcus):
        for block in range(np.uint64(picture[layout.MCU_BLOCKS])):
            at, pitch = corner(plan, block, row, column)
            for line in range(8):
                pointer(at + line * pitch, np.int64)[0] = pointer(samples, np.int64)[line * CHUNK]
            samples += 8
        column += 1
        if column == picture[layout.BOX_COLUMNS]:
            row, column = row + 1, 0


@inlined
def _row(picture: Array, plan: Array, component: int, y: int, spare: int, loops: Array, words: Array) -> int:
    """The address of one component of a row of the window, at full size."""
    down, across = _axes(picture, component)
    left, width, ratio = picture[layout.LEFT], picture[layout.WIDTH], across[RATIO]
    pitch, line = plan[_PITCH, picture[PLANES + component * PLANE_COLUMNS]], y if down[RATIO] == 1 else y // down[RATIO]
    near = plan[_PLANE, component] + pitch * line
    far = near + pitch * (min(max(line + (2 * (y & 1) - 1) * down[IS_SMOOTH], 0), down[LAST]) - line)
    words[0], words[3], words[4], words[5] = spare, y, down[IS_SMOOTH], 1
    if across[IS_SMOOTH]:
        words[1], words[2] = near + (left >> 1), far + (left >> 1)
        call_native(loops[layout.SMOOTH_PAIRS], (address_of(words), (width >> 1) + 32 & -32))
        return spare + (left & 1)
    if down[IS_SMOOTH]:
        words[1], words[2] = near + left, far + left
        call_native(loops[layout.SMOOTH_ROWS], (address_of(words), width))
    elif ratio == 1:
        return near + left
    else:
        for x in range(width):
            pointer(spare, np.uint8)[x] = pointer(near, np.uint8)[np.uint32(left + x) // np.uint32(ratio)]
    return spare


@apart
def write_pixels(picture: Array, plan: Array, out: int, channels: int, loops: Array, words: Array) -> None:
    colours, width, height = picture[layout.COLOURS], picture[layout.WIDTH], picture[layout.HEIGHT]
    needed = 3 if colours == layout.RGB or (colours != layout.GREY and channels == 3) else 1
    loop = loops[_CONVERSIONS[colours] if channels == 3 else layout.TO_GREY if needed == 3 else layout.COPY]
    for component in range(needed):  # The first and last samples of a row are their own neighbours.
        down, across = _axes(picture, component)
        pitch = plan[_PITCH, picture[PLANES + component * PLANE_COLUMNS]]
        for line in range((down[LAST] + 1) * across[IS_SMOOTH]):
            samples = pointer(plan[_PLANE, component] + pitch * line - 1, np.uint8)
            samples[0], samples[across[LAST] + 2] = samples[1], samples[across[LAST] + 1]
    whole, distance = width + 31 & -32, 32 * picture[layout.BOX_COLUMNS] + 2 * _MARGIN
    for y in range(height):
        for component in range(needed):
            spare = plan[_PLANE, 3] + component * distance
            words[6 + component] = _row(picture, plan, component, picture[layout.TOP] + y, spare, loops, words)
        words[5] = out + y * width * channels
        if needed == 1:
            words[7] = words[8] = words[6]
        # A row may run on into the next, which spares the loop its slow end.
        call_native(loop, (address_of(words) + 40, whole if whole <= (height - y) * width else width))
