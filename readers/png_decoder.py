"""Decodes regions of many PNGs in one call, without the GIL.

libdeflate inflates each in under half of zlib-ng's time, and checks all of its data. Only what the region depends on is
then unfiltered. The libraries that decode whole PNGs were two to three times slower, and Pillow has no 16-bit colour.
"""

import ctypes
from functools import cache
from typing import Any

import numba
import numpy as np

from headrace.compiling import address_of, call_native, compiled, inlined, pointer, read_only
from headrace.readers import png_header as png
from headrace.readers.jpeg_header import number_at
from headrace.readers.jpeg_scans import scratch
from headrace.types import Array

# Columns of a job: decode the region of the record at SOURCE to the address TARGET. Ends are exclusive.
SOURCE, LENGTH, TOP, LEFT, BOTTOM, RIGHT, TARGET, CHANNELS = range(8)

# For the whole picture, then each pass of an interlaced one: its first row and column, and the steps between them.
_PASSES = np.array(
    [[0, 0, 1, 1], [0, 0, 8, 8], [0, 4, 8, 8], [4, 0, 8, 4], [0, 2, 4, 4], [2, 0, 4, 2], [0, 1, 2, 2], [1, 0, 2, 1]]
)
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_PALETTE = 3 * 256
_SURPLUS = 2**16  # bytes after the last row, which some encoders leave
_memcpy = numba.types.ExternalFunction("memcpy", numba.int64(numba.int64, numba.int64, numba.int64))


@inlined
def _paeth(left: Any, above: Any, corner: Any) -> Any:
    """The standard's choice of the nearest to `left + above - corner`, rearranged to need no branch."""
    threshold, low, high = 3 * corner - above - left, min(left, above), max(left, above)
    return high if threshold <= low else low if high <= threshold else corner


@inlined
def _unfilter(kind: int, row: Any, above: Any, size: int, pixel: int) -> None:
    """In place, for `size` bytes of pixels that have `pixel` bytes each."""
    if kind == _UP:
        for at in range(size):
            row[at] += above[at]
    elif kind == _SUB:
        for at in range(pixel, size):
            row[at] += row[at - pixel]
    elif kind == _AVERAGE:
        for at in range(size):
            row[at] += (row[at - pixel] if at >= pixel else 0) + np.int64(above[at]) >> 1
    elif kind == _PAETH and pixel == 3:  # The usual case keeps its neighbours in registers.
        red = green = blue = a = b = c = np.int64(0)
        for at in range(0, size, 3):
            x, y, z = np.int64(above[at]), np.int64(above[at + 1]), np.int64(above[at + 2])
            red = row[at] + _paeth(red, x, a) & 255
            green = row[at + 1] + _paeth(green, y, b) & 255
            blue = row[at + 2] + _paeth(blue, z, c) & 255
            row[at], row[at + 1], row[at + 2], a, b, c = red, green, blue, x, y, z
    elif kind == _PAETH:
        for at in range(pixel):
            row[at] += above[at]
        for at in range(pixel, size):
            row[at] += _paeth(np.int64(row[at - pixel]), np.int64(above[at]), np.int64(above[at - pixel]))


@inlined
def _unpack(row: Any, first: int, count: int, header: Array, narrow: bool, line: Any) -> None:
    """Samples that are not bytes, as numbers. Grey fills the range of a byte, and so do 16 bits, if `narrow`."""
    depth = header[png.DEPTH]
    if depth == 16:
        for at in range(count):
            value = np.int64(row[2 * (first + at)]) << 8 | row[2 * (first + at) + 1]
            line[at] = value * 255 + 32895 >> 16 if narrow else value
    else:
        mask = (1 << depth) - 1
        scale = 1 if header[png.INDEXED] else 255 // mask
        for at in range(count):
            bit = (first + at) * depth
            line[at] = (row[bit >> 3] >> 8 - depth - (bit & 7) & mask) * scale


@inlined
def _put(line: Any, samples: int, count: int, palette: Any, indexed: bool, out: Any, step: int, channels: int) -> None:
    """Pixels of so many `samples`, as so many `channels`, `step` elements apart."""
    if channels == samples == step and not indexed:
        for at in range(count * samples):
            out[at] = line[at]
    elif channels == samples and not indexed:
        for x in range(count):
            for channel in range(channels):
                out[x * step + channel] = line[x * samples + channel]
    else:
        colours = np.int64(samples >= 3)
        for x in range(count):
            at = x * samples
            red, green, blue = line[at], line[at + colours], line[at + 2 * colours]
            if indexed:
                red, green, blue = palette[3 * red], palette[3 * red + 1], palette[3 * red + 2]
            if channels == 1:  # as Pillow does it
                out[x * step] = red * 19595 + green * 38470 + blue * 7471 + 0x8000 >> 16
            else:
                out[x * step], out[x * step + 1], out[x * step + 2] = red, green, blue


@inlined
def _count(end: int, first: int, step: int) -> int:
    """How many of a pass's rows or columns come before `end`."""
    return (end - first + step - 1) // step


@inlined
def _draw(rows: int, size: int, header: Array, job: Array, as_stored: bool, space: int, like: Array) -> bool:
    """From `size` inflated bytes at the address `rows`. `space` has the palette, then a row of zeros, then a line."""
    samples, channels, end = header[png.SAMPLES], job[CHANNELS], rows + size
    bits, width, indexed = samples * header[png.DEPTH], job[RIGHT] - job[LEFT], header[png.INDEXED] and not as_stored
    palette, zeros = pointer(space, np.uint8), space + _PALETTE
    line = pointer(zeros + header[png.ROW_BYTES], np.uint16)
    for number in range(1, 8) if header[png.INTERLACED] else range(1):
        y0, x0, down, across = _PASSES[number]
        height = _count(header[png.HEIGHT], y0, down)
        pitch = 1 + (_count(header[png.WIDTH], x0, across) * bits + 7 >> 3)
        if pitch == 1:
            continue
        if rows + height * pitch > end:
            return False
        top, left, right = _count(job[TOP], y0, down), _count(job[LEFT], x0, across), _count(job[RIGHT], x0, across)
        start, bottom, filters = top, _count(job[BOTTOM], y0, down), pointer(rows, np.uint8)
        for y in range(height):
            if filters[y * pitch] > _PAETH:
                return False
        while 0 < start < bottom and filters[start * pitch] > _SUB:  # Back to a row that needs none above it.
            start -= 1
        for y in range(start, bottom if right > left else 0):
            row = rows + y * pitch + 1
            above = pointer(row - pitch if y else zeros, np.uint8)
            _unfilter(filters[y * pitch], pointer(row, np.uint8), above, right * bits + 7 >> 3, bits + 7 >> 3)
            if y < top:
                continue
            place = (y0 + y * down - job[TOP]) * width + x0 + left * across - job[LEFT]
            out, step = pointer(job[TARGET] + place * channels * like.itemsize, like.dtype.type), across * channels
            if header[png.DEPTH] == 8:
                direct = pointer(row + left * samples, np.uint8)
                _put(direct, samples, right - left, palette, indexed, out, step, channels)
            else:
                _unpack(
                    pointer(row, np.uint8), left * samples, (right - left) * samples, header, like.itemsize == 1, line
                )
                _put(line, samples, right - left, palette, indexed, out, step, channels)
        rows += height * pitch
    return True


@inlined
def _is_intact(record: Array, at: int, crc32: int) -> bool:
    length = png.chunk_at(record, at)[1]
    found = np.int64(call_native(crc32, (0, address_of(record) + at + 4, length + 4))) & 0xFFFFFFFF
    return found == number_at(record, at + 8 + length, 4, True)


@inlined
def _gather(record: Array, header: Array, target: int) -> None:
    """Join the data chunks, which the parser found whole."""
    at, left = header[png.FIRST_DATA], header[png.DATA_BYTES]
    while left > 0 and at < len(record):
        kind, length = png.chunk_at(record, at)
        if kind == png.IDAT and length <= min(left, len(record) - at - 8):
            _memcpy(target + header[png.DATA_BYTES] - left, address_of(record) + at + 8, length)
            left -= length
        at += 12 + length


@compiled
def _decode(
    library: tuple[int, ...],
    data: Array,
    jobs: Array,
    headers: Array,
    as_stored: bool,
    work: Array,
    like: Array,
) -> int:
    """Returns how many were decoded before a damaged one. The output's type is `like`'s."""
    inflater, inflate, crc32 = library
    counts, space = address_of(work), address_of(work) + 16
    for index in range(len(jobs)):
        job, header = jobs[index], headers[index]
        record = data[job[SOURCE] : job[SOURCE] + job[LENGTH]]
        packed = space + _PALETTE + header[png.ROW_BYTES] + 2 * header[png.WIDTH] * header[png.SAMPLES]
        rows = packed + header[png.DATA_BYTES]
        if not _is_intact(record, 8, crc32) or (
            header[png.INDEXED] and not _is_intact(record, header[png.PALETTE], crc32)
        ):
            return index
        for at in range(16, 16 + _PALETTE + header[png.ROW_BYTES]):
            work[at] = 0
        if header[png.INDEXED]:
            length = min(png.chunk_at(record, header[png.PALETTE])[1], _PALETTE)
            _memcpy(space, address_of(record) + header[png.PALETTE] + 8, length)
        _gather(record, header, packed)
        room = counts + len(work) - rows
        if call_native(inflate, (inflater, packed, header[png.DATA_BYTES], rows, room, counts, counts + 8)):
            return index
        if not _draw(rows, pointer(counts, np.int64)[1], header, job, as_stored, space, like):
            return index
    return len(jobs)


@cache
def _library() -> tuple[ctypes.PyDLL, int, int]:
    """libdeflate, which its Python module links in, and two of its functions. That module takes the GIL for each."""
    from deflate import _deflate

    library = ctypes.PyDLL(_deflate.__file__)
    library.libdeflate_alloc_decompressor.restype = ctypes.c_void_p
    functions = library.libdeflate_zlib_decompress_ex, library.libdeflate_crc32
    inflate, crc32 = (ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions)
    return library, inflate, crc32


def decode(data: Array, jobs: Array, headers: Array, dtype: np.dtype[Any], as_stored: bool) -> int:
    """Run the jobs, and return how many come before the first damaged picture. `as_stored` keeps palette indices.

    Values keep their own range, unless they have 16 bits and `dtype` has 8.
    """
    library, inflate, crc32 = _library()
    line = 2 * headers[:, png.WIDTH] * headers[:, png.SAMPLES]
    # Interlacing adds a filter byte, and perhaps a part of one, to fewer than twice as many rows. One more is zeros.
    inflated = (headers[:, png.HEIGHT] + 1) * (headers[:, png.ROW_BYTES] + 4)
    work = scratch(int((line + headers[:, png.DATA_BYTES] + inflated).max()) + 16 + _PALETTE + _SURPLUS)
    if not (inflater := library.libdeflate_alloc_decompressor()):
        raise MemoryError("libdeflate could not start")
    try:
        functions = inflater, inflate, crc32
        return _decode(functions, read_only(data), jobs, headers, as_stored, work, np.empty(0, dtype))
    finally:
        library.libdeflate_free_decompressor(ctypes.c_void_p(inflater))
