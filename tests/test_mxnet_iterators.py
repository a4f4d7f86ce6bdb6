import gzip
import struct
from types import SimpleNamespace

import numpy as np
import pytest

import headrace as mx
from headrace.errors import ArgumentError, DataError
from headrace.readers.messages import message_class
from tests.support import encode, picture, shared, write_database

DIGITS = np.random.default_rng(0).integers(0, 256, (23, 4, 5), np.uint8)
RAW = np.stack([picture(8, 9, seed=seed).transpose(2, 0, 1) for seed in range(5)])


def arrays(batches):
    pairs = [(batch.data[0].asnumpy(), batch.label[0].asnumpy()) for batch in batches]
    return tuple(map(np.stack, zip(*pairs)))


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape) + array.tobytes()


@pytest.fixture
def digits(tmp_path):
    (tmp_path / "images.gz").write_bytes(gzip.compress(idx(DIGITS)))
    (tmp_path / "labels").write_bytes(idx(np.arange(23, dtype=np.uint8)))
    return {"image": tmp_path / "images", "label": str(tmp_path / "labels")}


def test_mnist_batches_are_mxnets():
    folder = shared("data/mnist")
    files = {"image": folder / "t10k-images-idx3-ubyte", "label": folder / "t10k-labels-idx1-ubyte"}
    data, labels = arrays(mx.io.MNISTIter(**files, batch_size=64, shuffle=False, num_parts=3, part_index=1))
    wanted = np.load(folder / "part1of3.expected.npz")
    np.testing.assert_array_equal(data, wanted["data"], strict=True)
    np.testing.assert_array_equal(labels, wanted["label"], strict=True)


def test_mnist_is_shuffled_once_and_reset_rewinds(digits):
    steps = mx.io.MNISTIter(**digits, batch_size=5, flat=True, num_parts=2, part_index=1, input_shape=(20,))
    assert dict(steps.provide_data + steps.provide_label) == {"data": (5, 20), "softmax_label": (5,)}
    data, labels = arrays(steps)
    assert not list(steps) and sorted(set(labels.ravel())) != list(labels.ravel()) and labels.min() >= 11
    np.testing.assert_array_equal(data * 256, DIGITS[labels.astype(int)].reshape(2, 5, 20))
    steps.reset()
    assert steps.iter_next() and steps.getpad() == 0 and (steps.getlabel() == labels[0]).all()
    steps.reset()
    np.testing.assert_array_equal(arrays(steps)[1], labels)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "does not exist; .*get MNIST's files from https://"),
        (idx(DIGITS)[:-1], "cut short"),
        (gzip.compress(idx(DIGITS))[:-9], "damaged or cut short"),
        (idx(DIGITS[0, 0]), "not an IDX file of images"),
        (idx(DIGITS[:9]), "has 9 images, and .* 23 labels"),
        (bytes([0, 0, 8, 3]) + b"\xff" * 12, "cut short"),
    ],
)
def test_bad_idx_files(digits, tmp_path, content, cause):
    if content:
        (tmp_path / "bad").write_bytes(content)
    with pytest.raises(DataError, match=cause):
        mx.io.MNISTIter(image=tmp_path / "bad", label=digits["label"], batch_size=2)


@pytest.mark.parametrize("name", ["mnist", "raw", "encoded"])
def test_caffe_batches_are_caffes(monkeypatch, name):
    monkeypatch.chdir(shared("data/caffe"))
    wanted = np.load(f"{name}.expected.npz")
    data, labels = arrays(mx.io.CaffeDataIter(prototxt=f"{name}.prototxt", num_examples=wanted["label"].size))
    np.testing.assert_array_equal(labels, wanted["label"], strict=True)
    np.testing.assert_array_equal(data, wanted["data"], strict=True)


def test_mxnets_example_runs_with_only_its_imports_changed(tmp_path, monkeypatch):
    code = shared("seeds/004_cf315cb4fe310212.txt").read_text().partition("\n")[2].replace("mxnet", "headrace")
    exec(code, names := {})
    monkeypatch.chdir(tmp_path)
    arguments = SimpleNamespace(batch_size=50), SimpleNamespace(num_workers=2, rank=1)
    with pytest.raises(DataError, match="downloads nothing"):
        names["get_iterator"]((784,), False)(*arguments)
    (tmp_path / "data").mkdir()
    for part, split in (("train", "train"), ("t10k", "test")):
        (tmp_path / f"mnist_{split}_lmdb").symlink_to(shared("data/caffe/mnist_test_lmdb"))
        for kind in ("images-idx3", "labels-idx1"):
            (tmp_path / "data" / f"{part}-{kind}-ubyte").symlink_to(shared(f"data/mnist/t10k-{kind}-ubyte"))
    made = [steps for caffe in (False, True) for steps in names["get_iterator"]((1, 28, 28), caffe)(*arguments)]
    assert [next(steps).data[0].shape for steps in made] == [(size, 1, 28, 28) for size in (50, 50, 64, 100)]


@pytest.fixture
def layer(tmp_path):
    records = ({"channels": 3, "height": 8, "width": 9, "data": x.tobytes(), "label": i} for i, x in enumerate(RAW))
    write_database(tmp_path / "raw", records)

    def text(transform="", phase="TEST", source="raw", size=2, rest="backend: LMDB"):
        head = f'name: "in" type: "Data" top: "data" include {{ phase: {phase} }} transform_param {{ {transform} }}'
        return f'layer {{ {head}\n data_param {{ source: "{tmp_path / source}" batch_size: {size} {rest} }} }}\n'

    return text


def test_caffe_epochs_wrap_and_skip_no_batch(layer):
    steps = mx.io.CaffeDataIter(prototxt=layer("scale: 0.1 mean_value: 9"), num_examples=5, flat=True, dtype="float64")
    data, labels = arrays(steps)
    np.testing.assert_array_equal(data, (RAW[:4].reshape(2, 2, -1) - 9.0) * np.float32(0.1), strict=True)
    steps.reset()
    assert (labels.tolist(), arrays(steps)[1].tolist()) == ([[0, 1], [2, 3]], [[4, 0], [1, 2]])
    assert steps.provide_label[0].dtype == labels.dtype == np.float64


def test_training_crops_and_mirrors_evenly_after_the_mean(layer, tmp_path):
    mean = picture(8, 9, seed=9).transpose(2, 0, 1).astype(np.float32)
    blob = message_class("BlobProto")(shape={"dim": [1, 3, 8, 9]}, data=mean.ravel())
    (tmp_path / "mean").write_bytes(blob.SerializeToString())
    text = layer(f'crop_size: 7 mirror: true mean_file: "{tmp_path / "mean"}"', "TRAIN", size=600)
    (data,), (labels,) = arrays(mx.io.CaffeDataIter(prototxt=text, num_examples=600, seed=1))
    whole = RAW[labels.astype(int)] - mean
    windows = [whole[..., y : y + 7, x : x + 7][..., ::step] for y in (0, 1) for x in (0, 1, 2) for step in (1, -1)]
    counts = [(window == data).all(axis=(1, 2, 3)).sum() for window in windows]
    assert sum(counts) == 600 and 30 < min(counts) < max(counts) < 75


@pytest.mark.parametrize(
    ("channels", "transform", "wanted"),
    [(1, "", 1), (3, "", 3), (1, "force_color: true", 3), (3, "force_gray: true", 1)],
)
def test_encoded_pictures_keep_their_channels_unless_forced(layer, tmp_path, channels, transform, wanted):
    write_database(tmp_path / "png", [{"data": encode(pixels := picture(6, 7, channels), "PNG"), "encoded": True}])
    data, labels = arrays(mx.io.CaffeDataIter(prototxt=layer(transform, source="png"), num_examples=2))
    pixels = (
        pixels @ [[0.299], [0.587], [0.114]]
        if wanted < channels
        else np.broadcast_to(pixels[..., ::-1], (6, 7, wanted))
    )
    np.testing.assert_allclose(data[0, 0], pixels.transpose(2, 0, 1), atol=1)
    assert labels.tolist() == [[0, 0]]


def test_a_whole_network_as_people_save_it(layer, tmp_path):
    other = (
        'layer { name: "c}" type: "Convolution" param { lr_mult: 1 } convolution_param { pad: [1, 2] engine: CAFFE } }'
    )
    text = (
        f'name: "Net"  # transform_param {{ a: 1 }} é\n{layer(phase="TRAIN", size=3)}{layer("crop_size: 4")}{other}\n'
    )
    (path := tmp_path / "net.prototxt").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    old = layer("crop_size: 5").replace("layer {", "layers {").replace('"Data"', "DATA")
    made = [{"prototxt": text}, {"prototxt": path, "phase": "TEST"}, {"prototxt": old}]
    assert [mx.io.CaffeDataIter(**how).provide_data[0].shape for how in made] == [
        (3, 3, 8, 9),
        (2, 3, 4, 4),
        (2, 3, 5, 5),
    ]


@pytest.mark.parametrize(
    ("how", "kind", "cause"),
    [
        ({"rest": ""}, ArgumentError, "LEVELDB.*reads only LMDB"),
        ({"transform": "crop_sise: 4"}, ArgumentError, "no field 'crop_sise'"),
        ({"transform": "scale: big"}, ArgumentError, "cannot be read: at line 1"),
        ({"transform": "mean_value: [1, 2]"}, ArgumentError, "the mean has 2 channels"),
        ({"transform": 'mean_file: "absent"'}, DataError, "mean_file absent cannot be read"),
        ({"transform": "crop_size: 9"}, DataError, r"\(3, 8, 9\) cannot give one of \(3, 9, 9\), in the record"),
        ({"source": "absent"}, DataError, "absent"),
    ],
)
def test_errors(layer, how, kind, cause):
    with pytest.raises(kind, match=cause):
        next(mx.io.CaffeDataIter(prototxt=layer(**how)))
