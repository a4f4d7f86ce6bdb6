"""Operators under the names that they had while DALI counted them as experimental."""

from headrace.fn._declaration import missing_operators
from headrace.fn._tables import equalize

__all__ = ["equalize"]
__getattr__ = missing_operators(__name__, __all__)
