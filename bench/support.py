"""What the benchmarks share: their data, and how results are saved."""

import contextlib
import gc
import json
import os
import platform
import subprocess
import tempfile
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from importlib import metadata
from itertools import cycle, islice
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from headrace.demo import drawn_pictures, folder_pictures
from headrace.readers.caffe import write_encoded

ON_GPU = torch.cuda.is_available() and os.environ.get("HEADRACE_BACKEND") != "cpu"
warnings.filterwarnings("ignore", "headrace found no")
Pictures = list[tuple[str, bytes, int]]  # each a name, a file and a label


def photos(folder: Path | None) -> Pictures:
    return list(folder_pictures(folder) if folder else drawn_pictures())


def distinct(data: bytes, number: int) -> bytes:
    """A JPEG with a comment added, so that no cache can take a repeated photo for one it has seen."""
    return data[:2] + b"\xff\xfe\x00\x0a%08d" % number + data[2:] if data.startswith(b"\xff\xd8") else data


@contextlib.contextmanager
def database_of(pictures: Iterable[tuple[str, bytes, int]], records: int) -> Iterator[str]:
    """A temporary LMDB of so many records, with the pictures repeated as needed."""
    with tempfile.TemporaryDirectory() as path:
        repeated = enumerate(islice(cycle(pictures), records))
        write_encoded(path, ((name, distinct(data, number), label) for number, (name, data, label) in repeated))
        yield path


@contextlib.contextmanager
def private_cache(**environment: str) -> Iterator[None]:
    """An empty cache of seek indexes, in place of the user's."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, HEADRACE_CACHE=folder, **environment):
        yield


def wait_until_idle(interval: float) -> None:
    """Wait, for 10 seconds at most, until this process's threads have done next to nothing for so long."""
    for _ in range(round(10 / interval)):
        before = time.process_time()
        time.sleep(interval)
        if time.process_time() - before < interval / 5:
            return


def settle() -> None:
    """Wait until a dropped loader's threads have stopped working."""
    gc.collect()
    wait_until_idle(0.1)


@contextlib.contextmanager
def busy_thread() -> Iterator[None]:
    """A Python thread that never waits, as a training loop of small operations hardly does."""
    stop = threading.Event()

    def spin() -> None:
        while not stop.is_set():
            pass

    (thread := threading.Thread(target=spin)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def save(name: str, results: dict[str, Any]) -> None:
    """Write the results as JSON, with the machine, versions and commit."""
    folder = Path(__file__).parent / "results"
    folder.mkdir(exist_ok=True)
    wanted = ("torch", "triton", "numba", "numpy", "pillow", "nvidia-dali", "nvidia-nvimgcodec")
    info = Path("/proc/cpuinfo")
    models = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    commit = subprocess.run("git describe --always --dirty", shell=True, capture_output=True, text=True, cwd=folder)
    context = {
        "cpu": models[0].partition(": ")[2] if models else platform.processor(),
        "cores": os.cpu_count(),
        "gpu": torch.cuda.get_device_name() if ON_GPU else None,
        "commit": commit.stdout.strip(),  # empty where there is no git
        "versions": {one.name: one.version for one in metadata.distributions() if one.name.lower().startswith(wanted)},
    }
    (path := folder / f"{name}.json").write_text(json.dumps(context | results, indent=2))
    print(f"Saved {path}")
