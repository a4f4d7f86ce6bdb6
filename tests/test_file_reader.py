import pytest

from headrace.errors import ArgumentError, DataError
from tests.support import assert_like_dali, build, samples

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


def test_files_of_very_different_sizes_are_read_whole(tmp_path):
    contents = ["", "a" * 3_000_000, "b", "c" * 9_000_000]
    for index, content in enumerate(contents):
        (tmp_path / str(index)).write_text(content)
    assert [text for text, _ in read(4, file_root=tmp_path, files=list("0123"))] == contents


def test_bad_input_is_named(root):
    (root / "list.txt").write_text("b/x.jpg 3\nb/x.jpg 1.7\n")
    for arguments, kind, message in [
        ({"file_list": root / "list.txt"}, DataError, "line 2 of .*list.txt .*'b/x.jpg 1.7'"),
        ({"file_list": root / "none.txt"}, DataError, "none.txt cannot be read"),
        ({"file_root": root / "none"}, DataError, "none cannot be listed"),
        ({"file_root": root / "a"}, DataError, "each class needs a folder"),
        ({"files": [root / "gone.jpg"]}, DataError, "does not exist, in the file .*gone.jpg"),
        ({"files": [root / "a"]}, DataError, "cannot be read, in the file .*/a"),
        ({"files": NAMES, "labels": [1]}, ArgumentError, "1 labels for 5 files"),
        ({"files": ["x"], "labels": [2**40]}, ArgumentError, "not a 32-bit integer"),
        ({}, ArgumentError, "give one of"),
    ]:
        with pytest.raises(kind, match=message):
            read(1, **arguments)
