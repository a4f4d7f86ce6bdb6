"""Runs a decoding step on the GPU: the JPEGs that the Triton decoder takes, and the rest by the libraries."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from headrace.errors import SampleError
from headrace.jpeg_layout import LANE_COLUMNS, SOUND, UNUSUAL
from headrace.kernels import gpu, huffman, jpeg_pixels
from headrace.kernels.language import INTERPRETED
from headrace.pipeline.cpu_executor import CpuExecutor
from headrace.pipeline.devices import Device, Event
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Decode
from headrace.readers.jpeg_index import DAMAGE
from headrace.readers.samples import bounds_of
from headrace.types import Array

# What one program takes. The interpreter's cost follows the number of programs.
LANES, DCT_BLOCKS, PIXELS = (2048, 2048, 2**15) if INTERPRETED else (128, 32, 512)
# A wrong guess takes some hundreds of bytes to fall into step. Shorter lanes need more rounds, and so more work in all.
LANE_BYTES = 256
_CAUSES = DAMAGE | {UNUSUAL: "the JPEG's header is damaged: a Huffman table is missing or invalid"}
_MOST_PINNED = 2**26  # bytes, since torch never gives pinned memory back
_LIBRARY_COST = 32  # decoding a byte of pixels, against copying one


class DeviceSurface:
    def __init__(self, device: Device, data: torch.Tensor) -> None:
        self._device, self._data = device, data
        self.address, self.device_id, self.stream = data.data_ptr(), device.decoder_id, device.compute.handle

    def write(self, offset: int, pixels: Array) -> None:
        if pixels.size > _MOST_PINNED:
            self._data[offset : offset + pixels.size].copy_(
                torch.from_numpy(np.require(pixels, requirements=["C", "W"])).view(-1)
            )
            return
        staged = self._device.pinned(pixels.size)  # torch holds a pinned block back until a copy from it is done.
        staged.numpy().reshape(pixels.shape)[:] = pixels
        self._data[offset : offset + pixels.size].copy_(staged, non_blocking=True)


class GpuDecoding:
    """Upload the `parts`, `start` the work, and `check` it before the pixels are handed over."""

    def __init__(self, step: Decode, device: Device, host: CpuExecutor, ledger: Ledger) -> None:
        self._step, self._device, self._host, self._ledger = step, device, host, ledger
        self._scans = scans = step.regions.scans(step.out.bounds, LANES, LANE_BYTES, host.share)
        self.parts: list[Any] = [scans, scans.pictures, gpu.blocks_of(scans.pictures, PIXELS)] if scans else []
        self._verdicts: tuple[torch.Tensor, Event] | None = None

    def start(self, uploads: Iterator[torch.Tensor]) -> None:
        step, compute = self._step, self._device.compute
        if len(others := step.regions.by_libraries):  # nvJPEG does part of its work on the host.
            surface = DeviceSurface(self._device, step.out.data)
            with self._ledger.waiting("decode"):
                self._host.share(
                    lambda first, last: compute.call(partial(step.run, self._ledger, others[first:last], surface)),
                    bounds_of(step.regions.sizes[others]) * _LIBRARY_COST,
                )
        if not self._scans:
            return
        self._ledger.decoded.append(("Triton", len(self._scans.samples)))
        verdicts, lanes, data = (part.view(torch.int32) for part in self._scans.sections(next(uploads)))
        pictures, blocks = next(uploads).view(torch.int64), next(uploads).view(torch.int32)
        tiles = -(-self._scans.blocks // DCT_BLOCKS)
        coefficients = compute.empty(128 * DCT_BLOCKS * tiles).view(torch.int16)
        samples, on_host = compute.empty(64 * DCT_BLOCKS * tiles), self._device.pinned(4 * len(verdicts))
        groups, channels = len(lanes) // (LANES * LANE_COLUMNS), int(step.value.shapes[self._scans.samples[0], 2])

        def read_bits() -> None:
            coefficients.zero_()
            for _ in range(2):  # With every picture indexed, these three launches find nothing to do.
                gpu.start(huffman.search, groups, lanes, pictures, data, LANES)
            gpu.start(huffman.finish, len(verdicts), lanes, pictures, data, LANES)
            gpu.start(huffman.decode, groups, lanes, pictures, data, coefficients, verdicts, LANES)
            on_host.view(torch.int32).copy_(verdicts, non_blocking=True)

        def make_pixels(out: torch.Tensor) -> None:
            gpu.start(jpeg_pixels.inverse_dct, tiles, coefficients, samples, DCT_BLOCKS)
            gpu.start(jpeg_pixels.colour, len(blocks) // 2, pictures, blocks, samples, out, channels, PIXELS)

        compute.run(read_bits)
        self._verdicts = on_host, compute.record()
        compute.run(partial(make_pixels, step.out.data))

    def verdicts(self) -> Array:
        """On each of the Triton decoder's samples. This waits for the batch's Huffman decoding, and no more."""
        if not self._verdicts:
            return np.empty(0, np.int32)
        on_host, ready = self._verdicts
        ready.synchronize()
        return on_host.numpy().view(np.int32)

    def check(self) -> None:
        """Raise the error of the first damaged scan."""
        verdicts = self.verdicts()
        if self._scans and len(damaged := np.flatnonzero(verdicts > SOUND)):
            error = SampleError(int(self._scans.samples[damaged[0]]), _CAUSES[verdicts[damaged[0]]])
            raise self._step.value.blame(error)
