"""`Pipeline` and `pipeline_def`."""

import functools
import inspect
import os
import secrets
import threading
import weakref
from collections.abc import Callable
from typing import Any, overload

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import conditionals, explanation
from headrace.pipeline.arguments import NO_EFFECT, NOT_SUPPORTED, checked, dismiss
from headrace.pipeline.devices import choose_device
from headrace.pipeline.executor import Executor
from headrace.pipeline.feeds import ExternalSource, Feed
from headrace.pipeline.graph import DataNode, Graph, Operator, as_node
from headrace.pipeline.scheduler import Scheduler
from headrace.pipeline.sources import Reader, ReaderSource
from headrace.pipeline.stats import Stats, Totals
from headrace.pipeline.tensors import TensorList, TensorListCPU, TensorListGPU
from headrace.readers.order import RecordOrder
from headrace.types import CPU_ONLY_DEVICE_ID


class _Entered(threading.local):
    def __init__(self) -> None:
        self.pipelines: list[Pipeline] = []


_entered = _Entered()


def _positive(name: str, value: Any) -> int:
    if (number := checked(name, value, int)) < 1:
        raise ArgumentError(f"{name}={value} must be at least 1")
    return number


class Pipeline:
    """A graph of operators that gives a batch each time it runs.

    `num_threads` defaults to the cores that this process may use. With no `seed`, each pipeline draws its own.
    `prefetch_queue_depth` batches are prepared ahead of the one that the user holds. `fuse=False` gives each operator
    its own kernel, with the same results.
    """

    def __init__(
        self,
        batch_size: int | None = None,
        num_threads: int | None = None,
        device_id: int | None = None,
        seed: int | None = None,
        exec_pipelined: bool = True,
        prefetch_queue_depth: int | dict[str, int] = 2,
        exec_async: bool = True,
        bytes_per_sample: int = 0,
        set_affinity: bool = False,
        max_streams: int | None = None,
        default_cuda_stream_priority: int | None = None,
        *,
        fuse: bool = True,
        enable_conditionals: bool = False,
        py_num_workers: int = 1,
        py_start_method: str = "fork",
        **tuning: Any,
    ) -> None:
        for name, value in tuning.items():
            dismiss(name, value, _PIPELINE_ARGUMENTS)
        if num_threads in (None, -1):
            num_threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        if isinstance(prefetch_queue_depth, dict):
            prefetch_queue_depth = max(prefetch_queue_depth.values())
        self.max_batch_size = _positive("batch_size", batch_size)
        self.num_threads = _positive("num_threads", num_threads)
        self.prefetch_queue_depth = _positive("prefetch_queue_depth", prefetch_queue_depth)
        self.device_id = None if device_id in (None, -1, CPU_ONLY_DEVICE_ID) else checked("device_id", device_id, int)
        if self.device_id is not None and self.device_id < 0:
            raise ArgumentError(f"device_id={device_id} does not exist; GPUs count from 0")
        self.seed: int = secrets.randbits(63) if seed in (None, -1) else checked("seed", seed, int)
        self.py_num_workers, self.py_start_method = py_num_workers, py_start_method
        self._fuse, self._conditionals = fuse, enable_conditionals
        self._outputs: list[DataNode] = []
        self._preserved: list[Operator] = []
        self._scheduler: Scheduler | None = None
        self._closed = False

    @property
    def batch_size(self) -> int:
        return self.max_batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        """Subclasses often store it again."""
        if size != self.max_batch_size:
            raise ArgumentError(f"batch_size is {self.max_batch_size}, and cannot change to {size}")

    def define_graph(self) -> Any:
        """A subclass returns its outputs from this. `build` calls it, unless they are set already."""

    def iter_setup(self) -> None:
        """A subclass may call `feed_input` here, once before each batch is prefetched, or raise `StopIteration`."""

    @staticmethod
    def current() -> "Pipeline | None":
        """The pipeline whose graph this thread is defining."""
        return _entered.pipelines[-1] if _entered.pipelines else None

    def __enter__(self) -> "Pipeline":
        """Make this the `current` pipeline. Leaving the block does not close it."""
        _entered.pipelines.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.pipelines.pop()

    def set_outputs(self, *outputs: DataNode) -> None:
        if self._scheduler:
            raise HeadraceError("the outputs cannot change once the pipeline is built")
        self._outputs = [as_node(output) for output in outputs]

    def build(self) -> None:
        """Open the data sets and choose the device. Every other method does this if needed. Nothing is read ahead."""
        if self._closed:
            raise HeadraceError("the pipeline is closed")
        if self._scheduler:
            return
        if not self._outputs:
            _define(self, self.define_graph)
        if not self._outputs:
            raise HeadraceError("the pipeline has no outputs; return them from its function, or call set_outputs")
        graph = Graph(self._outputs, self.seed, self._preserved)
        device = choose_device(self.device_id, any(operator.device != "cpu" for operator in graph.operators))
        executor = Executor(self.num_threads, device)
        readers, feeds, workers = {}, {}, (self.py_num_workers, self.py_start_method)
        for operator in graph.operators:
            if isinstance(source := operator.source, ExternalSource):
                feeds[operator] = Feed(operator, self.max_batch_size, device, executor.allocate, *workers)
            elif isinstance(source, ReaderSource):
                try:
                    dataset = source.open()
                    order = RecordOrder(len(dataset), source.sharding, graph.seeds[operator], self.max_batch_size)
                except HeadraceError as error:
                    raise operator.error(type(error), error) from error.__cause__
                readers[operator] = Reader(dataset, order)
        this = weakref.ref(self)  # A cycle would keep a dropped pipeline's threads alive.

        def setup() -> None:
            if pipeline := this():
                pipeline.iter_setup()

        depth = self.prefetch_queue_depth
        self._scheduler = Scheduler(graph, readers, feeds, executor, self.max_batch_size, depth, self._fuse, setup)

    def run(self, **inputs: Any) -> tuple[TensorList, ...]:
        """The next batch of each output. `inputs` are fed to the external sources of those names first.

        Readers never end, so a batch may span two epochs. An external source that ends raises `StopIteration`, until
        `reset`. If a batch fails, its error is raised here and the next call goes on with the batch after it.
        """
        for name, data in inputs.items():
            self.feed_input(name, data)
        batches = scheduler_of(self).next()
        kinds = (TensorListCPU if node.device == "cpu" else TensorListGPU for node in self._outputs)
        return tuple(kind(batch) for kind, batch in zip(kinds, batches))

    def schedule_run(self) -> None:
        """Start prefetching. DALI's `schedule_run`, `share_outputs` and `release_outputs` amount to one `run`."""
        scheduler_of(self).prefetch()

    def share_outputs(self) -> tuple[TensorList, ...]:
        return self.run()

    outputs = share_outputs

    def release_outputs(self) -> None:
        """The batches are the user's, so there is nothing to release."""

    def feed_input(self, data_node: DataNode | str, data: Any, layout: str | None = None, **tuning: Any) -> None:
        """Queue a copy of one batch for an external source, given as its node or its name."""
        for name, value in tuning.items():
            dismiss(name, value, ["layout"])
        for operator, feed in scheduler_of(self).feeds.items():
            if operator is data_node.operator if isinstance(data_node, DataNode) else operator.name == data_node:
                return feed.put(data, layout)
        raise ArgumentError(f"{data_node!r} is not an external source that the pipeline's outputs use")

    def reset(self) -> None:
        """Start the next epoch of external sources that have ended. Otherwise, do nothing."""
        scheduler_of(self).reset_sources()

    def reader_meta(self, name: str | None = None) -> dict[str, Any]:
        """The size and sharding of one reader, or of each by its name."""
        if name is None:
            readers = enumerate(scheduler_of(self).readers.items())
            return {operator.name or f"__reader_{place}": _meta(reader.order) for place, (operator, reader) in readers}
        return _meta(scheduler_of(self).order(name))

    def epoch_size(self, name: str | None = None) -> Any:
        """The records in all shards of one reader, padding included, or of each by its name."""
        if name is None:
            return {name: meta["epoch_size_padded"] for name, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    def explain(self) -> str:
        """The steps of a batch: which operators share each kernel, what is decoded, and why a fusion stopped.

        It describes the last batch. Before the first, it prefetches that one, and nothing is lost.
        """
        try:
            return explanation.as_text(scheduler_of(self).graph, scheduler_of(self).steps())
        except StopIteration:
            raise HeadraceError("there is no batch to explain: an external source is empty") from None

    def _repr_svg_(self) -> str | None:
        """In a notebook, the graph. Its kernels are shown too, if a batch can be planned."""
        try:
            return explanation.as_svg(scheduler_of(self).graph, scheduler_of(self).steps())
        except Exception:  # Any fault is raised by `run`.
            return explanation.as_svg(Graph(self._outputs, self.seed), []) if self._outputs else None

    def stats(self, reset: bool = False) -> Stats:
        """Where the time and memory go, and whether the loader or the model is the bottleneck. Print it.

        It covers the batches since the start, or since a call with `reset`.
        """
        scheduler = scheduler_of(self)
        stats = scheduler.totals.stats(scheduler.memory())
        if reset:
            scheduler.totals = Totals()
        return stats

    def close(self) -> None:
        """Stop the threads and release the files and memory. Batches already returned stay valid."""
        if self._scheduler:
            self._scheduler.close()
        self._scheduler, self._closed = None, True


def scheduler_of(pipeline: Pipeline) -> Scheduler:
    """For headrace's own use. It is no attribute, since a user's subclass may give those any name."""
    pipeline.build()
    assert pipeline._scheduler is not None
    return pipeline._scheduler


def preserve(pipeline: Pipeline, operator: Operator) -> None:
    """Run an operator for each batch, whether or not an output needs it."""
    pipeline._preserved.append(operator)


def _meta(order: RecordOrder) -> dict[str, Any]:
    how = order.sharding
    return {
        "epoch_size": order.records,
        "epoch_size_padded": order.longest_shard * how.num_shards if how.pad_last_batch else order.records,
        "number_of_shards": how.num_shards,
        "shard_id": how.shard_id,
        "pad_last_batch": how.pad_last_batch,
        "stick_to_shard": how.stick_to_shard or how.shuffle_after_epoch,
    }


def _define(pipeline: Pipeline, function: Callable[[], Any]) -> None:
    with pipeline:
        outputs = conditionals.converted(function)() if pipeline._conditionals else function()
    if outputs is not None:
        pipeline.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))


_PIPELINE_ARGUMENTS = frozenset(inspect.signature(Pipeline).parameters) - {"tuning"}
Factory = Callable[..., Pipeline]


@overload
def pipeline_def(fn: Callable[..., Any], **defaults: Any) -> Factory: ...
@overload
def pipeline_def(fn: None = None, **defaults: Any) -> Callable[[Callable[..., Any]], Factory]: ...
def pipeline_def(fn: Callable[..., Any] | None = None, **defaults: Any) -> Any:
    """Turn a function that returns nodes into one that returns a `Pipeline` of them.

    It then takes `Pipeline`'s arguments too, as does the decorator. One that the function names goes to both.
    """
    if fn is None:
        return functools.partial(pipeline_def, **defaults)
    own = inspect.signature(fn).parameters

    @functools.wraps(fn)
    def make(*args: Any, **kwargs: Any) -> Pipeline:
        internal = (NO_EFFECT | NOT_SUPPORTED) - own.keys()
        settings = {name: kwargs[name] for name in kwargs.keys() & (_PIPELINE_ARGUMENTS | internal)}
        pipeline = Pipeline(**(defaults | settings))
        named = {name: value for name, value in kwargs.items() if name in own or name not in settings}
        _define(pipeline, functools.partial(fn, *args, **named))
        return pipeline

    return make
