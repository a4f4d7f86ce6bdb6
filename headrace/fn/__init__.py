"""The operators, under DALI's names."""

from headrace.fn import decoders, random, readers
from headrace.fn._conversion import cast
from headrace.fn._cropping import crop, crop_mirror_normalize, flip
from headrace.fn._declaration import missing_operators
from headrace.fn._external import external_source
from headrace.fn._functions import dl_tensor_python_function, python_function, torch_python_function
from headrace.fn._resizing import random_resized_crop, resize
from headrace.fn._warping import water

__all__ = [
    "cast",
    "crop",
    "crop_mirror_normalize",
    "decoders",
    "dl_tensor_python_function",
    "external_source",
    "flip",
    "python_function",
    "random",
    "random_resized_crop",
    "readers",
    "resize",
    "torch_python_function",
    "water",
]
__getattr__ = missing_operators(__name__, __all__)
