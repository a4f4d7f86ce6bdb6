"""Poisson noise, in a fixed number of steps, so that it fuses like any other stage."""

from headrace.kernels.language import tl
from headrace.kernels.noise import random_of
from headrace.kernels.stage import Stage

_SMALL = 8.0  # Under this mean, counts are drawn exactly.
_TERMS = 26  # A larger count is then rarer than float32 can draw.


@Stage
def shot(value: tl.tensor, factor: tl.tensor, **place: tl.tensor) -> tl.tensor:
    """A large count is a normal draw with the Cornish-Fisher terms, so its distribution is within 4e-4."""
    random, level = random_of(place), value.to(factor.dtype)
    mean = tl.maximum(level / tl.where(factor == 0, 1.0, factor), 0.0)
    small = tl.minimum(mean, _SMALL).to(tl.float32)
    chance, left, few = tl.exp(-small), random.uniform(), 0.0
    for count in range(1, _TERMS + 1):
        left = left - chance
        few = few + (left >= 0).to(tl.float32)
        chance = chance * small * (1.0 / count)
    z, root = random.normal(), tl.sqrt(tl.maximum(mean, _SMALL).to(tl.float32))
    many = tl.floor(mean + root * z + (z * z + 2.0) * (1.0 / 6 - z / (72.0 * root)))
    return tl.where(factor == 0, level, tl.where(mean < _SMALL, few, tl.maximum(many, 0.0)) * factor)
