"""The work of the planner's thread: read, plan and start one batch."""

from dataclasses import replace
from time import perf_counter
from typing import Any

from headrace.pipeline.evaluation import plan_batch
from headrace.pipeline.executor import Executor, Running
from headrace.pipeline.graph import Graph
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Plan
from headrace.pipeline.sources import Selection
from headrace.pipeline.threads import Task, Threads


class Planner:
    """A plan that follows from the external sources' shapes and types alone is used again while those stay the same.

    That is the usual case in inference on frames of one size, where planning can cost more than the kernels.
    """

    def __init__(self, graph: Graph, executor: Executor, fuse: bool) -> None:
        self._graph, self._executor, self._fuse = graph, executor, fuse
        self._kept: tuple[Any, Plan] | None = None
        self._thread = Threads(1, "headrace-planner", executor.prepare_thread)

    def submit(self, selection: Selection, ledger: Ledger) -> Task[Running]:
        return self._thread.submit(self._start, selection, ledger, perf_counter())

    def close(self) -> None:
        self._thread.close()

    def _start(self, selection: Selection, ledger: Ledger, queued: float) -> Running:
        ledger.queued("plan", queued)
        with ledger.working("plan"):
            return self._executor.start(self._plan(selection, ledger), ledger)

    def _plan(self, selection: Selection, ledger: Ledger) -> Plan:
        if selection.records:
            return plan_batch(self._graph, selection, self._executor, self._fuse, ledger)
        batches = [batch for outputs in selection.fed.values() for batch in outputs]
        kinds = [(one.shapes.tobytes(), one.dtype, one.layout, one.on_gpu, one.exclusive) for one in batches]
        form = len(selection.keys), kinds
        if self._kept and self._kept[0] == form:
            return self._kept[1].on(batches)
        if batches:  # Planning marks a value, and these may be planned again, so it gets copies.
            origins = iter(range(len(batches)))
            fed = {key: [one.changed(origin=next(origins)) for one in own] for key, own in selection.fed.items()}
            selection = replace(selection, fed=fed)
        plan = plan_batch(self._graph, selection, self._executor, self._fuse, ledger)
        varies = any(operator.varies for operator in self._graph.operators)
        self._kept = None if varies or any(buffer.origin is None for buffer in plan.given) else (form, plan.on(None))
        return plan
