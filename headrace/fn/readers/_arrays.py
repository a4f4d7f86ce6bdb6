"""The reader of NumPy's files."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Unpack

from headrace.errors import ArgumentError, DataError
from headrace.fn._borders import cut
from headrace.fn._declaration import Definition, operator
from headrace.fn._windows import slice_axes, slice_window
from headrace.fn.readers._folders import files_definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.buffers import HostPool
from headrace.pipeline.call import Call
from headrace.pipeline.primitives import view
from headrace.pipeline.values import Value
from headrace.pipeline.window import Window
from headrace.readers.listing import find_files, names_in
from headrace.readers.npy import NumpyDataset

__all__ = ["numpy"]
Integers = int | Sequence[int]


def _open(root: Path | None, file_list: Path | None, files: Path | Sequence[Path] | None, glob: str) -> NumpyDataset:
    if file_list is not None:
        root = root or os.path.dirname(file_list)
        names, cause = names_in(file_list, root), f"the file list {file_list} is empty"
    elif files is not None:
        names, cause = listed(files), "files is an empty list"
    else:
        names, cause = find_files(root or ".", [glob]), f"no files match {glob} in {root}"
    if not names:
        raise DataError(cause)
    return NumpyDataset(root or ".", names, HostPool().allocate)


@operator()
def numpy(
    *,
    file_root: Path | None = None,
    file_filter: str = "*.npy",
    file_list: Path | None = None,
    files: Path | Sequence[Path] | None = None,
    roi_axes: Integers = (),
    roi_start: PerSample[Integers] | None = None,
    rel_roi_start: PerSample[Floats] | None = None,
    roi_end: PerSample[Integers] | None = None,
    rel_roi_end: PerSample[Floats] | None = None,
    roi_shape: PerSample[Integers] | None = None,
    rel_roi_shape: PerSample[Floats] | None = None,
    out_of_bounds_policy: Literal["error", "pad", "trim_to_shape"] = "error",
    fill_value: float = 0.0,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read .npy files: those under `file_root`, those in `file_list` (a name on each line), or `files`.

    The `roi_*` arguments keep a region along `roi_axes`, by default all, as in `slice`. Pickles are never loaded.

    >>> rows = fn.readers.numpy(file_root=folder, roi_axes=0, roi_start=1, roi_shape=2)
    """
    if files is not None and file_list is not None:
        raise ArgumentError("files and file_list cannot both be given")
    if file_root is None and file_list is None and files is None:
        raise ArgumentError("give one of file_root, file_list and files")
    starts = {"roi_start": roi_start, "rel_roi_start": rel_roi_start}
    ends = {"roi_end": roi_end, "rel_roi_end": rel_roi_end, "roi_shape": roi_shape, "rel_roi_shape": rel_roi_shape}
    for group in (starts, ends):
        if len(names := [name for name, value in group.items() if value is not None]) > 1:
            raise ArgumentError(f"{names[0]} and {names[1]} cannot both be given")
    region = {name.replace("roi_", ""): value for name, value in (starts | ends).items() if value is not None}
    whole = files_definition(lambda: _open(file_root, file_list, files, file_filter), arguments, None)

    def plan(call: Call) -> list[Value]:
        data, *others = whole.plan(call)
        if data.layout:
            data = view(data, Window.box(data.shapes).transposed(range(data.rank)[::-1]))
            data.layout = ""
        if region:
            as_slice = copy.copy(call)
            as_slice.operator = replace(call.operator, arguments=region | {"axes": roi_axes, "fill_values": fill_value})
            axes = slice_axes(as_slice, data)
            data = cut(as_slice, data, slice_window(as_slice, data, axes=axes), out_of_bounds_policy, axes[0].tolist())
        return [data, *others]

    return replace(whole, plan=plan)
