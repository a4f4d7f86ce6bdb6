"""`docs/operators.md`: its text, its examples and its pictures."""

import pytest

from docs import gallery, reference
from tests.test_docs import assert_shown


def test_the_operator_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run python -m docs.reference"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return gallery.write_data(tmp_path_factory.mktemp("examples"))


@pytest.mark.parametrize("family", reference.families())
def test_each_operators_example_runs_and_gives_its_picture(family, folder, tmp_path):
    functions, shown = reference.families()[family], reference.picture(family)
    assert [one.kind for one in functions if f"fn.{one.kind}(" not in gallery.example(one)] == []
    sheet = gallery.sheet(functions, folder)
    assert shown.exists() == bool(sheet), "run python -m docs.reference"
    if sheet:
        sheet.save(drawn := tmp_path / shown.name, quality=72)
        assert_shown(drawn)
