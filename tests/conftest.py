import gc
import threading

import pytest
import torch

from headrace.fn import decoders
from headrace.readers.caffe import write_encoded
from tests.support import BUILT, INTERPRETED, encode, picture


def pytest_addoption(parser):
    parser.addoption("--decoder", choices=["nvimgcodec", "triton"], help="the default for device='mixed'")


def pytest_configure(config):
    decoders.DEFAULT_DECODER = config.getoption("decoder") or decoders.DEFAULT_DECODER


def pytest_collection_modifyitems(items):
    """With no GPU, `test_gpu_code.py` runs these tests in a process of their own, on the interpreter."""
    if not (INTERPRETED or torch.cuda.is_available()):
        items[:] = [item for item in items if not item.get_closest_marker("gpu")]
    items.sort(key=lambda item: "in_the_interpreter" not in item.name)  # It is the longest, so it starts first.


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def decoder_device(device):
    return "mixed" if device == "gpu" else "cpu"


@pytest.fixture
def tolerance(device):
    """nvJPEG's inverse DCT is not libjpeg-turbo's."""
    return 4 if device == "gpu" and not INTERPRETED else 0


@pytest.fixture(autouse=True)
def no_work_outlives_its_test(monkeypatch):
    yield
    for pipe in list(BUILT):
        pipe.close()
    for thread in threading.enumerate():
        if thread.name.startswith("headrace-planner"):
            thread.join(0.1)
            if thread.is_alive():  # Its pipeline was dropped, and may be in a cycle with a traceback.
                gc.collect()
                thread.join(60)


@pytest.fixture(autouse=True)
def cache_folder(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("HEADRACE_CACHE", str(folder))
    monkeypatch.delenv("HEADRACE_CACHE_LIMIT", raising=False)
    return folder


@pytest.fixture(scope="session")
def jpegs():
    sizes = [(61 + 7 * index, 130 - 5 * index) for index in range(10)]
    return [encode(picture(*size, seed=index), subsampling=index % 3) for index, size in enumerate(sizes)]


@pytest.fixture(scope="session")
def database(tmp_path_factory, jpegs):
    """Ten JPEGs, each labelled with its place."""
    path = tmp_path_factory.mktemp("data") / "lmdb"
    write_encoded(path, zip("abcdefghij", jpegs, range(10)))
    return path
