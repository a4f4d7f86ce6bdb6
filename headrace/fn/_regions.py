"""The regions of `multi_paste`. Arrays here have a row for each region of each output sample in turn."""

from collections.abc import Callable, Sequence

import numpy as np

from headrace.errors import ArgumentError, SampleError, require
from headrace.fn._declaration import Common
from headrace.fn._joining import joined
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.values import Value
from headrace.pipeline.window import Window
from headrace.types import Array

Integers = int | Sequence[int]


class RegionArguments(Common, total=False):
    """Each of these has a (y, x) for each region, in pixels, or with `_rel` in shares of the input or the output.

    A region starts at `in_anchors` (0) and has `shapes` (the rest of the input). It goes to `out_anchors` (0).
    """

    in_anchors: PerSample[Integers]
    in_anchors_rel: PerSample[Floats]
    shapes: PerSample[Integers]
    shapes_rel: PerSample[Floats]
    out_anchors: PerSample[Integers]
    out_anchors_rel: PerSample[Floats]


def _require_each(valid: Array, counts: Array, cause: Callable[[int], str]) -> None:
    """`require`, where each sample has so many rows."""
    if not valid.all():
        at = int(np.argwhere(~valid)[0, 0])
        raise SampleError(int(np.searchsorted(counts.cumsum(), at, "right")), cause(at), ArgumentError)


def sample_numbers(call: Call, name: str) -> tuple[Array, Array]:
    """An argument that names samples of the batch, as `Call.lists` gives it."""
    numbers, counts = call.lists(name)
    valid = (numbers >= 0) & (numbers < call.size) & (numbers % 1 == 0)
    _require_each(valid, counts, lambda at: f"{name} has {numbers[at]:g}, and the batch has {call.size} samples")
    return numbers.astype(np.int64), counts


def canvas_shapes(call: Call, pieces: Sequence[Value], sources: Array, counts: Array) -> Array:
    """A row for each sample. It takes its frames and channels from the shapes of its regions' `sources`."""
    canvases, owners = pieces[0].shapes.copy(), np.arange(call.size).repeat(counts)
    canvases[owners] = sources
    if call.given("output_size"):
        sizes = call.vectors("output_size", lengths=(2,))
        require(sizes >= 0, lambda i: f"output_size={sizes[i].tolist()} is negative")
        check_size(sizes)
        canvases[:, -3:-1] = sizes
    else:
        for piece in pieces:
            require(piece.shapes == pieces[0].shapes[0], lambda _: "the images differ in shape, so give an output_size")
    check_size(canvases)
    _require_each(
        np.delete(sources == canvases[owners], [-3, -2], axis=1),
        counts,
        lambda at: f"an input of shape {tuple(sources[at].tolist())} has other frames or channels than the rest",
    )
    return canvases


def _pairs(call: Call, name: str, counts: Array, extents: Array, default: Array, to_whole: np.ufunc) -> Array:
    """In pixels, from either form of an argument."""
    given = next(filter(call.given, (name, f"{name}_rel")), None)
    if given is None:
        return default
    numbers, lengths = call.lists(given)
    require(lengths == 2 * counts, lambda i: f"{given} has {lengths[i]} values, and needs {counts[i]} pairs")
    pairs = numbers.reshape(-1, 2)
    if given != name:
        pairs = to_whole(pairs.astype(np.float32) * extents.astype(np.float32))
    _require_each((pairs >= 0) & (pairs < 2**31), counts, lambda at: f"{given} gives the pixels {pairs[at].tolist()}")
    return pairs.astype(np.int64)


def regions_of(call: Call, counts: Array, sources: Array, canvases: Array) -> tuple[Array, Array, Array]:
    """Each one's corner in its source, its size, and its corner on its canvas, given the (H, W) of those two."""
    start = _pairs(call, "in_anchors", counts, sources, np.zeros_like(sources), np.floor)
    sizes = _pairs(call, "shapes", counts, sources, np.maximum(sources - start, 0), np.ceil)
    corners = _pairs(call, "out_anchors", counts, canvases, np.zeros_like(sources), np.floor)

    def check(anchors: Array, extents: Array, what: str) -> None:
        def cause(at: int) -> str:
            size, anchor, whole = (tuple(rows[at].tolist()) for rows in (sizes, anchors, extents))
            return f"the region of size {size} at {anchor} is out of the bounds of an {what} of size {whole}"

        _require_each(anchors + sizes <= extents, counts, cause)

    check(start, sources, "input")
    check(corners, canvases, "output")
    return start, sizes, corners


def as_column(call: Call, pieces: Sequence[Value], start: Array, sizes: Array) -> tuple[Value, Array]:
    """One region of each input, one below another, since a routine reads one batch. Also, their corners there."""
    start, sizes = (rows.reshape(call.size, len(pieces), 2).copy() for rows in (start, sizes))
    sizes[:, :, 1] = sizes[:, :, 1].max(axis=1, keepdims=True)
    axes = [pieces[0].rank - 3, pieces[0].rank - 2]
    strips = [
        primitives.view(piece, Window.box(piece.shapes).along(axes, start[:, place], 1, sizes[:, place]))
        for place, piece in enumerate(pieces)
    ]
    corners = (sizes.cumsum(axis=1) - sizes) * [1, 0]
    return joined(call, strips, axes[0], pieces[0].layout), corners.reshape(-1, 2)
