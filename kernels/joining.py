"""The stages that choose between batches, or blend them."""

from headrace.kernels.language import tl
from headrace.kernels.stage import Stage


@Stage
def from_here_on(value: tl.tensor, other: tl.tensor, position: tl.tensor) -> tl.tensor:
    return tl.where(position >= 0, other, value)


@Stage
def mark_class(value: tl.tensor, position: tl.tensor, on: tl.tensor, off: tl.tensor) -> tl.tensor:
    return tl.where(value == position, on, off)


@Stage
def blend(value: tl.tensor, other: tl.tensor, share: tl.tensor) -> tl.tensor:
    """In the type of `share`. With no share, not even a NaN in `other` shows."""
    own = value.to(share.dtype)
    return tl.where(share > 0, own + (other.to(share.dtype) - own) * share, own)


@Stage
def inside_box(
    value: tl.tensor, other: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """`y` and `x` count from the box's corner. As unsigned numbers, negative ones are past its end."""
    return tl.where((y.to(tl.uint32) < height.to(tl.uint32)) & (x.to(tl.uint32) < width.to(tl.uint32)), value, other)
