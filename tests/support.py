import io
import os
import subprocess
import sys
import weakref
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image, ImageOps

import headrace
from headrace.readers.messages import message_class

INTERPRETED = os.environ.get("HEADRACE_BACKEND") == "interpret"
BUILT = weakref.WeakSet()
ROOT = Path(__file__).parent.parent


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"the reference data {name} is not beside this checkout")
    return path


def picture(height, width, channels=3, seed=0):
    """Smooth shapes under noise, so that a shift of half a pixel or a wrong weight shows."""
    random = np.random.default_rng(seed)
    y, x, c = np.ogrid[:height, :width, :channels]
    waves = 128 + 90 * np.sin(y / 5 + c + seed) * np.cos(x / 7 - c)
    return (waves + random.normal(0, 25, waves.shape)).clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", orientation=None, **options):
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if orientation is not None:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def pillow(data):
    return np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


def as_bytes(files):
    return [np.frombuffer(file, np.uint8) for file in files]


def write_database(path, records, **options):
    """Each record is bytes, or the fields of a Datum."""
    with lmdb.open(str(path), map_size=2**30, **options) as database, database.begin(write=True) as transaction:
        for index, record in enumerate(records):
            value = record if isinstance(record, bytes) else message_class()(**record).SerializeToString()
            transaction.put(b"key%06d" % index, value)
    return path


def build(graph, *batches, library=headrace, device="cpu", layout=None, **settings):
    """A pipeline of `graph(fn, types, *nodes)`. The first of the `batches` gets `device` and `layout`."""
    defaults = {"batch_size": len(batches[0]) if batches else 4, "num_threads": 2, "seed": 1}
    pipe = library.Pipeline(**(defaults | settings))
    if library is headrace:
        BUILT.add(pipe)
    with pipe:
        nodes = [
            library.fn.external_source([batch], cycle=library is not headrace, layout=None if place else layout)
            for place, batch in enumerate(batches)
        ]
        if nodes and device == "gpu":
            nodes[0] = nodes[0].gpu()
        outputs = graph(library.fn, library.types, *nodes)
        pipe.set_outputs(*(outputs if isinstance(outputs, tuple | list) else [outputs]))
    return pipe


def samples(batch):
    host = batch.as_cpu()
    return [np.array(host.at(index)) for index in range(len(host))]


def run(graph, *batches, **settings):
    """The samples of the first output's first batch."""
    return samples(build(graph, *batches, **settings).run()[0])


def assert_close(actual, expected, tolerance=0):
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
        if tolerance:
            np.testing.assert_allclose(got.astype(np.float64), wanted.astype(np.float64), rtol=0, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, wanted)


def assert_like_dali(graph, *batches, device="cpu", tolerance=0, **settings):
    dali = pytest.importorskip("nvidia.dali")
    ours = build(graph, *batches, device=device, **settings).run()
    theirs = build(graph, *batches, library=dali, device_id=None, **settings).run()
    for got, wanted in zip(ours, theirs, strict=True):
        assert got.layout() == wanted.layout()
        assert_close(samples(got), samples(wanted), tolerance)


def python(*arguments, timeout=600, **environment):
    """Run Python in a new process, and check that it succeeds."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path} | environment
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=environment, timeout=timeout)
    assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-8000:]
    return result


def labels_of(batches, output=-1):
    """The values of a one-number output, from the result of `run()`."""
    return batches[output].as_array().ravel().tolist()


def caffe_labels(path, batch_size=4, seed=1, **arguments):
    """A pipeline of the labels alone."""
    reader = {"path": path, "name": "Reader", "image_available": False} | arguments
    return build(lambda fn, _: fn.readers.caffe(**reader), batch_size=batch_size, seed=seed)
