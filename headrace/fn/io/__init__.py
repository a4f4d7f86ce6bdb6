"""Input and output by name."""

from headrace.fn._declaration import missing_operators, operators_in
from headrace.fn.io import file

__all__ = operators_in(globals())
__getattr__ = missing_operators(__name__, __all__)
