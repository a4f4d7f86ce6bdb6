"""`if` for each sample."""

from collections.abc import Callable
from typing import Any

from headrace.errors import ArgumentError


def converted(function: Callable[..., Any]) -> Callable[..., Any]:
    raise ArgumentError("enable_conditionals=True is not supported")
