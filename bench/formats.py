"""Writers of the formats that headrace reads, for the benchmarks and tests."""

import importlib
import io
import json
import shutil
import struct
import tarfile
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

from headrace.readers.caffe import write_encoded

RECORD_MAGIC = struct.pack("<I", 0xCED7230A)


def write_tar(path: Path, members: Iterable[tuple[str, bytes]], format: int = tarfile.GNU_FORMAT) -> Path:
    """A tar file, and beside it an index as DALI's `wds2idx` writes them."""
    lines: list[str] = []
    last = None
    with tarfile.open(path, "w", format=format) as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
            archive.members.clear()
            dot = name.find(".", name.rfind("/") + 1)
            entry = f"{name[dot + 1 :]} {archive.offset + -len(content) // 512 * 512} {len(content)} {name}"
            lines.append(f"{lines.pop()} {entry}" if name[:dot] == last else entry)
            last = name[:dot]
    path.with_suffix(".idx").write_text("\n".join([f"v1.2 {len(lines)}", *lines, ""]), "utf-8")
    return path


def _write_indexed(path: Path, records: Iterable[bytes], line: str) -> Path:
    with path.open("wb") as file, path.with_suffix(".idx").open("w") as index:
        for number, record in enumerate(records):
            index.write(line.format(number=number, offset=file.tell(), size=len(record)))
            file.write(record)
    return path


def _record_io(content: bytes, label: Any) -> bytes:
    labels = np.array(label, "<f4")
    rest = struct.pack("<IfQQ", labels.size * labels.ndim, 0 if labels.ndim else label, 0, 0)
    rest += labels.tobytes() * labels.ndim + content
    parts, at = [], 0
    while (at := rest.find(RECORD_MAGIC, at)) >= 0:  # The format cuts a record wherever its magic word occurs.
        if at % 4:
            at += 1
        else:
            parts, rest, at = [*parts, rest[:at]], rest[at + 4 :], 0
    flags = [1, *[2] * (len(parts) - 1), 3] if parts else [0]
    return b"".join(
        RECORD_MAGIC + struct.pack("<I", flag << 29 | len(part)) + part + bytes(-len(part) % 4)
        for flag, part in zip(flags, [*parts, rest])
    )


def write_record_io(path: Path, records: Iterable[tuple[bytes, Any]]) -> Path:
    """An MXNet file of contents and labels, and its index. A label is a number or a list."""
    return _write_indexed(path, starmap(_record_io, records), "{number}\t{offset}\n")


def varint(number: int) -> bytes:
    number %= 2**64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, content: bytes | int) -> bytes:
    """A field of a protobuf message."""
    if isinstance(content, int):
        return varint(number << 3) + varint(content)
    return varint(number << 3 | 2) + varint(len(content)) + content


def _packed(values: Any) -> tuple[bool, bytes]:
    values = np.ravel(values)
    is_float = values.dtype.kind == "f"
    return is_float, values.astype("<f4").tobytes() if is_float else b"".join(map(varint, values.tolist()))


def example(features: dict[str, Any]) -> bytes:
    """TensorFlow's `Example`, of bytes, integers and floats."""

    def feature(value: Any) -> bytes:
        if isinstance(value, bytes):
            return field(1, field(1, value))
        is_float, content = _packed(value)
        return field(2 if is_float else 3, field(1, content))

    entries = (field(1, name.encode()) + field(2, feature(value)) for name, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def write_tfrecord(path: Path, records: Iterable[bytes]) -> Path:
    """A TFRecord file and its index. The checksums are zero, since neither DALI nor headrace reads them."""
    framed = (struct.pack("<QI", len(record), 0) + record + bytes(4) for record in records)
    return _write_indexed(path, framed, "{offset} {size}\n")


def tensor_protos(tensors: Iterable[Any]) -> bytes:
    """Caffe2's `TensorProtos`. Bytes are a string, uint8 arrays are raw pictures, and Python's integers are int32."""

    def tensor(value: Any) -> bytes:
        if isinstance(value, bytes):
            return field(2, 4) + field(6, value)
        dtype = getattr(value, "dtype", None)
        if dtype == np.uint8:
            return b"".join(field(1, extent) for extent in value.shape) + field(2, 3) + field(5, value.tobytes())
        is_float, content = _packed(value)
        kind, number = (1, 3) if is_float else (10, 10) if dtype == np.int64 else (2, 4)
        return field(2, kind) + field(number, content)

    return b"".join(field(1, tensor(value)) for value in tensors)


def write_lmdb(path: Path, records: Iterable[bytes]) -> Path:
    with lmdb.open(str(path), map_size=2**40, lock=False) as database, database.begin(write=True) as transaction:
        transaction.cursor().putmulti(((b"%08d" % key, record) for key, record in enumerate(records)), append=True)
    return path


def write_coco(path: Path, names: Iterable[str], boxes: int = 3) -> Path:
    """Annotations that give each picture so many objects."""
    images = [{"id": number, "file_name": name, "width": 64, "height": 48} for number, name in enumerate(names)]
    annotations = [
        {"image_id": image["id"], "category_id": 1 + place, "bbox": [place, 2.5, 30, 20], "iscrowd": 0}
        for image in images
        for place in range(boxes)
    ]
    categories = [{"id": 1 + place} for place in range(boxes)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


# `read(fn, **arguments)` gives a reader's outputs as a list, pictures first, with headrace's `fn` or DALI's.
Read = Callable[..., list[Any]]
SHARD = 10_000  # records


def _read(reader: str, given: dict[str, Any], fn: Any, indexed: bool = True, **arguments: Any) -> list[Any]:
    arguments |= {name: value for name, value in given.items() if indexed or not name.startswith("index_path")}
    if reader == "tfrecord":
        tf = importlib.import_module(fn.__name__.replace(".fn", ".tfrecord"))
        label = tf.FixedLenFeature([1], tf.int64, -1)
        arguments["features"] = {"image/encoded": tf.FixedLenFeature((), tf.string, ""), "image/class/label": label}
    outputs = getattr(fn.readers, reader)(**arguments)
    return list(outputs.values()) if isinstance(outputs, dict) else outputs if isinstance(outputs, list) else [outputs]


def _groups(files: Iterable[bytes], size: int) -> Iterator[tuple[int, list[bytes] | None]]:
    """Each group's first place, and its files, or None if they repeat the last group's. That need only be copied."""
    rest, last, first = iter(files), None, 0
    while group := list(islice(rest, size)):
        yield first, None if group == last else group
        last, first = group, first + size


def _shards(folder: Path, files: Iterable[bytes], write: Callable[[Path, Any], Path]) -> tuple[list[str], list[str]]:
    paths: list[Path] = []
    for first, group in _groups(files, SHARD):
        paths.append(folder / f"{first:08d}.shard")
        if group:
            write(paths[-1], enumerate(group, first))
        else:
            for suffix in (".shard", ".idx"):
                shutil.copyfile(paths[-2].with_suffix(suffix), paths[-1].with_suffix(suffix))
    return list(map(str, paths)), [str(path.with_suffix(".idx")) for path in paths]


def _webdataset(folder: Path, files: Iterable[bytes]) -> Read:
    def write(path: Path, shard: Iterable[tuple[int, bytes]]) -> Path:
        pairs = (((f"{at:08d}.jpg", data), (f"{at:08d}.cls", b"%04d" % (at % 1000))) for at, data in shard)
        return write_tar(path, chain.from_iterable(pairs))

    paths, indexes = _shards(folder, files, write)
    return partial(_read, "webdataset", {"paths": paths, "index_paths": indexes, "ext": ["jpg", "cls"]})


def _mxnet(folder: Path, files: Iterable[bytes]) -> Read:
    path = write_record_io(folder / "data.rec", ((data, len(data) % 1000) for data in files))
    return partial(_read, "mxnet", {"path": str(path), "index_path": str(path.with_suffix(".idx"))})


def _tfrecord(folder: Path, files: Iterable[bytes]) -> Read:
    def write(path: Path, shard: Iterable[tuple[int, bytes]]) -> Path:
        return write_tfrecord(path, (example({"image/encoded": data, "image/class/label": at}) for at, data in shard))

    return partial(_read, "tfrecord", dict(zip(("path", "index_path"), _shards(folder, files, write))))


def _loose(folder: Path, files: Iterable[bytes], suffix: str) -> list[str]:
    names, own, source = [], [], folder
    for first, group in _groups(files, 1000):
        if group:
            (source := folder / f"{first:08d}").mkdir()
            own = [f"{at:08d}{suffix}" for at in range(first, first + len(group))]
            for name, data in zip(own, group):
                (source / name).write_bytes(data)
        else:
            (folder / f"{first:08d}").symlink_to(source)
        names += [f"{first:08d}/{name}" for name in own]
    return names


def _file(folder: Path, files: Iterable[bytes]) -> Read:
    _loose(folder, files, ".jpg")
    return partial(_read, "file", {"file_root": str(folder)})


def _coco(folder: Path, files: Iterable[bytes]) -> Read:
    path = write_coco(folder / "annotations.json", _loose(folder, files, ".jpg"))
    return partial(_read, "coco", {"file_root": str(folder), "annotations_file": str(path)})


def _numpy(folder: Path, files: Iterable[bytes]) -> Read:
    @lru_cache(1)
    def saved(data: bytes) -> bytes:
        np.save(file := io.BytesIO(), np.frombuffer(data, np.uint8))
        return file.getvalue()

    _loose(folder, map(saved, files), ".npy")
    return partial(_read, "numpy", {"file_root": str(folder)})


def _caffe(folder: Path, files: Iterable[bytes]) -> Read:
    write_encoded(folder / "db", (("photo", data, at % 1000) for at, data in enumerate(files)))
    return partial(_read, "caffe", {"path": str(folder / "db")})


def _caffe2(folder: Path, files: Iterable[bytes]) -> Read:
    records = map(lru_cache(1)(lambda data: tensor_protos([data, len(data) % 1000])), files)
    path = write_lmdb(folder / "db", records)
    return partial(_read, "caffe2", {"path": str(path)})


def _lmdb(folder: Path, files: Iterable[bytes]) -> Read:
    return partial(_read, "lmdb", {"path": str(write_lmdb(folder / "db", files)), "label_available": False})


# Each writes encoded pictures into an empty folder.
FORMATS: dict[str, Callable[[Path, Iterable[bytes]], Read]] = {
    write.__name__[1:]: write
    for write in (_caffe, _lmdb, _caffe2, _webdataset, _mxnet, _tfrecord, _file, _coco, _numpy)
}
