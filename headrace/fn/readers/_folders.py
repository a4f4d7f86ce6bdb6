"""The reader of one file for each sample."""

from collections.abc import Sequence
from typing import Unpack

from headrace.errors import ArgumentError, DataError
from headrace.fn._declaration import Definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader, reader_definition
from headrace.readers import files as file_sets
from headrace.readers.samples import Dataset

__all__ = ["file"]


@reader
def file(
    *,
    file_root: Path | None = None,
    file_list: Path | None = None,
    files: Path | Sequence[Path] | None = None,
    labels: int | Sequence[int] | None = None,
    file_filters: str | Sequence[str] = file_sets.FILE_FILTERS,
    dir_filters: str | Sequence[str] = "*",
    case_sensitive_filter: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read the bytes of files, and int32 labels.

    The files are those in the class folders of `file_root`; or in `file_list`, a UTF-8 text file of `name label`
    lines; or `files`, whose `labels` default to 0, 1, 2 and so on. Names are relative to `file_root` if it is given.

    >>> jpegs, labels = fn.readers.file(file_root=folder)
    """
    if files is not None and file_list is not None:
        raise ArgumentError("files and file_list cannot both be given")
    if labels is not None and files is None:
        raise ArgumentError("labels can only be given with files")
    if file_root is None and file_list is None and files is None:
        raise ArgumentError("give one of file_root, file_list and files")

    def open_dataset() -> Dataset:
        if file_list is not None:
            return file_sets.from_list(file_list, file_root)
        if files is None:
            filters = listed(file_filters), listed(dir_filters)
            return file_sets.from_folders(file_root or ".", *filters, case_sensitive_filter)
        if not (names := listed(files)):
            raise DataError("files is an empty list")
        return file_sets.FileDataset(file_root or ".", names, range(len(names)) if labels is None else listed(labels))

    return reader_definition(open_dataset, arguments, 2)
