"""Habits of public scripts that DALI's manual says little of."""

import ctypes

import numpy as np
import pytest
import torch

from headrace import backend, fn, ops, types
from headrace.errors import ArgumentError
from headrace.pipeline.experimental import pipeline_def
from headrace.plugin.pytorch import DALIGenericIterator, LastBatchPolicy, feed_ndarray, to_torch_type
from tests.support import as_bytes, assert_close, assert_like_dali, build, caffe_labels, picture, run, samples

IMAGES = [picture(5, 7), picture(5, 7, seed=1)]


def test_a_list_of_inputs_applies_the_operator_to_each():
    def graph(fn, _, images, masks, corner):
        pair = fn.slice([images, masks], corner, corner, axes=(0, 1))
        (small, _), (_, size) = fn.resize([images, masks], size=(5, 7), save_attrs=True)
        return [*pair, fn.flip([images]), *fn.cat([images, fn.flip(images)], images), small, size]

    assert_like_dali(graph, IMAGES, IMAGES[::-1], [np.int32([1, 2])] * 2, layout="HWC")


def test_a_list_of_inputs_shares_its_draws():
    first, second = build(lambda fn, _, x: fn.noise.gaussian([x, x], stddev=9), IMAGES).run()
    assert_close(samples(first), samples(second))


def test_a_hand_written_iterator_may_prefetch(database):
    (pipe := caffe_labels(database))._prefetch()
    assert pipe.share_outputs()[0].as_array().ravel().tolist() == [0, 1, 2, 3]


def test_lists_of_inputs_must_have_one_length():
    node = fn.random.uniform()
    with pytest.raises(ArgumentError, match=r"cat: its lists of inputs differ in length: \[2, 3\]"):
        ops.Cat()([node] * 2, [node] * 3)


def test_the_experimental_names_decode(jpegs):
    @pipeline_def(batch_size=2)
    def graph():
        files = fn.external_source([as_bytes(jpegs[:2])])
        return fn.experimental.decoders.image(files), ops.experimental.decoders.Image()(files)

    for batch in graph().run():
        assert isinstance(batch, backend.TensorListCPU) and batch.shape() == [(61, 130, 3), (68, 125, 3)]


def test_outputs_are_copied_to_an_address(device):
    ragged = [np.arange(3, dtype=np.int16), np.arange(10, 15, dtype=np.int16)]
    (batch,) = build(lambda fn, _, data: data, ragged, device=device).run()
    target = batch[0].as_torch().new_full((10,), -1)
    batch.copy_to_external(ctypes.c_void_p(target.data_ptr()))
    assert target.tolist() == [0, 1, 2, 10, 11, 12, 13, 14, -1, -1]
    batch[1].copy_to_external(target.data_ptr(), None, non_blocking=True)
    assert target.tolist() == [10, 11, 12, 13, 14, 12, 13, 14, -1, -1]
    with pytest.raises(ArgumentError, match="null"):
        batch.copy_to_external(ctypes.c_void_p())


def test_feed_ndarray_fills_a_tensor_that_suits(device):
    (batch,) = build(lambda fn, _, data: fn.cast(data, dtype=types.FLOAT), IMAGES, device=device).run()
    target = torch.empty(batch.as_tensor().shape(), dtype=to_torch_type[batch.dtype])
    assert feed_ndarray(batch.as_tensor(), target) is target
    assert_close(list(target.numpy()), samples(batch))
    with pytest.raises(ArgumentError, match=r"float32 of shape \(5, 7, 3\), and .* \(2, 5, 7, 3\)"):
        feed_ndarray(batch[0], target)


def test_a_subclass_may_use_dalis_private_attributes(database):
    class Loader(DALIGenericIterator):
        def __init__(self, pipe):
            self.size = 99
            super().__init__(pipe, ["label"], reader_name="Reader", last_batch_policy=LastBatchPolicy.DROP)

        def __len__(self):
            assert (self._reader_name, self._last_batch_policy) == ("Reader", LastBatchPolicy.DROP)
            return self._size_no_pad // self._shards_num // self._num_gpus // self.batch_size

        def __next__(self):
            return self._first_batch or super().__next__()[0]["label"].ravel().tolist()

    loader = Loader(caffe_labels(database, batch_size=2, num_shards=2))
    assert (len(loader), list(loader), loader.size) == (2, [[0, 1], [2, 3]], 99)


def test_a_random_window_is_that_of_the_random_crops(jpegs):
    def graph(fn, _, files):
        anchor, size = fn.random_crop_generator(fn.peek_image_shape(files), random_area=(0.1, 0.3), seed=4)
        return fn.decoders.image_slice(files, anchor, size, axes=(0, 1))

    files = as_bytes(jpegs)
    wanted = run(lambda fn, _, files: fn.decoders.image_random_crop(files, random_area=(0.1, 0.3), seed=4), files)
    assert_close(run(graph, files), wanted)
