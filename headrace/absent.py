"""The parts of DALI that headrace lacks or keeps elsewhere, so that asking for one says what to use."""

import sys
from importlib import import_module
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn, TypeVar

Class = TypeVar("Class", bound=type)

_NO_SERIALISING = "a pipeline runs only in the Python program that defines it"
_OWN_OPERATORS = "write the operator in Python, with headrace.extend"
_NO_EFFECT = "the setting has no effect, and is not kept"

# By class: some attributes, and the advice on them.
ATTRIBUTES = {
    "Pipeline": {
        "serialize deserialize deserialize_and_build": _NO_SERIALISING,
        "executor_statistics external_source_shm_statistics": "use stats()",
        "concurrency default_cuda_stream_priority enable_memory_stats": _NO_EFFECT,
        "exec_separated max_streams stream_policy": _NO_EFFECT,
        "add_sink": "give the operator preserve=True",
        "input_feed_count": "one batch is enough to run, and up to prefetch_queue_depth more are prepared ahead",
        "num_outputs output_dtype output_ndim": "look at what run() returns",
        "output_stream": "outputs are ready on torch's current stream",
    },
    "DataNode": {
        "source_info property": "use fn.get_property",
        "source": "use its operator attribute",
        "dtype ndim layout": "it is known only when the pipeline runs",
    },
    "Tensor": {
        "source_info get_property": "make fn.get_property an output of the pipeline",
        "reinterpret stream": "use as_torch()",
    },
    "TensorList": {
        "broadcast from_dlpack_list": "an external source takes a list of arrays or tensors",
        "reinterpret stream": "use as_torch()",
        "reset": "a batch is freed when you let go of it",
    },
    "BaseIterator": {"_counter _get_outputs _schedule_runs": "override __next__, and call the inherited one"},
}

MODULES = {
    "experimental": "there is no dynamic API; use pipeline_def",
    "external_source": "use fn.external_source",
    "plugin.jax": "outputs support DLPack",
    "plugin.mxnet": "use headrace.plugin.pytorch or headrace.io",
    "plugin.numba": _OWN_OPERATORS,
    "plugin.pytorch.experimental": "use DALIGenericIterator",
    "plugin.tf": "outputs support DLPack",
    "plugin.triton": _NO_SERIALISING,
    "plugin_manager": _OWN_OPERATORS,
    "sysconfig": _OWN_OPERATORS,
}

MOVED_MODULES = {"backend_impl": "backend", "fn.experimental.decoders": "fn.decoders", "plugin.pytorch.fn": "fn"}


class _Absent:
    """`hasattr` is false for it, and a subclass or an instance may use its name."""

    def __init__(self, message: str) -> None:
        self._message = message

    def __get__(self, *_: Any) -> NoReturn:
        raise AttributeError(self._message)


def names_what_it_lacks(cls: Class) -> Class:
    for names, advice in ATTRIBUTES[cls.__name__].items():
        for name in names.split():
            setattr(cls, name, _Absent(f"headrace does not support {cls.__name__}.{name}: {advice}"))
    return cls


class Finder(Loader):
    """Last on `sys.meta_path`, so it is asked only for modules that do not exist."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        package, _dot, inner = name.partition(".")
        return ModuleSpec(name, self) if package == "headrace" and inner in MODULES | MOVED_MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        if (inner := module.__name__.partition(".")[2]) in MODULES:
            raise ImportError(f"headrace does not support DALI's {inner}: {MODULES[inner]}")
        sys.modules[module.__name__] = import_module(f"headrace.{MOVED_MODULES[inner]}")


sys.meta_path.append(Finder())
