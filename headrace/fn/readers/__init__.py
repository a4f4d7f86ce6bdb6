"""Readers: endless, sharded streams of records."""

from headrace.fn._declaration import missing_operators, operators_in
from headrace.fn.readers._archives import *
from headrace.fn.readers._arrays import *
from headrace.fn.readers._coco import *
from headrace.fn.readers._databases import *
from headrace.fn.readers._folders import *

__all__ = operators_in(globals())
__getattr__ = missing_operators(__name__, __all__)
