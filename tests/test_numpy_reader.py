import io

import numpy as np
import pytest

from headrace.errors import ArgumentError, DataError
from tests.support import as_bytes, assert_close, assert_like_dali, build, run, samples
from tests.test_mapped import LFS_POINTER


def save(folder, arrays):
    names = [f"{place}.npy" for place in range(len(arrays))]
    for name, array in zip(names, arrays):
        np.save(folder / name, array)
    return {"file_root": str(folder), "files": names}


def volumes(orders="CCCC", dtype=np.int16):
    shapes = [(5, 7, 4), (6, 5, 9), (9, 6, 5), (7, 7, 7)]
    return [np.arange(np.prod(s)).astype(dtype).reshape(s).copy(order) for s, order in zip(shapes, orders)]


@pytest.mark.parametrize(
    ("orders", "region"),
    [
        ("CFCF", {}),
        ("FFFF", {"roi_start": [1, 2], "roi_end": [4, 3], "roi_axes": [2, 0]}),
        ("CCCC", {"rel_roi_start": [0.3, 0.5, 0.1], "rel_roi_shape": [0.5, 0.5, 0.5]}),
        ("CCCC", {"roi_start": 2, "roi_shape": 5, "out_of_bounds_policy": "trim_to_shape"}),
        ("FFFF", {"roi_start": -1, "rel_roi_end": 1.2, "roi_axes": -1, "out_of_bounds_policy": "pad", "fill_value": 7}),
    ],
)
def test_it_is_like_dali(tmp_path, orders, region):
    files = save(tmp_path, volumes(orders))
    assert_like_dali(lambda fn, _: fn.readers.numpy(**files, **region))


def test_each_sample_has_its_own_region(tmp_path, device):
    files, starts = save(tmp_path, arrays := volumes("FFFF")), [np.array([place], np.int32) for place in range(4)]
    pipe = build(lambda fn, _, start: fn.readers.numpy(**files, roi_start=start, roi_axes=1, device=device), starts)
    (batch,) = pipe.run()
    assert type(batch).__name__.endswith(device.upper())
    assert_close(samples(batch), [array[:, place:] for place, array in enumerate(arrays)])
    with pytest.raises(ArgumentError, match=r"out of the bounds.*0\.npy"):
        run(lambda fn, _: fn.readers.numpy(**files, roi_end=6, device=device))


@pytest.mark.parametrize(
    "arrays",
    [
        volumes(dtype=">f8"),
        [np.array(True), np.array(False)],
        [np.ones((0, 3), np.float16), np.ones((2, 3), np.float16)],
        [np.arange(2**16 + place) for place in range(2)],
    ],
)
def test_arrays_come_back_as_saved_in_every_batch(tmp_path, arrays):
    files = save(tmp_path, arrays)
    pipe = build(lambda fn, _: fn.readers.numpy(**files), batch_size=len(arrays))
    for _ in range(2):
        assert_close(samples(pipe.run()[0]), [array.astype(array.dtype.name) for array in arrays])


def test_folders_and_lists(tmp_path):
    (tmp_path / "a").mkdir()
    for value, name in enumerate(["b.npy", "é z.npy", "a/c.npy"]):
        np.save(tmp_path / name, value)
    assert_like_dali(lambda fn, _: fn.readers.numpy(file_root=str(tmp_path)))
    (tmp_path / "._b.npy").write_bytes(b"litter")
    (tmp_path / "list.txt").write_text("\ufeffa/c.npy\r\n\r\né z.npy \r\n", "utf-8")
    assert run(lambda fn, _: fn.readers.numpy(file_root=tmp_path)) == [0, 1, 2, 0]
    assert run(lambda fn, _: fn.readers.numpy(file_list=tmp_path / "list.txt")) == [2, 1, 2, 1]


def saved(array, writer=np.save):
    writer(file := io.BytesIO(), array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (saved(np.array([{}])), "pickled"),
        (saved(np.ones(3, complex)), "complex128"),
        (saved(np.ones(3)), "float64 of shape"),
        (saved(volumes()[0])[:-1], "cut short"),
        (saved(volumes()[0])[:40], "cut short"),
        (saved(volumes()[0]).replace(b"(", b"["), "damaged header"),
        (saved(np.ones(3), np.savez), "npz"),
        (b"", "empty"),
        (LFS_POINTER, "Git LFS"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    files = save(tmp_path, volumes())
    (tmp_path / "0.npy").write_bytes(content)
    with pytest.raises(DataError, match=rf"{cause}.*0\.npy"):
        run(lambda fn, _: fn.readers.numpy(**files))


def test_files_are_read_by_name(tmp_path):
    paths = [tmp_path / "é 1", tmp_path / "second"]
    for path in paths:
        path.write_bytes(path.name.encode() * 50_000)
    names = as_bytes(map(bytes, paths))
    assert_like_dali(lambda fn, _, names: fn.io.file.read(names), names)
    with pytest.raises(DataError, match=r"does not exist: '.*secon'"):
        run(lambda fn, _, names: fn.io.file.read(names), [names[0], names[1][:-1]])


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_odd_type_is_the_data_sets_and_not_the_batchs(tmp_path, batch_size):
    files = save(tmp_path, [np.ones(3), *volumes()])
    pipe = build(lambda fn, _: fn.readers.numpy(**files), batch_size=batch_size, on_error="skip")
    assert {sample.dtype.name for _ in range(5) for sample in samples(pipe.run()[0])} == {"int16"}
    assert len(pipe.stats().bad_records) == 1
