"""The named parameters of a user's function: what a call may give for them, and their values in a batch."""

import inspect
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.kernels.expression import tensor
from headrace.pipeline.arguments import Floats, checked
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.types import Array

_EMPTY = inspect.Parameter.empty


def own_parameters(function: Any, reserved: Sequence[str]) -> list[inspect.Parameter]:
    """Those of a function that is to become an operator, whose own arguments are `reserved`."""
    if not inspect.isfunction(function):
        raise ArgumentError(f"expected a function, not {function!r:.80}")
    parameters = list(inspect.signature(function).parameters.values())
    for parameter in parameters:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ArgumentError(f"{function.__name__} must have named parameters only, with no *, ** or /")
        if parameter.name in reserved:
            raise ArgumentError(f"{function.__name__} has a parameter {parameter.name!r}, which headrace needs itself")
    return parameters


def _annotation(parameter: inspect.Parameter) -> str:
    """As text, which it is already under `from __future__ import annotations`."""
    given = parameter.annotation
    return str(given if typing.get_args(given) else getattr(given, "__name__", given))


def _is_numeric(value: Any) -> bool:
    return bool(items := _flattened(value)) and all(isinstance(item, DataNode | int | float) for item in items)


def _flattened(value: Any) -> list[Any]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return [number for item in value for number in _flattened(item)] if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class Given:
    """One parameter in one call of an operator. It is `fixed` when the kernel is compiled, or else it is data."""

    name: str
    value: Any
    fixed: bool
    length: int | None = None  # of a tuple
    whole: bool | None = None  # whether it is int32, or None if that follows the type of its node
    seems_whole: bool = False  # a guess at that

    @classmethod
    def of(cls, parameter: inspect.Parameter, value: Any, tuples: bool) -> "Given":
        """With `tuples`, any constant list is one. Otherwise the default or the annotation must say so."""
        name, default, annotation = parameter.name, parameter.default, _annotation(parameter)
        if value is _EMPTY:
            raise ArgumentError(f"the argument {name!r} is required")
        if "constexpr" in annotation and isinstance(value, DataNode):
            raise ArgumentError(f"{name} is a tl.constexpr, so it takes a constant and not an operator's output")
        if "constexpr" in annotation or not (_is_numeric(value) or _is_numeric(default)):
            return cls(name, value, fixed=True)
        constant = None if isinstance(value, DataNode) else _flattened(value)
        if constant is not None:
            checked(name, constant[0] if len(constant) == 1 else constant, Floats)
            value = constant
        length = None
        if isinstance(default, list | tuple):
            length = len(_flattened(default))
        elif annotation.startswith("tuple[") and "..." not in annotation:
            length = annotation.count(",") + 1
        elif constant is not None and len(constant) > 1 and (annotation.startswith("tuple") or tuples):
            length = len(constant) if default is _EMPTY or default is None else None
        known = [*(_flattened(default) if _is_numeric(default) else ()), *(value if constant else ())]
        if "float" in annotation or annotation.removeprefix("tuple[").startswith(("int", "bool")):
            return cls(name, value, False, length, "float" not in annotation, "float" not in annotation)
        has_floats = any(isinstance(number, float) for number in known)
        whole = False if has_floats else True if constant else None
        return cls(name, value, False, length, whole, bool(known) and not has_floats)

    @property
    def flat_names(self) -> list[str]:
        """A name for each of its numbers."""
        return [] if self.fixed else [f"given {self.name} {place}" for place in range(self.length or 1)]

    def is_whole(self, value: tensor) -> bool:
        return value.dtype.kind != "f" if self.whole is None else self.whole

    def rows(self, call: Call, lengths: Sequence[int] | None) -> Array:
        """Its numbers for each sample, as int32 or float32."""
        rows = call.rows(self.value, self.name, lengths)
        whole = not call.value(self.value).dtype.is_float if self.whole is None else self.whole
        if whole:
            fits = (rows == np.floor(rows)) & (rows >= -(2**31)) & (rows < 2**31)
            require(fits, lambda i: f"{self.name}={rows[i].tolist()} must be whole, and fit 32 bits")
        return rows.astype((types.INT32 if whole else types.FLOAT).storage)
