"""Sums and extremes along any axes, as folds."""

import itertools
from collections.abc import Sequence

import numpy as np

from headrace import types
from headrace.kernels import folding
from headrace.pipeline.primitives import convert, sweep, widened
from headrace.pipeline.values import Value
from headrace.types import Array


def reduced_shapes(shapes: Array, axes: Sequence[int]) -> Array:
    result = shapes.copy()
    result[:, list(axes)] = 1
    return result


def reduce(source: Value, axes: Sequence[int], kind: int, exact: bool = False, keep: bool = True) -> Value:
    """Combine along `axes`, which `keep` a length of 1, or go. Sums are float64, or if `exact`, int64 for integers."""
    result, shapes = widened(convert(source, types.UINT8) if source.dtype is types.BOOL else source), source.shapes
    total = folding.accumulator(result.dtype, kind, exact)
    kept = [a for a in range(source.rank) if keep or a not in axes]
    layout = "".join(source.layout[axis : axis + 1] for axis in kept)
    runs = itertools.groupby(range(source.rank), key=set(axes).__contains__)
    for run in [list(run) for is_reduced, run in runs if is_reduced] or [[]]:
        first, end = (run[0], run[-1] + 1) if run else (0, 0)
        outer, count, inner = (part.prod(axis=1) for part in (shapes[:, :first], shapes[:, first:end], shapes[:, end:]))
        shapes = reduced_shapes(shapes, run)
        parts = np.maximum(np.minimum(2 * np.sqrt(count).astype(np.int64), count // 8), 1)
        # A GPU first makes many partial totals, to keep its threads busy.
        for width in [parts * inner, inner] if source.on_gpu and parts.max() > 1 else [inner]:
            fold = folding.Fold(result.dtype, total, kind)
            is_last = width is inner and end > max(axes, default=-1)
            form = (shapes[:, kept], layout) if is_last else ((outer * width)[:, None], "")
            result = sweep(fold, result, fold.table(outer, count * inner, width), *form)
            count, kind = parts, folding.SUM if kind == folding.SQUARES else kind
    return result
