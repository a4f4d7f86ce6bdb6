import numpy as np
import pytest

from bench import formats
from docs import reference
from headrace import tfrecord, types
from tests.support import build


def test_the_operator_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run python -m docs.reference"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, jpegs):
    """One picture in each format that the examples read."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "cats").mkdir()
    (folder / "cats" / "cat.jpg").write_bytes(jpegs[0])
    np.save(folder / "rows.npy", np.eye(4))
    formats.write_tar(folder / "train.tar", [("cat.jpg", jpegs[0]), ("cat.cls", b"0")])
    formats.write_tfrecord(folder / "train.tfrecord", [formats.example({"image/encoded": jpegs[0]})])
    formats.write_record_io(folder / "train.rec", [(jpegs[0], 0)])
    formats.write_lmdb(folder / "caffe2_lmdb", [formats.tensor_protos([jpegs[0], 0])])
    formats.write_coco(folder / "train.json", ["cats/cat.jpg"])
    return folder


@pytest.mark.parametrize("function", list(reference.operators()), ids=lambda function: function.kind)
def test_each_operators_example_runs(function, database, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def graph(fn, _):
        encoded, labels = fn.readers.caffe(path=database)
        names = {"fn": fn, "types": types, "np": np, "database": database, "folder": folder, "labels": labels}
        names |= {"tfrecord": tfrecord, "jpegs": encoded, "images": fn.decoders.image(encoded)}
        exec(function.__doc__.partition(">>> ")[2].strip(), names, made := {})
        assert function.kind in {node.operator.kind for node in made.values()}
        return list(made.values())

    assert len(build(graph).run()[0]) == 4
