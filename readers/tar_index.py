"""Lists the files in a tar archive from DALI's index, in the form that `tar.scanned` gives."""

import codecs
import re

import numpy as np

from headrace.compiling import compiled, inlined
from headrace.errors import DataError
from headrace.readers import archives
from headrace.readers.mapped import MappedFiles, PathLike, read_whole
from headrace.readers.tar import (
    BLOCK,
    COLUMNS,
    EXTENSION,
    FOLDER,
    FOLDER_END,
    KEY,
    OFFSET,
    SAMPLE,
    SIZE,
    SPACE,
    digits,
    name_of,
    note_extension,
    note_name,
)
from headrace.types import Array

_NEWLINE = ord("\n")


@inlined
def _word(text: Array, at: int) -> tuple[int, int]:
    """The span of the next word, which is empty at the end of a line."""
    while at < len(text) and text[at] <= SPACE and text[at] != _NEWLINE:
        at += 1
    end = at
    while end < len(text) and text[end] > SPACE:
        end += 1
    return at, end


@inlined
def _place(text: Array, at: int) -> tuple[int, int, int]:
    """If an offset and a size come next, those and the place after them. Otherwise the offset is 0."""
    first, first_end = _word(text, at)
    second, end = _word(text, first_end)
    offset, offset_end = digits(text, first, first_end, 10)
    size, size_end = digits(text, second, end, 10)
    return offset * (second < end and offset_end == first_end and size_end == end and not offset % BLOCK), size, end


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
        note_extension(text, row, extension, extension_end)
        # For a file with no extension, `wds2idx` writes the whole name as one.
        count += note_name(text, row, name, at) or row[KEY] != row[EXTENSION]
        row[KEY] = row[KEY] if named else samples
    return count, samples, -1


def indexed(files: MappedFiles, file: int, index: PathLike) -> tuple[Array, Array]:
    """The index has a line for each sample, with each member's extension, offset, size and name."""
    content = (
        read_whole(index, "index file").removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    )
    if not (first := re.match(rb"\s*v1\.([12])[ \t]+(\d{1,18})\s", content)):
        raise DataError(f"the index file {index} must start with v1.1 or v1.2 and a count of samples, in UTF-8")
    text, wanted = np.frombuffer(content, np.uint8), int(first[2])
    rows = np.empty((np.count_nonzero(text <= SPACE) // 3 + 2, COLUMNS), np.int64)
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
