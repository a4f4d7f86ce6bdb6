"""The errors and warnings that headrace raises. The errors are `RuntimeError`s, as DALI's are."""

from collections.abc import Callable
from typing import Any

import numpy as np


class HeadraceError(RuntimeError):
    """The base of every error below. If one `sample` of a batch is at fault, that is its place there."""

    sample: int | None = None
    records: tuple[str, ...] = ()  # where to find the records that the sample was made from, if readers gave it


class ArgumentError(HeadraceError, ValueError):
    """An argument is wrong, or does not suit the data it is applied to."""


class DataError(HeadraceError):
    """A data set or one of its records is missing or damaged."""


class FunctionError(HeadraceError):
    """The user's own function raised an exception, which is this one's `__cause__`."""


class DamageWarning(UserWarning):
    """A picture decodes, but shows signs of damage."""


class SampleError(HeadraceError):
    """One sample of a batch is at fault. The pipeline raises it again as a `kind` that names the record."""

    def __init__(self, sample: int, cause: str, kind: type[HeadraceError] = DataError) -> None:
        super().__init__(cause)
        self.sample: int = sample
        self.kind = kind


def require(valid: Any, cause: Callable[[int], str], kind: type[HeadraceError] = ArgumentError) -> None:
    """Blame the first sample with a false entry in `valid`, an array whose first axis is the batch."""
    if np.count_nonzero(valid) < valid.size:  # Several times quicker than `all`.
        sample = int(np.argwhere(~valid)[0, 0])
        raise SampleError(sample, cause(sample), kind)
