"""Reads pickles of plain values and NumPy arrays, and runs none of their code.

A pickle gets only the stand-ins here, not even NumPy's own constructors: those accept arrays of pointers.
"""

import io
import pickle
import re
from typing import Any

import numpy as np

from headrace.types import Array


class _Type:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        code = _text(code)
        if not re.fullmatch(r"[biuf][1248]|[SU]\d{1,6}", code):
            raise ValueError(f"it has an array of the type {code!r:.20}, not of numbers")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, kind, is_fortran, data = state[-4:]
        self.array = _from_buffer(data, kind, shape, "F" if is_fortran else "C")


def _text(text: str | bytes) -> str:
    """Python 2's strings come as bytes."""
    return text.decode() if isinstance(text, bytes) else text


def _from_buffer(data: bytes, kind: _Type, shape: Any = (), order: Any = "C", axes: Any = None) -> Array:
    if kind.dtype.kind in "SU":
        raise ValueError("it has an array of text, not of numbers")
    array = np.frombuffer(data, kind.dtype).reshape(shape, order="C" if axes else order)
    return (array.transpose(axes) if axes else array).astype(kind.dtype.newbyteorder("="), copy=False)


def _scalar(kind: _Type, data: bytes) -> Any:
    return np.frombuffer(data, kind.dtype).item() if kind.dtype.kind in "SU" else _from_buffer(data, kind)


def _bytes(data: bytes | str = b"", _encoding: Any = None) -> bytes:
    return data.encode("latin-1") if isinstance(data, str) else bytes(memoryview(data))


_ALLOWED: dict[str, Any] = {
    "numpy.dtype": _Type,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": _bytes,
    "builtins.bytes": _bytes,
    "builtins.bytearray": _bytes,
    "collections.OrderedDict": dict,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = _ALLOWED.get(f"{module}.{name}".replace("._core.", ".core.").replace("__builtin__", "builtins"))
        if found is None:
            allowed = "only bytes, numbers, lists, tuples, dicts and NumPy arrays are allowed"
            raise ValueError(f"it would run {f'{module}.{name}'!r:.100}, and {allowed}")
        return lambda *arguments: found(*arguments)  # A pickle can set attributes on what it is given.


def plain(value: Any) -> Any:
    """A part of what `load` gave, with real arrays in it."""

    def one(item: Any) -> Any:
        return item.array if isinstance(item, _Array) else item

    return [one(item) for item in value] if isinstance(value, list | tuple) else one(value)


def load(record: Array) -> Any:
    """Raises whatever unpickling does."""
    return _Unpickler(io.BytesIO(record.data), encoding="bytes").load()
