"""Recorded values as straight-line code, which is the key of what is compiled, and that code as a jit function."""

import itertools
import linecache
from collections.abc import Sequence
from typing import Any, NamedTuple

from headrace.kernels.expression import dtype, float32, int1, tensor
from headrace.kernels.guards import sections
from headrace.kernels.language import jit, tl


class Line(NamedTuple):
    operation: str
    dtype: dtype
    operands: tuple[int, ...]  # earlier lines
    detail: str


class Trace(NamedTuple):
    """Each line is needed for some result, and no two are alike."""

    lines: tuple[Line, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, results: Sequence[tensor]) -> "Trace":
        needed: dict[int, tensor] = {}
        waiting = list(results)
        while waiting:
            if (value := waiting.pop()).serial not in needed:
                needed[value.serial] = value
                waiting += value.operands
        lines: dict[Line, int] = {}
        places: dict[int, int] = {}
        for serial, value in sorted(needed.items()):
            operands = tuple(places[operand.serial] for operand in value.operands)
            places[serial] = lines.setdefault(Line(value.operation, value.dtype, operands, value.detail), len(lines))
        return cls(tuple(lines), tuple(places[result.serial] for result in results))


def _in_triton(line: Line) -> str:
    names, kind = [f"v{operand}" for operand in line.operands], f"tl.{line.dtype.name}"
    match line.operation:
        case "argument":
            return line.detail
        case "constant":
            return (
                f"tl.full((), {f'float({line.detail!r})' if 'n' in line.detail else line.detail}, {kind})"  # inf, nan
            )
        case "to" | "bitcast":
            return f"{names[0]}.to({kind}, bitcast={line.operation == 'bitcast'})"
        case "load":
            return f"tl.load({names[0]} + {names[1]})"
        case "/" | "sqrt" if line.dtype == float32:  # Triton's usual ones are approximate, so `x // x` could be 0.
            return f"tl.{'div' if line.operation == '/' else 'sqrt'}_rn({', '.join(names)})"
        case name if name.isidentifier():
            return f"tl.{name}({', '.join(names)})"
    return f" {line.operation} ".join(names)


def as_jit(name: str, parameters: list[str], trace: Trace, blocks: Sequence[str]) -> Any:
    """A jit function that returns the trace's results. The parameters in `blocks` are such, and the rest scalars."""
    combined = {operand for line in trace.lines if line.operation in "&|^" for operand in line.operands}
    body = []
    for guard, places, exports in sections(*trace, blocks):
        if guard:
            body += [f"v{at} = tl.full({blocks[0]}.shape, 0, tl.{trace.lines[at].dtype.name})" for at in exports]
            body.append(f"if {' & '.join(f'tl.where(v{at}, {truth}, {not truth})' for at, truth in guard)}:")
        for place in places:
            text = _in_triton(line := trace.lines[place])
            if place in combined and line.dtype == int1:  # The interpreter gives a comparison of scalars their type.
                text = f"tl.where({text}, True, False)"
            body.append(f"{'    ' * bool(guard)}v{place} = {text}")
    return define(name, parameters, [*body, "return " + ", ".join(f"v{result}" for result in trace.results)], {})


_definitions = itertools.count()


def define(name: str, parameters: list[str], body: list[str], names: dict[str, Any]) -> Any:
    """A jit function made from lines of text, which may use `tl` and `names`."""
    lines = [f"def {name}({', '.join(parameters)}):\n", *(f"    {line}\n" for line in body)]
    file = f"<headrace {name} {next(_definitions)}>"
    linecache.cache[file] = (0, None, lines, file)  # Triton compiles from a function's source.
    namespace = {"__name__": __name__, "tl": tl, **names}
    exec(compile("".join(lines), file, "exec"), namespace)
    return jit(namespace[name])
