"""Operators whose values follow the epoch. A prefetched batch gets those of its own epoch."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np

from headrace.errors import ArgumentError
from headrace.fn._declaration import Common, Planner, operator
from headrace.pipeline.call import Call
from headrace.pipeline.values import Batch, Value
from headrace.types import Array

__all__ = ["by_epoch", "epoch"]


def _epochs(call: Call) -> Array:
    call.operator.varies = True
    return call.selection.epochs


@operator()
def epoch(**common: Unpack[Common]) -> Planner:
    """Each sample's epoch, from 0, as int32: the iterator's, or with none, that of the first reader or source.

    >>> angles = fn.random.uniform() * fn.epoch()
    """
    return lambda call: Batch.stacked(_epochs(call).astype(np.int32))


@operator()
def by_epoch(values: Any, **common: Unpack[Common]) -> Planner:
    """A value that changes between epochs, as int32 or float32.

    `values` is a list with an entry for each epoch, or a dict from the epoch at which each starts. The last holds from
    then on. Entries are numbers, or lists of one shape.

    >>> growing = fn.resize(images, size=fn.by_epoch({0: 64, 10: 96, 20: 128}))
    """
    try:
        schedule = dict(sorted(values.items()) if isinstance(values, Mapping) else enumerate(values))
        starts, table = np.array(list(schedule)), np.array(list(schedule.values()))
    except (TypeError, ValueError):
        raise ArgumentError(f"values={values!r:.80} is not a list or a dict whose entries have one shape") from None
    if starts.dtype.kind != "i" or starts[0] != 0:
        raise ArgumentError(f"values={values!r:.80} must start at epoch 0, and go by whole epochs")
    if table.dtype.kind not in "biuf" or not (np.abs(table) < (3.4e38 if table.dtype.kind == "f" else 2**31)).all():
        raise ArgumentError(f"values={values!r:.80} must be numbers that fit in 32 bits")
    table = table.astype(np.float32 if table.dtype.kind == "f" else np.int32)

    def plan(call: Call) -> Value:
        return Batch.stacked(table[starts.searchsorted(_epochs(call), side="right") - 1])

    return plan
