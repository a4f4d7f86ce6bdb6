"""The built-in pixel stages. Each is a jit function of one value and named parameters, and runs on both devices.

A parameter may be a number per sample or per channel, a position, or another batch: a stage cannot tell which.
"""

from headrace.kernels.language import jit, tl


@jit
def keep(value: tl.tensor) -> tl.tensor:
    """Every stage's result is converted to its declared type, so this one is a plain conversion."""
    return value


@jit
def clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    # Not tl.maximum: the devices disagree on what that does with NaN. Here NaN gives `low`.
    value = tl.where(value > low, value, low)
    return tl.where(value < high, value, high)


@jit
def round_and_clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor, half: tl.tensor) -> tl.tensor:
    """Round halves away from zero, given the truncation that follows. `half` is the float just below 0.5."""
    return clamp(value + tl.where(value < 0, -half, half), low, high)


@jit
def replace_above(value: tl.tensor, original: tl.tensor, limit: tl.tensor, replacement: tl.tensor) -> tl.tensor:
    return tl.where(original > limit, replacement, value)


@jit
def rounds_to_nonzero(value: tl.tensor) -> tl.tensor:
    return (tl.abs(value) >= 0.5) | (value != value)


@jit
def normalize(value: tl.tensor, mean: tl.tensor, factor: tl.tensor, shift: tl.tensor) -> tl.tensor:
    return (value.to(tl.float32) - mean) * factor + shift


@jit
def fill_outside(value: tl.tensor, position: tl.tensor, extent: tl.tensor, fill: tl.tensor) -> tl.tensor:
    return tl.where((position >= 0) & (position < extent), value, fill)


@jit
def luma(red: tl.tensor, green: tl.tensor, blue: tl.tensor) -> tl.tensor:
    return 0.299 * red.to(tl.float32) + 0.587 * green.to(tl.float32) + 0.114 * blue.to(tl.float32)
