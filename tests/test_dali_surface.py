"""The less travelled names of DALI's API: each works, or says that it is absent."""

import re
from importlib import import_module

import numpy as np
import pytest
import torch

import headrace
from headrace import Pipeline, backend, fn, ops, types
from headrace.errors import ArgumentError
from headrace.plugin.pytorch import DALIGenericIterator
from headrace.tensors import TensorCPU, TensorListCPU, TensorListGPU
from tests.support import build, caffe_labels

ARRAY = np.arange(12, dtype=np.int16).reshape(2, 1, 6, 1)


def objects(dali):
    pipe = dali.Pipeline(2, 1, None)
    with pipe:
        pipe.set_outputs(node := dali.fn.random.uniform(shape=[2]))
    (batch,) = pipe.run()
    return pipe, node, batch, batch[0]


def test_each_public_attribute_of_dalis_is_present_or_explained():
    for theirs, ours in zip(objects(pytest.importorskip("nvidia.dali")), objects(headrace)):
        assert [name for name in dir(theirs) if name[0] != "_" and name not in dir(ours)] == []


def test_an_absent_attribute_gives_advice():
    pipe, node, _, sample = objects(headrace)
    for owner, name in (pipe, "serialize"), (Pipeline, "deserialize"), (node, "source_info"), (sample, "source_info"):
        with pytest.raises(AttributeError, match=rf"does not support \w+\.{name}: \w+"):
            getattr(owner, name)
    pipe.num_outputs = 3
    assert pipe.num_outputs == 3


@pytest.mark.parametrize("name", ["plugin.triton", "plugin_manager", "plugin.pytorch.experimental.proxy"])
def test_an_absent_module_gives_advice(name):
    with pytest.raises(ImportError, match=f"does not support DALI's {name.removesuffix('.proxy')}: "):
        import_module(f"headrace.{name}")


def test_dalis_other_paths_import():
    assert import_module("headrace.backend_impl").TensorListGPU is TensorListGPU
    assert import_module("headrace.fn.experimental.decoders").image is fn.decoders.image
    assert import_module("headrace.plugin.pytorch.fn").torch_python_function is fn.torch_python_function
    assert ops.TransformTranslation.function is fn.transforms.translation


def test_tuning_changes_nothing():
    backend.SetHostBufferShrinkThreshold(1)
    backend.PreallocateDeviceMemory(1 << 40, 0)
    backend.ReleaseUnusedMemory()
    pipe = Pipeline(2, 1, exec_async=False, stream_policy=headrace.StreamPolicy.SINGLE)
    pipe.set_outputs(fn.external_source(headrace.pickling.pickle_by_value(lambda: ARRAY)))
    assert (pipe.run()[0].as_array() == ARRAY).all() and not pipe.exec_async
    with pytest.raises(ArgumentError, match="cuda_stream=5 is not supported"):
        pipe.share_outputs(cuda_stream=5)


@pytest.mark.parametrize("dim", [None, 0, 1, -1])
def test_squeeze_is_like_dalis(dim):
    theirs = pytest.importorskip("nvidia.dali.tensors").TensorCPU(ARRAY.copy(), "DHWC")
    ours = TensorCPU(ARRAY, "DHWC")
    assert (ours.squeeze(dim), ours.shape(), ours.layout()) == (theirs.squeeze(dim), theirs.shape(), theirs.layout())


@pytest.mark.parametrize(
    "make",
    [
        lambda: TensorListCPU(ARRAY, "HWC"),
        lambda: TensorListCPU([TensorCPU(sample, "HWC") for sample in ARRAY]),
        lambda: [TensorCPU(torch.from_numpy(sample).__dlpack__(), "HWC") for sample in ARRAY],
    ],
)
def test_a_source_takes_tensors_made_by_hand(make):
    pipe = Pipeline(2, 1)
    pipe.set_outputs(fn.external_source(make))
    (batch,) = pipe.run()
    assert batch.layout() == "HWC" and np.array_equal(batch.as_array(), ARRAY)
    with pytest.raises(ArgumentError, match="'HW' does not suit 3 axes"):
        batch.set_layout("HW")


def test_a_ragged_batch_reshapes(device):
    (batch,) = build(lambda fn, _, data: data, [np.int16([1]), np.int16([2, 3, 4])], device=device).run()
    assert batch.as_reshaped_tensor([2, 2]).as_torch().tolist() == [[1, 2], [3, 4]]


def test_a_copy_of_dalis_iterator_can_drive_a_pipeline(database):
    pipe = caffe_labels(database)
    assert pipe.empty()
    with pipe._check_api_type_scope(types.PipelineAPIType.ITERATOR):
        pipe.schedule_run()
        assert not pipe.empty()
        assert pipe.share_outputs(None)[0].as_array().ravel().tolist() == [0, 1, 2, 3]


def test_a_pipeline_of_length_zero_is_still_fed_and_preserved():
    class Endless(Pipeline):
        def __len__(self):
            return 0

        def define_graph(self):
            fn.python_function(data := fn.external_source(name="data"), function=seen.append, num_outputs=0)
            return data

        def iter_setup(self):
            self.feed_input("data", ARRAY)

    seen, pipe = [], Endless(2, 1)
    assert np.array_equal(pipe.run()[0].as_array(), ARRAY) and seen
    pipe.close()


@pytest.mark.parametrize("auto_reset", [False, True])
def test_a_subclass_is_reset_once_between_epochs(database, auto_reset):
    class Loader(DALIGenericIterator):
        epoch = 0

        def reset(self):
            self.epoch += 1
            super().reset()

    loader = Loader(caffe_labels(database), ["label"], reader_name="Reader", auto_reset=auto_reset)
    assert [{loader.epoch for _ in loader} for _ in range(3)] == [{0}, {1}, {2}]


def test_the_graph_is_saved_for_graphviz(tmp_path):
    pipe = Pipeline(2, 1)
    assert Pipeline.push_current(pipe) is None and Pipeline.current() is pipe
    pipe.set_outputs(fn.cast(fn.random.uniform(), dtype=types.INT32))
    Pipeline.pop_current()
    pipe.save_graph_to_dot_file(tmp_path / "graph.dot", show_tensors=True)
    text = (tmp_path / "graph.dot").read_text()
    labels = dict(re.findall(r'(\d+) \[label="(.*)"\]', text))
    assert [(labels[a], labels[b]) for a, b in re.findall(r"(\d+) -> (\d+)", text)] == [("random.uniform", "cast")]
