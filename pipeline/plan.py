"""One phase of one batch: the steps that compute some values, and no more of anything than those need."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

from headrace.errors import SampleError
from headrace.kernels import jpeg_loops, routines
from headrace.kernels.program import Program
from headrace.pipeline.buffers import Buffer
from headrace.pipeline.ledger import Ledger, Note
from headrace.pipeline.values import (
    CONSTANT,
    Batch,
    Decoded,
    Ranks,
)
from headrace.readers.decoding import Regions, Surface
from headrace.types import Array


@dataclass(frozen=True, eq=False)
class Decode:
    value: Decoded
    regions: Regions
    out: Buffer
    ranks: Ranks

    def run(self, ledger: Ledger, samples: Array, surface: Surface, origin: int = 0) -> None:
        """Decode some samples. `surface` starts at element `origin` of the buffer."""
        try:
            with ledger.working("decode"):
                counts = self.regions.decode(samples, surface, self.out.bounds - origin, jpeg_loops.loops)
                ledger.decoded.extend(counts.items())
        except SampleError as error:
            raise self.value.blame(error) from error.__cause__


@dataclass(frozen=True, eq=False)
class Compute:
    """One kernel. Sample `i` of the whole batch has the rows from `bounds[i]` to `bounds[i + 1]`."""

    program: Program | routines.Routine
    rows: Array
    bounds: Array
    sources: list[Buffer]
    out: Buffer


@dataclass(frozen=True, eq=False)
class Upload:
    sources: list[Buffer]  # one
    out: Buffer


Step = Decode | Compute | Upload


@dataclass(frozen=True, eq=False)
class Plan:
    """`steps` are in an order that can run. Afterwards, each of the `results` has the data of its buffer."""

    steps: list[Step]
    results: list[tuple[Batch, Buffer]]
    notes: list[Note]
    unused: list[Program]  # kernels that this batch does without, but a later one may need
    shares: dict[Buffer, Array]  # the bounds by sample of the whole batch, of the buffers that branches have

    @property
    def given(self) -> set[Buffer]:
        """The buffers that no step writes."""
        read = [source for step in self.steps if not isinstance(step, Decode) for source in step.sources]
        return {*read, *(buffer for _, buffer in self.results)} - {step.out for step in self.steps}

    @property
    def size(self) -> int:
        """The bytes that its steps write, and those of results that are only copied."""
        copied = (batch for batch, buffer in self.results if buffer.data is not None)
        return sum(step.out.size for step in self.steps) + sum(
            int(batch.shapes.prod(axis=1).sum()) * batch.dtype.storage.itemsize for batch in copied
        )

    def on(self, fed: Sequence[Batch] | None) -> "Plan":
        """The same steps on new buffers, for other external batches of the same shapes, or to keep, for none."""

        @cache
        def fresh(buffer: Buffer) -> Buffer:
            if buffer.origin is None or buffer.origin == CONSTANT:
                return buffer if buffer.origin else Buffer(buffer.dtype, buffer.on_gpu, buffer.bounds, buffer.kept)
            data, ready = (fed[buffer.origin].data, fed[buffer.origin].ready) if fed else (None, None)
            return replace(buffer, data=data, ready=ready)

        steps: list[Step] = []
        for step in self.steps:
            assert not isinstance(step, Decode)
            steps.append(replace(step, sources=list(map(fresh, step.sources)), out=fresh(step.out)))
        return Plan(steps, [(batch, fresh(buffer)) for batch, buffer in self.results], self.notes, self.unused, {})
