"""The lists, dicts, arrays and objects that the arms of an `if` may change in place. Neither arm sees the other's."""

import itertools
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from headrace.pipeline.graph import DataNode


def _memory(value: Any) -> Any:
    """The list, dict or array that holds a value's items or attributes, or None."""
    if isinstance(value, list | dict | np.ndarray):
        return value
    attributes = getattr(value, "__dict__", None)
    return attributes if isinstance(attributes, dict) and not isinstance(value, DataNode) else None


def _reached(value: Any, depth: int) -> Iterable[Any]:
    """The memory that an assignment to `value` with so many indices and attributes after it can change."""
    if (memory := _memory(value)) is not None:
        yield memory
    items = memory.values() if isinstance(memory, dict) else value if isinstance(value, list | tuple) else ()
    for item in items if depth > 1 else ():
        yield from _reached(item, depth - 1)


def _refill(memory: Any, contents: Any) -> None:
    if isinstance(memory, dict):
        for key in [key for key in memory if key not in contents]:
            del memory[key]
        for key, item in contents.items():
            if key not in memory or memory[key] is not item:
                memory[key] = item
    elif isinstance(memory, list):
        memory[:] = contents
    elif memory.tobytes() != contents.tobytes():
        memory[...] = contents


class Containers:
    def __init__(self, roots: Iterable[tuple[Any, int]]) -> None:
        self._all = {id(memory): memory for root in roots for memory in _reached(*root)}
        self._before = self._copies()

    def _copies(self) -> dict[int, Any]:
        return {key: memory.copy() for key, memory in self._all.items()}

    def rewind(self) -> None:
        """Between the arms."""
        self._first = self._copies()
        for key, memory in self._all.items():
            _refill(memory, self._before[key])

    def from_first_arm(self, value: Any, other: Any) -> Any:
        """A value as the first arm left it, to be joined with the second arm's `other`."""
        contents = self._first.get(id(value), value)
        if isinstance(value, np.ndarray):
            return value if contents.tobytes() == value.tobytes() else contents
        if value is other:  # It is joined in place.
            return value
        if type(value) is dict:
            return {key: self.from_first_arm(item, None) for key, item in contents.items()}
        if type(value) in (list, tuple):
            return type(value)(self.from_first_arm(item, None) for item in contents)
        return contents

    def join(self, both: Callable[[Any, Any], Any], absent: Any, assigned: Collection[Any]) -> None:
        """Each item becomes `both(second, first)`. An array cannot hold a node, so it must be among the `assigned`."""
        joined: dict[int, Any] = {}
        for key, memory in self._all.items():
            first = self._first[key]
            if isinstance(memory, dict):
                names = {**memory, **first}
                joined[key] = {name: both(memory.get(name, absent), first.get(name, absent)) for name in names}
            elif isinstance(memory, list):
                joined[key] = [both(*pair) for pair in itertools.zip_longest(memory, first, fillvalue=absent)]
            elif memory.tobytes() != first.tobytes() and not any(memory is value for value in assigned):
                raise TypeError("a branch changes an array's elements in place; assign a new array to its variable")
        for key, contents in joined.items():
            _refill(self._all[key], contents)
