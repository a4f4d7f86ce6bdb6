"""Keeps Numba's machine code on disk, safely for many processes and for unlike machines."""

import contextlib
import hashlib
import pickle
import zlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, serialize

_SETTINGS = "BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "SLP_VECTORIZE", "DEBUGINFO_DEFAULT"  # not in Numba's own key
_SHARED = "compiling.py", "jpeg_layout.py", "kernels/table.py", "readers/keys.py"  # compiled into other folders' code


@cache
def _checksum(folder: Path) -> int:
    files = [*(Path(__file__).parent / name for name in _SHARED), *sorted(folder.glob("*.py"))]
    return zlib.crc32(b"".join(file.read_bytes() for file in files))


class _CacheFiles:
    """A file of machine code for each key, in place of Numba's numbered files and their index.

    Processes that compile at once can pick one number for different types or processors, and Numba then runs the wrong
    code. Here a name follows from its key, and a file that is torn, or older than the `sources`, fails its checksum.
    """

    def __init__(self, stem: Path, sources: int) -> None:
        self._stem, self._sources = stem, sources

    def _file(self, key: Any) -> Path:
        whole = key, numba.__version__, [getattr(numba.config, name) for name in _SETTINGS]
        return Path(f"{self._stem}.{hashlib.sha256(repr(whole).encode()).hexdigest()[:16]}.nbc")

    def _sealed(self, data: bytes) -> bytes:
        return zlib.crc32(data, self._sources).to_bytes(4) + data

    def load(self, key: Any) -> Any:
        stored = self._file(key).read_bytes()
        return pickle.loads(stored[4:]) if stored == self._sealed(stored[4:]) else None

    def save(self, key: Any, code: Any) -> None:
        self._file(key).write_bytes(self._sealed(serialize.dumps(code)))


class _Cache(caching.FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba notices edits to a function's own file only, and not to those of the functions that it calls.
        sources = _checksum(Path(function.__code__.co_filename).parent)
        self._cache_file = _CacheFiles(Path(self.cache_path, self._impl.filename_base), sources)

    def _guard_against_spurious_io_errors(self) -> Any:
        return contextlib.suppress(OSError)  # A full disk is only a miss.


def cached(dispatcher: Any) -> Any:
    """Keep a Numba function's machine code on disk."""
    with contextlib.suppress(RuntimeError):  # With no writable folder, each process compiles for itself.
        dispatcher._cache = _Cache(dispatcher.__wrapped__)
    return dispatcher
