"""`Pipeline` subclasses, `ops`, and DALI's old names."""

import gc
import importlib
import threading

import numpy as np
import pytest
from PIL import Image

import headrace
from docs import reference
from headrace import Pipeline, fn, ops, types
from headrace.errors import ArgumentError
from headrace.plugin.pytorch import DALIGenericIterator
from tests.support import BUILT, assert_close, assert_like_dali, build, labels_of, picture, pillow, run, samples

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
IMAGES = [picture(21, 30), picture(26, 17, seed=1)]


def old_style(library, database, device):
    ops, types = library.ops, library.types

    class Augment(library.Pipeline):
        def __init__(self):
            super().__init__(3, 2, None, seed=7, exec_async=False, exec_pipelined=False)
            self.name, self.device, self.scheduler, self.calls = "pipe", device, None, 0
            self.reader = ops.CaffeReader(path=str(database), shard_id=1, num_shards=2, prefetch_queue_depth=1)
            self.decode = ops.ImageDecoder(device="cpu", output_type=types.RGB)
            self.anchor, self.extent = ops.ExternalSource(), ops.ExternalSource()
            self.matrix = ops.ExternalSource(lambda: [np.float32([[1, 0.1, 2], [0, 0.9, 1]])] * self.batch_size)
            self.slice = ops.Slice(device=device, axis_names="HW", axes=None)
            self.warp = ops.WarpAffine(device=device, size=None, fill_value=42, output_dtype=types.FLOAT)
            self.invert = ops.PythonFunction(lambda image: 255 - image)
            self.crop = ops.Crop(device=device, crop=(20, 20), crop_pos_x=0.3, image_type=types.RGB)
            self.label = ops.Reshape(layout="HWC")

        def define_graph(self):
            jpegs, labels = self.reader(name="Reader")
            images = self.label(self.invert(self.decode(jpegs)))
            images = images.gpu() if device == "gpu" else images
            self.anchors, self.extents = self.anchor(), self.extent()
            part = self.slice(images, self.anchors, self.extents)
            return (
                self.crop(part),
                self.crop(self.warp(images, self.matrix()), crop_pos_y=0.2),
                labels,
                np.int32([4, 5]),
            )

        def iter_setup(self):
            self.calls += 1
            self.feed_input(self.anchors, [np.float32([0.1, 0.05 * self.calls])] * 3)
            self.feed_input(self.extents, np.full((3, 2), 0.5, np.float32))

    return Augment()


def test_a_subclass_with_old_names_gives_dalis_results(database, device):
    BUILT.add(ours := old_style(headrace, database, device))
    theirs = old_style(pytest.importorskip("nvidia.dali"), database, "cpu")
    for _ in range(3):
        for got, wanted in zip(ours.run(), theirs.run(), strict=True):
            assert_close(samples(got), samples(wanted), 0.01)
    assert ours.epoch_size("Reader") == 10


class Counting(Pipeline):
    def __init__(self, batch_size):
        super().__init__(batch_size)
        self.batch_size, self.numbers = batch_size, iter(range(3))

    def define_graph(self):
        assert Pipeline.current() is self
        return ops.ExternalSource(name="numbers")()

    def iter_setup(self):
        try:
            self.feed_input("numbers", np.full(self.batch_size, next(self.numbers)))
        except StopIteration:
            self.numbers = iter(range(3))
            raise


def test_iter_setup_ends_epochs_and_a_dropped_subclass_stops_its_threads():
    gc.disable()
    try:
        loader = DALIGenericIterator(Counting(2), ["x"])
        assert [[step[0]["x"][0].item() for step in loader] for _ in range(2)] == [[0, 1, 2]] * 2
        planners = [thread for thread in threading.enumerate() if thread.name.startswith("headrace-planner")]
        del loader
        for thread in planners:
            thread.join(30)
        assert planners and not any(thread.is_alive() for thread in planners)
    finally:
        gc.enable()


def test_scheduling_by_hand():
    BUILT.add(pipe := Counting(1))
    for wanted in range(3):
        pipe.schedule_run()
        assert labels_of(pipe.share_outputs()) == [wanted]
        pipe.release_outputs()


def test_the_names_that_dali_dropped(database, jpegs, decoder_device):
    def graph(*_):
        encoded, _ = ops.CaffeReader(path=database, skip_cached_images=True, stick_to_shard=True)()
        cached = {"cache_size": 100, "cache_threshold": 250 * 250, "cache_type": "threshold", "cache_debug": False}
        images = ops.nvJPEGDecoder(device=decoder_device, **cached)(encoded)
        normalize = ops.NewCropMirrorNormalize(output_dtype=types.UINT8, output_layout=types.NHWC, image_type=types.RGB)
        cropped = ops.HostDecoderCrop(device="cpu", crop=(9, 9), crop_pos_x=0, crop_pos_y=0)(encoded)
        return ops.HostDecoder(device="cpu", output_type=types.RGB)(encoded), normalize(images), cropped

    whole, normalized, cropped = map(samples, build(graph).run())
    assert_close(whole, list(map(pillow, jpegs[:4])))
    assert_close(normalized, whole, 0 if decoder_device == "cpu" else 6)
    assert_close(cropped, [image[:9, :9] for image in whole])
    assert ops.nvJPEGDecoder().device == "mixed" and fn.image_decoder_random_crop is fn.decoders.image_random_crop


def test_each_class_has_dalis_name_and_an_importable_path():
    dali = pytest.importorskip("nvidia.dali")
    for function in reference.operators():
        family, _, name = f".{function.kind}".rpartition(".")
        made = ops.operator_class(function, "").__name__
        assert getattr(importlib.import_module(f"headrace.ops{family}"), made).function is function
        if hasattr(importlib.import_module(f"{dali.__name__}.fn{family}"), name):  # Some are headrace's own.
            assert hasattr(importlib.import_module(f"{dali.__name__}.ops{family}"), made), function.kind
    with pytest.raises(AttributeError, match=r"ops\.readers\.Video is not implemented"):
        ops.readers.Video  # noqa: B018


def test_an_object_is_called_again_with_fresh_draws_unless_it_has_a_seed():
    free, seeded = ops.Uniform(range=(0, 1)), ops.random.Uniform(range=(0, 1), seed=42)
    outputs = build(lambda *_: (free(), free(), seeded(), seeded())).run()
    assert labels_of(outputs, 0) != labels_of(outputs, 1) and labels_of(outputs, 2) == labels_of(outputs, 3)


def test_subclassing_and_composing(device):
    class Mirror(ops.Flip):
        def __init__(self):
            super().__init__(horizontal=1, device=device)

        def __call__(self, images):
            return super().__call__(images, vertical=1)

    both = ops.PythonFunction(function=lambda image: (image, image // 2), num_outputs=2, output_layouts="HWC")
    chain = ops.Compose([ops.Compose([both, lambda whole, half: whole - half]), Mirror()])
    assert_close(run(lambda _, __, x: chain(x), IMAGES), [(image - image // 2)[::-1, ::-1] for image in IMAGES])


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ops.Resize(sise=3), r"(?s)resize: there is no argument 'sise'.*test_class_api"),
        (lambda: ops.Flip(horizontal=1)(1, horizontal=0), "flip: the argument 'horizontal' was given already"),
        (lambda: ops.Cast(dtype=types.FLOAT, output_dtype=types.FLOAT), "cast: dtype is given twice"),
        (lambda: ops.Flip(IMAGES), "flip: inputs go in the call"),
        (lambda: ops.Cast()(1), "cast: the argument 'dtype' is required"),
    ],
)
def test_errors(make, cause):
    with pytest.raises(ArgumentError, match=cause):
        make()


def test_python_functions_for_a_whole_batch_with_several_outputs():
    def function(images):
        return [image.mean(axis=(0, 1), dtype=np.float32) for image in images], [np.int32(x.shape) for x in images]

    assert_like_dali(
        lambda fn, _, x: fn.python_function(x, function=function, num_outputs=2, batch_processing=True), IMAGES
    )


def test_operators_that_only_have_effects(tmp_path, monkeypatch, device):
    monkeypatch.chdir(tmp_path)
    seen, images = [], [IMAGES[0], IMAGES[1][..., :1]]

    def graph(fn, _, x):
        fn.python_function(x.cpu(), function=lambda image: seen.append(image.shape), num_outputs=0)
        ops.DumpImage(device=device, suffix="kept", preserve=True)(x)
        fn.dump_image(x, suffix="pruned")
        return fn.dump_image(fn.flip(x), suffix="out")

    assert_close(run(graph, images, device=device), [image[:, ::-1] for image in images])
    assert sorted(file.name for file in tmp_path.iterdir()) == [f"{i}-{s}-0.ppm" for i in "01" for s in ("kept", "out")]
    assert_close([np.atleast_3d(Image.open(f"{index}-kept-0.ppm")) for index in range(2)], images)
    assert seen == [image.shape for image in images]
