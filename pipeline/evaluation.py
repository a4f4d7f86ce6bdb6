"""Plans one batch, by running each operator's `plan` on shapes and small arrays.

Pixels are computed only when something asks for them: the outputs, or an operator that needs numbers from them. Each
such demand is a phase. The usual pipeline has one.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from headrace.errors import ArgumentError, FunctionError, HeadraceError, SampleError, require
from headrace.pipeline import primitives
from headrace.pipeline.call import Call, check_size
from headrace.pipeline.executor import Executor
from headrace.pipeline.graph import Branch, Fork, Graph, Operator
from headrace.pipeline.ledger import Ledger
from headrace.pipeline.plan import Plan
from headrace.pipeline.scopes import Scope
from headrace.pipeline.sources import Selection
from headrace.pipeline.values import Value, current_operator


def plan_batch(graph: Graph, selection: Selection, executor: Executor, fuse: bool, ledger: Ledger) -> Plan:
    """Run every phase but the last."""
    batch = _Evaluation(graph, executor, fuse, ledger, top := Scope(selection))
    for operator in graph.operators:
        if operator.joins:
            batch.scope_of(Branch(operator.joins, 0))
        if scope := batch.scope_of(operator.branch) if operator.branch else top:
            batch.attempt(operator, scope, _run)
    return executor.plan([top.value(node) for node in graph.outputs], last=True)


class _Evaluation:
    def __init__(self, graph: Graph, executor: Executor, fuse: bool, ledger: Ledger, top: Scope) -> None:
        self.seeds, self.executor, self.fuse, self.ledger = graph.seeds, executor, fuse, ledger
        self._scopes: dict[Branch | None, Scope | None] = {None: top}

    def scope_of(self, branch: Branch | None) -> Scope | None:
        """None if nothing is planned in the branch."""
        if branch is None or not (parent := self.scope_of(branch.fork.parent)):
            return None if branch else self._scopes[None]
        if branch not in self._scopes:
            if branch.fork not in parent.choices:
                self.attempt(branch.fork.selector.operator, parent, partial(_choose, branch.fork))
            self._scopes[branch] = parent.inner(branch) if branch.fork in parent.choices else None
        return self._scopes[branch]

    def attempt(self, operator: Operator, scope: Scope, work: Callable[[Call], None]) -> None:
        call = Call(operator, scope, self.scope_of, self.executor, self.ledger, self.seeds.get(operator, 0), self.fuse)
        current_operator.set(operator)
        try:
            work(call)
        except HeadraceError as error:
            if scope.rehearsal:  # The stand-in need not suit the branch.
                while scope.parent and scope.parent.rehearsal:
                    scope = scope.parent
                self._scopes[scope.branch] = None
            elif isinstance(error, SampleError):
                raise call.blame(error) from error.__cause__
            elif isinstance(error, ArgumentError | FunctionError):
                raise operator.error(type(error), error) from error.__cause__
            else:
                raise


def _run(call: Call) -> None:
    operator = call.operator
    result = operator.plan(call, *map(call.value, () if operator.joins else operator.inputs))
    outputs = [result] if isinstance(result, Value) else result
    for value in outputs:
        check_size(value.shapes)
        value.stored = value.stored if call.fuse else "the pipeline has fuse=False"
    call.scope.values[operator] = [primitives.upload(value) for value in outputs] if call.on_gpu else outputs


def _choose(fork: Fork, call: Call) -> None:
    selector = call.value(fork.selector)
    if (selector.shapes != 1).any():
        shape = tuple(selector.shapes[(selector.shapes != 1).any(axis=1)][0].tolist())
        raise ArgumentError(f"a condition must be one number for each sample, and this has the shape {shape}")
    batch = call.on_host(primitives.widened(selector))
    numbers = batch.data[batch.offsets]
    if not fork.is_if:
        require(np.isin(numbers, range(fork.arms)), lambda i: f"{numbers[i]} is not the number of one of the branches")
    call.scope.choices[fork] = (numbers != 0 if fork.is_if else numbers).astype(np.int64)
