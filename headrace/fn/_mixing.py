"""Operators whose samples take from other samples of the batch. Each computes its input once, and then gathers."""

from dataclasses import dataclass
from typing import Literal, Unpack

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Common, Definition, Planner, Random, operator
from headrace.fn._draws import beta_numbers
from headrace.fn._joining import check_inputs
from headrace.fn._regions import Integers, sample_numbers
from headrace.fn._windows import as_image, axes_of
from headrace.kernels import joining, stages
from headrace.pipeline import small
from headrace.pipeline.arguments import PerSample
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.primitives import apply, convert
from headrace.pipeline.values import Batch, Position, Uploaded, Value
from headrace.types import Array, DALIDataType

__all__ = ["batch_permutation", "cutmix", "mixup", "permute_batch"]


@operator(devices=("cpu",))
def batch_permutation(
    *, allow_repetitions: bool = False, no_fixed_points: bool = False, **common: Unpack[Random]
) -> Planner:
    """For each sample, the place of a random one in the batch, as int32. Each comes once, or `allow_repetitions`.

    With `no_fixed_points`, no sample gets its own place, unless it is alone.

    >>> order = fn.batch_permutation(no_fixed_points=True)
    """

    def plan(call: Call) -> Value:
        call.whole_batch()
        own = np.arange(call.size)
        if allow_repetitions:
            steps = (call.uniform(1) * (call.size - no_fixed_points)).astype(np.int64)
            order = (own + no_fixed_points + steps) % call.size
        else:
            order = np.argsort(call.keys())
            if no_fixed_points:  # Each takes the one before it in a random ring.
                order = order[np.argsort(order) - 1]
        return Batch.stacked(order.astype(np.int32))

    return plan


@operator()
def permute_batch(data: DataNode, /, *, indices: PerSample[Integers], **common: Unpack[Common]) -> Planner:
    """Give each sample the one at its index. `indices` is a number for each sample, or a list as long as the batch.

    >>> shuffled = fn.permute_batch(images, indices=fn.batch_permutation())
    """

    def plan(call: Call, data: Value) -> Value:
        call.whole_batch()
        if isinstance(indices, DataNode):
            order, counts = sample_numbers(call, "indices")
            require(counts == 1, lambda i: f"indices has {counts[i]} values, and needs 1 for each sample")
        else:
            order = np.array(indices, np.float64, ndmin=1)
            if len(order) != call.size or order.min() < 0 or order.max() >= call.size:
                raise ArgumentError(f"indices={indices!r:.80} must be {call.size} places in a batch of that size")
        return _gathered(call.in_memory(data.source if isinstance(data, Uploaded) else data), order.astype(np.int64))

    return plan


def _gathered(batch: Batch, order: Array) -> Batch:
    return batch.subset(order).changed(exclusive=False)


class MixArguments(Random, total=False):
    """Each sample is mixed with the one before it in the batch, so the reader should shuffle. Their shapes must match.

    A label is one class number below `num_classes`, or is soft already: a vector with a value for each class. The
    second output is float32 soft labels, `label_smoothing` (0) of whose weight is spread over all the classes.

    A sample is mixed with `probability` (1). With `mode="elem"` (the default) each has its own draws, and with
    `"batch"`, as in torchvision, all have the first one's. `dtype` is the images', and defaults to the input's.
    """

    num_classes: int
    label_smoothing: float
    probability: PerSample[float]
    mode: Literal["elem", "batch"]
    dtype: DALIDataType


@operator()
def mixup(
    images: DataNode,
    labels: DataNode,
    /,
    *,
    alpha: PerSample[float] = 1.0,
    cutmix_alpha: PerSample[float] = 0.0,
    switch_probability: PerSample[float] = 0.5,
    **arguments: Unpack[MixArguments],
) -> Definition:
    """Blend pairs of images, and their labels, with a weight drawn from Beta(`alpha`, `alpha`). DALI lacks this.

    With a `cutmix_alpha`, a sample gets `cutmix` in place of that with `switch_probability`, in the same pass. An
    alpha of 0 turns its way off.

    >>> mixed, soft = fn.mixup(fn.resize(images, size=96), labels, num_classes=10, alpha=0.2, cutmix_alpha=1.0)
    """
    check_inputs([images, labels])
    return _mixing(arguments, "alpha", "cutmix_alpha" if isinstance(cutmix_alpha, DataNode) or cutmix_alpha else "")


@operator()
def cutmix(
    images: DataNode, labels: DataNode, /, *, alpha: PerSample[float] = 1.0, **arguments: Unpack[MixArguments]
) -> Definition:
    """Fill a box of each image from another. Its share of the area is from Beta(`alpha`, `alpha`). DALI lacks this.

    The box has a random centre and is clipped to the image. The labels are blended by the area that is left.

    >>> mixed, soft = fn.cutmix(fn.resize(images, size=96), labels, num_classes=10, label_smoothing=0.1)
    """
    check_inputs([images, labels])
    return _mixing(arguments, "", "alpha")


@dataclass(frozen=True)
class _Draws:
    """For each sample, the share that the other one has in a blend or in a box, and the box's centre, from 0 to 1."""

    blended: Array
    cut: Array
    centres: Array


def _draw(call: Call, blending: str, cutting: str) -> _Draws:
    """`blending` and `cutting` name the alphas of the two ways, or are empty."""
    alphas = np.column_stack([call.scalars(name, 0) for name in (blending, cutting)])
    chances = np.column_stack([call.scalars(name, 1) for name in ("probability", "switch_probability")])
    require(alphas >= 0, lambda i: f"an alpha of {alphas[i].min()} is negative")
    require((chances >= 0) & (chances <= 1), lambda i: f"the probabilities {chances[i].tolist()} must be from 0 to 1")
    whose = np.arange(call.size) * (call.option("mode") != "batch")
    numbers = call.uniform(4).reshape(-1, 4)[whose]
    mixes, cuts = (numbers[:, :2] < chances).T
    cuts = (cuts & (alphas[:, 1] > 0)) | (alphas[:, 0] == 0)
    alpha = np.where(cuts, alphas[:, 1], alphas[:, 0])
    mixes = mixes & (alpha > 0) & (call.size > 1)
    shares = np.zeros(call.size)
    shares[mixes] = beta_numbers(call.keys(stream=1)[whose], alpha, alpha, mixes)
    return _Draws(shares * ~cuts, shares * cuts, numbers[:, 2:])


def _mixing(arguments: MixArguments, blending: str, cutting: str) -> Definition:
    classes, smoothing = arguments.get("num_classes"), arguments.get("label_smoothing", 0.0)
    if classes is not None and not 1 <= classes < 2**31:
        raise ArgumentError(f"num_classes={classes} must be positive")
    if not 0 <= smoothing <= 1:
        raise ArgumentError(f"label_smoothing={smoothing} must be from 0 to 1")

    def plan(call: Call, images: Value, labels: Value) -> list[Value]:
        call.whole_batch()
        draws, dtype = _draw(call, blending, cutting), arguments.get("dtype", images.dtype)
        axes = axes_of(as_image(images), "HW") if cutting else []
        own, other = _pair(call, images, "images")
        mixed, shares = convert(_blend(own, other, draws.blended) if blending else own, dtype), draws.blended
        if cutting:
            mixed, areas = _cut(mixed, convert(other, dtype), axes, draws)
            shares = shares + areas
        return [mixed, _mixed_labels(call, labels, shares, classes, smoothing)]

    return Definition(plan, 2)


def _pair(call: Call, data: Value, what: str) -> tuple[Batch, Batch]:
    """The samples, and for each the one before it."""
    before = np.arange(call.size) - 1

    def cause(i: int) -> str:
        first, second = map(tuple, data.shapes[[i - 1, i]].tolist())
        return f"{what} of the shapes {first} and {second} cannot be mixed"

    require(data.shapes == data.shapes[before], cause)
    batch = call.in_memory(data)
    return batch, _gathered(batch, before)


def _blend(own: Value, other: Value, shares: Array) -> Value:
    dtype = types.FLOAT if own.dtype.storage.itemsize < 4 or own.dtype is types.FLOAT else types.FLOAT64
    return apply(joining.blend, dtype, value=own, other=other, share=shares.astype(dtype.storage))


def _cut(own: Value, other: Value, axes: list[int], draws: _Draws) -> tuple[Value, Array]:
    """Also the share of the area that each box has."""
    extents = own.shapes[:, axes]
    centres, reach = (
        (shares * extents).astype(np.int64) for shares in (draws.centres, np.sqrt(draws.cut)[:, None] / 2)
    )
    start = np.maximum(centres - reach, 0)
    sizes = np.minimum(centres + reach, extents) - start
    y, x = (Position(axis, -first, np.ones_like(first)) for axis, first in zip(axes, start.T))
    height, width = sizes.T.astype(np.int32)
    mixed = apply(joining.inside_box, own.dtype, value=other, other=own, y=y, x=x, height=height, width=width)
    return mixed, sizes.prod(axis=1) / np.maximum(extents.prod(axis=1), 1)


def _mixed_labels(call: Call, labels: Value, shares: Array, classes: int | None, smoothing: float) -> Value:
    counts = labels.shapes.prod(axis=1)
    if counts[0] == 1 and not (classes == 1 and labels.dtype.is_float):
        if classes is None:
            raise ArgumentError("the labels are single numbers, so num_classes must be given")
        return _from_classes(call, call.numbers(labels, "a label")[:, 0], shares, classes, smoothing)
    count = classes or max(int(counts[0]), 1)
    require(
        (counts == count) & (labels.rank <= 1),
        lambda i: f"a label of shape {tuple(labels.shapes[i].tolist())} is neither one number nor a vector of {count}",
    )
    soft = _blend(*_pair(call, labels, "labels"), shares)
    mean, factor, shift = np.array([0, 1 - smoothing, smoothing / count], np.float32)
    return apply(stages.normalize, types.FLOAT, value=soft, mean=mean, factor=factor, shift=shift)


def _from_classes(call: Call, numbers: Array, shares: Array, classes: int, smoothing: float) -> Value:
    valid = (numbers >= 0) & (numbers < classes) & (numbers % 1 == 0)
    require(valid, lambda i: f"the label {numbers[i]:g} is not a class number below num_classes={classes}")
    check_size(shapes := np.full((call.size, 1), classes))
    soft = call.allocate(4 * call.size * classes).view(np.float32)
    rows = np.arange(call.size)
    own = numbers.astype(np.int64)
    soft[:] = smoothing / classes
    soft[rows * classes + own] += (1 - smoothing) * (1 - shares)
    soft[rows * classes + own[rows - 1]] += (1 - smoothing) * shares
    return small.packed(soft, shapes, types.FLOAT)
