import numpy as np
import pytest

from headrace import fn, pipeline_def, types
from headrace.errors import ArgumentError
from tests.support import assert_like_dali, picture, run

BYTES = [np.arange(24, dtype=np.uint8).reshape(3, 8), np.arange(8, dtype=np.uint8).reshape(2, 4)]


def test_reinterpret_is_dalis(device):
    def graph(fn, types, data):
        words = fn.reinterpret(fn.cast(data + 1, dtype=types.UINT8), dtype=types.INT32)
        return [
            words,
            words + 1,
            fn.reinterpret(words, dtype=types.INT16),
            fn.reinterpret(data, dtype=types.INT64, shape=[-1]),
            fn.reinterpret(data, dtype=types.INT16, shape=[2, -1]),
            fn.reinterpret(data, dtype=types.INT8, rel_shape=[2, 0.5], layout="AB"),
            fn.reinterpret(data, layout="XY"),
        ]

    assert_like_dali(graph, BYTES, layout="HW", device=device)


def test_reinterpret_in_a_branch_reads_only_its_own_samples(device):
    @pipeline_def(batch_size=3, enable_conditionals=True)
    def graph():
        data = fn.external_source([[np.full(size, size, np.uint8) for size in (2, 3, 4)]], device=device)
        if fn.external_source([list(np.bool_([1, 0, 1]))]):
            result = fn.reinterpret(data, dtype=types.INT16)
        else:
            result = fn.cast(data, dtype=types.INT16)
        return result

    assert [np.array(sample).tolist() for sample in graph().run()[0]] == [[514], [3, 3, 3], [1028, 1028]]


def test_per_frame_gives_each_frame_its_own_argument():
    def graph(fn, _, clips, gains):
        marked = fn.per_frame(gains)
        return marked, fn.brightness(clips, brightness=marked), fn.per_frame(fn.reshape(clips, layout=""))

    assert_like_dali(graph, [np.stack([picture(4, 5)] * 2)], [np.float32([0.5, 1.0])], layout="FHWC", tolerance=1)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda fn, types, data: fn.reinterpret(data, dtype=types.INT64), "4 bytes are not a whole number of int64"),
        (lambda fn, types, data: fn.reinterpret(data, dtype=types.INT16, rel_shape=[1, 1]), "differ in size"),
        (lambda fn, _, data: fn.per_frame(data), "'HW' does not start with F"),
        (lambda fn, _, data: fn.get_property(data, key="source_info"), "not that of external_source"),
    ],
)
def test_bad_arguments_are_named(graph, message):
    with pytest.raises(ArgumentError, match=message):
        run(graph, BYTES, layout="HW")


def test_properties_are_dalis(tmp_path, jpegs):
    for name, jpeg in zip(["cat/a.jpg", "dog/long.jpg"], jpegs):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(jpeg)

    def graph(fn, _):
        images = fn.decoders.image(files := fn.readers.file(file_root=str(tmp_path))[0])
        return [*fn.get_property([files, images], key="source_info"), fn.get_property(images, key="layout")]

    assert_like_dali(graph)
