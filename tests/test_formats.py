"""What holds for every format."""

import pytest

from bench.formats import FORMATS
from tests.support import as_bytes, assert_close, run, shared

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
