"""Makes a function that is written with Triton's names run on recorded values. It needs no source text.

The copy finds `scalar`'s functions wherever the original finds Triton's, and so do the functions that it calls. It
keeps each global and attribute of a module as it was when first used.
"""

import builtins
import functools
import sys
from collections.abc import Callable
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any, NoReturn

from headrace.kernels import scalar

# A call of these would happen once, while the stage is compiled, and not for each pixel as its author meant.
_IMPURE = {"datetime", "numpy.random", "os", "random", "secrets", "time", "torch", "uuid"}
_LIBRARIES = sys.stdlib_module_names | {"numpy"}


def _refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"{name} cannot run in a pixel or coordinate operator; {advice}")

    return refuse


def _extreme(plain: Callable[..., Any], of_two: Callable[..., Any]) -> Callable[..., Any]:
    def apply(*given: Any, **options: Any) -> Any:
        values = given if len(given) > 1 else list(given[0])
        is_plain = options or not any(isinstance(value, scalar.tensor) for value in values)
        return plain(values, **options) if is_plain else functools.reduce(of_two, values)

    return apply


def _package(module: Any) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def _is_impure(module: Any) -> bool:
    return isinstance(module, str) and any(f"{module}.".lstrip("_").startswith(f"{name}.") for name in _IMPURE)


def _from_triton(name: str) -> Any:
    if name in scalar.__all__:
        return getattr(scalar, name)
    if name.startswith("rand"):
        return _refusal(f"tl.{name}", "add a parameter named `random`, and call random.uniform() or random.normal()")
    functions = ", ".join(
        sorted(name for name in scalar.__all__ if name not in ("load", "tensor") and "int" not in name)
    )
    return _refusal(f"tl.{name}", f"they can use {functions} and the integer types; extend.kernel_op takes any Triton")


class Translator:
    def __init__(self) -> None:
        self._done: dict[int, tuple[Any, Any]] = {}  # Holding the original keeps its id from being used again.
        self._builtins = vars(builtins) | {
            "min": _extreme(min, scalar.minimum),
            "max": _extreme(max, scalar.maximum),
            "round": lambda x, *digits: scalar.round(x, *digits) if isinstance(x, scalar.tensor) else round(x, *digits),
            "__import__": lambda *given: self(__import__(*given)),
            **{name: _refusal(name, "it would run only once") for name in ("print", "open", "input", "eval", "exec")},
        }

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._done:
            self._done[id(value)] = value, value  # A container may hold itself.
            self._done[id(value)] = value, self._translate(value)
        return self._done[id(value)][1]

    def _translate(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value if value is scalar else _Module(value, self)
        if type(value) in (tuple, list):
            return type(value)(map(self, value))
        if type(value) is dict:
            return {key: self(item) for key, item in value.items()}
        owners = (
            getattr(value, "__module__", None),
            type(value).__module__,
            type(getattr(value, "__self__", 0)).__module__,
        )
        if _package(owners[1]) == "triton" and type(value).__name__ == "constexpr":
            return self(value.value)
        if _package(owners[1]) == "triton" and type(value).__name__ == "dtype":
            return _from_triton(value.codegen_name().rpartition(".")[2].replace("fp", "float"))
        if isinstance(getattr(value, "fn", None), FunctionType):  # a jit function, a stage or an operator
            return self(value.fn)
        if _package(owners[0]) == "triton":
            return _from_triton(getattr(value, "__name__", type(value).__name__))
        if any(map(_is_impure, owners)):
            return _Impure(getattr(value, "__name__", type(value).__name__))
        if isinstance(value, MethodType):
            return MethodType(self(value.__func__), value.__self__)
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, FunctionType) and _package(owners[0]) not in _LIBRARIES and owners[0] not in _OWN:
            return self._function(value)
        return value

    def _function(self, function: FunctionType) -> FunctionType:
        cells = tuple(CellType() for _ in function.__closure__ or ())
        names = _Globals(function.__globals__, self, __builtins__=self._builtins)
        copy = FunctionType(function.__code__, names, function.__name__, self(function.__defaults__), cells)
        copy.__kwdefaults__ = self(function.__kwdefaults__)
        self._done[id(function)] = function, copy  # It may refer to itself.
        for cell, original in zip(cells, function.__closure__ or ()):
            if original != CellType():
                cell.cell_contents = self(original.cell_contents)
        return copy


_OWN = {f"{__package__}.{name}" for name in ("expression", "maths", "scalar")}


class _Globals(dict[str, Any]):
    def __init__(self, original: dict[str, Any], translate: Translator, /, **given: Any) -> None:
        super().__init__(given, __name__=original.get("__name__"))
        self._original, self._translate = original, translate

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, self._translate(self._original[name]))


class _Module:
    def __init__(self, module: ModuleType, translate: Translator) -> None:
        self.__module, self.__translate = module, translate

    def __getattr__(self, name: str) -> Any:
        module = self.__module
        is_triton = _package(module.__name__) == "triton"
        if is_triton and not isinstance(getattr(module, name, None), ModuleType):
            value = _from_triton(name)
        elif _is_impure(module.__name__) and callable(getattr(module, name)):
            value = _Impure(f"{module.__name__}.{name}")
        else:
            value = self.__translate(getattr(module, name))
        setattr(self, name, value)
        return value


class _Impure:
    def __init__(self, name: str) -> None:
        self.__refuse = _refusal(name, "pass its result as a parameter, or add one named `random` for random numbers")

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        self.__refuse()

    __getattr__ = __getitem__ = __call__


def is_authors(frame: Any) -> bool:
    """Whether a frame runs a translated function."""
    return isinstance(frame.f_globals, _Globals)
