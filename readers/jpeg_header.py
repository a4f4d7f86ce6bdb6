"""The one parser of JPEG headers. It is compiled, and every read is checked against the record's length."""

import numpy as np

from headrace.compiling import compiled, inlined, read_only
from headrace.readers.words import hash_bytes
from headrace.types import Array

# Columns of a header. Places in the record are byte offsets.
FORM, HEIGHT, WIDTH, ORIENTATION, COMPONENTS = range(5)
IS_RGB = 5  # and not YCbCr
HAS_END = 6  # whether an end marker follows the coded data
SEEKABLE = 7  # whether it is one sequential, Huffman-coded scan of 8-bit grey or three components
FRAME, SCAN_HEADER, SCAN = 8, 9, 10  # the places of two markers, and of the coded data
RESTART = 11  # MCUs between restart markers, or 0
MCU_HEIGHT, MCU_WIDTH = 12, 13  # in pixels
KEY = 14  # a hash of the length, the tables, and both ends of the file
BLOCKS = 15  # for each of three components, its blocks in an MCU
HUFFMAN = 18  # for four DC tables then four AC tables, the place of its counts, or 0
QUANTIZATION = 26  # for four tables, the place of its first byte, or 0
START, END = 30, 31  # of all that decides the pixels: from the first table or frame marker, to the end marker
TABLE_PAIRS = 32  # the components that bring Huffman tables of their own; any others share the last one's
LAYERED = 33  # whether it is progressive, and otherwise like a seekable one
COLUMNS = 34

# Forms. COMMON is Huffman-coded 8-bit grey or YCbCr with nothing left out, which every decoder takes.
NOT_JPEG, CUT_SHORT, MALFORMED, RARE, COMMON = range(5)

SOI, EOI, SOS, DHT, DQT, APP0, APP14 = 0xD8, 0xD9, 0xDA, 0xC4, 0xDB, 0xE0, 0xEE
DRI, _APP1, PROGRESSIVE, COMMENT = 0xDD, 0xE1, 0xC2, 0xFE
_EXIF, _JFIF, _ADOBE, _RGB = (int.from_bytes(name) for name in (b"Exif", b"JFIF", b"Adob", b"RGB"))


@inlined
def number_at(data: Array, at: int, size: int, big_endian: bool) -> int:
    """An unsigned integer, or 0 if it does not lie within `data`."""
    value = 0
    if at >= 0 and at + size <= len(data):
        for index in range(size):
            value = value << 8 | data[at + (index if big_endian else size - 1 - index)]
    return value


@inlined
def exif_orientation(tiff: Array) -> int:
    big_endian = number_at(tiff, 0, 2, True) == 0x4D4D
    directory = number_at(tiff, 4, 4, big_endian)
    for entry in range(min(number_at(tiff, directory, 2, big_endian), len(tiff) // 12)):
        at = directory + 2 + 12 * entry
        if number_at(tiff, at, 2, big_endian) == 0x0112:
            size = 4 if number_at(tiff, at + 2, 2, big_endian) == 4 else 2
            value = number_at(tiff, at + 8, size, big_endian)
            return value if 1 <= value <= 8 else 1
    return 1


@inlined
def _note_tables(record: Array, at: int, end: int, huffman: bool, header: Array) -> bool:
    """Note where each table of a segment is. Returns whether they fill it exactly."""
    while at < end:
        kind, number = record[at] >> 4, record[at] & 15
        size = 17 if huffman else 65 + 64 * kind
        if kind > 1 or number > 3 or at + size > end:
            return False
        if huffman:
            for count in record[at + 1 : at + 17]:
                size += count
            header[HUFFMAN + 4 * kind + number] = at + 1
        else:
            header[QUANTIZATION + number] = at
        at += size
    return at == end


@inlined
def _describe_scan(frame: Array, scan: Array, header: Array) -> bool:
    """Returns whether this one scan holds the whole picture."""
    count = header[COMPONENTS]
    if len(scan) != 4 + 2 * count or scan[0] != count or number_at(scan, 1 + 2 * count, 3, True) != 0x003F00:
        return False
    for index in range(count):
        if scan[1 + 2 * index] != frame[6 + 3 * index] or scan[2 + 2 * index] & 0xCC:
            return False
        if index == 0 or scan[2 + 2 * index] != scan[2 * index]:
            header[TABLE_PAIRS] = index + 1
    return True


@inlined
def _describe_frame(frame: Array, header: Array) -> bool:
    """Note the shape of an MCU. Returns whether libjpeg takes it."""
    count, blocks = header[COMPONENTS], 0
    for index in range(count):
        across, down, table = frame[7 + 3 * index] >> 4, frame[7 + 3 * index] & 15, frame[8 + 3 * index]
        if not (1 <= across <= 4 and 1 <= down <= 4) or table > 3 or not header[QUANTIZATION + table]:
            return False
        if count == 1:
            across = down = 1  # Whatever a lone component declares, its MCU is one block.
        header[MCU_WIDTH], header[MCU_HEIGHT] = max(header[MCU_WIDTH], 8 * across), max(header[MCU_HEIGHT], 8 * down)
        header[BLOCKS + index] = across * down
        blocks += across * down
    for index in range(count if count > 1 else 0):  # libjpeg upsamples by whole numbers only.
        if header[MCU_WIDTH] // 8 % (frame[7 + 3 * index] >> 4) or header[MCU_HEIGHT] // 8 % (
            frame[7 + 3 * index] & 15
        ):
            return False
    return blocks <= 10


@inlined
def _survey(record: Array, header: Array) -> None:
    scan, at = header[SCAN], len(record) - 2
    while at >= scan and not (record[at] == 0xFF and record[at + 1] == EOI):  # Coded data never holds this pair.
        at -= 1
    end = at if at >= scan else len(record)
    header[HAS_END], header[END], key = at >= scan, end, end
    for first, last in ((0, 256), (header[START], scan + 256), (max(end - 256, 0), end)):
        key = hash_bytes(record[first:last], key)
    header[KEY] = key


@inlined
def _parse_one(record: Array, header: Array) -> int:
    if number_at(record, 0, 2, True) != 0xFF00 | SOI:
        return NOT_JPEG
    at, transform, frame = 2, -1, record[:0]
    has_tables = has_exif = has_jfif = False
    orderly = True  # Our decoders must not hide litter, a marker or a table that libjpeg might refuse.
    while at + 4 <= len(record):
        marker = record[at + 1]
        if record[at] != 0xFF or marker == 0xFF or marker <= 1 or 0xD0 <= marker <= SOI:
            orderly &= record[at] == marker == 0xFF
            at += 1  # Like libjpeg, pass over fill bytes, litter, and markers that have no body.
            continue
        start, at = at, at + 2 + number_at(record, at + 2, 2, True)
        if at < start + 4 or marker == EOI:
            return MALFORMED
        if at > len(record):
            return CUT_SHORT
        body = record[start + 4 : at]
        name = number_at(body, 0, 4, True)
        orderly &= marker == COMMENT or (0xC0 <= marker <= 0xEF and marker != 0xC8 and marker >> 1 != 0xDE >> 1)
        if marker < APP0 and not header[START]:
            header[START] = start
        if marker in (DHT, DQT):
            has_tables |= marker == DHT
            orderly &= _note_tables(record, start + 4, at, marker == DHT, header)
        elif 0xC0 <= marker <= 0xCF and marker != 0xC8 and marker != 0xCC:
            if len(frame) or len(body) < 9 or len(body) != 6 + 3 * body[5]:
                return MALFORMED
            frame, header[FRAME], header[COMPONENTS] = body, start, body[5]
            header[HEIGHT], header[WIDTH] = name >> 8 & 0xFFFF, number_at(body, 3, 2, True)
        elif marker == DRI:
            header[RESTART] = number_at(body, 0, 2, True)
        elif marker == APP0 and name == _JFIF and len(body) >= 14 and body[4] == 0:
            has_jfif = True
        elif marker == _APP1 and name == _EXIF and not has_exif:
            has_exif, header[ORIENTATION] = True, exif_orientation(body[6:])
        elif marker == APP14 and name == _ADOBE and len(body) >= 12:
            transform = body[11]
        elif marker == SOS:
            if header[HEIGHT] == 0 or header[WIDTH] == 0:
                return MALFORMED
            header[SCAN_HEADER], header[SCAN] = start, at
            _survey(record, header)
            coding = record[header[FRAME] + 1]
            plain = coding <= PROGRESSIVE and frame[0] == 8 and (frame[5] == 1 or frame[5] == 3)
            if plain and frame[5] == 3 and not has_jfif:
                names = np.int64(frame[6]) << 16 | np.int64(frame[9]) << 8 | frame[12]
                header[IS_RGB] = transform == 0 or (transform < 0 and names == _RGB)
            if plain and orderly and _describe_frame(frame, header):
                header[LAYERED] = coding == PROGRESSIVE
                header[SEEKABLE] = coding != PROGRESSIVE and _describe_scan(frame, body, header)
            if not (header[HAS_END] or header[SEEKABLE]):
                return CUT_SHORT
            return COMMON if plain and has_tables and header[HAS_END] and not header[IS_RGB] else RARE
    return CUT_SHORT


@compiled
def _parse(data: Array, offsets: Array, lengths: Array, headers: Array) -> None:
    for index in range(len(offsets)):
        headers[index, FORM] = _parse_one(data[offsets[index] : offsets[index] + lengths[index]], headers[index])


def parse(data: Array, offsets: Array, lengths: Array) -> Array:
    """A header for each record."""
    headers = np.zeros((len(offsets), COLUMNS), np.int64)
    headers[:, ORIENTATION], headers[:, MCU_HEIGHT : MCU_WIDTH + 1] = 1, 8
    _parse(read_only(data), offsets.copy(), lengths.copy(), headers)
    return headers


def mcu_grid(headers: Array) -> Array:
    """The rows and columns of MCUs in each picture."""
    return np.array([-(-headers[:, HEIGHT + axis] // headers[:, MCU_HEIGHT + axis]) for axis in range(2)]).T
