"""DALI's mark for the callbacks of parallel sources."""

from typing import TypeVar

Function = TypeVar("Function")


def pickle_by_value(function: Function) -> Function:
    """This has no effect: a function that workers cannot import is always sent whole."""
    return function
