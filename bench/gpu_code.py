"""Prints what each hot kernel's machine code does with memory and registers. It needs Triton, and no GPU."""

import argparse
import re
from collections import Counter
from typing import Any
from unittest import mock

from bench.gpu_kernels import CASES, launches, noise
from headrace.kernels import gpu, offline
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice


def compiled(case: str, architecture: int) -> dict[str, Any]:
    with offline.compiling_for(architecture):
        with mock.patch.object(pipeline, "choose_device", lambda *_: InterpretedDevice()):
            found = launches(case, noise(2, 32, 48))
        return {launch.name: gpu.compile_only(launch.function, *launch.arguments) for launch in found}


def widths(instructions: list[str], operation: str) -> Counter[int]:
    """How many of the loads (LDG) or stores (STG) of global memory have each number of bytes."""
    own = (text.split()[0] for text in instructions if text.startswith(operation + "."))
    return Counter(int((re.findall(r"\.[US]?(\d+)\b", name) or [32])[0]) // 8 for name in own)


def _shown(counts: Counter[int]) -> str:
    return ", ".join(f"{count} x {width} B" for width, count in sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", type=int, default=90)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of cases' names")
    parser.add_argument("--listing", action="store_true", help="print the instructions too")
    given = parser.parse_args()
    print("| Kernel | Registers | Spills | Instructions | Loads | Stores |\n" + "|---" * 6 + "|")
    for case in (case for case in CASES if any(part in case for part in given.only)):
        for name, kernel in compiled(case, given.architecture).items():
            usage, code = offline.usage(kernel), offline.instructions(kernel)
            accesses = (_shown(widths(code, operation)) for operation in ("LDG", "STG"))
            cells = name, usage.registers, usage.spills + usage.stack, len(code), *accesses
            print("| " + " | ".join(map(str, cells)) + " |", *code * given.listing, sep="\n", flush=True)


if __name__ == "__main__":
    main()
