"""TFRecord files of TensorFlow's `Example` messages.

A record is its length in 8 bytes, a checksum, the message and another checksum. As in DALI, checksums are not read.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.errors import DataError, require
from headrace.readers import archives, wire
from headrace.readers.archives import CUT, DAMAGED, ENDED, GOING, little_endian
from headrace.readers.mapped import MappedFiles, MappedRecords, PathLike, joined
from headrace.readers.samples import Samples, bounds_of
from headrace.readers.wire import BYTES, field
from headrace.types import Array

INT64, STRING, FLOAT32 = range(3)  # DALI's numbers
_NAMES = "int64", "string", "float32"
_KIND_OF_FIELD = np.array([-1, STRING, FLOAT32, INT64])  # by the field's number in a `Feature` message
_HEAD, _FRAME = 12, 16
_MISPLACED = -2


@dataclass(frozen=True)
class Feature:
    """Values of one `kind` and `shape`. If it `varies`, there is a first axis too, of any length."""

    kind: int
    shape: tuple[int, ...]
    varies: bool
    default: Any = None


@compiled
def _scan(data: Array, at: int, rows: Array) -> tuple[int, int, int]:
    for count in range(len(rows)):
        if len(data) - at < _FRAME:
            return count, at, ENDED if at == len(data) else CUT
        length = little_endian(data, at, 8)
        # A run of zeros would pass for empty records, but their checksum is not zero.
        if not 0 <= length < 2**32 or length == little_endian(data, at + 8, 4) == 0:
            return count, at, DAMAGED
        if length > len(data) - at - _FRAME:
            return count, at, CUT
        rows[count, 0], rows[count, 1] = at, length + _FRAME
        at += length + _FRAME
    return len(rows), at, GOING


@inlined
def _which(data: Array, start: int, end: int, names: Array, bounds: Array) -> int:
    for which in range(len(bounds) - 1):
        at, size = 0, bounds[which + 1] - bounds[which]
        while size == end - start and at < size and data[start + at] == names[bounds[which] + at]:
            at += 1
        if at == size == end - start:
            return which
    return -1


@inlined
def _note_entry(data: Array, at: int, end: int, names: Array, bounds: Array, found: Array) -> bool:
    """An entry has a name and a `Feature`, whose one field is a list of values."""
    which, feature, feature_end = -1, 0, 0
    while at < end:
        number, kind, start, at = field(data, at, end)
        if not number or kind != BYTES:
            return False
        if number == 1:
            which = _which(data, start, at, names, bounds)
        elif number == 2:
            feature, feature_end = start, at
    if which >= 0 and feature < feature_end:
        number, kind, found[which, 1], found[which, 2] = field(data, feature, feature_end)
        found[which, 0] = number
        return 1 <= number <= 3 and kind == BYTES
    return True


@inlined
def _note_example(data: Array, at: int, end: int, names: Array, bounds: Array, found: Array) -> bool:
    while at < end:
        number, kind, entry, at = field(data, at, end)
        if not number:
            return False
        while number == 1 and kind == BYTES and entry < at:
            inner, _, start, entry = field(data, entry, at)
            if inner != 1 or not _note_entry(data, start, entry, names, bounds, found):
                return False
    return True


@compiled
def _find(data: Array, offsets: Array, lengths: Array, names: Array, bounds: Array, found: Array, state: Array) -> None:
    """For each record and name, the number of the field that holds its list, and that list's span."""
    for index in range(len(offsets)):
        at, length = offsets[index], lengths[index] - _FRAME
        if length < 0 or little_endian(data, at, 8) != length:
            state[index] = _MISPLACED
        elif not _note_example(data, at + _HEAD, at + _HEAD + length, names, bounds, found[index]):
            state[index] = -1


class TFRecordDataset(MappedRecords):
    def __init__(self, paths: Sequence[PathLike], indexes: Sequence[PathLike], features: Mapping[str, Feature]) -> None:
        files = MappedFiles(paths, "TFRecord file")

        def indexed(file: int) -> tuple[Array, Array]:
            offsets, lengths = archives.index_columns(indexes[file], (0, 1))
            archives.require_within(files, file, offsets, lengths, int)
            return offsets, lengths

        if indexes:
            super().__init__(files, [indexed(file) for file in range(len(files))])
        else:
            super().__init__(files, archives.each_file(files, lambda file: archives.walk_records(files, file, _scan)))
        self._features = dict(features)
        names = [name.encode() for name in features]
        self._names = np.frombuffer(b"".join(names), np.uint8), bounds_of(np.array([len(name) for name in names]))

    def read(self, records: Array) -> list[Samples]:
        found, state = np.zeros((len(records), len(self._features), 3), np.int64), np.zeros(len(records), np.int64)
        _find(self.files.data, self.offsets[records], self.lengths[records], *self._names, found, state)
        require(state != _MISPLACED, lambda _: archives.MISMATCH, DataError)
        wire.require_sound(state)
        return [self._values(*named, found[:, which]) for which, named in enumerate(self._features.items())]

    def _values(self, name: str, feature: Feature, found: Array) -> Samples:
        kinds, lists = _KIND_OF_FIELD[found[:, 0]], np.ascontiguousarray(found[:, 1:])
        require(
            (kinds == feature.kind) | (lists[:, 0] == lists[:, 1]),
            lambda i: f"the feature {name!r} is {_NAMES[kinds[i]]}, not {_NAMES[feature.kind]}",
            DataError,
        )
        if feature.kind == STRING:
            return self._strings(name, feature.default, lists)
        values, counts = wire.numbers(self.files.data, lists, 1, np.dtype(_NAMES[feature.kind]))
        size, shapes = math.prod(feature.shape), np.empty((len(counts), feature.varies + len(feature.shape)), np.int64)
        shapes[:, int(feature.varies) :] = feature.shape
        require(
            counts % size == 0 if feature.varies else (counts == size) | (counts == 0),
            lambda i: f"the feature {name!r} has {counts[i]} values, which do not suit the shape {list(feature.shape)}",
            DataError,
        )
        if feature.varies:
            shapes[:, 0] = counts // size
        elif len(values) < size * len(counts):
            values, present = np.tile(feature.default, len(counts)), values
            values[np.repeat(counts > 0, size)] = present
        return Samples.packed(values, shapes)

    def _strings(self, name: str, default: Array, lists: Array) -> Samples:
        (spans,), counts = wire.parts(self.files.data, lists, 1)
        require(counts <= 1, lambda i: f"the feature {name!r} has {counts[i]} strings, not one", DataError)
        strings = self.files.samples(spans[:, 0], spans[:, 1] - spans[:, 0])
        if len(default) and not counts.all():
            return joined([strings[index] if count else default for index, count in enumerate(counts)])
        return strings
