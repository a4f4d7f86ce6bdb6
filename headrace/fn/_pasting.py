"""Operators that put samples on a larger canvas."""

from collections.abc import Sequence
from numbers import Number
from typing import Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._constants import truncated
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._joining import check_alike, check_inputs
from headrace.fn._regions import Integers, RegionArguments, as_column, canvas_shapes, regions_of, sample_numbers
from headrace.fn._windows import as_image, axes_of, by_channels, chosen_axes, or_all, possible_axes
from headrace.kernels import pasting
from headrace.pipeline import primitives, small
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Parameter, Swept, Value
from headrace.pipeline.window import Window, dense_strides
from headrace.readers.samples import bounds_of
from headrace.types import DALIDataType

__all__ = ["multi_paste", "pad", "paste"]


@operator()
def pad(
    data: DataNode,
    /,
    *,
    axes: PerSample[Integers] | None = None,
    axis_names: str | None = None,
    shape: PerSample[Integers] | None = None,
    align: PerSample[Integers] | None = None,
    fill_value: PerSample[float | Number] = 0.0,
    **common: Unpack[Common],
) -> Planner:
    """Add `fill_value` at the end of the `axes` or `axis_names` (all), up to the batch's largest extent.

    A positive extent in `shape` is the least that each sample gets, in place of that. The result is then rounded up
    to a multiple of `align`. Floats can be filled with an infinity or NaN.

    >>> uniform = fn.pad(images, axis_names="HW", align=32)
    """
    if axes is not None and axis_names is not None:
        raise ArgumentError("axes and axis_names cannot both be given")

    def plan(call: Call, data: Value) -> Value:
        rows = or_all(chosen_axes(call, data), data)
        chosen, lengths, shapes = (np.arange(call.size)[:, None], rows), (1, rows.shape[1]), data.shapes.copy()
        least = call.vectors("shape", -1, lengths)
        if (least <= 0).any():
            call.whole_batch()
        sizes = np.where(least > 0, np.maximum(least, shapes[chosen]), shapes.max(axis=0)[rows])
        if align is not None:
            units = call.vectors("align", lengths=lengths)
            require(units >= 1, lambda i: f"align={units[i].tolist()} must be positive")
            sizes = np.ceil(sizes / units) * units
        check_size(sizes)
        shapes[chosen] = sizes
        fill = truncated(call.vectors("fill_value", lengths=(1,)), data.dtype)
        if batch := small.if_small(data, shapes):
            filled = fill.astype(data.dtype.storage).repeat(shapes.prod(axis=1))
            small.write(canvas := small.packed(filled, shapes, data.dtype, data.layout), batch)
            return canvas
        return primitives.pad(data, Window.box(shapes), possible_axes(call, data, rows), Parameter(fill))

    return plan


@operator()
def paste(
    images: DataNode,
    /,
    *,
    ratio: PerSample[float],
    fill_value: Floats,
    paste_x: PerSample[float] = 0.5,
    paste_y: PerSample[float] = 0.5,
    min_canvas_size: PerSample[float] = 0.0,
    n_channels: int = 3,
    **common: Unpack[Common],
) -> Planner:
    """Put each image on a canvas `ratio` times its size, and at least `min_canvas_size` a side.

    `paste_x` and `paste_y` place it, from 0 to 1. `fill_value` has one value, or one for each channel, so `n_channels`
    is not needed.

    >>> bordered = fn.paste(images, ratio=1.25, fill_value=0)
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        axes = axes_of(data, "HW")
        names = ("ratio", "min_canvas_size", "paste_y", "paste_x")
        given = np.concatenate([call.vectors(name, lengths=(1,)) for name in names], axis=1, dtype=np.float32)
        valid = (given >= (1, 0, 0, 0)) & (given <= (np.inf, np.inf, 1, 1))
        require(valid, lambda i: f"{', '.join(names)} = {given[i].tolist()} must be 1 or more, 0 or more, and 0 to 1")
        extents = data.shapes.take(axes, 1).astype(np.float32)  # As in DALI, each product is float32, and is cut.
        sizes = np.trunc(np.maximum(given[:, :1] * extents, given[:, 1:2]))
        check_size(sizes)
        window = Window.box(data.shapes).along(axes, given[:, 2:] * (extents - sizes), 1, sizes)
        fill = by_channels(truncated(call.vectors("fill_value"), data.dtype), "fill_value", data)
        return primitives.pad(data, window, axes, fill)

    return plan


@operator()
def multi_paste(
    *inputs: DataNode,
    in_ids: PerSample[Integers] | None = None,
    output_size: PerSample[Sequence[int]] | None = None,
    dtype: DALIDataType | None = None,
    **regions: Unpack[RegionArguments],
) -> Planner:
    """Paste regions of HWC images or FHWC sequences onto a black canvas, each over those before it.

    There is one region from each input, or with `in_ids`, from each of those samples of the one input. `output_size`,
    as (H, W), is needed unless all the images have one size.

    >>> inset = fn.multi_paste(images, fn.resize(fn.flip(images), size=48), output_size=(128, 160))
    """
    check_inputs(inputs)
    if in_ids is not None and len(inputs) > 1:
        raise ArgumentError(f"with in_ids it takes one input, not {len(inputs)}")
    if twice := [name for name in regions if f"{name}_rel" in regions]:
        raise ArgumentError(f"{twice[0]} and {twice[0]}_rel cannot both be given")

    def plan(call: Call, *given: Value) -> Value:
        check_alike(given)
        pieces = list(map(_as_interleaved, given))
        if in_ids is None:
            counts, shapes = np.full(call.size, len(pieces)), np.hstack([piece.shapes for piece in pieces])
            shapes = shapes.reshape(-1, pieces[0].rank)
        else:
            call.whole_batch()
            ids, counts = sample_numbers(call, "in_ids")
            shapes = pieces[0].shapes[ids]
        owners = np.arange(call.size).repeat(counts)
        canvases = canvas_shapes(call, pieces, shapes, counts)
        start, sizes, corners = regions_of(call, counts, shapes[:, -3:-1], canvases[owners, -3:-1])
        if in_ids is None:
            source, start = as_column(call, pieces, start, sizes)
            offsets, strides = np.zeros_like(owners), dense_strides(source.shapes)[owners]
        else:
            source = batch = call.in_memory(given[0])
            offsets, strides = batch.offsets[ids] - batch.offsets[owners], dense_strides(shapes)
        offsets += (start * strides[:, -3:-1]).sum(axis=1)
        rows, bounds = pasting.table_of(canvases, bounds_of(counts), corners, sizes, offsets, strides)
        routine = pasting.Paste(source.dtype, source.dtype)
        result = primitives.sweep(routine, source, rows, canvases, pieces[0].layout)
        assert isinstance(result, Swept)
        result.bounds = bounds
        return primitives.convert(result, result.dtype if dtype is None else dtype)

    return plan


def _as_interleaved(data: Value) -> Value:
    data = as_image(data)
    if data.layout not in ("HWC", "FHWC"):
        raise ArgumentError(f"the input's layout is {data.layout!r}, and must be HWC or FHWC")
    return data
