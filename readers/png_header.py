"""The parser of PNG's chunks. It is compiled, and every read is checked against the record's length."""

import numpy as np

from headrace.compiling import compiled, inlined, read_only
from headrace.readers.jpeg_header import exif_orientation, number_at
from headrace.readers.samples import Samples
from headrace.types import Array

# Columns of a header. Places in the record are byte offsets of chunks.
FORM, HEIGHT, WIDTH, ORIENTATION, DEPTH, SAMPLES, INDEXED, INTERLACED = range(8)
PALETTE, FIRST_DATA, DATA_BYTES = 8, 9, 10
HAS_END = 11
HAS_NOTES = 12  # whether it has text that may hold an orientation, which Pillow reads
ROW_BYTES = 13
COLUMNS = 14

CUT_SHORT, MALFORMED, WHOLE = range(3)
IHDR, PLTE, IDAT, _IEND, _EXIF = map(int.from_bytes, (b"IHDR", b"PLTE", b"IDAT", b"IEND", b"eXIf"))
_RAW_PROFILE, _XMP = map(int.from_bytes, (b"Raw prof", b"XML:com."))
_MOST_EXPANSION = 1032  # that DEFLATE can reach
_SAMPLES = np.array([1, 0, 3, 1, 2, 0, 4])  # by colour type


@inlined
def chunk_at(record: Array, at: int) -> tuple[int, int]:
    """The type, and the length of the body."""
    return number_at(record, at + 4, 4, True), number_at(record, at, 4, True)


@inlined
def _describe(body: Array, header: Array) -> bool:
    header[WIDTH], header[HEIGHT] = number_at(body, 0, 4, True), number_at(body, 4, 4, True)
    depth, colour = np.int64(body[8]), body[9]
    header[DEPTH], header[INDEXED], header[INTERLACED] = depth, colour == 3, body[12]
    header[SAMPLES] = _SAMPLES[colour] if colour < len(_SAMPLES) else 0
    header[ROW_BYTES] = header[WIDTH] * header[SAMPLES] * depth + 7 >> 3
    fits = depth & depth - 1 == 0 and (1 if header[SAMPLES] == 1 else 8) <= depth <= (8 if colour == 3 else 16)
    return bool(fits and min(header[WIDTH], header[HEIGHT], header[SAMPLES]) > 0 and body[10] == body[11] == 0)


@inlined
def _parse_one(record: Array, header: Array) -> int:
    if len(record) < 33:
        return CUT_SHORT
    if chunk_at(record, 8) != (IHDR, 13) or not _describe(record[16:29], header):
        return MALFORMED
    at = 33
    while at + 8 <= len(record) and not header[HAS_END]:
        kind, length = chunk_at(record, at)
        body = record[at + 8 : at + 8 + length]
        if len(body) < length:
            break
        if kind == IDAT:
            header[FIRST_DATA] = header[FIRST_DATA] or at
            header[DATA_BYTES] += length
        elif kind == PLTE and not header[FIRST_DATA]:
            header[PALETTE] = at
        elif kind == _EXIF:
            header[ORIENTATION] = exif_orientation(body[6:] if length and body[0] == ord("E") else body)
        header[HAS_NOTES] |= number_at(body, 0, 8, True) in (_RAW_PROFILE, _XMP)
        header[HAS_END], at = kind == _IEND, at + 12 + length
    if not header[FIRST_DATA] or (header[INDEXED] and not header[PALETTE]):
        return MALFORMED if header[HAS_END] else CUT_SHORT
    return WHOLE


@compiled
def _parse(data: Array, starts: Array, ends: Array, headers: Array) -> None:
    for row, header in enumerate(headers):
        header[ORIENTATION] = 1
        header[FORM] = _parse_one(data[starts[row] : ends[row]], header)


def parse(files: Samples, samples: Array) -> Array:
    """A header for each of the samples, which must start with PNG's signature."""
    starts, headers = files.offsets[samples], np.zeros((len(samples), COLUMNS), np.int64)
    _parse(read_only(files.data), starts, starts + files.shapes[samples, 0], headers)
    return headers


def has_enough_data(headers: Array) -> Array:
    """Whether so few bytes could hold each picture at all. Its size must be within the limit."""
    return headers[:, HEIGHT] * headers[:, ROW_BYTES] <= headers[:, DATA_BYTES] * _MOST_EXPANSION
