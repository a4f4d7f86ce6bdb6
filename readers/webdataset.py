"""WebDataset: tar archives in which the files of one sample have the same name, up to its first dot."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from headrace.errors import DataError, require
from headrace.readers import archives, tar, tar_index
from headrace.readers.mapped import MappedFiles, MappedRecords, PathLike, typed
from headrace.readers.samples import Samples
from headrace.types import Array


@dataclass(frozen=True)
class Components:
    """Each output is the first of a sample's files that has one of its `extensions`, which semicolons separate."""

    extensions: Sequence[str]
    dtypes: Sequence[np.dtype[Any]]
    case_sensitive: bool
    if_missing: str  # "empty", "skip" or "error"


class _Shard(NamedTuple):
    """`offsets` and `lengths` have a column for each output. `keys` are places in `text`, for `tar.name_at`."""

    offsets: Array
    lengths: Array
    keys: Array
    text: Array
    example: str


def _choose(members: Array, components: Components) -> tuple[Array, Array]:
    """Each sample's first member, and its member for each output, or -1."""
    starts = np.diff(members[:, tar.SAMPLE], prepend=~members[:1, tar.SAMPLE]) != 0
    firsts, samples = np.flatnonzero(starts), np.cumsum(starts) - 1
    chosen = np.full((len(firsts), len(components.extensions)), -1)
    for output, extensions in enumerate(components.extensions):
        wanted = np.array([tar.hashes_of(extension) for extension in extensions.split(";")])
        for column in (tar.FOLDED_EXTENSION, tar.EXTENSION)[components.case_sensitive :]:  # An exact match wins.
            matches = np.flatnonzero((members[:, column, None] == wanted[:, column]).any(axis=1))
            matches = matches[np.diff(samples[matches], prepend=-1) != 0]
            chosen[samples[matches], output] = matches
    return _reunite(firsts, chosen, members[firsts, tar.KEY]) if (chosen < 0).any() else (firsts, chosen)


def _reunite(firsts: Array, chosen: Array, keys: Array) -> tuple[Array, Array]:
    """Join the pieces of samples whose files lie apart, as `tar` leaves them unless it is told to sort.

    Pieces that have the same output are samples of their own, which happen to share a name.
    """
    _, leaders, groups = np.unique(keys, return_index=True, return_inverse=True)
    piece, output = np.nonzero(chosen >= 0)
    outputs = chosen.shape[1]
    clashes = np.bincount(groups[piece] * outputs + output, minlength=len(leaders) * outputs).reshape(-1, outputs) > 1
    own = np.arange(len(keys))
    homes = np.where(clashes[groups].any(axis=1), own, leaders[groups])
    chosen[homes[piece], output] = chosen[piece, output]
    return firsts[homes == own], chosen[homes == own]


def _open(files: MappedFiles, file: int, index: PathLike | None, components: Components) -> _Shard:
    members, text = tar.scanned(files, file) if index is None else tar_index.indexed(files, file, index)
    if not len(members):
        raise files.error(file, "is empty: it has no files with extensions")
    firsts, chosen = _choose(members, components)
    present = chosen >= 0
    if components.if_missing == "error" and not present.all():
        sample, output = np.argwhere(~present)[0]
        name = tar.name_of(text, members[firsts[sample]]) or int(sample)
        raise files.error(file, f"has no {components.extensions[output]!r} file for the sample of {name!r}")
    if components.if_missing == "skip":
        whole = present.all(axis=1)
        firsts, chosen, present = firsts[whole], chosen[whole], present[whole]
    offsets, lengths = (members[chosen, column] * present for column in (tar.OFFSET, tar.SIZE))
    keys = members[firsts, tar.FOLDER : tar.DOT + 1]
    return _Shard(offsets, lengths, keys, text, tar.name_of(text, members[0]) if not present.any() else "")


class WebDataset(MappedRecords):
    def __init__(self, paths: Sequence[PathLike], indexes: Sequence[PathLike], components: Components) -> None:
        files = MappedFiles(paths, "tar file")
        shards = archives.each_file(files, lambda at: _open(files, at, indexes[at] if indexes else None, components))
        super().__init__(files, [(shard.offsets, shard.lengths) for shard in shards])
        if all(shard.example for shard in shards):
            wanted = f"ext={list(components.extensions)}"
            raise files.error(0, f"has no sample with {wanted}; its first file is {shards[0].example!r}")
        self._keys = [(shard.text, shard.keys) for shard in shards]
        self._components, self._are_indexed = components, bool(indexes)

    def key(self, record: int) -> str:
        file, number = self.place(record)
        text, keys = self._keys[file]
        return tar.name_at(text, *keys[number].tolist()) or str(record)

    def describe(self, record: int) -> str:
        return f"the record {self.key(record)!r} of {self.files.paths[self.place(record)[0]]}"

    def read(self, records: Array) -> list[Samples]:
        offsets, lengths = self.offsets[records], self.lengths[records]
        if self._are_indexed:
            require(tar.follow_headers(self.files.data, offsets, lengths), lambda _: archives.MISMATCH, DataError)
        return list(
            map(self._output, self._components.extensions, self._components.dtypes, offsets.T.copy(), lengths.T.copy())
        )

    def _output(self, extension: str, dtype: np.dtype[Any], offsets: Array, lengths: Array) -> Samples:
        if dtype == np.uint8:
            return self.files.samples(offsets, lengths)
        require(
            lengths % dtype.itemsize == 0,
            lambda i: f"the {extension!r} file has {lengths[i]} bytes, which are no whole number of {dtype} values",
            DataError,
        )
        return typed(self.files.data, offsets, lengths[:, None] // dtype.itemsize, dtype)
