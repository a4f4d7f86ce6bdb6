"""Data sets of one file per sample."""

import codecs
import fnmatch
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numba
import numpy as np

from headrace.compiling import address_of, compiled
from headrace.errors import ArgumentError, DataError, SampleError
from headrace.readers.samples import Samples, bounds_of
from headrace.types import Array

PathLike = str | os.PathLike[str]
_PICTURES = ".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".pnm", ".ppm", ".pgm", ".pbm", ".jp2", ".webp"
FILE_FILTERS = tuple(f"*{suffix}" for suffix in (*_PICTURES, ".flac", ".ogg", ".wav"))

# Python gives up the GIL four times for each file it reads, and beside a busy thread may wait 5 ms each time.
_word = numba.int64
_fopen = numba.types.ExternalFunction("fopen", _word(_word, _word))
_fread = numba.types.ExternalFunction("fread", _word(_word, _word, _word, _word))
_ferror = numba.types.ExternalFunction("ferror", numba.int32(_word))
_fclose = numba.types.ExternalFunction("fclose", numba.int32(_word))
_READ_BINARY = np.frombuffer(b"rb\0", np.uint8)


@compiled
def _read_files(names: Array, starts: Array, mode: Array, data: Array, bounds: Array, first: int) -> tuple[int, bool]:
    """Read files end to end from `first` on. Returns the one that stopped it, and whether for lack of room."""
    for index in range(first, len(starts)):
        file = _fopen(address_of(names) + starts[index], address_of(mode))
        if file == 0:
            return index, False
        room = len(data) - bounds[index]
        size = _fread(address_of(data) + bounds[index], 1, room, file)
        failed = _ferror(file) != 0
        _fclose(file)
        if failed or size == room:
            return index, not failed
        bounds[index + 1] = bounds[index] + size
    return len(starts), False


class FileDataset:
    """Files, each with an int32 label."""

    def __init__(self, root: PathLike, names: Sequence[PathLike], labels: Sequence[int]) -> None:
        if len(labels) != len(names):
            raise ArgumentError(f"there are {len(labels)} labels for {len(names)} files")
        self._labels = np.asarray(labels).astype(np.int32)
        if (wrong := np.flatnonzero(self._labels != np.asarray(labels))).size:
            raise ArgumentError(f"the label {labels[wrong[0]]!r} of {names[wrong[0]]} is not a 32-bit integer")
        folder = os.path.join(os.fsencode(os.path.abspath(root)), b"")
        paths = [path if os.path.isabs(path) else folder + path for path in map(os.fsencode, names)]
        self._names = np.frombuffer(b"\0".join([*paths, b""]), np.uint8)
        self._starts = bounds_of(np.fromiter(map(len, paths), np.int64, len(paths)) + 1)
        self._usual_size = 2**17

    def __len__(self) -> int:
        return len(self._labels)

    def _path(self, record: int) -> str:
        return os.fsdecode(bytes(self._names[self._starts[record] : self._starts[record + 1] - 1]))

    def describe(self, record: int) -> str:
        return f"the file {self._path(record)}"

    def read(self, records: Array) -> list[Samples]:
        count = len(records)
        data, bounds, done = np.empty(count * self._usual_size * 2, np.uint8), np.zeros(count + 1, np.int64), 0
        while True:
            done, full = _read_files(self._names, self._starts[records], _READ_BINARY, data, bounds, done)
            if done == count:
                break
            path = self._path(records[done])
            if not full or not os.path.isfile(path):
                cause = "cannot be read" if os.path.exists(path) else "does not exist"
                raise SampleError(done, f"the file {cause}")
            data, previous = np.empty(2 * len(data) + os.path.getsize(path), np.uint8), data
            data[: bounds[done]] = previous[: bounds[done]]
        self._usual_size = int(bounds[-1]) // count + 1
        labels = Samples.packed(self._labels[records], np.ones((count, 1), np.int64))
        return [Samples(data, bounds[:-1], np.diff(bounds)[:, None]), labels]


def _matcher(globs: Sequence[str], case_sensitive: bool) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)), 0 if case_sensitive else re.IGNORECASE)


def _entries(folder: PathLike, wanted: re.Pattern[str], folders: bool) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if wanted.match(entry.name) and entry.is_dir() == folders]
    except OSError as error:
        raise DataError(f"the folder {folder} cannot be listed: {error.strerror}") from error
    return sorted(names, key=os.fsencode)


def from_folders(
    root: PathLike, file_filters: Sequence[str], dir_filters: Sequence[str], case_sensitive: bool
) -> FileDataset:
    """The files in each folder of `root`, labelled with that folder's rank in byte order."""
    names: list[str] = []
    labels: list[int] = []
    wanted = _matcher(file_filters, case_sensitive)
    for label, folder in enumerate(_entries(root, _matcher(dir_filters, case_sensitive), folders=True)):
        # macOS leaves a "._name" file of metadata beside each one that it copies.
        files = [name for name in _entries(Path(root, folder), wanted, folders=False) if not name.startswith("._")]
        names += [f"{folder}{os.sep}{name}" for name in files]
        labels += [label] * len(files)
    if not names:
        raise DataError(f"no files match {', '.join(file_filters)} in the folders of {root}; each class needs a folder")
    return FileDataset(root, names, labels)


def find_pictures(root: PathLike, most: int | None = None) -> list[str]:
    """The paths of pictures at any depth under a folder, hidden ones aside."""

    def walk(folder: str, above: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(folder)) not in above:  # Links are followed, but not round in circles.
            visible = re.compile(r"[^.]")
            names = _entries(folder, visible, folders=False)
            yield from (os.path.join(folder, name) for name in names if name.lower().endswith(_PICTURES))
            for name in _entries(folder, visible, folders=True):
                yield from walk(os.path.join(folder, name), above | {real})

    if not (paths := list(islice(walk(os.fspath(root), frozenset()), most))):
        raise DataError(f"there are no pictures in {root}")
    return paths


def _parse_list(path: PathLike) -> Iterator[tuple[str, int]]:
    try:
        content = Path(path).read_bytes()  # A name is its bytes, whatever the locale.
    except OSError as error:
        raise DataError(f"the file list {path} cannot be read: {error.strerror}") from error
    for number, line in enumerate(content.removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if line := line.strip():
            try:
                name, label = line.rsplit(maxsplit=1)
                yield os.fsdecode(name), int(label)
            except ValueError:
                shown = line[:200].decode(errors="replace")
                cause = f"line {number} of {path} is not a file name and an integer label, in UTF-8: {shown!r}"
                raise DataError(cause) from None


def from_list(path: PathLike, root: PathLike | None) -> FileDataset:
    """The files in a text file of `name label` lines. Names are relative to `root`, or else to that file."""
    lines = list(_parse_list(path))
    if not lines:
        raise DataError(f"the file list {path} is empty")
    return FileDataset(root or Path(path).parent, [name for name, _ in lines], [label for _, label in lines])
