"""What runs in a worker process, and what it sends back. Data goes through shared memory, and only shapes by pipe."""

import contextlib
import gc
import itertools
import mmap
import os
import pickle
import random
import re
import signal
import sys
import threading
import time
import traceback
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np
import torch

from headrace.pipeline.buffers import aligned
from headrace.pipeline.pulling import ExternalSource, Place, Puller
from headrace.pipeline.values import Batch
from headrace.types import Array, DALIDataType


class WorkerFault(Exception):
    """A worker raised an exception that cannot be sent."""


class Unfit(Exception):
    """Why the source cannot run in a worker, though it may on the user's thread."""


@dataclass(frozen=True)
class Setup:
    spec: ExternalSource
    batch_size: int
    seed: int


@dataclass(frozen=True)
class Task:
    start: Place | None  # None goes on from the last task
    samples: range
    seed: int  # A loaded state may have changed it since the setup.


@dataclass(frozen=True)
class Piece:
    """Samples of one output, which follow one another between two bytes of a slot."""

    shapes: Array
    dtype: DALIDataType
    layout: str
    start: int
    end: int


@dataclass(frozen=True)
class Failure:
    pickled: bytes
    trace: str

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        trace = "".join(traceback.format_exception(error))
        if re.search("re-initialize CUDA in forked|CUDA (driver )?error: initialization error", trace):
            error = Unfit("it uses CUDA, which a forked worker cannot; py_start_method='spawn' can")
        try:
            return cls(cloudpickle.dumps(error), trace)
        except Exception:
            return cls(b"", trace)

    def rebuilt(self) -> Exception:
        """The worker's exception, of the same type if that survives pickling."""
        try:
            error: Exception = pickle.loads(self.pickled)
        except Exception:
            return WorkerFault(f"the source failed in a worker process:\n{self.trace}")
        error.add_note(f"It was raised in a worker process of an external source:\n{self.trace}")
        return error


@dataclass(frozen=True)
class Reply:
    place: Place  # after the task
    size: int  # the bytes of the slot that it used
    pieces: list[Piece]
    error: Failure | None = None


class Slot:
    """Shared memory that grows. Its file has no name, so it is gone with the last process that holds it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._memory = descriptor, np.empty(0, np.uint8)

    def reach(self, size: int) -> Array:
        """At least so many of its bytes."""
        if size > len(self._memory):
            if os.fstat(self.descriptor).st_size < size:
                os.ftruncate(self.descriptor, 2 * size)
            self._memory = np.frombuffer(mmap.mmap(self.descriptor, 0), np.uint8)
        return self._memory

    def close(self) -> None:
        os.close(self.descriptor)
        self._memory = np.empty(0, np.uint8)


class _Server:
    """Has a `Puller` pack each task's data straight into a slot."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._puller = setup, Puller(setup.spec, setup.batch_size, None, self._allocate)
        self._size = 0  # of the slot, that the present task has used
        # At the fork, another thread may have held the lock of the old one.
        np.random.set_bit_generator(np.random.MT19937())  # type: ignore[attr-defined]
        self._seed(setup.seed)

    def _seed(self, seed: int, *position: int) -> None:
        words = np.random.SeedSequence([seed % 2**64, *position]).generate_state(3, np.uint64)
        np.random.seed(words[:1].view(np.uint32))
        random.seed(int(words[1]))
        torch.default_generator.manual_seed(int(words[2]))

    def _allocate(self, size: int) -> Array:
        start, self._size = aligned(self._size), aligned(self._size) + size
        array = self._slot.reach(self._size)[start : self._size]
        if size:
            self._starts[array.ctypes.data] = start
        return array

    def _piece(self, batch: Batch) -> Piece:
        start = self._starts[batch.data.ctypes.data] if batch.data.size else 0
        return Piece(batch.shapes, batch.dtype, batch.layout, start, start + batch.data.nbytes)

    def reply(self, task: Task, slot: Slot) -> Reply:
        self._slot, self._size = slot, 0
        self._starts: dict[int, int] = {}  # of what was allocated, by its address
        try:
            if task.start:
                self._puller.seek(*task.start)
                if self._setup.spec.is_indexed:  # By position, so that a resumed run draws the same numbers.
                    self._seed(task.seed, *task.start, task.samples.start)
            pieces = list(map(self._piece, self._puller.take(task.samples)))
        except Exception as error:
            return Reply(self._puller.place, 0, [], Failure.of(error))
        return Reply(self._puller.place, self._size, pieces)


def serve(setup: Setup | bytes, connection: Connection, descriptors: list[int], parent: int) -> None:
    """Answer tasks in order, with the slots in turn, until killed. A spawned worker's `setup` is pickled."""
    gc.freeze()  # What was inherited, such as CUDA tensors, is not this process's to free.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork, and it would wait for them.
    try:
        answer = _Server(pickle.loads(setup) if isinstance(setup, bytes) else setup).reply
    except Exception as error:
        answer = partial(_refuse, Unfit(f"a spawned worker cannot load it: {error!r}"))
    with contextlib.suppress(EOFError, ConnectionError):
        for slot in itertools.cycle(list(map(Slot, descriptors))):
            reply = answer(connection.recv(), slot)
            for stream in (sys.stdout, sys.stderr):  # What the source printed would die with the process.
                with contextlib.suppress(AttributeError, OSError, ValueError):
                    stream.flush()
            connection.send(reply)


def _refuse(reason: Unfit, task: Task, slot: Slot) -> Reply:
    return Reply((0, 0), 0, [], Failure.of(reason))


def _watch(parent: int) -> None:
    """A killed parent cannot stop its workers. Its pipes tell nothing, since other children inherit them."""
    while os.getppid() == parent:
        time.sleep(0.2)
    os._exit(0)
