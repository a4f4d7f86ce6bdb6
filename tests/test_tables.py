import numpy as np
import pytest

from headrace.errors import ArgumentError
from tests.support import assert_close, assert_like_dali, build, picture, run, samples

TABLE = {"keys": [0, 3, 100, 3, 255, 300], "values": [2.5, 9, -4, 1.5, 400, 6], "default_value": 7.6}


@pytest.mark.parametrize(
    ("shape", "layout", "dtype", "to"),
    [
        ((4, 9, 3), "HWC", np.uint8, "UINT8"),
        ((2, 3, 4, 3), None, np.int64, "FLOAT"),
        ((30,), None, np.int8, "FLOAT16"),
        ((), None, np.uint16, "INT64"),
    ],
)
def test_lookup_table_matches_dali(device, shape, layout, dtype, to):
    keys = np.array([0, 1, 3, 100, 255, 300, 301, -1, 2**32 + 3, 70000])
    batch = [np.array(np.random.default_rng(seed).choice(keys, shape)).astype(dtype) for seed in range(3)]
    graph = lambda fn, types, data: fn.lookup_table(data, dtype=getattr(types, to), **TABLE)
    assert_like_dali(graph, batch, layout=layout, device=device)


@pytest.mark.parametrize("layout", ["HW", "HWC", "CHW", "FHW", "FHWC", "FCHW"])
def test_equalize_matches_dali(device, layout):
    def sample(seed, **sizes):
        return np.random.default_rng(seed).binomial(200, 0.3, [sizes[axis] for axis in layout]).astype(np.uint8)

    batch = [sample(0, F=2, H=31, W=37, C=3), sample(1, F=1, H=3, W=5, C=3), sample(2, F=1, H=2, W=2, C=3) * 0 + 9]
    batch[1].flat[:2] = 0, 255
    assert_like_dali(lambda fn, _, x: fn.equalize(x), batch, layout=layout, device=device, tolerance=device == "gpu")


def test_equalize_counts_the_whole_image_when_a_crop_follows(device):
    images = [picture(20, 30) // 2, picture(12, 9, 3, 1)]
    whole = run(lambda fn, _, x: fn.equalize(x), [*images, np.zeros((0, 3, 3), np.uint8)], device=device)
    graph = lambda fn, _, x: fn.flip(fn.crop(fn.equalize(x), crop=(4, 6), crop_pos_x=0, crop_pos_y=0))
    pipe = build(graph, images, device=device)
    assert_close(samples(pipe.run()[0]), [image[:4, 5::-1] for image in whole[:2]])
    assert whole[2].shape == (0, 3, 3)


@pytest.mark.parametrize(
    ("name", "arguments", "dtype", "layout", "cause"),
    [
        ("lookup_table", {}, np.float32, None, "must be integers"),
        ("lookup_table", {"keys": [1, 2], "values": 3}, np.uint8, None, "2 keys and 1 values"),
        ("lookup_table", {"keys": 65536, "values": 3}, np.uint8, None, "65536 is not from 0"),
        ("equalize", {}, np.int16, None, "must be uint8"),
        ("equalize", {}, np.uint8, "DHW", "not HW, HWC"),
    ],
)
def test_bad_input_names_the_operator(name, arguments, dtype, layout, cause):
    with pytest.raises(ArgumentError, match=f"{name}: .*{cause}"):
        run(lambda fn, _, data: getattr(fn, name)(data, **arguments), [np.zeros((2, 2, 3), dtype)], layout=layout)
