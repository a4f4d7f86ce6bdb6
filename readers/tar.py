"""Lists the files in a tar archive, from its headers.

Python's `tarfile` would take a minute for a million samples. Names stay where they are, in the archive or the index,
and are compared by their hashes.
"""

from typing import Any

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.readers import archives
from headrace.readers.archives import CUT, DAMAGED, ENDED, GOING
from headrace.readers.keys import absorb
from headrace.readers.mapped import MappedFiles
from headrace.types import Array

# A member's columns. Its name is any folder, a slash, and then from NAME to NAME_END; its key stops at the DOT.
# SAMPLE differs from that of the member before where a sample starts. The last three are hashes.
OFFSET, SIZE, FOLDER, FOLDER_END, NAME, DOT, NAME_END, SAMPLE, KEY, EXTENSION, FOLDED_EXTENSION = range(11)
COLUMNS, BLOCK = 11, 512
_SIZE_AT, _CHECKSUM_AT, _TYPE_AT, _MAGIC_AT, _PREFIX_AT = 124, 148, 156, 257, 345
_SLASH, _PERIOD, SPACE, _EQUALS, _ZERO = b"/. =0"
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
def digits(text: Array, at: int, end: int, base: int) -> tuple[int, int]:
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
    while at < end and data[at] == SPACE:
        at += 1
    return digits(data, at, end, 8)[0]


@inlined
def _sum(data: Array) -> int:
    total: Any = 0
    for at in range(len(data)):
        total += np.int64(data[at])
    return total


@inlined
def note_name(text: Array, row: Array, name: int, end: int) -> bool:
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
def note_extension(text: Array, row: Array, start: int, end: int) -> None:
    row[EXTENSION], row[FOLDED_EXTENSION] = _hash(text, start, end, 0, False), _hash(text, start, end, 0, True)


@inlined
def _pax(data: Array, at: int, end: int, wanted: int) -> tuple[int, int]:
    """The span of a value among lines of `length key=value`. Keys are told apart by their first seven bytes."""
    while at < end:
        length, key = digits(data, at, end, 10)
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
        if len(data) - at < BLOCK:
            return count, at, ENDED if closed else CUT
        header, total, at = at, _sum(data[at : at + BLOCK]), at + BLOCK
        closed = total == 0  # The walk goes on, since archives may have been joined.
        if closed:
            continue
        checksum = header + _CHECKSUM_AT
        if total - _sum(data[checksum : checksum + 8]) + 8 * SPACE != _header_number(data, checksum, 8):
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
            given_size = digits(data, number, number_end, 10)[0] if number else -1
        elif kind != _LONG_LINK:
            size = 0 if _FILE < kind < _CONTIGUOUS else size if given_size < 0 else given_size
            row, prefix = rows[count], header + _PREFIX_AT
            row[OFFSET], row[SIZE], row[FOLDER], row[FOLDER_END] = at, size, prefix, prefix
            if not name:
                name, name_end = header, _find(data, header, header + 100, 0)
                if data[header + _MAGIC_AT] and not data[header + _MAGIC_AT + 5]:  # GNU keeps other things there.
                    row[FOLDER_END] = _find(data, prefix, prefix + 155, 0)
            if kind in (0, _FILE, _CONTIGUOUS) and note_name(data, row, name, name_end):
                note_extension(data, row, row[DOT] + 1, name_end)
                row[SAMPLE] = row[KEY]
                count += 1
            name, given_size = 0, -1
        at += (size + BLOCK - 1) & -BLOCK
        if at > len(data):
            return count, at, CUT
    return count, at, GOING


@compiled
def _match_headers(data: Array, offsets: Array, sizes: Array, matches: Array) -> None:
    for index in range(len(offsets)):
        at, size = offsets[index], sizes[index]
        matches[index] = size == 0 or _header_number(data, at - BLOCK + _SIZE_AT, 12) == size


def follow_headers(data: Array, offsets: Array, sizes: Array) -> Array:
    """Whether each of these runs of bytes comes after a header of its size."""
    _match_headers(data, offsets.ravel(), sizes.ravel(), (matches := np.empty(offsets.shape, bool)).ravel())
    return matches


@compiled
def _hash_extension(text: Array, row: Array) -> None:
    note_extension(text, row, 0, len(text))


def hashes_of(extension: str) -> Array:
    """A row that has only its `EXTENSION` and `FOLDED_EXTENSION`."""
    _hash_extension(np.frombuffer(extension.encode(), np.uint8), row := np.zeros(COLUMNS, np.int64))
    return row


def name_at(text: Array, folder: int, folder_end: int, start: int, end: int) -> str:
    name = bytes(text[folder:folder_end]) + b"/" * int(folder < folder_end) + bytes(text[start:end])
    return name.decode(errors="backslashreplace").removeprefix("./")


def name_of(text: Array, row: Array) -> str:
    return name_at(text, *row[[FOLDER, FOLDER_END, NAME, NAME_END]])


def scanned(files: MappedFiles, file: int) -> tuple[Array, Array]:
    """A row for each member, and the text that their names are in."""
    (rows, status), data = archives.walk(files, file, _scan, COLUMNS), files[file]
    if status == ENDED:
        return rows, data
    place = "at its start"
    if len(rows):
        is_whole = rows[-1, OFFSET] + rows[-1, SIZE] <= len(data)
        place = f"{'after' if is_whole else 'at'} the record {name_of(data, rows[-1])!r}"
    if status == _HAS_HOLES:
        raise files.error(file, f"has a sparse file {place}; make the archive without --sparse")
    raise archives.broken(files, file, status, place, not len(rows))
