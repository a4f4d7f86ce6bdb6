"""Stages that draw random numbers. Their further arguments are a sample's `key` and the terms of an element's place."""

import functools
import operator
from typing import Any

from headrace.kernels.language import tl
from headrace.kernels.sampling import Random
from headrace.kernels.stage import Stage


def random_of(arguments: dict[str, Any]) -> Random:
    places = (value for name, value in arguments.items() if name.startswith("place "))
    return Random(arguments["key"], functools.reduce(operator.add, places))


@Stage
def gaussian(value: tl.tensor, mean: tl.tensor, stddev: tl.tensor, **place: tl.tensor) -> tl.tensor:
    return value.to(mean.dtype) + random_of(place).normal(mean, stddev)


@Stage
def salt_and_pepper(
    value: tl.tensor, salt: tl.tensor, pepper: tl.tensor, salted: tl.tensor, spoilt: tl.tensor, **place: tl.tensor
) -> tl.tensor:
    """A share of the elements is `spoilt`, and that includes the share that is `salted`."""
    draw = random_of(place).uniform()
    return tl.where(draw < salted, salt, tl.where(draw < spoilt, pepper, value))


@Stage
def standard_normal(**place: tl.tensor) -> tl.tensor:
    return random_of(place).normal()


@Stage
def uniform_below(end: tl.tensor, **place: tl.tensor) -> tl.tensor:
    return random_of(place).uniform(0.0, end)
