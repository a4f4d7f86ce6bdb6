"""What the automatic schemes are made of: augmentations with a scale of magnitudes, and a choice among them."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from headrace import fn, types
from headrace.errors import ArgumentError
from headrace.pipeline import DataNode
from headrace.pipeline.conditionals import converted, switch
from headrace.readers import keys

__all__ = ["Policy", "augmentation", "select", "signed_bin"]


def own_seed(seed: int | None, *stream: int) -> int:
    """Draws with one seed are independent if their `stream`s differ."""
    return -1 if seed is None or seed < 0 else int(keys.combine(seed, *stream)[0]) >> 1


def pick(count: int, seed: int | None, *stream: int, shape: Any = None) -> DataNode:
    """A random number below `count`."""
    return fn.random.uniform(values=list(range(count)), dtype=types.INT32, seed=own_seed(seed, *stream), shape=shape)


def check_count(name: str, value: Any, least: int, limit: float = np.inf) -> None:
    if not (isinstance(value, int | np.integer) and least <= value < limit):
        end = f"to {limit - 1}" if limit < np.inf else "up"
        raise ArgumentError(f"{name}={value!r} must be an integer from {least} {end}")


@dataclass(frozen=True)
class SignedBin:
    """A magnitude's bin, and 1 where the augmentations that allow it negate that magnitude."""

    bin: Any
    random_sign: DataNode

    def __getitem__(self, index: int) -> "SignedBin":
        return SignedBin(self.bin[index] if isinstance(self.bin, DataNode) else self.bin, self.random_sign[index])


def signed_bin(
    magnitude_bin: int | DataNode, random_sign: DataNode | None = None, seed: int | None = None, shape: Any = None
) -> SignedBin:
    """Give a bin a random sign, or several in `shape`."""
    if random_sign is not None and (seed, shape) != (None, None):
        raise ArgumentError("seed and shape cannot be given with random_sign")
    return SignedBin(magnitude_bin, pick(2, seed, shape=shape) if random_sign is None else random_sign)


@dataclass(frozen=True, eq=False, init=False)
class Augmentation:
    """`op(data, parameter, ...)`, called with a magnitude's bin in place of its parameter.

    The bins divide `mag_range` evenly, or that is an array with a magnitude for each. `mag_to_param` turns a magnitude,
    which may be negated at random first, into the parameter. That is on `param_device`: "cpu", "gpu", or "auto".
    """

    op: Callable[..., DataNode]
    mag_range: Any
    randomly_negate: bool
    mag_to_param: Callable[[Any], Any]
    param_device: str
    name: str

    def __init__(
        self,
        op: Callable[..., DataNode],
        mag_range: Any = None,
        randomly_negate: bool | None = None,
        mag_to_param: Callable[[Any], Any] | None = None,
        param_device: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(op, Augmentation):
            raise ArgumentError(f"{op.name} is an augmentation already; change it with its method `augmentation`")
        own = list(inspect.signature(op).parameters.values())
        if sum(one.kind <= one.POSITIONAL_OR_KEYWORD for one in own) < 2:
            raise ArgumentError(f"{op!r} must take the data and a parameter as its first two arguments")
        values = (
            op,
            mag_range,
            bool(randomly_negate),
            mag_to_param or np.array,
            param_device or "cpu",
            name or op.__name__,
        )
        vars(self).update(zip((field.name for field in dataclasses.fields(self)), values))

    @property
    def options(self) -> dict[str, inspect.Parameter]:
        """The function's further arguments."""
        others = list(inspect.signature(self.op).parameters.values())[2:]
        return {one.name: one for one in others if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)}

    def augmentation(self, *settings: Any, augmentation_cls: Any = None, **named: Any) -> "Augmentation":
        """A copy with other settings, in the order of `Augmentation`'s."""
        own = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}
        return (augmentation_cls or type(self))(self.op, **(own | dict(zip(own, settings)) | named))

    def __call__(
        self, data: DataNode, *, magnitude_bin: Any = None, num_magnitude_bins: int | None = None, **given: Any
    ) -> DataNode:
        """Of the further arguments, the function gets those that it names."""
        if absent := [name for name, one in self.options.items() if one.default is one.empty and name not in given]:
            raise ArgumentError(f"the augmentation {self.name} needs the argument {absent[0]!r}")
        parameter = None if self.mag_range is None else self._parameter(magnitude_bin, num_magnitude_bins)
        if parameter is not None and (data.device if self.param_device == "auto" else self.param_device) == "gpu":
            parameter = parameter.gpu()
        return converted(self.op)(data, parameter, **{name: given[name] for name in given.keys() & self.options})

    def _magnitudes(self, count: int | None) -> Any:
        if isinstance(self.mag_range, np.ndarray) and count in (None, len(self.mag_range)):
            return self.mag_range
        if isinstance(self.mag_range, np.ndarray) or count is None or np.shape(self.mag_range) != (2,):
            raise ArgumentError(f"{self.name}: mag_range={self.mag_range} does not suit num_magnitude_bins={count}")
        return np.linspace(self.mag_range[0], self.mag_range[1], count, dtype=np.float32)

    def _parameter(self, given: Any, count: int | None) -> DataNode:
        """Every parameter is worked out now, into a table that each sample indexes."""
        magnitudes, place = self._magnitudes(count), given.bin if isinstance(given, SignedBin) else given
        indices = [place]
        if not isinstance(place, DataNode):
            check_count(f"{self.name}: magnitude_bin", place, 0, len(magnitudes))
            magnitudes, indices = magnitudes[place], []
        if self.randomly_negate:
            magnitudes = np.stack([magnitudes, -magnitudes], axis=-1)
            indices.append((given if isinstance(given, SignedBin) else signed_bin(given)).random_sign)
        rows = [np.array(self.mag_to_param(magnitude)) for magnitude in np.ravel(magnitudes)]
        if len({(row.shape, row.dtype) for row in rows}) > 1 or rows[0].dtype == object:
            raise ArgumentError(f"{self.name}: mag_to_param must return numbers, of one shape and type")
        table = types.Constant(np.reshape(rows, np.shape(magnitudes) + rows[0].shape), device="cpu")
        return table[tuple(indices)] if indices else table


_Augmentation = Augmentation  # DALI's examples annotate with this.


def augmentation(function: Any = None, *, augmentation_cls: Any = None, **settings: Any) -> Any:
    """A decorator that makes an `Augmentation`, with any of its settings."""
    make: Any = partial(augmentation_cls or Augmentation, **settings)
    return make if function is None else make(function)


def select(ops: Sequence[Callable[..., Any]], selected_op_idx: DataNode, *op_args: Any, **op_kwargs: Any) -> Any:
    """For each sample, call the one of `ops` with that number. Each works on its own samples only."""
    return switch(selected_op_idx, [partial(converted(op), *op_args, **op_kwargs) for op in ops])


def check_options(augmentations: Iterable[Augmentation], options: dict[str, Any]) -> None:
    if not (augmentations := list(augmentations)):
        raise ArgumentError("there is no augmentation to choose from")
    known = {name for one in augmentations for name in one.options} | {"fill_value", "interp_type", "shape"}
    if unused := options.keys() - known:
        raise ArgumentError(f"none of the augmentations takes the argument {min(unused)!r}")


class Policy:
    """For AutoAugment. A sample gets one of the `sub_policies`: steps of an augmentation, a probability and a bin."""

    def __init__(self, name: str, num_magnitude_bins: int, sub_policies: Sequence[Sequence[Any]]) -> None:
        check_count("num_magnitude_bins", num_magnitude_bins, 1)
        self.name, self.num_magnitude_bins = name, num_magnitude_bins
        self.sub_policies = tuple(map(tuple, sub_policies))
        for step in (step for steps in self.sub_policies for step in steps):
            if not (isinstance(step, list | tuple) and len(step) == 3 and isinstance(step[0], Augmentation)):
                raise ArgumentError(f"{step!r:.80} is not an augmentation, a probability and a magnitude's bin")
            if not 0 <= step[1] <= 1:
                raise ArgumentError(f"the probability of {step[0].name}, {step[1]}, must be from 0 to 1")
            if step[0].mag_range is not None:
                check_count(f"{step[0].name}: the bin", step[2], 0, num_magnitude_bins)

    @property
    def augmentations(self) -> dict[str, Augmentation]:
        return dict(sorted({step[0].name: step[0] for steps in self.sub_policies for step in steps}.items()))

    def __repr__(self) -> str:
        shown = [[(one.name, *rest) for one, *rest in steps] for steps in self.sub_policies]
        return f"Policy({self.name!r}, {self.num_magnitude_bins}, {shown})"
