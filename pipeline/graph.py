"""The graph that a user's code builds: operators, and the nodes that join them."""

import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import primitives
from headrace.readers import keys


def user_line() -> str:
    """Where the code is that called into headrace."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "headrace":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else "an unknown line"


@dataclass(eq=False)
class Operator:
    """One call of an operator. For each batch, `plan(call, *inputs)` turns input values into output values."""

    kind: str
    plan: Callable[..., Any]
    device: str = "cpu"
    inputs: tuple["DataNode", ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)  # those that were given: constants or nodes
    source: Any = None  # for a reader or an external source, what the pipeline opens when it is built
    line: str = field(default_factory=user_line)
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    @property
    def name(self) -> str | None:
        return self.arguments.get("name")

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind

    @property
    def upstream(self) -> list["Operator"]:
        return [node.operator for node in (*self.inputs, *self.arguments.values()) if isinstance(node, DataNode)]

    def error(self, kind: type[HeadraceError], cause: object) -> HeadraceError:
        """An error that says which operator it came from, and where the user made that."""
        return kind(f"{self.label}: {cause}{os.linesep}The operator was made at {self.line}.")


@dataclass(frozen=True, eq=False)
class DataNode:
    """An operator's output: a batch that will exist each time the pipeline runs."""

    operator: Operator
    index: int = 0

    @property
    def device(self) -> str:
        return "cpu" if self.operator.device == "cpu" else "gpu"

    @property
    def name(self) -> str | None:
        return self.operator.name

    def gpu(self) -> "DataNode":
        """This node's data on the GPU."""
        return self if self.device == "gpu" else DataNode(Operator("gpu", lambda _, value: value, "gpu", (self,)))

    def cpu(self) -> "DataNode":
        """This node's data on the host. The pipeline waits for the GPU here."""
        if self.device == "cpu":
            return self
        return DataNode(Operator("cpu", lambda call, x: call.on_host(x) if x.on_gpu else x, "cpu", (self,)))

    def __bool__(self) -> bool:
        raise TypeError("a DataNode has a value for each sample, so `if`, `and`, `or` and `not` cannot test it")

    def __repr__(self) -> str:
        return f"DataNode({self.operator.kind}, device={self.device!r})"


def as_node(given: Any) -> DataNode:
    """A node as it is, or numbers as a constant. As in DALI, Python's numbers and float64 arrays become 32-bit."""
    if isinstance(given, DataNode):
        return given
    if isinstance(given, list | tuple) and any(isinstance(item, DataNode) for item in given):
        raise TypeError(f"expected one node, not a {type(given).__name__} of {len(given)}; unpack it first")
    array = np.array(given)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected an operator's output or numbers, not {given!r:.80}")
    if array.dtype == np.float64 or (array.dtype == np.int64 and not isinstance(given, np.ndarray | np.generic)):
        array = array.astype(f"{array.dtype.kind}4")
    types.to_dali_type(array.dtype)
    return DataNode(Operator("constant", lambda call: primitives.constant(array, call.size)))


def ancestors(operators: Iterable[Operator]) -> list[Operator]:
    """These operators and all that they depend on, each after its inputs."""
    found, waiting = set(), list(operators)
    while waiting:
        if (operator := waiting.pop()) not in found:
            found.add(operator)
            waiting += operator.upstream
    return sorted(found, key=lambda operator: operator.serial)


class Graph:
    """The operators that some outputs need, each with its seed."""

    def __init__(self, outputs: Sequence[DataNode], seed: int) -> None:
        self.outputs = outputs
        self.operators = ancestors(node.operator for node in outputs)
        self.seeds: dict[Operator, int] = {}
        names = set()
        # Copies to the GPU and other operators with no draws are not counted, so adding one changes no random number.
        for place, operator in enumerate(operator for operator in self.operators if "seed" in operator.arguments):
            own = operator.arguments["seed"]
            self.seeds[operator] = own if own >= 0 else int(keys.combine(seed, place)[0])
        for operator in self.operators:
            if operator.name in names:
                raise operator.error(ArgumentError, "another operator has the same name")
            if operator.name:
                names.add(operator.name)
