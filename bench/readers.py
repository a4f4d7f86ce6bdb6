"""Times each format beside DALI's reader: alone, under the train recipe, on a cold cache, and while it opens."""

import argparse
import importlib
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from contextlib import contextmanager
from itertools import cycle, islice, repeat
from operator import itemgetter, truediv
from pathlib import Path
from statistics import median
from typing import Any

import torch

from bench.formats import FORMATS, Read
from bench.loaders import PACKAGES
from bench.recipes import Job, recipe
from bench.support import ON_GPU, distinct, photos, private_cache, save, settle, wait_until_idle
from bench.timing import Disagreement

PARTS = ["alone", "train", "cold", "opening"]
COLD = {
    "read_ahead off": {"read_ahead": False},
    "read_ahead on": {"read_ahead": True},
    "shuffle_block": {"read_ahead": False, "shuffle_block": 64},
    "both": {"read_ahead": True, "shuffle_block": 64},
}
_INDEXED = "webdataset", "mxnet", "tfrecord"
_INDEXING_EPOCHS = 3


def peers(name: str) -> list[str]:
    return ["headrace"] if name == "lmdb" else list(PACKAGES)


def built(peer: str, read: Read, job: Job, **arguments: Any) -> Any:
    """A pipeline of the reader's outputs, with the pictures put through the job's recipe if it has one."""
    library = importlib.import_module(PACKAGES[peer])
    pipe = library.Pipeline(job.batch_size, job.threads, 0 if ON_GPU and job.recipe else None)
    with pipe:
        jpegs, *others = read(library.fn, **arguments)
        pipe.set_outputs(recipe(library.fn, library.types, job, jpegs) if job.recipe else jpegs, *others)
    pipe.build()
    return pipe


def check_bytes(peer: str, read: Read, job: Job, files: list[bytes]) -> None:
    batch = built(peer, read, job).run()[0]
    if [batch.at(index).tobytes() for index in range(job.batch_size)] != files[: job.batch_size]:
        raise Disagreement(f"{peer} does not give the bytes that were written")


def rate(pipe: Any, job: Job, records: int, seconds: float = 0) -> float:
    """Records per second, over whole epochs that last at least so long."""
    start, count = time.perf_counter(), 0
    while not count or time.perf_counter() - start < seconds:
        for _ in range(records // job.batch_size):
            pipe.run()
        count += records
    if ON_GPU:
        torch.cuda.synchronize()
    return count / (time.perf_counter() - start)


def warm_rates(pipes: dict[str, Any], job: Job, records: int, rounds: int) -> dict[str, list[float]]:
    """In each round, every pipeline has a turn."""
    rates: dict[str, list[float]] = {label: [] for label in pipes}
    for _ in range(rounds):
        for label, pipe in pipes.items():
            rate(pipe, job, 3 * job.batch_size, 0.1)  # Some were prefetched while another ran.
            rates[label].append(rate(pipe, job, records, 0.2))
            wait_until_idle(0.01)
    return rates


def evict(folder: Path) -> None:
    """Drop a folder's files from the page cache. Pages that are still mapped or not yet written would stay."""
    settle()
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cold_rates(name: str, read: Read, folder: Path, job: Job, records: int) -> dict[str, float]:
    """The first epoch of a shuffled reader, with the time to open it, since DALI starts reading then."""
    rates = {}
    for label, arguments in (COLD | {peer: {} for peer in peers(name)[1:]}).items():
        evict(folder)
        start = time.perf_counter()
        rate(
            built(label if label in PACKAGES else "headrace", read, job, random_shuffle=True, **arguments), job, records
        )
        rates[label] = records / (time.perf_counter() - start)
    return rates


def _time_opening(peer: str, read: Read, indexed: bool) -> tuple[int, float]:
    start = time.perf_counter()
    built(peer, read, Job("", "", 1, 1), indexed=indexed).run()
    return os.getpid(), time.perf_counter() - start


def _private_memory(process: int) -> float:
    """In MB. Mapped pages of files are the system's cache, and do not count."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1000


def opening(peer: str, small: Read, read: Read, indexed: bool) -> dict[str, float]:
    """The time to the first record, and the peak memory, in a new process that has opened a `small` data set."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bench.loaders", *PACKAGES.values()])
    with ProcessPoolExecutor(1, context) as pool:
        process, _ = pool.submit(_time_opening, peer, small, indexed).result()
        before = peak = _private_memory(process)
        timed = pool.submit(_time_opening, peer, read, indexed)
        while wait([timed], 0.005).not_done:
            peak = max(peak, _private_memory(process))
        return {"seconds": timed.result()[1], "megabytes": peak - before}


@contextmanager
def written(name: str, files: Any, scratch: Path | None) -> Iterator[tuple[Read, Path]]:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        yield FORMATS[name](Path(folder), files), Path(folder)


def compare_opening(name: str, count: int, scratch: Path | None) -> dict[str, Any]:
    cases = [(peer, peer, True) for peer in peers(name)] + [("with no index", "headrace", False)] * (name in _INDEXED)
    with (
        written(name, [b"\xff\xd8"], scratch) as (small, _),
        written(name, repeat(b"\xff\xd8", count), scratch) as (read, _),
    ):
        os.sync()  # Or the system would write the files out during the first timing.
        results = {
            label: sorted((opening(peer, small, read, indexed) for _ in range(3)), key=itemgetter("seconds"))[1]
            for label, peer, indexed in cases
        }
    shown = (f"{label} {own['seconds']:.2f} s, {own['megabytes']:,.0f} MB" for label, own in results.items())
    print(f"{name:10} opening {count:9,} " + " | ".join(shown), flush=True)
    return results


def compare_reading(name: str, files: list[bytes], given: argparse.Namespace, caffe: Any) -> dict[str, Any]:
    """`caffe` is the train recipe on Caffe's LMDB."""
    results, records = {}, len(files)
    alone, train = (Job("", own, given.batch_size, given.threads) for own in ("", "train"))
    with written(name, files, given.scratch) as (read, folder):
        for peer in peers(name):
            check_bytes(peer, read, alone, files)
        for part in filter(given.parts.__contains__, PARTS[:3]):
            if part == "cold":
                rates = {label: [own] for label, own in cold_rates(name, read, folder, alone, records).items()}
            else:
                job, others = (train, {"caffe": caffe}) if part == "train" else (alone, {})
                pipes = {peer: built(peer, read, job, random_shuffle=True) for peer in peers(name)}
                rates = warm_rates(others | pipes, job, records, given.rounds)
                del pipes
            shown = [f"{label} {median(own):8,.0f}/s" for label, own in rates.items()]
            for label in sorted(rates.keys() & {"DALI", "caffe"}) if "headrace" in rates else []:
                shown.append(f"{median(map(truediv, rates['headrace'], rates[label])):.2f}x {label}")
            print(f"{name:10} {part:5} " + " | ".join(shown), flush=True)
            results[part] = rates
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--only", nargs="+", choices=FORMATS, default=list(FORMATS), metavar="FORMAT")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--batches", type=int, default=100 if ON_GPU else 12, help="in an epoch")
    parser.add_argument("--counts", nargs="+", type=int, default=[130_000, 1_300_000], help="of records to open")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--scratch", type=Path, help="where to write the data; cold figures need a disk, not a tmpfs")
    given = parser.parse_args()
    results: dict[str, Any] = {}
    if set(given.parts) - {"opening"}:
        repeated = islice(cycle(photos(given.folder)), given.batches * given.batch_size)
        files = [distinct(data, number) for number, (_, data, _) in enumerate(repeated)]
        with private_cache(), written("caffe", files, given.scratch) as (read, _):
            caffe = built(
                "headrace", read, train := Job("", "train", given.batch_size, given.threads), random_shuffle=True
            )
            if "train" in given.parts:  # Seek indexes go by content, so these serve every format.
                rate(caffe, train, _INDEXING_EPOCHS * len(files))
            for name in given.only:
                results[name] = compare_reading(name, files, given, caffe)
    for name in given.only if "opening" in given.parts else []:
        opened = {count: compare_opening(name, count, given.scratch) for count in given.counts}
        results.setdefault(name, {})["opening"] = opened
    settings = vars(given) | {"folder": given.folder and given.folder.name, "scratch": None}
    save("readers", {"settings": settings, "formats": results})


if __name__ == "__main__":
    main()
