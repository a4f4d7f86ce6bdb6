"""The connected objects of label masks.

A mask is cut into runs of one label along its last axis, and SciPy labels the graph of runs that touch. That takes one
pass over the pixels for all classes, where labelling the image itself takes several for each.
"""

from typing import NamedTuple

import numpy as np

from headrace.compiling import compiled, read_only
from headrace.pipeline.window import dense_strides
from headrace.readers.samples import Samples
from headrace.types import Array


class Objects(NamedTuple):
    """Each has a sample, a label, and a box from `start` up to `end`."""

    sample: Array
    label: Array
    start: Array
    end: Array


_SAMPLE, _ROW, _FIRST, _END = range(4)  # columns of a run


@compiled
def _find_runs(data: Array, offsets: Array, shapes: Array, backgrounds: Array, runs: Array, labels: Array) -> int:
    """Returns how many there are, but for the background's. They are kept as long as there is room."""
    count = 0
    for sample in range(len(offsets)):
        width = shapes[sample, 1]
        for row in range(shapes[sample, 0]):
            line, first = data[offsets[sample] + row * width :][:width], 0
            while first < width:
                label, end = line[first], first + 1
                for leap in (64, 8):
                    while end + leap <= width:
                        ahead, others = line[end:], 0
                        for index in range(leap):
                            others |= ahead[index] ^ label
                        if others:
                            break
                        end += leap
                while end < width and line[end] == label:
                    end += 1
                if label != backgrounds[sample]:
                    if count < len(runs):
                        runs[count, _SAMPLE], runs[count, _ROW], labels[count] = sample, row, label
                        runs[count, _FIRST], runs[count, _END] = first, end
                    count += 1
                first = end
    return count


@compiled
def _join(runs: Array, labels: Array, strides: Array, extents: Array, pairs: Array) -> int:
    """List the runs that share a label and a face across one axis, whose rows are `strides` apart."""
    count = earlier = 0
    for run in range(len(runs)):
        sample, row = runs[run, _SAMPLE], runs[run, _ROW]
        if row // strides[sample] % extents[sample] == 0:
            continue
        before = row - strides[sample]
        while (runs[earlier, _SAMPLE], runs[earlier, _ROW], runs[earlier, _END]) <= (sample, before, runs[run, _FIRST]):
            earlier += 1
        other = earlier
        while runs[other, _ROW] == before and runs[other, _FIRST] < runs[run, _END]:
            if labels[other] == labels[run]:
                pairs[count, 0], pairs[count, 1] = other, run
                count += 1
            other += 1
    return count


@compiled
def _enclose(runs: Array, owners: Array, shapes: Array, members: Array, start: Array, end: Array) -> None:
    for run in range(len(runs)):
        owner, rest, low, high = owners[run], runs[run, _ROW], runs[run, _FIRST], runs[run, _END]
        members[owner] = run
        for axis in range(shapes.shape[1] - 1, -1, -1):
            start[owner, axis], end[owner, axis] = min(start[owner, axis], low), max(end[owner, axis], high)
            if axis:
                rest, low = divmod(rest, shapes[runs[run, _SAMPLE], axis - 1])
                high = low + 1


def find_objects(masks: Samples, backgrounds: Array) -> Objects:
    """Those that touch only at a corner are separate."""
    from scipy.sparse import coo_array, csgraph  # It takes a while to import.

    shapes, rank = np.ascontiguousarray(masks.shapes), masks.shapes.shape[1]
    flat = np.column_stack([shapes[:, :-1].prod(axis=1), shapes[:, -1]])
    count, runs = 8 * int(flat[:, 0].sum()) + 1, np.empty((0, 4), np.int64)
    while count > len(runs):
        runs, labels = np.empty((count, 4), np.int64), np.empty(count, np.int64)
        count = _find_runs(read_only(masks.data), masks.offsets, flat, backgrounds, runs, labels)
    runs, pairs = runs[:count], [np.empty((0, 2), np.int32)]
    for strides, extents in zip(dense_strides(shapes[:, :-1]).T, shapes.T):
        found = np.empty((2 * count, 2), np.int32)
        pairs.append(found[: _join(runs, labels, strides.copy(), extents.copy(), found)])
    joined = np.concatenate(pairs)
    total, owners = csgraph.connected_components(coo_array((np.ones(len(joined)), joined.T), (count, count)), False)
    members, start, end = np.empty(total, np.int64), np.full((total, rank), 2**31), np.zeros((total, rank), np.int64)
    _enclose(runs, owners, shapes, members, start, end)
    return Objects(runs[members, _SAMPLE], labels[members], start, end)
