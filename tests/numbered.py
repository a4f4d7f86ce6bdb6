"""Small data sets and loaders whose batches say which records they hold."""

import itertools
import json

from headrace.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from tests.support import build, write_database

FILL, DROP, PARTIAL = LastBatchPolicy


def write_numbered(path, count=23, text=b"record"):
    return write_database(path, [{"data": b"%b %d" % (text, index), "label": index} for index in range(count)])


def numbered_pipeline(path, batch_size=3, seed=1, settings=None, **reader):
    """Its outputs are each record's number and a random draw."""

    def graph(fn, _):
        labels = fn.readers.caffe(path=path, name="Reader", **({"random_shuffle": True} | reader))[1]
        return labels, fn.random.uniform()

    return build(graph, batch_size=batch_size, seed=seed, **(settings or {}))


def over(pipes, policy=PARTIAL, **arguments):
    arguments = arguments or {"reader_name": "Reader"}
    return DALIGenericIterator(pipes, ["label", "draw"], last_batch_policy=policy, **arguments)


def numbered(path, policy=PARTIAL, **arguments):
    return over(numbered_pipeline(path, **arguments), policy)


def ranks(path, count, policy=PARTIAL, **arguments):
    return [numbered(path, policy, shard_id=rank, num_shards=count, **arguments) for rank in range(count)]


def taken(steps, most=None):
    """Some steps of a new `for` loop, as lists."""
    steps = itertools.islice(steps, most)
    return [[tensor.ravel().tolist() for outputs in step for tensor in outputs.values()] for step in steps]


def labels(steps, most=None):
    return [label for step in taken(steps, most) for own in step[::2] for label in own]


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))
