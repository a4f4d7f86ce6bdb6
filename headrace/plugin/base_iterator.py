"""The iterator that every framework shares: epochs, last batches and resets."""

import contextlib
import enum
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.pipeline import scheduler_of
from headrace.pipeline.sources import Cursor, Epochs
from headrace.readers.order import RecordOrder

Step = list[dict[str, Any]]


class LastBatchPolicy(enum.Enum):
    """What to do when an epoch's samples do not fill its last batch."""

    FILL = 0
    """Fill it from the start of the same epoch, or with the last sample if the reader has `pad_last_batch`."""
    DROP = 1
    """Leave it out."""
    PARTIAL = 2
    """Return it short."""


def _steps(orders: Sequence[RecordOrder], policy: LastBatchPolicy, batch_size: int, epoch: int) -> int:
    """FILL and DROP look at every shard, so that all ranks take the same number of steps."""
    if policy is LastBatchPolicy.DROP:
        return orders[0].shortest_shard // batch_size
    if policy is LastBatchPolicy.FILL:
        return -(-orders[0].longest_shard // batch_size)
    return -(-max(order.shard_size(epoch) for order in orders) // batch_size)


class BaseIterator:
    """Runs one pipeline or several. Each step is a list, with a dict of tensors for each pipeline.

    `output_map` names the outputs. An epoch is that of the reader `reader_name`; or `size` samples over all the
    pipelines; or, with neither, lasts until an external source ends. `reset()`, or a new `for` loop, starts a whole
    new epoch, as does the end of one with `auto_reset`. The user owns every batch: none is ever overwritten.

    `dynamic_shape` and `last_batch_padded` have no effect: shapes may always change, and epochs never drift.
    """

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        dynamic_shape: bool = False,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
    ) -> None:
        given = checked("pipelines", pipelines, Pipeline | Sequence[Pipeline])
        self._pipes: list[Pipeline] = given if isinstance(given, list) else [given]
        self.output_map: list[str] = checked("output_map", output_map, Sequence[str])
        self._size: int = checked("size", size, int)
        self._policy = checked("last_batch_policy", last_batch_policy, LastBatchPolicy)
        if fill_last_batch is not None:
            self._policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if auto_reset not in (None, False, True, "no", "yes"):
            raise ArgumentError(f"auto_reset={auto_reset!r} is not true, false, 'yes' or 'no'")
        self._auto_reset = auto_reset in (True, "yes")
        self._check(reader_name)
        self.batch_size = self._pipes[0].max_batch_size
        self._orders = self._find_orders(reader_name)
        self._epochs: list[Epochs | None] = [None] * len(self._pipes)
        self._epoch = self._step = 0
        self._ended = False
        if self._orders:
            if self._size < 0:
                self._size = self._orders[0].longest_shard
            steps = partial(_steps, self._orders, self._policy, self.batch_size)
            self._epochs = [Epochs(order, steps, self._policy is LastBatchPolicy.PARTIAL) for order in self._orders]
            # A pipeline that an earlier iterator used goes on to new epochs.
            cursors = (scheduler_of(pipe).cursor for pipe in self._pipes)
            self._epoch = max(cursor.epoch + (cursor.position > 0) for cursor in cursors)
        self._align()
        if prepare_first_batch and not (self._orders and len(self) == 0):
            for pipe in self._pipes:
                scheduler_of(pipe).prefetch()

    def _check(self, reader_name: str | None) -> None:
        if len({pipe.max_batch_size for pipe in self._pipes}) != 1 or len(set(self._pipes)) < len(self._pipes):
            raise ArgumentError("give one or more different pipelines, all with the same batch size")
        if len(set(self.output_map)) < len(self.output_map):
            raise ArgumentError(f"output_map={self.output_map} repeats a name")
        for pipe in self._pipes:
            if (count := len(scheduler_of(pipe).graph.outputs)) != len(self.output_map):
                raise ArgumentError(f"output_map={self.output_map} does not name the pipeline's {count} outputs")
        if self._size == 0:
            raise ArgumentError("size must not be 0")
        if self._size > 0 and reader_name:
            raise ArgumentError("size and reader_name cannot both be given")

    def _find_orders(self, reader_name: str | None) -> list[RecordOrder]:
        """The reader that leads each pipeline's epochs. With `size`, that is one whose epoch is that long, if any."""
        if reader_name:
            orders = [scheduler_of(pipe).order(reader_name) for pipe in self._pipes]
            if len({(order.records, order.sharding.num_shards) for order in orders}) > 1:
                raise ArgumentError(f"the readers named {reader_name!r} differ in their length or num_shards")
            return orders
        share = self._size / len(self._pipes)
        for readers in zip(*(scheduler_of(pipe).readers.values() for pipe in self._pipes)):
            if all(reader.order.shortest_shard <= share <= reader.order.longest_shard for reader in readers):
                return [reader.order for reader in readers]
        return []

    def _align(self) -> None:
        for pipe, epochs in zip(self._pipes, self._epochs):
            cursor = scheduler_of(pipe).cursor
            if (wanted := Cursor(cursor.count, self._epoch, 0, epochs)) != cursor:
                scheduler_of(pipe).restart(wanted)

    @property
    def size(self) -> int:
        """`size` as given, or the samples in the reader's longest shard."""
        return self._size

    def __len__(self) -> int:
        """The steps in the current epoch, or once that has ended, in the next."""
        if self._epochs[0]:
            return self._epochs[0].batches(self._epoch + self._ended)
        if self._size < 0:
            raise TypeError("an iterator with neither reader_name nor size has no length")
        whole, rest = divmod(self._size, self.batch_size * len(self._pipes))
        return whole + (rest > 0 and self._policy is not LastBatchPolicy.DROP)

    def __bool__(self) -> bool:
        return True

    def reset(self) -> None:
        """Start a whole new epoch, unless none of this one has been taken."""
        if not (self._step or self._ended):
            self._align()  # Something else may have run the pipelines.
            return
        taken = self._step * self.batch_size * len(self._pipes)
        if not self._orders and taken < self._size and self._step == len(self):
            with contextlib.suppress(StopIteration):  # The source's last batch, which DROP leaves out.
                self._take()
        self._epoch += bool(self._orders)
        self._align()
        for pipe in self._pipes:
            scheduler_of(pipe).reset_sources(rewind=not self._ended and (self._size < 0 or self._step < len(self)))
        self._step, self._ended = 0, False

    def __iter__(self) -> "_Pass":
        self.reset()
        return _Pass(self)

    def __next__(self) -> Step:
        try:
            if self._ended or (self._size > 0 and self._step >= len(self)):
                raise StopIteration
            rows = self._rows()
            outputs = self._take()
        except StopIteration:
            self._ended = True
            if self._auto_reset:
                self.reset()
            raise
        return [
            {name: self._convert(self._stack(name, batch, count)) for name, batch in zip(self.output_map, batches)}
            for batches, count in zip(outputs, rows)
        ]

    next = __next__

    def _rows(self) -> list[int | None]:
        """How many samples of each pipeline's next batch belong to the epoch."""
        if self._policy is not LastBatchPolicy.PARTIAL or self._size < 0:
            return [None] * len(self._pipes)
        if self._orders:
            return [max(order.shard_size(self._epoch) - self._step * self.batch_size, 0) for order in self._orders]
        before = self._step * len(self._pipes)
        return [max(self._size - (before + place) * self.batch_size, 0) for place in range(len(self._pipes))]

    def _take(self) -> list[Any]:
        outputs, errors = [], []
        for pipe in self._pipes:  # All of them, even after one fails, so that they stay in step.
            try:
                with self._consuming(pipe):
                    outputs.append(pipe.run())
            except Exception as error:
                errors.append(error)
        self._step += 1
        try:
            if errors:
                raise min(errors, key=lambda error: isinstance(error, StopIteration))
        finally:
            errors.clear()  # Through their tracebacks, they would hold the pipelines in a cycle.
        return outputs

    @staticmethod
    def _stack(name: str, batch: Any, rows: int | None) -> torch.Tensor:
        try:
            return batch.as_torch(rows)
        except HeadraceError as error:
            raise HeadraceError(f"the output {name!r}: {error}") from None

    def _consuming(self, pipe: Pipeline) -> contextlib.AbstractContextManager[Any]:
        """A context in which torch's current stream is the one on which the framework will use the batch."""
        return contextlib.nullcontext()

    def _convert(self, tensor: torch.Tensor) -> Any:
        return tensor


class _Pass:
    """One pass over a loader. Looping over it again, as `itertools.islice` does, goes on and does not reset."""

    def __init__(self, loader: BaseIterator) -> None:
        self._loader = loader

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Step:
        return next(self._loader)

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class Classification(BaseIterator):
    """For pipelines whose two outputs are "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *arguments: Any, **named: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *arguments, **named)
