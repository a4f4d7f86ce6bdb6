"""Where seek indexes are kept: append-only files in the user's cache folder, which every process maps.

A segment is two files. `NAME.entries` holds entries end to end, and `NAME.keys` a key and an offset for each. Nothing
here is trusted: an entry counts only once `jpeg_index` has checked it against the picture's bytes, so whatever is
stale, torn or damaged is merely a miss. No error from the disk reaches the caller.
"""

import contextlib
import mmap
import os
import shutil
import threading
import time
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from headrace.errors import ArgumentError
from headrace.readers.jpeg_index import VERSION
from headrace.readers.samples import bounds_of
from headrace.types import Array

DEFAULT_LIMIT = 8.0  # GiB
SEGMENTS = 16
SEGMENT_KEYS = 2**18
IDLE = 24 * 3600.0  # seconds unused, after which a segment may make room for new entries
_REFRESH, _TOUCH, _PAUSE = 1.0, 600.0, 60.0  # seconds
_FOLDER = "jpeg-index-"
_NO_KEYS = np.empty(0, np.int64)


@dataclass(frozen=True)
class _Segment:
    """A snapshot. `keys` are sorted, and of equal ones the newest is last. A place's lowest bit marks damage."""

    path: Path
    file: "_Descriptor | None" = None
    mapped: Array = field(default_factory=lambda: np.empty(0, np.uint8))
    keys: Array = field(default_factory=lambda: _NO_KEYS)
    places: Array = field(default_factory=lambda: _NO_KEYS)

    @property
    def entries_path(self) -> Path:
        return self.path.with_suffix(".entries")

    def updated(self, size: int) -> "_Segment":
        """With what was appended since, given the size of the file of keys."""
        count = min(size // 16, 2 * SEGMENT_KEYS)
        if count <= len(self.keys):
            return self if count == len(self.keys) else _Segment(self.path).updated(size)
        pairs = np.fromfile(self.path, np.int64, 2 * (count - len(self.keys)), offset=16 * len(self.keys))
        keys, places = pairs[: len(pairs) & -2].reshape(-1, 2).T
        order = np.argsort(keys, kind="stable")
        before = np.searchsorted(self.keys, keys[order], side="right")
        file = _Descriptor(self.entries_path)
        mapped = np.frombuffer(mmap.mmap(file.number, 0, access=mmap.ACCESS_READ), np.uint8)
        keys, places = np.insert(self.keys, before, keys[order]), np.insert(self.places, before, places[order])
        return replace(self, file=file, mapped=mapped, keys=keys, places=places)


class _Descriptor:
    """An open file that closes when the last batch that may read it is gone."""

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number)


@dataclass(frozen=True)
class Found:
    """For each key: whether the cache has it, whether as damaged, and a row of `sources` for `Entries.fetch`."""

    present: Array
    damaged: Array
    sources: Array
    segments: Sequence[_Segment]  # keeps the addresses valid


class Hashes:
    """A set of fixed size, which remembers nearly all of two million. Threads that race only make it forget one."""

    def __init__(self) -> None:
        self._rows = np.zeros((2**20, 4), np.uint32)

    def has(self, hashes: Array) -> Array:
        return (self._rows[hashes & len(self._rows) - 1] == (hashes[:, None] >> 32 | 1).astype(np.uint32)).any(axis=1)

    def add(self, hashes: Array) -> None:
        rows = hashes & len(self._rows) - 1
        self._rows[rows, np.count_nonzero(self._rows[rows], axis=1) % 4] = hashes >> 32 | 1


class IndexCache:
    def __init__(self, root: Path, limit: int) -> None:
        self.root, self.folder, self.limit = root, root / f"{_FOLDER}{VERSION}", limit
        # Why the last `add` stored nothing.
        self.problem = "" if limit else "there is no home folder, or HEADRACE_CACHE_LIMIT is 0"
        self.suspects: set[int] = set()  # the keys of damaged files that could not be stored
        self.sound = Hashes()  # of the files that this process has walked, and found no damage in
        self._segments: list[_Segment] = []
        self._lock = threading.RLock()
        self._refreshed = self._failed = -np.inf
        self._touched: dict[Path, float] = {}
        self._seen = np.zeros(2**21, np.uint32)

    @property
    def accepts(self) -> bool:
        """Whether new entries are worth making."""
        return self.limit > 0 and time.monotonic() > self._failed + _PAUSE

    def seen_before(self, keys: Array, visits: Array) -> Array:
        """Which files this process met on another visit, as far as a small table remembers. Notes this visit."""
        slots, marks = keys & len(self._seen) - 1, (keys >> 32 & 0xFFFF | 1) << 16 | visits & 0xFFFF
        earlier, self._seen[slots] = self._seen[slots], marks
        return (earlier >> 16 == marks >> 16) & (earlier != marks)

    def find(self, keys: Array) -> Found:
        with self._lock:
            if time.monotonic() > self._refreshed + _REFRESH:
                self._refresh()
            sources = np.full((len(keys), 4), -1)
            for segment in self._segments:
                at = np.searchsorted(segment.keys, keys, side="right") - 1
                if segment.file and (hits := segment.keys[at] == keys).any():
                    sources[hits, :3] = segment.file.number, segment.mapped.ctypes.data, len(segment.mapped)
                    sources[hits, 3] = segment.places[at[hits]]
                    self._touch(segment)
            present, damaged = sources[:, 0] >= 0, sources[:, 3] & 1 == 1
            sources[:, 3] &= -8
            return Found(present, present & damaged, sources, self._segments)

    def _touch(self, segment: _Segment) -> None:
        if time.monotonic() > self._touched.get(segment.path, -np.inf) + _TOUCH:
            self._touched[segment.path] = time.monotonic()
            with contextlib.suppress(OSError):
                os.utime(segment.path)

    def _refresh(self) -> None:
        known, self._segments = {segment.path: segment for segment in self._segments}, []
        newest = max(known, default=None)
        with contextlib.suppress(OSError):
            names = sorted(name for name in os.listdir(self.folder) if name.endswith(".keys")) if self.limit else []
            for path in (self.folder / name for name in names[-2 * SEGMENTS :]):
                with contextlib.suppress(OSError, ValueError):  # An empty file cannot be mapped.
                    segment = known.get(path, _Segment(path))
                    settled = path in known and path != newest
                    self._segments.append(segment if settled else segment.updated(path.stat().st_size))
        self._refreshed = time.monotonic()

    def add(self, keys: Array, entries: Sequence[Array], damaged: Array, missed: Array, patience: float = 0.5) -> None:
        """Store entries. `missed` are the rows of `sources` that were found for them, and proved no good."""
        import filelock  # It is slow to import, and most jobs store nothing.

        if not self.limit:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with self._lock, filelock.FileLock(self.folder / "lock", patience).acquire(poll_interval=0.005):
                self._refresh()
                found = self.find(keys)
                # Another batch or process may have stored some of them meanwhile.
                wanted = np.flatnonzero(~found.present | (found.sources[:, 3] == missed[:, 3]))
                wanted = wanted[np.unique(keys[wanted], return_index=True)[1]]
                if len(wanted):
                    self._append(keys[wanted], [entries[index] for index in wanted.tolist()], damaged[wanted])
                    self._refresh()
                self.problem = ""
        except (OSError, NotImplementedError) as error:  # Some file systems have no locks.
            self.problem = str(error)
            self.suspects.update(keys[damaged].tolist())
            if not isinstance(error, filelock.Timeout):
                self._failed = time.monotonic()

    def _append(self, keys: Array, entries: list[Array], damaged: Array) -> None:
        bounds = 8 * bounds_of(np.array([len(entry) for entry in entries]))
        segment = self._segments[-1] if self._segments else None
        if segment and (len(segment.mapped) >= self.limit // SEGMENTS or len(segment.keys) >= SEGMENT_KEYS):
            segment = None
        self._make_room(int(bounds[-1]) + 16 * len(keys), segment)
        segment = segment or _Segment(self.folder / f"{time.time_ns():016x}.keys")
        start = _append_aligned(segment.entries_path, np.concatenate(entries), 8)
        _append_aligned(segment.path, np.column_stack([keys, start + bounds[:-1] + damaged]), 16)

    def _make_room(self, size: int, current: _Segment | None) -> None:
        """Segments in use are never evicted: a data set larger than the limit would be indexed again every epoch."""
        files = {path: path.stat() for path in self.folder.iterdir() if path.suffix in (".keys", ".entries")}
        used = {path.stem: status.st_mtime for path, status in sorted(files.items(), key=lambda item: item[1].st_mtime)}
        idle = [name for name in sorted(used, key=used.__getitem__) if used[name] < time.time() - IDLE]
        while sum(status.st_size for status in files.values()) + size > self.limit or (
            not current and len(used) >= SEGMENTS
        ):
            if not idle:
                raise OSError(f"the cache is at its limit of {self.limit / 2**30:g} GiB (HEADRACE_CACHE_LIMIT)")
            del used[name := idle.pop(0)]
            for path in [path for path in files if path.stem == name]:
                path.unlink()
                del files[path]

    def usage(self) -> tuple[int, int]:
        """The entries, and the bytes on disk."""
        sizes = {path: path.stat().st_size for path in self.root.glob(f"{_FOLDER}*/*")}
        keys = sum(size // 16 for path, size in sizes.items() if path.suffix == ".keys" and path.parent == self.folder)
        return keys, sum(sizes.values())

    def clear(self) -> None:
        """Remove the indexes of every format version. Running jobs keep what they have mapped."""
        for folder in self.root.glob(f"{_FOLDER}*"):
            shutil.rmtree(folder)


def _append_aligned(path: Path, words: Array, alignment: int) -> int:
    """Returns where the words start. A writer that died may have left part of a word before that."""
    with path.open("ab") as file:
        padding = -file.tell() % alignment
        start = file.tell() + padding
        file.write(bytes(padding) + words.tobytes())
    return start


def current() -> IndexCache:
    """The cache that the environment names."""
    return _open(
        *(os.environ.get(name) for name in ("HEADRACE_CACHE", "XDG_CACHE_HOME", "HEADRACE_CACHE_LIMIT")), os.getpid()
    )


@lru_cache(maxsize=1)
def _open(folder: str | None, home: str | None, limit: str | None, _process: int) -> IndexCache:
    """A forked process gets its own, since a thread of its parent may have held the lock."""
    try:
        size = int(float(limit or DEFAULT_LIMIT) * 2**30)
    except (ValueError, OverflowError):
        size = -1
    if size < 0:
        raise ArgumentError(f"HEADRACE_CACHE_LIMIT={limit!r} must be a number of GiB, or 0 for no cache")
    root = os.path.expanduser(folder or os.path.join(home or "~/.cache", "headrace"))
    return IndexCache(Path(os.path.abspath(root)), 0 if root.startswith("~") else size)  # A user may have no home.
