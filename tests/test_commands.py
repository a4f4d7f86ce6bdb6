import os
import warnings

import lmdb
import numpy as np
import pytest
from PIL import Image

from bench.formats import FORMATS
from headrace import cli, packing
from headrace.readers.messages import message_class
from tests.support import assert_close, build, encode, picture, pillow, run, samples, shared, write_database


@pytest.fixture
def headrace(capsys, tmp_path, monkeypatch):
    """Runs a command, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def command(*arguments):
        try:
            cli.main(list(map(str, arguments)))
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return command


@pytest.fixture
def photos(tmp_path, jpegs):
    files = {"cat/a.jpg": jpegs[0], "cat/deep/é 1.JPG": encode(picture(40, 20), orientation=6)}
    files |= {"dog/b.png": encode(picture(30, 45, 1), "PNG"), "dog/c.gif": encode(picture(9, 9), "GIF")}
    for name, data in (files | {"dog/._b.png": b"litter"}).items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "photos" / name).write_bytes(data)
    return files


def records(path):
    with lmdb.open(str(path), readonly=True, lock=False) as database, database.begin() as transaction:
        return {key.decode(): message_class().FromString(value) for key, value in transaction.cursor()}


def test_dali_reads_what_is_packed(headrace, photos):
    status, report = headrace("pack", "photos", "new/db")
    assert (status, os.listdir("new")) == (0, ["db"]) and "new/db: 4 packed" in report and "Packing: 100%" in report
    stored = records("new/db")
    assert list(stored) == [f"{index:08d}_{name}" for index, name in enumerate(photos)]
    assert [datum.data for datum in stored.values()][:3] == list(photos.values())[:3]
    assert "Largest classes: 0 cat (2), 1 dog (2)" in headrace("inspect", "new/db")[1]

    def graph(fn, _):
        files, labels = fn.readers.caffe(path="new/db")
        return fn.decoders.image(files), labels

    images, labels = build(graph, library=pytest.importorskip("nvidia.dali"), device_id=None).run()
    assert_close(samples(images), [pillow(data) for data in photos.values()])
    assert labels.as_array().ravel().tolist() == [0, 0, 1, 1]


def test_dali_reads_every_good_file_once_it_is_packed(headrace):
    assert headrace("pack", shared("data/images/good"), "db")[0] == 0
    graph = lambda fn, _: fn.decoders.image(fn.readers.caffe(path="db")[0])
    theirs = run(graph, library=pytest.importorskip("nvidia.dali"), device_id=None, batch_size=58)
    assert_close(theirs, run(graph, batch_size=58), 2)


@pytest.mark.parametrize(("size", "shapes"), [(10, [(10, 21), (10, 20), (10, 15), (10, 10)]), ("8x6", [(6, 8)] * 4)])
def test_resized_pictures_are_upright(headrace, photos, size, shapes):
    assert headrace("pack", "photos", "db", "--resize", size, "--threads", 3)[0] == 0
    for datum, original, shape in zip(records("db").values(), photos.values(), shapes, strict=True):
        wanted = np.asarray(Image.fromarray(pillow(original)).resize(shape[::-1]))
        assert np.abs(pillow(datum.data).astype(int) - wanted).mean() < (20 if original[0] == 0xFF else 0.01)


def test_a_list_keeps_its_order_unless_it_is_shuffled(headrace, photos, tmp_path):
    (tmp_path / "list.txt").write_text("".join(f"dog/b.png {label}\r\n" for label in range(100, -1, -1)))
    for name, options in (("plain", []), ("shuffled", ["--shuffle"])):
        assert headrace("pack", "list.txt", name, "--root", "photos", *options)[0] == 0
    plain, shuffled = ([datum.label for datum in records(name).values()] for name in ("plain", "shuffled"))
    assert plain == list(range(100, -1, -1)) == sorted(shuffled, reverse=True) != shuffled
    for label in ("1.7", "1 2", "4294967296"):
        (tmp_path / "list.txt").write_text(f"photos/dog/b.png {label}")
        assert f"b.png is {label}" in headrace("pack", "list.txt", "db")[1]


def test_packing_never_overwrites_and_leaves_nothing_unfinished(headrace, photos, tmp_path, monkeypatch):
    assert headrace("pack", "photos", "photos") == (1, "headrace: photos already exists, and pack never overwrites\n")
    (tmp_path / "photos" / "dog" / "bad.jpg").write_bytes(b"<html>")
    status, report = headrace("pack", "photos", "db")
    assert (status, os.listdir()) == (1, ["photos"]) and "bad.jpg: the picture's data is not an image" in report
    write, seen = packing.write_encoded, []

    def watched(*arguments, **named):
        write(*arguments, **named)
        seen.extend(tmp_path.glob("**/*.mdb"))
        seen.extend(tmp_path.glob("db"))

    monkeypatch.setattr(packing, "write_encoded", watched)
    status, report = headrace("pack", "photos", "db", "--skip-bad")
    assert (status, seen, len(records("db"))) == (0, [], 4) and "4 packed, 1 left out as bad" in report
    monkeypatch.setattr(packing, "write_encoded", lambda *given, **named: (write(*given, **named), os.mknod("late")))
    assert headrace("pack", "photos", "late", "--skip-bad")[0] == 1 and os.path.isfile("late")


@pytest.mark.parametrize("name", FORMATS)
def test_any_format_is_inspected_verified_and_indexed(headrace, tmp_path, jpegs, name):
    (folder := tmp_path / "data").mkdir()
    large = encode(picture(200, 200))
    FORMATS[name](folder, [large, jpegs[1], encode(picture(5, 6, 4), "PNG"), large[:-999] + large[-2:]])
    path = next((folder / one for one in ("db", "annotations.json") if (folder / one).exists()), folder)
    status, report = headrace("inspect", path)
    assert status == 0 and f"fn.readers.{name}\nRecords: 4\n" in report
    if name != "numpy":
        assert "Sizes: 200 x 200 (2), 68 x 125 (1), 5 x 6 (1)\n" in report
        assert "Encodings: JPEG (3), PNG with alpha (1)\n" in report
        assert ("Classes: none" in report) == (name == "lmdb")
        assert Image.open("headrace-inspect.png").width > 3 * 192
        status, report = headrace("inspect", path, "--verify", "--no-sheet")
        assert status == 1 and "3" in report.split(": the JPEG's data ends early")[0].splitlines()[-1]
        assert "Bad records: 1\n" in report
    assert ("4 not indexable" if name == "numpy" else ", 1 damaged") in headrace("index", path)[1]


def test_raw_records_and_other_labels_are_described(headrace, photos, tmp_path):
    datum = {"channels": 3, "height": 2, "width": 4, "data": bytes([255] * 8 + [0] * 16), "label": 7}
    status, report = headrace("inspect", write_database(tmp_path / "raw", [datum, datum | {"width": 5}, datum]))
    assert status == 1 and "'key000001' of" in report and "Sizes: 2 x 4 x 3 (2)" in report and "raw uint8 (2)" in report
    assert Image.open("headrace-inspect.png").getpixel((9, 9)) == (0, 0, 255)
    (tmp_path / "list.txt").write_text("photos/cat/a.jpg 0.5 2\nphotos/gone.jpg 1\nphotos/dog/c.gif 1.5")
    report = headrace("inspect", "list.txt")[1]
    assert "gone.jpg: the file does not exist" in report and "Labels: floats, 0.5 to 2, median 1.5" in report
    assert "what follows is of 2" in headrace("inspect", "photos", "--limit", 2)[1]


def test_what_cannot_be_opened_is_named(headrace, tmp_path):
    (tmp_path / "none").mkdir()
    for content, cause in [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS"),
        (b"\0\1" * 9, "no format"),
    ]:
        (tmp_path / "file").write_bytes(content)
        assert cause in headrace("inspect", "file")[1]
    assert "no pictures and no data set in none" in headrace("inspect", "none")[1]
    assert "gone does not exist" in headrace("inspect", "gone")[1]


def test_verifying_lists_the_damaged_reference_files(headrace):
    folder = shared("data/images/damaged")
    report = headrace("inspect", folder, "--verify")[1]
    assert [path.name for path in folder.iterdir() if f"{path.name}: " not in report] == ["jpeg_no_eoi.jpg"]
