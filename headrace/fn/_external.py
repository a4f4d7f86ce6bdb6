"""The user's own data as a source."""

import inspect
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, Unpack

from headrace.errors import ArgumentError
from headrace.fn._declaration import Common, Definition, operator
from headrace.pipeline.pulling import Expected, ExternalSource, is_callback
from headrace.types import DALIDataType

__all__ = ["external_source"]


@operator()
def external_source(
    source: Any = None,
    num_outputs: int | None = None,
    *,
    cycle: bool | Literal["no", "quiet", "raise"] = False,
    batch: bool | None = None,
    batch_info: bool = False,
    repeat_last: bool = False,
    parallel: bool = False,
    prefetch_queue_depth: int = 1,
    no_copy: bool = False,
    layout: str | Sequence[str | None] | None = None,
    dtype: DALIDataType | Sequence[DALIDataType | None] | None = None,
    ndim: int | Sequence[int | None] | None = None,
    **common: Unpack[Common],
) -> Definition:
    """Take NumPy or torch data from a callable, an iterable or a generator function, or from `Pipeline.feed_input`.

    The source gives a batch (an array, or a list of samples), or with `batch=False` a sample; with `num_outputs`, a
    sequence of those. A callable may take the batch's number, or a `types.SampleInfo`. It is called on the thread that
    runs the pipeline, and its data is copied at once. With `no_copy`, a batch that is one contiguous host array is
    not, and must not change until its outputs are returned.

    With `parallel`, the pipeline's `py_num_workers` processes call copies of the source, `prefetch_queue_depth` batches
    ahead, and `batch=False` is the default. That takes a callable with an argument, or an iterable of batches.

    When an iterable ends, `run` raises `StopIteration`. With `cycle="raise"` it starts again after `reset`, and with
    `cycle=True` at once. As in DALI, `batch=False` drops the samples of a last batch that is not full.

    >>> masks = fn.external_source([[np.zeros((8, 8, 1), np.uint8)] * 4], cycle=True, layout="HWC")
    """
    mode = cycle if isinstance(cycle, str) else "quiet" if cycle else "no"
    if source is None and (num_outputs is not None or mode != "no"):
        raise ArgumentError("num_outputs and cycle need a source")
    if source is not None and repeat_last:
        raise ArgumentError("repeat_last is for feed_input, and cannot be given with a source")
    if not (source is None or callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")):
        raise ArgumentError(f"source={source!r:.80} is neither callable nor iterable")
    if mode != "no" and (is_callback(source) or inspect.isgenerator(source)):
        raise ArgumentError("cycle needs an iterable or a generator function: a callable or a generator cannot restart")
    count = 1 if num_outputs is None else num_outputs
    if count < 1:
        raise ArgumentError(f"num_outputs={num_outputs} must be at least 1")
    if parallel and prefetch_queue_depth < 1:
        raise ArgumentError(f"prefetch_queue_depth={prefetch_queue_depth} must be at least 1")
    declared = (_for_each(name, given, count) for name, given in (("layout", layout), ("dtype", dtype), ("ndim", ndim)))
    per_sample = parallel if batch is None else not batch
    several, outputs, ahead = num_outputs is not None, tuple(map(Expected, *declared)), prefetch_queue_depth * parallel
    spec = ExternalSource(source, mode, per_sample, batch_info, repeat_last, no_copy, several, outputs, ahead)
    return Definition(lambda call: call.selection.fed[call.operator], num_outputs, spec)


def _for_each(name: str, given: Any, count: int) -> Iterator[Any]:
    if isinstance(given, list) and len(given) > count:
        raise ArgumentError(f"{name} has {len(given)} entries for {count} outputs")
    return iter([*given, *[None] * (count - len(given))] if isinstance(given, list) else [given] * count)
