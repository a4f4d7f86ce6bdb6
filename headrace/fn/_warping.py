"""Operators that read their input between its pixels, along lines or curves."""

from functools import cache
from typing import Any, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.fn._staged import coordinate_op, is_linear
from headrace.fn._windows import as_image, axes_of, rounded
from headrace.kernels.language import tl
from headrace.kernels.sampling import sample
from headrace.kernels.stage import Stage
from headrace.pipeline import primitives
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Anywhere, Position, Value
from headrace.pipeline.window import Window, clipped
from headrace.types import Array, DALIDataType, DALIInterpType

__all__ = ["rotate", "warp_affine", "water"]

_WAVE = 0.049087  # radians a pixel


class WarpArguments(Common, total=False):
    """`size` is the output's (H, W) or (D, H, W). `interp_type` is `INTERP_LINEAR` (the default) or `INTERP_NN`.

    Outside the input lies `fill_value`, or without one, its edge. `dtype` defaults to the input's.
    """

    size: PerSample[Floats]
    interp_type: DALIInterpType
    fill_value: PerSample[float]
    dtype: DALIDataType


@coordinate_op(interp_type=types.INTERP_NN, fill_value=0.0)
def water(
    x: tl.tensor,
    y: tl.tensor,
    ampl_x: float = 10.0,
    ampl_y: float = 10.0,
    freq_x: float = _WAVE,
    freq_y: float = _WAVE,
    phase_x: float = 0.0,
    phase_y: float = 0.0,
    mask: int = 1,
) -> tuple[tl.tensor, tl.tensor]:
    """Make images look as if under water, except where `mask` is 0. It reads half a pixel up and to the left.

    >>> wavy = fn.water(images, ampl_x=4.0)
    """
    if not mask:
        return x, y
    x, y = x - 0.5, y - 0.5
    return x + ampl_x * tl.sin(freq_x * y + phase_x), y + ampl_y * tl.cos(freq_y * x + phase_y)


@operator()
def warp_affine(
    images: DataNode,
    matrices: DataNode | None = None,
    /,
    *,
    matrix: PerSample[Floats] | None = None,
    inverse_map: bool = True,
    **arguments: Unpack[WarpArguments],
) -> Planner:
    """Read images or volumes at `matrix` times the output's position, as (x, y, 1) or (x, y, z, 1).

    The 2 x 3 or 3 x 4 matrix may also be the second input. With `inverse_map=False`, it maps the input to the output.

    >>> sheared = fn.warp_affine(images, matrix=[1, 0.2, 0, 0, 1, 0], fill_value=0)
    """
    if (matrices is None) == (matrix is None):
        raise ArgumentError("give the matrix once, as `matrix` or as the second input")

    def plan(call: Call, data: Value, given: Value | None = None) -> Value:
        data = as_image(data)
        rank = len(axes := axes_of(data, "WHD"))
        count = [rank * (rank + 1)]
        maps = call.numbers(given, "matrix", count) if given else call.vectors("matrix", lengths=count)
        maps = maps.reshape(-1, rank, rank + 1)
        if not inverse_map:
            require(np.linalg.det(maps[..., :-1]) != 0, lambda i: f"the matrix {maps[i].tolist()} has no inverse")
            inverse = np.linalg.inv(maps[..., :-1])
            maps = np.concatenate([inverse, -inverse @ maps[..., -1:]], axis=2)
        return _transformed(call, data, maps, _sizes(call, data.shapes[:, axes]))

    return plan


@operator()
def rotate(
    images: DataNode,
    /,
    *,
    angle: PerSample[float],
    axis: PerSample[Floats] | None = None,
    keep_size: bool = False,
    **arguments: Unpack[WarpArguments],
) -> Planner:
    """Turn images counter-clockwise by `angle` degrees, or volumes about an `axis` (x, y, z).

    The output holds all of the input, unless `size` or `keep_size` is given.

    >>> turned = fn.rotate(images, angle=fn.random.uniform(range=(-30, 30)), fill_value=0)
    """

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        extents = data.shapes[:, axes_of(data, "WHD")]
        turns = _rotations(call, extents.shape[1])
        sizes = _sizes(call, extents if keep_size else _canvas(turns, extents))
        back = turns.transpose(0, 2, 1)
        shifts = (extents[..., None] - back @ sizes[..., None]) / 2
        return _transformed(call, data, np.concatenate([back, shifts], axis=2), sizes)

    return plan


def _rotations(call: Call, rank: int) -> Array:
    """From the input to the output."""
    angles = np.radians(call.scalars("angle") % 360)[:, None, None]
    if rank == 2:
        return np.cos(angles) * np.eye(2) + np.sin(angles) * [[0, 1], [-1, 0]]
    if not call.given("axis"):
        raise ArgumentError("turning a volume needs an `axis`")
    axis = call.vectors("axis", lengths=[3])
    require(axis.any(axis=1), lambda _: "axis must not be 0")
    axis = (axis / np.linalg.norm(axis, axis=1, keepdims=True))[:, None]
    along = axis * axis.transpose(0, 2, 1)
    return along + np.cos(angles) * (np.eye(3) - along) + np.sin(angles) * np.cross(np.eye(3), axis)


def _canvas(turns: Array, extents: Array) -> Array:
    """Each side is as odd or even as the one that it mostly comes from, which keeps the centre sharp."""
    shares = np.abs(turns)
    sizes = np.ceil((shares @ extents[..., None])[..., 0] - 0.01).astype(np.int64)
    sources = (shares + 1e-9 * np.eye(extents.shape[1])).argmax(axis=2)
    return sizes + (sizes + np.take_along_axis(extents, sources, axis=1)) % 2


def _sizes(call: Call, default: Array) -> Array:
    """As (x, y, z)."""
    if not call.given("size"):
        return default
    sizes = call.vectors("size", lengths=[default.shape[1]])
    require(sizes > 0, lambda i: f"size={sizes[i].tolist()} must be positive")
    return np.maximum(rounded(sizes[:, ::-1]), 1)


@cache
def _affine(rank: int, linear: bool) -> Stage:
    def read(plane: Any, fill: tl.tensor | None = None, **given: tl.tensor) -> tl.tensor:
        def at(*indices: tl.tensor) -> tl.tensor:
            x, y, *z = (index - given[f"first{axis}"] for axis, index in enumerate(indices))
            if z:  # A volume's slices lie one below another.
                y = tl.clamp(z[0], 0, given["kept2"] - 1) * given["kept1"] + tl.clamp(y, 0, given["kept1"] - 1)
            return plane.at(y, x)

        centres = [given[f"index{axis}"].to(tl.float32) + 0.5 for axis in range(rank)]
        position = [
            sum((given[f"map{row}{axis}"] * centres[axis] for axis in reversed(range(rank))), given[f"map{row}{rank}"])
            for row in range(rank)
        ]
        return sample(at, position, [given[f"extent{axis}"] for axis in range(rank)], linear, fill)

    return Stage(read)


def _transformed(call: Call, data: Value, maps: Array, sizes: Array) -> Value:
    """`maps` lead from the output to the input. Only the box of the input that they reach is computed."""
    axes, linear = axes_of(data, "WHD"), is_linear(call.option("interp_type", types.INTERP_LINEAR))
    extents, shapes, rank, zeros = data.shapes[:, axes], data.shapes.copy(), len(axes), np.zeros(call.size, np.int64)
    shapes[:, axes] = sizes
    check_size(shapes)
    spans = maps[..., :-1] * sizes[:, None]
    margin = 1 + 1e-6 * (np.abs(spans).sum(axis=2) + np.abs(maps[..., -1]))  # for taps, and float32's rounding
    low = rounded(maps[..., -1] + np.minimum(spans, 0).sum(axis=2) - margin) - 1
    low, high = clipped(low, rounded(maps[..., -1] + np.maximum(spans, 0).sum(axis=2) + margin), extents)
    source = primitives.view(data, Window.box(data.shapes).along(axes, low, 1, high - low + 1))
    given: dict[str, Any] = {}
    for row, axis in enumerate(axes):
        given[f"index{row}"] = Position(axis, zeros, zeros + 1)
        for name, numbers in (("extent", extents), ("first", low), ("kept", high - low + 1))[:rank]:
            given[f"{name}{row}"] = numbers[:, row].astype(np.int32)
        given |= {f"map{row}{column}": maps[:, row, column].astype(np.float32) for column in range(rank + 1)}
    if call.given("fill_value"):
        given["fill"] = primitives.convert_numbers(call.scalars("fill_value"), data.dtype)
    plane = Anywhere(_stacked(source, sizes[:, 2]) if rank == 3 else source, (axes[1], axes[0]))
    result = primitives.warp(_affine(rank, linear), types.FLOAT if linear else data.dtype, plane, shapes, **given)
    return primitives.convert(result, call.option("dtype", data.dtype))


def _stacked(volumes: Value, depths: Array) -> Value:
    """All of a volume as one tall slice, repeated to these depths."""
    if "DH" not in volumes.layout:
        raise ArgumentError(f"a volume's layout must have D just before H, and is {volumes.layout!r}")
    deep, tall = volumes.layout.index("D"), volumes.shapes.copy()
    tall[:, deep + 1] *= tall[:, deep]
    tall[:, deep] = 1
    shapes = tall.copy()
    shapes[:, deep] = depths
    return primitives.spread(primitives.reshape(volumes, tall), shapes, volumes.layout)
