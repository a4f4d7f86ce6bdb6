"""Write your own operators and readers in Python. `docs/write-an-operator.md` is the guide."""

from headrace.extend._check import check
from headrace.extend._kernel import kernel_op
from headrace.extend._reader import reader
from headrace.fn._staged import coordinate_op, pixel_op

__all__ = ["check", "coordinate_op", "kernel_op", "pixel_op", "reader"]
