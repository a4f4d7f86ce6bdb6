"""AutoAugment, RandAugment and TrivialAugment, under DALI's names. They need no `enable_conditionals`."""

from headrace.auto_aug import augmentations, auto_augment, core, rand_augment, trivial_augment

__all__ = ["augmentations", "auto_augment", "core", "rand_augment", "trivial_augment"]
