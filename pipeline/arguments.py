"""Checks what users pass against the annotations, and lists the DALI arguments that headrace treats specially."""

import difflib
import enum
import os
import typing
from collections.abc import Collection, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union

import numpy as np

from headrace.errors import ArgumentError
from headrace.pipeline.graph import DataNode
from headrace.types import ScalarConstant

T = TypeVar("T")
PerSample = Union[T, DataNode]  # noqa: UP007
Floats = float | Sequence[float]

# These only tune DALI's internals. Where they are not declared, they are accepted and have no effect.
NO_EFFECT = frozenset(
    """
    affine bytes_per_sample bytes_per_sample_hint cache_batch_copy cache_debug cache_size cache_threshold cache_type
    concurrency default_cuda_stream_priority device_memory_padding device_memory_padding_jpeg2k dont_use_mmap
    enable_memory_stats exec_async exec_dynamic exec_pipelined experimental_exec_dynamic host_memory_padding
    host_memory_padding_jpeg2k hw_decoder_load hybrid_huffman_threshold initial_fill jpeg_fancy_upsampling lazy_init
    max_streams memory_stats minibatch_size no_copy preallocate_height_hint preallocate_width_hint
    prefetch_queue_depth preserve py_callback_pickler seed set_affinity
    skip_cached_images split_stages stream_policy temp_buffer_hint tensor_init_bytes use_chunk_allocator use_copy_kernel
    cache_header_information py_num_workers py_start_method read_ahead register_buffers use_o_direct
    """.split()  # noqa: SIM905
)

# These would change results in DALI, and headrace lacks them. They are refused unless they are off.
NOT_SUPPORTED = frozenset(["blocking", "cuda_stream", "use_fast_idct"])


def dismiss(name: str, value: Any, known: Collection[str]) -> None:
    """Deal with an argument that is not among the `known` ones."""
    if name in NOT_SUPPORTED:
        if value is not None and value is not False:
            raise ArgumentError(f"{name}={value!r} is not supported")
    elif name not in NO_EFFECT:
        close = difflib.get_close_matches(name, known, 1)
        raise ArgumentError(f"there is no argument {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))


class _Mismatch(Exception):
    pass


def checked(name: str, value: Any, annotation: Any) -> Any:
    """An argument in the plain Python form that its annotation names."""
    try:
        return _coerce(value, annotation)
    except _Mismatch:
        raise ArgumentError(f"{name}={value!r:.200} is not {_describe(annotation)}") from None


def _coerce(value: Any, annotation: Any) -> Any:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if annotation is Any:
        return value
    if isinstance(value, ScalarConstant):
        value = value.value
    if isinstance(value, np.ndarray | np.generic) or type(value).__name__ == "Tensor":
        value = (value.reshape(-1) if value.ndim else value).tolist()
    if origin in (Union, UnionType):
        for option in options:
            try:
                return _coerce(value, option)
            except _Mismatch:
                continue
    elif origin is Sequence:
        if isinstance(value, Sequence) and not isinstance(value, str):
            if set(map(type, value)) <= {str, int} & {options[0], *typing.get_args(options[0])}:
                return list(value)  # There may be millions of names and labels.
            return [_coerce(item, options[0]) for item in value]
    elif origin is Literal:
        if isinstance(value, str) and value.lower() in options:
            return value.lower()
    elif annotation in (int, bool, float):
        whole = annotation is not float
        if isinstance(value, int | float) and abs(value) <= 3.4e38 and not (whole and value % 1):
            return annotation(value)
    elif isinstance(annotation, enum.EnumType):
        number = getattr(value, "value", value)  # DALI's own enumerations have the same numbers.
        own_kind = type(value).__name__ in ("int", annotation.__name__)
        if own_kind and number in [member.value for member in annotation]:  # type: ignore[var-annotated]
            return annotation(number)
    elif isinstance(value, origin or annotation):
        return value
    raise _Mismatch


def _describe(annotation: Any) -> str:
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (Union, UnionType):
        return " or ".join(dict.fromkeys(_describe(option) for option in options if option is not NoneType))
    if origin is Sequence:
        return f"a list in which each is {_describe(options[0])}"
    if origin is Literal:
        return "one of " + ", ".join(map(repr, options))
    names = {int: "an integer", float: "a finite number", bool: "true or false", str: "text", os.PathLike: "a path"}
    return (names | {DataNode: "an operator's output"}).get(origin or annotation) or f"a {annotation.__name__}"
