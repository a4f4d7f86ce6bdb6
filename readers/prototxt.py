"""Caffe's Data layer, from the text of a layer or of a whole network."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headrace.errors import ArgumentError, DataError
from headrace.readers.messages import message_class
from headrace.types import Array

PHASES = ("TRAIN", "TEST")


@dataclass(frozen=True)
class DataLayer:
    source: str
    batch_size: int
    is_training: bool
    scale: float
    mean: Array | None  # CHW. For `mean_value`, it is one pixel.
    crop_size: int
    mirror: bool
    channels: int | None  # that encoded pictures are forced to


def _phase_of(layer: Any) -> int | None:
    own = [layer] if hasattr(layer, "phase") else []
    if rules := [rule for rule in (*own, *layer.include) if rule.HasField("phase")]:
        return rules[0].phase
    return next((1 - rule.phase for rule in layer.exclude if rule.HasField("phase")), None)


def parse(text: str, phase: str | None = None) -> DataLayer:
    """The first Data layer, or the first that is in `phase`."""
    from google.protobuf import text_format

    if phase not in (None, *PHASES):
        raise ArgumentError(f"phase={phase!r} is not 'TRAIN' or 'TEST'")
    try:
        net = text_format.Parse(text.removeprefix("\ufeff"), message_class("Net")(), allow_unknown_field=True)
    except text_format.ParseError as error:
        raise ArgumentError(f"the prototxt cannot be read: at line {error}") from None
    layers = [
        one
        for one in (*net.layer, *net.layers)
        if one.HasField("data_param") and getattr(one, "type", "Data") == "Data"
    ]
    layers = [layer for layer in layers if phase is None or _phase_of(layer) in (None, PHASES.index(phase))]
    if not layers:
        raise ArgumentError(f"the prototxt has no Data layer with a data_param{f' for {phase}' * bool(phase)}")
    _check_spelling(text)
    data, change = layers[0].data_param, layers[0].transform_param
    for field, value in data.ListFields():  # Old networks have these in data_param.
        if field.name in change.DESCRIPTOR.fields_by_name:
            setattr(change, field.name, value)
    if not data.backend:
        raise ArgumentError(
            f"{data.source} has the backend LEVELDB, which is the default, and headrace reads only LMDB; "
            "convert the database if need be, and add `backend: LMDB` to data_param"
        )
    if not (data.source and data.batch_size):
        raise ArgumentError("data_param needs a source and a batch_size")
    colour = change.force_color or data.force_encoded_color
    if (colour and change.force_gray) or (change.mean_file and change.mean_value):
        raise ArgumentError("force_color and force_gray cannot both be set, nor can mean_file and mean_value")
    values = np.array(change.mean_value, np.float32).reshape(-1, 1, 1) if change.mean_value else None
    mean = _read_mean(change.mean_file) if change.mean_file else values
    is_training = phase == "TRAIN" if phase else not _phase_of(layers[0])
    channels = 3 if colour else 1 if change.force_gray else None
    return DataLayer(
        data.source, data.batch_size, is_training, change.scale, mean, change.crop_size, change.mirror, channels
    )


def _check_spelling(text: str) -> None:
    """The parser skips the fields of other layers, and would skip a misspelt one that changes pixels too."""
    bare = re.sub(r"""#.*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", "", text)
    for block, message in (("transform_param", "Transformation"), ("data_param", "DataParameter")):
        known = message_class(message).DESCRIPTOR.fields_by_name
        for body in re.findall(rf"\b{block}[\s:]*{{([^{{}}]*)}}", bare):
            if unknown := [name for name in re.findall(r"\b(\w+)\s*:", body) if name not in known]:
                raise ArgumentError(f"{block} has no field {unknown[0]!r}; it has {', '.join(known.keys())}")


def _read_mean(path: str) -> Array:
    from google.protobuf.message import DecodeError

    try:
        blob = message_class("BlobProto").FromString(Path(path).read_bytes())
        shape = blob.shape.dim[-3:] or (blob.channels, blob.height, blob.width)
        mean = np.array(blob.data or blob.double_data, np.float64).reshape(shape)
    except OSError as error:
        raise DataError(f"the mean_file {path} cannot be read: {error.strerror}") from error
    except (DecodeError, ValueError) as error:
        raise DataError(f"the mean_file {path} is not a BlobProto of one picture, or is cut short") from error
    if not mean.size:
        raise DataError(f"the mean_file {path} is empty")
    return mean.reshape(-1, *mean.shape[-2:])
