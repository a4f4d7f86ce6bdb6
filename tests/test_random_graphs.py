"""Random chains of operators on ragged batches of any rank, against NumPy."""

import os

import numpy as np
import pytest
from scipy import ndimage

from headrace import fn, types
from tests.support import build, samples


def step(random, node, arrays):
    """One operator, on a node and on its samples. The numbers are whole, so that rounding cannot differ."""
    rank = arrays[0].ndim
    axes = tuple(np.flatnonzero(random.random(rank) < 0.4).tolist())
    match random.integers(9) if rank else random.choice([1, 5]):
        case 0:
            order = random.permutation(rank).tolist()
            return fn.transpose(node, perm=order), [array.transpose(order) for array in arrays]
        case 1:
            other = random.integers(-3, 4, [1] * int(random.integers(rank + 2)))
            return node * other + 1, [array * other + 1 for array in arrays]
        case 2:
            keep = bool(random.integers(2))
            return fn.reductions.sum(node, axes=axes, keep_dims=keep) % 50, [
                np.fmod(a.sum(axes, keepdims=keep), 50) for a in arrays
            ]
        case 3:
            total = fn.reductions.sum(node, axes=axes, keep_dims=True) % 9
            return node - total, [array - np.fmod(array.sum(axes, keepdims=True), 9) for array in arrays]
        case 4:
            axis, start, size = (int(random.integers(*ends)) for ends in ((rank,), (-3, 3), (7,)))
            mode = random.choice(["constant", "wrap", "edge"] if all(array.size for array in arrays) else ["constant"])
            widths = [(9 * (other == axis),) * 2 for other in range(rank)]
            padded = [np.pad(array, widths, mode).take(np.arange(size) + 9 + start, axis) for array in arrays]
            return fn.slice(node, axes=[axis], start=start, shape=size, out_of_bounds_policy=str(mode)), padded
        case 5:
            return fn.reshape(node, shape=[-1, 1]), [array.reshape(array.size, 1) for array in arrays]
        case 6:
            layout = {2: "HW", 3: random.choice(["HWC", "CHW"]), 4: "FHWC"}.get(rank)
            if layout:
                flipped = [np.flip(array, layout.index("W")) for array in arrays]
                return fn.reshape(fn.flip(fn.reshape(node, layout=str(layout))), layout=""), flipped
        case 7 if rank <= 3:  # These weights are a quarter, a half and a quarter.
            blurred = fn.gaussian_blur(node * 4**rank, window_size=3, sigma=(2 * np.log(2)) ** -0.5)
            for axis in range(rank):
                arrays = [ndimage.convolve1d(a, [1, 2, 1], axis, mode="mirror") if a.size else a for a in arrays]
            return blurred % 50, [np.fmod(array, 50) for array in arrays]
    return fn.cast(node + node > 3, dtype=types.INT32), [np.int64(array + array > 3) for array in arrays]


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHS", 16))))
def test_random_graphs_give_numpys_results(device, seed):
    random = np.random.default_rng(seed)
    sizes = random.choice([0, 1, 2, 3, 5, 40], (3, random.integers(1, 4)), p=[0.04, 0.16, 0.2, 0.3, 0.2, 0.1])
    sizes[:, -1] = sizes[0, -1] if seed % 2 else sizes[:, -1]
    chain = [[random.integers(-9, 9, size, np.int32) for size in sizes]]

    def graph(_, __, node):
        nodes = [node]
        for _ in range(5):
            node, arrays = step(random, nodes[-1], chain[-1])
            nodes.append(node)
            chain.append(arrays)
        return nodes[2], nodes[5]

    for batch, place in zip(build(graph, chain[0], device=device, fuse=bool(seed % 5)).run(), (2, 5)):
        for got, wanted in zip(samples(batch), chain[place], strict=True):
            assert got.shape == np.shape(wanted)
            np.testing.assert_array_equal(got, wanted)
