"""nvImageCodec 0.9's C interface: where the library is, and its structures as NumPy records.

Its Python module takes the GIL again for every image, which beside a busy thread costs three quarters of the speed.
"""

import contextlib
import ctypes
import importlib.util
import warnings
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from headrace.errors import HeadraceError
from headrace.types import Array

VERSION = 0, 9
CPU_ONLY, FIXED_LOAD = 1, 2
DEVICE_BUFFER, HOST_BUFFER = 1, 2
SRGB, GRAY = 1, 2
INTERLEAVED_Y, INTERLEAVED_RGB = 4, 8
SAMPLING_GRAY = 7
UINT8 = 0x0802
DECODED = 1

_POINTER = _SIZE = "u8"


def _structure(kind: int, /, **fields: Any) -> Array:
    """An array of one zeroed structure, with the type and size that each starts with."""
    nested = {name: value for name, value in fields.items() if isinstance(value, np.ndarray)}
    members = fields | {
        name: (value.dtype, len(value)) if len(value) > 1 else value.dtype for name, value in nested.items()
    }
    layout = np.dtype([("type", "i4"), ("size", _SIZE), ("next", _POINTER), *members.items()], align=True)
    return filled(np.zeros(1, layout), type=kind, size=layout.itemsize, **nested)


def filled(structure: Array, **values: Any) -> Array:
    """A copy with some fields set."""
    result = structure.copy()
    for name, value in values.items():
        result[name] = value
    return result


PROPERTIES = _structure(1, version="u4", cuda_version="u4")
INSTANCE = _structure(
    2, builtins="i4", extensions="i4", path=_POINTER, logs="i4", logger=_POINTER, severity="u4", category="u4"
)
DECODE_PARAMETERS = _structure(5, apply_orientation="i4")
_REGION = _structure(8, ndim="i4", start="5i4", end="5i4", out_of_bounds="i4", fill="5u8")
VIEW = _structure(9, image=_SIZE, region=_REGION, bitstream_offset=_SIZE)
_PLANE = _structure(12, width="u4", height="u4", row_stride=_SIZE, channels="u4", sample_type="i4", precision="u1")
IMAGE = _structure(
    11,
    codec="256u1",
    colour="i4",
    sampling="i4",
    format="i4",
    orientation=_structure(7, rotated="i4", flip_x="i4", flip_y="i4"),
    plane_count="u4",
    planes=_PLANE.repeat(32),
    buffer=_POINTER,
    buffer_kind="i4",
    stream=_POINTER,
)
BACKEND = _structure(17, kind="i4", load=_structure(29, hint="f4", policy="i4"))
EXTENSION = _structure(
    27, instance=_POINTER, name=_POINTER, version="u4", api_version="u4", create=_POINTER, destroy=_POINTER
)
EXECUTION = _structure(
    30,
    device_allocator=_POINTER,
    pinned_allocator=_POINTER,
    threads="i4",
    executor=_POINTER,
    device_id="i4",
    pre_init="i4",
    skip_pre_sync="i4",
    backend_count="i4",
    backends=_POINTER,
)


@dataclass(frozen=True)
class Library:
    functions: ctypes.CDLL
    instance: int = 0
    cuda: int = 0  # the major version that it was built for

    def address(self, name: str) -> int:
        return ctypes.cast(self.functions[f"nvimgcodec{name}"], ctypes.c_void_p).value or 0

    def call(self, name: str, *arguments: Array | int | bytes) -> None:
        words = (given.ctypes.data if isinstance(given, np.ndarray) else given for given in arguments)
        typed = (word if isinstance(word, bytes) else ctypes.c_void_p(word) for word in words)
        if status := self.functions[f"nvimgcodec{name}"](*typed):
            raise HeadraceError(f"nvImageCodec's {name} failed with status {status}")


@cache
def library() -> Library | None:
    """The library, or None where it is not installed."""
    spec = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.nvimgcodec")
    if not (spec and spec.origin):
        return None
    folder = Path(spec.origin).parent
    bare, properties = Library(ctypes.CDLL(str(folder / "libnvimgcodec.so.0"))), PROPERTIES.copy()
    bare.call("GetProperties", properties)
    if (version := divmod(int(properties["version"][0]) // 100, 10)) != VERSION:
        warnings.warn(f"headrace needs nvImageCodec {VERSION} and found {version}, so it is not used", stacklevel=1)
        return None
    instance = np.zeros(1, np.int64)
    bare.call("InstanceCreate", instance, filled(INSTANCE, builtins=1))
    # Left to find its extensions, it would print an error for each of NVIDIA's other codecs that is not installed.
    for file in (*folder.glob("extensions/libnvjpeg_ext.so*"), *folder.glob("extensions/libjpeg_turbo_ext.so*")):
        with contextlib.suppress(OSError, HeadraceError):  # Then the next backend, or Pillow, takes its pictures.
            Library(ctypes.CDLL(str(file))).call("ExtensionModuleEntry", description := EXTENSION.copy())
            bare.call("ExtensionCreate", int(instance[0]), np.zeros(1, np.int64), description)
    return Library(bare.functions, int(instance[0]), int(properties["cuda_version"][0]) // 1000)


def driver_version() -> int:
    """The newest CUDA that the driver supports, as 12080 for 12.8, or 0."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value
