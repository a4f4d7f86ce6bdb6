"""The operators, under DALI's names."""

from headrace.fn import decoders, random, readers
from headrace.fn._conversion import cast
from headrace.fn._cropping import crop, crop_mirror_normalize, flip
from headrace.fn._declaration import missing_operators
from headrace.fn._external import external_source
from headrace.fn._resizing import random_resized_crop, resize

__all__ = [
    "cast",
    "crop",
    "crop_mirror_normalize",
    "decoders",
    "external_source",
    "flip",
    "random",
    "random_resized_crop",
    "readers",
    "resize",
]
__getattr__ = missing_operators(__name__, __all__)
