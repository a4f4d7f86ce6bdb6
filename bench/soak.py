"""Runs pipelines in the ways that could leak, and exits with 1 if memory, threads, processes or files grow.

One loader lives for the whole run. Others are made and dropped, on damaged data in each format. It needs Linux, with
glibc 2.33 or later.
"""

import argparse
import contextlib
import ctypes
import logging
import os
import random
import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from bench import sources
from bench.formats import FORMATS, Read
from bench.recipes import Job, recipe
from bench.seek_index import remade
from bench.support import Pictures, distinct, photos, private_cache, save, settle
from headrace import Pipeline, fn, types
from headrace.errors import DataError
from headrace.plugin.pytorch import DALIGenericIterator

BATCH_SIZE, THREADS, RECORDS = 8, 2, 64
# How far the last fifth's median may be above the second's. The first fifth compiles kernels and fills pools.
ALLOWED = {"resident MB": 40, "allocated MB": 30, "threads": 1, "child processes": 0, "file handles": 2}


class _MallocInfo(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


def _allocated() -> float:
    """What malloc has lent out, in MB. If only resident memory grows, malloc is keeping what was freed."""
    (libc := ctypes.CDLL(None)).mallinfo2.restype = _MallocInfo
    libc.malloc_trim(0)
    info = libc.mallinfo2()
    return (info.uordblks + info.hblkhd) / 1e6


def usage() -> dict[str, float]:
    """Mapped pages of files are the system's cache, and do not count."""
    settle()
    allocated = _allocated()
    status, children = Path("/proc/self/status").read_text(), 0
    for task in (tasks := list(Path("/proc/self/task").iterdir())):
        with contextlib.suppress(OSError):  # The thread may have ended.
            children += len((task / "children").read_text().split())
    resident = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 1000
    return dict(
        zip(ALLOWED, (resident, allocated, len(tasks), children, len(os.listdir("/proc/self/fd"))), strict=True)
    )


def _loader(read: Read, name: str = "train", on_error: str = "skip") -> Any:
    with Pipeline(BATCH_SIZE, THREADS, on_error=on_error, seed=1) as pipe:
        jpegs = read(fn, random_shuffle=True, name="Reader")[0]
        pipe.set_outputs(recipe(fn, types, Job("", name, BATCH_SIZE, THREADS), jpegs))
    return DALIGenericIterator(pipe, ["images"], reader_name="Reader")


def _take(loader: Any, steps: int) -> None:
    for _ in islice(loader, steps):
        pass


class Soak:
    """Each public method is one exercise."""

    def __init__(self, pictures: Pictures, folder: Path) -> None:
        files = [distinct(data, at) for at, (_, data, _) in enumerate(islice(cycle(pictures), RECORDS))]
        huge = [remade(files[0], (6000, 4000)), *files[1 : 2 * BATCH_SIZE]]
        files[5], files[30], files[50] = files[5][:100], b"not a picture", files[50][:2] + bytes(5000)
        written = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(len(FORMATS) + 1)]
        self._reads = [write(path, files) for write, path in zip(FORMATS.values(), written)]
        self._huge, self._lasting = FORMATS["file"](written[-1], huge), _loader(self._reads[0])
        self._samples = sources.Samples([bytearray(data) for data in files[6:22]], BATCH_SIZE, _start)
        self._dice = random.Random(0)

    def _steps(self) -> int:
        return self._dice.randrange(1, RECORDS // BATCH_SIZE)

    def skipping_epoch(self) -> None:
        if (seen := sum(len(batch["images"]) for (batch,) in self._lasting)) != RECORDS:
            raise SystemExit(f"An epoch had {seen} samples, not {RECORDS}")

    def reset_in_mid_epoch(self) -> None:
        _take(self._lasting, self._steps())
        self._lasting.reset()

    def resume_in_mid_epoch(self) -> None:
        _take(self._lasting, self._steps())
        state, resumed = self._lasting.state_dict(), _loader(self._reads[0])
        resumed.load_state_dict(state)
        expected = next(self._lasting)[0]["images"]
        self._lasting.load_state_dict(state)
        if not all(next(loader)[0]["images"].equal(expected) for loader in (resumed, self._lasting)):
            raise SystemExit("A resumed loader gave another batch")
        self._lasting.reset()

    def drop_in_mid_epoch(self) -> None:
        name = self._dice.choice(["notebook", "train", "validation"])
        _take(_loader(self._dice.choice(self._reads), name), self._steps())

    def catch_errors(self) -> None:
        loader, caught = _loader(self._dice.choice(self._reads), on_error="raise"), 0
        for _ in range(RECORDS // BATCH_SIZE):
            try:
                next(loader)
            except DataError:
                caught += 1
        if not caught:
            raise SystemExit("No damaged record was reported")

    def drop_parallel_source(self) -> None:
        pipe = sources.pipeline("headrace", self._samples, self._dice.random() < 0.5, True, THREADS)
        for _ in range(self._steps()):
            pipe.run()

    def huge_picture(self) -> None:
        _take(_loader(self._huge, "validation"), 2)


def _start(data: bytearray) -> Any:
    return np.frombuffer(data, np.uint8, 1000)


def _run(soak: Soak, seconds: float) -> tuple[list[list[dict[str, float]]], Counter[str]]:
    """The usage after each turn, by fifths of the time, and how often each exercise ran."""
    usual: list[Callable[[], None]] = [soak.skipping_epoch, soak.reset_in_mid_epoch, soak.resume_in_mid_epoch]
    usual += [soak.drop_in_mid_epoch, soak.catch_errors, soak.drop_parallel_source]
    fifths, done, turns, start = [], Counter[str](), count(), time.monotonic()
    for fifth in range(1, 6):
        fifths.append(samples := [])
        while not samples or time.monotonic() - start < seconds * fifth / 5:
            for exercise in usual + [soak.huge_picture] * (next(turns) % 10 == 0):
                exercise()
                done[exercise.__name__] += 1
            samples.append(usage())
        shown = (
            f"{name} {median(one[name] for one in samples):,.0f} (most {max(one[name] for one in samples):,.0f})"
            for name in ALLOWED
        )
        print(f"Fifth {fifth}, {len(samples)} turns: " + ", ".join(shown), flush=True)
    return fifths, done


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--minutes", type=float, default=20)
    given = parser.parse_args()
    logging.getLogger("headrace").setLevel(logging.ERROR)  # Each new pipeline would report the damaged records.
    with private_cache(), tempfile.TemporaryDirectory() as folder:
        fifths, done = _run(Soak(photos(given.folder), Path(folder)), 60 * given.minutes)
    medians = {name: [median(one[name] for one in samples) for samples in fifths] for name in ALLOWED}
    save("soak", {"minutes": given.minutes, "exercises": done, "medians_by_fifth": medians})
    if grown := [
        f"{name} by {own[-1] - own[1]:,.0f}" for name, own in medians.items() if own[-1] - own[1] > ALLOWED[name]
    ]:
        raise SystemExit("These grew: " + ", ".join(grown))
    print("Nothing grew.")


if __name__ == "__main__":
    main()
