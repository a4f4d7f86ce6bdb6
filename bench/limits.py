"""Measures start-up time, memory over many epochs, and the time to open a large database. For Linux."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.seek_index import remade
from bench.support import database_of, photos, private_cache, save

BATCH_SIZE, THREADS, EPOCHS = 128, 2, 50

# Each runs in a new process, and prints JSON.
_LOADER = f"""
import json, sys, time
from headrace.demo import training_pipeline
from headrace.plugin.pytorch import DALIClassificationIterator

def megabytes():
    with open("/proc/self/status") as status:  # Mapped files are not anonymous memory.
        return next(int(line.split()[1]) for line in status if line.startswith("RssAnon")) / 1000

def loader(batch_size={BATCH_SIZE}):
    pipe = training_pipeline(sys.argv[1], batch_size=batch_size, num_threads={THREADS})
    return DALIClassificationIterator(pipe, reader_name="Reader")
"""
_FIRST_BATCH = _LOADER + "next(loader())\nprint(time.time())"
_OPEN = _LOADER + "start = time.time()\nnext(loader())\nprint(time.time() - start)"
_MEMORY = f"""{_LOADER}
next(loader(1))
libraries, steps, peaks = megabytes(), loader(), []
for _ in range({EPOCHS}):
    peaks.append(max(megabytes() for _ in steps) - libraries)
print(json.dumps(peaks))
"""


def measure(script: str, database: str, **environment: str) -> float | list[float]:
    command = [sys.executable, "-W", "ignore", "-c", script, database]
    return json.loads(subprocess.run(command, env=os.environ | environment, check=True, stdout=subprocess.PIPE).stdout)


def first_batch(database: str, compile_cache: str) -> float:
    """Seconds from starting Python."""
    start = time.time()
    return measure(_FIRST_BATCH, database, NUMBA_CACHE_DIR=compile_cache, TRITON_CACHE_DIR=compile_cache) - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, metavar="PHOTO_FOLDER", help="default: drawn pictures")
    parser.add_argument("--records", type=int, default=1_300_000, help="in the large database, at 4 kB of disk each")
    given = parser.parse_args()
    pictures, results = photos(given.folder), {}
    with private_cache(), database_of(pictures, 8 * BATCH_SIZE) as database, tempfile.TemporaryDirectory() as cache:
        results["first batch, empty compile cache (s)"] = first_batch(database, cache)
        results["first batch, warm compile cache (s)"] = first_batch(database, cache)
        peaks = measure(_MEMORY, database)
        # One with the user, the one it replaces, and two prefetched.
        results["four batches in flight (MB)"] = 4 * BATCH_SIZE * 3 * 227 * 227 * 4 / 1e6
        results["peak above the libraries, epochs 3-10 (MB)"] = max(peaks[2:10])
        results[f"peak above the libraries, epochs {EPOCHS - 9}-{EPOCHS} (MB)"] = max(peaks[-10:])
    # Records this long lie on pages of their own, as photos do, so the tree's pages are scattered through the file.
    small = remade(pictures[0][1], (64, 64)).ljust(3000, b"\0")
    with private_cache(), database_of([("n01440764/n01440764_10026.JPEG", small, 0)], given.records) as database:
        for state in ("in the page cache", "evicted from it"):
            if state == "evicted from it":
                with open(os.path.join(database, "data.mdb")) as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            results[f"first batch of {given.records:,} records, {state} (s)"] = measure(_OPEN, database)
    print("\n".join(f"{name}: {value:.2f}" for name, value in results.items()))
    save("limits", results)


if __name__ == "__main__":
    main()
