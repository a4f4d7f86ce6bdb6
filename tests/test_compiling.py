"""Numba's cache, settings and lock, as many processes and machines meet them."""

import ctypes
import os
import platform
import runpy
import shutil
import threading

import numba
import numpy as np
import pytest
from numba.core.compiler_lock import global_compiler_lock

from headrace import code_cache
from tests.support import python

SOURCE = "from headrace.compiling import compiled\n@compiled\ndef first(values):\n    return values[0]\n"


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Gives a function as a new process would have it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "module.py").write_text(SOURCE)

    def load():
        code_cache._checksum.cache_clear()
        return runpy.run_path(str(tmp_path / "module.py"), run_name=__name__)["first"]

    return load


def is_kept(function, values=b"\7"):
    assert function(values) == 7
    return bool(function.stats.cache_hits)


def test_processes_that_compile_at_once_keep_their_own_code(fresh, tmp_path):
    kinds, folder = [np.full(1, 7, np.uint8), np.full(1, 7.0)], tmp_path / "__pycache__"
    assert not is_kept(fresh(), kinds[0])
    unseen = folder.rename(tmp_path / "unseen")
    assert not is_kept(fresh(), kinds[1])
    shutil.copytree(unseen, folder, dirs_exist_ok=True)
    assert all(is_kept(fresh(), values) for values in kinds)


def test_a_damaged_file_is_made_again(fresh, tmp_path):
    assert not is_kept(fresh())
    for file in (tmp_path / "__pycache__").iterdir():
        file.write_bytes(file.read_bytes().replace(b"ELF", b"elf"))
    assert [is_kept(fresh()), is_kept(fresh())] == [False, True]


def test_an_edit_to_a_neighbour_is_noticed(fresh, tmp_path):
    assert [is_kept(fresh()), is_kept(fresh())] == [False, True]
    (tmp_path / "neighbour.py").write_text("LIMIT = 1")
    assert not is_kept(fresh())


def test_code_made_with_a_debugging_setting_is_kept_apart(fresh, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(numba.config, "LOOP_VECTORIZE", 0)
        assert not is_kept(fresh())
    assert not is_kept(fresh())


def test_a_folder_that_can_no_longer_be_written_is_only_a_miss(fresh, tmp_path):
    function = fresh()
    (tmp_path / "__pycache__").rmdir()
    (tmp_path / "__pycache__").touch()
    assert not is_kept(function)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_child_forked_while_a_thread_compiles_can_compile():
    holds, forking = threading.Event(), threading.Event()

    def compile_slowly():
        with global_compiler_lock:
            holds.set()
            forking.wait(0.5)

    (thread := threading.Thread(target=compile_slowly)).start()
    holds.wait()
    if not (child := os.fork()):
        os._exit(not global_compiler_lock._lock.acquire(blocking=False))
    forking.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_running_with_no_compiler_is_refused_by_name():
    with pytest.raises(AssertionError, match="unset NUMBA_DISABLE_JIT"):
        python("-c", "import headrace", NUMBA_DISABLE_JIT="1")


@pytest.mark.skipif((platform.system(), platform.machine()) != ("Linux", "x86_64"), reason="x86 Linux only")
def test_float16_needs_no_special_instructions():
    if not hasattr(ctypes.CDLL("libgcc_s.so.1"), "__truncsfhf2"):
        pytest.skip("libgcc is older than GCC 12")
    script = """
import numpy as np
from headrace.kernels import native
from headrace.kernels import scalar as tl
from headrace.kernels.expression import stored

source = np.float32([0.1, -3, 1e-7, 65519, 7e4])
target, words = np.zeros_like(source), np.zeros(2, np.int64)
words[:] = source.ctypes.data, target.ctypes.data
body = lambda index, a, b: [stored(b + index, tl.load(a + index).to(tl.float16).to(tl.float32))]
native.compile_loop(body, [tl.float32] * 2).ctypes(words.ctypes.data, len(source))
assert (target == source.astype(np.float16)).all(), target
"""
    python("-c", script, NUMBA_CPU_NAME="generic")
