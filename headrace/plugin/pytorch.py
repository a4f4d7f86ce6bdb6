"""Iterators that give torch tensors."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from headrace import fn
from headrace.errors import ArgumentError, HeadraceError
from headrace.ops import TorchPythonFunction
from headrace.pipeline import Pipeline
from headrace.pipeline.arguments import checked
from headrace.pipeline.tensors import Tensor, TensorCPU, TensorGPU, TensorList, TensorListGPU, copy_into
from headrace.plugin.base_iterator import BaseIterator, Classification, LastBatchPolicy
from headrace.types import DALIDataType

__all__ = [
    "DALIClassificationIterator",
    "DALIGenericIterator",
    "DALIRaggedIterator",
    "LastBatchPolicy",
    "TensorCPU",
    "TensorGPU",
    "TensorListGPU",
    "TorchPythonFunction",
    "feed_ndarray",
    "fn",
    "to_torch_type",
]
__path__: list[str] = []  # As a package, it lets `import headrace.plugin.pytorch.fn` work.
to_torch_type = {dtype: dtype.tensor_type for dtype in DALIDataType if dtype is not DALIDataType.NO_TYPE}


def feed_ndarray(dali_tensor: Tensor | TensorList, arr: torch.Tensor, cuda_stream: Any = None) -> torch.Tensor:
    """Copy a sample or a batch into `arr`, and return that. `as_torch()` gives the same with no copy."""
    source = dali_tensor.as_torch()
    if (source.dtype, source.shape) != (arr.dtype, arr.shape):
        given, wanted = (f"{tensor.dtype} of shape {tuple(tensor.shape)}" for tensor in (source, arr))
        raise ArgumentError(f"the data is {given}, and the tensor to fill is {wanted}")
    copy_into(arr.detach(), source, cuda_stream)
    return arr


class DALIGenericIterator(BaseIterator):
    __doc__ = BaseIterator.__doc__


class DALIClassificationIterator(Classification, DALIGenericIterator):
    __doc__ = Classification.__doc__


class DALIRaggedIterator(BaseIterator):
    """Like `DALIGenericIterator`, for outputs whose samples differ in shape, such as boxes.

    `output_types` has a tag for each output. `DENSE_TAG`, the default, gives one tensor, and `SPARSE_LIST_TAG` a list
    of them. `SPARSE_COO_TAG` gives a sparse tensor over the samples and their first axis, whose other axes are dense.
    """

    DENSE_TAG, SPARSE_LIST_TAG, SPARSE_COO_TAG = "dense", "sparse_list", "sparse_coo"

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline],
        output_map: Sequence[str],
        size: int = -1,
        reader_name: str | None = None,
        output_types: Sequence[str] | None = None,
        *arguments: Any,
        **named: Any,
    ) -> None:
        names = checked("output_map", output_map, Sequence[str])
        tags = [self.DENSE_TAG] * len(names) if output_types is None else output_types
        tags = checked("output_types", tags, Sequence[Literal["dense", "sparse_list", "sparse_coo"]])
        if len(tags) != len(names):
            raise ArgumentError(f"output_types={tags} does not have a tag for each of output_map={names}")
        self._tags = dict(zip(names, tags))
        super().__init__(pipelines, names, size, reader_name, *arguments, **named)

    def _stack(self, name: str, batch: TensorList, rows: int | None) -> Any:  # type: ignore[override]
        if self._tags[name] == self.DENSE_TAG:
            return super()._stack(name, batch, rows)
        return batch.as_torch_list(rows) if self._tags[name] == self.SPARSE_LIST_TAG else _sparse(name, batch, rows)


def _sparse(name: str, batch: TensorList, rows: int | None) -> torch.Tensor:
    shapes = batch.shape()
    if not batch.ndim() or len({shape[1:] for shape in shapes}) > 1:
        raise HeadraceError(f"the output {name!r}: SPARSE_COO_TAG needs samples that differ only along a first axis")
    counts = np.array([shape[0] for shape in shapes[:rows]], np.int64)
    values = torch.cat(batch.as_torch_list())[: counts.sum()]
    present = np.arange(counts.max(initial=0)) < counts[:, None]
    indices = torch.from_numpy(np.array(present.nonzero())).to(values.device)
    size = (*present.shape, *values.shape[1:])
    return torch.sparse_coo_tensor(indices, values, size, check_invariants=False, is_coalesced=True)
