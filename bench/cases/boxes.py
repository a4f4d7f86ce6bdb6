"""Boxes and points. Each sample has up to 14 boxes, 7 on average as in COCO, whatever the size of its image."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.cases import Kit
from bench.support import ON_GPU

SSD_WINDOW = {"thresholds": [0, 0.1, 0.3, 0.5, 0.7, 0.9], "scaling": [0.3, 1.0], "aspect_ratio": [0.5, 2.0]}


def ssd300_anchors() -> list[float]:
    """SSD300's 8,732, as left, top, right and bottom."""
    sides, levels = np.array([21, 45, 99, 153, 207, 261, 315]) / 300, []
    for level, (cells, step) in enumerate(zip((38, 19, 10, 5, 3, 1), (8, 16, 32, 64, 100, 300))):
        stretches = np.sqrt([1, 2, 1 / 2, 3, 1 / 3][: 5 if 0 < level < 4 else 3])
        sizes = [
            *(sides[level] * np.column_stack([stretches, 1 / stretches])),
            [np.sqrt(sides[level : level + 2].prod())] * 2,
        ]
        centres, halves = (
            (np.indices((cells, cells)).reshape(2, -1).T[:, ::-1] + 0.5) * step / 300,
            np.array(sizes)[:, None] / 2,
        )
        levels.append(np.concatenate([centres - halves, centres + halves], axis=2).ravel())
    return np.concatenate(levels).clip(0, 1).tolist()


def _inputs(k: Kit, on_gpu: bool = False) -> list[Any]:
    """Boxes, as left, top, right and bottom, and their labels."""
    random, counts = np.random.default_rng(0), (np.arange(k.library.Pipeline.current().max_batch_size) + 7) % 15
    boxes = [np.sort(random.random((count, 2, 2), np.float32), axis=1).reshape(-1, 4) for count in counts]
    labels = [random.integers(1, 81, count, np.int32) for count in counts]
    nodes = [k.fn.external_source([batch], cycle=True) for batch in (boxes, labels)]
    return [node.gpu() if on_gpu else node for node in nodes]


CASES: dict[str, Callable[[Kit], Any]] = {
    "bb_flip": lambda k: k.fn.bb_flip(_inputs(k, ON_GPU)[0], ltrb=True),
    "bbox_paste": lambda k: k.fn.bbox_paste(_inputs(k)[0], ratio=2.5, paste_x=0.2, ltrb=True),
    "coord_flip": lambda k: k.fn.coord_flip(k.fn.reshape(k.floats, shape=[-1, 3])),
    "box_encoder": lambda k: k.fn.box_encoder(*_inputs(k, ON_GPU), anchors=ssd300_anchors(), offset=True)[0],
    "random_bbox_crop": lambda k: k.fn.random_bbox_crop(*_inputs(k), num_attempts=50, **SSD_WINDOW)[2],
    "roi_random_crop": lambda k: k.fn.roi_random_crop(
        k.host("images"), crop_shape=[*k.half, 3], roi_start=[4, 4, 0], roi_shape=[8, 8, 3]
    ),
}
