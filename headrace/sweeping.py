"""One pass over a data set for a command: in groups, on threads, with a progress bar, and on past bad records."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from headrace.errors import SampleError
from headrace.kernels.jpeg_loops import loops
from headrace.pipeline.cpu_executor import HostSurface
from headrace.pipeline.threads import Task, Threads
from headrace.readers.decoding import Regions, Route
from headrace.readers.pictures import Pictures
from headrace.readers.samples import Dataset, Samples
from headrace.readers.seeking import Visits
from headrace.types import Array

T = TypeVar("T")
Faults = dict[int, str]  # what is wrong with some samples of a group
_GROUP = 32  # records


def _attempt(
    dataset: Dataset, work: Callable[[list[Samples], Array], tuple[T, Faults]], records: Array
) -> tuple[T | None, list[str]]:
    faults: dict[int, str] = {}
    result = None
    while len(records):
        try:
            result, own = work(dataset.read(records), records)
            faults |= {int(records[sample]): cause for sample, cause in own.items()}
            break
        except SampleError as error:
            faults[int(records[error.sample])] = str(error)
            records = np.delete(records, error.sample)
    return result, [f"{dataset.describe(record)}: {faults[record]}" for record in sorted(faults)]


def sweep(
    dataset: Dataset, records: Array, work: Callable[[list[Samples], Array], tuple[T, Faults]], threads: int, title: str
) -> Iterator[tuple[T | None, list[str]]]:
    """For each group in order, what `work` makes of its outputs and records, and a line about each bad record.

    `work` returns the faults that it can go on from. If it raises `SampleError`, it gets the group without that one.
    """
    groups = deque(np.split(records, range(_GROUP, len(records), _GROUP)))
    pool, attempt = Threads(threads, "headrace-sweep"), partial(_attempt, dataset, work)
    running: deque[tuple[int, Task[tuple[T | None, list[str]]]]] = deque()
    try:
        with tqdm(desc=title, total=len(records), unit=" records", disable=not title) as progress:
            while groups or running:
                while groups and len(running) < 2 * threads:  # No more, or results would pile up behind a slow disk.
                    running.append((len(groups[0]), pool.submit(attempt, groups.popleft())))
                size, task = running.popleft()
                yield task.result()
                progress.update(size)
    finally:
        pool.close()


def decode_each(pictures: Pictures, use: Callable[[int, Array], None]) -> Faults:
    """Give `use` each sound picture's place and upright pixels, one at a time. It may raise `SampleError` too."""
    count, faults = len(pictures.shapes), {}
    first_visit, size = Visits(np.zeros(1, np.int64), np.zeros(1, bool)), pictures.shapes[:, :2]
    regions = Regions(pictures, np.zeros_like(size), size - 1, first_visit, Route.CPU)
    for sample in range(count):
        try:
            memory = np.empty(regions.sizes[sample], np.uint8)
            regions.decode(np.array([sample]), HostSurface(memory), np.zeros(count + 1, np.int64), loops)
            for doubt in regions.seeker.doubts() if regions.seeker else ():
                if doubt.sample == sample:
                    raise doubt
            shape, first, strides = pictures.shapes[sample], regions.firsts[sample], regions.strides[sample]
            use(sample, np.ndarray(shape, np.uint8, memory, first, strides))
        except SampleError as error:
            faults[sample] = str(error)
    return faults
