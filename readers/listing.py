"""Which files a data set has, and their labels: from class folders, or from a list."""

import codecs
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from headrace.errors import DataError
from headrace.readers.labels import NUMBER, number
from headrace.readers.mapped import PathLike, read_whole
from headrace.readers.spellings import as_on_disk

PICTURE_FILTERS = tuple(f"*.{end}" for end in "jpg jpeg jfif png bmp tif tiff pnm ppm pgm pbm jp2 webp gif".split())  # noqa: SIM905
FILE_FILTERS = (*PICTURE_FILTERS, "*.flac", "*.ogg", "*.wav")
# What systems and tools leave among people's files, besides hidden names such as .DS_Store and ._photo.jpg.
_LITTER = r"\.|(?:__MACOSX|@eaDir|\$RECYCLE\.BIN|lost\+found|Thumbs\.db|desktop\.ini)\Z"
_is_number = re.compile(NUMBER).fullmatch
Matcher = Callable[[str], object]


class Listing(NamedTuple):
    """`names` are relative to `root`. `classes` names the labels, if folders gave them."""

    root: PathLike
    names: Sequence[PathLike]
    labels: Any
    classes: Sequence[str] = ()


def matcher(globs: Sequence[str], case_sensitive: bool = False) -> Matcher:
    """As in a shell, a hidden name is matched only by a pattern that starts with a dot."""
    patterns = (f"(?!{_LITTER})" * glob.startswith(("*", "?", "[")) + fnmatch.translate(glob) for glob in globs)
    return re.compile("|".join(patterns), 0 if case_sensitive else re.IGNORECASE).match


_is_visible = matcher(["*"])


def _entries(folder: PathLike) -> tuple[list[str], list[str]]:
    """The names of the files and of the folders, in byte order."""
    files: list[str] = []
    folders: list[str] = []
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                (folders if entry.is_dir() else files).append(entry.name)
    except OSError as error:
        raise DataError(f"the folder {folder} cannot be listed: {error.strerror}") from error
    return sorted(files, key=os.fsencode), sorted(folders, key=os.fsencode)


def _walk(root: PathLike, below: str, wanted: Matcher, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The files at any depth under `root / below`, relative to `root`. Links are followed, but not round in circles."""
    folder = os.path.join(root, below)
    if (real := os.path.realpath(folder)) not in above:
        files, folders = _entries(folder)
        yield from map(os.path.join(below, "").__add__, filter(wanted, files))
        for name in filter(_is_visible, folders):
            yield from _walk(root, os.path.join(below, name), wanted, above | {real})


def from_folders(
    root: PathLike, file_filters: Sequence[str], dir_filters: Sequence[str] = ("*",), case_sensitive: bool = False
) -> Listing:
    """The files at any depth in each folder of `root`, labelled with that folder's rank in byte order."""
    names: list[str] = []
    labels: list[int] = []
    wanted, top = matcher(file_filters, case_sensitive), frozenset([os.path.realpath(root)])
    classes = list(filter(matcher(dir_filters, case_sensitive), _entries(root)[1]))
    for label, folder in enumerate(classes):
        names += _walk(root, folder, wanted, top)
        labels += [label] * (len(names) - len(labels))
    if not names:
        raise DataError(f"no files match {', '.join(file_filters)} in the folders of {root}; each class needs a folder")
    return Listing(root, names, labels, classes)


def find_files(root: PathLike, filters: Sequence[str], most: int | None = None) -> list[str]:
    """The names of the files at any depth under a folder, relative to it."""
    return list(islice(_walk(root, "", matcher(filters)), most))


def find_pictures(root: PathLike, most: int | None = None) -> list[str]:
    if not (names := find_files(root, PICTURE_FILTERS, most)):
        raise DataError(f"there are no pictures in {root}")
    return names


def _name_and_label(line: bytes, root: PathLike) -> tuple[str, Any]:
    """The label is the numbers at the end of the line."""
    name, last = line.rsplit(maxsplit=1)
    if not _is_number(last) or 0 in name:
        raise ValueError(line)
    words = name.split()
    count = next((count for count, word in enumerate(words[:0:-1]) if not _is_number(word)), len(words) - 1)
    if count:
        shorter = name.rsplit(maxsplit=count)[0]
        # Only a name with no extension, such as "scan 12", is likely to end in a number.
        if os.path.splitext(shorter)[1] or not os.path.exists(os.path.join(root, os.fsdecode(name))):
            return os.fsdecode(shorter), [number(word) for word in (*words[-count:], last)]
    return os.fsdecode(name), number(last)


def _lines(path: PathLike) -> list[bytes]:
    """A name is its bytes, whatever the locale. Lists that were joined have byte-order marks inside too."""
    return read_whole(path, "file list").replace(codecs.BOM_UTF8, b"").splitlines()


def from_list(path: PathLike, root: PathLike | None = None) -> Listing:
    """The files in a text file of `name label` lines. Names are relative to `root`, or else to that file."""
    root, names, labels = root or Path(path).parent, [], []
    for place, line in enumerate(_lines(path), 1):
        if line := line.strip():
            try:
                name, label = _name_and_label(line, root)
            except ValueError:
                shown = line[:200].decode(errors="replace")
                cause = f"line {place} of {path} is not a file name, a space and numbers, in UTF-8: {shown!r}"
                raise DataError(cause) from None
            names.append(name)
            labels.append(label)
    if not names:
        raise DataError(f"the file list {path} is empty")
    return Listing(root, as_on_disk(root, names), labels)


def names_in(path: PathLike, root: PathLike) -> list[str]:
    """The names in a text file that has one on each line."""
    return as_on_disk(root, [os.fsdecode(line) for line in map(bytes.strip, _lines(path)) if line])
