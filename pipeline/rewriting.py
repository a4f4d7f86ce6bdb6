"""Rewrites a function so that `if`, `and`, `or` and `not` call `conditionals`, which Python would not let a node do.

With plain values, the new function does just what the old one did, on the same line numbers.
"""

import ast
import copy
import itertools
import linecache
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

RUNTIME = "_headrace_"  # the free variable that holds `conditionals`

_SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef
_RESULT = "_headrace_result_"
_MOST_COPIES = 64  # of the code after an `if` that may return


def _walk(nodes: Sequence[ast.AST], but: Any = ()) -> Iterator[ast.AST]:
    """The nodes of one function. It does not enter those of other functions, nor the kinds in `but`."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES) and not isinstance(node, but):
            yield from _walk(list(ast.iter_child_nodes(node)), but)


def _has(nodes: Sequence[ast.AST], kinds: Any, but: Any = ()) -> bool:
    return any(isinstance(node, kinds) for node in _walk(nodes, but))


def _parsed(text: str, at: ast.AST) -> list[Any]:
    statements = ast.parse(text).body
    for node in (node for statement in statements for node in ast.walk(statement)):
        ast.copy_location(node, at)
    return statements


def _call(name: str, at: ast.expr, *arguments: ast.expr) -> ast.expr:
    call = _parsed(f"{RUNTIME}.{name}()", at)[0].value
    call.args = list(arguments)
    return call


def _later(value: ast.expr) -> ast.expr:
    function = _parsed("lambda: 0", value)[0].value
    function.body = value
    return function


def _can_wait(node: ast.expr) -> bool:
    """Whether an expression means the same inside a lambda."""
    is_bound = any(isinstance(part, ast.Name) and part.id in ("super", "locals") for part in _walk([node]))
    return not is_bound and not _has([node], ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await)


def _assigned(node: ast.If) -> tuple[list[str], list[tuple[str, int]]]:
    """What the arms assign to: variables, and attributes and items that name the same place throughout.

    For each of the others, it gives what holds it, and how many indices and attributes lie between.
    """
    parts = list(_walk([*node.body, *node.orelse], ast.comprehension))
    stores: list[Any] = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    names = {store.id for store in stores if isinstance(store, ast.Name)}
    simple = ast.Name | ast.Attribute | ast.Subscript | ast.Constant | ast.UnaryOp | ast.unaryop | ast.expr_context

    def is_steady(store: ast.AST) -> bool:
        return all(isinstance(part, simple) and getattr(part, "id", 0) not in names for part in ast.walk(store))

    def holder(part: Any, depth: int = 0) -> tuple[str, int]:
        if isinstance(part, ast.Attribute | ast.Subscript) and not is_steady(part):
            return holder(part.value, depth + 1)
        return ast.unparse(part) if isinstance(part, ast.Name) or is_steady(part) else "None", depth

    places = [store for store in stores if isinstance(store, ast.Attribute | ast.Subscript)]
    targets = sorted(names) + sorted({ast.unparse(place) for place in places if is_steady(place)})
    return targets, sorted({holder(place) for place in places if not is_steady(place)})


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self._numbers, self._copies = itertools.count(), itertools.count()

    def visit(self, node: Any) -> Any:
        return node if isinstance(node, _SCOPES) else super().visit(node)  # Those are rewritten if they are called.

    def with_one_return(self, block: list[ast.stmt]) -> list[ast.stmt]:
        """The block with each last `return` as an assignment. What follows an `if` that returns moves into it."""
        for place, statement in enumerate(block):
            if isinstance(statement, ast.Return):
                (assignment,) = _parsed(f"{_RESULT} = None", statement)
                assignment.value = statement.value or assignment.value
                return [*block[:place], assignment]
            if isinstance(statement, ast.If) and _has([statement], ast.Return) and next(self._copies) < _MOST_COPIES:
                arms = (arm + copy.deepcopy(block[place + 1 :]) for arm in (statement.body, statement.orelse))
                statement.body, statement.orelse = map(self.with_one_return, arms)
                return block[: place + 1]
        return block

    def visit_If(self, node: ast.If) -> Any:
        arms, (targets, holders) = [*node.body, *node.orelse], _assigned(node)
        leaves = _has(arms, ast.Break | ast.Continue, ast.For | ast.While)
        leaves |= _has(arms, ast.Return | ast.Yield | ast.YieldFrom | ast.Global | ast.Nonlocal)
        self.generic_visit(node)
        if leaves:
            return node
        name, getters = f"_headrace_if{next(self._numbers)}_", "".join(f", lambda: {target}" for target in targets)
        getters += f", holders=[{', '.join(f'(lambda: {holder}, {depth})' for holder, depth in holders)}]"
        update = [
            f"if {place} in {name}.values: {target} = {name}.values[{place}]" for place, target in enumerate(targets)
        ]
        steps = [f"if {name}.{step}(): pass" for step in ("first", "second", "join")]
        start, first, second, join = _parsed("\n".join([f"{name} = {RUNTIME}.If(0{getters})", *steps]), node)
        start.value.args[0], first.body = node.test, node.body
        second.body[:0] = _parsed("\n".join(update), node) + node.orelse
        join.body += _parsed("\n".join(update), node)
        return [start, first, second, join]

    def visit_IfExp(self, node: Any) -> Any:
        self.generic_visit(node)
        return _call("either", node, node.test, _later(node.body), _later(node.orelse)) if _can_wait(node) else node

    def visit_BoolOp(self, node: Any) -> Any:
        self.generic_visit(node)
        name = "every" if isinstance(node.op, ast.And) else "some"
        return _call(name, node, *map(_later, node.values)) if _can_wait(node) else node

    def visit_UnaryOp(self, node: Any) -> Any:
        self.generic_visit(node)
        return _call("negated", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_Call(self, node: Any) -> Any:
        self.generic_visit(node)
        node.func = _call("converted", node.func, node.func)
        return node

    def visit_AnnAssign(self, node: Any) -> Any:
        node.value = node.value and self.visit(node.value)
        return node


@lru_cache(maxsize=16)
def _functions(source: str) -> list[Any]:
    return [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef | ast.Lambda)]


def _definition(code: CodeType, source: str) -> Any:
    """Of the lambdas on a line, the innermost that holds all the code."""
    spots = [(line, column) for line, _, column, end in code.co_positions() if line and end]

    def matches(node: Any) -> bool:
        if isinstance(node, ast.FunctionDef):
            first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
            return (node.name, first_line) == (code.co_name, code.co_firstlineno)
        start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
        inside = [spot for spot in spots if spot != (node.lineno, node.col_offset)]
        is_here = (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno)
        return is_here and bool(inside) and all(start <= spot < end for spot in inside)

    return next(filter(matches, reversed(_functions(source))), None)


def _only_code(outer: CodeType) -> CodeType:
    return [constant for constant in outer.co_consts if isinstance(constant, CodeType)][-1]


@lru_cache(maxsize=1024)
def rewritten(code: CodeType, file: str) -> CodeType | None:
    """It has the same parameters and free variables, and `RUNTIME`. None if there is no source text."""
    try:
        node = copy.deepcopy(_definition(code, "".join(linecache.getlines(file))))
    except SyntaxError:
        return None
    if node is None:
        return None
    rewriter = _Rewriter()
    # The class brings the same private names and `super()` as the original's.
    path = code.co_qualname.split(".")
    owner = ["_", *(name for name, after in itertools.pairwise(path) if "<locals>" not in (name, after))][-1]
    free = ", ".join({RUNTIME, *code.co_freevars} - {"__class__"})
    hidden = "pass" if owner in code.co_freevars else f"global {owner}"
    (outer,) = _parsed(f"def _({free}):\n {hidden}\n class {owner}:\n  def _(): pass", node)
    function = outer.body[1].body[0]
    function.args, function.lineno = node.args, code.co_firstlineno
    function.args.defaults, function.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for parameter in ast.walk(node.args):
        parameter.annotation = None  # type: ignore[attr-defined]
    body: list[Any] = (
        node.body if isinstance(node, ast.FunctionDef) else [ast.copy_location(ast.Return(node.body), node)]
    )
    start, end = _parsed(f"{_RESULT} = None\nreturn {_RESULT}", node)
    function.body = [start, *rewriter.with_one_return(body), end]
    rewriter.generic_visit(function)
    module = compile(ast.Module([outer], []), file, "exec", dont_inherit=True)
    return _only_code(_only_code(_only_code(module))).replace(co_name=code.co_name, co_qualname=code.co_qualname)
