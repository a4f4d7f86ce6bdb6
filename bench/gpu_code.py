"""Prints what each hot kernel's machine code does with memory and registers. It needs Triton, and no GPU."""

import argparse
import re
from collections import Counter
from unittest import mock

from bench.gpu_kernels import CASES, launches, noise
from headrace.kernels import offline
from headrace.pipeline import pipeline
from headrace.pipeline.devices import InterpretedDevice


def widths(instructions: list[str], operation: str) -> str:
    """Such as "6 x 1, 2 x 16": how many accesses of global memory have each number of bytes."""
    own = (text.split()[0] for text in instructions if text.startswith(operation + "."))
    counts = Counter(int((re.findall(r"\.[US]?(\d+)\b", name) or [32])[0]) // 8 for name in own)
    return ", ".join(f"{count} x {width}" for width, count in sorted(counts.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architecture", type=int, default=90)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of cases' names")
    parser.add_argument("--listing", action="store_true", help="print the instructions too")
    given = parser.parse_args()
    print("| Kernel | Registers | Spills | Instructions | Loads, by bytes | Stores, by bytes |\n" + "|---" * 6 + "|")
    for case in (case for case in CASES if any(part in case for part in given.only)):
        with offline.compiling_for(given.architecture):
            with mock.patch.object(pipeline, "choose_device", lambda *_: InterpretedDevice()):
                found = launches(case, noise(2, 32, 48))
            kernels = {launch.name: launch.function.warmup(*launch.arguments, grid=(1,)) for launch in found}
        for name, kernel in kernels.items():
            usage, code = offline.usage(kernel), offline.instructions(kernel)
            cells = (
                name,
                usage.registers,
                usage.spills + usage.stack,
                len(code),
                widths(code, "LDG"),
                widths(code, "STG"),
            )
            print("| " + " | ".join(map(str, cells)) + " |", *code * given.listing, sep="\n", flush=True)


if __name__ == "__main__":
    main()
