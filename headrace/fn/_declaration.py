"""Turns a typed function into an operator: its signature is the one statement of what the operator takes."""

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, ParamSpec, TypedDict

from headrace import types
from headrace.errors import ArgumentError
from headrace.fn import _old_names
from headrace.pipeline.arguments import checked, dismiss
from headrace.pipeline.graph import DataNode, Operator, as_node
from headrace.pipeline.pipeline import Pipeline, preserve

P = ParamSpec("P")
Planner = Callable[..., Any]


class Common(TypedDict, total=False):
    """`device` defaults to that of the first input. `name` appears in errors, and is how iterators find a reader."""

    device: str
    name: str


class Random(Common, total=False):
    """Operators with equal `seed`s draw the same numbers. By default each gets its own, from the pipeline's."""

    seed: int


@dataclass(frozen=True)
class Definition:
    """What an operator's function returns, when a planner alone is not enough."""

    plan: Planner
    outputs: int | Sequence[str] | None = None  # None gives a node, a number a list of them, and names a dict
    source: Any = None
    extra_inputs: Sequence[DataNode] = ()  # for `plan`, after the user's own
    preserved: bool = False  # whether it runs even if no output needs it


def operator(
    devices: Sequence[str] = ("cpu", "gpu"), label: str | None = None
) -> Callable[[Callable[P, Planner | Definition]], Callable[P, Any]]:
    """Declare an operator. Positional-only parameters are inputs; the rest are arguments, checked by annotation.

    The function runs once, when the user calls it. It returns `plan(call, *inputs)`, which runs for each batch.
    """

    def declare(function: Callable[P, Planner | Definition]) -> Callable[P, Any]:
        families = [part for part in str(function.__module__).split(".")[2:] if not part.startswith("_")]
        kind = label or ".".join([*families, function.__name__])
        parameters = inspect.signature(function).parameters.values()
        inputs = [given for given in parameters if given.kind is given.POSITIONAL_ONLY]
        variadic = any(given.kind is given.VAR_POSITIONAL for given in parameters)
        leading = [given.name for given in parameters if given.kind is given.POSITIONAL_OR_KEYWORD]
        annotations, defaults = _arguments_of(parameters)
        required = [name for name, default in defaults.items() if default is inspect.Parameter.empty]

        @functools.wraps(function)
        def call(*positional: Any, _input_set: object = None, **named: Any) -> Any:
            node = Operator(kind, function, input_set=_input_set)
            count = len(positional) if variadic else len(inputs)
            if lengths := {len(given) for given in positional[:count] if _is_input_set(given)}:
                if len(lengths) > 1:
                    raise node.error(ArgumentError, f"its lists of inputs differ in length: {sorted(lengths)}")
                columns = (given if _is_input_set(given) else [given] * min(lengths) for given in positional)
                return _by_output([call(*row, _input_set=node, **named) for row in zip(*columns)])
            try:
                least, most = sum(given.default is given.empty for given in inputs), count + len(leading)
                if not least <= len(positional) <= most:
                    raise ArgumentError(f"it takes {least} to {most} positional arguments, not {len(positional)}")
                named |= dict(zip(leading, positional[count:]))
                given = _checked_arguments(named, annotations)
                if absent := [name for name in required if name not in given]:
                    raise ArgumentError(f"the argument {absent[0]!r} is required")
                node.arguments = {name: value for name, value in defaults.items() if value is not None} | given
                nodes = [as_node(source) for source in positional[:count] if source is not None]
                node.device = _device(given.get("device"), devices, nodes)
                node.inputs = tuple(_placed(nodes, node.device))
                definition = function(*node.inputs, **given)  # type: ignore[arg-type]
            except (ArgumentError, TypeError) as error:
                raise node.error(ArgumentError, error) from error.__cause__
            definition = definition if isinstance(definition, Definition) else Definition(definition)
            # A copy gets a new serial number, which must follow those of any constants and uploads made above.
            node = replace(node, plan=definition.plan, source=definition.source)
            node.inputs += tuple(definition.extra_inputs)
            if (definition.preserved or named.get("preserve")) and (pipeline := Pipeline.current()) is not None:
                preserve(pipeline, node)
            if definition.outputs is None:
                return DataNode(node)
            if isinstance(definition.outputs, int):
                return [DataNode(node, index) for index in range(definition.outputs)]
            return {name: DataNode(node, index) for index, name in enumerate(definition.outputs)}

        def check(positional: Sequence[Any], named: dict[str, Any], earlier: Collection[str] = ()) -> dict[str, Any]:
            """For the operator's class: some of its arguments, by their present names."""
            try:
                order = leading or required + [name for name in ("num_outputs",) if name in annotations]
                if len(positional) > len(order):
                    raise ArgumentError("inputs go in the call, and arguments need their names")
                given = _checked_arguments(named | dict(zip(order, positional)), annotations)
                if twice := given.keys() & earlier:
                    raise ArgumentError(f"the argument {min(twice)!r} was given already, when the object was made")
            except (ArgumentError, TypeError) as error:
                raise Operator(kind, function).error(ArgumentError, error) from None
            return given | {name: value for name, value in named.items() if name == "preserve"}

        call.check, call.kind, call.annotations = check, kind, annotations  # type: ignore[attr-defined]
        return call

    return declare


def _is_input_set(given: Any) -> bool:
    """A list of nodes in an input's place applies the operator to each."""
    return isinstance(given, list) and any(isinstance(item, DataNode) for item in given)


def _by_output(results: list[Any]) -> Any:
    if len(results) == 1:
        return results[0]
    return list(map(list, zip(*results))) if isinstance(results[0], list) else results


def declared(
    original: Any,
    define: Callable[..., Planner | Definition],
    inputs: Sequence[str],
    arguments: dict[str, tuple[Any, Any]],
    devices: Sequence[str] = ("cpu", "gpu"),
) -> Any:
    """An `operator` with the name and documentation of a user's own. Each argument has an annotation and a default."""
    make = inspect.Parameter
    arguments = arguments | {name: (annotation, None) for name, annotation in Common.__annotations__.items()}
    parameters = [make(name, make.POSITIONAL_ONLY, annotation=DataNode) for name in inputs]
    parameters += [
        make(name, make.KEYWORD_ONLY, default=default, annotation=annotation)
        for name, (annotation, default) in arguments.items()
    ]
    functools.update_wrapper(define, original, updated=())
    define.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return operator(devices, original.__name__)(define)


def _arguments_of(parameters: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The annotation and the default of each argument, with `**group: Unpack[Group]` opened up."""
    annotations: dict[str, Any] = {}
    defaults = {}
    for parameter in parameters:
        if parameter.kind is parameter.VAR_KEYWORD:
            annotations |= typing.get_type_hints(typing.get_args(parameter.annotation)[0])
        elif parameter.kind not in (parameter.POSITIONAL_ONLY, parameter.VAR_POSITIONAL):
            annotations[parameter.name], defaults[parameter.name] = parameter.annotation, parameter.default
    return annotations, defaults | ({"seed": -1} if "seed" in annotations else {})


def _checked_arguments(named: dict[str, Any], annotations: dict[str, Any]) -> dict[str, Any]:
    given = {}
    for spelling, value in named.items():
        name = spelling if spelling in annotations else _old_names.ARGUMENTS.get(spelling, spelling)
        if name is None:
            continue
        if name not in annotations:
            dismiss(name, value, annotations)
        elif value is not None and value is not types.NO_TYPE:
            if name in given:
                raise ArgumentError(f"{name} is given twice, once by its old name")
            given[name] = checked(name, value, annotations[name])
    return given


def _device(asked: str | None, devices: Sequence[str], inputs: list[DataNode]) -> str:
    device = asked or (inputs[0].device if inputs and "gpu" in devices else "cpu")
    if device not in devices:
        raise ArgumentError(f"device={device!r} is not one of {', '.join(map(repr, devices))}")
    if device != "gpu" and inputs and inputs[0].device == "gpu":
        raise ArgumentError(f"with device={device!r} the input must be on the CPU; call .cpu() on it")
    return device


def _placed(inputs: list[DataNode], device: str) -> list[DataNode]:
    return [inputs[0].gpu(), *inputs[1:]] if inputs and device == "gpu" else inputs


def operators_in(members: dict[str, Any]) -> list[str]:
    """The names of a module's operators, and of the families of them that it holds."""

    def is_family(member: Any) -> bool:
        return inspect.ismodule(member) and member.__name__.startswith(f"{members['__name__']}.")

    public = {name: member for name, member in members.items() if not name.startswith("_")}
    return sorted(name for name, member in public.items() if is_family(member) or hasattr(member, "kind"))


def missing_operators(module: str, present: Sequence[str]) -> Callable[[str], NoReturn]:
    """A module's `__getattr__`, which says what headrace has when asked for what it lacks."""

    def refuse(name: str) -> NoReturn:
        raise AttributeError(f"the operator {module}.{name} is not implemented; {module} has {', '.join(present)}")

    return refuse
