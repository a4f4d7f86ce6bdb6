"""The work of the planner's thread: read, plan and start one batch."""

from typing import Any

from headrace.pipeline.evaluation import plan_batch
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Plan
from headrace.pipeline.sources import Cursor, Reader, Selection
from headrace.pipeline.values import Batch


class Planner:
    """A plan that follows from the external sources' shapes and types alone is used again while those stay the same.

    That is the usual case in inference on frames of one size, where planning can cost more than the kernels.
    """

    def __init__(self, graph: Graph, readers: dict[Operator, Reader], executor: Executor, fuse: bool) -> None:
        self._graph, self._readers, self._executor, self._fuse = graph, readers, executor, fuse
        self._kept: tuple[Any, Plan] | None = None

    def start(
        self, cursor: Cursor, size: int, fed: dict[Operator, list[Batch]], ledger: Ledger, queued: float
    ) -> Running:
        ledger.queued("plan", queued)
        with ledger.working("plan"):
            return self._executor.start(self._plan(cursor, size, fed, ledger), ledger)

    def _plan(self, cursor: Cursor, size: int, fed: dict[Operator, list[Batch]], ledger: Ledger) -> Plan:
        batches = [batch for outputs in fed.values() for batch in outputs]
        form = size, [(one.shapes.tobytes(), one.dtype, one.layout, one.on_gpu, one.exclusive) for one in batches]
        if self._kept and self._kept[0] == form:
            return self._kept[1].on(batches)
        for place, batch in enumerate(batches):
            batch.origin = place
        selection = Selection.at(cursor, size, self._readers, fed)
        plan = plan_batch(self._graph, selection, self._executor, self._fuse, ledger)
        varies = self._readers or any(operator.varies for operator in self._graph.operators)
        self._kept = None if varies or any(buffer.origin is None for buffer in plan.given) else (form, plan.on(None))
        return plan
