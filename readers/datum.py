"""A scanner that finds the fields of Caffe's `Datum` messages without a copy."""

import numpy as np

from headrace.compiling import compiled, inlined, read_only
from headrace.readers.wire import BYTES, FIXED32, VARINT, field, varint
from headrace.types import Array

# Columns of `scan`'s result. The first seven are the message's field numbers.
BROKEN, CHANNELS, HEIGHT, WIDTH, DATA, LABEL, FLOATS, ENCODED, DATA_AT, HAS_LABEL, _COLUMNS = range(11)


@inlined
def _scan_one(record: Array, fields: Array, floats: Array) -> bool:
    at = 0
    while at < len(record):
        number, wire, start, at = field(record, at, len(record))
        size = at - start
        if number == 0:
            return False
        if number == DATA and wire == BYTES:
            fields[DATA], fields[DATA_AT] = size, start
        elif number == FLOATS and wire in (BYTES, FIXED32):
            if size % 4:
                return False
            for index in range(min(size, len(floats) - 4 * fields[FLOATS])):
                floats[4 * fields[FLOATS] + index] = record[start + index]
            fields[FLOATS] += size // 4
        elif number <= ENCODED and number != DATA and number != FLOATS and wire == VARINT:
            fields[number] = np.int32(varint(record, start, at)[0])
            fields[HAS_LABEL] |= number == LABEL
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
