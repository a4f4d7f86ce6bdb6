"""nvImageCodec: many JPEGs in one call, by nvJPEG on a GPU and libjpeg-turbo on the CPU."""

import threading
from collections.abc import Sequence
from functools import cache
from types import SimpleNamespace
from typing import Any

from headrace.types import CPU_ONLY_DEVICE_ID, Array

_of_this_thread = threading.local()


@cache
def library() -> Any:
    """The module, or None where it is not installed."""
    try:
        from nvidia import nvimgcodec
    except ImportError:
        return None
    return nvimgcodec


def _decoder(device_id: int) -> Any:
    """With one thread, the library starts none: all its CUDA calls come from ours, which spare a graph capture."""
    decoders, nv = vars(_of_this_thread), library()
    if (name := str(device_id)) not in decoders:
        backends = {"backends": [nv.Backend(nv.BackendKind.CPU_ONLY)]} if device_id == CPU_ONLY_DEVICE_ID else {}
        decoders[name] = nv.Decoder(device_id, max_num_cpu_threads=1, options=":fancy_upsampling=1", **backends)
    return decoders[name]


def decode(
    files: Sequence[Array], jobs: Array, channels: int, device_id: int = CPU_ONLY_DEVICE_ID, stream: int = 0
) -> list[int]:
    """Decode a region of each file, packed, to an address. Returns the indices of those that failed.

    A row of `jobs` is the address, the region's top, left, bottom and right, and the picture's height and width.
    On a GPU the work is ordered on `stream`.
    """
    nv = library()
    interface = "__array_interface__" if device_id == CPU_ONLY_DEVICE_ID else "__cuda_array_interface__"
    shared = {"typestr": "|u1", "version": 3, "stream": stream or None}
    failed, taken, sources, targets = [], [], [], []
    for index, (file, (address, top, left, bottom, right, height, width)) in enumerate(zip(files, jobs.tolist())):
        try:
            source = nv.CodeStream(file)
            if (bottom - top, right - left) != (height, width):
                source = source.get_sub_code_stream(region=nv.Region(top, left, bottom, right))
        except RuntimeError:
            failed.append(index)
            continue
        target = {"shape": (bottom - top, right - left, channels), "data": (address, False), **shared}
        taken.append(index)
        sources.append(source)
        targets.append(SimpleNamespace(**{interface: target}))
    if not taken:
        return failed
    colour = nv.ColorSpec.GRAY if channels == 1 else nv.ColorSpec.SRGB
    parameters = nv.DecodeParams(apply_exif_orientation=False, color_spec=colour)
    try:
        images = nv.as_images(targets, stream)
        results = _decoder(device_id).decode(sources, images=images, params=parameters, cuda_stream=stream)
    except ValueError:  # It reads some damaged header differently, and finds a buffer too small.
        return failed + taken
    return failed + [index for index, result in zip(taken, results) if result is None]
