"""Kernels that read many elements for each that they write. Each works on whole samples, which have a row of a table.

A row starts as a plane's does, and gives the output as `HEIGHT` rows of `WIDTH`. A routine's own columns follow.
"""

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.kernels import table
from headrace.types import Array, DALIDataType

SOURCE, OWN = table.OUT + 1, table.OUT + 2
compiling = threading.Lock()  # If two threads compiled one loop, the cache would keep only one of them alive.


@dataclass(frozen=True)
class Routine:
    source: DALIDataType
    dtype: DALIDataType

    def run(self, rows: Array, out: int, source: int) -> None:
        """On the CPU, without the GIL. `out` and `source` are the addresses that offsets count from."""
        raise NotImplementedError

    def kernel(self) -> tuple[Any, ...]:
        """A Triton kernel of `(rows, blocks, out, source, columns, BLOCK, ...)`, and any further arguments."""
        raise NotImplementedError


def table_of(height: Array | int, width: Array, *own: Array) -> Array:
    """The planner fills in `OUT` and `SOURCE`. Triton would compile again for a length that is no multiple of 16."""
    columns = np.column_stack(own)
    rows = np.zeros((len(width), -(-(OWN + columns.shape[1]) // 16) * 16), np.int64)
    rows[:, table.HEIGHT], rows[:, table.WIDTH], rows[:, OWN : OWN + columns.shape[1]] = height, width, columns
    return rows
