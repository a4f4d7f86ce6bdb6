"""`headrace index` and `headrace cache`."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from headrace.errors import DataError, HeadraceError
from headrace.jpeg_layout import SOUND
from headrace.opening import Source
from headrace.readers import index_cache
from headrace.readers.jpeg_index import DAMAGE
from headrace.readers.pictures import Pictures
from headrace.readers.samples import Samples
from headrace.readers.seeking import Seeker
from headrace.sweeping import Faults, sweep
from headrace.types import Array

_PATIENCE = 60.0  # seconds, for another process's turn at the cache
_OUTCOMES = _NEW, _KNOWN, _LEFT, _DAMAGED = "indexed", "already indexed", "not indexable or too small", "damaged"


def _index_group(source: Source, outputs: list[Samples], records: Array) -> tuple[Counter[str], Faults]:
    """How many had each outcome, damage aside."""
    if not source.is_encoded(files := outputs[0]):
        return Counter({_LEFT: len(records)}), {}
    seeker, everything = Seeker(files, Pictures(files, channels=3, upright=False).headers), np.ones(len(records), bool)
    verdicts = seeker.index(np.arange(len(records)), everything, everything)
    seeker.save(_PATIENCE)
    if seeker.cache.problem:
        raise HeadraceError(f"the index cannot be stored in {seeker.cache.root}: {seeker.cache.problem}")
    damaged = np.isin(verdicts, list(DAMAGE))
    outcomes = np.where(verdicts == SOUND, np.where(seeker.built, _NEW, _KNOWN), _LEFT)
    faults = {sample: DAMAGE[verdicts[sample]] for sample in np.flatnonzero(damaged).tolist()}
    return Counter(outcomes[~damaged].tolist()), faults


def index(sources: Iterable[tuple[Path, Source]], threads: int) -> None:
    counts: Counter[str] = Counter()
    for path, source in sources:
        work, records = partial(_index_group, source), np.arange(len(source.dataset))
        for outcomes, complaints in sweep(source.dataset, records, work, threads, f"Indexing {path}"):
            counts += Counter(outcomes) + Counter({_DAMAGED: len(complaints)})
            for complaint in complaints:
                tqdm.write(complaint)
    print(", ".join(f"{counts[outcome]:,} {outcome}" for outcome in _OUTCOMES))
    report()
    if counts[_DAMAGED]:
        raise DataError(f"damaged records: {counts[_DAMAGED]:,}, listed above; the others are indexed")


def report(clear: bool = False) -> None:
    cache = index_cache.current()
    if clear:
        cache.clear()
    entries, size = cache.usage()
    print(f"Cache: {cache.root}\n{entries:,} entries, {size / 2**20:,.1f} MiB of at most {cache.limit / 2**30:g} GiB")
