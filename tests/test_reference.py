import numpy as np
import pytest

from docs import reference
from headrace import types
from tests.support import build


def test_the_operator_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run python -m docs.reference"


@pytest.mark.parametrize("function", list(reference.operators()), ids=lambda function: function.kind)
def test_each_operators_example_runs(function, database, jpegs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cats").mkdir()
    (tmp_path / "cats" / "cat.jpg").write_bytes(jpegs[0])

    def graph(fn, _):
        encoded, labels = fn.readers.caffe(path=database)
        names = {"fn": fn, "types": types, "np": np, "database": database, "folder": tmp_path, "labels": labels}
        exec(
            function.__doc__.partition(">>> ")[2].strip(),
            names | {"jpegs": encoded, "images": fn.decoders.image(encoded)},
            made := {},
        )
        assert function.kind in {node.operator.kind for node in made.values()}
        return list(made.values())

    assert len(build(graph).run()[0]) == 4
