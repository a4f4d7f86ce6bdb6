"""The operators, under DALI's names."""

from operator import attrgetter
from sys import modules
from typing import Any

from headrace.fn import _old_names, decoders, random, readers, reductions, segmentation
from headrace.fn._blurring import gaussian_blur
from headrace.fn._conversion import cast
from headrace.fn._cropping import crop, crop_mirror_normalize, flip, slice
from headrace.fn._declaration import missing_operators
from headrace.fn._dumping import dump_image
from headrace.fn._external import external_source
from headrace.fn._functions import dl_tensor_python_function, python_function, torch_python_function
from headrace.fn._linear import coord_transform, normalize
from headrace.fn._resizing import random_resized_crop, resize
from headrace.fn._shaping import reshape, transpose
from headrace.fn._warping import rotate, warp_affine, water

__all__ = [
    "cast",
    "coord_transform",
    "crop",
    "crop_mirror_normalize",
    "decoders",
    "dl_tensor_python_function",
    "dump_image",
    "external_source",
    "flip",
    "gaussian_blur",
    "normalize",
    "python_function",
    "random",
    "random_resized_crop",
    "readers",
    "reductions",
    "reshape",
    "resize",
    "rotate",
    "segmentation",
    "slice",
    "torch_python_function",
    "transpose",
    "warp_affine",
    "water",
]


def __getattr__(name: str) -> Any:
    for old, (path, defaults) in _old_names.OPERATORS.items():
        if name.islower() and name.replace("_", "") == old.lower() and not defaults:
            return attrgetter(path)(modules[__name__])
    return missing_operators(__name__, __all__)(name)
