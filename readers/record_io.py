"""MXNet's RecordIO files of pictures and labels.

A record is a magic word, a word of flags and length, and its content, padded to a whole word. Content that holds the
magic word is stored in parts, cut there. It starts with a count of labels, one label, two ids, and any list of labels.
"""

from collections.abc import Sequence

import numpy as np

from headrace.compiling import compiled, read_only
from headrace.errors import DataError, require
from headrace.readers import archives
from headrace.readers.archives import CUT, DAMAGED, ENDED, GOING, little_endian
from headrace.readers.mapped import MappedFiles, MappedRecords, PathLike, joined, typed
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

_MAGIC, _LENGTH_BITS = 0xCED7230A, 29
_LENGTH = 2**_LENGTH_BITS - 1
_WHOLE, _FIRST_PART, _MIDDLE_PART, _LAST_PART = range(4)
_FRAME, _HEADER = 8, 24
_SOUND, _IN_PARTS, _SHORT, _MISPLACED, _NO_HEADER = range(5)
_CAUSES = {
    _IN_PARTS: "the record is cut short",
    _SHORT: "the record is cut short",
    _MISPLACED: archives.MISMATCH,
    _NO_HEADER: "the record is too short for its header and labels",
}


@compiled
def _scan(data: Array, at: int, rows: Array) -> tuple[int, int, int]:
    count, start = 0, at
    while count < len(rows):
        if len(data) - at < _FRAME:
            return count, at, ENDED if start >= len(data) else CUT
        word = little_endian(data, at + 4, 4)
        part, end = word >> _LENGTH_BITS, at + _FRAME + (word & _LENGTH)
        if little_endian(data, at, 4) != _MAGIC or part > _LAST_PART or (part <= _FIRST_PART) != (at == start):
            return count, at, DAMAGED
        if end > len(data):
            return count, at, CUT
        at = (end + 3) & -4
        if part in (_WHOLE, _LAST_PART):
            rows[count, 0], rows[count, 1] = start, end - start
            count, start = count + 1, at
    return count, at, GOING


@compiled
def _parse(data: Array, offsets: Array, lengths: Array, found: Array) -> None:
    """`found` has rows for each record's state, its picture's offset and length, and its labels' offset and count."""
    for index in range(len(offsets)):
        at, state = offsets[index], _SHORT
        if lengths[index] >= _FRAME:
            word = little_endian(data, at + 4, 4)
            if little_endian(data, at, 4) != _MAGIC or word >> _LENGTH_BITS > _FIRST_PART:
                state = _MISPLACED
            elif word >> _LENGTH_BITS:
                state = _IN_PARTS
            elif _FRAME + word <= lengths[index]:
                labels = little_endian(data, at + _FRAME, 4) if word >= _HEADER else 0
                listed = at + _FRAME + _HEADER
                found[1, index], found[2, index] = listed + 4 * labels, word - _HEADER - 4 * labels
                found[3, index], found[4, index] = listed if labels else at + _FRAME + 4, max(labels, 1)
                state = _SOUND if found[2, index] >= 0 else _NO_HEADER
        found[0, index] = state


def _in_one_part(record: Array) -> Array:
    """A record as it would be if the format let it hold the magic word. A damaged one is left as it is."""
    magic, parts, at = _MAGIC.to_bytes(4, "little"), list[bytes](), 0
    while bytes(record[at : at + 4]) == magic:
        part, size = divmod(int.from_bytes(bytes(record[at + 4 : at + _FRAME]), "little"), _LENGTH + 1)
        if part not in ((_MIDDLE_PART, _LAST_PART) if parts else (_FIRST_PART,)) or at + _FRAME + size > len(record):
            break
        parts.append(bytes(record[at + _FRAME : at + _FRAME + size]))
        at += _FRAME + size + -size % 4
        if part == _LAST_PART:
            content = magic.join(parts)
            return np.frombuffer(magic + len(content).to_bytes(4, "little") + content, np.uint8)
    return record


def _indexed(files: MappedFiles, group: range, index: PathLike) -> list[tuple[Array, Array]]:
    """The records of files that one index lays end to end. A length reaches the next record, or a file's end."""
    (offsets,) = archives.index_columns(index, (1,))
    offsets, bounds = np.sort(offsets), bounds_of(files.ends[group] - files.starts[group])
    offsets = np.delete(offsets, np.flatnonzero(np.diff(offsets) == 0))  # `np.unique` hashes, and is far slower.
    parts = np.split(offsets, np.searchsorted(offsets, bounds[1:-1]))
    found = [(part - start, np.diff(part, append=end)) for part, start, end in zip(parts, bounds, bounds[1:])]
    for file, part in zip(group, parts):
        if not len(part) and bytes(files[file][:4]) == _MAGIC.to_bytes(4, "little"):
            raise files.error(file, f"has no record in {index}; give an index for each file, or none")
    archives.require_within(files, group[-1], found[-1][0], np.ones(1, np.int64), int)
    return found


class RecordIODataset(MappedRecords):
    """There may be no index, one for each file, or as in DALI, one for all the files."""

    def __init__(self, paths: Sequence[PathLike], indexes: Sequence[PathLike]) -> None:
        files = MappedFiles(paths, "RecordIO file")
        self._are_one_file = len(indexes) == 1
        if indexes:
            size = len(files) // len(indexes)
            groups = [_indexed(files, range(size * at, size * at + size), index) for at, index in enumerate(indexes)]
            super().__init__(files, [found for group in groups for found in group])
        else:
            super().__init__(files, archives.each_file(files, lambda file: archives.walk_records(files, file, _scan)))

    def read(self, records: Array) -> list[Samples]:
        found, stored = np.zeros((5, len(records)), np.int64), self.samples(records)
        _parse(stored.data, stored.offsets, stored.shapes.ravel(), found)
        if found[0].any():  # About one photo in 100,000 holds the magic word.
            stored = joined([self._mended(at) if found[0, i] else stored[i] for i, at in enumerate(records.tolist())])
            _parse(read_only(stored.data), stored.offsets, stored.shapes.ravel(), found)
        states, offsets, lengths, labels, counts = found
        require(states == _SOUND, lambda i: _CAUSES[states[i]], DataError)
        pictures = Samples(stored.data, offsets, lengths[:, None], checked=stored.checked)
        return [pictures, typed(stored.data, labels, counts[:, None], np.dtype(np.float32))]

    def _mended(self, record: int) -> Array:
        """A record in one piece. One index can describe a file that was split anywhere, even within a record."""
        files, (file, _), start = self.files, self.place(record), self.offsets[record]
        pieces = [files.data[start : start + self.lengths[record]]]
        if self._are_one_file and record + 1 == self.bounds[file + 1]:
            end = self.offsets[record + 1] if record + 1 < len(self) else len(files.data)
            pieces += [
                files[later][: end - files.starts[later]] for later in range(file + 1, (files.starts < end).sum())
            ]
        return _in_one_part(np.concatenate(pieces))
