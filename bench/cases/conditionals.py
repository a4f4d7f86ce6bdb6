"""Per-sample branches, and the augmentation schemes, which DALI makes of them. These are built with conditionals on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.cases import Kit


def _turns(k: Kit) -> Any:
    """0, 1 and 2 in a mixed order that changes with each batch, and is the same in both libraries."""
    random = np.random.default_rng(0)
    return k.fn.external_source([random.integers(0, 3, k.count, np.int32) for _ in range(16)], cycle=True)


def _one_branch(k: Kit) -> Any:
    images = k.images
    if _turns(k) > 0:
        images = k.fn.brightness(images, brightness=1.2)
    return images


def _three_branches(k: Kit) -> Any:
    images, turns = k.images, _turns(k)
    if turns == 0:
        images = k.fn.gaussian_blur(images, sigma=1.0)
    elif turns == 1:
        images = k.fn.flip(images)
    else:
        images = k.fn.contrast(images, contrast=1.3)
    return images


def _logic(k: Kit) -> Any:
    turns = _turns(k)
    return turns == 0 or (turns > 1 and not turns > 2)


def _scheme(module: str, name: str, **arguments: Any) -> Callable[[Kit], Any]:
    def case(k: Kit) -> Any:
        scheme = getattr(getattr(k.library.auto_aug, module), name)
        return scheme(k.images, max_translate_abs=k.height // 3, **arguments)

    return case


CASES: dict[str, Callable[[Kit], Any]] = {
    "conditional, one branch": _one_branch,
    "conditional, three branches": _three_branches,
    "conditional, logic": _logic,
    "auto_augment, random": _scheme("auto_augment", "auto_augment"),
    "rand_augment, random": _scheme("rand_augment", "rand_augment", n=2, m=9),
    "trivial_augment, random": _scheme("trivial_augment", "trivial_augment_wide"),
}
