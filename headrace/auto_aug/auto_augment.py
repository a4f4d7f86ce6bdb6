"""AutoAugment (Cubuk et al., arXiv 1805.09501)."""

from functools import partial
from typing import Any

import numpy as np

from headrace import fn, types
from headrace.auto_aug import _policies, _suites, augmentations
from headrace.auto_aug.core import Policy, SignedBin, check_options, own_seed, pick, select
from headrace.errors import ArgumentError
from headrace.pipeline import DataNode


def auto_augment(
    data: DataNode,
    policy_name: str = "image_net",
    shape: Any = None,
    fill_value: int | None = 128,
    interp_type: Any = None,
    max_translate_abs: Any = None,
    max_translate_rel: Any = None,
    seed: int | None = None,
) -> DataNode:
    """Apply a published policy: "image_net", "reduced_image_net", "reduced_cifar10" or "svhn"."""
    policy = _published(policy_name, shape is not None, max_translate_abs, max_translate_rel)
    return apply_auto_augment(policy, data, seed, **_suites.options(shape, fill_value, interp_type))


def auto_augment_image_net(data: DataNode, *arguments: Any, **named: Any) -> DataNode:
    return auto_augment(data, "image_net", *arguments, **named)


def apply_auto_augment(policy: Policy, data: DataNode, seed: int | None = None, **options: Any) -> DataNode:
    check_options((step[0] for steps in policy.sub_policies for step in steps), options)
    row, nothing = pick(len(policy.sub_policies), seed, 0), (augmentations.identity, 0, 0)
    for place in range(max(map(len, policy.sub_policies))):
        steps = [own[place] if place < len(own) else nothing for own in policy.sub_policies]
        kinds = list(dict.fromkeys([augmentations.identity, *(step[0] for step in steps)]))
        columns = zip(*((kinds.index(kind), float(chance), magnitude or 0) for kind, chance, magnitude in steps))
        kind, chance, magnitude = (types.Constant(np.array(column))[row] for column in columns)
        happens = fn.random.coin_flip(probability=chance, seed=own_seed(seed, place, 1))
        bins = {
            "magnitude_bin": SignedBin(magnitude, pick(2, seed, place, 2)),
            "num_magnitude_bins": policy.num_magnitude_bins,
        }
        data = select(kinds, kind * happens, data, **bins, **options)
    return data


def _published(
    name: str, use_shape: bool = False, max_translate_abs: Any = None, max_translate_rel: Any = None
) -> Policy:
    if name not in _policies.TABLES:
        raise ArgumentError(f"policy_name={name!r} is not one of {', '.join(map(repr, _policies.TABLES))}")
    known = _suites.first_ranges() | _suites.translations(use_shape, max_translate_abs, max_translate_rel, (250, 1.0))

    def step(kind: str, tenths: str, magnitude: str = "") -> tuple[Any, float, int | None]:
        return known.get(kind) or getattr(augmentations, kind), int(tenths) / 10, int(magnitude) if magnitude else None

    rows = (row.split(",") for row in _policies.TABLES[name].split(";"))
    return Policy(name, 11, [[step(*words.split()) for words in row] for row in rows])


get_image_net_policy, get_reduced_image_net_policy, get_reduced_cifar10_policy, get_svhn_policy = (
    partial(_published, name) for name in ("image_net", "reduced_image_net", "reduced_cifar10", "svhn")
)
