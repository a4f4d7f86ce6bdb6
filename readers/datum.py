"""A scanner that finds the fields of Caffe's `Datum` messages without a copy."""

from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined, read_only
from headrace.types import Array

# Columns of `scan`'s result. The first seven are the message's field numbers.
BROKEN, CHANNELS, HEIGHT, WIDTH, DATA, LABEL, FLOATS, ENCODED, DATA_AT, HAS_LABEL, _COLUMNS = range(11)
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5


@inlined
def _varint(record: Array, at: int) -> tuple[int, int]:
    """A number and the place after it, which is past the record's end if the number is broken."""
    value: Any = 0
    for index in range(min(10, len(record) - at)):
        value |= (np.int64(record[at + index]) & 127) << (7 * index)
        if record[at + index] < 128:
            return value, at + index + 1
    return 0, len(record) + 1


@inlined
def _scan_one(record: Array, fields: Array, floats: Array) -> bool:
    at = 0
    while at < len(record):
        tag, at = _varint(record, at)
        number, wire, value, size = tag >> 3, tag & 7, 0, 0
        if wire in (_VARINT, _BYTES):
            value, at = _varint(record, at)
            size = value if wire == _BYTES else 0
        elif wire in (_FIXED32, _FIXED64):
            size = 4 if wire == _FIXED32 else 8
        else:
            return False
        if number <= 0 or size < 0 or size > len(record) - at:
            return False
        if number == DATA and wire == _BYTES:
            fields[DATA], fields[DATA_AT] = size, at
        elif number == FLOATS and wire in (_BYTES, _FIXED32):
            if size % 4:
                return False
            for index in range(min(size, len(floats) - 4 * fields[FLOATS])):
                floats[4 * fields[FLOATS] + index] = record[at + index]
            fields[FLOATS] += size // 4
        elif number <= ENCODED and number != DATA and number != FLOATS and wire == _VARINT:
            fields[number] = np.int32(value)
            fields[HAS_LABEL] |= number == LABEL
        at += size
    return True


@compiled
def _scan(data: Array, offsets: Array, lengths: Array, fields: Array, floats: Array, bounds: Array) -> None:
    for index in range(len(offsets)):
        record = data[offsets[index] : offsets[index] + lengths[index]]
        fields[index, BROKEN] = not _scan_one(record, fields[index], floats[bounds[index] : bounds[index + 1]])
        fields[index, DATA_AT] += offsets[index]


def scan(
    data: Array, offsets: Array, lengths: Array, floats: Array | None = None, bounds: Array | None = None
) -> Array:
    """A row for each record. `DATA` and `FLOATS` are lengths, and `ENCODED` is -1 where it is absent.

    Given `floats`, each record's `float_data` is also copied there, between its two `bounds`.
    """
    fields = np.zeros((len(offsets), _COLUMNS), np.int64)
    fields[:, ENCODED] = -1
    if floats is None or bounds is None:
        floats, bounds = np.empty(0, np.float32), np.zeros(len(offsets) + 1, np.int64)
    _scan(read_only(data), offsets, lengths, fields, floats.view(np.uint8), bounds * 4)
    return fields
