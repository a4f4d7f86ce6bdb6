"""What every reader shares: its arguments, and the way from a data set to outputs."""

import os
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from headrace.fn._declaration import Definition, Random, operator
from headrace.pipeline.evaluation import Call
from headrace.pipeline.primitives import transpose
from headrace.pipeline.sources import ReaderSource
from headrace.pipeline.values import Batch, Value
from headrace.readers.order import Sharding
from headrace.readers.samples import Dataset

reader = operator(devices=("cpu",))
Path = str | os.PathLike[str]


class ReaderArguments(Random, total=False):
    """The reader has shard `shard_id` of `num_shards`, and moves on one shard each epoch unless `stick_to_shard`.

    `random_shuffle` deals all records to the shards afresh each epoch, then shuffles the shard. `shuffle_after_epoch`
    only deals. The deal follows `shuffle_after_epoch_seed`, which must be the same on all ranks; the shuffle follows
    `seed`. `pad_last_batch` repeats the last record until every shard has the same number of whole batches.
    """

    shard_id: int
    num_shards: int
    random_shuffle: bool
    shuffle_after_epoch: bool
    shuffle_after_epoch_seed: int
    stick_to_shard: bool
    pad_last_batch: bool


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def reader_definition(open_dataset: Callable[[], Dataset], arguments: Any, outputs: int | None) -> Definition:
    def plan(call: Call) -> list[Value]:
        dataset, places = call.selection.records[call.operator]
        with call.ledger.working("read"):
            batches = map(Batch.of, dataset.read(places.record))
        return [transpose(batch, "HWC") if batch.layout == "CHW" else batch for batch in batches]

    sharding = Sharding(**{field.name: arguments[field.name] for field in fields(Sharding) if field.name in arguments})
    return Definition(plan, outputs, ReaderSource(open_dataset, sharding))
