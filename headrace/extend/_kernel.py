"""`kernel_op`: a whole Triton kernel, launched once for a ragged batch."""

import inspect
import itertools
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from headrace import types
from headrace.errors import ArgumentError, SampleError, require
from headrace.fn._declaration import Planner, declared
from headrace.fn._functions import as_arrays, attempt
from headrace.fn._parameters import Given, own_parameters
from headrace.fn._windows import checked_layout
from headrace.kernels.language import jit
from headrace.kernels.stage import compile_error
from headrace.pipeline.buffers import aligned
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Batch, Value
from headrace.readers.samples import bounds_of
from headrace.types import Array, DALIDataType

_MOST_SAMPLES = 65535  # CUDA's limit on a grid's second axis


class Ragged(NamedTuple):
    """Pointers. Sample `i` is contiguous from `data + offsets[i]`, and its shape starts at `shapes + i * rank`."""

    data: Any
    offsets: Any
    shapes: Any


def kernel_op(
    kernel: Any = None,
    /,
    *,
    inputs: int = 1,
    shapes: Callable[..., Any] | None = None,
    cpu: Callable[..., Any] | None = None,
    dtype: DALIDataType | None = None,
    layout: str | None = None,
    grid: Callable[..., Any] | None = None,
) -> Any:
    """Make an operator of a Triton kernel `kernel(*inputs, out, ...)`. Those have `data`, `offsets` and `shapes`.

    `tl.program_id(1)` is the sample, and `tl.program_id(0)` counts blocks of `BLOCK` elements of the largest output, or
    up to what `grid(output shapes, ...)` returns. `out` starts as zeros. Any other parameter is a `tl.constexpr`, or
    else a pointer to each sample's int32 or float32 numbers in turn.

    `shapes(*input shapes, ...)` gives the output shapes, as an array with a row for each sample. `cpu(*samples, ...)`
    gives one output sample from NumPy arrays. These and `grid` may name any of the kernel's parameters. By default the
    output has the shapes, `dtype` and `layout` of the first input.
    """
    if kernel is None:
        return lambda kernel: kernel_op(
            kernel, inputs=inputs, shapes=shapes, cpu=cpu, dtype=dtype, layout=layout, grid=grid
        )
    kernel = jit(kernel) if inspect.isfunction(kernel) else kernel
    parameters = own_parameters(getattr(kernel, "fn", kernel), ["device", "name"])
    name, named = kernel.fn.__name__, parameters[inputs + 1 :]
    if not 1 <= inputs < len(parameters):
        raise ArgumentError(f"{name} must take inputs={inputs} batches, at least one, and then its output")
    if grid is None and not any(one.name == "BLOCK" and "constexpr" in str(one.annotation) for one in named):
        raise ArgumentError(f"{name} needs a parameter `BLOCK: tl.constexpr`, or else kernel_op needs a `grid`")

    def define(*_: DataNode, **arguments: Any) -> Planner:
        given = [Given.of(one, arguments.get(one.name, one.default), tuples=True) for one in named]
        return _Kernel(kernel, given, shapes, cpu, dtype, layout, grid).plan

    arguments = {one.name: (Any, None if one.default is one.empty else one.default) for one in named}
    declaration = declared(kernel.fn, define, [one.name for one in parameters[:inputs]], arguments)
    declaration.has_cpu_version = cpu is not None
    return declaration


def _named_by(function: Callable[..., Any], leading: int, named: dict[str, Any]) -> dict[str, Any]:
    """Those of the parameters that one of the author's functions names, after its `leading` ones."""
    wanted = list(inspect.signature(getattr(function, "py_func", function)).parameters)[leading:]
    return {name: named[name] for name in wanted if name in named}


def _of_shapes(function: Callable[..., Any], values: Sequence[Value], named: dict[str, Any]) -> Any:
    return attempt(
        function, None, *(value.shapes.copy() for value in values), **_named_by(function, len(values), named)
    )


class _Kernel(NamedTuple):
    kernel: Any
    given: list[Given]
    shapes: Callable[..., Any] | None
    cpu: Callable[..., Any] | None
    dtype: DALIDataType | None
    layout: str | None
    grid: Callable[..., Any] | None

    def plan(self, call: Call, *inputs: Value) -> list[Batch]:
        if not (call.on_gpu or self.cpu):
            raise ArgumentError("it has no CPU version; run it on a GPU, or give kernel_op a `cpu` function")
        named = {one.name: one.value if one.fixed else self._numbers(call, one) for one in self.given}
        shapes = self._output_shapes(inputs, named)
        layout = inputs[0].layout * (shapes.shape[1] == inputs[0].rank) if self.layout is None else self.layout
        checked_layout(layout, shapes.shape[1])
        dtype = inputs[0].dtype if self.dtype is None else self.dtype
        out = Batch(shapes, dtype, layout, call.on_gpu, None, bounds_of(shapes.prod(axis=1))[:-1], exclusive=True)
        return (self._on_gpu if call.on_gpu else self._on_cpu)(call, inputs, out, named)

    @staticmethod
    def _numbers(call: Call, given: Given) -> Array:
        return given.rows(call, [given.length]) if given.length else given.rows(call, [1])[:, 0]

    def _output_shapes(self, inputs: tuple[Value, ...], named: dict[str, Any]) -> Array:
        if self.shapes is None:
            return inputs[0].shapes
        shapes = np.asarray(_of_shapes(self.shapes, inputs, named))
        shapes = np.tile(shapes, (len(inputs[0].shapes), 1)) if shapes.ndim == 1 else shapes
        if shapes.ndim != 2 or len(shapes) != len(inputs[0].shapes) or shapes.dtype.kind not in "iu":
            raise ArgumentError(
                f"`shapes` must give a row of integers for each sample, not {shapes.dtype} {shapes.shape}"
            )
        require(shapes >= 0, lambda i: f"`shapes` gave {tuple(shapes[i].tolist())}, which is negative")
        check_size(shapes)
        return shapes.astype(np.int64)

    def _on_cpu(self, call: Call, inputs: tuple[Value, ...], out: Batch, named: dict[str, Any]) -> list[Batch]:
        sources = list(map(as_arrays, call.computed(inputs)))
        bounds = bounds_of(out.shapes.prod(axis=1) * out.dtype.storage.itemsize)
        out.data = call.allocate(int(bounds[-1])).view(out.dtype.storage)
        targets, fixed = as_arrays(out), {one.name for one in self.given if one.fixed}
        assert self.cpu
        function, wanted = self.cpu, _named_by(self.cpu, len(inputs), named)

        def work(first: int, last: int) -> None:
            for index in range(first, last):
                own = {name: value if name in fixed else value[index].tolist() for name, value in wanted.items()}
                result = np.asarray(attempt(function, index, *(source[index] for source in sources), **own))
                if (result.dtype, result.shape) != (targets[index].dtype, targets[index].shape):
                    got, right = (f"{array.dtype} {array.shape}" for array in (result, targets[index]))
                    raise SampleError(index, f"its `cpu` function returned {got}, not {right}", ArgumentError)
                targets[index][...] = result

        def run() -> list[Batch]:
            call.share(work, bounds_of(inputs[0].shapes.prod(axis=1) + out.shapes.prod(axis=1)) * 32)
            return [out]

        return call.outside(run)

    def _on_gpu(self, call: Call, inputs: tuple[Value, ...], out: Batch, named: dict[str, Any]) -> list[Batch]:
        from headrace.kernels import gpu  # It needs Triton.

        if call.size > _MOST_SAMPLES:
            raise ArgumentError(f"a batch has {call.size:,} samples, and a kernel takes {_MOST_SAMPLES:,} at most")
        sizes = out.shapes.prod(axis=1)
        blocks = _of_shapes(self.grid, [out], named) if self.grid else -(-sizes // named["BLOCK"])
        layouts = [
            (bounds_of(value.shapes.prod(axis=1))[:-1], value.shapes.astype(np.int32)) for value in (*inputs, out)
        ]
        tables = [*itertools.chain(*layouts), *(named[one.name] for one in self.given if not one.fixed)]
        starts = list(itertools.accumulate((aligned(table.nbytes) for table in tables), initial=0))
        packed = np.zeros((1, starts[-1]), np.uint8)
        for table, start in zip(tables, starts):
            packed[0, start : start + table.nbytes] = np.frombuffer(table.tobytes(), np.uint8)
        *sources, uploaded = call.computed([*inputs, Batch.stacked(packed)])

        def launch() -> list[Batch]:
            assert call.device
            out.data = torch.zeros(
                int(sizes.sum()) * out.dtype.storage.itemsize, dtype=torch.uint8, device=call.device.place
            )
            kinds = (types.to_dali_type(table.dtype).tensor_type for table in tables)
            pointers = (
                uploaded.data[start:end].view(kind) for kind, (start, end) in zip(kinds, itertools.pairwise(starts))
            )
            batches = [
                Ragged(one.data.view(one.dtype.tensor_type), next(pointers), next(pointers)) for one in (*sources, out)
            ]
            rest = [one.value if one.fixed else next(pointers) for one in self.given]
            if (count := int(np.max(blocks))) > 0:
                try:
                    gpu.start(self.kernel, (count, call.size), *batches, *rest)
                except Exception as error:
                    raise _at_authors_line(error, self.kernel) from error
            out.ready = call.device.compute.record()
            return [out]

        return call.outside(launch)


def _at_authors_line(error: BaseException, kernel: Any) -> BaseException:
    """Triton's compiler counts lines from a function's `def`, and its interpreter hides them in a cause."""
    code, cause = kernel.fn.__code__, error
    while cause.__cause__:
        cause = cause.__cause__
    frames = traceback.walk_tb(cause.__traceback__)
    if lines := [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]:
        return compile_error(f"{type(cause).__name__}: {cause}", code, lines[-1])
    if node := getattr(error, "node", None):
        source, first = inspect.getsourcelines(kernel.fn)
        first += next(place for place, text in enumerate(source) if text.lstrip().startswith("def "))
        return compile_error(getattr(cause, "error_message", None) or str(cause), code, first + node.lineno - 1)
    return error
