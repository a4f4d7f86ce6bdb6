"""Every operator, and the example that ends its docstring. The reference, the tests and the benchmarks run those."""

from collections.abc import Callable, Collection, Iterator
from types import ModuleType
from typing import Any

import numpy as np

from bench.cases import Kit
from headrace import fn


def operators(family: ModuleType = fn) -> Iterator[Any]:
    for name in family.__all__:
        member = getattr(family, name)
        yield from operators(member) if isinstance(member, ModuleType) else [member]


def example(function: Any) -> str:
    return function.__doc__.partition(">>> ")[2].strip()


def results(function: Any, **names: Any) -> list[Any]:
    """The nodes that an operator's example makes, from the `names` that it may use."""
    exec(example(function), {"np": np} | names, made := {})
    return list(made.values())


def _case(function: Any) -> Callable[[Kit], Any]:
    def graph(k: Kit) -> Any:
        labels = k.fn.external_source(lambda: np.arange(k.count, dtype=np.int32)[:, None] % 2)
        return results(function, fn=k.fn, types=k.types, images=k.images, jpegs=k.host("jpegs"), labels=labels)[0]

    return graph


def cases(covered: Collection[str]) -> dict[str, Callable[[Kit], Any]]:
    """A case from the first result of the example of each operator that is not `covered`."""
    return {
        function.kind + ", random" * ("seed" in function.annotations or "random" in example(function)): _case(function)
        for function in operators()
        if function.kind not in covered
    }
