"""Sums and extremes along any axes, as folds."""

import itertools
from collections.abc import Sequence

import numpy as np

from headrace import types
from headrace.kernels import folding
from headrace.pipeline.primitives import convert, sweep, widened
from headrace.pipeline.values import Value
from headrace.types import Array

_CPU_WIDTH = 512  # totals, which stay in the first cache


def reduced_shapes(shapes: Array, axes: Sequence[int]) -> Array:
    result = shapes.copy()
    result[:, list(axes)] = 1
    return result


def reduce(source: Value, axes: Sequence[int], kind: int, exact: bool = False) -> Value:
    """Combine along `axes`, which keep a length of 1. Sums are float64, or if `exact`, int64 for integers."""
    result, shapes = widened(convert(source, types.UINT8) if source.dtype is types.BOOL else source), source.shapes
    total = folding.accumulator(result.dtype, kind, exact)
    runs = itertools.groupby(range(source.rank), key=set(axes).__contains__)
    for run in [list(run) for is_reduced, run in runs if is_reduced] or [[]]:
        first = run[0] if run else 0
        outer, count, inner = (part.prod(axis=1) for part in np.split(shapes, [first, first + len(run)], axis=1))
        shapes = reduced_shapes(shapes, run)
        # First to many partial totals, which keeps a GPU's threads or a CPU's lanes busy.
        parts = 2 * np.sqrt(count).astype(np.int64) if source.on_gpu else _CPU_WIDTH // np.maximum(inner, 1)
        parts = np.maximum(np.minimum(parts, count // 8), 1)
        for kept in [parts, 1] if parts.max() > 1 else [1]:
            fold = folding.Fold(result.dtype, total, kind)
            rows = fold.table(outer, count * inner, kept * inner)
            if isinstance(kept, int):
                result = sweep(fold, result, rows, shapes, source.layout)
            else:
                result = sweep(fold, result, rows, (outer * kept * inner)[:, None], "")
            count, kind = parts, folding.SUM if kind == folding.SQUARES else kind
    return result
