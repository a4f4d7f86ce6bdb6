"""The graph that a user's code builds: operators, and the nodes that join them."""

import inspect
import itertools
import math
import os
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from headrace import types
from headrace.absent import names_what_it_lacks
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import primitives
from headrace.readers import keys

_ARITHMETIC, _BITWISE = ["+", "-", "*", "/", "//", "%", "pow"], ["&", "|", "^", "<<", ">>"]


def user_line() -> str:
    """Where the code is that called into headrace."""
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "headrace":
        frame = frame.f_back
    return f"{frame.f_code.co_filename}, line {frame.f_lineno}" if frame else "an unknown line"


@dataclass(frozen=True, eq=False)
class Fork:
    """Sends each sample of `parent` to one of so many `arms`, by its `selector`: a number, or for an `if`, a truth."""

    selector: "DataNode"
    arms: int
    is_if: bool
    parent: "Branch | None"


class Branch(NamedTuple):
    fork: Fork
    arm: int


current_branch: ContextVar[Branch | None] = ContextVar("current_branch", default=None)


def encloses(outer: Branch | None, inner: Branch | None) -> bool:
    return outer == inner or (inner is not None and encloses(outer, inner.fork.parent))


@dataclass(eq=False)
class Operator:
    """One call of an operator. For each batch, `plan(call, *inputs)` turns input values into output values."""

    kind: str
    plan: Callable[..., Any]
    device: str = "cpu"
    inputs: tuple["DataNode", ...] = ()
    arguments: dict[str, Any] = field(default_factory=dict)  # those that were given: constants or nodes
    source: Any = None  # for a reader or an external source, what the pipeline opens when it is built
    varies: bool = field(default=False, init=False)  # set once its plan has depended on more than shapes and types
    branch: Branch | None = field(default_factory=current_branch.get)  # It sees only the samples that go there.
    joins: Fork | None = None  # if its inputs come from the arms of one
    input_set: object = None  # shared by the operators made for one list of inputs, which draw alike
    line: str = field(default_factory=user_line)
    serial: int = field(default_factory=itertools.count().__next__, init=False)

    def __post_init__(self) -> None:
        if self.source:  # A reader takes every sample of the batch, wherever it is written.
            self.branch = None
        for source in self.upstream if self.joins is None else ():
            if not encloses(source.branch, self.branch):
                raise self.error(ArgumentError, f"an input {leaked(source)}")

    @property
    def name(self) -> str | None:
        return self.arguments.get("name")

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name!r}" if self.name else self.kind

    @property
    def upstream(self) -> list["Operator"]:
        selectors = (fork.selector for fork in (self.branch and self.branch.fork, self.joins) if fork)
        given = (*self.inputs, *self.arguments.values(), *selectors)
        return [node.operator for node in given if isinstance(node, DataNode)]

    def error(self, kind: type[HeadraceError], cause: object) -> HeadraceError:
        """An error that says which operator it came from, and where the user made that."""
        return kind(f"{self.label}: {cause}{os.linesep}The operator was made at {self.line}.")


def leaked(operator: Operator) -> str:
    return (
        f"was made at {operator.line}, inside a branch, so only some samples have it; "
        "assign it to a variable in every branch, and use that"
    )


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> "DataNode":
        from headrace.pipeline.arithmetic import expression  # It makes nodes.

        return expression(name, *operands[:: -1 if reflected else 1])

    return method


@names_what_it_lacks
@dataclass(frozen=True, eq=False)
class DataNode:
    """An operator's output: a batch that will exist each time the pipeline runs. Arithmetic on it makes operators."""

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

    __add__, __sub__, __mul__, __truediv__, __floordiv__, __mod__, __pow__ = map(_method, _ARITHMETIC)
    __radd__, __rsub__, __rmul__, __rtruediv__, __rfloordiv__, __rmod__, __rpow__ = (
        _method(n, True) for n in _ARITHMETIC
    )
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_method, _BITWISE)
    __rand__, __ror__, __rxor__, __rlshift__, __rrshift__ = (_method(name, True) for name in _BITWISE)
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_method, ["==", "!=", "<", "<=", ">", ">="])
    __neg__, __invert__, __abs__ = map(_method, ["negate", "~", "abs"])
    __hash__ = object.__hash__
    __array_ufunc__ = None  # An array on the left then leaves the operation to the node.

    __iter__ = None  # Python would otherwise index a node for ever.

    def __getitem__(self, key: Any) -> "DataNode":
        """Index and slice each sample, as in NumPy."""
        from headrace.pipeline.subscripts import subscript  # It makes nodes.

        return subscript(self, key)

    def shape(self, *, dtype: Any = None, device: str = "cpu") -> "DataNode":
        """Each sample's shape, which needs none of its elements."""
        from headrace.pipeline.subscripts import shape_of

        return shape_of(self, dtype, device)

    def __pos__(self) -> "DataNode":
        return self

    def __bool__(self) -> bool:
        raise TypeError(
            "a DataNode has a value for each sample, so only `if`, `and`, `or` and `not` can test it, in a pipeline "
            "with enable_conditionals=True; such an `if` cannot break, continue, yield, or return from within a "
            "loop, `with` or `try`, and its function needs a source file"
        )

    def __repr__(self) -> str:
        return f"DataNode({self.operator.kind}, device={self.device!r})"


def as_node(given: Any) -> DataNode:
    """A node as it is, or numbers as a constant."""
    if isinstance(given, DataNode):
        return given
    if isinstance(given, list | tuple) and any(isinstance(item, DataNode) for item in given):
        raise TypeError(f"expected one node, not a {type(given).__name__} of {len(given)}; unpack it first")
    return constant(given)


def constant(
    value: Any, dtype: Any = None, shape: Any = None, layout: str | None = None, device: str | None = None, **named: Any
) -> DataNode:
    """As in DALI, 64-bit numbers with no `dtype` become 32-bit, except NumPy's scalar integers, and large ones."""
    if isinstance(value, types.ScalarConstant):
        value, dtype = value.value, value.dtype if dtype is None else dtype
    array = np.array(value.detach().cpu().numpy() if hasattr(value, "detach") else value, order="C")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected an operator's output or numbers, not {value!r:.80}")
    if dtype is not None:
        is_kept = array.dtype.kind != "f" and not dtype.is_float and (array.astype(dtype.storage) == array).all()
        array = array.astype(dtype.storage) if is_kept else np.array(primitives.convert_numbers(array * 1.0, dtype))
    elif array.dtype == np.float64:
        array = array.astype(np.float32)
    elif array.itemsize == 8 and not isinstance(value, np.generic):
        narrow = array.astype(f"{array.dtype.kind}4")
        array = narrow if (narrow == array).all() else array
    if shape is not None:
        shape = tuple(np.atleast_1d(shape).astype(int).tolist())
        if array.size not in (1, math.prod(shape)):
            raise ArgumentError(f"a constant of {array.size} values cannot have the shape {shape}")
        array = np.resize(array, shape)
    if (layout and len(layout) != array.ndim) or device not in (None, "cpu", "gpu"):
        raise ArgumentError(f"layout={layout!r} and device={device!r} do not suit a constant of shape {array.shape}")
    array = array.astype(array.dtype.newbyteorder("="))
    final = types.to_dali_type(array.dtype) if dtype is None else dtype

    def plan(call: Any) -> Any:
        return primitives.convert(primitives.constant(array, call.size, layout or ""), final)

    return DataNode(Operator("constant", plan, device or "cpu", arguments={"name": named.get("name")}, branch=None))


types.make_constant_node = constant


def ancestors(operators: Iterable[Operator]) -> list[Operator]:
    """These operators and all that they depend on, each after its inputs."""
    found, waiting = set(), list(operators)
    while waiting:
        if (operator := waiting.pop()) not in found:
            found.add(operator)
            waiting += operator.upstream
    return sorted(found, key=lambda operator: operator.serial)


class Graph:
    """The operators that some outputs need, and those that are `preserved` for their effects, each with its seed."""

    def __init__(self, outputs: Sequence[DataNode], seed: int, preserved: Sequence[Operator] = ()) -> None:
        self.outputs = outputs
        for operator in (node.operator for node in outputs if node.operator.branch):
            raise ArgumentError(f"an output {leaked(operator)}")
        self.operators = ancestors([*(node.operator for node in outputs), *preserved])
        self.seeds: dict[Operator, int] = {}
        names = set()
        places: dict[object, int] = {}
        # Copies to the GPU and other operators with no draws are not counted, so adding one changes no random number.
        for place, operator in enumerate(operator for operator in self.operators if "seed" in operator.arguments):
            own, place = operator.arguments["seed"], places.setdefault(operator.input_set or operator, place)
            self.seeds[operator] = own if own >= 0 else int(keys.combine(seed, place)[0])
        for operator in self.operators:
            if operator.name in names:
                raise operator.error(ArgumentError, "another operator has the same name")
            if operator.name:
                names.add(operator.name)
