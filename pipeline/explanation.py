"""`Pipeline.explain`: one batch's steps as text, and the graph as a drawing."""

import json
from html import escape

import numpy as np

from headrace.pipeline.graph import Graph, Operator
from headrace.pipeline.ledger import Note


class Text(str):
    """A string that a notebook or a prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def _operators(note: Note) -> list[Operator]:
    return sorted(filter(None, set(note.operators)), key=lambda operator: operator.serial)


def _result(note: Note) -> str:
    extents = zip(note.shapes.min(axis=0).tolist(), note.shapes.max(axis=0).tolist())
    text = f"{note.dtype.label} ({', '.join(str(low) if low == high else f'{low}..{high}' for low, high in extents)})"
    if note.low is None or note.high is None:
        return text
    made, whole = (
        np.prod(shapes, axis=1, dtype=np.float64).sum() for shapes in (note.high - note.low + 1, note.shapes)
    )
    if made >= whole:
        return f"{text}, whole" if note.kind == "decode" else text
    window = ", ".join(f"{low}:{high + 1}" for low, high in zip(note.low[0].tolist(), note.high[0].tolist()))
    return f"{made / whole:.0%} of {text}; sample 0's window is [{window}] of {tuple(note.shapes[0].tolist())}"


def as_text(graph: Graph, notes: list[Note]) -> Text:
    lines = [f"read      {operator.label}" for operator in graph.operators if operator.source]
    for note in notes:
        names = " + ".join(operator.label for operator in _operators(note)) or "a copy"
        place = "to the GPU" if note.kind == "upload" else "on the GPU" if note.on_gpu else "on the CPU"
        lines += [f"{note.kind:9} {names}, {place}", f"          gives {_result(note)}"]
        lines += [f"          not fused with {other.label}: {why}" for other, why in dict.fromkeys(note.stops) if other]
    stepped = {operator for note in notes for operator in note.operators}
    if rest := [operator.label for operator in graph.operators if not (operator.source or operator in stepped)]:
        lines.append(f"no step   {', '.join(rest)}: done while planning")
    kernels = sum(note.kind == "kernel" for note in notes)
    return Text("\n".join([f"{kernels} kernel{'s' * (kernels != 1)} for each batch", *lines]))


_WIDTH, _HEIGHT, _GAP, _MARGIN = 190, 40, 26, 8
_KERNEL_COLOURS = ("#ffd9a8", "#bfe5c0", "#f6c6dd", "#d9cdf5", "#f3eda3")
_COLOURS = {"decode": "#bcdcf7", "function": "#f5c2b8"}


def as_svg(graph: Graph, notes: list[Note]) -> str:
    """Operators that share a kernel share a colour."""
    captions: dict[Operator, tuple[str, str]] = {}
    kernels = 0
    for note in (note for note in notes if note.kind != "upload"):
        kernels += note.kind == "kernel"
        caption = f"kernel {kernels}" if note.kind == "kernel" else note.kind
        colour = _COLOURS.get(note.kind) or _KERNEL_COLOURS[(kernels - 1) % len(_KERNEL_COLOURS)]
        for operator in _operators(note):
            captions.setdefault(operator, (f"{caption}, {'GPU' if note.on_gpu else 'CPU'}", colour))
    heights = dict.fromkeys(graph.operators, 0)  # Each sits just above its first reader, so that arrows stay short.
    for operator in reversed(graph.operators):
        for source in operator.upstream:
            heights[source] = max(heights[source], heights[operator] + 1)
    top, columns = max(heights.values()), dict.fromkeys(heights.values(), 0)
    places = {}
    for operator in sorted(graph.operators, key=lambda operator: not (operator.inputs or operator.source)):
        height = heights[operator]
        places[operator] = _MARGIN + columns[height] * (_WIDTH + _MARGIN), _MARGIN + (top - height) * (_HEIGHT + _GAP)
        columns[height] += 1
    arrows, boxes = [], []
    for operator, (x, y) in places.items():
        middle = x + _WIDTH // 2
        for left, above in map(places.__getitem__, operator.upstream):
            start = f"{left + _WIDTH // 2},{above + _HEIGHT}"
            arrows.append(f'<path d="M{start} L{middle},{y - 7} m-4,0 l4,7 l4,-7 z" stroke="#888" fill="#888"/>')
        caption, colour = captions.get(operator, ("source" if operator.source else "", "#eeeeee"))
        label = "".join(filter(str.isprintable, operator.label))
        shown = label if len(label) <= 28 else label[:27] + "…"
        boxes.append(
            f'<g><title>{escape(label)}</title><rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="6" '
            f'fill="{colour}" stroke="#888"/><text x="{middle}" y="{y + 17}">{escape(shown)}</text>'
            f'<text x="{middle}" y="{y + 32}" font-size="10" fill="#555">{caption}</text></g>'
        )
    size = f'width="{max(columns.values()) * (_WIDTH + _MARGIN) + _MARGIN}" height="{(top + 1) * (_HEIGHT + _GAP)}"'
    style = 'font-family="sans-serif" font-size="12" text-anchor="middle"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} {style}>{"".join(arrows + boxes)}</svg>'


def as_dot(graph: Graph) -> str:
    """For Graphviz."""
    lines = []
    for operator in graph.operators:
        lines.append(f"{operator.serial} [label={json.dumps(operator.label, ensure_ascii=False)}];")
        lines += [f"{source.serial} -> {operator.serial};" for source in operator.upstream]
    return "\n".join(["digraph pipeline {", *lines, "}\n"])
