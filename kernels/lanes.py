"""Vectors of float32 for Numba, where LLVM would not find them itself. They suit any processor."""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from headrace.compiling import CPU_FEATURES

LANES = 16 if "+avx512f" in CPU_FEATURES else 8
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _LanesType()


def _at(builder: Any, memory: Any, index: Any, element: Any = _VECTOR.element) -> Any:
    return builder.bitcast(builder.gep(memory, [index]), ir.VectorType(element, LANES).as_pointer())


@intrinsic
def zeros(_: Any) -> Any:
    return _lanes(), lambda context, builder, signature, values: _VECTOR([0.0] * LANES)


@intrinsic
def add_scaled(_: Any, total: Any, weight: Any, memory: Any, index: Any) -> Any:
    """`total + weight * memory[index : index + LANES]`, for a pointer to uint8 or float32."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_at(builder, values[2], values[3], context.get_value_type(memory.dtype)), align=1)
        if memory.dtype == numba.uint8:
            loaded = builder.uitofp(loaded, _VECTOR)
        one = builder.insert_element(_VECTOR(None), values[1], _INDICES.element(0))
        spread = builder.shuffle_vector(one, one, _INDICES([0] * LANES))
        fused = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, fused, f"llvm.fmuladd.v{LANES}f32")
        return builder.call(function, [spread, loaded, values[0]])

    return _lanes(_lanes, numba.float32, memory, numba.int64), generate


@intrinsic
def store(_: Any, memory: Any, index: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _at(builder, values[0], values[1]), align=4)

    return numba.void(memory, numba.int64, _lanes), generate


def _pick(lane: int, distance: int, high: int) -> int:
    """Which lane of two vectors, end to end, goes to this one of the low or high result."""
    if distance == 1:
        return LANES * (lane & 1) + (lane & -4) + (lane >> 1 & 1) + 2 * high
    return LANES * bool(lane & distance) + (lane & ~distance) + distance * high


@intrinsic
def transpose(_: Any, target: Any, to: Any, target_pitch: Any, source: Any, start: Any, source_pitch: Any) -> Any:
    """Transpose the square of floats at `source[start]` into `target[to]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def row(place: Any, index: int) -> Any:
            memory, first, pitch = place
            return _at(builder, memory, builder.add(first, builder.mul(pitch, pitch.type(index))))

        rows = [builder.load(row(values[3:], index), align=4) for index in range(LANES)]
        # Each round pairs rows a distance apart, with shuffles that x86 does in one instruction.
        for distance in (1 << power for power in range(LANES.bit_length() - 1)):
            picks = [_INDICES([_pick(lane, distance, high) for lane in range(LANES)]) for high in range(2)]
            rows = [
                builder.shuffle_vector(rows[index & ~distance], rows[index | distance], picks[bool(index & distance)])
                for index in range(LANES)
            ]
        for index, lanes in enumerate(rows):  # The first two rounds leave each middle pair of rows swapped.
            builder.store(lanes, row(values[:3], index & -4 | (0, 2, 1, 3)[index & 3]), align=4)

    place = (numba.types.CPointer(numba.float32), numba.int64, numba.int64)
    return numba.void(*place, *place), generate
