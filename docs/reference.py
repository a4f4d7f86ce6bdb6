"""Writes `operators.md` from the operators' declarations: `python -m docs.reference`."""

import enum
import inspect
import sys
import typing
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Any

import headrace
from headrace.fn import _old_names
from headrace.fn._declaration import Common, Random
from headrace.ops import operator_class
from headrace.pipeline import DataNode

PAGE = Path(__file__).with_name("operators.md")
_HEAD = f"""# Operators

`python -m docs.reference` makes this page from the declarations. Each operator is a function in `fn` and a
[class in `ops`](usage.md#the-class-api). An argument marked "per sample" takes a constant or another operator's output.

{inspect.getdoc(Common)}
{inspect.getdoc(Random)}
"""


def operators(family: ModuleType = headrace.fn) -> Iterator[Any]:
    for name in family.__all__:
        member = getattr(family, name)
        yield from operators(member) if isinstance(member, ModuleType) else [member]


def _kind(annotation: Any) -> str:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        kinds = " or ".join(dict.fromkeys(_kind(option) for option in options if option not in (NoneType, DataNode)))
        return kinds + ", per sample" * (DataNode in options)
    if origin is typing.Literal:
        return ", ".join(f"`{option!r}`" for option in options)
    return f"list of {_kind(options[0])}" if origin is Sequence else annotation.__name__.replace("Any", "")


def _groups(group: Any) -> list[str]:
    """The documentation of a group of arguments, and of those that it extends, which Python 3.11 does not record."""
    modules = [module for name, module in sys.modules.items() if name.startswith("headrace.fn.")]
    known = {one for module in modules for one in vars(module).values() if typing.is_typeddict(one) and one.__doc__}
    own = list(group.__annotations__.items())
    parts = [one for one in known - {Common, Random} if all(item in own for item in one.__annotations__.items())]
    return [
        inspect.cleandoc(one.__doc__)
        for one in sorted(parts, key=lambda one: own.index([*one.__annotations__.items()][-1]))
    ]


def _section(function: Any) -> str:
    parameters = inspect.signature(function).parameters
    text, _, example = inspect.getdoc(function).partition(">>> ")
    groups = [typing.get_args(one.annotation)[0] for one in parameters.values() if one.kind is one.VAR_KEYWORD]
    inputs = [str(one.replace(annotation=one.empty)) for one in parameters.values() if one.kind <= one.VAR_POSITIONAL]
    family = function.kind.removesuffix(function.__name__)
    rows = []
    for name, annotation in function.annotations.items():
        default = parameters[name].default if name in parameters else None
        shown = default.name if isinstance(default, enum.Enum) else repr(default)
        shown = "required" if default is inspect.Parameter.empty else f"`{shown}`" * (default is not None)
        if annotation is Any and hasattr(function, "fn"):  # a pixel or coordinate operator
            annotation = type(default) | DataNode
        rows += [f"| `{name}` | {_kind(annotation)} | {shown} |"] * (name not in ("device", "name"))
    parts = [
        f"## {function.kind}",
        f"`fn.{function.kind}({', '.join(inputs)})`, `ops.{family}{operator_class(function, '').__name__}`",
        text.strip(),
        *(paragraph for group in groups for paragraph in _groups(group)),
        "\n".join(["| Argument | Type | Default |", "|---|---|---|", *rows]),
        f"```python\n{example}\n```",
    ]
    return "\n\n".join(parts)


def _call(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def page() -> str:
    functions = sorted(set(operators()), key=lambda function: function.kind)
    links = ", ".join(f"[{one.kind}](#{one.kind.replace('.', '')})" for one in functions)
    maths = [name for name, one in vars(headrace.math).items() if getattr(one, "__module__", "") == "headrace.math"]
    listed = ", ".join(f"`{name}`" for name in sorted(maths) if not name.startswith("_"))
    old = [f"| `ops.{name}` | `fn.{path}({_call(extra)})` |" for name, (path, extra) in _old_names.OPERATORS.items()]
    old += [f"| `{name}=` | {f'`{new}=`' if new else 'No effect'} |" for name, new in _old_names.ARGUMENTS.items()]
    ending = f"## math\n\n{inspect.getdoc(headrace.math)}\n\n{listed}\n\n## Old names\n\n| Old | Now |\n|---|---|\n"
    return "\n\n".join([_HEAD.strip(), links, *map(_section, functions), ending + "\n".join(old)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
