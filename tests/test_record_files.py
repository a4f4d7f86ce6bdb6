"""RecordIO, TFRecord and Caffe2."""

import gzip

import numpy as np
import pytest

import headrace
from bench import formats
from bench.formats import RECORD_MAGIC, example, field, tensor_protos
from headrace import ops, tfrecord
from headrace.errors import ArgumentError, DataError, SampleError
from headrace.readers.record_io import RecordIODataset
from headrace.readers.tfrecord import TFRecordDataset
from tests.support import assert_like_dali, build, run, samples
from tests.test_mapped import LFS_POINTER

CONTENTS = [bytes(range(index, 40 + 2 * index)) for index in range(7)]
BYTES = {"data": tfrecord.FixedLenFeature((), tfrecord.string, "")}


def outputs(graph, batch_size):
    return [samples(batch) for batch in build(graph, batch_size=batch_size).run()]


def lists(arrays):
    return [array.tolist() for array in arrays]


def index_of(path):
    return str(path.with_suffix(".idx"))


def test_record_io_is_like_dali_with_and_without_its_index(tmp_path):
    path = formats.write_record_io(tmp_path / "a.rec", zip(CONTENTS, [1.7, [2.5, 3, 4], 0, [9], -1, 5, 6]))

    def graph(fn, _):
        return fn.readers.mxnet(path=str(path), index_path=None if fn is headrace.fn and bare else index_of(path))

    for bare in (False, True):  # noqa: B007
        assert_like_dali(graph, batch_size=9)


@pytest.mark.parametrize("indexed", [False, True])
def test_a_record_that_holds_the_magic_word_is_put_together(tmp_path, indexed):
    contents = [b"first", b"abcd" + RECORD_MAGIC * 2 + b"efgh" + RECORD_MAGIC + b"i", b"x" + RECORD_MAGIC]
    path = formats.write_record_io(tmp_path / "a.rec", zip(contents, [1, [2, 3], [4]]))
    indexes = [index_of(path)] * 2 * indexed
    data, labels = outputs(lambda fn, _: fn.readers.mxnet(path=[path, path], index_path=indexes), 6)
    assert (list(map(bytes, data)), lists(labels)) == (contents * 2, [[1], [2, 3], [4]] * 2)


def test_one_index_describes_a_record_file_that_was_split_anywhere(tmp_path):
    path = formats.write_record_io(tmp_path / "a.rec", zip(CONTENTS, range(7)))
    content, cuts = path.read_bytes(), [0, 72, 101, 110, 305, 530, None]
    parts = [tmp_path / f"part{number}" for number in range(6)]
    for part, start, end in zip(parts, cuts, cuts[1:]):
        part.write_bytes(content[start:end])
    data, labels = outputs(lambda fn, _: fn.readers.mxnet(path=parts, index_path=index_of(path)), 7)
    assert (list(map(bytes, data)), np.ravel(labels).tolist()) == (CONTENTS, list(range(7)))


def test_an_index_of_the_first_file_alone_is_refused(tmp_path):
    first, second = (formats.write_record_io(tmp_path / name, [(b"x", 0)]) for name in ("a.rec", "b.rec"))
    with pytest.raises(DataError, match=r"b\.rec has no record in .*a\.idx"):
        RecordIODataset([first, second], [index_of(first)])


def test_tfrecord_is_like_dali_with_and_without_its_indexes(tmp_path):
    theirs = pytest.importorskip("nvidia.dali.tfrecord")
    records = [
        example(
            {"unread": b"?", "é": data, "label": -i, "pair": [i, 2**40], "x": np.arange(9.0 * i), "n": np.arange(2 * i)}
        )
        for i, data in enumerate(CONTENTS)
    ]
    paths = [formats.write_tfrecord(tmp_path / f"{at}.tfrecord", records[at : at + 4]) for at in (0, 4)]

    def graph(fn, _):
        tf = tfrecord if fn is headrace.fn else theirs
        features = {
            "é": tf.FixedLenFeature((), tf.string, ""),
            "label": tf.FixedLenFeature([], tf.int64, -1),
            "pair": tf.FixedLenFeature([2, 1], tf.int64, -1),
            "x": tf.VarLenFeature(tf.float32, 0.0),
            "n": tf.VarLenFeature([2], tf.int64, 0),
        }
        indexes = None if fn is headrace.fn and bare else list(map(index_of, paths))
        read = fn.readers.tfrecord(path=list(map(str, paths)), index_path=indexes, features=features)
        return [read[name] for name in features]

    for bare in (False, True):  # noqa: B007
        assert_like_dali(graph, batch_size=8)


def test_absent_features_give_their_defaults_and_numbers_need_not_be_packed(tmp_path):
    one_by_one = field(1, field(1, field(1, b"n") + field(2, field(3, field(1, 7) + field(1, -8)))))
    path = formats.write_tfrecord(tmp_path / "a.tfrecord", [example({"s": b"ab", "v": [0.5]}), one_by_one])
    features = {
        "s": tfrecord.FixedLenFeature([1], tfrecord.string, "?"),
        "v": tfrecord.VarLenFeature(tfrecord.float32, 1.0),
        "n": tfrecord.FixedLenFeature([2], tfrecord.int64, -1),
    }
    read = outputs(lambda *_: list(ops.TFRecordReader(path, None, features)().values()), 2)
    assert list(map(lists, read)) == [[[97, 98], [63]], [[0.5], []], [[-1, -1], [7, -8]]]


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (example({"n": [1, 2]}), "'n' has 2 values"),
        (example({"n": 1.5}), "'n' is float32, not int64"),
        (example({"n": 1})[:-1], "damaged"),
    ],
)
def test_a_bad_example_is_named(tmp_path, record, cause):
    path = formats.write_tfrecord(tmp_path / "a.tfrecord", [example({"n": 1}), record])
    features = {"n": tfrecord.FixedLenFeature([1], tfrecord.int64, 0)}
    with pytest.raises(DataError, match=rf"{cause}.* the record 1 of .*a\.tfrecord"):
        run(lambda fn, _: fn.readers.tfrecord(path=path, features=features)["n"])


def test_features_that_cannot_be_read_are_refused():
    with pytest.raises(ArgumentError, match="cannot hold strings"):
        tfrecord.VarLenFeature(tfrecord.string, "")
    with pytest.raises(ArgumentError, match=r"default_value=1\.5"):
        tfrecord.FixedLenFeature([], tfrecord.int64, 1.5)


@pytest.fixture(params=["mxnet", "tfrecord"])
def opened(request, tmp_path):
    """A file of the `CONTENTS`, and a way to open it with some indexes."""
    if request.param == "mxnet":
        path = formats.write_record_io(tmp_path / "a.bin", zip(CONTENTS, range(7)))
        return path, lambda *indexes: RecordIODataset([path], indexes)
    path = formats.write_tfrecord(tmp_path / "a.bin", (example({"data": data}) for data in CONTENTS))
    return path, lambda *indexes: TFRecordDataset([path], indexes, BYTES)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[: len(data) * 3 // 4], "cut short at the record [56]"),
        (lambda _: b"", "empty"),
        (lambda _: LFS_POINTER, "Git LFS"),
        (gzip.compress, "compressed with gzip"),
    ],
)
def test_a_bad_file_is_named(opened, indexed, change, cause):
    path, open_dataset = opened
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DataError, match=rf"a\.bin .*{cause}"):
        open_dataset(*[index_of(path)] * indexed)


def test_an_index_may_be_saved_by_an_editor_but_must_match(opened):
    path, open_dataset = opened
    index = path.with_suffix(".idx")
    index.write_text("\ufeff" + index.read_text().replace(" ", " \t").replace("\n", " \r\n\r\n"), "utf-8")
    assert list(map(bytes, map(open_dataset(index).read(np.arange(7))[0].__getitem__, range(7)))) == CONTENTS
    path.write_bytes(path.read_bytes()[:100] + bytes(len(path.read_bytes()) - 100))
    with pytest.raises(SampleError, match="index") as caught:
        open_dataset(index).read(np.array([0, 0, 4]))
    assert caught.value.sample == 2
    with pytest.raises(DataError, match="damaged at the record 2"):
        open_dataset()
    index.write_text("offset size\n")
    with pytest.raises(DataError, match=r"a\.idx must have two whole numbers"):
        open_dataset(index)


@pytest.mark.parametrize(
    ("tensors", "arguments"),
    [
        (lambda i: [CONTENTS[i], -i], {}),
        (lambda i: [i + 0.7], {"image_available": False}),
        (lambda i: [np.full((2, i + 1, 3)[: 2 + i % 2], i, np.uint8)], {"label_type": 4}),
        (
            lambda i: [CONTENTS[i], [0.5] * 9 * i, np.array([2**40]), [1.5, 2], [1, 2, 3, i]],
            {"label_type": 2, "additional_inputs": 2, "bbox": True},
        ),
    ],
)
def test_caffe2_is_like_dali(tmp_path, tensors, arguments):
    path = formats.write_lmdb(tmp_path / "db", [tensor_protos(tensors(index)) for index in range(4)])
    assert_like_dali(lambda fn, _: fn.readers.caffe2(path=str(path), **arguments))


def test_caffe2_spreads_sparse_labels(tmp_path):
    records = [[b"a", [2, 0], [0.5, 0.25], 7], [b"b", [1], [4.0], 8]]
    path = formats.write_lmdb(tmp_path / "db", map(tensor_protos, records))

    def read(**arguments):
        return list(map(lists, outputs(lambda fn, _: fn.readers.caffe2(path=path, **arguments), 2)[1:]))

    assert read(label_type=1, num_labels=3) == [[[1, 0, 1], [0, 1, 0]]]
    assert read(label_type=3, num_labels=3, additional_inputs=1) == [[[0.25, 0, 0.5], [0, 4, 0]], [[7], [8]]]
    for arguments, cause in [
        ({"label_type": 1, "num_labels": 2}, "below num_labels=2"),
        ({}, "the label has 2 values"),
        ({"label_type": 2, "additional_inputs": 3}, "has 4 Caffe2 tensors, and needs 5"),
    ]:
        with pytest.raises(DataError, match=f"{cause}.*the record '00000000'"):
            read(**arguments)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_caffe2_blames_the_label_whose_type_is_rare_in_the_database(tmp_path, batch_size):
    records = [*map(tensor_protos, [[b"a", [0.5]], [b"b", 1], [b"c", 2]]), b"\xff"]
    path = formats.write_lmdb(tmp_path / "db", records)
    with pytest.raises(DataError, match=r"is float32, and in other records int32.*'00000000'"):
        outputs(lambda fn, _: fn.readers.caffe2(path=path), batch_size)
