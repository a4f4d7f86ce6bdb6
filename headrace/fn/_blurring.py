"""Operators that blend each element with its neighbours."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, operator
from headrace.kernels import blurring
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import convert, sweep, widened
from headrace.pipeline.values import Value
from headrace.types import Array, DALIDataType

__all__ = ["gaussian_blur"]

MAX_WINDOW = 4095


@operator()
def gaussian_blur(
    data: DataNode,
    /,
    *,
    sigma: PerSample[Floats] = 0.0,
    window_size: PerSample[int | Sequence[int]] = 0,
    dtype: DALIDataType | None = None,
    **common: Unpack[Common],
) -> Planner:
    """Blur along one to three axes: all but leading F and C, and a last C. Borders are mirrored.

    `sigma` and `window_size` have one value, or one for each axis, outermost first. Either follows from the other.

    >>> blurred = fn.gaussian_blur(images, sigma=fn.random.uniform(range=(0.1, 2.0)))
    """

    def plan(call: Call, data: Value) -> Value:
        layout = data.layout or "." * data.rank
        first, end = len(layout) - len(layout.lstrip("FC")), len(layout.removesuffix("C"))
        if not 1 <= (rank := end - first) <= 3 or set("FC") & set(layout[first:end]):
            raise ArgumentError(
                f"it blurs one to three axes, and the input has {data.rank} with layout {data.layout!r}"
            )
        extents, radii = np.ones((call.size, 3), np.int64), np.zeros((call.size, 3), np.int64)
        sigmas = np.ones((call.size, 3))
        extents[:, -rank:] = data.shapes[:, first:end]
        sigmas[:, -rank:], radii[:, -rank:] = _windows(call, rank)
        outer, channels = data.shapes[:, :first].prod(axis=1), data.shapes[:, end:].prod(axis=1)
        rows, result = blurring.table_of(outer, extents, channels, radii, _weights(sigmas, radii)), widened(data)
        for axis in range(3 - rank, 3) if data.on_gpu else [0]:
            result = sweep(blurring.Blur(result.dtype, types.FLOAT, axis), result, rows, data.shapes, data.layout)
        return convert(result, data.dtype if dtype is None else dtype)

    return plan


def _windows(call: Call, rank: int) -> tuple[Array, Array]:
    sigmas, sizes = np.broadcast_arrays(*(call.vectors(name, lengths=(1, rank)) for name in ("sigma", "window_size")))
    require(
        (sigmas >= 0) & (sizes >= 0) & (sigmas + sizes > 0),
        lambda _: "give a positive sigma or window_size for each axis",
    )
    require((sizes == 0) | (sizes % 2 == 1), lambda i: f"window_size={sizes[i].tolist()} must be odd")
    radii = np.where(sizes > 0, sizes // 2, np.ceil(3 * sigmas.astype(np.float32)))
    require(
        2 * radii < MAX_WINDOW, lambda i: f"a window of {2 * radii[i].max() + 1:.0f} is over the limit of {MAX_WINDOW}"
    )
    return np.where(sigmas > 0, sigmas, 0.3 * (radii - 1) + 0.8), radii


def _weights(sigmas: Array, radii: Array) -> Array:
    distances = np.arange(2 * radii.max() + 1) - radii[..., None]
    weights = np.exp(-0.5 * (distances / sigmas[..., None]) ** 2) * (distances <= radii[..., None])
    return weights / weights.sum(axis=2, keepdims=True)
