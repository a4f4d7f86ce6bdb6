from collections import Counter

import numpy as np
import pytest
from scipy import ndimage

from headrace import fn
from headrace.errors import ArgumentError
from headrace.pipeline.objects import find_objects
from headrace.pipeline.values import Batch
from tests.support import build, run, samples

MASK = np.zeros((8, 10), np.int32)
MASK[:2, :2] = MASK[2:5, 2:6] = MASK[7, 0] = 1  # The first two touch at a corner.
MASK[:2, 4:9], MASK[6:, 7:] = 2, 4


@pytest.mark.parametrize("shape", [(300,), (1, 1), (23, 150), (5, 9, 70), (3, 4, 2, 5), (0, 3)])
@pytest.mark.parametrize("grain", [1, 12])
def test_objects_are_those_of_labelling_each_class(shape, grain):
    random = np.random.default_rng(0)
    masks = random.integers(-1, 3, (3, *shape), np.int16).repeat(grain, axis=-1)[..., : shape[-1]]
    found = find_objects(Batch.stacked(masks).samples, np.arange(3))
    wanted = [
        (sample, label, *(part.start for part in box), *(part.stop for part in box))
        for sample, mask in enumerate(masks)
        for label in set(mask.ravel().tolist()) - {sample}
        for box in ndimage.find_objects(ndimage.label(mask == label)[0])
    ]
    assert sorted(map(tuple, np.column_stack(found).tolist())) == sorted(wanted)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"format": "start_end", "foreground_prob": 0.5, "output_class": True},
        {"format": "box", "ignore_class": True},
        {"ignore_class": True, "k_largest": 2},
        {"k_largest": 1, "cache_objects": True},
        {"classes": [4, 1, 9], "class_weights": [1.0, 3.0, 5.0], "output_class": True},
        {"classes": [0, 2], "foreground_prob": 0.7, "output_class": True},
        {"class_weights": [1.0, 0.0, 2.0], "background": 1, "output_class": True},
        {"class_weights": [1.0, 0.0, 2.0], "background": 4, "output_class": True},
        {"class_weights": [1.0, 0.0, 2.0], "background": -3, "output_class": True},
        {"threshold": [2, 3], "k_largest": 2},
        {"threshold": [9], "background": 2, "output_class": True},
    ],
)
def test_boxes_come_as_often_as_dalis(arguments):
    def shares(**library):
        outputs = build(
            lambda fn, _, x: fn.segmentation.random_object_bbox(x, **arguments), [MASK] * 2000, **library
        ).run()
        arrays = [np.stack(samples(output)) for output in outputs]
        return [(a.dtype, a.shape) for a in arrays], Counter(map(tuple, np.column_stack(arrays).tolist()))

    (forms, ours), (wanted, theirs) = shares(), shares(library=pytest.importorskip("nvidia.dali"))
    assert (forms, ours.keys()) == (wanted, theirs.keys())
    assert max(abs(ours[box] - theirs[box]) for box in ours) < 110


def test_each_sample_may_list_its_own_classes():
    classes = [np.int32([2]), np.int32([7, 4]), np.int32([])]
    graph = lambda fn, _, x, own: fn.segmentation.random_object_bbox(x, classes=own, format="box")
    assert np.array(run(graph, [MASK] * 3, classes)).tolist() == [[0, 4, 2, 9], [6, 7, 8, 10], [0, 0, 8, 10]]
    assert run(lambda fn, _, x: fn.segmentation.random_object_bbox(x, foreground_prob=0)[1], [MASK])[0].tolist() == [
        8,
        10,
    ]


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        (lambda x: fn.segmentation.random_object_bbox(x / 2), "masks of integers"),
        (lambda x: fn.segmentation.random_object_bbox(x, classes=[0], background=0), "is one of the classes"),
        (lambda x: fn.segmentation.random_object_bbox(x, classes=[1], class_weights=[1, 2]), "1 classes and 2"),
        (lambda x: fn.segmentation.random_object_bbox(x, ignore_class=True, output_class=True), "ignore_class"),
    ],
)
def test_errors(graph, cause):
    with pytest.raises(ArgumentError, match=f"random_object_bbox: .*{cause}"):
        run(lambda _, __, x: graph(x), [MASK])


@pytest.mark.parametrize(
    ("arguments", "wanted"),
    [
        ({}, {(0, 1), (1, 0), (1, 2)}),
        ({"threshold": 1.5}, {(1, 0), (1, 2)}),
        ({"value": 2}, {(1, 0)}),
        ({"value": 9}, set(np.ndindex(2, 3))),
    ],
)
def test_a_random_pixel_is_of_the_foreground_where_that_is_asked_for_and_present(arguments, wanted):
    graph = lambda fn, _, masks, flags: fn.segmentation.random_mask_pixel(masks, foreground=flags, **arguments)
    drawn = run(graph, [np.uint8([[0, 1, 0], [2, 0, 3]])] * 200, list(np.int32([1, 0] * 100)))
    assert drawn[0].dtype == np.int64
    assert (set(map(tuple, drawn[::2])), set(map(tuple, drawn[1::2]))) == (wanted, set(np.ndindex(2, 3)))
