"""Runs a plan's GPU steps: one upload on the copy stream, then decoding and kernels on the compute stream.

While the user trains on one batch, the next runs on the compute stream and the one after is staged and uploaded.
Each has a slot in a ring. Nothing here waits for the whole device.
"""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from headrace.kernels import gpu
from headrace.kernels.program import Program
from headrace.pipeline.buffers import ALIGNMENT, Buffer, aligned
from headrace.pipeline.cpu_executor import CpuExecutor, finish, runs
from headrace.pipeline.devices import Device, Event
from headrace.pipeline.plan import Compute, Decode, Plan, Upload
from headrace.types import Array

SLOTS = 3


@dataclass
class Slot:
    """Pinned memory for what a batch uploads, and its twin on the device."""

    host: torch.Tensor | None = None
    device: torch.Tensor | None = None
    uploaded: Event | None = None  # after it, `host` may be overwritten
    consumed: Event | None = None  # after it, `device` may be


class DeviceSurface:
    def __init__(self, device: Device, data: torch.Tensor) -> None:
        self._device, self._data = device, data
        self.address, self.device_id, self.stream = data.data_ptr(), device.decoder_id, device.compute.handle

    def write(self, offset: int, pixels: Array) -> None:
        staged = self._device.pinned(pixels.size)  # torch holds a pinned block back until a copy from it is done.
        staged.numpy().reshape(pixels.shape)[:] = pixels
        self._data[offset : offset + pixels.size].copy_(staged, non_blocking=True)


class GpuExecutor:
    def __init__(self, device: Device, host: CpuExecutor) -> None:
        self._device, self._host = device, host
        self._ring = itertools.cycle([Slot() for _ in range(SLOTS)])
        self._compiled: set[Program] = set()

    def start(self, plan: Plan) -> Event:
        """Queue the GPU's steps, whose host sources must be complete. Returns the event that follows them."""
        compute, slot = self._device.compute, next(self._ring)
        steps = [step for step in plan.steps if step.out.on_gpu]
        uploads = iter(self._upload(slot, [array for step in steps for array in _host_arrays(step)]))
        try:
            for step in steps:
                if isinstance(step, Upload) and not step.out.kept:
                    step.out.data = next(uploads)
                    continue
                step.out.data = out = compute.empty(step.out.size)
                if isinstance(step, Upload):
                    compute.run(partial(out.copy_, next(uploads)))
                elif isinstance(step, Decode):
                    self._decode(step)
                else:
                    sources = [self._borrow(source) for source in step.sources]
                    tensors = gpu.arguments(step.program, next(uploads), next(uploads), out, sources)
                    if len(step.rows):
                        compute.run(partial(gpu.launch, step.program, tensors))
        finally:
            slot.consumed = done = compute.record()
        for program in set(plan.unused) - self._compiled:
            spare = compute.empty(ALIGNMENT)
            gpu.compile_ahead(program, gpu.arguments(program, spare, spare, spare, [spare]))
            self._compiled.add(program)
        return done

    def _borrow(self, source: Buffer) -> torch.Tensor:
        if source.ready:  # It was made on another stream.
            self._device.compute.wait(source.ready)
            self._device.compute.uses(source.data)
        return source.data

    def _upload(self, slot: Slot, arrays: list[Array]) -> list[torch.Tensor]:
        """Send the arrays in one copy, which the compute stream then waits for."""
        device = self._device
        starts = list(itertools.accumulate((aligned(array.nbytes) for array in arrays), initial=0))
        size = max(starts[-1], ALIGNMENT)
        if slot.uploaded:
            slot.uploaded.synchronize()
        if slot.consumed:
            device.copy.wait(slot.consumed)
        if slot.host is None or slot.device is None or not size <= len(slot.host) <= max(8 * size, 2**20):
            capacity = 1 << (size - 1).bit_length()  # torch rounds pinned blocks up to this anyway
            slot.host, slot.device = device.pinned(capacity), device.copy.empty(capacity)
            device.compute.uses(slot.device)
        staging = slot.host.numpy()
        for array, start in zip(arrays, starts):
            staging[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        device.copy.run(partial(slot.device[:size].copy_, slot.host[:size], non_blocking=True))
        slot.uploaded = device.copy.record()
        device.compute.wait(slot.uploaded)
        return [slot.device[start : start + array.nbytes] for array, start in zip(arrays, starts)]

    def _decode(self, step: Decode) -> None:
        """nvJPEG does part of its work on the host, so the pool's threads share the batch."""
        surface, call = DeviceSurface(self._device, step.out.data), self._device.compute.call
        shares = runs(step.out.bounds, self._host.threads)
        finish([self._host.workers.submit(call, partial(step.run, *share, surface)) for share in shares])


def _host_arrays(step: Upload | Decode | Compute) -> list[Array]:
    match step:
        case Upload(source):
            return [source.data]
        case Compute(rows=rows):
            return [rows, gpu.blocks_of(rows)]
    return []
