import itertools
import re

import numpy as np
import pytest
import torch
from scipy import stats

from headrace import fn, ops, pipeline_def
from headrace.errors import ArgumentError, HeadraceError
from headrace.plugin.pytorch import DALIRaggedIterator, LastBatchPolicy
from tests.support import as_bytes, assert_close, assert_like_dali, build, pillow, run, samples

COUNTS = (3, 0, 1, 9)


def boxes(count, rank=2, seed=0):
    corners = np.sort(np.random.default_rng([count, seed]).random((count, 2, rank), np.float32), axis=1)
    return corners.reshape(count, 2 * rank)


BOXES = [boxes(count) for count in COUNTS]
LABELS = [np.arange(1, count + 1, dtype=np.int32) for count in COUNTS]
FLAGS, SHARES = np.int32([1, 1, 0, 1]), np.float32([0.0, 0.3, 1.0, 0.77])


def grid_of_anchors():
    """Many of them tie for a small box."""
    cells = [((x + 0.5) / n, (y + 0.5) / n, 2 / n) for n in (19, 5, 1) for y in range(n) for x in range(n)]
    rows = [(x - s * a, y - s / a, x + s * a, y + s / a) for a in (0.7, 1, 1.4) for x, y, s in cells]
    return np.clip(rows, 0, 1).ravel().tolist()


@pytest.mark.parametrize("ltrb", [False, True])
def test_flips_and_pastes_equal_dalis(device, ltrb):
    def graph(fn, _, data, flags, shares):
        flipped = [fn.bb_flip(data, ltrb=ltrb), fn.bb_flip(data, ltrb=ltrb, horizontal=flags, vertical=1)]
        moved = fn.bbox_paste(data, ltrb=ltrb, ratio=shares * 3 + 1, paste_x=shares, paste_y=1.0)
        return [*flipped, moved, fn.bbox_paste(data, ltrb=ltrb, ratio=1.7)]

    assert_like_dali(graph, BOXES, FLAGS, SHARES, device=device)


def test_pasted_boxes_stay_on_the_canvas():
    graph = lambda fn, _: fn.bbox_paste(
        np.float32([0, 0, 1, 1]), ratio=fn.random.uniform(range=(1, 9)), paste_x=1, paste_y=1, ltrb=True
    )
    assert build(graph, batch_size=5000).run()[0].as_array().max() == 1


@pytest.mark.parametrize(("width", "layout"), [(1, None), (2, None), (2, "yx"), (3, "zxy")])
def test_coord_flip_equals_dalis(device, width, layout):
    def graph(fn, _, data, flags, shares):
        return fn.coord_flip(data, layout=layout, flip_y=flags, flip_z=1, center_x=shares, center_z=7.0)

    assert_like_dali(graph, [boxes(count, 3)[:, :width].copy() for count in COUNTS], FLAGS, SHARES, device=device)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"criteria": 0.0}, {"offset": True, "scale": 300.0, "means": [0.1, 0, 0, -1], "stds": [0.1, 0.1, 0.2, 0.2]}],
)
def test_box_encoder_equals_dalis(device, arguments):
    tiny = np.float32([[0.5, 0.5, 0.501, 0.501], [0.2, 0.2, 0.6, 0.6], [0.2, 0.2, 0.6, 0.6], [2, 2, 3, 3]])
    graph = lambda fn, _, *inputs: fn.box_encoder(*inputs, anchors=grid_of_anchors(), **arguments)
    labels, tolerance = [*LABELS, np.int32([1, 2, 3, 4])], 1e-4 * ("offset" in arguments)
    assert_like_dali(graph, [*BOXES, tiny], labels, device=device, tolerance=tolerance)


def test_box_encoder_on_several_threads():
    many = [boxes(300 + 90 * seed, seed=seed) for seed in range(8)]
    graph = lambda fn, _, *inputs: fn.box_encoder(*inputs, anchors=grid_of_anchors())
    assert_like_dali(graph, many, [np.arange(len(own), dtype=np.int32)[:, None] for own in many])


def test_boxes_that_the_device_computed(device):
    flipped = run(lambda fn, _, data: fn.bb_flip(data * 0.5, ltrb=True), BOXES, device=device)
    assert_close(flipped, [np.float32([1, 0, 1, 0] + own[:, [2, 1, 0, 3]] * [-0.5, 0.5, -0.5, 0.5]) for own in BOXES])


def assert_same_distribution(graph, *sample):
    dali, batches = pytest.importorskip("nvidia.dali"), [[item] * 1500 for item in sample]

    def measures(**settings):
        outputs = build(graph, *batches, batch_size=1500, **settings).run()
        numbers = np.hstack([batch.as_array() for batch in outputs[:2]])
        columns = np.column_stack([numbers, *([shape[0] for shape in batch.shape()] for batch in outputs[2:])])
        return [(int(batch.dtype.value), len(batch.shape()[0])) for batch in outputs], columns.round(4)

    (form, ours), (wanted, theirs) = measures(), measures(library=dali, device_id=None)
    assert form == wanted
    assert stats.ks_2samp(ours, theirs, method="asymp").statistic.max() < 0.075


SSD = {"scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0]}
CROPS = [
    (2, 3, SSD | {"thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9], "num_attempts": 50}),
    (2, 2, SSD | {"thresholds": [0.0, 0.3], "all_boxes_above_threshold": False, "num_attempts": 4}),
    (2, 0, SSD | {"thresholds": [0.5]}),
    (2, 4, SSD | {"input_shape": [100, 200], "shape_layout": "HW", "bbox_prune_threshold": 0.6}),
    (2, 2, SSD | {"thresholds": [0.9], "threshold_type": "overlap", "allow_no_crop": False}),
    (2, 3, {"scaling": [0.2, 0.6], "thresholds": [1.0], "total_num_attempts": 5, "allow_no_crop": False}),
    (2, 3, {"scaling": [0.2, 0.5], "aspect_ratio": [2.0, 2.0], "input_shape": [90, 70], "bbox_prune_threshold": 0.0}),
    (2, 3, {"crop_shape": [12, 5], "input_shape": [10, 9], "shape_layout": "HW", "allow_no_crop": False}),
    (3, 3, SSD | {"allow_no_crop": False}),
    (3, 2, {"scaling": [0.3, 1.0], "aspect_ratio": [1.5, 1.5, 0.5, 2.0, 0.4, 1.0], "allow_no_crop": False}),
    (3, 3, {"crop_shape": [4, 5, 6], "input_shape": [9, 8, 7], "shape_layout": "DWH", "allow_no_crop": False}),
]


@pytest.mark.parametrize(("rank", "count", "arguments"), CROPS)
def test_windows_are_distributed_as_dalis(rank, count, arguments):
    graph = lambda fn, _, data: fn.random_bbox_crop(data, quiet=True, **arguments)
    assert_same_distribution(graph, boxes(count, rank))


@pytest.mark.parametrize(("rank", "layout"), [(2, "xyXY"), (2, "HyWx"), (3, "zyxDHW"), (3, "XYZxyz")])
def test_boxes_and_labels_follow_the_window(rank, layout):
    def written(low, high):
        columns = dict(zip("xyz", low.T)) | dict(zip("XYZ", high.T)) | dict(zip("WHD", (high - low).T))
        return np.column_stack([columns[name] for name in layout])

    corners = [np.hsplit(boxes(count, rank, seed), 2) for count in COUNTS for seed in range(5)]
    labels = [np.arange(2 * len(low)).reshape(-1, 2) for low, _ in corners]
    graph = lambda fn, _, *inputs: fn.random_bbox_crop(*inputs, bbox_layout=layout, output_bbox_indices=True, **SSD)
    outputs = build(graph, [written(*pair) for pair in corners], labels).run()
    for (low, high), own, start, size, moved, kept, indices in zip(corners, labels, *map(samples, outputs)):
        inside = ((start <= (low + high) / 2) & ((low + high) / 2 < start + size)).all(axis=1)
        assert inside.any() == bool(len(low)) and indices.tolist() == np.flatnonzero(inside).tolist()
        expected = written(*(((corner[inside] - start) / size).clip(0, 1) for corner in (low, high)))
        assert_close([moved, kept], [expected, own[inside]], 1e-6)


def test_the_ssd_recipe_decodes_only_its_windows_and_downloads_nothing(
    jpegs, device, decoder_device, tolerance, monkeypatch
):
    monkeypatch.setattr("headrace.pipeline.call.download", None)

    def graph(fn, _, data, labels, files):
        start, size, data, labels = fn.random_bbox_crop(data, labels, scaling=[0.3, 0.5], allow_no_crop=False)
        images = fn.slice(fn.decoders.image(files, device=decoder_device), start, size)
        data = fn.bb_flip(data, ltrb=True, device=device)
        return images, start, size, *fn.box_encoder(data, labels, anchors=[0, 0, 1, 1])

    pipe = build(graph, BOXES, LABELS, as_bytes(jpegs[:4]))
    for image, start, size, file in zip(*map(samples, pipe.run()[:3]), jpegs):
        whole = pillow(file)
        (left, top), (right, bottom) = np.rint(np.array([start, start + size]) * whole.shape[1::-1]).astype(int)
        assert_close([image], [whole[top:bottom, left:right]], tolerance)
    assert int(re.search(r"gives (\d+)%", pipe.explain())[1]) < 40


def test_box_operators_in_a_branch(device):
    def recipe(fn, data, labels):
        *_, data, labels = fn.random_bbox_crop(data, labels, seed=3, **SSD)
        data = fn.bb_flip(fn.bbox_paste(data, ratio=2, ltrb=True), ltrb=True, device=device)
        return fn.box_encoder(data, labels, anchors=[0, 0, 1, 1, 0.2, 0.2, 0.6, 0.6])[0]

    @pipeline_def(batch_size=4, enable_conditionals=True)
    def branching(flags):
        data, labels, chosen = fn.external_source([(BOXES, LABELS, flags)], 3)
        if chosen:  # noqa: SIM108
            targets = recipe(fn, data, labels)
        else:
            targets = fn.coord_flip(np.ones((1, 2), np.float32), device=device)
        return targets

    everywhere = run(lambda fn, _, *nodes: recipe(fn, *nodes), BOXES, LABELS)
    for flags in np.bool_([[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]):
        expected = [own if flag else np.float32([[0, 1]]) for own, flag in zip(everywhere, flags)]
        assert_close(samples(branching(flags).run()[0]), expected)


def test_a_search_that_cannot_succeed_ends():
    def crop(**arguments):
        impossible = {"scaling": [0.5, 0.5], "aspect_ratio": [2, 3], "allow_no_crop": False}
        return build(lambda fn, _, data: fn.random_bbox_crop(data, **impossible, **arguments), BOXES[:1]).run()

    with pytest.raises(ArgumentError, match=r"random_bbox_crop: no window .* 1,000,000 attempts.* sample 0"):
        crop()
    with pytest.warns(UserWarning, match="random_bbox_crop: no window"):
        start, size, kept = crop(total_num_attempts=3)
    assert_close([start.at(0), size.at(0), kept.at(0)], [np.float32([0, 0]), np.float32([1, 1]), BOXES[0]])


@pytest.mark.parametrize("bounds", ["none", "input", "in_shape"])
def test_roi_random_crop_is_distributed_as_dalis(bounds):
    def graph(fn, _, data, start):
        inputs, shape = [data] * (bounds == "input"), data_shape if bounds == "in_shape" else None
        given = {"crop_shape": [6, 3, 4, 5], "roi_start": start, "in_shape": shape}
        return [
            fn.roi_random_crop(*inputs, **given, **end) for end in ({"roi_end": [3, 8, 6, 8]}, {"roi_shape": [2] * 4})
        ]

    data_shape = [9, 9, 7, 8]
    assert_same_distribution(graph, np.zeros(data_shape, np.uint8), np.int32([1, 2, 2, 6]))


ROI = {"crop_shape": [2, 2], "roi_start": [0, 0]}


@pytest.mark.parametrize(
    ("name", "inputs", "arguments", "message"),
    [
        ("bb_flip", [boxes(2, 3)], {}, r"a box has 4 numbers.*\(2, 6\)"),
        ("bb_flip", [np.int32([[1, 2, 3, 4]])], {}, "must be floats"),
        ("bbox_paste", [BOXES[0]], {"ratio": 0}, "ratio=0.0"),
        ("coord_flip", [BOXES[0]], {}, r"shape \(3, 4\)"),
        ("coord_flip", [BOXES[0]], {"layout": "xyxy"}, "layout='xyxy'"),
        ("box_encoder", [BOXES[0], LABELS[2]], {"anchors": [0, 0, 1, 1]}, "3 boxes, and labels"),
        ("box_encoder", [BOXES[0], BOXES[0][:, 0]], {"anchors": [0, 0, 1, 1]}, "one integer"),
        ("box_encoder", [BOXES[0] * np.nan, LABELS[0]], {"anchors": [0, 0, 1, 1]}, "not finite"),
        ("box_encoder", [BOXES[0], LABELS[0]], {"anchors": [0, 0, 1]}, "anchors has 3"),
        ("random_bbox_crop", [np.float32([[10, 20, 30, 40]])], {}, r"\(10.0, 20.0, 30.0, 40.0\) is out of the image"),
        ("random_bbox_crop", [BOXES[0]], {"bbox_layout": "xyzXYZ"}, "bbox_layout="),
        ("random_bbox_crop", [BOXES[0]], {"crop_shape": [2, 2]}, "needs input_shape"),
        ("random_bbox_crop", [BOXES[0]], {"input_shape": [2, 2, 3]}, "input_shape has 3 values"),
        ("random_bbox_crop", [BOXES[0]], {"aspect_ratio": [2, 1]}, "aspect_ratio="),
        ("random_bbox_crop", [BOXES[0]], {"thresholds": [1.5]}, "thresholds="),
        ("roi_random_crop", [BOXES[0]], ROI, "one of roi_end"),
        ("roi_random_crop", [BOXES[0]], ROI | {"roi_end": [4, 4]}, "leaves the shape"),
        ("roi_random_crop", [BOXES[2]], ROI | {"roi_end": [1, 1]}, "exceeds the shape"),
    ],
)
def test_errors_name_the_operator(name, inputs, arguments, message):
    with pytest.raises(ArgumentError, match=f"{name}: .*{message}"):
        run(lambda fn, _, *nodes: getattr(fn, name)(*nodes, **arguments), *([item] for item in inputs))


def test_the_classes_have_dalis_names():
    assert {"BbFlip", "BBoxPaste", "BoxEncoder", "CoordFlip", "RandomBBoxCrop", "ROIRandomCrop"} <= set(vars(ops))


def ragged_pipeline(**settings):
    return build(lambda fn, _, *nodes: nodes, BOXES, LABELS, SHARES, **settings)


def test_the_ragged_iterator_gives_what_dalis_does(device):
    dali = pytest.importorskip("nvidia.dali")
    theirs = pytest.importorskip("nvidia.dali.plugin.pytorch").DALIRaggedIterator
    tags = [theirs.SPARSE_LIST_TAG, theirs.SPARSE_COO_TAG, theirs.DENSE_TAG]
    assert tags == [DALIRaggedIterator.SPARSE_LIST_TAG, DALIRaggedIterator.SPARSE_COO_TAG, DALIRaggedIterator.DENSE_TAG]
    pipe = build(lambda fn, _: [fn.external_source([x], cycle=True) for x in (BOXES, LABELS, SHARES)], library=dali)
    (wanted,) = next(theirs(pipe, list("abc"), -1, None, tags))
    (got,) = next(DALIRaggedIterator(ragged_pipeline(device=device), list("abc"), -1, None, tags))
    torch.testing.assert_close(got, wanted | {"b": wanted["b"].coalesce()}, rtol=0, atol=0, check_device=False)


def test_the_ragged_iterator_cuts_a_partial_batch_and_makes_boxes_sparse():
    tags, policy = ["sparse_coo", "sparse_list", "dense"], LastBatchPolicy.PARTIAL
    ((step,),) = DALIRaggedIterator(ragged_pipeline(), list("abc"), 3, output_types=tags, last_batch_policy=policy)
    padded = [np.pad(own, [(0, 3 - len(own)), (0, 0)]) for own in BOXES[:3]]
    assert_close(list(itertools.chain(step["a"].to_dense().numpy(), map(np.array, step["b"]))), padded + LABELS[:3])
    with pytest.raises(HeadraceError, match=r"the output 'c': SPARSE_COO_TAG"):
        next(DALIRaggedIterator(ragged_pipeline(), list("abc"), output_types=["sparse_coo"] * 3))
    with pytest.raises(ArgumentError, match="a tag for each"):
        DALIRaggedIterator(ragged_pipeline(), list("abc"), output_types=["dense"])
