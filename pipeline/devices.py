"""The little that headrace needs of a GPU, from CUDA or from Triton's interpreter, and the choice between them."""

import ctypes
import os
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any, Protocol

import torch

from headrace.errors import ArgumentError, HeadraceError
from headrace.kernels.language import HAS_TRITON
from headrace.types import CPU_ONLY_DEVICE_ID

BACKENDS = ("auto", "cpu", "cuda", "interpret")


class Event(Protocol):
    def synchronize(self) -> None:
        """Block the host until the work before this event is done."""


class Stream(Protocol):
    """A queue of device work. Nothing orders it against the host or another stream, except events."""

    handle: int

    def run(self, work: Callable[[], Any]) -> None:
        """Queue the device work that `work` issues."""

    def call(self, work: Callable[[], Any]) -> Any:
        """Like `run`, for work whose result the host needs."""

    def empty(self, size: int) -> torch.Tensor:
        """Bytes of device memory, for use on this stream."""

    def record(self) -> Event: ...

    def wait(self, event: Event) -> None: ...

    def uses(self, tensor: torch.Tensor) -> None:
        """Keep a tensor from another stream from being reused, once freed, until this one is done with it."""


class Device(Protocol):
    place: torch.device
    decoder_id: int
    copy: Stream
    compute: Stream

    def current(self) -> Stream:
        """The calling thread's stream."""

    def pinned(self, size: int) -> torch.Tensor: ...

    def prepare_thread(self) -> None: ...


class CudaStream:
    def __init__(self, stream: Any) -> None:
        self._stream, self.handle = stream, stream.cuda_stream

    def call(self, work: Callable[[], Any]) -> Any:
        with torch.cuda.stream(self._stream):
            return work()

    run = call

    def empty(self, size: int) -> torch.Tensor:
        return self.call(lambda: torch.empty(size, dtype=torch.uint8, device=self._stream.device))

    def record(self) -> Event:
        return self._stream.record_event()

    def wait(self, event: Event) -> None:
        self._stream.wait_event(event)

    def uses(self, tensor: torch.Tensor) -> None:
        tensor.record_stream(self._stream)


class CudaDevice:
    def __init__(self, index: int) -> None:
        self.place, self.decoder_id = torch.device("cuda", index), index
        # torch deals streams from a small pool for each priority, so at the usual one ours could be the user's too.
        self.copy: Stream = CudaStream(torch.cuda.Stream(self.place, priority=-1))
        self.compute: Stream = CudaStream(torch.cuda.Stream(self.place, priority=-1))

    def current(self) -> Stream:
        return CudaStream(torch.cuda.current_stream(self.place))

    def pinned(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)

    def prepare_thread(self) -> None:
        torch.cuda.set_device(self.place)
        # By default, an allocation or an event query in any thread breaks a graph capture in another.
        relaxed = ctypes.c_int(2)
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(relaxed))


class ImmediateStream:
    """Does its work at once, so there is never anything to wait for. It is its own event."""

    handle = 0

    def call(self, work: Callable[[], Any]) -> Any:
        return work()

    run = call

    def empty(self, size: int) -> torch.Tensor:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def record(self) -> Event:
        return self

    def synchronize(self) -> None: ...

    def wait(self, event: Event) -> None: ...

    def uses(self, tensor: torch.Tensor) -> None: ...


class InterpretedDevice:
    """Host memory in a GPU's place, for Triton's interpreter and nvImageCodec's CPU backend."""

    def __init__(self) -> None:
        self.place, self.decoder_id = torch.device("cpu"), CPU_ONLY_DEVICE_ID
        self.copy: Stream = ImmediateStream()
        self.compute: Stream = ImmediateStream()

    def current(self) -> Stream:
        return ImmediateStream()

    def pinned(self, size: int) -> torch.Tensor:
        return self.copy.empty(size)

    def prepare_thread(self) -> None: ...


@cache
def _warn_once(missing: str) -> None:
    message = f"headrace found {missing}, so it runs on the CPU. HEADRACE_BACKEND=cuda makes this an error."
    warnings.warn(message, RuntimeWarning, stacklevel=1)


def choose_device(device_id: int | None, has_gpu_operators: bool) -> Device | None:
    """The device for a pipeline's GPU operators, or None if everything runs on the CPU."""
    backend = os.environ.get("HEADRACE_BACKEND") or "auto"
    if backend not in BACKENDS:
        raise ArgumentError(f"HEADRACE_BACKEND={backend!r} is not one of {', '.join(BACKENDS)}")
    if backend == "cpu" or (device_id is None and not has_gpu_operators):
        return None
    if backend == "interpret":
        return InterpretedDevice() if has_gpu_operators else None
    if not (HAS_TRITON and torch.cuda.is_available()):
        missing = "no CUDA GPU" if HAS_TRITON else "no Triton"
        if backend == "cuda":
            raise HeadraceError(f"HEADRACE_BACKEND=cuda is set, but headrace found {missing}")
        _warn_once(missing)
        return None
    if device_id is not None and device_id >= (count := torch.cuda.device_count()):
        raise ArgumentError(f"device_id={device_id} does not exist: this machine has {count} GPUs, counted from 0")
    return CudaDevice(torch.cuda.current_device() if device_id is None else device_id) if has_gpu_operators else None
