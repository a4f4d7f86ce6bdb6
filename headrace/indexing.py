"""`headrace index` and `headrace cache`."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from headrace.errors import DataError, HeadraceError, SampleError
from headrace.jpeg_layout import SOUND
from headrace.readers import index_cache
from headrace.readers.caffe import CaffeDataset
from headrace.readers.files import FileDataset
from headrace.readers.jpeg_index import DAMAGE
from headrace.readers.listing import find_pictures
from headrace.readers.pictures import Pictures
from headrace.readers.samples import Dataset
from headrace.readers.seeking import Seeker
from headrace.types import Array

_GROUP = 64  # records
_PATIENCE = 60.0  # seconds, for another process's turn at the cache
_OUTCOMES = _NEW, _KNOWN, _LEFT, _DAMAGED = "indexed", "already indexed", "not indexable or too small", "damaged"


def _open(path: Path) -> Dataset:
    if not path.is_dir() or (path / "data.mdb").exists():
        return CaffeDataset([path], labels=False)
    names = find_pictures(path)
    return FileDataset(path, names, [0] * len(names))


def _index_group(dataset: Dataset, records: Array) -> tuple[Counter[str], list[str]]:
    """How many had each outcome, and a line about each damaged one."""
    complaints = []
    while len(records):
        try:
            files = dataset.read(records)[0]
            if files.layout:  # raw pictures
                break
            headers = Pictures(files, channels=3, upright=False).headers
        except SampleError as error:
            complaints.append(f"{dataset.describe(int(records[error.sample]))}: {error}")
            records = np.delete(records, error.sample)
            continue
        seeker, everything = Seeker(files, headers), np.ones(len(records), bool)
        verdicts = seeker.index(np.arange(len(records)), everything, everything)
        seeker.save(_PATIENCE)
        if seeker.cache.problem:
            raise HeadraceError(f"the index cannot be stored in {seeker.cache.root}: {seeker.cache.problem}")
        damaged = np.isin(verdicts, list(DAMAGE))
        complaints += [f"{dataset.describe(int(n))}: {DAMAGE[v]}" for n, v in zip(records[damaged], verdicts[damaged])]
        outcomes = np.where(verdicts == SOUND, np.where(seeker.built, _NEW, _KNOWN), _LEFT)
        return Counter(outcomes[~damaged].tolist()), complaints
    return Counter({_LEFT: len(records)}), complaints


def index(paths: Sequence[Path], threads: int) -> None:
    counts: Counter[str] = Counter()
    for path in paths:
        dataset = _open(path)
        groups = np.split(np.arange(len(dataset)), range(_GROUP, len(dataset), _GROUP))
        pool = ThreadPoolExecutor(threads)
        try:
            with tqdm(desc=f"Indexing {path}", total=len(dataset), unit=" records") as progress:
                for group, (outcomes, complaints) in zip(groups, pool.map(partial(_index_group, dataset), groups)):
                    counts += outcomes + Counter({_DAMAGED: len(complaints)})
                    for complaint in complaints:
                        progress.write(complaint)
                    progress.update(len(group))
        finally:
            pool.shutdown(cancel_futures=True)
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
