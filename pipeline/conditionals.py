"""`if` for each sample: what a rewritten function calls, and the operator that joins the arms of a fork.

Each arm's code runs once, as the graph is defined. The operators that it makes see only the samples that take it.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, MethodType
from typing import Any, NoReturn, TypeVar

import numpy as np

from headrace import types
from headrace.pipeline.arithmetic import expression
from headrace.pipeline.containers import Containers
from headrace.pipeline.graph import Branch, DataNode, Fork, Operator, as_node, current_branch, user_line
from headrace.pipeline.merging import merge
from headrace.pipeline.rewriting import RUNTIME, rewritten

F = TypeVar("F", bound=Callable[..., Any])

_LIBRARIES = sys.stdlib_module_names | {"headrace", "numba", "numpy", "paddle", "PIL", "scipy", "torch", "triton"}


def do_not_convert(function: F) -> F:
    """Keep a function, and those that it calls, as they are under `enable_conditionals`."""
    function.is_plain_python = True  # type: ignore[attr-defined]
    return function


def converted(function: Any) -> Any:
    """A callable like this one, whose conditions may be nodes, as may those of the functions that it calls."""
    if isinstance(function, functools.partial):
        return functools.partial(converted(function.func), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return MethodType(converted(function.__func__), function.__self__)
    if not isinstance(function, FunctionType):
        call = next((vars(kind)["__call__"] for kind in type(function).__mro__ if "__call__" in vars(kind)), None)
        return MethodType(converted(call), function) if isinstance(call, FunctionType) else function
    names, old = function.__globals__, function.__code__
    if names.get("__name__", "").partition(".")[0] in _LIBRARIES or hasattr(function, "is_plain_python"):
        return function
    if not (code := rewritten(old, old.co_filename)):
        return function
    cells = dict(zip(old.co_freevars, function.__closure__ or ())) | {RUNTIME: CellType(sys.modules[__name__])}
    closure = tuple(cells.get(name, CellType()) for name in code.co_freevars)
    made = FunctionType(code, names, function.__name__, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class _Unjoined:
    """Stands for a variable that has no one value after an `if`. That is no fault until it is used."""

    def __init__(self, reason: str) -> None:
        self._reason = f"a value that {reason} of the `if` at {user_line()}"

    def __repr__(self) -> str:
        return self._reason

    def _refuse(self, *_: Any) -> NoReturn:
        raise TypeError(f"this uses {self._reason}")

    __bool__ = __call__ = __iter__ = __getitem__ = __index__ = __float__ = __eq__ = __lt__ = __gt__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __neg__ = _refuse


def joined(fork: Fork, results: Sequence[Any]) -> Any:
    """One node from a node or numbers for each arm. Lists, tuples and dicts of those are joined item by item."""
    first = results[0]
    if all(result is first for result in results):
        return first
    if unjoined := [result for result in results if isinstance(result, _Unjoined)]:
        return unjoined[0]
    kinds = {type(result) for result in results}
    if len(kinds) == 1 and isinstance(first, str | int | float) and len(set(results)) == 1:
        return first
    if kinds == {dict} and all(result.keys() == first.keys() for result in results):
        return {key: joined(fork, [result[key] for result in results]) for key in first}
    if all(issubclass(kind, list | tuple) for kind in kinds) and len(set(map(len, results))) == 1:
        items = [joined(fork, column) for column in zip(*results)]
        return getattr(first, "_make", type(first))(items)
    numeric = DataNode | int | float | np.ndarray | np.generic | types.ScalarConstant | list | tuple
    with contextlib.suppress(TypeError, ValueError):
        if all(issubclass(kind, numeric) for kind in kinds):
            return _merged(fork, tuple(map(as_node, results)))
    return _Unjoined("is no node or number, and differs between the branches")


def _merged(fork: Fork, nodes: tuple[DataNode, ...]) -> DataNode:
    def plan(call: Any) -> Any:
        call.operator.varies = True
        scopes = ((arm, call.scope_of(Branch(fork, arm))) for arm in range(fork.arms))
        arms = {arm: (scope, scope.value(nodes[arm])) for arm, scope in scopes if scope}
        return merge(call.scope.choices[fork], arms, fork.is_if, call.on_gpu)

    device = "gpu" if any(node.device == "gpu" for node in nodes) else "cpu"
    return DataNode(Operator("if" if fork.is_if else "select", plan, device, nodes, joins=fork))


def switch(selector: DataNode, arms: Sequence[Callable[[], Any]], is_if: bool = False) -> Any:
    """For each sample, what `arms[selector]` returns."""
    fork, results = Fork(selector, len(arms), is_if, current_branch.get()), []
    try:
        for number, arm in enumerate(arms):
            current_branch.set(Branch(fork, number))
            results.append(arm())
    finally:
        current_branch.set(fork.parent)
    return joined(fork, results)


def _found(getters: Sequence[Callable[[], Any]]) -> dict[int, Any]:
    """By number, the values of those that have one."""
    found = {}
    for number, getter in enumerate(getters):
        with contextlib.suppress(NameError, AttributeError, LookupError):
            found[number] = getter()
    return found


class If:
    """An `if` statement. `getters` read what its arms assign to, and `values` has what to assign next, by number.

    Items whose place may change within an arm are found from their `holders`, each so many levels above them.
    """

    def __init__(
        self, test: Any, *getters: Callable[[], Any], holders: Sequence[tuple[Callable[[], Any], int]]
    ) -> None:
        self._fork = Fork(test, 2, True, current_branch.get()) if isinstance(test, DataNode) else None
        self._is_true, self._getters, self._holders = bool(self._fork or test), getters, holders
        self.values: dict[int, Any] = {}

    def first(self) -> bool:
        if self._fork:
            self._before, held = _found(self._getters), _found([getter for getter, _ in self._holders])
            roots = [(value, self._holders[number][1]) for number, value in held.items()]
            roots += [(value, 1) for value in self._before.values() if isinstance(value, list | dict | np.ndarray)]
            self._containers = Containers(roots)  # The second kind, since `+=` changes them in place.
            current_branch.set(Branch(self._fork, 1))
        return self._is_true

    def second(self) -> bool:
        if not self._fork:
            return not self._is_true
        self._taken, self._absent = _found(self._getters), _Unjoined("is set in only one branch")
        self._containers.rewind()
        self.values = {number: self._before.get(number, self._absent) for number in self._taken}
        current_branch.set(Branch(self._fork, 0))
        return True

    def join(self) -> bool:
        if not (fork := self._fork):
            return False

        def both(second: Any, first: Any) -> Any:
            return joined(fork, [second, self._containers.from_first_arm(first, second)])

        current_branch.set(fork.parent)
        state = _found(self._getters)
        self.values = {number: both(value, self._taken.get(number, self._absent)) for number, value in state.items()}
        self._containers.join(both, self._absent, self._before.values())
        return True


def either(test: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    if isinstance(test, DataNode):
        return switch(test, [otherwise, then], is_if=True)
    return then() if test else otherwise()


def negated(value: Any) -> Any:
    return expression("==", value, 0) if isinstance(value, DataNode) else not value


def _truth(value: Any) -> Any:
    return either(value, lambda: True, lambda: False)


def every(first: Callable[[], Any], *others: Callable[[], Any]) -> Any:
    """`and`. As in Python, a later operand is worked out only for the samples that need it."""
    value = first()
    if others and isinstance(value, DataNode):
        return either(value, lambda: _truth(every(*others)), lambda: False)
    return every(*others) if others and value else value


def some(first: Callable[[], Any], *others: Callable[[], Any]) -> Any:
    """`or`."""
    value = first()
    if others and isinstance(value, DataNode):
        return either(value, lambda: True, lambda: _truth(some(*others)))
    return some(*others) if others and not value else value


def defined(function: Callable[[], Any]) -> Any:
    """Call a pipeline's function. An exception inside a branch does not leave this thread there."""
    token = current_branch.set(None)
    try:
        return converted(function)()
    finally:
        current_branch.reset(token)
