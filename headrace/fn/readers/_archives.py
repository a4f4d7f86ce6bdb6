"""Readers of files that hold many records."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Literal, Unpack

from headrace import types
from headrace.errors import ArgumentError
from headrace.fn._declaration import Definition
from headrace.fn.readers._shared import Path, ReaderArguments, listed, reader, reader_definition
from headrace.readers.caffe2 import NO_LABEL, Caffe2Dataset, Contents
from headrace.readers.record_io import RecordIODataset
from headrace.readers.tfrecord import Feature, TFRecordDataset
from headrace.readers.webdataset import Components, WebDataset
from headrace.types import DALIDataType

__all__ = ["caffe2", "mxnet", "tfrecord", "webdataset"]
Paths = Path | Sequence[Path]


def _with_indexes(paths: Paths, indexes: Paths | None, may_share: bool = False) -> tuple[list[Path], list[Path]]:
    files, index_files = listed(paths), listed(indexes or [])
    if not files:
        raise ArgumentError("the list of paths is empty")
    if len(index_files) not in (0, len(files), int(may_share)):
        raise ArgumentError(f"there are {len(index_files)} index files for {len(files)} files; give one each, or none")
    return files, index_files


@reader
def webdataset(
    *,
    paths: Paths,
    ext: str | Sequence[str],
    index_paths: Paths | None = None,
    dtypes: DALIDataType | Sequence[DALIDataType] | None = None,
    missing_component_behavior: Literal["empty", "skip", "error", ""] = "empty",
    case_sensitive_extensions: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read tar archives, in which the files of one sample have the same name up to its first dot.

    Each of `ext` is an output: the bytes of the sample's file with that extension, or with one of several, as in
    "jpg;png". `dtypes` reads them as other types. `missing_component_behavior` is for a sample with no such file.

    >>> jpegs, classes = fn.readers.webdataset(paths=folder / "train.tar", ext=["jpg;png", "cls"])
    """
    if not (extensions := listed(ext)):
        raise ArgumentError("ext is an empty list")
    kinds = [types.UINT8] * len(extensions) if dtypes is None else listed(dtypes)
    if len(kinds) != len(extensions):
        raise ArgumentError(f"there are {len(kinds)} dtypes for the {len(extensions)} outputs in ext")
    if unknown := {types.BFLOAT16, types.NO_TYPE} & set(kinds):
        raise ArgumentError(f"dtypes cannot have {min(unknown).name}")
    storage = [kind.storage for kind in kinds]
    components = Components(extensions, storage, case_sensitive_extensions, missing_component_behavior)
    open_dataset = partial(WebDataset, *_with_indexes(paths, index_paths), components)
    return reader_definition(open_dataset, arguments, len(extensions) if len(extensions) > 1 else None)


@reader
def mxnet(*, path: Paths, index_path: Paths | None = None, **arguments: Unpack[ReaderArguments]) -> Definition:
    """Read encoded pictures and float32 labels from MXNet's RecordIO files. A record may have a list of labels.

    There may be an index for each file, or one whose offsets count through all the files.

    >>> jpegs, labels = fn.readers.mxnet(path=folder / "train.rec", index_path=folder / "train.idx")
    """
    return reader_definition(partial(RecordIODataset, *_with_indexes(path, index_path, may_share=True)), arguments, 2)


@reader
def tfrecord(
    path: Paths,
    index_path: Paths | None = None,
    features: Mapping[str, Feature] | None = None,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read TensorFlow's `Example` records, as a dict with an output for each of `features`.

    Those are described with `FixedLenFeature` and `VarLenFeature` from `headrace.tfrecord`.

    >>> jpegs = fn.readers.tfrecord(
            path=folder / "train.tfrecord",
            features={"image/encoded": tfrecord.FixedLenFeature((), tfrecord.string, "")},
        )["image/encoded"]
    """
    if not features or not all(isinstance(name, str) and isinstance(one, Feature) for name, one in features.items()):
        raise ArgumentError("features must map names to a FixedLenFeature or VarLenFeature of headrace.tfrecord")
    open_dataset = partial(TFRecordDataset, *_with_indexes(path, index_path), dict(features))
    return reader_definition(open_dataset, arguments, list(features))


@reader
def caffe2(
    *,
    path: Paths,
    image_available: bool = True,
    label_type: int = 0,
    num_labels: int = 1,
    additional_inputs: int = 0,
    bbox: bool = False,
    **arguments: Unpack[ReaderArguments],
) -> Definition:
    """Read Caffe2's LMDB databases: a picture, its labels, so many `additional_inputs`, and with `bbox` a box.

    `label_type` is 0 for one label, 1 for indices that become a row of `num_labels` ones and zeros, 2 for a row as
    stored, 3 for indices with weights, and 4 for none.

    >>> jpegs, labels = fn.readers.caffe2(path=folder / "caffe2_lmdb")
    """
    if not 0 <= label_type <= NO_LABEL:
        raise ArgumentError(f"label_type={label_type} must be from 0 to {NO_LABEL}")
    if num_labels < 1 or additional_inputs < 0:
        raise ArgumentError(
            f"num_labels={num_labels} must be positive, and additional_inputs={additional_inputs} at least 0"
        )
    contents = Contents(image_available, label_type, num_labels, additional_inputs, bbox)
    if not contents.outputs:
        raise ArgumentError("with no picture and no label, there is nothing to read")
    open_dataset = partial(Caffe2Dataset, _with_indexes(path, None)[0], contents)
    return reader_definition(open_dataset, arguments, contents.outputs if contents.outputs > 1 else None)
