import os

import lmdb
import numpy as np
import pytest

from headrace import types
from headrace.errors import DataError
from headrace.readers import datum
from headrace.readers.caffe import record_key
from headrace.readers.lmdb_file import LmdbRecords
from headrace.readers.messages import message_class
from tests.support import (
    assert_close,
    assert_like_dali,
    build,
    caffe_labels,
    labels_of,
    picture,
    run,
    samples,
    shared,
    write_database,
)


def read(path, batch_size, **arguments):
    return build(lambda fn, _: fn.readers.caffe(path=path, **arguments), batch_size=batch_size).run()


def raw(pixels, **fields):
    height, width, channels = pixels.shape
    planar = pixels.transpose(2, 0, 1)
    data = {"data": planar.tobytes()} if pixels.dtype == np.uint8 else {"float_data": planar.ravel().tolist()}
    return {"channels": channels, "height": height, "width": width, "label": 1} | data | fields


def test_encoded_records_match_dali(database):
    assert_like_dali(lambda fn, _: fn.readers.caffe(path=str(database)), batch_size=13)


@pytest.mark.parametrize("fields", [{}, {"encoded": False}])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_raw_records_are_true_pictures(tmp_path, dtype, fields):
    pictures = [picture(5, 7).astype(dtype), picture(40, 50, seed=1).astype(dtype)]
    images, _ = read(write_database(tmp_path, [raw(pixels, **fields) for pixels in pictures]), 2)
    assert images.layout() == "HWC"
    assert_close(samples(images), pictures)


def test_the_decoder_takes_raw_records_as_bgr(tmp_path, decoder_device):
    colour, gray = picture(6, 7), picture(6, 7, 1)
    write_database(tmp_path, [raw(colour), raw(gray)])
    luma = (colour @ [[0.114], [0.587], [0.299]]).round().astype(np.uint8)
    for space, wanted in [
        (types.RGB, [colour[..., ::-1], gray.repeat(3, 2)]),
        (types.BGR, [colour, gray.repeat(3, 2)]),
        (types.GRAY, [luma, gray]),
    ]:

        def graph(fn, _, space=space):
            return fn.decoders.image(fn.readers.caffe(path=tmp_path)[0], output_type=space, device=decoder_device)

        assert_close(run(graph, batch_size=2), wanted, 1 if space is types.GRAY else 0)


def test_labels_may_be_negative_or_absent_and_flags_may_be_missing(tmp_path):
    records = [{"data": b"abc", "label": -5}, {"data": b"\xff\xd8de", "channels": 3, "height": 9, "width": 9}]
    data, labels = read(write_database(tmp_path, records), 2)
    assert_close(samples(labels), [np.int32([-5]), np.int32([])])
    assert [sample.tobytes() for sample in samples(data)] == [b"abc", b"\xff\xd8de"]


def test_a_list_of_paths_is_one_data_set(tmp_path, database, jpegs):
    extra = write_database(tmp_path, [{"data": b"xyz", "label": 77, "encoded": True}])
    data, labels = read([extra, database / "data.mdb", extra], 13)
    assert labels.as_array().ravel().tolist() == [77, *range(10), 77, 77]
    assert [sample.tobytes() for sample in samples(data)] == [b"xyz", *jpegs, b"xyz", b"xyz"]


def test_nothing_is_locked_or_written_and_a_path_may_be_open_many_times(tmp_path):
    write_database(tmp_path, [{"data": b"abc", "label": 3}], lock=False)
    before = (tmp_path / "data.mdb").read_bytes()
    with lmdb.open(str(tmp_path), readonly=True, lock=False):
        outputs = [read(tmp_path, 1) for _ in range(3)]
    outputs[0][0].at(0)[:] = 0  # The user's copy, not the mapped file.
    assert [labels_of(output) for output in outputs] == [[3]] * 3
    assert os.listdir(tmp_path) == ["data.mdb"]
    assert (tmp_path / "data.mdb").read_bytes() == before


@pytest.mark.parametrize("version", [0, 1])
def test_the_scanner_finds_what_lmdb_finds(tmp_path, version):
    if version and int(lmdb.__version__.split(".")[0]) < 3:
        pytest.skip("this py-lmdb cannot write LMDB 1.0's format")
    random = np.random.default_rng(version)
    with lmdb.open(str(tmp_path), map_size=2**30, **({"lib_version": 1} if version else {})) as database:
        for _ in range(3):
            with database.begin(write=True) as transaction:
                for _ in range(3000):
                    key = b"%d" % random.integers(6000) + b"k" * random.integers(120)
                    transaction.put(key, random.bytes(random.choice([0, 7, 300, 2100, 9001])))
                for key in list(transaction.cursor().iternext(values=False))[::7]:
                    transaction.delete(key)
        with database.begin() as transaction:
            wanted = [(key.decode(), value) for key, value in transaction.cursor()]
        assert database.stat()["depth"] >= 3
    file = LmdbRecords.of([tmp_path])
    assert [(file.key(index), bytes(file[index])) for index in range(len(file))] == wanted


def test_the_datum_scanner_agrees_with_protobuf_on_mutated_records():
    from google.protobuf.message import DecodeError

    random, message = np.random.default_rng(0), message_class()
    original = message(channels=3, height=300, width=2, data=b"abcdef", label=-9, float_data=[1, 2], encoded=True)
    agreed = 0
    for _ in range(2000):
        record = np.frombuffer(original.SerializeToString(), np.uint8)[: random.integers(30, 45)].copy()
        record[random.integers(len(record))] = random.integers(256)
        record.flags.writeable = False
        (fields,) = datum.scan(record, np.zeros(1, np.int64), np.array([len(record)]))
        try:
            parsed = message.FromString(record.tobytes())
        except DecodeError:
            continue
        if not fields[datum.BROKEN]:
            start, agreed = fields[datum.DATA_AT], agreed + 1
            assert bytes(record[start : start + fields[datum.DATA]]) == parsed.data
            columns = [datum.CHANNELS, datum.HEIGHT, datum.WIDTH, datum.LABEL, datum.FLOATS]
            wanted = [parsed.channels, parsed.height, parsed.width, parsed.label, len(parsed.float_data)]
            assert fields[columns].tolist() == wanted
    assert agreed > 200


def test_bad_databases_are_named(tmp_path, database):
    whole = (database / "data.mdb").read_bytes()
    for cause, content in [
        ("is empty", b""),
        ("not an LMDB", b"hello" * 999),
        ("Git LFS", b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"),
        ("cut short at the record '00000009_j'", whole[:-5000]),
        *(("cut short", whole[:size]) for size in (10, 100, 4096, 8192, 9000)),
    ]:
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(DataError, match=f"readers.caffe.*file.* {cause}.*\n.*support.py, line"):
            caffe_labels(tmp_path / "file").build()
    with pytest.raises(DataError, match=r"no LMDB database at .*nowhere"):
        caffe_labels(tmp_path / "nowhere").build()
    with pytest.raises(DataError, match="is empty: it has no records"):
        caffe_labels(write_database(tmp_path / "empty", [])).build()


def test_a_mutated_database_opens_or_raises(tmp_path):
    whole = (write_database(tmp_path, [bytes(size) for size in [40] * 200 + [5000]]) / "data.mdb").read_bytes()
    random, outcomes = np.random.default_rng(0), set()
    for _ in range(600):
        data = np.frombuffer(whole, np.uint8).copy()
        places = random.integers(0, len(data) // 4096, 6) * 4096 + random.choice([*range(160), *range(4040, 4096)], 6)
        data[places] = random.integers(0, 256, 6)
        data.tofile(tmp_path / "mutated")
        try:
            file = LmdbRecords.of([tmp_path / "mutated"])
            outcomes.add(bool(((file.offsets >= 0) & (file.offsets + file.lengths <= len(data))).all()))
        except DataError:
            outcomes.add(None)
    assert outcomes == {True, None}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (b"\xff\xd8 bare bytes", "not a Caffe Datum"),
        ({"label": 1}, "the record is empty"),
        (raw(picture(2, 2), width=3), "cut short: it has 12 values, but a shape of 3 x 2 x 3"),
        (raw(picture(2, 2), encoded=False, width=1), "too long: it has 12 values"),
        ({"data": b"abc", "encoded": True}, "holds an encoded picture, and others raw bytes"),
    ],
)
def test_a_bad_record_is_named_and_the_pipeline_goes_on(tmp_path, record, cause):
    records = [raw(picture(2, 2), label=index) for index in range(6)]
    write_database(tmp_path, [*records[:2], record, *records[3:]])
    pipe = build(lambda fn, _: fn.readers.caffe(path=tmp_path), batch_size=3)
    with pytest.raises(DataError, match=f"{cause}.*, in the record 'key000002' of {tmp_path}"):
        pipe.run()
    assert labels_of(pipe.run()) == [3, 4, 5]


def test_databases_that_caffe_wrote():
    folder = shared("data/caffe")
    images, labels = read(folder / "mnist_test_lmdb", 500)
    digits = np.fromfile(shared("data/mnist/t10k-images-idx3-ubyte"), np.uint8, offset=16).reshape(500, 28, 28, 1)
    assert_close(samples(images), digits)
    assert labels.as_array().ravel().tolist() == list(shared("data/mnist/t10k-labels-idx1-ubyte").read_bytes()[8:])
    assert read(folder / "raw_lmdb", 2)[0].shape()[0][2] == 3
    assert_like_dali(lambda fn, _: fn.decoders.image(fn.readers.caffe(path=str(folder / "encoded_lmdb"))[0]))


def test_written_keys_stay_in_order_past_eight_digits():
    keys = [record_key(index, "z") for index in (0, 10**8 - 1, 10**8, 10**9 - 1, 10**9)]
    assert keys == sorted(keys) and keys[0] == b"00000000_z"
