"""The samples that operators work on: all of a batch, or those that take one branch."""

from collections.abc import Sequence

import numpy as np

from headrace.pipeline.graph import Branch, DataNode, Fork, Operator
from headrace.pipeline.primitives import upload
from headrace.pipeline.sources import Selection
from headrace.pipeline.values import Batch, Part, Ranks, Uploaded, Value
from headrace.readers.samples import bounds_of
from headrace.types import Array


class Scope:
    """In a `rehearsal`, no sample takes the branch. One stands in, so that fused kernels keep their form."""

    def __init__(self, selection: Selection, branch: Branch | None = None, parent: "Scope | None" = None) -> None:
        self.selection, self.branch, self.parent = selection, branch, parent
        self.values: dict[Operator, Sequence[Value]] = {}
        self.choices: dict[Fork, Array] = {}  # the arm of each of its samples
        self.wholes: dict[Value, Value] = {}  # the parent's values, by their parts here
        self.ranks: Ranks = None
        self.samples: Array  # among the parent's
        self.places: Array | None = None  # and in the whole batch
        self.rehearsal = False
        self._parts: dict[Value, Value] = {}

    def inner(self, branch: Branch) -> "Scope | None":
        """The scope of one arm, unless there is nothing to plan in it."""
        taken = self.choices[branch.fork] == branch.arm
        if is_empty := not np.count_nonzero(taken):
            if not branch.fork.is_if:
                return None
            taken[0] = True
        scope = Scope(self.selection.subset(samples := np.flatnonzero(taken)), branch, self)
        scope.samples, scope.rehearsal, counts = samples, self.rehearsal or is_empty, bounds_of(taken)
        scope.ranks = counts if self.ranks is None else counts[self.ranks]
        scope.places = samples if self.places is None else self.places[samples]
        return scope

    def value(self, node: DataNode) -> Value:
        if not self.parent or node.operator.branch == self.branch:
            return self.values[node.operator][node.index]
        if (whole := self.parent.value(node)) not in self._parts:
            self._parts[whole] = part = self._part(whole, self.parent.ranks)
            part.maker, self.wholes[part] = whole.maker, whole
        return self._parts[whole]

    def _part(self, whole: Value, ranks: Ranks) -> Value:
        whole = whole.result or whole
        if isinstance(whole, Batch):
            return whole.subset(self.samples).changed(exclusive=False)
        if isinstance(whole, Uploaded) and isinstance(whole.source, Batch):
            return upload(self._part(whole.source, ranks))
        return Part(whole.shapes[self.samples], whole.dtype, whole.layout, whole.on_gpu, whole, self.samples, ranks)
