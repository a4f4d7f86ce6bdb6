"""Draws the README's chart from the table of whole pipelines in `performance.md`: `python -m docs.chart`."""

import math
import re
from html import escape
from pathlib import Path

SOURCE = Path(__file__).with_name("performance.md")
CHART = SOURCE.parent / "pictures" / "ratios.svg"
# Middle tones, with no background, so that the chart reads on light and dark pages.
_INK, _COLOURS = "#768390", ("#e08a1e", "#2aa889", "#3b82f6", "#b56ad8")
_WIDTH, _LEFT, _TOP, _FLOOR = 840, 36, 60, 230
Ratios = dict[str, dict[str, list[float]]]


def ratios(page: str) -> Ratios:
    """For each recipe and epoch, the first `Ratio`, then the ends of its range if it has one."""
    section = page.partition("\n## Whole pipelines\n")[2].partition("\n## ")[0]
    for table in re.findall(r"(?:^\|.*\n?)+", section, re.MULTILINE):
        head, _, *rows = ([cell.strip() for cell in line.split("|")[1:]] for line in table.splitlines())
        if head[:2] == ["Recipe", "Epoch"] and "Ratio" in head:
            found: Ratios = {}
            for row in rows:
                if numbers := re.findall(r"\d+(?:\.\d+)?", row[head.index("Ratio")]):
                    found.setdefault(row[0], {})[row[1]] = list(map(float, numbers))
            return found
    raise ValueError("there is no table of Recipe, Epoch and Ratio under '## Whole pipelines'")


def _text(x: float, y: float, words: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(table: Ratios) -> str:
    epochs = list(dict.fromkeys(epoch for own in table.values() for epoch in own))
    colours = {epoch: _COLOURS[place % len(_COLOURS)] for place, epoch in enumerate(epochs)}
    most = math.ceil(max(max(numbers) for own in table.values() for numbers in own.values()))
    unit, pitch = (_FLOOR - _TOP) / most, (_WIDTH - _LEFT) / len(table)
    bar = min(0.85 * pitch / len(epochs), 48)
    parts = [_text(0, 16, "Speed on the CPU, as a multiple of the faster peer's. Thin lines are ranges.", "start")]
    for place, epoch in enumerate(epochs):
        parts += [_box(130 * place, 26, 12, 12, colours[epoch]), _text(130 * place + 17, 37, f"{epoch} epoch", "start")]
    parts += [_box(_LEFT, _FLOOR - unit, _WIDTH - _LEFT, 1, _INK), _text(0, _FLOOR - unit + 4, "peer", "start")]
    for group, (recipe, own) in enumerate(table.items()):
        centre = _LEFT + (group + 0.5) * pitch
        parts.append(_text(centre, _FLOOR + 18, recipe))
        for place, (epoch, numbers) in enumerate(own.items()):
            x, height, top = centre + (place - (len(own) - 1) / 2) * bar, numbers[0] * unit, max(numbers) * unit
            parts.append(_box(x - bar / 2 + 1, _FLOOR - height, bar - 2, height, colours[epoch]))
            parts.append(_box(x - 0.75, _FLOOR - top, 1.5, top - min(numbers) * unit, _INK))
            parts.append(_text(x, _FLOOR - top - 4, f"{numbers[0]:.1f}x"))
    size = f'width="{_WIDTH}" viewBox="0 0 {_WIDTH} {_FLOOR + 26}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="{_INK}">'
    return "\n".join([start, *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(ratios(SOURCE.read_text())))
