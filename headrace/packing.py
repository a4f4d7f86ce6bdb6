"""`headrace pack`."""

import io
import os
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from headrace.errors import DataError, SampleError
from headrace.opening import CLASS_NAMES, Source
from headrace.readers import jpeg_header
from headrace.readers.caffe import write_encoded
from headrace.readers.files import FileDataset
from headrace.readers.keys import permutation
from headrace.readers.pictures import AS_STORED, Headers, Pictures
from headrace.readers.pixel_limit import MAX_PIXELS
from headrace.readers.samples import Samples
from headrace.readers.signatures import formats_of
from headrace.sweeping import Faults, decode_each, sweep
from headrace.types import Array

_LONGEST_JPEG = 65500  # pixels along a side


@dataclass(frozen=True)
class Settings:
    """`resize` is the shorter side, or a width and a height. `shuffle` is a seed."""

    resize: tuple[int, ...] | None
    quality: int
    shuffle: int | None
    skip_bad: bool
    threads: int


def _new_size(resize: tuple[int, ...] | None, width: int, height: int) -> tuple[int, int]:
    if resize and len(resize) == 2:
        return resize[0], resize[1]
    scale = resize[0] / min(width, height) if resize else 1
    return round(width * scale), round(height * scale)


def _convert(settings: Settings, outputs: list[Samples], records: Array) -> tuple[list[tuple[int, bytes]], Faults]:
    """Each record that decodes, and its bytes. They are the file's own, unless it is resized or DALI cannot read it."""
    files, packed = outputs[0], []
    pictures, stored = Pictures(files, 3, upright=True), Headers(files, AS_STORED, upright=True)
    forms, headers = formats_of(files.data, files.offsets, files.shapes[:, 0]), pictures.headers

    def pack(sample: int, pixels: Array) -> None:
        size, form, data = _new_size(settings.resize, *pixels.shape[1::-1]), forms[sample], files[sample].tobytes()
        if size[0] * size[1] > MAX_PIXELS:
            raise SampleError(sample, f"resized, it would have {size[0]}x{size[1]} pixels, which is over the limit")
        if size != pixels.shape[1::-1] or form == "GIF":
            is_grey = stored.channels[sample] <= 2 and stored.whites[sample]
            image = Image.fromarray(pixels[..., 0] if is_grey else pixels).resize(size, Image.Resampling.BICUBIC)
            lossy = form in ("JPEG", "WEBP") and max(size) <= _LONGEST_JPEG
            image.save(file := io.BytesIO(), "JPEG" if lossy else "PNG", quality=settings.quality)
            data = file.getvalue()
        elif form == "JPEG" and not headers[sample, jpeg_header.HAS_END]:
            data += bytes([0xFF, jpeg_header.EOI])
        packed.append((int(records[sample]), data))

    return packed, decode_each(pictures, pack)


def _labels(dataset: FileDataset) -> tuple[Array, Array]:
    """The records that have a label, and a label for every record."""
    values, bounds = dataset.labels.values, dataset.labels.bounds
    sizes = np.diff(bounds)
    records, labels = np.flatnonzero(sizes), values.take(bounds[:-1], mode="clip")
    for record in records[((sizes > 1) | (labels % 1 != 0) | (labels < -(2**31)) | (labels >= 2**31))[records]]:
        label = " ".join(map(str, values[bounds[record] : bounds[record + 1]]))
        raise DataError(f"a Caffe label is one 32-bit integer, and that of {dataset.describe(record)} is {label}")
    return records, labels.astype(np.int64)


def run(source: Source, destination: Path, settings: Settings) -> None:
    dataset, counts = source.dataset, {"packed": 0, "left out as bad": 0}
    if source.reader != "file" or not isinstance(dataset, FileDataset):
        raise DataError(f"the source must be a folder of pictures or a file list, not {source.format}")
    if os.path.lexists(destination):
        raise DataError(f"{destination} already exists, and pack never overwrites")
    records, labels = _labels(dataset)
    if settings.shuffle is not None:
        records = records[permutation(len(records), settings.shuffle)]

    def pictures() -> Iterator[tuple[str, bytes, int]]:
        for packed, complaints in sweep(dataset, records, partial(_convert, settings), settings.threads, "Packing"):
            if complaints and not settings.skip_bad:
                raise DataError(f"{complaints[0]}; nothing was written, and --skip-bad would leave such files out")
            for complaint in complaints:
                tqdm.write(complaint)
            counts["packed"] += len(packed or ())
            counts["left out as bad"] += len(complaints)
            yield from ((dataset.key(record), data, int(labels[record])) for record, data in packed or ())
        if not counts["packed"]:
            raise DataError("every picture is bad, so nothing was written")

    _write(destination, pictures(), source)
    print(f"{destination}: " + ", ".join(f"{count:,} {outcome}" for outcome, count in counts.items() if count))
    if source.label_output is None:
        print("There are no class folders, so every label is 0")
    if len(records) < len(dataset):
        print(f"Left out, since they are in no class folder: {len(dataset) - len(records):,}")


def _write(destination: Path, pictures: Iterator[tuple[str, bytes, int]], source: Source) -> None:
    """Until it is whole, the database has a hidden folder and no `data.mdb`."""
    folder = destination.with_name(f".{destination.name[:100]}.unfinished-{uuid.uuid4().hex[:8]}")
    folder.mkdir(parents=True)
    try:
        write_encoded(folder / "unfinished", pictures, as_file=True)
        if source.classes:
            (folder / CLASS_NAMES).write_bytes(b"".join(os.fsencode(name) + b"\n" for name in source.classes))
        (folder / "unfinished").rename(folder / "data.mdb")
        folder.rename(destination)  # This fails if a file, or a folder with anything in it, has appeared meanwhile.
    finally:
        shutil.rmtree(folder, ignore_errors=True)
