"""Slices, transposes, reshapes and warps, against DALI."""

import numpy as np
import pytest

from headrace import fn
from headrace.errors import ArgumentError
from tests.support import as_bytes, assert_close, assert_like_dali, build, encode, picture, run, samples

IMAGES = [picture(21, 30), picture(26, 17, seed=1)]
VOLUMES = [picture(6 * 9, 8, 2).reshape(6, 9, 8, 2), picture(7 * 5, 10, 2).reshape(7, 5, 10, 2)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"start": [2, 3], "end": [9, 11]},
        {"rel_start": [0.1, 0.25], "rel_shape": [0.5, 0.3], "axis_names": "HW"},
        {"start": 1, "shape": 2, "axes": []},
        {"start": [1], "axes": [-1], "dtype": "FLOAT"},
        {"rel_start": [0.2], "rel_end": [0.9], "axes": [0]},
        {"start": [40, -3], "shape": [5, 9], "out_of_bounds_policy": "trim_to_shape"},
        {"start": [-1], "shape": [5], "axis_names": "C", "out_of_bounds_policy": "pad", "fill_values": [1, 2, 3, 4, 5]},
        *(
            {"start": [-50, -3], "shape": [99, 40], "out_of_bounds_policy": policy, "fill_values": [7, 8, 9]}
            for policy in ("constant", "edge", "reflect", "reflect_101", "wrap")
        ),
    ],
)
def test_slice(device, arguments):
    def graph(fn, types, x):
        return fn.slice(x, **arguments | ({"dtype": types.FLOAT} if "dtype" in arguments else {}))

    assert_like_dali(graph, IMAGES, layout="HWC", device=device)


@pytest.mark.parametrize("policy", ["pad", "wrap", "reflect_101"])
@pytest.mark.parametrize("shape", [(9,), (4, 5), (3, 4, 2, 5)])
def test_slice_by_inputs_in_any_rank(device, policy, shape):
    data, rank = [np.arange(np.prod(shape), dtype=np.int32).reshape(shape)] * 2, len(shape)
    anchors, extents = np.int32([[-2] * rank, [1] * rank]), np.int32([[5] * rank, [6] * rank])
    graph = lambda fn, _, *nodes: fn.slice(*nodes, axes=list(range(rank)), out_of_bounds_policy=policy)
    assert_like_dali(graph, data, anchors, extents, device=device)


@pytest.mark.parametrize("normalized", [True, False])
def test_slice_by_float_inputs_and_with_no_layout(device, normalized):
    anchors, extents = np.float32([[[0.1, 0.3], [0.25, 0]], [[0.5, 0.45], [0.7, 1]]]) * (1 if normalized else 15)
    graph = lambda fn, _, *nodes: fn.slice(*nodes, normalized_anchor=normalized, normalized_shape=normalized)
    assert_like_dali(graph, IMAGES, anchors, extents, device=device)


def test_a_crop_repeats_borders_too(device):
    graph = lambda fn, _, x: fn.crop_mirror_normalize(x, crop=(41, 40), mirror=1, out_of_bounds_policy="reflect")
    wanted = np.pad(IMAGES[0], [(10, 10), (5, 5), (0, 0)], "symmetric")[:, ::-1].transpose(2, 0, 1)
    assert_close(run(graph, IMAGES[:1], device=device), [np.float32(wanted)])


@pytest.mark.parametrize(
    "arguments",
    [{}, {"perm": [3, 0, 2, 1]}, {"perm": [1, 0, 2, 3], "transpose_layout": False}, {"output_layout": "abcd"}],
)
def test_transpose(device, arguments):
    assert_like_dali(lambda fn, _, x: fn.transpose(x, **arguments), VOLUMES, layout="DHWC", device=device)


@pytest.mark.parametrize(
    "arguments",
    [
        {"shape": [-1]},
        {"shape": [3, -1, 1]},
        {"rel_shape": [1, 3], "layout": "ab"},
        {"rel_shape": [-1, 3]},
        {"rel_shape": [1, 1, 1, -1]},
        {"src_dims": [2, 0, 1], "layout": ""},
        {"src_dims": [2, 0], "rel_shape": [1, -1]},
        {"layout": "XYZ"},
    ],
)
def test_reshape(device, arguments):
    def graph(fn, _, x):
        flipped = fn.flip(x)
        return (
            fn.reshape(x, **arguments),
            fn.reshape(flipped, **arguments),
            flipped,
            fn.reshape(flipped, **arguments) + 1,
        )

    assert_like_dali(graph, IMAGES, layout="HWC", device=device)


def test_reshape_by_nodes(device):
    graph = lambda fn, _, x, shape, factors: (
        fn.reshape(x, shape),
        fn.reshape(x, shape=shape),
        fn.reshape(x, rel_shape=factors),
    )
    assert_like_dali(graph, IMAGES, np.int32([[7, -1], [-1, 2]]), np.float32([[1, 3], [0.5, -1]]), device=device)


def test_a_reshape_costs_no_kernel_and_outputs_share_no_memory(device):
    def graph(fn, _, x):
        flipped = fn.flip(x)
        return fn.reshape(flipped, shape=[-1]), flipped, fn.reshape(x, shape=[-1]), x

    assert build(lambda *given: graph(*given)[0], IMAGES, device=device).explain().startswith("1 kernel for")
    assert len({batch.data_ptr() for batch in build(graph, IMAGES, device=device).run()}) == 4


def assert_warps_like_dali(graph, *batches, nearest=False, **settings):
    if not nearest:
        return assert_like_dali(graph, *batches, tolerance=1, **settings)
    dali = pytest.importorskip("nvidia.dali")
    ours, theirs = run(graph, *batches, **settings), run(graph, *batches, library=dali, layout=settings["layout"])
    assert all(one.shape == other.shape and (one != other).mean() < 0.01 for one, other in zip(ours, theirs))


@pytest.mark.parametrize("kind", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "arguments",
    [{}, {"fill_value": 42, "size": (24.4, 31.5)}, {"keep_size": True, "interp_type": "INTERP_NN"}, {"dtype": "FLOAT"}],
)
def test_rotate(device, kind, arguments):
    def graph(fn, types, x, angle):
        return fn.rotate(
            x, angle=angle, **{k: getattr(types, v) if isinstance(v, str) else v for k, v in arguments.items()}
        )

    images, angles = (
        [image.astype(kind) for image in IMAGES * 3],
        np.float32([31, -100.5, 89 if "keep_size" in arguments else 90, 180, 0, 412]),
    )
    assert_warps_like_dali(graph, images, angles, nearest="keep_size" in arguments, layout="HWC", device=device)


@pytest.mark.parametrize(("layout", "fill_value"), [("DHWC", None), ("DHWC", 9), ("FHWC", 9)])
def test_rotate_and_warp_volumes_and_sequences(device, layout, fill_value):
    matrix = [0.9, 0.2, 0.1, 1, -0.3, 1.1, 0, 0.5, 0.1, 0.2, 0.7, -1] if layout == "DHWC" else [1, 0.3, 2, 0, 0.8, -1]

    def graph(fn, _, x, angle, axis):
        turned = fn.rotate(x, angle=angle, axis=axis, fill_value=fill_value)
        return turned, fn.warp_affine(x, matrix=matrix, fill_value=fill_value)

    axes = np.float32([[1, 2, 3], [-0.9, -0.4, 0.2]])
    assert_warps_like_dali(graph, VOLUMES, np.float32([30, 178]), axes, layout=layout, device=device)


@pytest.mark.parametrize("inverse_map", [True, False])
def test_warp_affine(device, inverse_map):
    def graph(fn, types, x, matrix, size):
        fixed = fn.warp_affine(x, matrix=(0.1, 0.9, 10, 0.8, -0.2, -20), size=(24, 32), inverse_map=inverse_map)
        return fixed, fn.warp_affine(x, matrix, size=size, fill_value=42, dtype=types.FLOAT, inverse_map=inverse_map)

    matrices = np.float32([[[0.5, 0.1, 9], [-0.1, 0.4, 8]], [[-1.5, 0, 20.1], [0.01, 0.5, -2]]])
    assert_warps_like_dali(graph, IMAGES, matrices, np.float32([[9, 11], [30, 20]]), layout="HWC", device=device)


def test_a_warp_decodes_only_what_it_reaches_and_fuses(decoder_device):
    def graph(fn, _, x):
        images = fn.warp_affine(fn.decoders.image(x, device=decoder_device), matrix=[1, 0, 50, 0, 1, 80], size=(20, 20))
        return fn.crop_mirror_normalize(images, mirror=1)

    pipe = build(graph, as_bytes([encode(picture(200, 200), "PNG")]))
    assert pipe.explain().startswith("1 kernel for") and "gives 1% of uint8 (200, 200, 3)" in pipe.explain()
    assert_close(samples(pipe.run()[0]), [np.float32(picture(200, 200)[80:100, 69:49:-1].transpose(2, 0, 1))])


def test_planar_images_empty_samples_and_a_mask(device):
    planar = [image.transpose(2, 0, 1) for image in IMAGES]
    turned = run(lambda fn, _, x: fn.rotate(x, angle=90), [*planar, planar[0][:, :0]], layout="CHW", device=device)
    assert_close(turned[:2], [np.rot90(image, axes=(1, 2)) for image in planar])
    assert turned[2].shape == (3, 30, 0)
    assert_close(run(lambda fn, _, x: fn.water(x, mask=0), IMAGES, device=device), IMAGES)


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda x: fn.slice(x, start=[20, 0], shape=[11, 1]), "slice: the crop of shape .* is out of the bounds"),
        (lambda x: fn.slice(x, start=[1], axis_names="D"), "slice: axis_names='D'"),
        (lambda x: fn.slice(x, shape=[2**20] * 2, out_of_bounds_policy="wrap"), "slice: .*over the limit"),
        (lambda x: fn.transpose(x, perm=[1, 0]), "transpose: perm=.* 3 axes"),
        (lambda x: fn.reshape(x, shape=[-1, -1]), "reshape: .*more than one negative"),
        (lambda x: fn.reshape(x, shape=[11, -1]), r"reshape: a sample of shape \(21, 30, 3\) cannot take"),
        (lambda x: fn.reshape(x, layout="HW"), "reshape: the layout 'HW'"),
        (lambda x: fn.reshape(x), "reshape: give a shape"),
        (lambda x: fn.rotate(fn.reshape(x, shape=[-1]), angle=1), "rotate: the input must be images"),
        (lambda x: fn.rotate(x, angle=1, size=(10**6, 10**6)), "rotate: .*over the limit"),
        (lambda x: fn.rotate(fn.slice(x, shape=[0, 0]), angle=1, size=(2, 2)), "rotate: the input is empty"),
        (lambda x: fn.warp_affine(x, matrix=[1] * 5), "warp_affine: matrix has 5 values, and needs 6"),
        (lambda x: fn.warp_affine(x, matrix=[0] * 6, inverse_map=False), "warp_affine: .*has no inverse"),
    ],
)
def test_errors(graph, cause):
    with pytest.raises(ArgumentError, match=cause):
        run(lambda _, __, x: graph(x), IMAGES, layout="HWC")
