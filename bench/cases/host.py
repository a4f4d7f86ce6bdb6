"""Files, epochs and torch functions. Where DALI lacks the operator, its case is what its users write in its place."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.cases import Kit
from bench.support import ON_GPU

_SIZES = np.int32([128, 160, 224])


def _file_read(k: Kit) -> Any:
    paths = [Path(f"{number}.jpg").absolute() for number in range(k.count)]  # Cases run in a temporary folder.
    for path, content in zip(paths, k.data["jpegs"]):
        if not path.exists():  # DALI maps the files, and dies if one is cut for rewriting.
            path.write_bytes(content)
    return k.fn.io.file.read(k.fn.external_source([[np.frombuffer(bytes(path), "B") for path in paths]], cycle=True))


def _per_epoch(k: Kit, value: Callable[[int], Any]) -> Any:
    return k.fn.external_source(lambda info: np.full(k.count, value(info.epoch_idx), np.int32), batch_info=True)


def _torch_function(k: Kit) -> Any:
    if k.is_headrace:
        return k.fn.torch_python_function(k.images, function=torch.bitwise_not)
    if ON_GPU:
        from nvidia.dali.plugin.pytorch.fn import torch_python_function

        return torch_python_function(k.images, function=torch.bitwise_not, batch_processing=False)
    return k.fn.python_function(k.images, function=lambda image: torch.from_numpy(image).bitwise_not().numpy())


CASES: dict[str, Callable[[Kit], Any]] = {
    "io.file.read": _file_read,
    "get_property": lambda k: k.fn.get_property(k.images, key="layout"),
    "epoch": lambda k: k.fn.epoch() if k.is_headrace else _per_epoch(k, int),
    "by_epoch": lambda k: k.fn.by_epoch(_SIZES.tolist()) if k.is_headrace else _per_epoch(k, _SIZES.__getitem__),
    "torch_python_function": _torch_function,
}
