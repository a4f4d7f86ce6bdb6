"""Makes a plan: finds what is needed of each value, from the results backwards, then gives each its step and memory."""

import heapq
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from headrace.kernels import routines, table
from headrace.kernels.program import Program
from headrace.pipeline.buffers import Buffer, Placement
from headrace.pipeline.fusion import Fusion, Load
from headrace.pipeline.ledger import Note
from headrace.pipeline.plan import Compute, Decode, Plan, Step, Upload
from headrace.pipeline.planes import Planes
from headrace.pipeline.primitives import in_order
from headrace.pipeline.values import (
    CONSTANT,
    Batch,
    Decoded,
    Merged,
    Part,
    Ranks,
    Reshaped,
    Scattered,
    Staged,
    Swept,
    Uploaded,
    Value,
)
from headrace.pipeline.window import Window, dense_strides
from headrace.readers.decoding import Regions
from headrace.readers.samples import bounds_of
from headrace.types import Array

_NOWHERE = 2**62


def _by_sample(bounds: Array, ranks: Ranks) -> Array:
    """Bounds for a branch's samples, as bounds for those of the whole batch."""
    return bounds if ranks is None else bounds[ranks]


def plan_for(roots: Sequence[Value], ranks: Ranks) -> Plan:
    made = _Planning(roots, ranks)
    return Plan(made.steps, made.results(), made.notes, made.unused, made.shares)


class _Planning:
    def __init__(self, roots: Sequence[Value], ranks: Ranks) -> None:
        self.steps: list[Step] = []
        self.notes: list[Note] = []
        self.unused: list[Program] = []
        self._boxes: dict[Value, tuple[Array, Array]] = {}
        self.shares: dict[Buffer, Array] = {}
        self._ranks: dict[Value, Ranks] = {}
        self._fusions: dict[Value, list[tuple[Any, Fusion]]] = {}  # each with the samples that it makes
        self._sources: dict[Value, Value] = {}
        self._partly: set[Value] = set()
        self._placements: dict[Value, Placement] = {}
        self._waiting: list[tuple[int, Value]] = []
        self._roots = [self._dense(root) for root in roots]
        for root in self._roots:
            self._need_whole(root, ranks)
        order = []
        while self._waiting:  # Readers come before what they read, so a value's box is complete when its turn comes.
            order.append(heapq.heappop(self._waiting)[1])
            self._push_back(order[-1])
        self._kept = {*self._roots, *self._sources.values()}
        self._kept |= {value.source for value in self._kept if isinstance(value, Reshaped)}
        for value in reversed(order):
            self._placements[value] = self._place(value)

    def results(self) -> list[tuple[Batch, Buffer]]:
        """With no data yet."""
        results = []
        for root in self._roots:
            buffer, offsets = self._placements[root].buffer, self._placements[root].offsets
            is_own = not isinstance(root, Batch) or root.exclusive
            results.append(
                (Batch(root.shapes, root.dtype, root.layout, root.on_gpu, None, offsets, exclusive=is_own), buffer)
            )
        return results

    @staticmethod
    def _dense(value: Value) -> Value:
        return in_order(value, "it is an output, or goes to the GPU or to Python")

    def _need_whole(self, value: Value, ranks: Ranks) -> None:
        self._need(value, np.zeros(value.shapes.shape, np.int64), value.shapes - 1, ranks)

    def _need(self, value: Value, low: Array, high: Array, ranks: Ranks) -> None:
        if value in self._boxes:
            low, high = np.minimum(low, self._boxes[value][0]), np.maximum(high, self._boxes[value][1])
        else:
            # An earlier phase's result may be younger than its readers, but like any batch it has no sources.
            heapq.heappush(self._waiting, (value.serial if isinstance(value, Batch) else -value.serial, value))
        self._boxes[value], self._ranks[value] = (low, high), ranks

    def _need_some(self, value: Value, samples: Array, low: Array, high: Array, ranks: Ranks) -> None:
        box = np.full(value.shapes.shape, _NOWHERE), np.full(value.shapes.shape, -1)
        box[0][samples], box[1][samples] = low, high
        self._partly.add(value)
        self._need(value, *box, ranks)

    def _push_back(self, value: Value) -> None:
        """From the box that is needed of a value, find what is needed of its sources."""
        (low, high), ranks = self._boxes[value], self._ranks[value]
        if value in self._partly:  # Of a sample that no branch reads, one pixel is made.
            low[low == _NOWHERE] = 0
            np.maximum(high, np.minimum(value.shapes - 1, 0), out=high)
        if isinstance(value, Uploaded):
            source = self._dense(value.source)
            if isinstance(source, Batch) and (source.origin != CONSTANT or value in self._roots):
                source = source.packed()
            self._sources[value] = source
            self._need(source, low, high, ranks)
        elif isinstance(value, Reshaped | Swept):
            low[:], high[:] = 0, value.shapes - 1
            self._need_whole(value.source.result or value.source, ranks)
        elif isinstance(value, Part):
            source = value.source.result or value.source
            self._need_some(source, value.samples, low, high, value.ranks)
        elif isinstance(value, Scattered):
            self._need(value.source.result or value.source, low[value.own], high[value.own], value.ranks)
        elif isinstance(value, Merged):
            for number, arm in value.arms.items():
                own = value.which == number
                self._fuse(value, arm, own, _by_sample(bounds_of(own), ranks))
        elif not isinstance(value, Batch | Decoded):
            if isinstance(value, Staged) and value.mixes:  # It makes all the channels of a pixel at once.
                axis = value.layout.index("C")
                low[:, axis], high[:, axis] = 0, value.shapes[:, axis] - 1
            self._fuse(value, value, slice(None), ranks)

    def _fuse(self, value: Value, root: Value, samples: Any, ranks: Ranks) -> None:
        """Give `root`, which is some `samples` of `value`, a kernel."""
        low, high = (corner[samples] for corner in self._boxes[value])
        fusion = Fusion(root, Window.box(high - low + 1, low))
        self._fusions.setdefault(value, []).append((samples, fusion))
        self._ranks[root] = ranks
        for load in fusion.loads:
            low, high = load.window.reach(load.source.shapes)
            if (live := load.window.live) is None:
                self._need(load.source, low, high, ranks)
            else:
                self._need_some(load.source, live, low[live], high[live], ranks)

    def _buffer(self, value: Value, sizes: Array, kept: bool) -> Buffer:
        buffer = Buffer(value.dtype, value.on_gpu, bounds_of(sizes), kept)
        if (ranks := self._ranks[value]) is not None:
            self.shares[buffer] = buffer.bounds[ranks]
        return buffer

    def _place(self, value: Value) -> Placement:
        low, high = self._boxes[value]
        if isinstance(value, Batch):
            bounds = np.array([len(value.data)])
            buffer = Buffer(value.dtype, value.on_gpu, bounds, True, value.data, value.ready, value.origin)
            return Placement(
                buffer, value.offsets, dense_strides(value.shapes), np.zeros(low.shape, np.int64), value.shapes - 1
            )
        if isinstance(value, Uploaded):
            host = self._placements[self._sources[value]]
            buffer = Buffer(value.dtype, True, host.buffer.bounds, kept=value in self._roots)
            self._add(Upload([host.buffer], buffer), "upload", value, [self._sources[value]])
            return replace(host, buffer=buffer)
        if isinstance(value, Reshaped):
            whole = self._placements[value.source]
            return Placement(whole.buffer, whole.offsets, dense_strides(value.shapes), low, high)
        if isinstance(value, Part | Scattered):
            whole = self._placements[value.source.result or value.source]
            rows = value.samples if isinstance(value, Part) else value.rows
            return Placement(whole.buffer, whole.offsets[rows], whole.strides[rows], whole.low[rows], whole.high[rows])
        if isinstance(value, Swept):
            return self._sweep(value, low, high)
        if isinstance(value, Decoded):
            low[:, 2], high[:, 2] = 0, value.shapes[:, 2] - 1
            regions = Regions(value.pictures, low[:, :2], high[:, :2], value.visits, value.route)
            buffer = self._buffer(value, regions.sizes, kept=False)
            self._add(Decode(value, regions, buffer, self._ranks[value]), "decode", value, [value])
            return Placement(buffer, buffer.bounds[:-1] + regions.firsts, regions.strides, low, high)
        return self._compute(value, low, high)

    def _sweep(self, value: Swept, low: Array, high: Array) -> Placement:
        source = self._placements[value.source.result or value.source]
        buffer = self._buffer(value, value.shapes.prod(axis=1), value in self._kept)
        rows = value.rows.copy()
        bounds = np.arange(len(rows) + 1) if value.bounds is None else value.bounds
        counts, bounds = bounds[1:] - bounds[:-1], _by_sample(bounds, self._ranks[value])
        rows[:, table.OUT] += buffer.bounds[:-1].repeat(counts)
        rows[:, routines.SOURCE] += source.offsets.repeat(counts)
        self._add(Compute(value.routine, rows, bounds, [source.buffer], buffer), "kernel", value, [value])
        return Placement(buffer, buffer.bounds[:-1], dense_strides(value.shapes), low, high)

    def _compute(self, value: Value, low: Array, high: Array) -> Placement:
        shapes = high - low + 1
        buffer = self._buffer(value, shapes.prod(axis=1), value in self._kept)
        placement = Placement(buffer, buffer.bounds[:-1], dense_strides(shapes), low, high)
        for samples, fusion in self._fusions[value]:
            planes = Planes(fusion, self._placements, placement.offsets[samples])
            sources = [self._placements[load.source].buffer for load in fusion.loads]
            if fusion.root is value and self._decoder_can_write(fusion, placement):
                sources[0].kept = buffer.kept
                self.unused.append(planes.program)
                return replace(placement, buffer=sources[0])
            stops = tuple((load.source.maker, load.reason) for load in fusion.loads if load.reason)
            bounds = _by_sample(planes.bounds, self._ranks[fusion.root])
            self._add(
                Compute(planes.program, planes.rows, bounds, sources, buffer), "kernel", value, fusion.fused, stops
            )
        return placement

    def _add(self, step: Step, kind: str, value: Value, members: list[Value], stops: Any = ()) -> None:
        self.steps.append(step)
        operators = [member.maker for member in members]
        self.notes.append(Note(kind, operators, value.on_gpu, value.dtype, value.shapes, *self._boxes[value], stops))

    def _decoder_can_write(self, fusion: Fusion, wanted: Placement) -> bool:
        """Whether the kernel would only copy a decoder's buffer, byte for byte."""
        load = fusion.operations[-1]
        if not (isinstance(load, Load) and isinstance(load.source, Decoded)) or load.sampler or -1 in load.window.axes:
            return False
        window, decoded = load.window, self._placements[load.source]
        return bool(
            not decoded.buffer.kept
            and (window.start == decoded.low[:, window.axes]).all()
            and (window.shapes == (decoded.high - decoded.low + 1)[:, window.axes]).all()
            and (decoded.strides[:, window.axes] * window.step == wanted.strides).all()
            and (decoded.buffer.bounds == wanted.buffer.bounds).all()
            and (decoded.offsets == wanted.offsets).all()
        )
