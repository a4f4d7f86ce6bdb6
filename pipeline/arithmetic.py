"""Arithmetic on nodes, with DALI's type promotion and NumPy's broadcasting."""

from functools import cache, reduce
from typing import Any

from headrace import types
from headrace.errors import ArgumentError
from headrace.kernels import arithmetic
from headrace.kernels.expression import int1
from headrace.kernels.program import in_memory, in_registers
from headrace.kernels.stage import Stage
from headrace.pipeline import graph
from headrace.pipeline.primitives import broadcast
from headrace.pipeline.values import Value
from headrace.types import DALIDataType


def promoted(first: DALIDataType, second: DALIDataType) -> DALIDataType:
    if first is second or types.BOOL in (first, second):
        return second if first is types.BOOL else first
    if first.is_float != second.is_float:
        return first if first.is_float else second
    narrow, wide = sorted((first, second), key=lambda dtype: (dtype.storage.itemsize, dtype.storage.kind == "u"))
    if first.is_float:
        return wide if wide.storage.itemsize > 2 else types.FLOAT
    if wide.storage.kind == "i" or narrow.storage.kind == "u":
        return wide
    return types.to_dali_type(f"i{min(2 * wide.storage.itemsize, 8)}")


@cache
def _typed(name: str, dtypes: tuple[DALIDataType, ...], exponent: int | None) -> tuple[Stage, DALIDataType]:
    """A function's stage for such operands, and the type of its result."""
    common = reduce(promoted, dtypes)
    if name in arithmetic.COMPARISONS:
        is_mixed = types.UINT64 in dtypes and common is types.INT64
        return arithmetic.stage(name, None if is_mixed else in_memory(in_registers(common))), types.BOOL
    if name in arithmetic.BITWISE and common.is_float:
        raise ArgumentError(f"it takes integers or booleans, not {common.label}")
    if common is types.BOOL and name not in (*arithmetic.BITWISE, "*"):
        raise ArgumentError("it cannot take booleans alone; use &, | and ~, or cast them")
    if name in arithmetic.REAL and not common.is_float:
        common = types.FLOAT
    if (name, common) == ("~", types.BOOL):
        return arithmetic.stage(name, int1), common
    return arithmetic.stage(name, in_memory(in_registers(common)), exponent), common


def expression(name: str, *operands: Any) -> "graph.DataNode":
    """The node for one of `arithmetic.FUNCTIONS`. It is on the GPU if any operand is."""
    exponent = (
        int(operands[1]) if "pow" in name and type(operands[1]) in (int, float) and operands[1] in range(1, 9) else None
    )

    def plan(call: Any, *values: Value) -> Value:
        stage, dtype = _typed(name, tuple(value.dtype for value in values), exponent)
        return broadcast(stage, dtype, call.on_gpu, **{f"operand{place}": value for place, value in enumerate(values)})

    nodes = tuple(map(graph.as_node, operands))
    kind = "operator -" if name == "negate" else f"math.{name}" if name.isidentifier() else f"operator {name}"
    device = "gpu" if any(node.device == "gpu" for node in nodes) else "cpu"
    return graph.DataNode(graph.Operator(kind, plan, device, nodes))
