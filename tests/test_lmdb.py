import multiprocessing
import os
import pickle

import lmdb
import numpy as np
import pytest

from headrace import types
from headrace.errors import DataError
from headrace.readers import pickles
from headrace.readers.caffe import CaffeDataset
from headrace.readers.lmdb_file import LmdbRecords
from headrace.readers.lmdb_layouts import Options, open_lmdb
from headrace.readers.messages import message_class
from tests.support import assert_close, build, caffe_labels, labels_of, picture, samples

BOOKKEEPING = {b"__len__": pickle.dumps(3), b"__keys__": pickle.dumps([b"0"]), b"num-samples": b"3"}
VERSIONS = [{}] + [{"lib_version": 1}] * (int(lmdb.__version__.split(".")[0]) >= 3)


def write(path, main=(), options=(), **named):
    with lmdb.open(str(path), map_size=2**26, max_dbs=4, **dict(options)) as database:
        for name, entries in {"": dict(main), **named}.items():
            with database.begin(database.open_db(name.encode() or None), write=True) as transaction:
                transaction.cursor().putmulti(entries.items())
    return path


def numbered(values, prefix=b""):
    return {prefix + b"%09d" % index: value for index, value in enumerate(values)}


def read(path, count=3, **arguments):
    pipe = build(lambda fn, _: fn.readers.lmdb(path=path, name="Reader", **arguments), batch_size=count)
    outputs = pipe.run()
    assert pipe.epoch_size("Reader") == count
    return [samples(output) for output in outputs]


def check(outputs, files, labels, dtype=np.int32):
    assert [sample.tobytes() for sample in outputs[0]] == files
    assert_close(outputs[1], [np.array(label, dtype, ndmin=1) for label in labels])


@pytest.fixture
def three(jpegs):
    return jpegs[:3]


def test_bare_pictures_have_empty_labels(tmp_path, three):
    write(tmp_path / "one file", numbered(three) | BOOKKEEPING, {"subdir": False})
    check(read(tmp_path / "one file"), three, [[]] * 3)
    assert len(read(tmp_path / "one file", label_available=False)) == 1


@pytest.mark.parametrize(
    ("stored", "arguments", "labels", "dtype"),
    [
        ([b"7", b"-1", b"12\n"], {}, [7, -1, 12], np.int32),
        ([b"1", b"1.7", b"[1, 2e1]"], {}, [1, 1.7, [1, 20]], np.float32),
        ([b"1", b"2", b"3"], {"label_dtype": types.INT64}, [1, 2, 3], np.int64),
        ([pickle.dumps(label) for label in (1, np.float32(0.5), [2, 3])], {}, [1, 0.5, [2, 3]], np.float32),
        ([b"12", b"ab", b""], {}, [[49, 50], [97, 98], []], np.uint8),
        ([b"007", b"1", b"2"], {"raw_labels": True}, [[48, 48, 55], 49, 50], np.uint8),
        ([np.int64(n).tobytes() for n in (5, 49, 7)], {"raw_labels": True, "label_dtype": 7}, [5, 49, 7], np.int64),
    ],
)
def test_paired_keys(tmp_path, three, stored, arguments, labels, dtype):
    others = BOOKKEEPING | {b"imagepath-000000001": b"a.jpg", b"label-0": b"99"}
    write(tmp_path, numbered(three, b"image-") | numbered(stored, b"label-") | others)
    check(read(tmp_path, **arguments), three, labels, dtype)


@pytest.mark.parametrize("protocol", range(6))
def test_pickled_pairs(tmp_path, three, protocol):
    pairs = [
        (three[0], 4),
        [np.frombuffer(three[1], np.uint8), np.float64(1.7)],
        {"image": bytearray(three[2]), "label": np.array([1, 2], ">i2")},
    ]
    write(tmp_path, numbered(pickle.dumps(pair, protocol) for pair in pairs) | BOOKKEEPING)
    check(read(tmp_path), three, [4, 1.7, [1, 2]], np.float32)


@pytest.mark.parametrize("protocol", [2, 5])
def test_pickled_arrays_are_raw_pictures(tmp_path, protocol):
    pictures = [picture(4, 5), np.asfortranarray(picture(6, 3)), picture(3, 5, 4).transpose(1, 0, 2), picture(2, 3, 1)]
    pairs = zip([*pictures[:3], pictures[3][..., 0]], ["cat", np.str_("é"), "", np.bytes_(b"b")])
    images, labels = read(write(tmp_path, numbered(pickle.dumps(pair, protocol) for pair in pairs)), 4)
    assert_close(images, pictures)
    assert [label.tobytes().decode() for label in labels] == ["cat", "é", "", "b"]


class Runs:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_a_pickle_runs_no_code_and_is_named(tmp_path, three):
    good = pickle.dumps((three[0], 1))
    for index, (record, cause) in enumerate(
        [
            (pickle.dumps((Runs(os.mkdir, (str(tmp_path / "ran"),)), 1)), "would run 'posix.mkdir'"),
            (pickle.dumps((np.array([None]), 1)), "type 'O8', not of numbers"),
            (pickle.dumps((Runs(bytearray, (2**40,)), 1)), "is refused"),
            (pickle.dumps((Runs(np.ndarray, ((1,), "O", b"12345678")), 1)), "is refused"),
            (pickle.dumps((three[0], 1, 2)), "has 3 items"),
            (pickle.dumps((three[0], None)), "None is not a number"),
            (pickle.dumps((picture(2, 2), 1)), "uint8 with 3 axes, and others"),
            (good[:99], "cut short"),
            (b"", "is empty"),
        ]
    ):
        path = write(tmp_path / str(index), numbered([good, record, good, good]))
        pipe = build(lambda fn, _, path=path: fn.readers.lmdb(path=path), batch_size=2)
        with pytest.raises(DataError, match=f"{cause}.*, in the record '000000001' of {path}"):
            pipe.run()
        assert labels_of(pipe.run()) == [1, 1]
    assert not (tmp_path / "ran").exists()


def test_a_rare_fraction_among_pickled_labels_is_not_truncated(tmp_path):
    write(tmp_path, numbered(pickle.dumps((b"x", 1.7 if index == 1 else 1)) for index in range(900)))
    with pytest.raises(DataError, match=r"1.7 does not fit int32; give a label_dtype, in the record '000000001'"):
        read(tmp_path, 900)
    assert read(tmp_path, 900, label_dtype=types.FLOAT)[1][1] == np.float32(1.7)


def test_a_pickle_leaves_no_trace_for_the_next():
    with pytest.raises(AttributeError):  # BUILD on what GLOBAL gave
        pickles.load(np.frombuffer(b"cnumpy\ndtype\n}Vdtype\nK\x01sb.", np.uint8)).missing()
    assert not hasattr(pickles._Type, "dtype")


@pytest.mark.parametrize("options", VERSIONS)
def test_sub_databases(tmp_path, three, options):
    labels = numbered([b"5", b"6", b"7"])
    check(read(write(tmp_path / "a", (), options, images=numbered(three), labels=labels)), three, [5, 6, 7])
    path = write(tmp_path / "b", {b"x": three[0]}, options, train=numbered(three), val=numbered(three[1:]), y=labels)
    check(read(path, 2, database="val", label_database="y"), three[1:], [5, 6])
    check(read(path, 1, database=""), three[:1], [[]])
    for arguments, cause in [
        ({}, "give database= one of 'train', 'val', 'y'"),
        ({"database": "test"}, "no sub-database 'test'; it has 'train'"),
        ({"database": "train", "label_database": "val"}, "no label for the record '000000002'"),
    ]:
        with pytest.raises(DataError, match=cause):
            read(path, **arguments)


@pytest.mark.parametrize("options", VERSIONS)
@pytest.mark.parametrize("flag", ["integerkey", "reverse_key", "dupsort"])
def test_any_order_of_keys_is_lmdbs_own(tmp_path, options, flag):
    with lmdb.open(str(tmp_path), max_dbs=1, **options) as database:
        with database.begin(database.open_db(b"x", **{flag: True}), write=True) as transaction:
            transaction.cursor().putmulti((np.uint64(n * 251).tobytes(), b"%d" % n) for n in range(900))
            values = [value for _, value in transaction.cursor()]
        check(read(tmp_path, 900), values, [[]] * 900)


@pytest.mark.parametrize("options", VERSIONS)
@pytest.mark.parametrize("count", [2, 900], ids=["in the leaf", "in a tree"])
def test_repeated_keys_are_refused_by_name(tmp_path, options, count):
    with lmdb.open(str(tmp_path), max_dbs=1, **options) as database:
        with database.begin(database.open_db(b"x", dupsort=True), write=True) as transaction:
            transaction.cursor().putmulti((b"key", b"%d" % n) for n in range(count))
        with pytest.raises(DataError, match="dupsort"):
            read(tmp_path)


def test_binary_keys_are_not_taken_for_one_another(tmp_path, three):
    keys = [b"\1", b"\1\0", b"__"]  # 1, 256 and 24,415
    write(tmp_path, images=dict(zip(keys, three)), labels=dict(zip(keys, [b"5", b"6", b"7"])))
    check(read(tmp_path), three, [5, 6, 7])


@pytest.mark.parametrize("options", VERSIONS[1:])
def test_an_encrypted_database_is_named(tmp_path, three, options):
    file = write(tmp_path, numbered(three), options) / "data.mdb"
    data = bytearray(file.read_bytes())
    data[24 + 29] |= 0x20  # MDB_ENCRYPT, which py-lmdb cannot set
    file.write_bytes(data)
    with pytest.raises(DataError, match="is encrypted"):
        LmdbRecords.of([tmp_path])


def test_caffes_reader_says_what_it_found(tmp_path, three):
    for found, path in {
        "bare pictures": write(tmp_path / "a", numbered(three)),
        "pickles": write(tmp_path / "b", numbered([pickle.dumps((three[0], 1))]) | BOOKKEEPING),
        "paired keys": write(tmp_path / "c", numbered(three, b"image-") | numbered([b"1"] * 3, b"label-")),
        "sub-databases 'train'": write(tmp_path / "d", train=numbered(three)),
    }.items():
        with pytest.raises(DataError, match=f"{path}.* {found}.* fn.readers.lmdb"):
            caffe_labels(path).build()


def test_bookkeeping_is_no_sample_and_datums_suit_both_readers(tmp_path, three):
    datums = (message_class()(data=file, label=8, encoded=True).SerializeToString() for file in three)
    write(tmp_path, numbered(datums) | BOOKKEEPING)
    assert labels_of(caffe_labels(tmp_path, 7).run()) == [8] * 7
    check(read(tmp_path), three, [8] * 3)


def test_many_databases_are_read_in_place(tmp_path, three):
    paths = [write(tmp_path / str(n), {b"image-%d" % n: three[n], b"label-%d" % n: b"%d" % n}) for n in range(3)]
    check(read(paths), three, [0, 1, 2])
    dataset = open_lmdb(paths, Options())
    dataset.read_ahead(np.arange(3))
    assert not dataset.read(np.arange(3))[0].data.flags.writeable
    assert (dataset.key(2), dataset.describe(1)) == ("image-2", f"the record 'image-1' of {paths[1]}")


def test_a_file_that_is_shorter_than_its_header_implies_may_be_whole(tmp_path, three):
    with lmdb.open(str(tmp_path), map_size=2**26) as database:
        for extra in range(1, 9):
            with database.begin(write=True) as transaction:
                transaction.cursor().putmulti(numbered(three).items())
                transaction.cursor().putmulti((junk := numbered([bytes(9000)] * 9 * extra, b"z")).items())
                for key in junk:
                    transaction.delete(key)
            if (database.info()["last_pgno"] + 1) * database.stat()["psize"] > (tmp_path / "data.mdb").stat().st_size:
                break
        else:
            pytest.fail("LMDB wrote every page")
        check(read(tmp_path), three, [[]] * 3)


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_forked_process_reads_what_its_parent_opened(database):
    dataset = CaffeDataset([database])
    dataset.read(np.arange(1))
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(dataset.read(np.array([7]))[1][0][0]))
    child.start()
    child.join()
    assert child.exitcode == 7
