"""Runs the whole test suite on CUDA and every GPU benchmark, within eight minutes.

Each part has a process and a share of the time. One that fails, lacks a peer or runs out of time is recorded as such.
"""

import argparse
import contextlib
import json
import os
import pkgutil
import platform
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.gpu_support import ON_CUDA, Scale, synchronize
from bench.support import private_cache, save
from headrace.kernels.language import INTERPRETED

ROOT = Path(__file__).parent.parent
# Each with its share of the time, and passes on what it leaves. The tests go first, and fill the compilers' caches.
PARTS = {
    "tests": (38, ""),
    "kernels": (6, "bench.gpu_kernels:measurements"),
    "training": (14, "bench.gpu_pipelines:training"),
    "pipelines": (14, "bench.gpu_pipelines:pipelines"),
    "decoders": (9, "bench.gpu_pipelines:decoders"),
    "memory": (4, "bench.gpu_pipelines:memory"),
    "operators": (15, "bench.gpu_operators:measurements"),
}
NAME = "gpu" if ON_CUDA else "gpu-interpreter"
LOG = ROOT / "bench" / "results" / f"{NAME}.jsonl"
NO_GPU = "These figures come from Triton's interpreter, on the CPU. None of them is a GPU figure."
_CORES = min(os.cpu_count() or 1, 16)
_INTERPRETER_TEST = "tests/test_gpu_code.py::test_the_gpu_tests_pass_in_the_interpreter"  # CI's, and minutes long


def record(part: str, name: str, result: Any, shown: bool = True) -> None:
    with LOG.open("a") as log:
        log.write(json.dumps([part, name, result]) + "\n")
    if shown:
        print(f"{part}, {name}{'' if ON_CUDA else ' (no GPU figure)'}: {json.dumps(result)[:400]}", flush=True)


def recorded() -> dict[str, dict[str, Any]]:
    """A later line replaces an earlier one of the same name."""
    results: dict[str, dict[str, Any]] = {}
    for line in LOG.read_text().splitlines():
        with contextlib.suppress(ValueError):  # Its process was stopped as it wrote.
            part, name, result = json.loads(line)
            results.setdefault(part, {})[name] = result
    return results


def run_until(deadline: float, arguments: list[str], **options: Any) -> int | None:
    """Python's exit status, or None if it ran out of time. Nothing that it started is left running."""
    if time.monotonic() >= deadline:
        return None
    process = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, start_new_session=True, **options)
    try:
        return process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _test(deadline: float, name: str) -> None:
    which = ["--deselect", _INTERPRETER_TEST] if ON_CUDA else ["-m", "gpu"]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as output:
        arguments = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={folder}/tmp", *which]
        environment = os.environ | {"OMP_NUM_THREADS": "1", "PYTHONUNBUFFERED": "1"}
        status = run_until(deadline, arguments + name.split(), stdout=output, stderr=output, env=environment)
        output.seek(0)
        text = output.read().strip()
    if status in (0, 5):  # With 5, pytest skipped the whole file.
        record("tests", name, text.splitlines()[-1])
    else:
        record("tests", name, {"error": "out of time" if status is None else "failed", "output": text[-20_000:]})


def run_tests(deadline: float, only: list[str]) -> None:
    """The largest files first. Those that decode run again with the Triton decoder as the default."""
    files = sorted((ROOT / "tests").glob("test_*.py"), key=lambda file: -file.stat().st_size)
    names = [f"tests/{file.name}" for file in files]
    names += [
        f"{name} -m gpu --decoder triton" for name, file in zip(names, files) if "decoder_device" in file.read_text()
    ]
    with ThreadPoolExecutor(_CORES) as pool:
        list(pool.map(partial(_test, deadline), (name for name in names if any(word in name for word in only))))


def measure(part: str, given: argparse.Namespace) -> None:
    """In this process, each of a part's measurements that has not been tried."""
    sizes = ((128, 480, 640), 256, 32, 0.1) if ON_CUDA else ((4, 24, 32), 1, 1, 0)
    tried = recorded().get(part, {})
    for name, work in pkgutil.resolve_name(PARTS[part][1])(Scale(*sizes, _CORES, given.folder)):
        if name in tried or not any(word in name for word in given.only):
            continue
        record(part, name, {"error": "its process died or ran out of time"}, shown=False)
        try:
            with private_cache():
                record(part, name, work())
        except ModuleNotFoundError as error:
            record(part, name, {"absent": error.name})
        except (Exception, SystemExit) as error:
            record(part, name, {"error": repr(error), "output": traceback.format_exc()})
            synchronize()  # After a fault on the device this raises too, and a new process takes the rest.


def run_part(part: str, deadline: float) -> None:
    while True:
        before = recorded()
        status = run_until(deadline, ["-m", "bench.gpu", *sys.argv[1:], "--measure", part])
        if not status or recorded() == before:
            break
    if status != 0:
        record(part, "the rest", {"error": "out of time" if status is None else f"its process ended with {status}"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the names of measurements and test files")
    parser.add_argument("--seconds", type=float, default=460, help="for all the parts together")
    parser.add_argument("--measure", choices=PARTS, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        return measure(given.measure, given)
    if not (ON_CUDA or INTERPRETED):
        raise SystemExit("This needs a CUDA GPU. HEADRACE_BACKEND=interpret only checks that it runs, at tiny sizes.")
    LOG.parent.mkdir(exist_ok=True)
    LOG.write_text("")
    context = {"python": platform.python_version(), **({} if ON_CUDA else {"gpu": None, "warning": NO_GPU})}
    context["kornia"] = next((one.version for one in metadata.distributions(name="kornia")), None)
    deadline, unit = time.monotonic(), given.seconds / sum(PARTS[part][0] for part in given.parts)
    for part in given.parts:
        deadline += unit * PARTS[part][0]
        run_tests(deadline, given.only) if part == "tests" else run_part(part, deadline)
        save(NAME, context | {"parts": recorded()})
    results = [(f"{part}, {name}", result) for part, own in recorded().items() for name, result in own.items()]
    failed = [name for name, result in results if isinstance(result, dict) and "error" in result]
    print(f"{len(results) - len(failed)} finished and {len(failed)} did not", *failed, sep="\n  ")
    if not ON_CUDA:
        print(NO_GPU)
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
