"""Runs a plan's GPU steps: one upload on the copy stream, then decoding and kernels on the compute stream.

While the user trains on one batch, the next runs on the compute stream and the one after is staged and uploaded.
Each has a slot in a ring. Nothing here waits for the whole device.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from headrace.kernels import gpu
from headrace.kernels.program import Program
from headrace.pipeline.buffers import ALIGNMENT, Buffer, aligned
from headrace.pipeline.cpu_executor import CpuExecutor
from headrace.pipeline.devices import Device, Event
from headrace.pipeline.gpu_decoding import GpuDecoding
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Compute, Decode, Plan, Upload
from headrace.readers.jpeg_lanes import Scans
from headrace.types import Array

SLOTS = 3


@dataclass
class Slot:
    """Pinned memory for what a batch uploads, and its twin on the device."""

    host: torch.Tensor | None = None
    device: torch.Tensor | None = None
    uploaded: Event | None = None  # after it, `host` may be overwritten
    consumed: Event | None = None  # after it, `device` may be


class GpuExecutor:
    def __init__(self, device: Device, host: CpuExecutor) -> None:
        self._device, self._host = device, host
        self._slots = [Slot() for _ in range(SLOTS)]
        self._ring = itertools.cycle(self._slots)
        self._compiled: set[Program] = set()

    @property
    def staging(self) -> int:
        """The bytes of the ring, both pinned and on the device."""
        return sum(len(slot.host) for slot in self._slots if slot.host is not None)

    def start(self, plan: Plan, ledger: Ledger) -> tuple[Event, list[Callable[[], None]]]:
        """Queue the GPU's steps, whose host sources must be complete.

        Returns the event that follows them, and the checks that must pass before their results are used.
        """
        compute, slot = self._device.compute, next(self._ring)
        steps = [step for step in plan.steps if step.out.on_gpu]
        decodings = {}
        for decode in (step for step in steps if isinstance(step, Decode)):
            with ledger.working("decode"):
                decodings[decode] = GpuDecoding(decode, self._device, self._host, ledger)
        with ledger.working("upload"):
            parts = (decodings[step].parts if isinstance(step, Decode) else _host_arrays(step) for step in steps)
            uploads = iter(self._upload(slot, list(itertools.chain.from_iterable(parts)), ledger))
        try:
            for step in steps:
                if isinstance(step, Upload) and not step.out.kept:
                    step.out.data = next(uploads)
                    continue
                if (out := step.out.data) is None:  # The arms of a fork share theirs.
                    step.out.data = out = compute.empty(step.out.size)
                if isinstance(step, Upload):
                    compute.run(partial(out.copy_, next(uploads)))
                elif isinstance(step, Decode):
                    with ledger.working("decode"):
                        decodings[step].start(uploads)
                else:
                    with ledger.working("kernels"):
                        sources = [self._borrow(source) for source in step.sources]
                        tensors = gpu.arguments(step.program, next(uploads), next(uploads), out, sources)
                        if len(tensors[1]):
                            compute.run(partial(gpu.launch, step.program, tensors, step.rows.shape[1]))
        finally:
            slot.consumed = done = compute.record()
        for program in set(plan.unused) - self._compiled:
            spare = compute.empty(ALIGNMENT)
            gpu.compile_ahead(program, gpu.arguments(program, spare, spare, spare, [spare]))
            self._compiled.add(program)
        return done, [decoding.check for decoding in decodings.values()]

    def _borrow(self, source: Buffer) -> torch.Tensor:
        if source.ready:  # It was made on another stream.
            self._device.compute.wait(source.ready)
            self._device.compute.uses(source.data)
        return source.data

    def _upload(self, slot: Slot, arrays: list[Array | Scans], ledger: Ledger) -> list[torch.Tensor]:
        """Send the arrays in one copy, which the compute stream then waits for."""
        device = self._device
        starts = list(itertools.accumulate((aligned(array.nbytes) for array in arrays), initial=0))
        size = max(starts[-1], ALIGNMENT)
        if slot.uploaded:
            with ledger.waiting("upload"):
                slot.uploaded.synchronize()
        if slot.consumed:
            device.copy.wait(slot.consumed)
        if slot.host is None or slot.device is None or not size <= len(slot.host) <= max(8 * size, 2**20):
            capacity = 1 << (size - 1).bit_length()  # torch rounds pinned blocks up to this anyway
            slot.host, slot.device = device.pinned(capacity), device.copy.empty(capacity)
            device.compute.uses(slot.device)
        staging = slot.host.numpy()
        for array, start in zip(arrays, starts):
            if isinstance(array, Scans):
                array.write(staging[start : start + array.nbytes], self._host.share)
            else:
                staging[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        device.copy.run(partial(slot.device[:size].copy_, slot.host[:size], non_blocking=True))
        slot.uploaded = device.copy.record()
        device.compute.wait(slot.uploaded)
        return [slot.device[start : start + array.nbytes] for array, start in zip(arrays, starts)]


def _host_arrays(step: Upload | Compute) -> list[Array]:
    if isinstance(step, Upload):
        return [step.sources[0].data]
    return [step.rows, gpu.blocks_of(step.rows, gpu.block_size(step.program))]
