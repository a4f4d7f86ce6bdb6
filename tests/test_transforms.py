import numpy as np
import pytest

from headrace.errors import ArgumentError
from tests.support import assert_like_dali, picture, run

RANDOM = np.random.default_rng(0)


def draws(*shape):
    return list(RANDOM.uniform(0.5, 3, (3, *shape)).astype(np.float32))


@pytest.mark.parametrize("size", [2, 3])
def test_transforms_match_dali(size):
    def graph(fn, _, matrix, vector, slants, angle):
        made, ones = [], [1.0] * size
        for inputs, order in ([], False), ([matrix], False), ([matrix], True):
            for name, arguments in [
                ("translation", {"offset": vector}),
                ("scale", {"scale": vector, "center": ones}),
                ("scale", {"scale": angle, "ndim": size}),
                ("rotation", {"angle": angle, "center": vector, "axis": vector if size == 3 else None}),
                ("shear", {"shear": slants, "center": vector}),
                ("shear", {"angles": slants}),
                ("crop", {"from_start": vector, "from_end": 4.0, "to_end": [-7.0] * size}),
                ("crop", {"from_start": 5.0, "from_end": vector, "to_start": 9.0, "absolute": True}),
            ]:
                made.append(getattr(fn.transforms, name)(*inputs, reverse_order=order, **arguments))
        combined = (fn.transforms.combine(matrix, made[0], made[3], reverse_order=order) for order in (False, True))
        return [*made, *combined]

    batches = draws(size, size + 1), draws(size), draws(*[(2,), (3, 2)][size - 2]), draws()
    assert_like_dali(graph, *batches, layout="**", tolerance=1e-4)


def test_sequences_of_transforms_match_dali():
    def graph(fn, _, matrices, angles):
        turns = fn.transforms.rotation(angle=fn.reshape(angles, layout="F"), center=(3, 4))
        shift = fn.transforms.translation(offset=(1, 2))
        return turns, fn.transforms.scale(matrices, scale=2.0), fn.transforms.combine(matrices, shift, turns)

    matrices, angles = ([draws(count, *shape)[0] for count in (2, 1, 4)] for shape in ((2, 3), ()))
    assert_like_dali(graph, matrices, angles, layout="F**", tolerance=1e-4)


def test_a_transform_drives_a_warp():
    def graph(fn, _, images):
        matrix = fn.transforms.shear(fn.transforms.rotation(angle=20, center=(8, 6)), shear=(0.2, 0))
        return fn.warp_affine(images, matrix=matrix, fill_value=0, inverse_map=False)

    assert_like_dali(graph, [picture(12, 16)], layout="HWC", tolerance=1)


@pytest.mark.parametrize(
    ("name", "arguments", "shape", "cause"),
    [
        ("translation", {"offset": (1, 2, 3)}, (2, 3), "2 and 3 dimensions"),
        ("translation", {"offset": (1, 2)}, (3, 3), r"not \(3, 3\)"),
        ("scale", {"scale": 2}, (6,), r"not \(6,\)"),
        ("scale", {"scale": 2, "center": (1, 2, 3)}, (2, 3), "center has 3 values"),
        ("rotation", {"angle": 1, "axis": (0, 0, 0)}, (3, 4), "axis must not be 0"),
        ("shear", {}, (2, 3), "either shear or angles"),
        ("shear", {"angles": (0, 91)}, (2, 3), "from -90 to 90"),
        ("crop", {"from_end": (0, 1)}, (2, 3), "is empty"),
        ("combine", {}, (2, 3), "two or more"),
    ],
)
def test_bad_input_names_the_operator(name, arguments, shape, cause):
    with pytest.raises(ArgumentError, match=f"transforms.{name}: .*{cause}"):
        run(lambda fn, _, matrix: getattr(fn.transforms, name)(matrix, **arguments), draws(*shape))
