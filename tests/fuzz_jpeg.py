"""Feeds mutated files and forged entries to the header parser, the CPU's decoder and the GPU's staging.

NUMBA_BOUNDSCHECK=1 python -m tests.fuzz_jpeg ROUNDS [SEED]
"""

import sys
from collections import Counter

import numba
import numpy as np

from headrace.errors import SampleError
from headrace.jpeg_layout import SOUND, UNKNOWN
from headrace.kernels.jpeg_loops import loops
from headrace.readers import jpeg_header, jpeg_progressive, jpeg_scans, seeking
from headrace.readers.jpeg_index import HEAD, VERDICT, Entries
from headrace.readers.jpeg_lanes import Scans
from headrace.readers.samples import Samples
from headrace.readers.words import load_word
from tests.jpeg_forms import assorted, random_jpeg

FENCE, FENCED = np.full(4096, 0xA5, np.uint8), []


def mutated(random, file):
    data = np.frombuffer(file, np.uint8).copy()
    for _ in range(random.integers(4)):
        at = random.integers(min(len(data), 700) if random.integers(2) else len(data))
        match random.integers(6):
            case 0:
                data = data[: at + 1]
            case 1:
                data = np.delete(data, slice(at + 1, at + random.integers(1, 40)))
            case 2:
                data = np.insert(data, at, [0xFF, random.choice([0, 0xFF, 0xD0, 0xD3, 0xD9, 0xC4, 0xDA, 0xDD])])
            case 3:
                data[at : at + random.integers(300)] = random.choice([0, 0xFF, 0xFE])
            case _:
                data[at] = random.integers(256)
    return data


def attempt(random, data):
    files, first = Samples.packed(data, np.array([[len(data)]])), np.zeros(1, np.int64)
    headers = jpeg_header.parse(data, first, files.shapes[:, 0])
    size, is_layered = headers[:, jpeg_header.HEIGHT : jpeg_header.WIDTH + 1], headers[0, jpeg_header.LAYERED]
    if not (headers[0, jpeg_header.SEEKABLE] or (is_layered and size.prod() < 2**20)):
        return "for a library"
    entries = Entries(files, headers)
    start = random.integers(size)
    end = np.minimum(random.integers(start + 1, size + 1), start + 500)
    seeking._cover(headers, start, end, box := np.empty((1, 6), int), corner := np.empty((1, 2), int), np.empty(1))
    channels = random.choice([1, 3], 1)
    out = np.full((end - start).prod() * channels[0] + 2 * len(FENCE), FENCE[0])
    windows = np.column_stack([end - start, [out.ctypes.data + len(FENCE)], start - corner])
    outcome = (progressive if is_layered else baseline)(random, entries, first, box, windows, channels)
    for memory in (out, *FENCED):
        assert (memory[: len(FENCE)] == FENCE).all() and (memory[-len(FENCE) :] == FENCE).all()
    return outcome


def progressive(_, *arguments):
    try:
        return "progressive, odd" if len(jpeg_progressive.decode(*arguments, loops(True))) else "progressive, sound"
    except SampleError:
        return "progressive, damaged"


def baseline(random, entries, first, box, windows, channels):
    jpeg_scans.build(entries, first)
    points = entries[0][HEAD:]
    if forged := random.integers(3) == 0:
        points[random.integers(len(points), size=4)] ^= 1 << random.integers(64, size=4)
        points[:] = random.permutation(points) if random.integers(4) == 0 else points
    verdict, entries[0][VERDICT] = entries[0][VERDICT], random.choice([SOUND, UNKNOWN])
    (then,) = jpeg_scans.decode(entries, first, box, windows, channels, np.zeros(1, bool), loops(False))
    scans = Scans(entries, first, box, windows, 4, int(random.choice([4, 256])))
    scans.write(np.empty(scans.nbytes, np.uint8), lambda work, _: work(0, 1))
    return f"verdict {verdict}, {'forged' if forged else 'own'} points, then {then}"


def fenced_scratch(size):
    """The decoder uses raw addresses, which Numba does not check."""
    FENCED[:] = [np.empty(size + 2 * len(FENCE), np.uint8)]
    FENCED[0][: len(FENCE)] = FENCED[0][-len(FENCE) :] = FENCE
    return FENCED[0][len(FENCE) : -len(FENCE)]


def main(rounds, seed=0):
    try:
        numba.njit(lambda data: load_word(data, 1))(np.zeros(8, np.uint8))
        raise SystemExit("bounds checking is off; set NUMBA_BOUNDSCHECK=1")
    except IndexError:
        pass
    random = np.random.default_rng(seed)
    jpeg_scans.scratch = jpeg_progressive.scratch = fenced_scratch
    files = [*(random_jpeg(random) for _ in range(60)), *assorted(40)]
    outcomes = Counter(attempt(random, mutated(random, files[index % 100])) for index in range(rounds))
    print("\n".join(f"{count:7} {outcome}" for outcome, count in sorted(outcomes.items())))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
