"""The parts of Caffe's protobuf messages that headrace uses. Their field numbers are those of `caffe.proto`."""

from functools import cache
from typing import Any

# A field is its number, name and type. A star repeats it, and a default may follow.
_MESSAGES = {
    "Datum": "1 channels int32, 2 height int32, 3 width int32, 4 data bytes, 5 label int32, 6 float_data float*, "
    "7 encoded bool",
    "BlobShape": "1 dim int64*",
    "BlobProto": "1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float*, 7 shape BlobShape, "
    "8 double_data double*",
    "Transformation": "1 scale float 1, 2 mirror bool, 3 crop_size uint32, 4 mean_file string, 5 mean_value float*, "
    "6 force_color bool, 7 force_gray bool",
    "DataParameter": "1 source string, 2 scale float 1, 3 mean_file string, 4 batch_size uint32, 5 crop_size uint32, "
    "6 mirror bool, 7 rand_skip uint32, 8 backend Backend, 9 force_encoded_color bool, 10 prefetch uint32",
    "Rule": "1 phase Phase",
    "Layer": "8 include Rule*, 9 exclude Rule*, 10 phase Phase, 100 transform_param Transformation, "
    "107 data_param DataParameter, 2 type string",
    "OldLayer": "32 include Rule*, 33 exclude Rule*, 36 transform_param Transformation, 11 data_param DataParameter",
    "Net": "2 layers OldLayer*, 100 layer Layer*",
}
_ENUMS = {"Phase": ["TRAIN", "TEST"], "Backend": ["LEVELDB", "LMDB"]}


@cache
def _pool() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool

    file, kinds = descriptor_pb2.FileDescriptorProto(name="caffe.proto"), descriptor_pb2.FieldDescriptorProto
    for name, values in _ENUMS.items():
        file.enum_type.add(name=name, value=[{"name": value, "number": place} for place, value in enumerate(values)])
    for message, text in _MESSAGES.items():
        fields = file.message_type.add(name=message).field
        for number, name, spelled, *default in map(str.split, text.split(", ")):
            kind = spelled.removesuffix("*")
            how = {"type_name": kind} if kind[0].isupper() else {"type": getattr(kinds, f"TYPE_{kind.upper()}")}
            label = kinds.LABEL_OPTIONAL if kind == spelled else kinds.LABEL_REPEATED
            fields.add(name=name, number=int(number), label=label, default_value=next(iter(default), None), **how)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def message_class(name: str = "Datum") -> Any:
    from google.protobuf import message_factory

    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))
