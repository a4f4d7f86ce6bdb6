"""Lists the files in a tar archive, from its headers or from DALI's index.

Python's `tarfile` would take a minute for a million samples. Names stay where they are, in the archive or the index,
and are compared by their hashes.
"""

import codecs
import re
from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.errors import DataError
from headrace.readers import archives
from headrace.readers.archives import CUT, DAMAGED, ENDED, GOING
from headrace.readers.keys import absorb
from headrace.readers.mapped import MappedFiles, PathLike, read_whole
from headrace.types import Array

# A member's columns. Its name is any folder, a slash, and then from NAME to NAME_END; its key stops at the DOT.
# SAMPLE differs from that of the member before where a sample starts. The last three are hashes.
OFFSET, SIZE, FOLDER, FOLDER_END, NAME, DOT, NAME_END, SAMPLE, KEY, EXTENSION, FOLDED_EXTENSION = range(11)
_COLUMNS, _BLOCK = 11, 512
_SIZE_AT, _CHECKSUM_AT, _TYPE_AT, _MAGIC_AT, _PREFIX_AT = 124, 148, 156, 257, 345
_SLASH, _PERIOD, _SPACE, _NEWLINE, _EQUALS, _ZERO = b"/. \n=0"
_FILE, _CONTIGUOUS, _LONG_NAME, _LONG_LINK, _PAX, _SPARSE = b"07LKxS"
_PAX_PATH, _PAX_SIZE, _PAX_SPARSE = (int.from_bytes(key) for key in (b"path", b"size", b"GNU.spa"))
_HAS_HOLES = 4  # a way for a scan to end


@inlined
def _hash(text: Array, start: int, end: int, state: int, folded: bool) -> int:
    value: Any = np.uint64(state)
    for at in range(start, end):
        value = absorb(value, np.uint64(text[at] + (32 if folded and 65 <= text[at] <= 90 else 0)))
    return np.int64(value)  # type: ignore[return-value]


@inlined
def _find(text: Array, at: int, end: int, byte: int) -> int:
    while at < end and text[at] != byte:
        at += 1
    return at


@inlined
def _digits(text: Array, at: int, end: int, base: int) -> tuple[int, int]:
    value, end = 0, min(end, at + 18)
    while at < end and _ZERO <= text[at] < _ZERO + base:
        value, at = value * base + (np.int64(text[at]) - _ZERO), at + 1  # type: ignore[assignment]
    return value, at


@inlined
def _header_number(data: Array, at: int, size: int) -> int:
    end, value = at + size, 0
    if data[at] & 128:  # GNU's form for large numbers
        for place in range(end - 7, end):
            value = value << 8 | np.int64(data[place])  # type: ignore[assignment]
        return value
    while at < end and data[at] == _SPACE:
        at += 1
    return _digits(data, at, end, 8)[0]


@inlined
def _sum(data: Array) -> int:
    total: Any = 0
    for at in range(len(data)):
        total += np.int64(data[at])
    return total


@inlined
def _note_name(text: Array, row: Array, name: int, end: int) -> bool:
    """Returns whether the file can be part of a sample: it is not hidden, and has an extension."""
    base = end
    while base > name and text[base - 1] != _SLASH:
        base -= 1
    dot, key = _find(text, base, end, _PERIOD), _hash(text, row[FOLDER], row[FOLDER_END], 0, False)
    if row[FOLDER] < row[FOLDER_END]:
        key = np.int64(absorb(np.uint64(key), np.uint64(_SLASH)))
    row[NAME], row[DOT], row[NAME_END], row[KEY] = name, dot, end, _hash(text, name, dot, key, False)
    return base < dot < end


@inlined
def _note_extension(text: Array, row: Array, start: int, end: int) -> None:
    row[EXTENSION], row[FOLDED_EXTENSION] = _hash(text, start, end, 0, False), _hash(text, start, end, 0, True)


@inlined
def _pax(data: Array, at: int, end: int, wanted: int) -> tuple[int, int]:
    """The span of a value among lines of `length key=value`. Keys are told apart by their first seven bytes."""
    while at < end:
        length, key = _digits(data, at, end, 10)
        stop = min(at + length, end)
        if stop <= key:
            break
        equals, word = _find(data, key, stop, _EQUALS), 0
        for place in range(key + 1, min(equals, key + 8)):
            word = word << 8 | np.int64(data[place])  # type: ignore[assignment]
        if word == wanted and equals + 1 < stop:
            return equals + 1, stop - 1
        at = stop
    return 0, 0


@compiled
def _scan(data: Array, at: int, rows: Array) -> tuple[int, int, int]:
    """If a file's content is cut short, its row is the last."""
    count, closed = 0, False
    name, name_end, given_size = 0, 0, -1  # from the headers that come before a member's own
    while count < len(rows):
        if len(data) - at < _BLOCK:
            return count, at, ENDED if closed else CUT
        header, total, at = at, _sum(data[at : at + _BLOCK]), at + _BLOCK
        closed = total == 0  # The walk goes on, since archives may have been joined.
        if closed:
            continue
        checksum = header + _CHECKSUM_AT
        if total - _sum(data[checksum : checksum + 8]) + 8 * _SPACE != _header_number(data, checksum, 8):
            return count, at, DAMAGED
        kind, size = data[header + _TYPE_AT], _header_number(data, header + _SIZE_AT, 12)
        end = min(at + size, len(data))
        if kind == _SPARSE or (kind == _PAX and _pax(data, at, end, _PAX_SPARSE)[0]):
            return count, at, _HAS_HOLES
        if kind == _LONG_NAME:
            name, name_end = at, _find(data, at, end, 0)
        elif kind == _PAX:
            name, name_end = _pax(data, at, end, _PAX_PATH)
            number, number_end = _pax(data, at, end, _PAX_SIZE)
            given_size = _digits(data, number, number_end, 10)[0] if number else -1
        elif kind != _LONG_LINK:
            size = 0 if _FILE < kind < _CONTIGUOUS else size if given_size < 0 else given_size
            row, prefix = rows[count], header + _PREFIX_AT
            row[OFFSET], row[SIZE], row[FOLDER], row[FOLDER_END] = at, size, prefix, prefix
            if not name:
                name, name_end = header, _find(data, header, header + 100, 0)
                if data[header + _MAGIC_AT] and not data[header + _MAGIC_AT + 5]:  # GNU keeps other things there.
                    row[FOLDER_END] = _find(data, prefix, prefix + 155, 0)
            if kind in (0, _FILE, _CONTIGUOUS) and _note_name(data, row, name, name_end):
                _note_extension(data, row, row[DOT] + 1, name_end)
                row[SAMPLE] = row[KEY]
                count += 1
            name, given_size = 0, -1
        at += (size + _BLOCK - 1) & -_BLOCK
        if at > len(data):
            return count, at, CUT
    return count, at, GOING


@compiled
def _match_headers(data: Array, offsets: Array, sizes: Array, matches: Array) -> None:
    for index in range(len(offsets)):
        at, size = offsets[index], sizes[index]
        matches[index] = size == 0 or _header_number(data, at - _BLOCK + _SIZE_AT, 12) == size


def follow_headers(data: Array, offsets: Array, sizes: Array) -> Array:
    """Whether each of these runs of bytes comes after a header of its size."""
    _match_headers(data, offsets.ravel(), sizes.ravel(), (matches := np.empty(offsets.shape, bool)).ravel())
    return matches


@inlined
def _word(text: Array, at: int) -> tuple[int, int]:
    """The span of the next word, which is empty at the end of a line."""
    while at < len(text) and text[at] <= _SPACE and text[at] != _NEWLINE:
        at += 1
    end = at
    while end < len(text) and text[end] > _SPACE:
        end += 1
    return at, end


@inlined
def _place(text: Array, at: int) -> tuple[int, int, int]:
    """If an offset and a size come next, those and the place after them. Otherwise the offset is 0."""
    first, first_end = _word(text, at)
    second, end = _word(text, first_end)
    offset, offset_end = _digits(text, first, first_end, 10)
    size, size_end = _digits(text, second, end, 10)
    return offset * (second < end and offset_end == first_end and size_end == end and not offset % _BLOCK), size, end


@inlined
def _up_to_place(text: Array, at: int, ahead: bool) -> int:
    """The end of the word that a place follows, or with `ahead`, of the one before. Names may have spaces."""
    while True:
        start, end = _word(text, at)
        if start == end or _place(text, end if ahead else at)[0]:
            return at
        at = end


@compiled
def _parse_index(text: Array, at: int, named: bool, most: int, rows: Array) -> tuple[int, int, int]:
    """Returns the count of members and of samples, and where any fault is."""
    count, samples, line_is_new = 0, 0, True
    while at < len(text):
        extension, at = _word(text, at)
        if extension == at:
            at, line_is_new = at + 1, True
            continue
        if line_is_new and samples == most:
            break
        samples, line_is_new, row = samples + line_is_new, False, rows[count]
        extension_end = _up_to_place(text, at, False)
        row[OFFSET], row[SIZE], at = _place(text, extension_end)
        name, name_end = _word(text, at) if named else (at, at)
        if not row[OFFSET] or (named and name == name_end):
            return count, samples, extension
        at = _up_to_place(text, name_end, True) if named else at
        row[FOLDER], row[FOLDER_END], row[SAMPLE] = 0, 0, samples
        _note_extension(text, row, extension, extension_end)
        # For a file with no extension, `wds2idx` writes the whole name as one.
        count += _note_name(text, row, name, at) or row[KEY] != row[EXTENSION]
        row[KEY] = row[KEY] if named else samples
    return count, samples, -1


@compiled
def _hash_extension(text: Array, row: Array) -> None:
    _note_extension(text, row, 0, len(text))


def hashes_of(extension: str) -> Array:
    """A row that has only its `EXTENSION` and `FOLDED_EXTENSION`."""
    _hash_extension(np.frombuffer(extension.encode(), np.uint8), row := np.zeros(_COLUMNS, np.int64))
    return row


def name_at(text: Array, folder: int, folder_end: int, start: int, end: int) -> str:
    name = bytes(text[folder:folder_end]) + b"/" * int(folder < folder_end) + bytes(text[start:end])
    return name.decode(errors="backslashreplace").removeprefix("./")


def name_of(text: Array, row: Array) -> str:
    return name_at(text, *row[[FOLDER, FOLDER_END, NAME, NAME_END]])


def scanned(files: MappedFiles, file: int) -> tuple[Array, Array]:
    """A row for each member, and the text that their names are in."""
    (rows, status), data = archives.walk(files, file, _scan, _COLUMNS), files[file]
    if status == ENDED:
        return rows, data
    place = "at its start"
    if len(rows):
        is_whole = rows[-1, OFFSET] + rows[-1, SIZE] <= len(data)
        place = f"{'after' if is_whole else 'at'} the record {name_of(data, rows[-1])!r}"
    if status == _HAS_HOLES:
        raise files.error(file, f"has a sparse file {place}; make the archive without --sparse")
    raise archives.broken(files, file, status, place, not len(rows))


def indexed(files: MappedFiles, file: int, index: PathLike) -> tuple[Array, Array]:
    """As `scanned`. The index has a line for each sample, with each member's extension, offset, size and name."""
    content = read_whole(index, "index file").removeprefix(codecs.BOM_UTF8)
    if not (first := re.match(rb"\s*v1\.([12])[ \t]+(\d{1,18})\s", content)):
        raise DataError(f"the index file {index} must start with v1.1 or v1.2 and a count of samples, in UTF-8")
    text, wanted = np.frombuffer(content, np.uint8), int(first[2])
    rows = np.empty((np.count_nonzero(text <= _SPACE) // 3 + 2, _COLUMNS), np.int64)
    count, samples, fault = _parse_index(text, first.end(), first[1] == b"2", wanted, rows)
    if fault >= 0:
        line = content.count(b"\n", 0, fault) + 1
        raise DataError(f"line {line} of the index file {index} needs an extension, an offset, a size and a name")
    if samples < wanted:
        raise DataError(f"the index file {index} is cut short: it has {samples} of its {wanted} samples")
    rows = rows[:count]
    archives.require_within(
        files, file, rows[:, OFFSET], rows[:, SIZE], lambda at: name_of(text, rows[at]) or int(rows[at, SAMPLE]) - 1
    )
    return rows, text
