"""Finds the lines of a trace that only one side of a choice needs, where all the pixels of a sample choose alike.

Each device jumps over those lines when that side is not taken, so a sample pays only for its own branch.
"""

import itertools
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

Guard = tuple[tuple[int, bool], ...]  # lines, and the truth that each must have

_WORTH_A_JUMP = 24  # lines


class Section(NamedTuple):
    guard: Guard
    lines: list[int]
    exports: list[int]  # those of them that a later section or a result needs


def sections(lines: Sequence[Any], results: Sequence[int], varying: Collection[str]) -> list[Section]:
    """The lines in an order that can run. The first section has all that do not depend on the `varying` arguments."""
    varies: list[bool] = []
    for line in lines:
        is_source = line.operation == "store" or (line.operation == "argument" and line.detail in varying)
        varies.append(is_source or any(varies[operand] for operand in line.operands))
    guards = _guards(lines, results, varies)
    groups: list[tuple[Guard, list[int]]] = [((), [place for place in range(len(lines)) if not varies[place]])]
    rest = (place for place in range(len(lines)) if varies[place])
    groups += [(guard, list(places)) for guard, places in itertools.groupby(rest, guards.__getitem__)]
    home = {place: number for number, (_, places) in enumerate(groups) for place in places}
    crossing = {used for place, line in enumerate(lines) for used in line.operands if home[used] != home[place]}
    crossing.update(result for result in results if lines[result].operation != "store")
    return [Section(guard, places, [place for place in places if place in crossing]) for guard, places in groups]


def _guards(lines: Sequence[Any], results: Sequence[int], varies: list[bool]) -> dict[int, Guard]:
    guards: dict[int, Guard] = dict.fromkeys(results, ())
    for place, line in reversed(list(enumerate(lines))):
        is_choice = line.operation == "where" and not varies[line.operands[0]]
        for side, operand in enumerate(line.operands):
            needed = guards[place] + (((line.operands[0], side == 1),) if is_choice and side else ())
            guards[operand] = tuple(term for term in needed if term in guards.get(operand, needed))
    weights = Counter(term for place, guard in guards.items() if varies[place] for term in guard)
    return {place: tuple(term for term in guard if weights[term] >= _WORTH_A_JUMP) for place, guard in guards.items()}
