"""The ways in which operators choose a window: by size and position, at random, or by its corners."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Random
from headrace.fn._draws import draw_boxes
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import with_layout
from headrace.pipeline.values import Parameter, Value
from headrace.pipeline.window import Window
from headrace.types import Array

_FARTHEST = 2**30  # Coordinates are 32-bit in kernels.


class CropArguments(Common, total=False):
    """The window's size is `crop`, as (H, W) or (D, H, W), or else `crop_h`, `crop_w` and `crop_d`; 0 keeps an axis.

    `crop_pos_*` place it, from 0 to 1, and default to the centre. `rounding` says how that becomes a whole pixel:
    "round" (halves away from zero), "truncate", or "torchvision", where the centre is that of its `CenterCrop`.
    """

    crop: PerSample[Sequence[float]]
    crop_d: PerSample[float]
    crop_h: PerSample[float]
    crop_w: PerSample[float]
    crop_pos_x: PerSample[float]
    crop_pos_y: PerSample[float]
    crop_pos_z: PerSample[float]
    rounding: Literal["round", "truncate", "torchvision"]


class RandomCropArguments(Random, total=False):
    """The window has `random_area` of the image (0.08 to 1) and a `random_aspect_ratio` (3/4 to 4/3, width to height).

    If none of `num_attempts` draws (10) fits, it is the largest one that has an allowed ratio and area.
    """

    random_area: Floats
    random_aspect_ratio: Floats
    num_attempts: int


def rounded(numbers: Array, most: int = _FARTHEST) -> Array:
    """To the nearest integers, with halves away from zero."""
    return np.minimum(np.maximum(numbers + np.copysign(0.5, numbers), -most), most).astype(np.int64)


def as_image(data: Value, four_axes: str = "FHWC") -> Value:
    """A value whose layout has H and W. Data with no layout gets DALI's default for its rank."""
    if not data.layout:
        layout = {2: "HW", 3: "HWC", 4: four_axes, 5: "FDHWC"}.get(data.rank)
        if layout is None:
            shape = tuple(data.shapes[0].tolist())
            raise ArgumentError(f"the input must be images, but a sample's shape is {shape}; is it still encoded?")
        return with_layout(data, layout)
    if not {"H", "W"} <= set(data.layout):
        raise ArgumentError(f"the input's layout is {data.layout!r}, and must have H and W")
    return data


def axes_of(data: Value, names: str) -> list[int]:
    """The axes with these names that the layout has."""
    return [data.layout.index(name) for name in names if name in data.layout]


def named_axes(data: Value, names: str) -> list[int]:
    """Those of an `axis_names` argument, all of which the layout must have."""
    if len(axes := axes_of(data, names)) < len(names):
        raise ArgumentError(f"axis_names={names!r} are not all in the layout {data.layout!r}")
    return axes


def checked_layout(layout: str, rank: int) -> str:
    if layout and len(layout) != rank:
        raise ArgumentError(f"the layout {layout!r} does not suit samples with {rank} axes")
    return layout


def by_channels(values: Array, name: str, data: Value) -> Parameter:
    """Rows of one value, or of one for each channel, as a stage's argument."""
    count = values.shape[1]
    if count == 1:
        return Parameter(values)
    channels = data.shapes[:, axes_of(data, "C")].prod(axis=1)
    require(channels == count, lambda i: f"{name} has {count} values, and the image has {channels[i]} channels")
    return Parameter(values, data.layout.index("C"))


def check_inside(window: Window, data: Value) -> Window:
    """Pass on a window that lies within its source."""

    def cause(i: int) -> str:
        size, start, whole = (tuple(rows[i].tolist()) for rows in (window.shapes, window.start, data.shapes))
        return f"the crop of shape {size} at {start} is out of the bounds of an image of shape {whole}"

    require((window.start >= 0) & (window.start + window.shapes <= data.shapes), cause)
    return window


def check_crop_arguments(arguments: CropArguments) -> None:
    separate = arguments.keys() & {"crop_d", "crop_h", "crop_w"}
    if separate and "crop" in arguments:
        raise ArgumentError(f"crop and {min(separate)} cannot both be given")
    if separate and not separate >= {"crop_h", "crop_w"}:
        raise ArgumentError("crop_h and crop_w must be given together")


def crop_window(call: Call, data: Value) -> Window:
    """The window that `CropArguments` ask for. It may leave the image."""
    if call.given("crop"):
        sizes = call.vectors("crop", lengths=(2, 3))
    else:
        names = ["crop_d"] * call.given("crop_d") + ["crop_h", "crop_w"]
        sizes = np.column_stack([call.scalars(name, 0) for name in names])
    axes = axes_of(data, ("D" if "D" in data.layout else "F") + "HW")[-sizes.shape[1] :]
    if len(axes) < sizes.shape[1]:
        raise ArgumentError(f"a crop with a depth needs volumes, and the input's layout is {data.layout!r}")
    require(sizes >= 0, lambda i: f"the crop size {sizes[i].tolist()} is negative")
    check_size(sizes)
    extents = data.shapes[:, axes]
    sizes = np.where(sizes >= 1, sizes.astype(np.int64), extents)
    names = ["crop_pos_z", "crop_pos_y", "crop_pos_x"][-len(axes) :]
    places = np.column_stack([call.scalars(name, 0.5) for name in names])
    require((places >= 0) & (places <= 1), lambda i: f"{', '.join(names)} = {places[i].tolist()} must be from 0 to 1")
    start, rounding = places * (extents - sizes), call.option("rounding", "round")
    if rounding == "torchvision":  # Halves go to the even pixel, but the odd pixel of any padding goes after the image.
        start = np.where(start > 0, np.rint(start), start)
    start = rounded(start) if rounding == "round" else start.astype(np.int64)
    return Window.box(data.shapes).along(axes, start, 1, sizes)


def _range(call: Call, name: str, default: tuple[float, float]) -> tuple[float, float]:
    ends = call.vectors(name, default, (1, 2))[0].tolist()
    low, high = ends[0], ends[-1]
    if not 0 <= low <= high or not high or (not low and name == "random_aspect_ratio"):
        raise ArgumentError(f"{name}={call.option(name)} must be a range of positive numbers, lowest first")
    return low, high


def random_window(call: Call, data: Value) -> Window:
    """The window that `RandomCropArguments` ask for."""
    axes, attempts = axes_of(data, "HW"), call.option("num_attempts", 10)
    if not 1 <= attempts <= 10_000:
        raise ArgumentError(f"num_attempts={attempts} must be from 1 to 10,000")
    limits = *_range(call, "random_area", (0.08, 1.0)), *_range(call, "random_aspect_ratio", (3 / 4, 4 / 3))
    require(data.shapes.take(axes, 1) > 0, lambda _: "the image is empty")
    window = Window.box(data.shapes.copy())
    draw_boxes(call.keys(), *axes, limits, attempts, window.start, window.shapes)
    return window


class SliceArguments(Common, total=False):
    """The window runs from `start` or `rel_start` to `end` or `rel_end`, or has a `shape` or `rel_shape`.

    Their order is that of `axis_names` ("WH") or `axes`. Given as inputs instead, floats are shares of the image,
    unless `normalized_anchor` or `normalized_shape` is false.
    """

    axes: PerSample[int | Sequence[int]]
    axis_names: str
    start: PerSample[Floats]
    rel_start: PerSample[Floats]
    end: PerSample[Floats]
    rel_end: PerSample[Floats]
    shape: PerSample[Floats]
    rel_shape: PerSample[Floats]
    normalized_anchor: bool
    normalized_shape: bool


_STARTS, _ENDS = ("start", "rel_start"), ("end", "rel_end", "shape", "rel_shape")


def check_slice_arguments(arguments: SliceArguments, inputs: int) -> None:
    starts, ends = ([name for name in names if name in arguments] for names in (_STARTS, _ENDS))
    for names in (starts, ends, [name for name in ("axes", "axis_names") if name in arguments]):
        if len(names) > 1:
            raise ArgumentError(f"{names[0]} and {names[1]} cannot both be given")
    if inputs == 1 or (inputs and starts + ends):
        raise ArgumentError("give both an anchor and a shape as inputs, or else use named arguments such as start")


def chosen_axes(call: Call, data: Value, numbers: Sequence[int] = (), names: str = "") -> Array:
    """The `axes` or `axis_names` argument, as a row for each sample. The default is `names`, or else `numbers`."""
    if call.given("axes") or not (data.layout or call.given("axis_names")):
        axes = call.vectors("axes", numbers, range(data.rank + 3)).astype(np.int64)
        require((axes >= -data.rank) & (axes < data.rank), lambda i: f"axes={axes[i].tolist()} has no such axis")
        axes %= max(data.rank, 1)
    else:
        axes = np.array([named_axes(data, call.option("axis_names", names))], np.int64).repeat(call.size, axis=0)
    ordered = np.sort(axes if isinstance(call.option("axes"), DataNode) else axes[:1])
    require(ordered[:, 1:] > ordered[:, :-1], lambda i: f"the axes {axes[i].tolist()} repeat")
    return axes


def or_all(axes: Array, data: Value) -> Array:
    """No axes stand for all of them."""
    return axes if axes.size else np.arange(data.rank)[None].repeat(len(axes), axis=0)


def possible_axes(call: Call, data: Value, axes: Array) -> list[int]:
    """Those that may be among the chosen `axes`, in this batch or another."""
    return list(range(data.rank)) if isinstance(call.option("axes"), DataNode) else axes[0].tolist()


def slice_axes(call: Call, data: Value) -> Array:
    return or_all(chosen_axes(call, data, (1, 0), "WH"), data)


def slice_window(call: Call, data: Value, *corners: Value, axes: Array | None = None) -> Window:
    """The window that `SliceArguments`, or an anchor and a shape as inputs, ask for. It may leave the image."""
    axes = slice_axes(call, data) if axes is None else axes
    chosen = np.arange(call.size)[:, None], axes
    extents, lengths = data.shapes[chosen], (axes.shape[1],)

    def pixels(name: str) -> Array:
        numbers = call.vectors(name, lengths=(1, *lengths))
        relative = name.startswith("rel")
        return (numbers * extents).astype(np.float32).astype(np.float64) if relative else numbers

    # Which products are float32 and which float64 decides ties, and follows DALI.
    if corners:
        first, size = (
            call.numbers(value, name, lengths) * (extents if value.dtype.is_float and call.option(flag, True) else 1)
            for value, name, flag in zip(corners, ("anchor", "shape"), ("normalized_anchor", "normalized_shape"))
        )
        last = first + size
    else:
        start, end = (next(filter(call.given, names), None) for names in (_STARTS, _ENDS))
        first = pixels(start) if start else np.zeros(axes.shape)
        last = pixels(end) + first * end.endswith("shape") if end else extents
        if (start, end) == ("rel_start", "rel_shape"):
            last = (call.vectors("rel_start") + call.vectors("rel_shape")) * extents
    first, last = rounded(first), rounded(last)
    require(last >= first, lambda i: f"the slice ends at {last[i].tolist()}, before its start at {first[i].tolist()}")
    window = Window.box(data.shapes.copy())
    window.start[chosen], window.shapes[chosen] = first, last - first
    return window
