"""Finds the records of an LMDB file, by walking its tree one level at a time.

py-lmdb cannot do this job: it dies of SIGBUS on a cut file, refuses a path that is already open, and takes too long
over a million records. Here every read is a checked NumPy index, and no lock file is opened.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from headrace.errors import DataError
from headrace.readers.mapped import MappedFiles, MappedRecords, PathLike
from headrace.readers.samples import bounds_of, copy_runs
from headrace.types import Array

_MAGIC = 0xBEEFC0DE
_PAGE_HEADER = {1: 16, 3: 24}  # bytes, by data format: 1 is LMDB 0.9's and 3 is LMDB 1.0's
_NODE_HEADER = 8
_BRANCH_PAGE, _LEAF_PAGE = 1, 2
_VALUE_IS_ELSEWHERE, _VALUE_IS_A_TREE, _HAS_MANY_VALUES = 1, 2, 4
_SORTS_DUPLICATES, _ENCRYPTED = 0x04, 0x2000  # flags of a tree, and of the file
_BOOKKEEPING = b"num-samples", b"num_samples", b"length", b"len", b"keys"  # and any such as __len__ and __keys__
_TREE = np.dtype(
    [("page_size", "<u4"), ("flags", "<u2"), ("depth", "<u2"), ("pages", "<u8", 3), ("entries", "<u8"), ("root", "<i8")]
)
_META = np.dtype(
    [
        ("magic", "<u4"),
        ("format", "<u4"),
        ("map", "<u8", 2),
        ("free", _TREE),
        ("main", _TREE),
        ("last_page", "<u8"),
        ("transaction", "<u8"),
    ]
)


class Table(NamedTuple):
    """Entries in key order: where each key and each value is in the file, and how long."""

    keys: Array
    key_sizes: Array
    offsets: Array
    lengths: Array

    def only(self, chosen: Array) -> "Table":
        return Table(*(column[chosen] for column in self))


class LmdbFile:
    """One of some mapped files. It has the records of its `main` database, and perhaps named `databases` too."""

    def __init__(self, files: MappedFiles, index: int) -> None:
        self.path, self.data = _shown(files.paths[index]), files[index]
        self._halves = self.data[: len(self.data) & -2].view("<u2")
        self.databases: dict[str, np.void] = {}
        self.main = self.table(None)

    def table(self, database: str | None) -> Table:
        """A named database's records, or the main one's. Bookkeeping keys are left out."""
        if database is not None and database not in self.databases:
            raise self.error(f"has no sub-database {database!r}; it has {self.names() or 'none'}")
        try:
            table = self._entries(self._newest_tree() if database is None else self.databases[database])
        except IndexError:
            raise self.error("is cut short or damaged: its tree leads past the end of the file") from None
        wanted = np.ones(len(table.keys), bool)
        for key in _BOOKKEEPING:
            wanted[self.starting(table, key, table.key_sizes == len(key))] = False
        marked = self.starting(table, b"__", table.key_sizes > 4)  # A shorter one is a binary number.
        ends = (table.keys + table.key_sizes)[marked]
        wanted[marked[(self.data[ends - 1] == ord("_")) & (self.data[ends - 2] == ord("_"))]] = False
        return table if wanted.all() else table.only(wanted)

    def names(self) -> str:
        return ", ".join(map(repr, list(self.databases)[:20]))

    def starting(self, table: Table, prefix: bytes, among: Array | bool = True) -> Array:
        """The entries whose keys start so."""
        found = np.flatnonzero((table.key_sizes >= len(prefix)) & among)
        for place, byte in enumerate(prefix):
            found = found[self.data[table.keys[found] + place] == byte]
        return found

    def key_array(self, table: Table, skip: int = 0) -> Array:
        """The keys less their first bytes, as NumPy's strings. Each ends with a mark, as NumPy ignores final zeros."""
        width = int(table.key_sizes.max(initial=skip)) - skip + 1
        keys, starts = np.zeros(len(table.keys) * width, np.uint8), width * np.arange(len(table.keys))
        copy_runs(keys, starts, self.data, table.keys + skip, table.key_sizes - skip)
        keys[starts + table.key_sizes - skip] = 1
        return keys.view(f"S{width}")

    def key(self, table: Table, entry: int) -> str:
        return _text(self.data, table.keys[entry], table.key_sizes[entry])

    def error(self, cause: str) -> DataError:
        return DataError(f"the LMDB database {self.path} {cause}")

    def _half(self, at: Array) -> Array:
        return self._halves[at >> 1].astype(np.int64)

    def _number(self, at: Array, halves: int) -> Array:
        return np.sum([self._half(at + 2 * index) << 16 * index for index in range(halves)], axis=0)

    def _meta(self, at: int) -> np.void:
        return self.data[np.arange(at, at + _META.itemsize)].view(_META)[0]

    def _newest_tree(self) -> np.void:
        for version, header in _PAGE_HEADER.items():
            if bytes(self.data[header : header + 8]) == np.array([_MAGIC, version], "<u4").tobytes():
                break
        else:
            if len(self.data) < 2 * _META.itemsize and self.data[:8].sum() == 0:
                raise self.error("is cut short: it ends in its header")
            raise DataError(f"{self.path} is not an LMDB database (of LMDB 0.9 or 1.0, 64-bit)")
        first = self._meta(header)
        if version > 1 and first["free"]["flags"] & _ENCRYPTED:
            raise self.error("is encrypted")
        self._version, self._header, self._page_size = version, header, int(first["free"]["page_size"])
        second = self._meta(self._page_size + header)
        if self._page_size < 256 or self._page_size.bit_count() != 1 or second["magic"] != _MAGIC:
            raise self.error("is damaged: its header makes no sense")
        return max(first, second, key=lambda meta: meta["transaction"])["main"]

    def _nodes_of(self, pages: Array, kind: int) -> Array:
        starts = pages * self._page_size
        body = starts + self._header
        relative = self._version > 1  # LMDB 1.0 counts from the end of a page's header
        counts = (self._half(body - 4) - (0 if relative else self._header)) >> 1
        # Distinct pages of bounded size keep the walk within the size of the file, whatever it holds.
        sound = (self._number(starts, 3) == pages) & (self._half(body - 6) & 3 == kind) & (counts > 0)
        if not (sound & (counts * _NODE_HEADER < self._page_size)).all() or len(np.unique(pages)) < len(pages):
            raise self.error("is damaged: its tree has a page that makes no sense")
        bounds = bounds_of(counts)
        slots = np.repeat(body - 2 * bounds[:-1], counts) + 2 * np.arange(bounds[-1])
        return np.repeat(body if relative else starts, counts) + self._half(slots)

    def _entries(self, tree: np.void) -> Table:
        if not tree["entries"]:
            return Table(*np.empty((4, 0), np.int64))
        if not 0 < tree["depth"] <= 32 or not 0 <= tree["root"] < 2**47:
            raise self.error("is damaged: its header makes no sense")
        pages = np.array([tree["root"]])
        for _ in range(tree["depth"] - 1):
            pages = self._number(self._nodes_of(pages, _BRANCH_PAGE), 3)
        nodes = self._nodes_of(pages, _LEAF_PAGE)
        flags, key_sizes, keys = self._half(nodes + 4), self._half(nodes + 6), nodes + _NODE_HEADER
        if tree["flags"] & _SORTS_DUPLICATES and (flags & _HAS_MANY_VALUES).any():
            raise self.error("keeps several values under one key (dupsort), and each record needs a key of its own")
        if len(nodes) != tree["entries"] or flags.max() > _VALUE_IS_A_TREE or key_sizes.max() > self._page_size:
            raise self.error(f"has {len(nodes)} keys for {tree['entries']} records: it is damaged")
        offsets = keys + key_sizes + (key_sizes & 1 if self._version > 1 else 0)
        large = np.flatnonzero(flags == _VALUE_IS_ELSEWHERE)
        at = offsets[large]  # not always even
        page = np.sum([self.data[at + index].astype(np.int64) << 8 * index for index in range(5)], axis=0)
        offsets[large] = page * self._page_size + self._header
        table = Table(keys, key_sizes, offsets, self._number(nodes, 2))
        # The file's length alone proves nothing: its last pages may be free ones that were never written.
        if (cut := (offsets < 0) | (offsets + table.lengths > len(self.data))).any():
            raise self.error(f"is cut short at the record {self.key(table, int(cut.argmax()))!r}")
        trees = np.flatnonzero(flags == _VALUE_IS_A_TREE)
        for entry in trees.tolist():
            name = self.key(table, entry).removesuffix("\0")  # LMDB 1.0 keeps C's terminator.
            self.databases[name] = self.data[offsets[entry] + np.arange(_TREE.itemsize)].view(_TREE)[0]
        return table.only(flags != _VALUE_IS_A_TREE) if len(trees) else table


def _text(data: Array, start: int, size: int) -> str:
    return bytes(data[start : start + size]).decode(errors="backslashreplace")


def _shown(file: PathLike) -> Path:
    """A database is known by its folder, if it has one."""
    return Path(file).parent if Path(file).name == "data.mdb" and Path(file).parent.name else Path(file)


def open_files(paths: Sequence[PathLike]) -> tuple[MappedFiles, list[LmdbFile]]:
    """Each path is a database's folder, its `data.mdb`, or a database of one file."""
    names = [Path(path, "data.mdb") if Path(path).is_dir() else Path(path) for path in paths]
    for path, name in zip(paths, names):
        if not name.exists():
            raise DataError(f"there is no LMDB database at {path}: {name} does not exist")
    files = MappedFiles(names, "LMDB database")
    with files.skimming():
        return files, [LmdbFile(files, index) for index in range(len(files))]


class LmdbRecords(MappedRecords):
    """A table of each of some LMDB files, end to end."""

    def __init__(self, files: MappedFiles, tables: Sequence[Table]) -> None:
        for index, table in enumerate(tables):
            if not len(table.keys):
                raise files.error(index, "is empty: it has no records")
        super().__init__(files, [(table.offsets, table.lengths) for table in tables])
        self._keys = np.concatenate([table.keys + start for table, start in zip(tables, files.starts)])
        self._key_sizes = np.concatenate([table.key_sizes.astype(np.uint16) for table in tables])

    @classmethod
    def of(cls, paths: Sequence[PathLike]) -> "LmdbRecords":
        """The records of each path's main database."""
        files, opened = open_files(paths)
        for file in opened:
            if file.databases:
                raise file.error(f"has the sub-databases {file.names()}; read one with fn.readers.lmdb(database=...)")
        return cls(files, [file.main for file in opened])

    def __getitem__(self, record: int) -> Array:
        return self.files.data[self.offsets[record] :][: self.lengths[record]]

    def key(self, record: int) -> str:
        return _text(self.files.data, self._keys[record], int(self._key_sizes[record]))

    def describe(self, record: int) -> str:
        return f"the record {self.key(record)!r} of {_shown(self.files.paths[self.place(record)[0]])}"

    def spread(self, count: int) -> Array:
        """Up to so many records, from the first to the last."""
        return np.unique(np.linspace(0, len(self) - 1, count).astype(np.int64))
