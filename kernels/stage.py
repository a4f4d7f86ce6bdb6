"""A stage is a function of elements, written with Triton's names. It is run once, on values that record what it does.

Both devices compile that record, so they agree on its meaning. Built-in stages and users' are all of this kind.
"""

import itertools
import linecache
import threading
import traceback
from collections.abc import Callable
from types import CodeType
from typing import Any

from headrace.errors import ArgumentError
from headrace.kernels.expression import decide, tensor, typed, where
from headrace.kernels.trace import Trace
from headrace.kernels.translation import Translator, is_authors

_MOST_PATHS, _MOST_BRANCHES = 256, 32
_translating = threading.RLock()  # Pipelines share stages, and a translation is filled in as it runs.


class Stage:
    """A decorator. `call(function, arguments)` may adapt the arguments and results of the function."""

    def __init__(self, function: Any, call: Callable[..., Any] | None = None) -> None:
        self.fn: Any = getattr(function, "fn", function)
        self.translate = Translator()
        self._call = call or (lambda function, arguments: function(**arguments))

    def __call__(self, arguments: dict[str, Any]) -> list[tensor]:
        """The function's results. What it cannot do raises an error that quotes its author's line."""
        try:
            with _translating:
                return _every_path(lambda: self._call(self.translate(self.fn), arguments), [], itertools.count(1))
        except Exception as error:
            lines = [(at.f_code, line) for at, line in traceback.walk_tb(error.__traceback__) if is_authors(at)]
            code, line = lines[-1] if lines else (self.fn.__code__, self.fn.__code__.co_firstlineno)
            raise compile_error(str(error) or type(error).__name__, code, line) from error


def compile_error(cause: str, code: CodeType, line: int) -> ArgumentError:
    text = linecache.getline(code.co_filename, line).strip()
    place = f'File "{code.co_filename}", line {line}, in {code.co_name}' + (f"\n    {text}" if text else "")
    return ArgumentError(f"it cannot be compiled: {cause}\n  {place}")


def _every_path(run: Callable[[], Any], forced: list[bool], paths: Any) -> list[tensor]:
    """Run a function down each way through its branches, after the `forced` ones, and select among the results."""
    taken: dict[Trace, tuple[tensor, bool]] = {}
    path = next(paths)

    def choose(condition: tensor) -> bool:
        if len(taken) >= _MOST_BRANCHES or path > _MOST_PATHS:
            raise TypeError("a loop, or too many branches, depend on a parameter; annotate it with tl.constexpr")
        way = forced[len(taken)] if len(taken) < len(forced) else True
        key = Trace.of([condition])
        if key in taken and next(repeats) > _MOST_PATHS:
            raise TypeError("this loop never ends")
        return taken.setdefault(key, (condition, way))[1]

    repeats = itertools.count()
    token = decide.set(choose)
    try:
        returned = run()
    finally:
        decide.reset(token)
    if returned is None:
        raise TypeError("it returns nothing")
    results = [typed(result) for result in (returned if isinstance(returned, tuple | list) else [returned])]
    branches = list(taken.values())
    for depth in reversed(range(len(forced), len(branches))):
        others = _every_path(run, [*(way for _, way in branches[:depth]), False], paths)
        if len(others) != len(results):
            raise TypeError(f"one branch returns {len(results)} values, and another {len(others)}")
        results = [where(branches[depth][0], result, other) for result, other in zip(results, others)]
    return results
