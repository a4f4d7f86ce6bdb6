"""The memory of a plan: where each value lies, and a pool that recycles large host blocks."""

import itertools
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from headrace.readers.samples import own_pages
from headrace.types import Array, DALIDataType

ALIGNMENT = 256


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


@dataclass(eq=False)
class Buffer:
    """Flat memory. Sample `i` owns the elements from `bounds[i]` to `bounds[i + 1]`."""

    dtype: DALIDataType
    on_gpu: bool
    bounds: Array
    kept: bool = False  # whether it outlives the steps on its own device; if not, it may exist a few samples at a time
    data: Any = None
    ready: Any = None  # for a tensor that was made elsewhere, the event after which it may be read
    origin: int | None = None  # as in `Batch`

    @property
    def itemsize(self) -> int:
        return self.dtype.storage.itemsize

    @property
    def size(self) -> int:
        """In bytes."""
        return int(self.bounds[-1]) * self.itemsize


@dataclass(frozen=True, eq=False)
class Placement:
    """Of each sample, the indices from `low` to `high` are in `buffer`, with `low` at `offsets`."""

    buffer: Buffer
    offsets: Array
    strides: Array
    low: Array
    high: Array


class HostPool:
    """Hands out byte arrays, and takes a large one's memory back once nothing refers to it or to a view of it.

    Fresh pages must be faulted in and zeroed, which costs as much as the kernel that fills them.
    """

    SMALL = 2**18
    SPARE = 2**27
    PATIENCE = 12  # requests that a spare block waits to be used, besides four for each block there is

    def __init__(self) -> None:
        self.spare = self.SPARE  # the most bytes to hold unused
        self._free: dict[int, Array] = {}
        self._numbers = itertools.count()  # They count requests too, so a spare block's number tells its age.
        self._blocks: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()

    @property
    def held(self) -> int:
        """The bytes of its large blocks, lent or spare."""
        blocks = (reference() for reference in self._blocks.valuerefs())
        return sum(len(block) for block in blocks if block is not None)

    def allocate(self, size: int) -> Array:
        if self._free:
            self._drop_idle()
        if size < self.SMALL:
            return np.empty(size, np.uint8)
        # A block may come back at any moment, on any thread, so the list is copied and `pop` settles who gets one.
        fitting = (number for number, block in self._free.copy().items() if size <= len(block) - ALIGNMENT <= 2 * size)
        block = next((block for number in fitting if (block := self._free.pop(number, None)) is not None), None)
        if block is None:
            block = own_pages(size + size // 8 + ALIGNMENT)  # The margin suits the next, ragged, batch.
            self._blocks[next(self._numbers)] = block
        # Through a memoryview, so that NumPy makes this array the base of its views, and not the block.
        array = np.frombuffer(block.data, np.uint8, size, -block.ctypes.data % ALIGNMENT)
        weakref.finalize(array, _release, weakref.ref(self), block).atexit = False
        return array

    def _drop_idle(self) -> None:
        """A block that one huge picture needed would otherwise stay for good."""
        oldest = next(self._numbers) - self.PATIENCE - 4 * len(self._blocks)
        for number in self._free.copy():
            if number < oldest:
                self._free.pop(number, None)

    def take_back(self, block: Array) -> None:
        self._free[next(self._numbers)] = block
        free = self._free.copy()
        held = sum(map(len, free.values()))
        for number, oldest in free.items():
            if held > self.spare:
                self._free.pop(number, None)
                held -= len(oldest)


def _release(reference: "weakref.ref[HostPool]", block: Array) -> None:
    if pool := reference():
        pool.take_back(block)
