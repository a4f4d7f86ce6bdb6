"""The user's Python functions as operators. Each ends a phase: it runs on the planner's thread, between kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Unpack

import numpy as np
import torch
from torch.utils.dlpack import to_dlpack

from headrace.errors import ArgumentError, FunctionError, SampleError
from headrace.fn._declaration import Common, Definition, operator
from headrace.fn._windows import checked_layout
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.packing import Gathered
from headrace.pipeline.returned import Returned
from headrace.pipeline.values import Batch, Value

__all__ = ["dl_tensor_python_function", "python_function", "torch_python_function"]


class FunctionArguments(Common, total=False):
    """`function` takes an argument for each input, and returns one result, or `num_outputs` of them as a tuple.

    With `batch_processing` each of those is a list of samples, and a result may also be one tensor of them all.
    The function may change its arguments. Results have no layout, unless `output_layouts` gives one or one for each.
    """

    num_outputs: int
    output_layouts: str | Sequence[str]


@operator()
def torch_python_function(
    *inputs: DataNode,
    function: Any,
    batch_processing: bool = False,
    stacked: bool = False,
    **arguments: Unpack[FunctionArguments],
) -> Definition:
    """Call a function on torch tensors, which are views of the batch. On a GPU it runs on the pipeline's stream.

    With `stacked`, it is called once, with each input as one tensor whose first axis is the batch.

    >>> inverted = fn.torch_python_function(images, function=lambda image: 255 - image, output_layouts="HWC")
    """
    show = _as_one_tensor if stacked else _as_tensors
    return _definition(inputs, function, batch_processing or stacked, show, lambda result: result, arguments)


@operator()
def dl_tensor_python_function(
    *inputs: DataNode,
    function: Any,
    batch_processing: bool = True,
    synchronize_stream: bool = True,
    **arguments: Unpack[FunctionArguments],
) -> Definition:
    """Call a function on DLPack capsules. It returns capsules, or anything else that has `__dlpack__`.

    torch's current stream is the pipeline's. A function that uses no other can turn `synchronize_stream` off.

    >>> same = fn.dl_tensor_python_function(images, function=lambda capsules: capsules)
    """

    def show(batch: Batch) -> list[Any]:
        if synchronize_stream and batch.ready:
            batch.ready.synchronize()
        return list(map(to_dlpack, _as_tensors(batch)))

    def take(result: Any) -> Any:
        return list(map(take, result)) if isinstance(result, list | tuple) else torch.from_dlpack(result)

    return _definition(inputs, function, batch_processing, show, take, arguments)


@operator(devices=("cpu",))
def python_function(
    *inputs: DataNode, function: Any, batch_processing: bool = False, **arguments: Unpack[FunctionArguments]
) -> Definition:
    """Call a function on NumPy arrays.

    >>> inverted = fn.python_function(images, function=lambda image: 255 - image, output_layouts="HWC")
    """
    return _definition(inputs, function, batch_processing, as_arrays, lambda result: result, arguments)


def as_arrays(batch: Batch) -> list[Any]:
    samples = batch.samples
    if batch.dtype.storage.name != batch.dtype.label:
        raise ArgumentError(f"NumPy has no {batch.dtype.label}; cast the input to FLOAT first")
    return [samples[index] for index in range(len(batch.shapes))]


def _as_one_tensor(batch: Batch) -> torch.Tensor:
    if len(others := np.flatnonzero((batch.shapes != batch.shapes[0]).any(axis=1))):
        shapes = " and ".join(str(tuple(batch.shapes[sample].tolist())) for sample in (0, others[0]))
        raise ArgumentError(f"stacked=True needs samples of one shape, not {shapes}")
    return batch.tensor(0, [len(batch.shapes), *batch.shapes[0].tolist()])


def _as_tensors(batch: Batch) -> list[torch.Tensor]:
    if (batch.shapes == batch.shapes[0]).all():
        return list(_as_one_tensor(batch).unbind())
    sizes = batch.shapes.prod(axis=1).tolist()
    pieces = batch.tensor(0, [sum(sizes)]).split(sizes)
    return [piece.view(shape) for piece, shape in zip(pieces, batch.shapes.tolist())]


def attempt(function: Callable[..., Any], sample: int | None, *arguments: Any, **named: Any) -> Any:
    """Call the user's function. Whatever it raises, even `StopIteration`, becomes an error of the batch or sample."""
    try:
        return function(*arguments, **named)
    except Exception as error:
        cause = f"its function raised {type(error).__name__}: {error}"
        raise (FunctionError(cause) if sample is None else SampleError(sample, cause, FunctionError)) from error


def _definition(
    inputs: Sequence[DataNode],
    function: Any,
    whole_batch: bool,
    show: Callable[[Batch], Any],
    take: Callable[[Any], Any],
    arguments: FunctionArguments,
) -> Definition:
    count, layouts = arguments.get("num_outputs", 1), arguments.get("output_layouts", "")
    layouts = [layouts] * count if isinstance(layouts, str) else [*layouts, *[""] * (count - len(layouts))]
    if not callable(function):
        raise ArgumentError(f"function={function!r:.80} is not callable")
    if count < 0 or len(layouts) > count:
        raise ArgumentError(f"num_outputs={count} must be no less than the number of output_layouts")

    sizes = [0] * count  # of the last batch's outputs, in bytes

    def outputs_of(result: Any) -> list[Any]:
        if not count:
            return []
        results = result if isinstance(result, tuple) or (count > 1 and isinstance(result, list)) else [result]
        if count == 1 and whole_batch and len(results) != 1:  # a tuple of samples
            results = [results]
        if len(results) != count or any(one is None for one in results):
            given = "None" if result is None else f"{len(results)} results"
            raise ValueError(f"its function returned {given}, and num_outputs is {count}")
        return list(map(take, results))

    def run(call: Call, batches: list[Batch]) -> list[Batch]:
        if whole_batch:
            returned = [
                Returned(output, call.device, call.allocate)
                for output in outputs_of(attempt(function, None, *map(show, batches)))
            ]
            return [output.batch(batches) for output in returned]
        shown = [show(batch) for batch in batches]
        gathered = [Gathered(call.device, call.allocate, size + size // 4) for size in sizes]
        for index in range(call.size):
            for output, result in zip(gathered, outputs_of(attempt(function, index, *(own[index] for own in shown)))):
                output.add(result)
        sizes[:] = (output.size for output in gathered)
        return [output.batch(call.device.compute if call.device else None) for output in gathered]

    def results(call: Call, batches: list[Batch]) -> list[Batch]:
        try:
            with torch.no_grad():
                outputs = run(call, batches)
        except (TypeError, ValueError) as error:
            raise ArgumentError(error) from None
        for output, layout in zip(outputs, layouts):
            if len(output.shapes) != call.size:
                raise ArgumentError(f"its function returned {len(output.shapes)} samples for a batch of {call.size}")
            output.layout = checked_layout(layout, output.rank)
        return outputs

    def plan(call: Call, *values: Value) -> list[Batch]:
        return call.outside(partial(results, call, call.computed(values)))

    return Definition(plan, None if count == 1 else count, preserved=not count)
