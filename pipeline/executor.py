"""Starts a phase on whichever devices it needs."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from headrace.errors import DamageWarning, SampleError
from headrace.pipeline.cpu_executor import CpuExecutor, finish
from headrace.pipeline.devices import Device, Event
from headrace.pipeline.plan import Decode, Plan
from headrace.pipeline.primitives import view
from headrace.pipeline.values import Batch, Value
from headrace.pipeline.window import Window
from headrace.readers.seeking import CropSeeker


@dataclass(frozen=True)
class Running:
    """A phase that was started. Its `batches` are packed, and own their memory."""

    batches: list[Batch]
    tasks: list[Future[None]]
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
        self.allocate = self._cpu.outputs.allocate
        if device:
            from headrace.pipeline.gpu_executor import GpuExecutor  # It needs Triton.

            self._gpu = GpuExecutor(device, self._cpu)

    def start(self, values: Sequence[Value]) -> Running:
        """Compute `values`. Only work that the GPU's steps depend on is waited for."""
        roots: list[Value] = []
        for value in values:
            value = value.result or value
            # Two results never share memory, nor does one with a source: the user may write to it.
            shared = value.on_gpu if isinstance(value, Batch) else value in roots
            roots.append(view(value, Window.box(value.shapes)) if shared else value)
        plan = Plan(roots)
        tasks = self._cpu.start(plan)
        ready: Event | None = None
        checks: list[Callable[[], None]] = []
        if any(step.out.on_gpu for step in plan.steps):
            finish(tasks)
            ready, checks = self._gpu.start(plan)
        batches = [
            batch.packed(self.allocate) if batch is root else batch for batch, root in zip(plan.results(), roots)
        ]
        batches = [replace(batch, ready=ready) if batch.on_gpu else batch for batch in batches]
        decodes = (step for step in plan.steps if isinstance(step, Decode))
        seekers = [(step.regions.seeker, step.value.blame) for step in decodes if step.regions.seeker]
        return Running(batches, tasks, checks, seekers)

    def close(self) -> None:
        self._cpu.close()


def download(batch: Batch) -> Batch:
    """A host copy of a GPU batch that is complete, as far as the current stream can tell."""
    data = batch.data.to("cpu", copy=True).numpy().view(np.uint8).view(batch.dtype.storage)
    return replace(batch, on_gpu=False, data=data, ready=None)
