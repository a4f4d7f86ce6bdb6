import numpy as np
import pytest

from headrace.errors import ArgumentError, DataError, SampleError
from headrace.readers.files import FileDataset
from tests.support import assert_close, assert_like_dali, build, samples

NAMES = ["b/x.jpg", "b/Y.PNG", "a/é 1.jpg", "Z/3.jpeg", "a/0.bmp"]


@pytest.fixture
def root(tmp_path):
    for name in [*NAMES, "a/notes.txt", "loose.jpg"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name, encoding="utf-8")
    (tmp_path / "aa_empty").mkdir()
    return tmp_path


def read(count, **arguments):
    data, labels = build(lambda fn, _: fn.readers.file(**arguments), batch_size=count).run()
    return [(sample.tobytes().decode(), int(label[0])) for sample, label in zip(samples(data), samples(labels))]


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"case_sensitive_filter": True},
        {"file_filters": ["*.txt", "x*"]},
        {"dir_filters": ["b", "z"]},
        {"files": NAMES},
        {"files": NAMES, "labels": [5, 4, -3, 2, 1]},
    ],
    ids=str,
)
def test_matches_dali(root, arguments):
    assert_like_dali(lambda fn, _: fn.readers.file(file_root=str(root), **arguments), batch_size=7)


@pytest.mark.parametrize(
    "text",
    ["b/x.jpg 3\na/é 1.jpg -1\n", "\ufeffb/x.jpg\t3\r\n\r\n  a/é 1.jpg   -1 ", "b/x.jpg 3\ra/é 1.jpg -1\r"],
)
def test_a_list_as_people_save_it(root, text):
    (root / "list.txt").write_bytes(text.encode())
    assert read(2, file_list=root / "list.txt") == [("b/x.jpg", 3), ("a/é 1.jpg", -1)]


@pytest.mark.parametrize("name", ['"a/é 1.jpg"', "a\\é 1.jpg", "a/e\u0301 1.jpg", "\ufeffa/é 1.jpg"])
def test_a_name_as_another_system_spells_it(root, name):
    (root / "o\u0308.jpg").write_text("parted")
    (root / "b\\x.jpg").write_text("as written")
    (root / "list.txt").write_text(f"b\\x.jpg 1\n{name} 2\nö.jpg 3\n", "utf-8")
    assert read(3, file_list=root / "list.txt") == [("as written", 1), ("a/é 1.jpg", 2), ("parted", 3)]


def test_files_of_very_different_sizes_are_read_whole(tmp_path):
    contents = ["", "a" * 3_000_000, "b", "c" * 9_000_000]
    for index, content in enumerate(contents):
        (tmp_path / str(index)).write_text(content)
    assert [text for text, _ in read(4, file_root=tmp_path, files=list("0123"))] == contents


def test_bad_input_is_named(root):
    (root / "list.txt").write_text("b/x.jpg 3\nb/x.jpg 1,7\n")
    for arguments, kind, message in [
        ({"file_list": root / "list.txt"}, DataError, "line 2 of .*list.txt .*'b/x.jpg 1,7'"),
        ({"file_list": root / "none.txt"}, DataError, "none.txt does not exist"),
        ({"file_root": root / "none"}, DataError, "none cannot be listed"),
        ({"file_root": root / "a"}, DataError, "each class needs a folder"),
        ({"files": [root / "gone.jpg"]}, DataError, "does not exist, in the file .*gone.jpg"),
        ({"files": [root / "a"]}, DataError, "cannot be read, in the file .*/a"),
        ({"files": NAMES, "labels": [1]}, ArgumentError, "1 labels for 5 files"),
        ({"files": ["x"], "labels": ["cat"]}, DataError, "'cat' is not a number.* in the file .*x"),
        ({"files": ["x", "y"], "labels": [[1], [[2]]]}, DataError, "has 2 axes, and others have 1, in the file .*y"),
        ({"files": ["b/x.jpg\0y"]}, DataError, "has a zero byte"),
        ({}, ArgumentError, "give one of"),
    ]:
        with pytest.raises(kind, match=message):
            read(1, **arguments)


def test_nested_folders_are_read_and_litter_is_not(root):
    wanted = read(5, file_root=root)
    litter = [
        ".ipynb_checkpoints/x.jpg",
        "__MACOSX/a/x.jpg",
        "a/._0.bmp",
        "a/.DS_Store",
        "a/.cache/x.jpg",
        "b/Thumbs.db",
    ]
    for name in [*litter, "b/deep/er/1.GIF"]:
        (root / name).parent.mkdir(exist_ok=True, parents=True)
        (root / name).write_text(name)
    (root / "b" / "deep" / "loop").symlink_to(root)
    wanted.append(("b/deep/er/1.GIF", 3))
    assert read(7, file_root=root) == [*wanted, wanted[0]]
    assert set(read(9, file_root=root, file_filters="*")) == {*wanted, ("a/notes.txt", 1)}
    assert read(1, file_root=root, dir_filters=".ipynb*") == [(litter[0], 0)]


def labels_from(**arguments):
    return samples(build(lambda fn, _: fn.readers.file(**arguments)[1], batch_size=2).run()[0])


@pytest.mark.parametrize(
    ("labels", "dtype"),
    [
        ([1.7, 2], np.float32),
        ([2**40, -1], np.int64),
        ([2**24 + 1, 0.5], np.float64),
        ([[1, 0, 1], [4]], np.int32),
        ([[0.25, -1e-3], [3, 4]], np.float32),
    ],
)
def test_labels_are_never_truncated(root, labels, dtype):
    wanted = [np.array(label, dtype, ndmin=1) for label in labels]
    assert_close(labels_from(file_root=root, files=NAMES[1:3], labels=labels), wanted)
    texts = (" ".join(map(str, label)) if isinstance(label, list) else label for label in labels)
    (root / "list.txt").write_text("".join(f"{name} {text}\n" for name, text in zip(NAMES[1:3], texts)), "utf-8")
    assert_close(labels_from(file_list=root / "list.txt"), wanted)


def test_labels_keep_their_shapes(root):
    boxes = np.random.default_rng(0).random((2, 3, 4), np.float32)
    assert_close(labels_from(file_root=root, files=NAMES[:2], labels=boxes), boxes)
    assert_close(labels_from(file_root=root, files=NAMES[:2], labels=[boxes[0], []]), [boxes[0], boxes[0, :0, :0]])


def test_a_name_may_end_in_a_number(root):
    for name in ("scan 12", "scan"):
        (root / name).write_text(name)
    (root / "list.txt").write_text("scan 12 3\nscan 13 4\n")
    assert read(2, file_list=root / "list.txt") == [("scan 12", 3), ("scan", 13)]


def test_a_batch_that_is_kept_is_not_overwritten(root):
    pipe = build(lambda fn, _: fn.readers.file(file_root=root, files=NAMES)[0], batch_size=3)
    batches = [pipe.run()[0] for _ in range(10)]
    assert [sample.tobytes().decode() for batch in batches for sample in samples(batch)] == NAMES * 6


def test_a_file_that_changes_between_epochs_is_read_as_it_is_now(tmp_path):
    dataset = FileDataset(tmp_path, ["a", "b"], [0, 1])
    (tmp_path / "b").write_bytes(b"other")
    for content in (b"abc", b"longer\0", b"", b"\0"):
        (tmp_path / "a").write_bytes(content)
        dataset.read_ahead(np.arange(2))
        assert [sample.tobytes() for sample in map(dataset.read(np.arange(2))[0].__getitem__, range(2))] == [
            content,
            b"other",
        ]
    (tmp_path / "b").unlink()
    with pytest.raises(SampleError, match="does not exist"):
        dataset.read(np.arange(2))
