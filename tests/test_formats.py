"""What holds for every format."""

import numpy as np
import pytest

import headrace
from bench.formats import FORMATS
from tests.support import as_bytes, assert_close, build, run, samples, shared

NEW = ["webdataset", "mxnet", "tfrecord", "coco", "numpy", "caffe2"]


@pytest.fixture(scope="module")
def corpus():
    files = [path.read_bytes() for path in sorted(shared("data/images/good").iterdir())]
    assert len(files) == 58
    return files, run(lambda fn, _, encoded: fn.decoders.image(encoded), as_bytes(files))


@pytest.mark.parametrize("name", NEW)
def test_every_kind_of_picture_decodes_in_one_batch(tmp_path, corpus, name):
    files, expected = corpus
    read = FORMATS[name](tmp_path, files)
    assert_close(run(lambda fn, _: fn.decoders.image(read(fn)[0]), batch_size=len(files)), expected)


@pytest.mark.parametrize("name", NEW)
def test_a_bad_record_is_skipped_and_the_others_keep_their_keys(tmp_path, jpegs, name):
    files = [b"no picture" if place == 3 else jpeg for place, jpeg in enumerate(jpegs)]
    read = FORMATS[name](tmp_path, files)

    def graph(fn, _):
        encoded, *_, index, key = read(fn, output_index=True, output_key=True, read_ahead=True)
        return encoded, fn.decoders.image(encoded), index, key

    encoded, _, indices, keys = map(samples, build(graph, batch_size=10, on_error="skip").run())
    indices = np.ravel(indices).tolist()
    assert indices[3] != 3 and indices[:3] + indices[4:] == [0, 1, 2, 4, 5, 6, 7, 8, 9]
    assert list(map(bytes, encoded)) == [files[index] for index in indices]
    assert [int(bytes(key).rpartition(b"/")[2].partition(b".")[0]) for key in keys] == indices


def test_dalis_names_for_the_readers_exist():
    for name in ["COCO", "Caffe2", "MXNet", "Numpy", "TFRecord"]:
        function = getattr(headrace.fn.readers, name.lower())
        assert getattr(headrace.ops.readers, name).function is function
        assert getattr(headrace.ops, f"{name}Reader").function is function
        assert getattr(headrace.fn, f"{name.lower()}_reader") is function
    assert headrace.ops.io.file.Read.function is headrace.fn.io.file.read
