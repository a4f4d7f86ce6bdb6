"""Iterators that give torch tensors."""

from headrace.plugin.base_iterator import BaseIterator, Classification, LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy"]


class DALIGenericIterator(BaseIterator):
    __doc__ = BaseIterator.__doc__


class DALIClassificationIterator(Classification, DALIGenericIterator):
    __doc__ = Classification.__doc__
