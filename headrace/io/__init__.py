"""MXNet's iterators for MNIST and for Caffe's Data layer. With `import headrace as mx`, they are `mx.io`'s."""

from headrace.io._caffe import CaffeDataIter
from headrace.io._iterator import DataBatch, DataDesc, DataIter
from headrace.io._mnist import MNISTIter

__all__ = ["CaffeDataIter", "DataBatch", "DataDesc", "DataIter", "MNISTIter"]
