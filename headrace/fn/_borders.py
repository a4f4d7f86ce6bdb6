"""What a crop or a slice shows where it leaves its input."""

from functools import cache
from typing import Any, Literal

import numpy as np

from headrace.errors import require
from headrace.fn._windows import by_channels, check_inside
from headrace.kernels import scalar as tl
from headrace.kernels.blurring import mirrored
from headrace.kernels.stage import Stage
from headrace.pipeline import primitives
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.values import Anywhere, Position, Value
from headrace.pipeline.window import Window, dense_strides
from headrace.types import Array

Policy = Literal[
    "error", "pad", "constant", "trim_to_shape", "edge", "clamp", "reflect", "reflect_1001", "reflect_101", "wrap"
]


def cut(call: Call, data: Value, window: Window, policy: Policy, axes: list[int], mirror: Array | None = None) -> Value:
    """A window that may leave its source along `axes`, and is then mirrored left to right where `mirror` says."""
    check_size(window.shapes)
    if policy == "error":
        check_inside(window, data)
    elif policy == "trim_to_shape":
        start = window.start.clip(0, data.shapes)
        window = Window.box((window.start + window.shapes).clip(start, data.shapes) - start, start)
    if mirror is not None:
        window = window.flipped(data.layout.index("W"), mirror)
    if policy in ("error", "trim_to_shape"):
        return primitives.view(data, window)
    if policy not in ("pad", "constant"):
        return _repeat(data, window, policy)
    fill = by_channels(call.vectors("fill_values"), "fill_values", primitives.view(data, window))
    return primitives.pad(data, window, axes, primitives.convert_parameter(fill, data.dtype))


def _inside(policy: str, index: tl.tensor, extent: tl.tensor) -> tl.tensor:
    if policy in ("edge", "clamp"):
        return tl.clamp(index, 0, extent - 1)
    if policy == "reflect_101":
        return mirrored(index, extent)
    period = extent if policy == "wrap" else 2 * extent
    index %= period
    index = tl.where(index < 0, index + period, index)
    return index if policy == "wrap" else tl.minimum(index, period - index - 1)


@cache
def _gather(policy: str, rank: int) -> Stage:
    def gather(plane: Any, **given: tl.tensor) -> tl.tensor:
        places = (_inside(policy, given[f"index{a}"], given[f"extent{a}"]) * given[f"stride{a}"] for a in range(rank))
        return plane.at(tl.cast(0, tl.int32), sum(places))

    return Stage(gather)


def _repeat(data: Value, window: Window, policy: str) -> Value:
    """Each sample is read as one long row, since a kernel can read anywhere along two axes only."""
    require(data.shapes.all(axis=1) | ~window.shapes.all(axis=1), lambda _: "an empty input has no border to repeat")
    spare = max(2 + ("C" in data.layout) - data.rank, 0)
    shapes = np.pad(window.shapes, [(0, 0), (spare, 0)], constant_values=1)
    layout = data.layout * (not spare)
    *_, down, across = (axis for axis in range(shapes.shape[1]) if layout[axis : axis + 1] != "C")
    row, rows = np.ones_like(shapes), shapes.copy()
    rows[:, down], row[:, across], rows[:, across] = 1, *[data.shapes.prod(axis=1)] * 2
    source = primitives.spread(primitives.reshape(data, row), rows, layout)
    given: dict[str, Any] = {}
    for axis, strides in enumerate(dense_strides(data.shapes).T.astype(np.int32)):
        given[f"index{axis}"] = Position(axis + spare, window.start[:, axis], window.step[:, axis])
        given |= {f"extent{axis}": data.shapes[:, axis].astype(np.int32), f"stride{axis}": strides}
    result = primitives.warp(_gather(policy, data.rank), data.dtype, Anywhere(source, (down, across)), shapes, **given)
    return primitives.reshape(result, window.shapes, data.layout) if spare else result
