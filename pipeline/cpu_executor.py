"""Runs a plan's CPU steps on a pool of threads.

A thread takes a run of samples through every step, so no thread waits for another, images between steps exist only
a few at a time, and the GIL is taken a few times a batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from time import perf_counter

import numpy as np

from headrace.kernels import cpu
from headrace.pipeline.buffers import Buffer, HostPool, aligned
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Compute, Decode, Plan
from headrace.pipeline.threads import Task, Threads
from headrace.types import CPU_ONLY_DEVICE_ID, Array

_SCRATCH = 2**26  # bytes between steps, for all threads together, unless single samples are larger
_WORTH_WAKING, _WORTH_A_THREAD = 2**19, 2**22  # bytes of pixels, read and written
_DECODING = 32  # what a decoded byte costs, against those
_WORTH_WAITING = 2**22  # bytes copied


@dataclass
class HostSurface:
    data: Array
    device_id: int = CPU_ONLY_DEVICE_ID
    stream: int = 0

    def __post_init__(self) -> None:
        self.address: int = self.data.ctypes.data

    def write(self, offset: int, pixels: Array) -> None:
        self.data[offset : offset + pixels.size].reshape(pixels.shape)[:] = pixels


def finish(tasks: Sequence[Task[None]]) -> None:
    """Wait for every task, since they share memory, then raise the first error."""
    errors = [task.exception() for task in tasks]
    if error := next(filter(None, errors), None):
        raise error


def _runs(costs: Array, count: int) -> list[tuple[int, int]]:
    """Up to `count` runs of samples that cost about the same, given the cost up to each sample and the total."""
    cuts = np.searchsorted(costs, costs[-1] * np.arange(1, count) / count).tolist()
    return list(pairwise(sorted({0, *cuts, len(costs) - 1})))


class CpuExecutor:
    def __init__(self, threads: int, prepare_thread: Callable[[], None] | None = None) -> None:
        self.threads = threads
        self.workers = Threads(threads, "headrace-worker", prepare_thread)
        self.outputs, self._scratch = HostPool(), HostPool()

    def start(self, plan: Plan, ledger: Ledger) -> list[Task[None]]:
        steps = [step for step in plan.steps if isinstance(step, Decode | Compute) and not step.out.on_gpu]
        if not steps:
            return []
        for program in plan.unused:
            cpu.compile_ahead(program)
        bounds = {step.out: plan.shares.get(step.out, step.out.bounds) for step in steps}
        kept = [buffer for buffer in bounds if buffer.kept]
        passing = {buffer: own for buffer, own in bounds.items() if not buffer.kept}
        # Two batches may come back before the planner asks for the next.
        self.outputs.spare = max(HostPool.SPARE, sum(buffer.size for buffer in kept) * 5 // 2)
        for buffer in kept:
            buffer.data = self.outputs.allocate(buffer.size).view(buffer.dtype.storage)
        costs = np.sum([own * buffer.itemsize for buffer, own in bounds.items()], axis=0)
        for_memory = -(-sum(buffer.size for buffer in passing) // _SCRATCH) * self.threads
        reads = sum(buffer.size for step in steps if isinstance(step, Compute) for buffer in step.sources)
        decodes = any(isinstance(step, Decode) for step in steps)
        load = (costs[-1] + reads) * (_DECODING if decodes else 1)
        work = partial(self._run, steps, passing, ledger, perf_counter())
        if load < _WORTH_WAKING and not decodes:  # A worker may also be busy with the batch before.
            work(0, len(costs) - 1)
            return []
        count = min(max(for_memory, self.threads), load // _WORTH_A_THREAD + 1)
        return [self.workers.submit(work, *run) for run in _runs(costs, count)]

    @property
    def held(self) -> int:
        """The bytes of the pools, whether in use or spare."""
        return self.outputs.held + self._scratch.held

    def _run(
        self,
        steps: list[Decode | Compute],
        passing: dict[Buffer, Array],
        ledger: Ledger,
        queued: float,
        first: int,
        last: int,
    ) -> None:
        ledger.queued("decode" if isinstance(steps[0], Decode) else "kernels", queued)
        sizes = [aligned(int(bounds[last] - bounds[first]) * buffer.itemsize) for buffer, bounds in passing.items()]
        scratch = self._scratch.allocate(sum(sizes))
        pieces = dict(zip(passing, np.split(scratch, np.cumsum(sizes, dtype=np.int64))))

        def memory(buffer: Buffer) -> tuple[Array, int]:
            """An array, and the element of the buffer at which it starts."""
            return (pieces[buffer], int(passing[buffer][first])) if buffer in pieces else (buffer.data, 0)

        def address(buffer: Buffer) -> int:
            array, origin = memory(buffer)
            return array.ctypes.data - origin * buffer.itemsize

        for step in steps:
            if isinstance(step, Decode):
                array, origin = memory(step.out)
                if len(samples := np.arange(*((first, last) if step.ranks is None else step.ranks[[first, last]]))):
                    step.run(ledger, samples, HostSurface(array), origin)
            elif len(rows := step.rows[step.bounds[first] : step.bounds[last]]):
                with ledger.working("kernels"):
                    cpu.run(step.program, rows, address(step.out), [address(source) for source in step.sources])

    def share(self, work: Callable[[int, int], None], costs: Array) -> None:
        """Call `work(first, last)` on runs of items, and wait. `costs` are the bounds of the bytes that they copy."""
        count = min(self.threads, costs[-1] // _WORTH_WAITING + 1)
        own, *others = _runs(costs, count) if count > 1 else [(0, len(costs) - 1)]
        tasks = {self.workers.submit(work, *run): run for run in others}
        try:
            work(*own)
            for task, run in tasks.items():
                if task.cancel():  # The workers are busy with the batch before.
                    work(*run)
        finally:
            finish([task for task in tasks if not task.cancel()])

    def share_later(self, tasks: list[Task[None]], work: Callable[[int, int], None], costs: Array) -> None:
        """Like `share`, but work that is worth a thread is only added to `tasks`."""
        if costs[-1] < _WORTH_WAITING:
            work(0, len(costs) - 1)
        else:
            tasks += [self.workers.submit(work, *run) for run in _runs(costs, min(self.threads, costs[-1] >> 21))]

    def close(self) -> None:
        self.workers.close()
