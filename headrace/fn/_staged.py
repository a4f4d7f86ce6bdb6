"""`pixel_op` and `coordinate_op`: a function of one pixel becomes an operator that fuses with the others."""

import abc
import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from headrace import types
from headrace.errors import ArgumentError, require
from headrace.fn._declaration import Planner, declared
from headrace.fn._parameters import Given, own_parameters
from headrace.fn._windows import as_image, by_channels
from headrace.fn.noise import random_operands
from headrace.kernels.expression import argument, float32, int32, int64
from headrace.kernels.noise import random_of
from headrace.kernels.sampling import sample
from headrace.kernels.stage import Stage
from headrace.kernels.table import MAX_CHANNELS
from headrace.pipeline import primitives
from headrace.pipeline.call import Call
from headrace.pipeline.graph import DataNode
from headrace.pipeline.values import Anywhere, Position, Value
from headrace.types import DALIDataType, DALIInterpType

_AXES = {"x": "W", "y": "H", "channel": "C", "width": "W", "height": "H"}
_SUPPLIED = (*_AXES, "random")
_EMPTY = inspect.Parameter.empty


def pixel_op(function: Any = None, /, *, dtype: DALIDataType | None = None) -> Any:
    """Make an operator of `function(r, g, b, ...)`, or of `function(value, ...)` for any number of channels.

    The values are float32, in the input's range. Results are rounded and saturated to `dtype`, by default the input's.
    Other parameters take constants or nodes, except `x`, `y`, `width`, `height`, `channel` and `random`, which headrace
    supplies.
    """
    if function is None:
        return functools.partial(pixel_op, dtype=dtype)
    return _declare(function, _Pixels, {"dtype": (DALIDataType, dtype)})


def coordinate_op(
    function: Any = None,
    /,
    *,
    interp_type: DALIInterpType = types.INTERP_LINEAR,
    fill_value: float | None = None,
    dtype: DALIDataType | None = None,
) -> Any:
    """Make an operator of `function(x, y, ...)`, which returns where in the input an output position is read.

    Pixel centres are at half-integers. Outside the input lies `fill_value`, or without one, its edge. The operator
    takes these three arguments too, and parameters as in `pixel_op`.
    """
    if function is None:
        return functools.partial(coordinate_op, interp_type=interp_type, fill_value=fill_value, dtype=dtype)
    options = {"interp_type": (DALIInterpType, interp_type), "fill_value": (float | DataNode, fill_value)}
    return _declare(function, _Coordinates, options | {"dtype": (DALIDataType, dtype)})


def _declare(function: Any, kind: type["_Pixels | _Coordinates"], options: dict[str, tuple[Any, Any]]) -> Any:
    function = getattr(function, "fn", function)
    parameters = own_parameters(function, [*options, "device", "name", "seed"])
    if len(parameters) < kind.leading:
        raise ArgumentError(f"{function.__name__} must take {'a value' if kind.leading == 1 else 'x and y'}")
    named = [given for given in parameters[kind.leading :] if not _is_supplied(given)]
    arguments = {given.name: (Any, None if given.default is _EMPTY else given.default) for given in named} | options
    if any(given.name == "random" and _is_supplied(given) for given in parameters):
        arguments["seed"] = (int, -1)

    def define(_: DataNode, /, **given: Any) -> Planner:
        defaults = {name: default for name, (_, default) in options.items()}
        return kind(function, parameters, defaults | given).plan

    declaration = declared(function, define, ["images"], arguments)
    declaration.fn = function  # Other stages may call it as a plain function.
    return declaration


def _is_supplied(parameter: inspect.Parameter) -> bool:
    return parameter.name in _SUPPLIED and parameter.default is _EMPTY


class _Staged(abc.ABC):
    """One call of such an operator. Its stage takes flat arguments, and arranges them as the function wants them."""

    leading: int  # parameters that are inputs, whatever their names

    def __init__(self, function: Any, inputs: int, parameters: list[inspect.Parameter], given: dict[str, Any]) -> None:
        self._inputs, self._dtype = [parameter.name for parameter in parameters[:inputs]], given["dtype"]
        self._supplied = [parameter.name for parameter in parameters[inputs:] if _is_supplied(parameter)]
        self._given = [
            Given.of(parameter, given.get(parameter.name, parameter.default), tuples=inputs > 1)
            for parameter in parameters[inputs:]
            if not _is_supplied(parameter)
        ]
        self._stage = Stage(function, self._call)

    @abc.abstractmethod
    def _call(self, function: Callable[..., Any], flat: dict[str, Any]) -> Any: ...

    @abc.abstractmethod
    def plan(self, call: Call, data: Value) -> Value: ...

    def _try(self, **inputs: Any) -> int:
        """Run the function now, so that its errors are raised where it is used. Returns the number of its results."""
        flat = inputs | {name: argument(name, int32, varies=name in ("x", "y")) for name in _AXES}
        flat |= {"key": argument("key", int64), "place 0": argument("place", int32, varies=True)}
        for one in self._given:
            flat |= {name: argument(name, int32 if one.seems_whole else float32) for name in one.flat_names}
        return len(self._stage(flat))

    def _named(self, flat: dict[str, Any]) -> dict[str, Any]:
        """The function's arguments, after its inputs."""
        named: dict[str, Any] = {}
        for name in self._supplied:
            if name == "random":
                named[name] = random_of(flat)
            else:
                named[name] = flat[name] if name == "channel" else flat[name].to(float32) + 0.5 * (name in ("x", "y"))
        for one in self._given:
            values = [flat[name].to(int32 if one.is_whole(flat[name]) else float32) for name in one.flat_names]
            named[one.name] = (
                self._stage.translate(one.value) if one.fixed else tuple(values) if one.length else values[0]
            )
        return named

    def _flat(self, call: Call, data: Value, by_channel: bool, needed: Sequence[str] = ()) -> dict[str, Any]:
        """The stage's arguments for a batch, after its input."""
        flat: dict[str, Any] = {}
        zeros = np.zeros(call.size, np.int64)
        for name in dict.fromkeys([*needed, *self._supplied]):
            if name == "random":
                flat |= random_operands(call.keys(), data.shapes, None if by_channel else data.layout.index("C"))
            elif (axis := data.layout.find(_AXES[name])) < 0:
                flat[name] = np.int32(0)  # the one channel of an image that has no such axis
            elif name in ("width", "height"):
                flat[name] = data.shapes[:, axis].astype(np.int32)
            else:
                flat[name] = Position(axis, zeros, zeros + 1)
        for one in self._given:
            flat |= zip(one.flat_names, () if one.fixed else _operands(one, call, data, by_channel))
        return flat

    def _rounded(self, result: Value, data: Value) -> Value:
        return primitives.convert(result, data.dtype if self._dtype is None else self._dtype)


def _operands(given: Given, call: Call, data: Value, by_channel: bool) -> list[Any]:
    if given.length:
        return list(given.rows(call, [given.length]).T)
    if isinstance(given.value, DataNode) and (other := call.value(given.value)).rank == data.rank > 1:
        return [_spread(given.name, primitives.upload(other) if call.on_gpu else other, data, by_channel)]
    rows = given.rows(call, None if by_channel else [1])
    return [by_channels(rows, given.name, as_image(data) if rows.shape[1] > 1 else data)]


def _spread(name: str, other: Value, data: Value, by_channel: bool) -> Value:
    """Another batch of images, repeated along its axes of length 1."""
    if other.on_gpu and not data.on_gpu:
        raise ArgumentError(f"{name} is on the GPU and the input is not; call .cpu() on it")
    wanted = data.shapes.copy()
    wanted[:, [] if by_channel else [data.layout.index("C")]] = 1
    require(
        (other.shapes == wanted) | (other.shapes == 1),
        lambda i: f"{name} has the shape {tuple(other.shapes[i].tolist())}, and must suit {tuple(wanted[i].tolist())}",
    )
    return primitives.spread(other, data.shapes, data.layout)


class _Pixels(_Staged):
    leading = 1

    def __init__(self, function: Any, parameters: list[inspect.Parameter], given: dict[str, Any]) -> None:
        def is_channel(parameter: inspect.Parameter) -> bool:
            is_bare = parameter.default is _EMPTY and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            return is_bare and parameter.name not in given and parameter.name not in _SUPPLIED

        inputs = 1 + len(list(itertools.takewhile(is_channel, parameters[1:])))
        super().__init__(function, inputs, parameters, given)
        self._results = self._try(image=[argument(name, float32, varies=True) for name in self._inputs])
        self._mixes = (inputs, self._results) != (1, 1)
        if max(inputs, self._results) > MAX_CHANNELS:
            raise ArgumentError(f"{self._takes} and returns {self._results}; the most is {MAX_CHANNELS}")
        if self._mixes and "channel" in self._supplied:
            raise ArgumentError("only a function of one value, with one result, can ask for `channel`")

    @property
    def _takes(self) -> str:
        return f"with the arguments given, it takes {len(self._inputs)} channels ({', '.join(self._inputs)})"

    def _call(self, function: Callable[..., Any], flat: dict[str, Any]) -> Any:
        channels = flat["image"] if isinstance(flat["image"], list) else [flat["image"]]
        return function(*(channel.to(float32) for channel in channels), **self._named(flat))

    def plan(self, call: Call, data: Value) -> Value:
        if self._mixes or _AXES.keys() & self._supplied:
            data = as_image(data)
        if not self._mixes:
            result = primitives.apply(self._stage, types.FLOAT, image=data, **self._flat(call, data, True))
            return self._rounded(result, data)
        if "C" not in data.layout:
            raise ArgumentError(f"{self._takes}, and the layout {data.layout!r} has no C")
        counts = data.shapes[:, data.layout.index("C")]
        require(counts == len(self._inputs), lambda i: f"{self._takes}, and the image has {counts[i]}")
        mixed = primitives.mix(self._stage, types.FLOAT, self._results, image=data, **self._flat(call, data, False))
        return self._rounded(mixed, data)


def is_linear(interp_type: DALIInterpType) -> bool:
    if interp_type not in (types.INTERP_NN, types.INTERP_LINEAR):
        raise ArgumentError(f"interp_type={interp_type.name} is not INTERP_NN or INTERP_LINEAR")
    return interp_type is types.INTERP_LINEAR


class _Coordinates(_Staged):
    leading = 2

    def __init__(self, function: Any, parameters: list[inspect.Parameter], given: dict[str, Any]) -> None:
        super().__init__(function, 2, parameters, given)
        self._linear, self._fill = is_linear(given["interp_type"]), given["fill_value"]
        self._try()

    def _call(self, function: Callable[..., Any], flat: dict[str, Any]) -> Any:
        position = function(flat["x"].to(float32) + 0.5, flat["y"].to(float32) + 0.5, **self._named(flat))
        if not isinstance(position, tuple | list) or len(position) != 2:
            raise TypeError("it must return two values, x and y")
        if "plane" not in flat:
            return position
        return sample(flat["plane"].at, position[::-1], (flat["height"], flat["width"]), self._linear, flat.get("fill"))

    def plan(self, call: Call, data: Value) -> Value:
        data = as_image(data)
        flat = self._flat(
            call, data, "channel" in self._supplied or "C" not in data.layout, ["x", "y", "width", "height"]
        )
        plane = Anywhere(data, (data.layout.index("H"), data.layout.index("W")))
        kind = types.FLOAT if self._linear else data.dtype  # The nearest pixel is copied exactly, as labels must be.
        if self._fill is not None:
            flat["fill"] = primitives.convert_numbers(call.scalars("fill_value"), data.dtype)
        return self._rounded(primitives.warp(self._stage, kind, plane, data.shapes, **flat), data)
