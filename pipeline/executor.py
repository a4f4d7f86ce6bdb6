"""Starts a phase on whichever devices it needs."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headrace.errors import DamageWarning, SampleError
from headrace.pipeline.cpu_executor import CpuExecutor, finish
from headrace.pipeline.devices import Device, Event
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.placing import plan_for
from headrace.pipeline.plan import Decode, Plan
from headrace.pipeline.primitives import view
from headrace.pipeline.threads import Task
from headrace.pipeline.values import Batch, Ranks, Value, current_operator
from headrace.pipeline.window import Window
from headrace.readers.seeking import CropSeeker


@dataclass(frozen=True)
class Running:
    """A phase that was started. Its `batches` are packed, and own their memory."""

    batches: list[Batch]
    tasks: list[Task[None]]
    checks: list[Callable[[], None]]
    seekers: list[tuple[CropSeeker, Callable[[SampleError], Exception]]]

    def result(self) -> list[Batch]:
        """Wait for the host's work. A GPU batch is complete only after its `ready` event."""
        try:
            finish(self.tasks)
            for check in self.checks:
                check()
        finally:
            for seeker, blame in self.seekers:  # Not before, so that a batch that is only prefetched leaves no trace.
                seeker.save()
                for doubt in seeker.doubts():
                    warnings.warn(str(blame(doubt)), DamageWarning, stacklevel=1)
        return self.batches


class Executor:
    def __init__(self, threads: int, device: Device | None) -> None:
        self.device = device
        self.prepare_thread = device.prepare_thread if device else None
        self._cpu = CpuExecutor(threads, self.prepare_thread)
        self.allocate, self.share = self._cpu.outputs.allocate, self._cpu.share
        if device:
            from headrace.pipeline.gpu_executor import GpuExecutor  # It needs Triton.

            self._gpu = GpuExecutor(device, self._cpu)

    def plan(self, values: Sequence[Value], last: bool = False, ranks: Ranks = None) -> Plan:
        """How to compute `values`, perhaps as a batch's `last` phase."""
        current_operator.set(None)
        roots: list[Value] = []
        given: list[Any] = []  # the memory that goes to the user as it is
        for value in values:
            value = value.result or value
            # Two results never share memory, nor does one with a source: the user may write to it.
            if not isinstance(value, Batch):
                shared = value in roots
            elif last and value.exclusive and not any(value.data is data for data in given):
                shared, value = False, value.changed()
                given.append(value.data)
            else:
                shared, value = value.on_gpu, value.changed(exclusive=False)
            roots.append(view(value, Window.box(value.shapes)) if shared else value)
        return plan_for(roots, ranks)

    def start(self, plan: Plan, ledger: Ledger) -> Running:
        """Only work that the GPU's steps depend on is waited for."""
        ledger.notes.extend(plan.notes)
        ledger.size += plan.size
        if ledger.size > ledger.limit:
            raise MemoryError("these batches are too large to be made together")
        tasks = self._cpu.start(plan, ledger)
        ready: Event | None = None
        checks: list[Callable[[], None]] = []
        if any(step.out.on_gpu for step in plan.steps):
            with ledger.waiting("upload"):
                finish(tasks)
            ready, checks = self._gpu.start(plan, ledger)
        batches, written = [], {step.out for step in plan.steps}
        for result, buffer in plan.results:
            batch = Batch(result.shapes, result.dtype, result.layout, result.on_gpu, buffer.data, result.offsets)
            if buffer in written:
                batch.ready = ready if batch.on_gpu else None
            elif not batch.on_gpu:
                batch = batch.packed(None if result.exclusive else self.allocate, partial(self._cpu.share_later, tasks))
            elif ready and self.device:  # This phase's kernels may be reading it.
                self.device.compute.wait(buffer.ready)
                batch.ready = self.device.compute.record()
            else:
                batch.ready = buffer.ready
            batches.append(batch)
        decodes = (step for step in plan.steps if isinstance(step, Decode))
        seekers = [(step.regions.seeker, step.value.blame) for step in decodes if step.regions.seeker]
        return Running(batches, tasks, checks, seekers)

    def memory(self) -> dict[str, int]:
        """In bytes."""
        staging = {"pinned staging": self._gpu.staging, "GPU staging": self._gpu.staging} if self.device else {}
        return {"host buffers": self._cpu.held} | staging

    def close(self) -> None:
        self._cpu.close()


def download(batch: Batch) -> Batch:
    """A host copy of a GPU batch that is complete, as far as the current stream can tell."""
    data = batch.data.to("cpu", copy=True).numpy().view(np.uint8).view(batch.dtype.storage)
    return batch.changed(on_gpu=False, data=data, ready=None)
