"""The operators that only the augmentations use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from headrace import types
from headrace.fn._declaration import Planner, operator
from headrace.fn._windows import as_image, axes_of
from headrace.kernels import scalar as tl
from headrace.kernels.stage import Stage
from headrace.pipeline import DataNode
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.primitives import broadcast, convert, warp
from headrace.pipeline.values import Anywhere, Position, Value
from headrace.types import DALIDataType


def _elementwise(dtype: DALIDataType | None = None) -> Callable[[Callable[..., Any]], Callable[..., DataNode]]:
    """An operator from a stage, whose result has `dtype` or else the first input's."""

    def declare(function: Callable[..., Any]) -> Callable[..., DataNode]:
        stage, names = Stage(function), function.__code__.co_varnames

        @operator(label=f"auto_aug.{function.__name__}")
        def define(*nodes: DataNode) -> Planner:
            return lambda call, *values: broadcast(
                stage, dtype or values[0].dtype, call.on_gpu, **dict(zip(names, values))
            )

        return define

    return declare


@_elementwise()
def solarized(value: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    return tl.where(value < threshold, value, 255 - value)


@_elementwise()
def solarized_by_adding(value: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return tl.where(value < 128, value + shift, value)


@_elementwise(types.FLOAT)
def stretched(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    value, low, high = (number.to(tl.float32) for number in (value, low, high))
    return tl.where(high > low, (value - low) * (255.0 / (high - low)), value)


@Stage
def _weighted(plane: Any, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor, **weights: Any) -> Any:
    def around(index: tl.tensor, extent: tl.tensor) -> list[tl.tensor]:
        return [tl.abs(index - 1), index, tl.where(index + 1 < extent, index + 1, index - 1)]

    taps = (plane.at(row, column).to(tl.float32) for row in around(y, height) for column in around(x, width))
    return sum(tap * weight for tap, weight in zip(taps, weights.values()))


@operator(label="auto_aug.sharpness")
def filtered(images: DataNode, /, *, kernel: PerSample[Floats]) -> Planner:
    """A 3 x 3 filter. The border is mirrored."""

    def plan(call: Call, data: Value) -> Value:
        data = as_image(data)
        (down, across), zeros = axes_of(data, "HW"), np.zeros(call.size, np.int64)
        given: dict[str, Any] = {"y": Position(down, zeros, zeros + 1), "x": Position(across, zeros, zeros + 1)}
        given |= dict(zip(("height", "width"), data.shapes[:, [down, across]].T.astype(np.int32)))
        given |= {f"w{n}": row for n, row in enumerate(call.vectors("kernel", lengths=[9]).T.astype(np.float32))}
        return convert(warp(_weighted, types.FLOAT, Anywhere(data, (down, across)), data.shapes, **given), data.dtype)

    return plan
