"""Iterators that give torch tensors."""

from types import SimpleNamespace

from headrace.fn import torch_python_function
from headrace.ops import TorchPythonFunction
from headrace.plugin.base_iterator import BaseIterator, Classification, LastBatchPolicy

__all__ = ["DALIClassificationIterator", "DALIGenericIterator", "LastBatchPolicy", "TorchPythonFunction", "fn"]
fn = SimpleNamespace(torch_python_function=torch_python_function)  # DALI keeps these two here.


class DALIGenericIterator(BaseIterator):
    __doc__ = BaseIterator.__doc__


class DALIClassificationIterator(Classification, DALIGenericIterator):
    __doc__ = Classification.__doc__
