"""One operator, reader or recipe, timed beside its peer in one setting, after a check that they agree."""

import contextlib
import gc
import importlib
import io
import pkgutil
import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from PIL import Image

from bench import cases, examples, readers, recipes
from bench.cases import Kit
from bench.formats import FORMATS
from bench.loaders import PACKAGES, iterator, mixed, output_count
from bench.pipelines import TOLERANCE
from bench.seek_index import remade
from bench.support import ON_GPU, Pictures, distinct, private_cache, wait_until_idle
from bench.timing import Clock, Disagreement, NoPeer, Step, Timing, brief, running

_MODULES = [importlib.import_module(f"bench.cases.{module.name}") for module in pkgutil.iter_modules(cases.__path__)]
_WRITTEN = {name: case for module in _MODULES for name, case in module.CASES.items()}
_SOURCES = {"external_source", *(f"readers.{name}" for name in FORMATS)}  # These have cells of their own kind.
EXAMPLES = examples.cases({re.split("[, ]", name)[0] for name in [*_WRITTEN, *_SOURCES]})
CASES: dict[str, Callable[[Kit], Any]] = _WRITTEN | EXAMPLES
PEERS = {name: peer for module in _MODULES for name, peer in getattr(module, "PEERS", {}).items()}
_ENCODINGS = {"PNG": {"format": "PNG"}, "progressive": {"format": "JPEG", "quality": 92, "progressive": True}}
_INDEXING_EPOCHS = 3


@dataclass(frozen=True)
class Setting:
    batch_size: int
    extents: tuple[int, ...]  # a height and a width, or for volumes, a depth before them
    threads: int
    encoding: str = "JPEG"
    through: str = "run"  # or a framework's plugin


def encoded(pictures: Pictures, setting: Setting) -> Pictures:
    """Up to 64 pictures, of the setting's size and encoding."""

    def convert(data: bytes) -> bytes:
        data = remade(data, setting.extents[:-3:-1])
        if setting.encoding == "JPEG":
            return data
        Image.open(io.BytesIO(data)).save(file := io.BytesIO(), **_ENCODINGS[setting.encoding])
        return file.getvalue()

    return [(name, convert(data), label) for name, data, label in pictures[: min(setting.batch_size, 64)]]


def _files(pictures: Pictures, count: int) -> list[bytes]:
    return [distinct(data, number) for number, (_, data, _) in enumerate(islice(cycle(pictures), count))]


def inputs(pictures: Pictures, setting: Setting) -> dict[str, Any]:
    """A batch of each input of the cases. A volume is a picture that slides sideways from plane to plane."""
    decoded = [Image.open(io.BytesIO(data)) for _, data, _ in pictures]
    coarse = [picture.convert("L").resize((8, 6)).resize(picture.size) for picture in decoded]
    images, masks = (np.stack(own)[np.arange(setting.batch_size) % len(own)] for own in (decoded, coarse))
    for depth in setting.extents[:-2]:
        images, masks = (np.stack([np.roll(own, plane, 2) for plane in range(depth)], 1) for own in (images, masks))
    files = [np.frombuffer(file, "B") for file in _files(pictures, setting.batch_size)]
    return {"images": images, "floats": images * np.float32(1.1), "masks": np.int32(masks // 48), "jpegs": files}


def pipeline(package: str, case: Callable[[Kit], Any], data: dict[str, Any], threads: int) -> Any:
    kit = Kit(package, data)

    def graph() -> Any:
        return case(kit)

    return recipes.defined(package, graph, kit.count, threads, case.__module__ == "bench.cases.conditionals")


def _ends(pipe: Any) -> list[Any]:
    """The first and last sample of the first output of a batch."""
    batch = pipe.run()[0].as_cpu()
    return [np.array(batch.at(index)) for index in (0, len(batch) - 1)]


def _check(ours: list[Any], theirs: list[Any], tolerance: float | None) -> None:
    """With no tolerance, the outputs are random, and only their types and ranks are compared."""
    for mine, other in zip(ours, theirs):
        if (mine.dtype, mine.ndim) != (other.dtype, other.ndim) or (tolerance and mine.shape != other.shape):
            raise Disagreement(f"headrace gives {mine.dtype} {mine.shape}, and DALI {other.dtype} {other.shape}")
        if tolerance and mine.size:
            gap = np.abs(np.subtract(mine, other, dtype=np.float32)).mean()
            if not gap <= tolerance + 1e-5 * np.abs(other).mean():
                raise Disagreement(f"headrace and DALI differ by {gap:.3g} on average")


@contextlib.contextmanager
def _peer_may_refuse() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise NoPeer(f"DALI raised {brief(error)}") from None


def _counting(pipe: Any, take: Callable[[], Any]) -> Step:
    def step() -> int:
        take()
        return pipe.max_batch_size

    return step


def _stepping(package: str, pipe: Any, through: str, outputs: int = 1, finish: Any = None) -> Step:
    """The first batch is made here, so that compiling is over before any timing."""
    if through == "run":
        step = running(pipe)
    elif (package, through, ON_GPU) == ("nvidia.dali", "paddle", False):
        # DALI's Paddle iterator cannot be made with no GPU, so this does its work: one copy of each output.
        convert = importlib.import_module("paddle").to_tensor
        step = _counting(pipe, lambda: [convert(np.asarray(one.as_tensor())) for one in pipe.run()])
    else:
        steps = iterator(package, through, pipe, outputs)
        step = _counting(pipe, lambda: finish(*next(steps)[0].values()) if finish else next(steps))
    step()
    return step


def _torchvision_step(name: str, images: Any, threads: int) -> Step:
    torch.set_num_threads(threads)
    batch = torch.from_numpy(images).movedim(-1, 1).contiguous().to("cuda" if ON_GPU else "cpu")
    if {sample.shape for sample in PEERS[name](batch)} != {batch.shape[1:]}:
        raise Disagreement("torchvision changes the pictures' shape")
    return lambda: len(PEERS[name](batch))


def operator_cell(name: str, data: dict[str, Any], setting: Setting, clock: Clock, case: Any = None) -> Timing:
    def make(package: str) -> Any:
        return pipeline(package, case or CASES[name], data, setting.threads)

    def step(package: str, checked: Any) -> Step:
        """DALI's iterators refuse a pipeline that has been run."""
        return _stepping(package, checked if setting.through == "run" else make(package), setting.through)

    with private_cache(), tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if name in PEERS:
            _check(_ends(ours := make("headrace")), data["images"][[0, -1]], np.inf)
            theirs = _torchvision_step(name, data["images"], setting.threads)
            return clock.in_turn(step("headrace", ours), theirs, "torchvision")
        try:
            with _peer_may_refuse():
                expected, theirs = _ends(pipe := make("nvidia.dali")), step("nvidia.dali", pipe)
        except NoPeer:
            if name not in EXAMPLES:
                raise
            copy = pipeline("headrace", lambda k: k.fn.copy(k.images), data, setting.threads)
            steps = (_stepping("headrace", one, setting.through) for one in (make("headrace"), copy))
            return clock.in_turn(*steps, "a copy")
        _check(_ends(ours := make("headrace")), expected, None if "random" in name else 0.5)
        return clock.in_turn(step("headrace", ours), theirs)


def reader_cell(name: str, pictures: Pictures, setting: Setting, clock: Clock) -> Timing:
    """DALI has no reader of bare LMDB values, so its Caffe reader stands in."""
    job, steps = recipes.Job("", "", setting.batch_size, setting.threads), []
    files = _files(pictures, max(4 * job.batch_size, 16))
    if setting.through != "run":  # An iterator needs samples of one shape.
        longest = max(map(len, files))
        files = [file.ljust(longest, b"\0") for file in files]
    with contextlib.ExitStack() as stack:
        for peer, form in (("headrace", name), ("DALI", "caffe" if name == "lmdb" else name)):
            read, _ = stack.enter_context(readers.written(form, files, None))
            readers.check_bytes(peer, read, job, files)
            pipe = readers.built(peer, read, job, random_shuffle=True)
            outputs = len(readers.built(peer, read, job).run())
            steps.append(_stepping(PACKAGES[peer], pipe, setting.through, outputs))
        return clock.in_turn(*steps)


def recipe_cell(name: str, pictures: Pictures, setting: Setting, clock: Clock) -> Timing:
    """The speed of later epochs, with a seek index. One pipeline exists at a time, since batches may be large."""

    def rate(package: str, job: recipes.Job) -> float:
        gc.collect()
        finish = (lambda *batch: mixed(job, *batch)) if job.mix_in_torch else None
        step = _stepping(package, recipes.pipeline(package, job), setting.through, output_count(job), finish)
        return clock.rate(step, _INDEXING_EPOCHS * batches + 1 if package == "headrace" else 2)

    batches = 8 if setting.batch_size == 1 else 1 if setting.batch_size > 512 else 2
    with private_cache(), recipes.data_for(name, pictures, batches * setting.batch_size) as database:
        job = recipes.Job(database, name, setting.batch_size, setting.threads)
        fixed = replace(job, fixed=True, batch_size=min(job.batch_size, 2))
        ours, theirs = (_ends(recipes.pipeline(package, fixed)) for package in PACKAGES.values())
        _check(ours, theirs, TOLERANCE["DALI"] / (1 if name == "notebook" else recipes.STD[0]))
        wait_until_idle(0.01)
        ways = [job, replace(job, mix_in_torch=True)][: 1 + (name == "randaugment" and setting.through == "pytorch")]
        rounds = [[rate("headrace", job), max(rate("nvidia.dali", way) for way in ways)] for _ in range(clock.rounds)]
        return Timing("DALI", rounds)
