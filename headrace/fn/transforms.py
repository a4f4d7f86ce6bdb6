"""Affine matrices for `warp_affine` and `coord_transform`. One of n dimensions has n rows and n + 1 columns."""

import functools
from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np

from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Planner, missing_operators, operator
from headrace.fn._frames import Frames, is_sequence, sequence_arguments
from headrace.pipeline.arguments import Floats, PerSample
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value
from headrace.readers.samples import Samples
from headrace.types import Array

__all__ = ["combine", "crop", "rotation", "scale", "shear", "translation"]
__getattr__ = missing_operators(__name__, __all__)

MAX_DIMENSIONS = 6
_LENGTHS = range(1, MAX_DIMENSIONS + 1)


class TransformArguments(Common, total=False):
    """The operator's own transform follows those that are its inputs, or with `reverse_order`, they run backwards.

    An input or argument whose layout starts with F has a value for each frame, and then so has the result.
    """

    reverse_order: bool


def _affine(linear: Array, shift: Array) -> Array:
    return np.concatenate([linear, shift[..., None]], axis=2)


def _then(first: Array, second: Array) -> Array:
    if first.shape != second.shape:
        raise ArgumentError(f"transforms of {first.shape[1]} and {second.shape[1]} dimensions cannot be combined")
    result = second[..., :-1] @ first
    result[..., -1] += second[..., -1]
    return result


def _matrices(frames: Frames, value: Value) -> Array:
    shapes = value.shapes[:, is_sequence(value) :]
    size = int(shapes[0, 0]) if shapes.shape[1] == 2 else 0
    require(
        (shapes == (size, size + 1)) if size in _LENGTHS else np.zeros(len(shapes), bool),
        lambda i: f"an input must be matrices of one shape, (n, n + 1) for n up to 6, not {tuple(shapes[i].tolist())}",
    )
    return frames.numbers(value, "the input").reshape(-1, size, size + 1)


def _planner(own: Callable[[Frames, int | None], Array] | None) -> Planner:
    """`own` makes the operator's matrices, given the dimensions of its input if it has one."""

    def plan(call: Call, *inputs: Value) -> Value:
        sequences = [*filter(is_sequence, inputs), *sequence_arguments(call).values()]
        lengths = (value.shapes[:, 0] for value in sequences)
        counts = functools.reduce(lambda a, b: np.where(a == 1, b, a), lengths) if sequences else None
        frames = Frames(call, counts)
        chain = [_matrices(frames, value) for value in inputs]
        chain += [own(frames, chain[0].shape[1] if chain else None)] if own else []
        result = functools.reduce(_then, chain[:: -1 if call.option("reverse_order") else 1])
        shapes = np.tile(result.shape[1:], (call.size, 1))
        shapes, layout = (shapes, "**") if counts is None else (np.column_stack([counts, shapes]), "F**")
        return Batch.of(Samples.packed(result.astype(np.float32).reshape(-1), shapes, layout))

    return plan


def _about_centre(frames: Frames, linear: Array) -> Array:
    centre = np.broadcast_to(frames.vectors("center", 0.0, (1, linear.shape[1])), linear.shape[:2])
    return _affine(linear, centre - (linear @ centre[..., None])[..., 0])


def _stretches(factors: Array) -> Array:
    return factors[:, None] * np.eye(factors.shape[1])


@operator(["cpu"])
def translation(
    transform: DataNode | None = None, /, *, offset: PerSample[Floats], **arguments: Unpack[TransformArguments]
) -> Planner:
    """Move by `offset`, which has a value for each dimension: x, y and so on.

    >>> moved = fn.transforms.translation(offset=fn.random.uniform(range=(-8, 8), shape=2))
    """

    def own(frames: Frames, _: int | None) -> Array:
        offsets = frames.vectors("offset", lengths=_LENGTHS)
        return _affine(_stretches(np.ones_like(offsets)), offsets)

    return _planner(own)


@operator(["cpu"])
def scale(
    transform: DataNode | None = None,
    /,
    *,
    scale: PerSample[Floats],
    center: PerSample[Floats] | None = None,
    ndim: int | None = None,
    **arguments: Unpack[TransformArguments],
) -> Planner:
    """Stretch about `center`, by default the origin. A single `scale` is for all the input's dimensions, or `ndim`.

    >>> doubled = fn.transforms.scale(scale=2, ndim=2, center=(16, 16))
    """
    if ndim is not None and ndim not in _LENGTHS:
        raise ArgumentError(f"ndim={ndim} must be from 1 to {MAX_DIMENSIONS}")

    def own(frames: Frames, size: int | None) -> Array:
        factors = frames.vectors("scale", lengths=_LENGTHS)
        factors = factors.repeat(size or ndim or 1, axis=1) if factors.shape[1] == 1 else factors
        return _about_centre(frames, _stretches(factors))

    return _planner(own)


@operator(["cpu"])
def rotation(
    transform: DataNode | None = None,
    /,
    *,
    angle: PerSample[float],
    axis: PerSample[Sequence[float]] | None = None,
    center: PerSample[Floats] | None = None,
    **arguments: Unpack[TransformArguments],
) -> Planner:
    """Turn about `center` by `angle` degrees, from x towards y. With an `axis`, there are three dimensions.

    >>> turned = fn.transforms.rotation(angle=fn.random.uniform(range=(-30, 30)), center=(16, 16))
    """

    def own(frames: Frames, _: int | None) -> Array:
        pole = frames.vectors("axis", (0, 0, 1), (3,))
        frames.require(pole.any(axis=1), lambda _: "axis must not be 0")
        radians = np.radians(frames.scalars("angle"))[:, None, None]
        # Rodrigues' formula. The rows of the identity, each crossed with the axis, are the matrix of that product.
        cross = np.cross(np.eye(3), (pole / np.linalg.norm(pole, axis=1, keepdims=True))[:, None])
        turns = np.eye(3) + np.sin(radians) * cross + (1 - np.cos(radians)) * (cross @ cross)
        return _about_centre(frames, turns[:, :2, :2] if axis is None else turns)

    return _planner(own)


@operator(["cpu"])
def shear(
    transform: DataNode | None = None,
    /,
    *,
    shear: PerSample[Sequence[float]] | None = None,
    angles: PerSample[Sequence[float]] | None = None,
    center: PerSample[Floats] | None = None,
    **arguments: Unpack[TransformArguments],
) -> Planner:
    """Slant about `center`, by the factors `shear` or by the tangents of `angles`, in degrees.

    They are the entries off the matrix's diagonal, row by row: two of them, or six for three dimensions.

    >>> slanted = fn.transforms.shear(angles=(15, 0))
    """
    if (shear is None) == (angles is None):
        raise ArgumentError("give either shear or angles")

    def own(frames: Frames, _: int | None) -> Array:
        given = frames.vectors("angles" if shear is None else "shear", lengths=(2, 6))
        if shear is None:
            frames.require(np.abs(given) <= 90, lambda i: f"angles={given[i].tolist()} must be from -90 to 90")
        size = 2 if given.shape[1] == 2 else 3
        linear = np.ones((len(given), size, size))
        linear[:, ~np.eye(size, dtype=bool)] = np.tan(np.radians(given)) if shear is None else given
        return _about_centre(frames, linear)

    return _planner(own)


@operator(["cpu"])
def crop(
    transform: DataNode | None = None,
    /,
    *,
    from_start: PerSample[Floats] = 0.0,
    from_end: PerSample[Floats] = 1.0,
    to_start: PerSample[Floats] = 0.0,
    to_end: PerSample[Floats] = 1.0,
    absolute: bool = False,
    **arguments: Unpack[TransformArguments],
) -> Planner:
    """Take the box between `from_start` and `from_end` to that between `to_start` and `to_end`.

    A single number stands for every dimension. With `absolute`, a box's ends are put in order, so nothing is mirrored.

    >>> zoom = fn.transforms.crop(from_start=(0.1, 0.2), from_end=(0.9, 0.7))
    """

    def own(frames: Frames, size: int | None) -> Array:
        names = ("from_start", "from_end", "to_start", "to_end")
        size = max(size or 1, *(frames.vectors(name, lengths=_LENGTHS).shape[1] for name in names))
        corners = np.broadcast_arrays(*(frames.vectors(name, lengths=(1, size)) for name in names), np.empty(size))
        boxes = np.reshape(corners[:4], (2, 2, -1, size))
        (start, end), (new_start, new_end) = np.sort(boxes, axis=1) if absolute else boxes
        frames.require(start != end, lambda i: f"the box from {start[i].tolist()} to {end[i].tolist()} is empty")
        factors = (new_end - new_start) / (end - start)
        return _affine(_stretches(factors), new_start - factors * start)

    return _planner(own)


@operator(["cpu"])
def combine(*transforms: DataNode, **arguments: Unpack[TransformArguments]) -> Planner:
    """The transform that applies two or more in turn.

    >>> both = fn.transforms.combine(fn.transforms.rotation(angle=30), fn.transforms.translation(offset=(4, 0)))
    """
    if len(transforms) < 2:
        raise ArgumentError(f"it takes two or more transforms, not {len(transforms)}")
    return _planner(None)
