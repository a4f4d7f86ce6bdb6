"""Opens a data set of any format from its path alone, for the command line."""

import codecs
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from headrace.errors import DataError, SampleError
from headrace.pipeline.buffers import HostPool
from headrace.readers import caffe, caffe2, listing, tfrecord, wire
from headrace.readers.coco import CocoDataset
from headrace.readers.coco_annotations import Options as CocoOptions
from headrace.readers.coco_annotations import Wanted, from_json
from headrace.readers.files import FileDataset
from headrace.readers.listing import PICTURE_FILTERS, Listing
from headrace.readers.lmdb_file import LmdbRecords, open_files
from headrace.readers.lmdb_layouts import Options, open_lmdb
from headrace.readers.mapped import MappedFiles
from headrace.readers.npy import NumpyDataset
from headrace.readers.record_io import RecordIODataset
from headrace.readers.samples import Dataset, Samples
from headrace.readers.signatures import formats_of
from headrace.readers.spellings import as_on_disk
from headrace.readers.webdataset import Components, WebDataset
from headrace.types import Array

CLASS_NAMES = "classes.txt"  # beside a packed database's data.mdb
_SHARDS = "*.tar", "*.tar.gz", "*.tgz", "*.rec", "*.tfrecord*", "*.tfrec", "*.record", "*.shard", "*-of-[0-9]*"
_MOST_FEATURES = 256


@dataclass(frozen=True)
class Source:
    """The data set's first output is the pictures, and its `label_output`, if any, the labels."""

    format: str
    reader: str  # in `fn.readers`
    dataset: Dataset
    label_output: int | None = 1
    classes: Sequence[str] = ()
    note: str = ""

    def is_encoded(self, pictures: Samples) -> bool:
        return pictures.shapes.shape[1] == 1 and pictures.data.dtype == np.uint8 and self.reader != "numpy"


def open_path(path: Path, root: Path | None = None, database: str | None = None) -> Source:
    """`root` is where the files of a list or of annotations are, and `database` names a part of an LMDB."""
    kind = "folder" if path.is_dir() and not os.path.lexists(path / "data.mdb") else _kind_of(path)
    for option, given, kinds in (("--root", root, ("list", "coco")), ("--database", database, ("lmdb",))):
        if given is not None and kind not in kinds:
            raise DataError(f"{option} does not apply to {path}")
    if kind == "folder":
        return _folder(path)
    if kind == "lmdb":
        return _lmdb(path, database)
    if kind == "coco":
        return _coco(path, root)
    if kind == "list":
        return _files("file list", listing.from_list(path, root))
    return _of_kind(kind, [path])


def _kind_of(path: Path) -> str:
    if path.is_dir() or path.suffix in (".mdb", ".lmdb"):
        return "lmdb"
    data = MappedFiles([path], "file")[0]
    start = bytes(data[:512])
    signs = {
        "lmdb": b"\xde\xc0\xef\xbe" in (start[16:20], start[24:28]),
        "mxnet": start.startswith(b"\x0a\x23\xd7\xce"),
        "webdataset": start[257:262] == b"ustar" or ".tar" in path.suffixes or path.suffix == ".tgz",
        "numpy": start.startswith(b"\x93NUMPY"),
        "coco": start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"),
        "picture": b"\0" in start and _is_picture(data, 0, len(data)),
        "tfrecord": start[4:8] == bytes(4) or ".tfrec" in path.name,
        "list": b"\0" not in start or path.suffix == ".txt",
    }
    if not any(signs.values()):
        raise DataError(f"{path} is in no format that headrace reads; it starts with {start[:16]!r}")
    return max(signs, key=signs.__getitem__)


def _is_picture(data: Array, start: int, end: int) -> bool:
    return bool(formats_of(data, np.array([start]), np.array([end - start]))[0])


def _of_kind(kind: str, paths: list[Path]) -> Source:
    if kind == "mxnet":
        return Source("MXNet RecordIO", kind, RecordIODataset(paths, []))
    if kind == "webdataset":
        pictures = ";".join(glob.removeprefix("*.") for glob in PICTURE_FILTERS)
        components = Components([pictures, "cls;label"], [np.dtype(np.uint8)] * 2, False, "empty")
        return Source("WebDataset", kind, WebDataset(paths, [], components))
    if kind == "tfrecord":
        features = _features(paths[0])
        note = f"The features shown are {' and '.join(map(repr, features))}"
        dataset = tfrecord.TFRecordDataset(paths, [], features)
        return Source("TFRecord", kind, dataset, 1 if len(features) > 1 else None, note=note)
    if kind == "numpy":
        return Source("NumPy arrays", kind, NumpyDataset(os.curdir, paths, HostPool().allocate), None)
    return replace(_files("pictures", Listing(os.curdir, paths, [0] * len(paths))), label_output=None)


def _files(format: str, found: Listing) -> Source:
    dataset = FileDataset(found.root, found.names, found.labels, HostPool().allocate)
    return Source(format, "file", dataset, classes=found.classes)


def _folder(path: Path) -> Source:
    """Pictures in class folders, and after them, with no label, those in none."""
    names = listing.find_files(path, (*PICTURE_FILTERS, *_SHARDS, "*.npy", "*.mdb"))
    is_picture = listing.matcher(PICTURE_FILTERS)
    loose = [name for name in names if os.sep not in name and is_picture(name)]
    if any(os.sep in name and is_picture(name) for name in names):
        found = listing.from_folders(path, PICTURE_FILTERS)
        found = found._replace(names=[*found.names, *loose], labels=found.labels + [[]] * len(loose))
        note = f"Pictures in no class folder, which the reader leaves out: {len(loose):,}" * bool(loose)
        return replace(_files("class folders", found), note=note)
    others = [path / name for name in names if not is_picture(name) and "idx" not in Path(name).suffix]
    if loose and len(loose) >= len(others):
        return replace(_files("pictures", Listing(path, loose, [0] * len(loose))), label_output=None)
    if not others:
        raise DataError(f"there are no pictures and no data set in {path}")
    if (kind := _kind_of(others[0])) in ("lmdb", "list", "coco"):
        raise DataError(f"{path} is not one data set; give one of those in it, such as {others[0]}")
    return _of_kind(kind, others)


def _lmdb(path: Path, database: str | None) -> Source:
    files, (file,) = open_files([path])
    content = None if file.databases or database else caffe.content_of(LmdbRecords(files, [file.main]))
    if content == caffe.CAFFE2:
        labelled = caffe2.Caffe2Dataset([path], caffe2.Contents(True, caffe2.DENSE, 1, 0, False))
        try:
            labelled.read(np.arange(1))
        except SampleError:
            alone = caffe2.Caffe2Dataset([path], caffe2.Contents(True, caffe2.NO_LABEL, 1, 0, False))
            return Source("Caffe2 LMDB", "caffe2", alone, None)
        return Source("Caffe2 LMDB", "caffe2", labelled)
    dataset = open_lmdb([path], Options(database))
    if content != caffe.DATUMS:
        return Source("LMDB", "lmdb", dataset)
    classes = (path / CLASS_NAMES).read_text("utf-8", "replace").splitlines() if (path / CLASS_NAMES).is_file() else []
    return Source("Caffe LMDB", "caffe", dataset, classes=classes)


def _coco(path: Path, root: Path | None) -> Source:
    wanted = Wanted(False, False, False)
    found, split = from_json(path, CocoOptions(), wanted), path.stem.rpartition("_")[2]
    usual = (top / name for top in (path.parent, path.parent / os.pardir) for name in ("", split, "images"))
    some = found.names[:20]
    root = root or next((one for one in usual if any((one / name).exists() for name in as_on_disk(one, some))), None)
    if root is None:
        raise DataError(f"the pictures of {path} are not beside it; give their folder as --root")
    return Source("COCO", "coco", CocoDataset(root, found, wanted, False, HostPool().allocate), 2)


def _features(path: Path) -> dict[str, tfrecord.Feature]:
    """Among the first record's features, a picture, and numbers with a name like a label's if there are some."""
    first = tfrecord.TFRecordDataset([path], [], {})
    data, start, end = first.files.data, first.offsets[0] + 12, first.offsets[0] + first.lengths[0] - 4

    def parts(span: Array, number: int) -> Array:
        spans, counts = wire.parts(data, span[None], number, _MOST_FEATURES)
        return spans[: counts[0], 0]

    names: list[str] = []
    pictures, labels = {}, {}
    for entry in (entry for features in parts(np.array([start, end]), 1) for entry in parts(features, 1)):
        for (at, stop), value in zip(parts(entry, 1), parts(entry, 2)):
            names.append(name := bytes(data[at:stop]).decode(errors="replace"))
            if any(_is_picture(data, *string) for strings in parts(value, 1) for string in parts(strings, 1)):
                pictures[name] = tfrecord.Feature(tfrecord.STRING, (), False, np.empty(0, np.uint8))
            for number, kind in ((2, tfrecord.FLOAT32), (3, tfrecord.INT64)):
                if len(parts(value, number)) and any(word in name.lower() for word in ("label", "class", "target")):
                    labels[name] = tfrecord.Feature(kind, (), True)
    if not pictures:
        raise DataError(f"the first record of {path} has no encoded picture among its features {sorted(names)}")
    picture = min(pictures, key=lambda name: (len(name), name))
    return {picture: pictures[picture]} | dict(sorted(labels.items(), key=lambda item: (len(item[0]), item[0]))[:1])
