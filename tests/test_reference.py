"""`docs/operators.md`: its text, its examples and its pictures. It may lack the operators added since a release."""

import pytest

from bench import cells, examples
from bench.timing import Clock
from docs import gallery, reference
from headrace import fn
from tests.support import encode, picture
from tests.test_docs import assert_shown

ALL, TEXT = list(examples.operators()), reference.PAGE.read_text()
LISTED = [one for one in ALL if f"\n### {one.kind}\n" in TEXT]


def test_what_the_reference_lists_is_up_to_date():
    assert reference.page(LISTED) == TEXT, "run python -m docs.reference"


def test_the_generator_gives_each_operator_a_section():
    page = reference.page(ALL)
    assert [one.kind for one in ALL if f"\n### {one.kind}\n\n`fn.{one.kind}(" not in page] == []


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return gallery.write_data(tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize("family", reference.families(ALL))
def test_each_operators_example_runs_and_gives_its_picture(family, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    functions, shown = reference.families(ALL)[family], reference.picture(family)
    assert [one.kind for one in functions if f"fn.{one.kind}(" not in examples.example(one)] == []
    for function in set(functions) - set(LISTED):
        gallery.run_example(function, folder)
    sheet = gallery.sheet([one for one in functions if one in LISTED], folder)
    assert list(tmp_path.iterdir()) == [], "an example wrote into the working folder"
    assert shown.exists() == bool(sheet), "run python -m docs.reference"
    if sheet:
        sheet.save(drawn := tmp_path / shown.name, quality=72)
        assert_shown(drawn)


@pytest.mark.parametrize(
    ("function", "name", "peer"),
    [(fn.flip, "flip, random", "DALI"), (fn.random_erasing, "random_erasing, random", "a copy")],
)
def test_an_operator_with_no_case_is_timed_on_its_example(function, name, peer, monkeypatch):
    pytest.importorskip("nvidia.dali")
    made = examples.cases({one.kind for one in ALL if one is not function})
    assert list(made) == [name]
    for table, entries in {"CASES": made, "EXAMPLES": made, "PEERS": {}}.items():
        monkeypatch.setattr(cells, table, entries)
    monkeypatch.setattr(Clock, "rate", lambda _, step, drained: step())  # the size of a batch
    setting = cells.Setting(2, (16, 16), 1)
    timing = cells.operator_cell(name, cells.inputs([("", encode(picture(16, 16)), 0)], setting), setting, Clock(0))
    assert (timing.peer, timing.samples_per_second) == (peer, [[2, 2]])
