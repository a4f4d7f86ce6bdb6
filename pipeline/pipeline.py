"""`Pipeline`."""

import contextlib
import inspect
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from headrace.absent import names_what_it_lacks
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import conditionals, explanation, seeding
from headrace.pipeline.arguments import checked, dismiss
from headrace.pipeline.devices import choose_device
from headrace.pipeline.executor import Executor
from headrace.pipeline.feeds import Feed
from headrace.pipeline.graph import DataNode, Graph, Operator, as_node
from headrace.pipeline.intakes import Intakes
from headrace.pipeline.interrupts import INTERRUPTS, WorkerDied
from headrace.pipeline.output_checks import OutputChecks
from headrace.pipeline.planner import Planner
from headrace.pipeline.pulling import ExternalSource
from headrace.pipeline.resuming import Keeper
from headrace.pipeline.scheduler import Scheduler
from headrace.pipeline.skipping import Skipper
from headrace.pipeline.sources import open_readers, order_named
from headrace.pipeline.state import State
from headrace.pipeline.stats import Stats, Totals
from headrace.pipeline.tensors import TensorList, TensorListCPU, TensorListGPU
from headrace.pipeline.threads import usable_cores
from headrace.readers.order import RecordOrder
from headrace.types import CPU_ONLY_DEVICE_ID, DALIDataType


class _Entered(threading.local):
    def __init__(self) -> None:
        self.pipelines: list[Pipeline] = []


_entered = _Entered()


def _positive(name: str, value: Any) -> int:
    if (number := checked(name, value, int)) < 1:
        raise ArgumentError(f"{name}={value} must be at least 1")
    return number


@names_what_it_lacks
class Pipeline:
    """A graph of operators that gives a batch each time it runs.

    `num_threads` defaults to the cores that this process may use. With no `seed`, each pipeline draws its own: from
    torch's generator, if the program has seeded that. `prefetch_queue_depth` batches are prepared ahead of the one that
    the user holds. `fuse=False` gives each operator its own kernel, with the same results.

    `on_error="skip"` puts another sample in a bad record's place, until bad records are more than `max_bad_share` of
    the data set. `checkpoint` is what the method of that name gave, which needs no `enable_checkpointing`.
    `output_dtype`, `output_ndim` and `output_layout`, for all outputs or for each, are checked on every batch.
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
        on_error: str = "raise",
        max_bad_share: float | None = None,
        enable_checkpointing: bool = False,
        checkpoint: bytes | str | None = None,
        output_dtype: DALIDataType | Sequence[DALIDataType | None] | None = None,
        output_ndim: int | Sequence[int | None] | None = None,
        output_layout: str | Sequence[str | None] | None = None,
        **tuning: Any,
    ) -> None:
        for name, value in tuning.items():
            dismiss(name, value, ARGUMENTS)
        if num_threads in (None, -1):
            num_threads = usable_cores()
        if isinstance(prefetch_queue_depth, dict):
            prefetch_queue_depth = max(prefetch_queue_depth.values())
        self.max_batch_size = _positive("batch_size", batch_size)
        self.num_threads = _positive("num_threads", num_threads)
        self.prefetch_queue_depth = _positive("prefetch_queue_depth", prefetch_queue_depth)
        self.device_id = None if device_id in (None, -1, CPU_ONLY_DEVICE_ID) else checked("device_id", device_id, int)
        if self.device_id is not None and self.device_id < 0:
            raise ArgumentError(f"device_id={device_id} does not exist; GPUs count from 0")
        self._drew_seed = seed in (None, -1)
        if not self._drew_seed:
            self.seed = checked("seed", seed, int)
        self._skips = checked("on_error", on_error, Literal["raise", "skip"]) == "skip"
        self._max_bad_share = checked("max_bad_share", max_bad_share, float | None)
        if not 0 <= (self._max_bad_share or 0) <= 1:
            raise ArgumentError(f"max_bad_share={max_bad_share} must be from 0 to 1")
        self._saved_state = None if checkpoint is None else State.of_checkpoint(checkpoint)
        self._output_checks = OutputChecks(output_dtype, output_ndim, output_layout)
        self.py_num_workers, self.py_start_method = py_num_workers, py_start_method
        # DALI's settings have no effect, but scripts read them back.
        self.exec_pipelined, self.exec_async, self.set_affinity = exec_pipelined, exec_async, set_affinity
        self.exec_dynamic = tuning.get("exec_dynamic", exec_async and exec_pipelined)
        self.cpu_queue_size = self.gpu_queue_size = self.prefetch_queue_depth
        self._fuse, self._conditionals = fuse, enable_conditionals
        self._outputs: list[DataNode] = []
        self._preserved: list[Operator] = []
        self._scheduler: Scheduler | None = None
        self._keeper: Keeper | None = None
        self._closed = False

    @cached_property
    def seed(self) -> int:
        """As given, or else drawn when it is first needed."""
        return seeding.default_seed()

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

    @staticmethod
    def push_current(pipeline: "Pipeline") -> "Pipeline | None":
        """Make a pipeline the `current` one until `pop_current`, and return the one that was."""
        before = Pipeline.current()
        _entered.pipelines.append(pipeline)
        return before

    @staticmethod
    def pop_current() -> None:
        _entered.pipelines.pop()

    def __enter__(self) -> "Pipeline":
        """Make this the `current` pipeline. Leaving the block does not close it."""
        Pipeline.push_current(self)
        return self

    def __exit__(self, *_: object) -> None:
        Pipeline.pop_current()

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
            define(self, self.define_graph)
        if not self._outputs:
            raise HeadraceError("the pipeline has no outputs; return them from its function, or call set_outputs")
        operators = Graph(self._outputs, 0, self._preserved).operators if self._drew_seed else []
        needs_drawn_seed = any(seeding.needs_seed(operator, self._skips) for operator in operators)
        if not needs_drawn_seed:  # Then the program's own random numbers stay as they are.
            vars(self).setdefault("seed", seeding.random_seed())
        graph = Graph(self._outputs, self.seed, self._preserved)
        self._output_checks.fit(len(self._outputs))
        self._output_kinds = [TensorListCPU if node.device == "cpu" else TensorListGPU for node in self._outputs]
        device = choose_device(self.device_id, any(operator.device != "cpu" for operator in graph.operators))
        executor, size = Executor(self.num_threads, device), self.max_batch_size
        readers, planner = open_readers(graph, size), Planner(graph, executor, self._fuse)
        sources = [operator for operator in graph.operators if isinstance(operator.source, ExternalSource)]
        workers = self.py_num_workers, self.py_start_method
        feeds = {
            operator: Feed(operator, size, device, executor.allocate, *workers, seeding.source_seed(self.seed, place))
            for place, operator in enumerate(sources)
        }
        skipper = Skipper(planner, executor, readers, self._max_bad_share) if self._skips and readers else None
        this = weakref.ref(self)  # A cycle would keep a dropped pipeline's threads alive.

        def setup() -> None:
            if (pipeline := this()) is not None:  # A subclass with `__len__` may be false.
                pipeline.iter_setup()

        intakes = Intakes(feeds, setup)
        scheduler = Scheduler(graph, readers, intakes, executor, planner, skipper, size, self.prefetch_queue_depth)
        keeper = Keeper(scheduler, size, self.seed, needs_drawn_seed)
        if self._saved_state:
            keeper.start_from(self._saved_state)
            self.seed = keeper.seed
        self._scheduler, self._keeper = scheduler, keeper

    def start_py_workers(self) -> None:
        """Start the processes of parallel external sources. `build` does that, so this builds."""
        self.build()

    def run(self, cuda_stream: None = None, **inputs: Any) -> tuple[TensorList, ...]:
        """The next batch of each output. `inputs` are fed to the external sources of those names first.

        Readers never end, so a batch may span two epochs. An external source that ends raises `StopIteration`, until
        `reset`. If a batch fails, its error is raised here and the next call goes on with the batch after it.
        After Ctrl-C, the same batch is still to come.
        """
        dismiss("cuda_stream", cuda_stream, ())
        for name, data in inputs.items():
            self.feed_input(name, data)
        scheduler = self._scheduler or scheduler_of(self)
        cursor = scheduler.cursor
        try:
            batches = scheduler.next()
            self._output_checks.check(batches)
            return tuple([kind(batch) for kind, batch in zip(self._output_kinds, batches)])
        except (*INTERRUPTS, WorkerDied):
            scheduler.take_back(cursor)
            raise

    def schedule_run(self) -> None:
        """Start prefetching. DALI's `schedule_run`, `share_outputs` and `release_outputs` amount to one `run`."""
        scheduler_of(self).prefetch()

    _prefetch = schedule_run  # NVIDIA's SSD example calls it by this name.

    def empty(self) -> bool:
        """Whether no batch is prefetched."""
        return not (self._scheduler and self._scheduler.has_jobs)

    def enable_api_check(self, enable: bool) -> None:
        """This has no effect: `run`, `schedule_run` and the iterators may always be mixed."""

    def _check_api_type_scope(self, _: object) -> contextlib.AbstractContextManager[None]:
        """Copies of DALI's iterator call this."""
        return contextlib.nullcontext()

    def share_outputs(self, cuda_stream: None = None) -> tuple[TensorList, ...]:
        dismiss("cuda_stream", cuda_stream, ())
        return self.run()

    outputs = share_outputs

    def release_outputs(self) -> None:
        """The batches are the user's, so there is nothing to release."""

    def feed_input(self, data_node: DataNode | str, data: Any, layout: str | None = None, **tuning: Any) -> None:
        """Queue a copy of one batch for an external source, given as its node or its name."""
        for name, value in tuning.items():
            dismiss(name, value, ["layout"])
        for operator, feed in scheduler_of(self).intakes.feeds.items():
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
        return _meta(order_named(scheduler_of(self).readers, name))

    def epoch_size(self, name: str | None = None) -> Any:
        """The records in all shards of one reader, padding included, or of each by its name."""
        if name is None:
            return {name: meta["epoch_size_padded"] for name, meta in self.reader_meta().items()}
        return self.reader_meta(name)["epoch_size_padded"]

    def checkpoint(self, filename: str | os.PathLike[str] | None = None) -> bytes:
        """The state after the batches returned so far, for `Pipeline(checkpoint=...)`. It is JSON."""
        data = keeper_of(self).state().as_checkpoint()
        if filename is not None:
            Path(filename).write_bytes(data)
        return data

    @property
    def is_restored_from_checkpoint(self) -> bool:
        return self._saved_state is not None

    def explain(self) -> str:
        """The steps of a batch: which operators share each kernel, what is decoded, and why a fusion stopped.

        It describes the last batch. Before the first, it prefetches that one, and nothing is lost.
        """
        try:
            return explanation.as_text(scheduler_of(self).graph, scheduler_of(self).steps())
        except StopIteration:
            raise HeadraceError("there is no batch to explain: an external source is empty") from None

    def save_graph_to_dot_file(self, filename: str | os.PathLike[str], *looks: bool, **named_looks: bool) -> None:
        """Write the operators and their links for Graphviz. DALI's options for the drawing have no effect."""
        Path(filename).write_text(explanation.as_dot(scheduler_of(self).graph), "utf-8")

    def _repr_svg_(self) -> str | None:
        """In a notebook, the graph. Its kernels are shown too, if a batch can be planned."""
        try:
            return explanation.as_svg(scheduler_of(self).graph, scheduler_of(self).steps())
        except Exception:  # Any fault is raised by `run`.
            return explanation.as_svg(Graph(self._outputs, 0), []) if self._outputs else None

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
        self._scheduler, self._keeper, self._closed = None, None, True


def scheduler_of(pipeline: Pipeline) -> Scheduler:
    """For headrace's own use. It is no attribute, since a user's subclass may give those any name."""
    if not pipeline._scheduler:
        pipeline.build()
    assert pipeline._scheduler is not None
    return pipeline._scheduler


def keeper_of(pipeline: Pipeline) -> Keeper:
    pipeline.build()
    assert pipeline._keeper is not None
    return pipeline._keeper


def preserve(pipeline: Pipeline, operator: Operator) -> None:
    """Run an operator for each batch, whether or not an output needs it."""
    pipeline._preserved.append(operator)


def _meta(order: RecordOrder) -> dict[str, Any]:
    how, length = order.sharding, order.full_length
    return {
        "epoch_size": length,
        "epoch_size_padded": length + -length % how.num_shards if how.pad_last_batch else length,
        "number_of_shards": how.num_shards,
        "shard_id": how.shard_id,
        "pad_last_batch": how.pad_last_batch,
        "stick_to_shard": how.stick_to_shard or how.shuffle_after_epoch or bool(order.draws),
    }


def define(pipeline: Pipeline, function: Callable[[], Any]) -> None:
    with pipeline:
        outputs = conditionals.defined(function) if pipeline._conditionals else function()
    if outputs is not None:
        pipeline.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))


ARGUMENTS = frozenset(inspect.signature(Pipeline).parameters) - {"tuning"}
