"""Blurs, reductions, normalisation and coordinate transforms, against DALI."""

import numpy as np
import pytest

from headrace import fn
from headrace.errors import ArgumentError
from headrace.kernels import gpu
from tests.support import assert_close, assert_like_dali, build, picture, run

IMAGES = [picture(21, 30), picture(26, 17, seed=1)]


def noise(shape, kind=np.uint8):
    """A ragged batch of two. The last axis is the same in both."""
    random = np.random.default_rng(0)
    return [random.uniform(0, 120, own).astype(kind) for own in (shape, [*(n // 2 + 1 for n in shape[:-1]), shape[-1]])]


@pytest.mark.parametrize(
    ("shape", "layout", "axes"),
    [
        ((9, 8, 11, 3), "DHWC", 3),
        ((9, 8, 11), "", 3),
        ((20, 30, 3), "HWC", 2),
        ((20, 30), "HW", 2),
        ((3, 30, 20), "CWH", 2),
        ((3, 9, 11, 3), "FHWC", 2),
        ((2, 6, 5, 7, 3), "FDHWC", 3),
        ((2, 3, 9, 11), "FCHW", 2),
        ((2, 3, 6, 5, 7), "CFDHW", 3),
        ((3000,), "", 1),
    ],
)
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_gaussian_blur(device, shape, layout, axes, kind):
    def graph(fn, types, x):
        each = fn.gaussian_blur(x, sigma=[1.0, 2.0, 3.0][:axes], window_size=[7, 5, 9][:axes], dtype=types.FLOAT)
        return each, fn.gaussian_blur(x, sigma=0.7, dtype=types.NO_TYPE), fn.gaussian_blur(x, window_size=15)

    assert_like_dali(
        graph, noise(shape, kind), layout=layout or None, device=device, tolerance=1 if kind is np.uint8 else 1e-4
    )


def test_gaussian_blur_by_sample(device):
    graph = lambda fn, _, x, sigma, size: (fn.gaussian_blur(x, sigma=sigma), fn.gaussian_blur(x, window_size=size))
    images = [*noise((20, 30, 3), np.int32), np.ones((1, 2, 3), np.int32)]
    assert_like_dali(
        graph,
        images,
        np.float32([0.3, 4, 1]),
        np.int32([[1, 3], [9, 1], [5, 5]]),
        layout="HWC",
        device=device,
        tolerance=1,
    )


@pytest.mark.parametrize("axes", [None, (), 0, 1, -1, (0, 1), (0, 2), (1, 2)])
@pytest.mark.parametrize("kind", [np.uint8, np.int16, np.float32])
def test_reductions(device, axes, kind):
    def graph(fn, _, x):
        how, own = {"axes": axes, "keep_dims": kind is np.int16}, fn.reductions
        mean = own.mean(x, **how)
        spreads = own.variance(x, mean, **how) / 100, own.std_dev(x, mean, ddof=int(axes != ()), **how)
        total = own.sum(x, **how) / 1000 if kind is np.float32 else own.sum(x, **how)
        return (
            total,
            own.min(x, **how),
            own.max(x, **how),
            mean,
            own.mean_square(x, **how) / 100,
            own.rms(x, **how),
            *spreads,
        )

    assert_like_dali(graph, noise((37, 45, 3), kind), layout="HWC", device=device, tolerance=1e-4)


@pytest.mark.parametrize("kind", ["uint8", "int8", "uint16", "uint32", "int32", "uint64", "int64"])
def test_reductions_in_each_type(device, kind):
    def graph(fn, types, x):
        own = types.to_dali_type(np.dtype(kind))
        exact = fn.reductions.sum(x), fn.reductions.sum(x, dtype=own), fn.reductions.min(x, axis_names="W")
        return (
            *exact,
            fn.reductions.max(x),
            fn.reductions.mean(fn.slice(x, shape=[1, 2]) // types.Constant(2, own), axes=0, dtype=own),
        )

    data = noise((5, 700), kind)
    data[0][0, 5] = np.iinfo(kind).max
    assert_like_dali(graph, data, layout="HW", device=device)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_empty_samples(device):
    data = [np.zeros((0, 3), np.float32), np.ones((2, 3), np.float32)]
    graph = lambda fn, _, x: [
        getattr(fn.reductions, name)(x, axes=a) for name in ("sum", "max", "mean") for a in (0, 1)
    ]
    assert_like_dali(graph, data, device=device)
    for batch in (data, data[:1]):
        assert_close(run(lambda fn, _, x: fn.gaussian_blur(x, sigma=1), batch, device=device), batch, 1e-6)
        assert_close(run(lambda fn, _, x: fn.normalize(x, shift=1), batch, device=device), batch)


def test_types_that_dali_lacks(device):
    for kind in (np.float16, np.float64, bool):
        data = [np.eye(3, dtype=kind)]
        results = build(
            lambda fn, _, x: (fn.reductions.max(x, axes=0), fn.reductions.sum(x)), data, device=device
        ).run()
        assert_close([results[0].as_cpu().at(0)], [np.ones(3, kind)])
        assert results[1].as_cpu().at(0) == 3


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"axis_names": "HW", "ddof": 2, "epsilon": 0.25},
        {"axes": [2], "scale": 30, "shift": 100, "dtype": "UINT8"},
        {"mean": 1.0, "axes": [0, 1]},
        {"stddev": 2.0, "epsilon": 0.25},
        {"mean": 1.0, "stddev": -2.0, "scale": 3},
        {"mean": np.float32([[[1, 2, 3]]])},
        {"batch": True},
        {"batch": True, "axes": [0, 1], "ddof": 2, "mean": 90.0},
        {"batch": True, "axis_names": "HW", "stddev": 3.0},
    ],
)
def test_normalize(device, arguments):
    def graph(fn, types, x):
        return fn.normalize(x, **arguments | ({"dtype": types.UINT8} if "dtype" in arguments else {}))

    assert_like_dali(graph, IMAGES, layout="HWC", device=device, tolerance=1 if "dtype" in arguments else 1e-4)


def test_normalize_by_nodes_and_of_constant_data(device):
    def graph(fn, _, x, mean, stddev):
        return (
            fn.normalize(x, mean=mean),
            fn.normalize(x, stddev=stddev, axes=[1, 2]),
            fn.normalize(x, mean=mean, stddev=stddev),
        )

    statistics = [[np.float32(f(image, axis=(1, 2), keepdims=True)) for image in IMAGES] for f in (np.median, np.max)]
    assert_like_dali(graph, IMAGES, *statistics, device=device, tolerance=1e-4)
    flat = [np.full((50, 70), 0.1, np.float32), np.full((3, 3), 1e8, np.float32)]
    assert_close(run(lambda fn, _, x: fn.normalize(x), flat, device=device), [sample * 0 for sample in flat])


@pytest.mark.parametrize(("rows", "columns"), [(1, 3), (3, 3), (4, 2), (6, 5), (2, 6)])
@pytest.mark.parametrize("kind", ["uint8", "float32"])
def test_coord_transform(device, rows, columns, kind):
    maps = np.random.default_rng(0).uniform(-1, 2, (2, rows, columns + 1)).astype(np.float32)

    def graph(fn, types, x, whole, matrix, shift):
        listed = {"M": maps[0, :, :-1].ravel().tolist(), "T": maps[0, :, -1].tolist()}
        return [
            fn.coord_transform(x, MT=whole, dtype=types.to_dali_type(np.dtype(kind))),
            fn.coord_transform(x, M=matrix, T=shift),
            fn.coord_transform(x, **listed),
            fn.coord_transform(x, M=2.0, T=1.0),
            fn.coord_transform(x, MT=3.0),
        ]

    batches = noise((50, columns), kind), maps, maps[:, :, :-1].copy(), maps[:, :, -1].copy()
    assert_like_dali(graph, *batches, layout="NX", device=device, tolerance=1 if kind == "uint8" else 1e-3)


def test_coord_transform_is_one_kernel(device):
    pipe = build(lambda fn, _, x: fn.coord_transform(x + 1, M=[1, 2]) * 2, noise((9, 2)), layout="NX", device=device)
    assert pipe.explain().startswith("1 kernel for")


@pytest.mark.gpu
def test_launches_do_not_grow_with_a_ragged_batch(monkeypatch):
    launches, launch = [], gpu.launch
    monkeypatch.setattr(gpu, "launch", lambda *given: launches.append(0) or launch(*given))
    counts = []
    for batch in (IMAGES[:1], IMAGES * 4):
        launches.clear()
        run(lambda fn, _, x: fn.normalize(fn.gaussian_blur(x, sigma=1), axes=(0, 1)), batch, layout="HWC", device="gpu")
        counts.append(len(launches))
    assert counts[0] == counts[1] <= 10


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda x: fn.gaussian_blur(x), "gaussian_blur: give a positive sigma"),
        (lambda x: fn.gaussian_blur(x, window_size=4), "gaussian_blur: .* must be odd"),
        (lambda x: fn.gaussian_blur(x, sigma=[1, 2, 3]), "gaussian_blur: sigma has 3 values"),
        (lambda x: fn.gaussian_blur(x, sigma=1e9), "gaussian_blur: .*over the limit"),
        (lambda x: fn.gaussian_blur(fn.reshape(x, layout="HCW"), sigma=1), "gaussian_blur: it blurs one to three"),
        (lambda x: fn.reductions.sum(x, axes=3), "reductions.sum: the axes"),
        (lambda x: fn.reductions.max(x, axis_names="D"), "reductions.max: axis_names='D'"),
        (lambda x: fn.reductions.variance(x, [1.0, 2.0], axes=(0, 1)), "variance: the mean has 2 values"),
        (lambda x: fn.normalize(x, mean=[1, 2]), r"normalize: mean has the shape \(2,\)"),
        (lambda x: fn.normalize(x, axes=[0], batch=True), "normalize: with batch=True"),
        (lambda x: fn.normalize(x, axes=[]), "normalize: it needs at least one axis"),
        (lambda x: fn.coord_transform(x, M=[1, 2]), "coord_transform: M has 2 values"),
        (lambda x: fn.coord_transform(x, M=1, MT=1), "coord_transform: MT cannot"),
    ],
)
def test_errors(graph, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda _, __, x: graph(x), IMAGES, layout="HWC")
