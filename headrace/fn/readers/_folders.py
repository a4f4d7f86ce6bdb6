"""The reader of one file for each sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Unpack, cast

import numpy as np

from headrace.errors import ArgumentError, DataError
from headrace.fn._declaration import Definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader, reader_definition
from headrace.pipeline.buffers import HostPool
from headrace.pipeline.call import Call
from headrace.pipeline.values import Batch
from headrace.readers import listing
from headrace.readers.files import FileDataset
from headrace.readers.listing import Listing

__all__ = ["file"]


@reader
def file(
    *,
    file_root: Path | None = None,
    file_list: Path | None = None,
    files: Path | Sequence[Path] | None = None,
    labels: Any = None,
    file_filters: str | Sequence[str] = listing.FILE_FILTERS,
    dir_filters: str | Sequence[str] = "*",
    case_sensitive_filter: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read the bytes of files, and their labels.

    The files are those at any depth in the class folders of `file_root`; or in `file_list`, a UTF-8 text file of
    `name label` lines; or `files`, whose `labels` default to 0, 1, 2 and so on. Names are relative to `file_root` if it
    is given. A label is a number or an array: int32, or float32 if any is a float, or of 64 bits if any needs them.

    >>> jpegs, labels = fn.readers.file(file_root=folder)
    """
    if files is not None and file_list is not None:
        raise ArgumentError("files and file_list cannot both be given")
    if labels is not None and files is None:
        raise ArgumentError("labels can only be given with files")
    if file_root is None and file_list is None and files is None:
        raise ArgumentError("give one of file_root, file_list and files")

    def find() -> Listing:
        if file_list is not None:
            return listing.from_list(file_list, file_root)
        if files is None:
            filters = listed(file_filters), listed(dir_filters)
            return listing.from_folders(file_root or ".", *filters, case_sensitive_filter)
        if not (names := listed(files)):
            raise DataError("files is an empty list")
        return Listing(file_root or ".", names, np.arange(len(names)) if labels is None else _one_for_each(labels))

    def open_dataset() -> FileDataset:
        found = find()
        return FileDataset(found.root, found.names, found.labels, HostPool().allocate)

    return files_definition(open_dataset, arguments, 2)


def files_definition(open_dataset: Callable[[], FileDataset], arguments: Any, count: int | None) -> Definition:
    """Like `reader_definition`, for a data set whose first output is the bytes of its files."""
    definition = reader_definition(open_dataset, arguments, count)

    def plan(call: Call) -> Any:
        cast(FileDataset, call.selection.records[call.operator][0]).share = call.share
        outputs = definition.plan(call)
        if isinstance(first := outputs[0], Batch):  # The user can have what was read for this batch alone.
            first.exclusive = first.data.flags.writeable
        return outputs

    return replace(definition, plan=plan)


def _one_for_each(labels: Any) -> Any:
    return labels if isinstance(labels, Sequence) else np.atleast_1d(np.asarray(labels))
