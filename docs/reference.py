"""Writes `operators.md` and its pictures from the operators' declarations: `python -m docs.reference`."""

import ast
import enum
import functools
import inspect
import re
import sys
import tempfile
import typing
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any

import headrace
from bench.examples import operators
from docs import gallery
from headrace.fn import _old_names
from headrace.fn._declaration import Common, Random
from headrace.ops import operator_class
from headrace.pipeline import DataNode

PAGE = Path(__file__).with_name("operators.md")
_FAMILIES = {  # By module in `fn`. The operators of any other are listed under "Others".
    "Readers and sources": "readers io _external",
    "Decoders": "decoders _headers",
    "Geometry": "_resizing _cropping _crop_windows _warping",
    "Colour": "_colour _jitter _tables",
    "Blur, noise and erasing": "_blurring noise _erasing _distortions",
    "Pasting and mixing": "_pasting _mixing _joining",
    "Boxes and masks": "_boxes _box_crops segmentation",
    "Numbers and statistics": "_conversion _linear reductions",
    "Shapes and constants": "_shaping _relabelling _properties _constants",
    "Draws and epochs": "random _epochs",
    "Affine matrices": "transforms",
    "Python functions": "_functions",
}
_HEAD = f"""# Operators

Each operator is a function in `fn` and a [class in `ops`](usage.md#the-class-api). An argument marked "per sample"
takes a constant or another operator's output. In the examples, `jpegs` and `labels` come from a reader, and `images`
from a decoder. The pictures show the examples' results. `python -m docs.reference` makes this page.

{inspect.getdoc(Common)}
{inspect.getdoc(Random)}
"""


def families(functions: Iterable[Any]) -> dict[str, list[Any]]:
    titles = {module: title for title, modules in _FAMILIES.items() for module in modules.split()}
    found: dict[str, list[Any]] = {title: [] for title in _FAMILIES}
    for function in sorted(set(functions), key=lambda function: function.kind):
        found.setdefault(titles.get(function.__module__.split(".")[2], "Others"), []).append(function)
    return found


def anchor(heading: str) -> str:
    """As GitHub makes them."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def picture(family: str) -> Path:
    return PAGE.parent / "pictures" / f"{anchor(family)}.jpg"


def _kind(annotation: Any) -> str:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (typing.Union, UnionType):
        kinds = " or ".join(dict.fromkeys(_kind(option) for option in options if option not in (NoneType, DataNode)))
        return kinds + ", per sample" * (DataNode in options)
    if origin is typing.Literal:
        return ", ".join(f"`{option!r}`" for option in options)
    return f"list of {_kind(options[0])}" if origin is Sequence else annotation.__name__.replace("Any", "")


def _groups(group: Any) -> Iterator[tuple[str, list[str]]]:
    """A group of arguments' text and names, after those of its bases, which Python 3.11 does not record."""
    if typing.is_typeddict(group) and group not in (Common, Random):
        declared: Any = ast.parse(inspect.getsource(group)).body[0]
        for base in declared.bases:
            yield from _groups(eval(ast.unparse(base), vars(sys.modules[group.__module__])))
        if text := ast.get_docstring(declared):
            yield text, [ast.unparse(line.target) for line in declared.body if isinstance(line, ast.AnnAssign)]


@functools.cache
def _shared(function: Any) -> dict[str, list[str]]:
    keywords = (one for one in inspect.signature(function).parameters.values() if one.kind is one.VAR_KEYWORD)
    return dict(group for one in keywords for group in _groups(typing.get_args(one.annotation)[0]))


def _once(text: str, function: Any, among: list[Any]) -> str:
    """A long text stands under just one of the operators that have it: that with the shortest name."""
    home = min((len(one.kind), one.kind) for one in among if text in _shared(one))[1]
    if "\n" not in text or home == function.kind or not (names := _shared(function)[text]):
        return text
    return f"For {', '.join(f'`{name}`' for name in names)}, see {_link(home)}."


def _section(function: Any, among: list[Any]) -> str:
    parameters = inspect.signature(function).parameters
    text, _, example = inspect.getdoc(function).partition(">>> ")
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
        f"### {function.kind}",
        f"`fn.{function.kind}({', '.join(inputs)})`, `ops.{family}{operator_class(function, '').__name__}`",
        text.strip(),
        *(_once(shared, function, among) for shared in _shared(function)),
        "\n".join(["| Argument | Type | Default |", "|---|---|---|", *rows]),
        f"```python\n{example}\n```".replace("\n    ", "\n"),  # Further lines were indented past the prompt.
    ]
    return "\n\n".join(parts)


def _call(arguments: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in arguments.items())


def _link(heading: str) -> str:
    return f"[{heading}](#{anchor(heading)})"


def _family(title: str, functions: list[Any], among: list[Any]) -> str:
    shown = [f"![The input, and each example's result](pictures/{picture(title).name})"] * picture(title).exists()
    return "\n\n".join([f"## {title}", *shown, *(_section(function, among) for function in functions)])


def page(functions: list[Any]) -> str:
    grouped = families(functions)
    rows = (f"| {_link(title)} | {', '.join(_link(one.kind) for one in own)} |" for title, own in grouped.items())
    index = "\n".join(
        ["| Family | Operators |", "|---|---|", *rows, "| Also | [math](#math), [old names](#old-names) |"]
    )
    sections = [_family(title, own, functions) for title, own in grouped.items()]
    maths = [name for name, one in vars(headrace.math).items() if getattr(one, "__module__", "") == "headrace.math"]
    listed = ", ".join(f"`{name}`" for name in sorted(maths) if not name.startswith("_"))
    old = [f"| `ops.{name}` | `fn.{path}({_call(extra)})` |" for name, (path, extra) in _old_names.OPERATORS.items()]
    old += [f"| `{name}=` | {f'`{new}=`' if new else 'No effect'} |" for name, new in _old_names.ARGUMENTS.items()]
    ending = f"## math\n\n{inspect.getdoc(headrace.math)}\n\n{listed}\n\n## Old names\n\n| Old | Now |\n|---|---|\n"
    return "\n\n".join([_HEAD.strip(), index, *sections, ending + "\n".join(old)]) + "\n"


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = gallery.write_data(Path(scratch))
        for title, functions in families(operators()).items():
            picture(title).unlink(missing_ok=True)
            if sheet := gallery.sheet(functions, folder):
                sheet.save(picture(title), quality=72, optimize=True)
    PAGE.write_text(page(list(operators())))


if __name__ == "__main__":
    main()
