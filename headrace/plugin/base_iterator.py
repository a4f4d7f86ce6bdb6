"""The iterator that every framework shares: epochs, last batches and resets."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from headrace.absent import names_what_it_lacks
from headrace.errors import ArgumentError, HeadraceError
from headrace.pipeline import Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.graph import DataNode
from headrace.pipeline.intakes import gravest
from headrace.pipeline.interrupts import INTERRUPTS, WorkerDied
from headrace.pipeline.pipeline import keeper_of, scheduler_of
from headrace.pipeline.sources import ReaderSource
from headrace.pipeline.state import State
from headrace.plugin import _loading
from headrace.plugin._progress import LastBatchPolicy, Progress, Sampler

__all__ = ["BaseIterator", "Classification", "LastBatchPolicy"]

Step = list[dict[str, Any]]
_NO_CONTEXT = contextlib.nullcontext()


def _is_key(node: DataNode) -> bool:
    return isinstance(source := node.operator.source, ReaderSource) and source.key_output == node.index


def _texts(batch: Any, rows: int | None) -> list[str]:
    host = batch.as_cpu()
    return [host.at(row).tobytes().decode(errors="surrogateescape") for row in range(len(host))[:rows]]


class _Replaceable:
    """A property that gives way to an attribute of its name, which a user's subclass may keep for itself."""

    def __init__(self, getter: Callable[[Any], int]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, owner: Any, _: type | None = None) -> Any:
        return self if owner is None else self._getter(owner)


@names_what_it_lacks
class BaseIterator:
    """Runs one pipeline or several. Each step is a list, with a dict of tensors for each pipeline.

    `output_map` names the outputs. An epoch is that of the reader `reader_name`; or `size` samples over all the
    pipelines; or, with neither, lasts until an external source ends. `reset()`, or a new `for` loop, starts a whole
    new epoch, as does the end of one with `auto_reset`. The user owns every batch: none is ever overwritten.
    A reader's keys come as a list of strings.

    `dynamic_shape` and `last_batch_padded` have no effect: shapes may always change, and epochs never drift.
    """

    # Widely copied subclasses read DALI's private attributes, so this and those of the same names below mean the same.
    _first_batch = None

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
        policy = checked("last_batch_policy", last_batch_policy, LastBatchPolicy)
        if fill_last_batch is not None:
            policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        if auto_reset not in (None, False, True, "no", "yes"):
            raise ArgumentError(f"auto_reset={auto_reset!r} is not true, false, 'yes' or 'no'")
        self._auto_reset = auto_reset in (True, "yes")
        self._check(reader_name)
        self.batch_size = self._pipes[0].max_batch_size
        self._progress = Progress(self._pipes, self._size, reader_name, policy)
        self._size = self._progress.size
        self._last_batch_policy, self._reader_name, self._num_gpus = policy, reader_name, len(self._pipes)
        self._output_categories, self._last_batch_padded = self.output_map, last_batch_padded
        if reader_name:
            meta = self._pipes[0].reader_meta(reader_name)
            self._size_no_pad, self._shards_num = meta["epoch_size"], meta["number_of_shards"]
        self.sampler, self.batch_sampler = Sampler(self._progress), None  # Lightning looks for both, or neither.
        self._keys = [list(map(_is_key, scheduler_of(pipe).graph.outputs)) for pipe in self._pipes]
        _loading.take_over_checkpoints(self._progress)
        if prepare_first_batch:
            self._progress.prefetch()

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

    @_Replaceable
    def size(self) -> int:
        """`size` as given, or the samples in the reader's longest shard."""
        return self._size

    def __len__(self) -> int:
        """The steps in the current epoch, or once that has ended, in the next."""
        if (steps := self._progress.steps(upcoming=True)) is None:
            raise TypeError("an iterator with neither reader_name nor size has no length")
        return steps

    def __bool__(self) -> bool:
        return True

    def reset(self) -> None:
        """Start a whole new epoch, unless none of this one has been taken, or its state was just loaded."""
        self._progress.reset()

    def set_epoch(self, epoch: int) -> None:
        """Go to the start of an epoch, counted from 0. Straight after loading a state from within it, stay there."""
        self._progress.set_epoch(epoch)

    @_Replaceable
    def current_epoch(self) -> int:
        """The epoch of the next batch."""
        return self._progress.mark.epoch + self._progress.mark.ended

    def state_dict(self) -> dict[str, Any]:
        """What has been handed over so far, in a small form that JSON can hold."""
        return _loading.state_of(self._progress).as_dict()

    def load_state_dict(self, state: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> None:
        """Go on from a `state_dict`, with the batches that would have followed it.

        Given a list of all the old ranks' states, the number of ranks and the batch size may differ. What they left of
        the epoch is then shared out.
        """
        if isinstance(state, list | tuple):
            _loading.load_all(self._progress, list(map(State.of_dict, state)))
        else:
            _loading.load(self._progress, State.of_dict(state))
        self._progress.prefetch()

    def checkpoints(self) -> list[bytes]:
        """For each pipeline, what `Pipeline(checkpoint=...)` takes. An iterator over those goes on from here."""
        return [keeper_of(pipe).state().as_checkpoint() for pipe in self._pipes]

    def __iter__(self) -> "_Pass":
        progress = self._progress
        if progress.mark.ended or (progress.mark.step and not progress.just_loaded):
            self.reset()
        elif not progress.just_loaded:
            progress.reset()  # A subclass's `reset` may count epochs or shuffle, and no epoch has gone by.
        return _Pass(self)

    def __next__(self) -> Step:
        progress = self._progress
        while True:
            step, cursors = progress.mark.step, [scheduler_of(pipe).cursor for pipe in self._pipes]
            try:
                rows = progress.rows()
                outputs = self._take()
                rows = progress.less_bad_records(rows)
                if rows.count(0) < len(rows):  # Every record of a step may have been left out.
                    return [
                        {
                            name: _texts(batch, count) if is_key else self._convert(self._stack(name, batch, count))
                            for name, batch, is_key in zip(self.output_map, batches, keys)
                        }
                        for batches, count, keys in zip(outputs, rows, self._keys)
                    ]
            except StopIteration:
                progress.mark.ended = True
                if self._auto_reset:
                    self.reset()
                raise
            except (*INTERRUPTS, WorkerDied):
                progress.take_back(step, cursors)
                raise

    next = __next__

    def _take(self) -> list[Any]:
        outputs, errors = [], []
        for pipe in self._pipes:  # All of them, even after one fails, so that they stay in step.
            try:
                with self._consuming(pipe):
                    outputs.append(pipe.run())
            except Exception as error:
                errors.append(error)
        self._progress.mark.step += 1
        try:
            if errors:
                raise gravest(errors)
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
        return _NO_CONTEXT

    def _convert(self, tensor: torch.Tensor) -> Any:
        return tensor


class _Pass:
    """One pass over a loader. Looping over it again, as `itertools.islice` does, goes on and does not reset."""

    def __init__(self, loader: BaseIterator) -> None:
        self._loader = loader

    def __iter__(self) -> "_Pass":
        return self

    def __next__(self) -> Step:
        return self._loader.__next__()  # After the built-in `next`, an interrupt could still lose the step.

    def __len__(self) -> int:
        return len(self._loader)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)


class Classification(BaseIterator):
    """For pipelines whose two outputs are "data" and "label"."""

    def __init__(self, pipelines: Pipeline | Sequence[Pipeline], *arguments: Any, **named: Any) -> None:
        super().__init__(pipelines, ["data", "label"], *arguments, **named)
