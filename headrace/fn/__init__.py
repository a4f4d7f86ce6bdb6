"""The operators, under DALI's names."""

from operator import attrgetter
from sys import modules
from typing import Any

from headrace.fn import (
    _old_names,
    decoders,
    experimental,
    io,
    noise,
    random,
    readers,
    reductions,
    segmentation,
    transforms,
)
from headrace.fn._blurring import *
from headrace.fn._box_crops import *
from headrace.fn._boxes import *
from headrace.fn._colour import *
from headrace.fn._constants import *
from headrace.fn._conversion import *
from headrace.fn._crop_windows import *
from headrace.fn._cropping import *
from headrace.fn._declaration import missing_operators, operators_in
from headrace.fn._distortions import *
from headrace.fn._dumping import *
from headrace.fn._epochs import *
from headrace.fn._erasing import *
from headrace.fn._external import *
from headrace.fn._functions import *
from headrace.fn._headers import *
from headrace.fn._joining import *
from headrace.fn._linear import *
from headrace.fn._mixing import *
from headrace.fn._pasting import *
from headrace.fn._properties import *
from headrace.fn._relabelling import *
from headrace.fn._resizing import *
from headrace.fn._shaping import *
from headrace.fn._tables import *
from headrace.fn._warping import *

__all__ = operators_in(globals())


def __getattr__(name: str) -> Any:
    for old, (path, defaults) in _old_names.OPERATORS.items():
        if name.islower() and name.replace("_", "") == old.lower() and not defaults:
            return attrgetter(path)(modules[__name__])
    return missing_operators(__name__, __all__)(name)
