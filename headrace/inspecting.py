"""`headrace inspect`."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from headrace.errors import DataError
from headrace.opening import Source
from headrace.readers import jpeg_header
from headrace.readers.labels import numbers_in
from headrace.readers.pictures import AS_STORED, Pictures
from headrace.readers.samples import Samples
from headrace.readers.signatures import formats_of
from headrace.sheets import show
from headrace.sweeping import Faults, decode_each, sweep
from headrace.types import Array

_ON_SHEET, _LARGEST_SHOWN, _LISTED = 24, 1024, 10
_LONGEST_TEXT = 200  # bytes; a longer label is taken for a mask or the like


@dataclass
class _Tally:
    encodings: Counter[str] = field(default_factory=Counter)
    shapes: Counter[tuple[int, ...]] = field(default_factory=Counter)
    labels: Counter[Any] = field(default_factory=Counter)
    label_sizes: Counter[int] = field(default_factory=Counter)
    stored: int = 0  # bytes

    def add(self, other: "_Tally") -> None:
        for name in ("encodings", "shapes", "labels", "label_sizes"):
            getattr(self, name).update(getattr(other, name))
        self.stored += other.stored


def _raw(images: Samples, sample: int) -> Array:
    """As the reader gives it."""
    array = images[sample]
    return array.transpose(1, 2, 0) if images.layout == "CHW" else array.T if "R" in images.layout else array


def _label(source: Source, outputs: list[Samples], sample: int) -> list[Any]:
    """Its numbers, or its text."""
    if source.label_output is None:
        return []
    label = outputs[source.label_output][sample]
    if label.dtype != np.uint8 or not label.size:
        return label.ravel().tolist()
    if label.size > _LONGEST_TEXT:
        return ["(bytes)"]
    numbers = numbers_in(text := label.tobytes())
    return [repr(text.decode(errors="replace"))] if numbers is None else np.ravel(numbers).tolist()


def _encodings(pictures: Pictures) -> Iterator[str]:
    files = pictures.files
    for sample, form in enumerate(formats_of(files.data, files.offsets, files.shapes[:, 0]).tolist()):
        header = pictures.headers[sample]
        is_progressive = form == "JPEG" and int(files[sample][header[jpeg_header.FRAME] + 1]) & 3 == 2
        white, channels = int(pictures.whites[sample]), int(pictures.channels[sample])
        colours = {1: "grey", 2: "grey with alpha", 3: "", 4: "with alpha"}.get(channels, f"{channels} bands")
        is_wide = sample in pictures.others and pictures.others[sample][1].itemsize == 4
        colours = "CMYK" if header[jpeg_header.COMPONENTS] == 4 else colours if white or is_wide else "palette"
        depth = f"{white.bit_length()}-bit" * (white not in (0, 255))
        if is_wide:
            depth = {0: "wide integer", 1: "float"}.get(white, f"signed {white.bit_length() + 1}-bit")
        yield " ".join(filter(None, ["progressive" * is_progressive, depth, form, colours]))


def _examine(source: Source, verify: bool, outputs: list[Samples], records: Array) -> tuple[_Tally, Faults]:
    images, tally, faults = outputs[0], _Tally(), {}
    if source.is_encoded(images):
        pictures = Pictures(images, AS_STORED, upright=True, deep=True)
        encodings, shapes = list(_encodings(pictures)), list(map(tuple, pictures.shapes[:, :2].tolist()))
        faults = decode_each(Pictures(images, 3, upright=False), lambda *_: None) if verify else {}
    else:
        encodings = [f"raw {images.data.dtype}"] * len(records)
        shapes = [_raw(images, sample).shape for sample in range(len(records))]
    for sample in (sample for sample in range(len(records)) if sample not in faults):
        tally.encodings[encodings[sample]] += 1
        tally.shapes[shapes[sample]] += 1
        tally.labels.update(label := _label(source, outputs, sample))
        tally.label_sizes[len(label)] += 1
        tally.stored += images[sample].nbytes
    return tally, faults


def _listed(counts: Counter[Any], name: Any = str) -> str:
    shown = ", ".join(f"{name(key)} ({count:,})" for key, count in counts.most_common(_LISTED))
    return shown + f", and {len(counts) - _LISTED:,} more" * (len(counts) > _LISTED)


def _spread(values: Any, counts: Any) -> str:
    ordered = np.sort(np.repeat(values, counts))
    return f"{ordered[0]:,.7g} to {ordered[-1]:,.7g}, median {ordered[len(ordered) // 2]:,.7g}"


def _class_name(source: Source, label: Any) -> str:
    if isinstance(label, str):
        return label
    return f"{label:.0f} {source.classes[int(label)]}" if label in range(len(source.classes)) else f"{label:.0f}"


def _about_labels(source: Source, tally: _Tally) -> dict[str, str]:
    labels, sizes = tally.labels, tally.label_sizes
    if not labels:
        return {"Classes": "none"}
    lines = {} if set(sizes) == {1} else {"Labels per record": _spread(list(sizes), list(sizes.values()))}
    if any(isinstance(label, float) and not label.is_integer() for label in labels):
        numbers = {label: count for label, count in labels.items() if not isinstance(label, str)}
        return {"Labels": f"floats, {_spread(list(numbers), list(numbers.values()))}"} | lines
    return {
        "Classes": f"{len(labels):,}",
        "Records per class": _spread(list(labels.values()), 1),
        "Largest classes": _listed(labels, partial(_class_name, source)),
    } | lines


def _about_sizes(tally: _Tally) -> dict[str, str]:
    lines = {"Sizes": _listed(tally.shapes, lambda shape: " x ".join(map(str, shape)) or "a scalar")}
    if len(tally.shapes) > 1 and min(map(len, tally.shapes)) > 1:
        for axis, name in enumerate(("Height", "Width")):
            lines[name] = _spread([shape[axis] for shape in tally.shapes], list(tally.shapes.values()))
    average = tally.stored / tally.shapes.total() / 1e3
    return lines | {"Data": f"{tally.stored / 1e6:,.1f} MB, {average:,.1f} kB a record"}


def _tiles(source: Source, outputs: list[Samples], records: Array) -> tuple[list[tuple[Array, list[Any]]], Faults]:
    images, tiles = outputs[0], []

    def keep(sample: int, pixels: Array) -> None:
        step = max(pixels.shape[:2]) // _LARGEST_SHOWN + 1
        tiles.append((pixels[::step, ::step].copy(), _label(source, outputs, sample)))

    if source.is_encoded(images):
        return tiles, decode_each(Pictures(images, 3, upright=True), keep)
    for sample in range(len(records)) if images.shapes.shape[1] in (2, 3) else ():
        pixels = np.atleast_3d(_raw(images, sample))
        keep(sample, pixels[..., ::-1] if source.reader in ("caffe", "caffe2") else pixels)  # Theirs are BGR.
    return tiles, {}


def _save_sheet(source: Source, path: Path) -> bool:
    """Returns whether there was anything to show."""
    chosen = _evenly(len(source.dataset), _ON_SHEET)
    tiles = [tile for own, _ in sweep(source.dataset, chosen, partial(_tiles, source), 1, "") for tile in own or ()]
    if tiles:
        images, labels = zip(*tiles)
        show(list(images), labels if any(labels) else None, path=path, names=source.classes)
    return bool(tiles)


def _evenly(total: int, most: int) -> Array:
    return np.linspace(0, total - 1, min(total, most)).astype(np.int64)


def run(source: Source, verify: bool, limit: int | None, sheet: Path | None, threads: int) -> None:
    total, tally, bad = len(source.dataset), _Tally(), 0
    records, title = _evenly(total, limit or total), "Verifying" if verify else "Inspecting"
    for own, complaints in sweep(source.dataset, records, partial(_examine, source, verify), threads, title):
        tally.add(own or _Tally())
        bad += len(complaints)
        for complaint in complaints:
            tqdm.write(complaint)
    lines = {
        "Format": f"{source.format}, for fn.readers.{source.reader}",
        "Records": f"{total:,}" + f"; what follows is of {len(records):,}" * (len(records) < total),
        "Note": source.note,
    }
    if tally.shapes:
        lines |= _about_labels(source, tally) | _about_sizes(tally) | {"Encodings": _listed(tally.encodings)}
    lines["Bad records"] = f"{bad:,}" + ", by their headers; --verify decodes them all" * (not verify)
    print("\n".join(f"{name}: {text}" for name, text in lines.items() if text))
    if sheet and _save_sheet(source, sheet):
        print(f"Contact sheet: {sheet}")
    if bad:
        raise DataError(f"bad records: {bad:,}, listed above")
