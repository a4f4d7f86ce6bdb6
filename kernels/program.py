"""What one fused kernel computes, and the jit function that computes it for one pixel on either device."""

import itertools
import linecache
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from headrace import types
from headrace.kernels import table
from headrace.kernels.language import jit, tl
from headrace.types import DALIDataType


@dataclass(frozen=True)
class Read:
    """An operand in memory. It is resampled, to float32, if `filters` has a bit for any `DALIInterpType`."""

    dtype: DALIDataType
    filters: int = 0
    columns = table.READ_COLUMNS


@dataclass(frozen=True)
class Parameter:
    """An operand with one value for each plane and channel."""

    dtype: DALIDataType
    columns = table.MAX_CHANNELS


@dataclass(frozen=True)
class Position:
    """An int32 operand that is a linear function of y and x."""

    columns = table.POSITION_COLUMNS


@dataclass(frozen=True)
class Apply:
    """A stage, called with earlier results by name. What it returns is converted to `dtype`."""

    stage: Any
    arguments: tuple[tuple[str, int], ...]
    dtype: DALIDataType
    columns = 0


Instruction = Read | Parameter | Position | Apply


@dataclass(frozen=True)
class Program:
    """All that is fixed when a kernel is compiled. The last instruction's result is stored."""

    instructions: tuple[Instruction, ...]
    dtype: DALIDataType
    channels: int
    pitch: int | None  # the output's stride along x, if it is the same for every plane

    @cached_property
    def columns(self) -> list[int]:
        """Where each instruction's columns start in a row of the table, and last, the row's length."""
        return list(itertools.accumulate((step.columns for step in self.instructions), initial=table.HEAD_COLUMNS))

    @cached_property
    def reads(self) -> list[tuple[int, Read]]:
        """The operands in memory, each with its first column."""
        return [(column, step) for column, step in zip(self.columns, self.instructions) if isinstance(step, Read)]


@cache
def in_memory(dtype: DALIDataType) -> str:
    """The `tl` type in which kernels see stored elements. Triton's interpreter cannot round to bfloat16."""
    return "uint8" if dtype is types.BOOL else dtype.storage.name


def in_registers(dtype: DALIDataType) -> DALIDataType:
    """The type in which stages see elements: 16-bit floats are widened."""
    return types.FLOAT if dtype in (types.FLOAT16, types.BFLOAT16) else dtype


@jit
def _from_bfloat16(bits: tl.tensor) -> tl.tensor:
    return (bits.to(tl.int32) << 16).to(tl.float32, bitcast=True)


@jit
def _to_bfloat16(value: tl.tensor) -> tl.tensor:
    bits = value.to(tl.float32).to(tl.int32, bitcast=True)
    return tl.where(value != value, 0x7FC0, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.int16)


def _packed(value: str, dtype: DALIDataType) -> str:
    if dtype is types.BFLOAT16:
        return f"from_float({value})"
    return f"({value} != 0).to(tl.uint8)" if dtype is types.BOOL else f"{value}.to(tl.{in_memory(dtype)})"


def _unpacked(value: str, dtype: DALIDataType) -> str:
    if dtype is types.BFLOAT16:
        return f"to_float({value})"
    return f"{value}.to(tl.float32)" if dtype is types.FLOAT16 else value


def _expression(step: Instruction, index: int, column: int, channel: int) -> str:
    entry = f"row + {column + channel}"
    match step:
        case Read(dtype, filters):
            return f"read{index}_{channel}" if filters else _unpacked(f"read{index}_{channel}", dtype)
        case Parameter(types.FLOAT64):
            return f"tl.load({entry}).to(tl.float64, bitcast=True)"
        case Parameter(dtype):
            return f"load_float({entry})" if dtype.is_float else f"tl.load({entry}).to(tl.{in_memory(dtype)})"
        case Position():
            slopes = f"load_int(row + {column + table.SLOPE_Y}) * y + load_int(row + {column + table.SLOPE_X}) * x"
            return f"load_int({entry}) + {slopes}"
        case Apply(_, arguments, dtype):
            named = ", ".join(f"{name}=value{source}_{channel}" for name, source in arguments)
            return _unpacked(_packed(f"stage{index}({named})", dtype), dtype)


def pixel_function(program: Program) -> Any:
    """`pixel(row, y, x, *each channel of each read)`, which returns each channel to store."""
    steps, channels = list(enumerate(program.instructions)), range(program.channels)
    reads = [f"read{index}_{channel}" for index, step in steps if isinstance(step, Read) for channel in channels]
    body = [
        f"value{index}_{channel} = {_expression(step, index, column, channel)}"
        for (index, step), column in zip(steps, program.columns)
        for channel in channels
    ]
    results = (_packed(f"value{len(steps) - 1}_{channel}", program.dtype) for channel in channels)
    # Padded to a fixed length, because Triton unwraps a tuple of one.
    body.append(f"return {', '.join([*results, *['x'] * (table.MAX_CHANNELS - program.channels)])}")
    names = {f"stage{index}": step.stage for index, step in steps if isinstance(step, Apply)}
    names |= {"load_int": table.load_int, "load_float": table.load_float}
    names |= {"from_float": _to_bfloat16, "to_float": _from_bfloat16}
    return define("pixel", ["row", "y", "x", *reads], body, names)


_definitions = itertools.count()


def define(name: str, parameters: list[str], body: list[str], names: dict[str, Any]) -> Any:
    """A jit function made from lines of text, which may use `tl` and `names`."""
    lines = [f"def {name}({', '.join(parameters)}):\n", *(f"    {line}\n" for line in body)]
    file = f"<headrace {name} {next(_definitions)}>"
    linecache.cache[file] = (0, None, lines, file)  # Triton compiles from a function's source.
    namespace = {"__name__": __name__, "tl": tl, **names}
    exec(compile("".join(lines), file, "exec"), namespace)
    return jit(namespace[name])
