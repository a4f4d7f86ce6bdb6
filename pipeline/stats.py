"""`Pipeline.stats`: the batches' ledgers, added up."""

from collections import Counter
from dataclasses import dataclass

from headrace.pipeline.ledger import STAGES, Ledger

_TOLERATED_WAIT = 0.05  # of the caller's time
_ADVICE = {
    "sources": "your external sources, which run on your thread",
    "read": "reading, so look at the disk or the reader",
    "plan": "planning, which larger batches spread over more samples",
    "decode": "decoding, which more threads, smaller pictures or `headrace index` speed up",
    "upload": "staging data for the GPU",
    "kernels": "kernels; `explain()` shows which are not fused",
    "functions": "your Python functions",
}


@dataclass(frozen=True, repr=False)
class Stats:
    """Times are the host's, in seconds, summed over threads. They leave out the first batch, which compiles."""

    batches: int
    samples: int
    working: dict[str, float]  # by stage
    waiting: dict[str, float]  # by stage: queued for a thread, or held up by another stage
    in_loader: float  # what your thread spent getting batches
    elsewhere: float  # what it spent between them
    decoded: dict[str, float]  # the share of pictures that each path decoded
    memory: dict[str, int]  # bytes, now
    skipped: int  # how often a bad record was replaced or left out
    bad_records: tuple[str, ...]  # where to find them, each once

    @property
    def bottleneck(self) -> str | None:
        """The "loader" or the "model", or None before the second batch."""
        if not self.in_loader:
            return None
        return "loader" if self.in_loader > _TOLERATED_WAIT * (self.in_loader + self.elsewhere) else "model"

    @property
    def verdict(self) -> str:
        if not self.bottleneck:
            return "No verdict yet: run a few batches first."
        waited = f"you waited for batches {self.in_loader / (self.in_loader + self.elsewhere):.0%} of the time"
        if self.bottleneck == "model":
            return f"The model is the bottleneck: {waited}."
        busiest = max(self.working, key=self.working.__getitem__)
        return f"The loader is the bottleneck: {waited}. It spends most on {_ADVICE[busiest]}."

    def __repr__(self) -> str:
        lines = [self.verdict, f"{self.batches:,} batches, {self.samples:,} samples"]
        if self.bottleneck:
            lines.append(f"{'seconds':10} {'working':>9} {'waiting':>9}")
            lines += [f"{stage:10} {own:9.3f} {self.waiting[stage]:9.3f}" for stage, own in self.working.items()]
            lines.append(f"{'your code':10} {self.elsewhere:9.3f} {self.in_loader:9.3f}")
        if self.decoded:
            lines.append("Decoded by: " + ", ".join(f"{path} {share:.0%}" for path, share in self.decoded.items()))
        if self.skipped:
            lines.append(f"Bad records: {len(self.bad_records):,}, skipped {self.skipped:,} times")
        lines.append("Memory: " + ", ".join(f"{name} {size / 1e6:,.1f} MB" for name, size in self.memory.items()))
        return "\n".join(lines)


class Totals:
    def __init__(self) -> None:
        self._batches = self._samples = 0
        self._working, self._waiting = dict[str, float](), dict[str, float]()
        self._decoded = Counter[str]()
        self._in_loader = self._elsewhere = 0.0
        self._bad = Counter[str]()

    def add(self, ledger: Ledger, samples: int, before: float | None, asked: float, given: float) -> None:
        """Count a batch that was `asked` for and `given` at these times, as another was given `before`."""
        self._batches, self._samples = self._batches + 1, self._samples + samples
        for path, count in ledger.decoded:
            self._decoded[path] += count
        for error in ledger.bad:
            self._bad[" and ".join(error.records)] += 1
        if before is None:
            return
        self._in_loader, self._elsewhere = self._in_loader + given - asked, self._elsewhere + asked - before
        for totals, entries in ((self._working, ledger.worked), (self._waiting, ledger.waited)):
            for stage, seconds in entries:
                totals[stage] = totals.get(stage, 0.0) + seconds

    def stats(self, memory: dict[str, int]) -> Stats:
        working = {stage: self._working[stage] for stage in STAGES if stage in self._working}
        waiting = {stage: self._waiting.get(stage, 0.0) for stage in working}
        decoded = {path: count / self._decoded.total() for path, count in self._decoded.most_common() if count}
        times = working, waiting, self._in_loader, self._elsewhere
        return Stats(self._batches, self._samples, *times, decoded, memory, self._bad.total(), tuple(self._bad))
