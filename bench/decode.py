"""Times JPEG decoding alone beside nvImageCodec and torchvision, and the host's share of a whole GPU pipeline.

With no GPU, the decoders run on one CPU thread, and the rows that need one are marked as not measured.
"""

import argparse
import contextlib
import io
import itertools
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
from PIL import Image

from bench.host_time import host_time
from bench.loaders import LOADERS, Job
from bench.seek_index import remade
from bench.support import ON_GPU, database_of, photos, private_cache, save, settle
from headrace import Pipeline, fn, indexing
from headrace.opening import open_path
from headrace.readers.caffe import CaffeDataset

START, END = 0.2, 0.8  # of the window on both axes, which keeps 36% of a picture
BATCHES = 4  # in a database


def files_of(job: Job) -> list[list[np.ndarray]]:
    files, _ = CaffeDataset([job.database]).read(np.arange(BATCHES * job.batch_size))
    return [
        [files[first + index] for index in range(job.batch_size)]
        for first in range(0, len(files.shapes), job.batch_size)
    ]


def window(height: int, width: int) -> tuple[int, ...]:
    return tuple(round(share * size) for share in (START, END) for size in (height, width))


def by_headrace(job: Job, cropped: bool) -> Iterator[Any]:
    how = {"device": "mixed", "decoder": job.decoder} if ON_GPU else {}
    with Pipeline(job.batch_size, job.threads) as pipe:
        jpegs, _ = fn.readers.caffe(path=job.database)
        part = partial(fn.decoders.image_slice, rel_start=START, rel_end=END)
        pipe.set_outputs((part if cropped else fn.decoders.image)(jpegs, **how))
    while True:
        yield torch.from_dlpack(pipe.run()[0][0])


def by_nvimgcodec(job: Job, cropped: bool, settings: dict[str, Any]) -> Iterator[Any]:
    """Headers are parsed beforehand, which flatters it."""
    from nvidia import nvimgcodec as nv

    def stream_of(file: np.ndarray) -> Any:
        whole = nv.CodeStream(file)
        return whole.get_sub_code_stream(region=nv.Region(*window(whole.height, whole.width))) if cropped else whole

    decoder, batches = nv.Decoder(max_num_cpu_threads=job.threads, **settings), files_of(job)
    streams = [[stream_of(file) for file in batch] for batch in batches]
    while True:
        for batch in streams:
            first = decoder.decode(batch)[0]
            yield torch.from_dlpack(first) if ON_GPU else torch.from_numpy(np.asarray(first))


def nvimgcodec_settings() -> dict[str, dict[str, Any]]:
    """Each is timed, and the best counts."""
    from nvidia import nvimgcodec as nv

    kinds = nv.BackendKind
    if not ON_GPU:
        return {"CPU": {"device_id": -99999, "backends": [nv.Backend(kinds.CPU_ONLY)]}}
    crude, on_cuda = ":fancy_upsampling=0", [nv.Backend(kinds.GPU_ONLY), nv.Backend(kinds.HYBRID_CPU_GPU)]
    settings: dict[str, dict[str, Any]] = {"defaults": {}}
    for huffman, threshold in (("host", 10**9), ("GPU", 0)):
        options = f"{crude} nvjpeg_cuda_decoder:hybrid_huffman_threshold={threshold}"
        for share in (0, 0.4, 0.65, 1):
            backends = [nv.Backend(kinds.HW_GPU_ONLY, load_hint=share)] * bool(share) + on_cuda
            settings[f"hardware {share:.0%}, other Huffman on the {huffman}"] = {
                "backends": backends,
                "options": options,
            }
    return settings


def by_torchvision(job: Job, cropped: bool) -> Iterator[Any]:
    """It has no region decode."""
    from torchvision.io import ImageReadMode, decode_jpeg

    batches = [[torch.tensor(file) for file in batch] for batch in files_of(job)]
    while True:
        for batch in batches:
            first = decode_jpeg(batch, ImageReadMode.RGB, device="cuda" if ON_GPU else "cpu")[0].permute(1, 2, 0)
            top, left, bottom, right = window(*first.shape[:2])
            yield first[top:bottom, left:right] if cropped else first


def endless(job: Job) -> Iterator[Any]:
    loader = LOADERS["headrace"](job)
    while True:
        yield from loader()


def rate(batches: Iterator[Any], job: Job, seconds: float) -> float:
    """Images per second, once everything has compiled."""
    wait = torch.cuda.synchronize if ON_GPU else lambda: None
    for _ in range(BATCHES):
        next(batches)
    wait()
    start, count = time.perf_counter(), 0
    while count < 2 * BATCHES or time.perf_counter() - start < seconds:
        next(batches)
        count += 1
    wait()
    return count * job.batch_size / (time.perf_counter() - start)


@contextlib.contextmanager
def cache_for(job: Job, indexed: bool) -> Iterator[None]:
    with private_cache(**({} if indexed else {"HEADRACE_CACHE_LIMIT": "0"})):
        if indexed:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                indexing.index([(path := Path(job.database), open_path(path, None, None))], job.threads)
        yield
        settle()


def decoders(job: Job, cropped: bool, seconds: float) -> dict[str, float]:
    ways: dict[str, tuple[Callable[[], Iterator[Any]], bool]] = {}
    ours = partial(by_headrace, replace(job, decoder="triton"), cropped)
    ways |= {"headrace, indexed": (ours, True), "headrace, no index": (ours, False)}
    if ON_GPU:
        ways["headrace on nvImageCodec"] = partial(by_headrace, replace(job, decoder="nvimgcodec"), cropped), False
    for label, settings in nvimgcodec_settings().items():
        ways[f"nvImageCodec ({label})"] = partial(by_nvimgcodec, job, cropped, settings), False
    if "torchvision" in LOADERS:
        ways["torchvision"] = partial(by_torchvision, job, cropped), False
    wanted = np.asarray(Image.open(io.BytesIO(files_of(job)[0][0])).convert("RGB"), np.float32)
    top, left, bottom, right = window(*wanted.shape[:2])
    wanted, rates = wanted[top:bottom, left:right] if cropped else wanted, {}
    for name, (make, indexed) in ways.items():
        with cache_for(job, indexed):
            batches = make()
            difference = np.abs(next(batches).cpu().numpy() - wanted).mean()
            if difference > (0 if name.startswith("headrace,") else 2):
                raise SystemExit(f"{name} differs from Pillow by {difference:.2f} levels on average")
            rates[name] = rate(batches, job, seconds)
            del batches
    return rates


def report(title: str, rounds: list[dict[str, float]]) -> dict[str, Any]:
    medians = {name: median(one[name] for one in rounds) for name in rounds[0]}
    best = max((name for name in medians if name.startswith("nvImageCodec")), key=medians.__getitem__)
    print(title)
    for name, value in medians.items():
        if name == best or not name.startswith("nvImageCodec"):
            spread = f"{min(one[name] for one in rounds):,.0f}-{max(one[name] for one in rounds):,.0f}"
            print(f"  {name:32} {value:8,.0f}/s ({spread}), {value / medians[best]:.2f}x", flush=True)
    return {title: rounds}


def whole_pipelines(job: Job, seconds: float) -> dict[str, float]:
    rates = {}
    for recipe in ("notebook", "train"):
        for label, indexed in (("indexed", True), ("no index", False)):
            with cache_for(job, indexed):
                rates[f"{recipe}, {label}"] = rate(endless(replace(job, recipe=recipe, decoder="triton")), job, seconds)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--batch-size", type=int, default=256, help="of photos; 12-megapixel batches are smaller")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least that each timing takes")
    parser.add_argument("--host-only", action="store_true", help="skip the decoders' rates")
    given = parser.parse_args()
    pictures, rounds, results = photos(given.folder), range(given.rounds), {}
    print("Host CPU time for a whole GPU pipeline, launches left out, in microseconds an image (holding the GIL)")
    with database_of(pictures, 16 * given.batch_size) as database:
        for recipe, size in itertools.product(("notebook", "train"), (given.batch_size * n for n in (1, 2, 4))):
            job, line = Job(database, recipe, size, given.threads, decoder="triton"), f"  {recipe:8} batch {size:4}:"
            for label, indexed in (("indexed", True), ("no index", False)):
                with cache_for(job, indexed):
                    times = results[f"host, {recipe}, {size}, {label}"] = [host_time(job) for _ in rounds]
                line += "  {} {:.1f} ({:.1f})".format(label, *np.median(times, axis=0))
            print(line, flush=True)
    if not given.host_only:
        print(f"Images per second on the {'GPU' if ON_GPU else 'CPU'}, and ratios to nvImageCodec's best decode")
        large = [(name, remade(data, (4000, 3000)), label) for name, data, label in pictures[:8]]
        for label, own, size in (("photos", pictures, given.batch_size), ("12 megapixels", large, 32 if ON_GPU else 2)):
            with database_of(own, BATCHES * size) as database:
                job = Job(database, "", size, given.threads if ON_GPU else 1)  # On the CPU, the peers may use only one.
                for cropped in (False, True):
                    timings = [decoders(job, cropped, given.seconds) for _ in rounds]
                    if ON_GPU and own is pictures and not cropped:
                        timings = [timing | whole_pipelines(job, given.seconds) for timing in timings]
                    results |= report(f"{label}, {'cropped' if cropped else 'whole'}", timings)
    if not ON_GPU:
        print("The Triton decoder's rates, alone and in the notebook and train pipelines: not measured, with no GPU")
    save("decode", results)


if __name__ == "__main__":
    main()
