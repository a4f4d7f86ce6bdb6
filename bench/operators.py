"""Times each operator, reader and kind of source alone beside DALI, through `run()`, on small and on large samples.

Both libraries take their inputs from `external_source(no_copy=True)`, and their outputs are compared first. For an
operator that DALI lacks, the peer is torchvision. One with no case in `bench/cases/` is timed on its docstring's
example, and if DALI lacks it, beside a copy of the pictures.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from bench import sources
from bench.cells import CASES, Setting, encoded, inputs, operator_cell, reader_cell
from bench.formats import FORMATS
from bench.loaders import PACKAGES
from bench.support import Pictures, photos, save
from bench.timing import Clock, Table, Timing

SIZES = {"small": (256, (32, 32)), "large": (32, (480, 640))}  # a batch size, a height and a width


def _cells(pictures: Pictures, threads: int, clock: Clock) -> dict[str, Callable[[], Timing]]:
    cells = {}
    for size, shape in SIZES.items():
        own = encoded(pictures, setting := Setting(*shape, threads))
        data = inputs(own, setting)
        cells |= {f"{name}, {size}": partial(operator_cell, name, data, setting, clock) for name in CASES}
        cells |= {f"readers.{name}, {size}": partial(reader_cell, name, own, setting, clock) for name in FORMATS}
    return dict(sorted(cells.items())) | sources.cells(pictures, threads, clock)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--only", nargs="+", default=[""], help="parts of cells' names, such as resize or small")
    parser.add_argument("--threads", type=int, default=min(os.cpu_count() or 1, 16))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.08, help="the least that each timing takes")
    parser.add_argument("--worst", type=int, default=40, help="how many cells to list at the end")
    given = parser.parse_args()
    if "DALI" not in PACKAGES:
        raise SystemExit("This benchmark needs DALI: pip install -e '.[bench]'")
    cells, table = _cells(photos(given.folder), given.threads, Clock(given.seconds, given.rounds)), Table()
    print(f"Samples a second, and the ratio to the peer with its range. Batch sizes and extents: {SIZES}")
    for name, measure in cells.items():
        if any(part in name for part in given.only):
            table.add(name, measure)
    save("operators", {"threads": given.threads} | table.summarize(given.worst))
    raise SystemExit(bool(table.failed or table.skipped))


if __name__ == "__main__":
    main()
