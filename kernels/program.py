"""What one fused kernel computes, and the record of that for one pixel, which either device compiles."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any

from headrace import types
from headrace.kernels import expression, scalar, table
from headrace.kernels.expression import float32, float64, int16, int32, load, pointer, tensor, uint8, where
from headrace.kernels.stage import Stage
from headrace.types import DALIDataType


@dataclass(frozen=True)
class Read:
    """An operand in memory. It is resampled, to float32, if `filters` has a bit for any `DALIInterpType`.

    If it is read `anywhere`, a stage gets it as a `Plane`, whose y is the kernel's x if it is `transposed`.
    """

    dtype: DALIDataType
    filters: int = 0
    anywhere: bool = False
    transposed: bool = False
    repeats: bool = False  # whether it is the same all along x
    columns = table.READ_COLUMNS

    @property
    def element(self) -> expression.dtype:
        """Its type, as the loops around the stages pass it on."""
        return float32 if self.filters else in_memory(self.dtype)


@dataclass(frozen=True)
class Parameter:
    """An operand with one value for each plane, or for each plane and channel."""

    dtype: DALIDataType
    by_channel: bool
    columns = table.MAX_CHANNELS


@dataclass(frozen=True)
class Position:
    """An int32 operand that is a linear function of y and x, and perhaps of the channel."""

    by_channel: bool
    columns = table.POSITION_COLUMNS


@dataclass(frozen=True)
class Apply:
    """A stage, called with earlier results by name. What it returns is converted to `dtype`.

    A stage that `mixes` channels gets so many as its first argument, and channel `i` takes result `picks[i]`.
    """

    stage: Stage
    arguments: tuple[tuple[str, int], ...]
    dtype: DALIDataType
    mixes: int = 0
    picks: tuple[int, ...] = ()
    columns = 0


Instruction = Read | Parameter | Position | Apply


@dataclass(frozen=True, eq=False)
class Program:
    """All that is fixed when a kernel is compiled. The last instruction's result is stored."""

    instructions: tuple[Instruction, ...]
    dtype: DALIDataType
    channels: int
    pitch: int | None  # the output's stride along x, if it is the same for every plane

    @classmethod
    @lru_cache(maxsize=256)
    def of(cls, *fields: Any) -> "Program":
        """The one instance with these fields, which has worked out the rest already."""
        return cls(*fields)

    @cached_property
    def lanes(self) -> int:
        """The channels that are read, which a stage may mix into fewer."""
        return max([self.channels, *(step.mixes for step in self.instructions if isinstance(step, Apply))])

    @cached_property
    def columns(self) -> list[int]:
        """Where each instruction's columns start in a row of the table, and last, the row's length."""
        return list(itertools.accumulate((step.columns for step in self.instructions), initial=table.HEAD_COLUMNS))

    @cached_property
    def reads(self) -> tuple[tuple[int, Read], ...]:
        """The operands in memory, each with its first column."""
        return tuple((column, step) for column, step in zip(self.columns, self.instructions) if isinstance(step, Read))


@cache
def in_memory(of: DALIDataType) -> expression.dtype:
    """The type in which kernels see stored elements. Triton's interpreter cannot round to bfloat16."""
    return uint8 if of is types.BOOL else getattr(scalar, of.storage.name)


def in_registers(of: DALIDataType) -> DALIDataType:
    """The type in which stages see elements: 16-bit floats are widened."""
    return types.FLOAT if of in (types.FLOAT16, types.BFLOAT16) else of


def packed(value: tensor, of: DALIDataType) -> tensor:
    if of is types.BFLOAT16:
        bits = value.to(float32).to(int32, bitcast=True)
        return where(value != value, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(int16)
    return (value != 0 if of is types.BOOL else value).to(in_memory(of))


def unpacked(value: tensor, of: DALIDataType) -> tensor:
    if of is types.BFLOAT16:
        return (value.to(int32) << 16).to(float32, bitcast=True)
    return value.to(float32) if of is types.FLOAT16 else value


def _integer(entry: pointer) -> tensor:
    return load(entry).to(int32)


class Plane:
    """One channel of an image in memory."""

    def __init__(self, first: pointer, columns: pointer, read: Read) -> None:
        self._first, self._dtype = first, read.dtype
        self._axes = [columns + table.Y_AXIS, columns + table.X_AXIS][:: -1 if read.transposed else 1]

    def at(self, y: tensor, x: tensor) -> tensor:
        """The element at these int32 indices, or the nearest one to them."""
        down, across = (
            scalar.maximum(scalar.minimum(index, _integer(axis + table.HIGH)), 0) * _integer(axis + table.STRIDE)
            for index, axis in zip((y, x), self._axes)
        )
        return unpacked(load(self._first + (down + across)), self._dtype)


def pixel(program: Program, row: pointer, y: tensor, x: tensor, operands: Sequence[Any]) -> list[tensor]:
    """Each channel to store, given each lane of each read: its value, or if it is read anywhere, its first pixel."""
    given, lanes = iter(operands), range(program.lanes)
    values: list[list[Any]] = []
    for step, column in zip(program.instructions, program.columns):
        entry, results = row + column, list[Any]()
        match step:
            case Read(anywhere=True):
                results = [Plane(next(given), entry, step) for _ in lanes]
            case Read(of, filters):
                results = [next(given) if filters else unpacked(next(given), of) for _ in lanes]
            case Parameter(of, by_channel):
                results = [_parameter(load(entry + lane * by_channel), of) for lane in lanes]
            case Position(by_channel):
                shift = _integer(entry + table.SLOPE_Y) * y + _integer(entry + table.SLOPE_X) * x
                results = [_integer(entry + lane * by_channel) + shift for lane in lanes]
            case Apply(stage, arguments, of, mixes, picks):
                if mixes:
                    (first, source), *others = arguments
                    mixed = stage({first: values[source][:mixes]} | {name: values[at][0] for name, at in others})
                    results = [mixed[picks[lane]] for lane in lanes]
                else:
                    results = [stage({name: values[at][lane] for name, at in arguments})[0] for lane in lanes]
                results = [unpacked(packed(result, of), of) for result in results]
        values.append(results)
    return [packed(value, program.dtype) for value in values[-1][: program.channels]]


def _parameter(word: tensor, of: DALIDataType) -> tensor:
    if of is types.FLOAT64:
        return word.to(float64, bitcast=True)
    return word.to(int32).to(float32, bitcast=True) if of.is_float else word.to(in_memory(of))
