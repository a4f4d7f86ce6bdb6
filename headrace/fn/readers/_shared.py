"""What every reader shares: its arguments, and the way from a data set to outputs."""

import os
from collections.abc import Callable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from headrace.errors import ArgumentError
from headrace.fn._declaration import Definition, Random, operator
from headrace.pipeline.call import Call
from headrace.pipeline.primitives import transpose
from headrace.pipeline.sources import ReaderSource
from headrace.pipeline.values import Batch, Value
from headrace.readers.order import Sharding
from headrace.readers.samples import Dataset, Samples
from headrace.types import Array

reader = operator(devices=("cpu",))
Path = str | os.PathLike[str]


class ReaderArguments(Random, total=False):
    """The reader has shard `shard_id` of `num_shards`, and moves on one shard each epoch unless `stick_to_shard`.

    `random_shuffle` deals all records to the shards afresh each epoch, then shuffles the shard. `shuffle_after_epoch`
    only deals. The deal follows `shuffle_after_epoch_seed`, which must be the same on all ranks; the shuffle follows
    `seed`. `pad_last_batch` repeats the last record until every shard has the same number of whole batches.

    `sample_weights`, one for each record, draws each epoch with replacement. A `sampler` is any iterable of indices,
    such as torch's. The reader shards either.

    For slow disks, `shuffle_block` shuffles blocks of so many neighbouring records, and mixes eight at a time.
    `read_ahead` fetches records before their batch; by default it does while the process is reading from storage.

    `output_index` adds an output, the record's number as int64, and `output_key` another, its name as UTF-8 bytes.
    """

    shard_id: int
    num_shards: int
    random_shuffle: bool
    shuffle_after_epoch: bool
    shuffle_after_epoch_seed: int
    stick_to_shard: bool
    pad_last_batch: bool
    sample_weights: Any
    sampler: Any
    shuffle_block: int
    read_ahead: bool
    output_index: bool
    output_key: bool


def listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _indices(_: Dataset, records: Array) -> Samples:
    return Samples(records.copy(), np.arange(len(records)), np.ones((len(records), 1), np.int64))


def _keys(dataset: Dataset, records: Array) -> Samples:
    keys = [dataset.key(record).encode(errors="surrogateescape") for record in records.tolist()]
    return Samples.packed(np.frombuffer(bytearray().join(keys), np.uint8), np.array([[len(key)] for key in keys]))


def _sharding(arguments: Any) -> Sharding:
    given = {field.name: arguments[field.name] for field in fields(Sharding) if field.name in arguments}
    if len(choices := [name for name in ("sample_weights", "sampler", "shuffle_block") if name in arguments]) > 1:
        raise ArgumentError(f"{choices[0]} and {choices[1]} cannot both be given")
    if "shuffle_block" in given and not given.get("shuffle_after_epoch"):
        given.setdefault("random_shuffle", True)
    return Sharding(**given)


def reader_definition(
    open_dataset: Callable[[], Dataset], arguments: Any, outputs: int | Sequence[str] | None, is_users: bool = False
) -> Definition:
    """`outputs` are the data set's own, as in `Definition`."""
    extras = {name: make for name, make in (("index", _indices), ("key", _keys)) if arguments.get(f"output_{name}")}

    def plan(call: Call) -> list[Value]:
        dataset, places = call.selection.records[call.operator]
        with call.ledger.working("read"):
            read = [*dataset.read(places.record), *(make(dataset, places.record) for make in extras.values())]
        return [transpose(batch, "HWC") if batch.layout == "CHW" else batch for batch in map(Batch.of, read)]

    if isinstance(outputs, Sequence):
        if taken := extras.keys() & outputs:
            raise ArgumentError(f"output_{min(taken)} adds an output named {min(taken)!r}, and there is one already")
        outputs = [*outputs, *extras]
        count = len(outputs)
    else:
        count = (outputs or 1) + len(extras)
        outputs = count if extras else outputs
    sampler, weights, read_ahead = map(arguments.get, ("sampler", "sample_weights", "read_ahead"))
    key_output = count - 1 if "key" in extras else None
    source = ReaderSource(open_dataset, _sharding(arguments), sampler, weights, read_ahead, key_output, is_users)
    return Definition(plan, outputs, source)
