import gzip
import io
import tarfile

import numpy as np
import pytest

import headrace
from bench.formats import write_tar
from headrace.errors import DataError, SampleError
from headrace.readers.webdataset import Components, WebDataset
from tests.support import assert_like_dali
from tests.test_mapped import LFS_POINTER


def open_tar(path, indexed=False, ext=("jpg", "cls"), case_sensitive=False, if_missing="empty"):
    components = Components(ext, [np.dtype(np.uint8)] * len(ext), case_sensitive, if_missing)
    return WebDataset([path], [path.with_suffix(".idx")] * indexed, components)


def contents(dataset):
    outputs = dataset.read(np.arange(len(dataset)))
    return [(dataset.key(at), *(bytes(output[at]) for output in outputs)) for at in range(len(dataset))]


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("behavior", ["", "skip"])
def test_it_is_like_dali(tmp_path, indexed, behavior):
    members = [
        (f"d.1/{sample}.{extension}", bytes([sample]) * 4 * (sample + place))
        for sample in range(150)
        for place, extension in enumerate(["png" if sample % 3 else "jpg", "txt", "left.bin"][: 2 + (sample % 7 > 0)])
    ]
    middle = [name for name, _ in members].index("d.1/99.jpg")
    paths = [write_tar(tmp_path / "a.tar", members[:middle]), write_tar(tmp_path / "b.tar", members[middle:])]

    def graph(fn, types):
        indexes = [str(path.with_suffix(".idx")) for path in paths] if indexed or fn is not headrace.fn else None
        return fn.readers.webdataset(
            paths=list(map(str, paths)),
            index_paths=indexes,
            ext=["jpg;png", "left.bin"],
            dtypes=[types.UINT8, types.INT32],
            missing_component_behavior=behavior,
        )

    assert_like_dali(graph, batch_size=151)


@pytest.mark.parametrize("indexed", [False, True])
@pytest.mark.parametrize("format", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT, tarfile.USTAR_FORMAT])
def test_archives_as_people_make_them(tmp_path, format, indexed):
    long = "folder/" * 12 + "n" * 60
    members = [
        ("./README", b"?"),
        ("./._a.jpg", b"?"),
        ("./a.jpg", b"A"),
        ("./._a.cls", b"?"),
        ("./a.cls", b"0"),
        ("café 12 au lait.JPG", b"B"),
        (f"{long}1.cls", b"2"),
        (f"{long}2.jpg", b"D" * 512),
        (".DS_Store", b"?"),
        ("café 12 au lait.cls", b"1"),
        (f"{long}2.cls", b"3"),
        (f"{long}1.jpg", b"C"),
    ]
    path = write_tar(
        tmp_path / "a.tar", [member for member in members if not indexed or "/._" not in member[0]], format
    )
    if indexed:
        lines = [line for line in path.with_suffix(".idx").read_text("utf-8").splitlines()[1:] if "DS_" not in line]
        text = "\r\n\r\n".join([f"\ufeffv1.2\t{len(lines)}", *lines]).replace("jpg ", "jpg\t")
        path.with_suffix(".idx").write_text(text, "utf-8")
    assert contents(open_tar(path, indexed)) == [
        ("a", b"A", b"0"),
        ("café 12 au lait", b"B", b"1"),
        (f"{long}1", b"C", b"2"),
        (f"{long}2", b"D" * 512, b"3"),
    ]


def test_folders_and_links_are_no_samples_and_joined_archives_are_read_whole(tmp_path):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w", pax_headers={"comment": "global"}) as archive:
        for name, kind in [("v1.0", tarfile.DIRTYPE), ("n" * 200 + ".jpg", tarfile.SYMTYPE)]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, "t" * 200
            archive.addfile(member)
    path = write_tar(tmp_path / "a.tar", [("a.jpg", b"A"), ("b.jpg", b"B"), ("a.jpg", b"C")])
    path.write_bytes(file.getvalue() + path.read_bytes())
    assert contents(open_tar(path)) == [("a", b"A", b""), ("b", b"B", b""), ("a", b"C", b"")]


def test_case_and_missing_components(tmp_path):
    path = write_tar(tmp_path / "a.tar", [("a.X", b"1"), ("a.x", b"2"), ("b.X", b"3")])
    assert contents(open_tar(path, ext=["x", "X"])) == [("a", b"2", b"1"), ("b", b"3", b"3")]
    assert contents(open_tar(path, ext=["x"], case_sensitive=True)) == [("a", b"2"), ("b", b"")]
    with pytest.raises(DataError, match=r"a\.tar has no 'x' file for the sample of 'b\.X'"):
        open_tar(path, ext=["x"], case_sensitive=True, if_missing="error")
    with pytest.raises(DataError, match=r"no sample with ext=\['jpg', 'cls'\]; its first file is 'a\.X'"):
        open_tar(path)


@pytest.fixture
def archive(tmp_path):
    return write_tar(tmp_path / "a.tar", [(f"{name}.jpg", name.encode() * 600) for name in "abc"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data[:2100], r"cut short at the record 'b\.jpg'"),
        (lambda data: data[:3072], r"cut short after the record 'b\.jpg'"),
        (lambda data: data[:1540] + b"?" + data[1541:], r"damaged after the record 'a\.jpg'"),
        (lambda _: b"text" * 200, "not a tar file"),
        (lambda _: b"", "empty"),
        (lambda _: bytes(10240), "empty"),
        (lambda _: LFS_POINTER, "Git LFS"),
        (gzip.compress, "compressed with gzip"),
    ],
)
def test_a_bad_archive_is_named(archive, change, cause):
    archive.write_bytes(change(archive.read_bytes()))
    with pytest.raises(DataError, match=rf"a\.tar .*{cause}"):
        open_tar(archive)


def test_an_index_is_checked(archive):
    index = archive.with_suffix(".idx")
    index.write_text("v1.1 3\rjpg 512 600\rjpg 2048 599\njpg 3584 600\n")
    dataset = open_tar(archive, True)
    assert bytes(dataset.read(np.array([2]))[0][0]) == b"c" * 600
    with pytest.raises(SampleError, match="index is not this file's") as caught:
        dataset.read(np.array([0, 1]))
    assert caught.value.sample == 1
    for text, cause in [
        ("v1.2 2\njpg 512 600 a.jpg\n", r"a\.idx is cut short"),
        ("v1.2 2\njpg 512 600 a.jpg\njpg 600 2048 b.jpg\n", "line 3 of"),
        ("v1.2 1\njpg 10240 600 z.jpg\n", r"a\.tar is cut short at the record 'z\.jpg'"),
        ("0 100\n", "must start with v1"),
    ]:
        index.write_text(text)
        with pytest.raises(DataError, match=cause):
            open_tar(archive, True)
