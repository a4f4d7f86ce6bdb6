"""Finds fields in a batch of protobuf messages, where they lie. The protobuf library would copy each record.

A message is a span of `data`: its start and its end. An empty span is a message with no fields.
"""

from typing import Any

import numpy as np

from headrace.compiling import brief, compiled, inlined
from headrace.errors import DataError, require
from headrace.types import Array

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5


@inlined
def varint(data: Array, at: int, end: int) -> tuple[int, int]:
    """A number and the place after it, which is past `end` if the number is broken."""
    value: Any = 0
    for index in range(min(10, end - at)):
        value |= (np.int64(data[at + index]) & 127) << (7 * index)
        if data[at + index] < 128:
            return value, at + index + 1
    return 0, end + 1


@inlined
def field(data: Array, at: int, end: int) -> tuple[int, int, int, int]:
    """The number and wire type of the field at `at`, and the span of its value. A broken one's number is 0."""
    tag, start = varint(data, at, end)
    wire, size = tag & 7, -1
    if wire == VARINT:
        size = varint(data, start, end)[1] - start
    elif wire == BYTES:
        size, start = varint(data, start, end)
    elif wire in (FIXED32, FIXED64):
        size = 4 if wire == FIXED32 else 8
    if tag < 8 or size < 0 or size > end - start:
        return 0, 0, end, end
    return tag >> 3, wire, start, start + size


@compiled
def _parts(data: Array, messages: Array, wanted: int, spans: Array, counts: Array) -> None:
    for index in range(len(messages)):
        at, count = messages[index, 0], 0
        while at < messages[index, 1]:
            number, wire, start, at = field(data, at, messages[index, 1])
            if not number:
                count = -1
            elif number == wanted and wire == BYTES:
                if count < len(spans):
                    spans[count, index, 0], spans[count, index, 1] = start, at
                count += 1
        counts[index] = count


@brief
def _numbers(data: Array, messages: Array, wanted: int, are_floats: bool, values: Array, counts: Array) -> int:
    """Floats come as their bits. Returns how many values there are, even if there is no room for them."""
    total = 0
    for index in range(len(messages)):
        at, before, sound = messages[index, 0], total, True
        while at < messages[index, 1]:
            number, wire, start, at = field(data, at, messages[index, 1])
            sound &= number > 0
            if number == wanted and wire in (BYTES, FIXED32 if are_floats else VARINT):  # packed, or one by one
                while start < at:
                    value: Any = 0
                    if are_floats:
                        for byte in range(min(4, at - start)):
                            value |= np.int64(data[start + byte]) << (8 * byte)
                        start += 4
                    else:
                        value, start = varint(data, start, at)
                    if total < len(values):
                        values[total] = value
                    total += 1
                sound &= start == at
        counts[index] = total - before if sound else -1
    return total


def require_sound(counts: Array) -> None:
    require(counts >= 0, lambda _: "the record is damaged, or is not of this reader's format", DataError)


def parts(data: Array, messages: Array, number: int, most: int = 1) -> tuple[Array, Array]:
    """A field of bytes or messages: the spans of its first `most` occurrences in each message, and its counts."""
    spans, counts = np.zeros((most, len(messages), 2), np.int64), np.empty(len(messages), np.int64)
    _parts(data, messages, number, spans, counts)
    require_sound(counts)
    return spans, counts


def numbers(data: Array, messages: Array, number: int, dtype: Any) -> tuple[Array, Array]:
    """A field of integers or float32: its values in each message in turn, and their counts."""
    are_floats, counts = dtype == np.float32, np.empty(len(messages), np.int64)
    values = np.empty(8 * len(messages), np.int64)
    while (total := _numbers(data, messages, number, are_floats, values, counts)) > len(values):
        values = np.empty(total, np.int64)
    require_sound(counts)
    return values[:total].astype(np.int32).view(dtype) if are_floats else values[:total].astype(dtype), counts
