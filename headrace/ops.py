"""The operators as classes, derived from their declarations in `fn`: `fn.readers.caffe` is `ops.readers.Caffe`.

An instance takes arguments when it is made, when it is called, or both, and each call adds an operator to the graph.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from types import ModuleType
from typing import Any, ClassVar

from headrace import fn
from headrace.errors import ArgumentError
from headrace.fn import _old_names
from headrace.fn._declaration import missing_operators
from headrace.pipeline import DataNode

_SPELLINGS = {word.lower(): word for word in ["BBox", "COCO", "DL", "LMDB", "MXNet", "RMS", "ROI", "TFRecord"]}


class Operator:
    """The base of every class here."""

    function: ClassVar[Any]
    defaults: ClassVar[dict[str, Any]] = {}

    def __init__(self, *positional: Any, **arguments: Any) -> None:
        self._arguments = self.function.check(positional, arguments)

    @property
    def device(self) -> str:
        return (self.defaults | self._arguments).get("device", "cpu")

    def __call__(self, *inputs: Any, **arguments: Any) -> Any:
        given = self.function.check((), arguments, self._arguments)
        return self.function(*inputs, **(self.defaults | self._arguments | given))


class Compose:
    """Calls operators in turn, each on the outputs of the one before. Those move to the GPU when one runs there."""

    def __init__(self, op_list: Sequence[Callable[..., Any]]) -> None:
        self._operators = list(op_list)
        if not self._operators or not all(map(callable, self._operators)):
            raise ArgumentError("Compose takes a list of one or more operators")

    def __call__(self, *inputs: DataNode, **arguments: Any) -> Any:
        """`arguments` go to the first."""
        result = self._operators[0](*inputs, **arguments)
        for operator in self._operators[1:]:
            result = operator(*(result if isinstance(result, list | tuple) else [result]))
        return result


def operator_class(function: Any, module: str, name: str | None = None, **defaults: Any) -> type[Operator]:
    name = name or "".join(_SPELLINGS.get(word, word.title()) for word in function.__name__.split("_"))
    members = {"function": staticmethod(function), "defaults": defaults, "__doc__": function.__doc__}
    return type(name, (Operator,), members | {"__module__": module})


def _members(family: ModuleType, module: str) -> Iterator[tuple[str, Any]]:
    for name in family.__all__:
        if isinstance(member := getattr(family, name), ModuleType):
            sys.modules[f"{module}.{name}"] = inner = ModuleType(f"{module}.{name}", member.__doc__)
            classes = dict(_members(member, inner.__name__))
            vars(inner).update(classes, __getattr__=missing_operators(inner.__name__, list(classes)))
            yield name, inner
        else:
            yield (made := operator_class(member, module)).__name__, made


_CLASSES = dict(_members(fn, __name__))
_missing = missing_operators(__name__, ["Compose", *_CLASSES])
for _name, (_path, _defaults) in _old_names.OPERATORS.items():
    _CLASSES[_name] = operator_class(attrgetter(_path)(fn), __name__, _name, **_defaults)
globals().update(_CLASSES)
__path__: list[str] = []  # As a package, it lets `import headrace.ops.readers` work.


def __getattr__(name: str) -> Any:
    return _missing(name)
