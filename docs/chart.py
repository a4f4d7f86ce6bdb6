"""Draws the README's chart from the table of whole pipelines in `performance.md`: `python -m docs.chart`."""

import re
from html import escape
from pathlib import Path

SOURCE = Path(__file__).with_name("performance.md")
CHART = SOURCE.parent / "pictures" / "ratios.svg"
# Middle tones, with no background, so that the chart reads on light and dark pages.
_INK, _COLOURS = "#768390", ("#e08a1e", "#2aa889", "#3b82f6", "#b56ad8")
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR = 510, 92, 400, 38, 5  # so that it fits beside the README's picture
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


def _text(x: float, y: float, words: str, anchor: str = "start", colour: str = _INK) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{escape(words)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(table: Ratios) -> str:
    epochs = list(dict.fromkeys(epoch for own in table.values() for epoch in own))
    colours = {epoch: _COLOURS[place % len(_COLOURS)] for place, epoch in enumerate(epochs)}
    unit = (_RIGHT - _LEFT) / max(max(numbers) for own in table.values() for numbers in own.values())
    pitch, column = _BAR * (len(epochs) + 1), (_WIDTH - _RIGHT) / len(epochs)
    floor = _TOP + pitch * len(table)
    parts = [
        _text(_WIDTH / 2, 12, "Speed on the CPU, over the faster of DALI and torchvision. Lines are ranges.", "middle")
    ]
    for place, epoch in enumerate(epochs):
        left = _LEFT + 120 * place
        parts += [_box(left, 21, 10, 10, colours[epoch]), _text(left + 14, 30, f"{epoch} epoch")]
    for row, (recipe, own) in enumerate(table.items()):
        top = _TOP + row * pitch
        parts.append(_text(_LEFT - 6, baseline := top + pitch / 2 + 2, recipe, "end"))
        for epoch, numbers in own.items():
            y, end = top + _BAR * epochs.index(epoch), _RIGHT + column * (epochs.index(epoch) + 1)
            parts.append(_box(_LEFT, y, numbers[0] * unit, _BAR, colours[epoch]))
            parts.append(_box(_LEFT + min(numbers) * unit, y + 2, (max(numbers) - min(numbers)) * unit, 1, _INK))
            parts.append(_text(end - 2, baseline, f"{numbers[0]:.1f}x", "end", colours[epoch]))
    parts += [_box(_LEFT + unit, _TOP - 2, 1, floor - _TOP, _INK), _text(_LEFT + unit, floor + 8, "peer", "middle")]
    size = f'width="{_WIDTH}" viewBox="0 0 {_WIDTH} {floor + 12}"'
    start = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([start, *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(chart(ratios(SOURCE.read_text())))
