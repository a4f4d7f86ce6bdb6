"""The one parser of JPEG headers. It is compiled, and every read is checked against the record's length."""

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.types import Array

# Columns of a header.
FORM, HEIGHT, WIDTH, ORIENTATION, COMPONENTS, COLUMNS = range(6)

# Forms. COMMON is Huffman-coded 8-bit grey or YCbCr, which every decoder takes.
NOT_JPEG, CUT_SHORT, MALFORMED, RARE, COMMON = range(5)

_SOI, _EOI, _SOS, _DHT, _APP0, _APP1, _APP14 = 0xD8, 0xD9, 0xDA, 0xC4, 0xE0, 0xE1, 0xEE
_PROGRESSIVE = 0xC2
_EXIF, _JFIF, _ADOBE, _RGB = (int.from_bytes(name) for name in (b"Exif", b"JFIF", b"Adob", b"RGB"))


@inlined
def _number(data: Array, at: int, size: int, big_endian: bool) -> int:
    """An unsigned integer, or 0 if it does not lie within `data`."""
    value = 0
    if at >= 0 and at + size <= len(data):
        for index in range(size):
            value = value << 8 | data[at + (index if big_endian else size - 1 - index)]
    return value


@inlined
def _exif_orientation(tiff: Array) -> int:
    big_endian = _number(tiff, 0, 2, True) == 0x4D4D
    directory = _number(tiff, 4, 4, big_endian)
    for entry in range(min(_number(tiff, directory, 2, big_endian), len(tiff) // 12)):
        at = directory + 2 + 12 * entry
        if _number(tiff, at, 2, big_endian) == 0x0112:
            size = 4 if _number(tiff, at + 2, 2, big_endian) == 4 else 2
            value = _number(tiff, at + 8, size, big_endian)
            return value if 1 <= value <= 8 else 1
    return 1


@inlined
def _has_end(record: Array, scan: int) -> bool:
    """Coded data never holds an end marker, so a file without one after `scan` was cut."""
    at = len(record) - 2
    while at >= scan and not (record[at] == 0xFF and record[at + 1] == _EOI):
        at -= 1
    return at >= scan


@inlined
def _parse_one(record: Array, header: Array) -> int:
    if _number(record, 0, 2, True) != 0xFF00 | _SOI:
        return NOT_JPEG
    at, common, has_tables, has_exif, has_jfif, transform, names = 2, False, False, False, False, -1, 0
    while at + 4 <= len(record):
        marker = record[at + 1]
        if record[at] != 0xFF or marker == 0xFF or marker <= 1 or 0xD0 <= marker <= _SOI:
            at += 1  # Like libjpeg, pass over fill bytes, litter, and markers that have no body.
            continue
        size = _number(record, at + 2, 2, True)
        if size < 2 or marker == _EOI:
            return MALFORMED
        if at + 2 + size > len(record):
            return CUT_SHORT
        body = record[at + 4 : at + 2 + size]
        at += 2 + size
        name = _number(body, 0, 4, True)
        if marker == _DHT:
            has_tables = True
        elif 0xC0 <= marker <= 0xCF and marker != 0xC8 and marker != 0xCC:
            if header[COMPONENTS] or len(body) < 9 or len(body) != 6 + 3 * body[5]:
                return MALFORMED
            header[HEIGHT], header[WIDTH] = _number(body, 1, 2, True), _number(body, 3, 2, True)
            header[COMPONENTS] = body[5]
            common = marker <= _PROGRESSIVE and body[0] == 8 and (body[5] == 1 or body[5] == 3)
            for component in range(min(body[5], 4)):
                names = names << 8 | body[6 + 3 * component]
        elif marker == _APP0 and name == _JFIF:
            has_jfif = True
        elif marker == _APP1 and name == _EXIF and not has_exif:
            has_exif, header[ORIENTATION] = True, _exif_orientation(body[6:])
        elif marker == _APP14 and name == _ADOBE and len(body) >= 12:
            transform = body[11]
        elif marker == _SOS:
            if header[HEIGHT] == 0 or header[WIDTH] == 0:
                return MALFORMED
            if not _has_end(record, at):
                return CUT_SHORT
            rgb = header[COMPONENTS] == 3 and not has_jfif and (transform == 0 or (transform < 0 and names == _RGB))
            return COMMON if common and has_tables and not rgb else RARE
    return CUT_SHORT


@compiled
def _parse(data: Array, offsets: Array, lengths: Array, headers: Array) -> None:
    for index in range(len(offsets)):
        headers[index, FORM] = _parse_one(data[offsets[index] : offsets[index] + lengths[index]], headers[index])


def parse(data: Array, offsets: Array, lengths: Array) -> Array:
    """A header for each record."""
    headers = np.zeros((len(offsets), COLUMNS), np.int64)
    headers[:, ORIENTATION] = 1
    data = data.view()
    data.flags.writeable = False  # Numba would compile once more for a writable array.
    _parse(data, offsets.copy(), lengths.copy(), headers)
    return headers
