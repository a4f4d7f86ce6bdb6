"""The saved state of pipelines and their iterator. Users store it: docs/training.md describes it, field by field."""

import json
import typing
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from types import NoneType, UnionType
from typing import Any, NewType

from headrace.errors import ArgumentError
from headrace.readers.order import Sharding

VERSION = 1
Seed = NewType("Seed", int)  # It is saved as text, since many readers of JSON round integers past 2**53.


@dataclass
class Mark:
    """Where an iterator is. `lead` is which of a pipeline's readers sets its epochs; with none, `size` does."""

    last_batch_policy: str
    lead: int | None
    size: int | None
    epoch: int = 0
    step: int = 0
    ended: bool = False  # whether it has raised `StopIteration` in this epoch


@dataclass(frozen=True)
class EarlierState:
    """An `order.Earlier`, for the iterator's epoch."""

    seeds: list[Seed]
    taken: list[list[int | None]]


@dataclass(frozen=True)
class ReaderState:
    records: int
    marks: list[int]
    seed: Seed
    sharding: Sharding
    sampled: bool
    checksum: int | None  # of a sampler's indices, within an epoch
    earlier: EarlierState | None


@dataclass(frozen=True)
class PipelineState:
    seed: Seed
    batch_size: int
    count: int
    readers: list[ReaderState]
    sources: list[list[int]]
    passed_ends: int | None


@dataclass(frozen=True)
class State:
    rank: list[int] | None  # in a process group, the rank and their number
    iterator: Mark | None
    within_epoch: bool  # whether the iterator has begun its epoch, and has more of it to give
    pipelines: list[PipelineState]

    def as_dict(self) -> dict[str, Any]:
        return {"version": VERSION} | _plain(self, State)

    def as_checkpoint(self) -> bytes:
        return json.dumps(self.as_dict()).encode()

    @classmethod
    def of_dict(cls, given: Any) -> "State":
        if not (isinstance(given, Mapping) and "version" in given):
            raise ArgumentError(f"{given!r:.80} is not a state that headrace saved")
        if given["version"] != VERSION:
            raise ArgumentError(
                f"the state has version {given['version']!r}, and this headrace reads version {VERSION}"
            )
        return _parsed(given, State, "state")

    @classmethod
    def of_checkpoint(cls, given: bytes | str) -> "State":
        try:
            parsed = json.loads(given)
        except (TypeError, ValueError):
            raise ArgumentError(f"checkpoint={given!r:.80} is not one that headrace saved") from None
        return cls.of_dict(parsed)


def _required(kind: Any) -> Any:
    is_optional = typing.get_origin(kind) in (UnionType, typing.Union)
    return typing.get_args(kind)[0] if is_optional else kind


def _kinds(kind: Any) -> dict[str, Any]:
    return {field.name: Seed if field.name.endswith("_seed") else field.type for field in fields(kind)}


def _plain(value: Any, kind: Any) -> Any:
    kind = _required(kind)
    if is_dataclass(value):
        return {name: _plain(getattr(value, name), own) for name, own in _kinds(kind).items()}
    if isinstance(value, list):
        return [_plain(item, *typing.get_args(kind)) for item in value]
    return str(value) if kind is Seed else value


def _parsed(given: Any, kind: Any, where: str) -> Any:
    if given is None and NoneType in typing.get_args(kind):
        return None
    kind = _required(kind)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(given, Mapping):
        return kind(**{name: _parsed(given.get(name), own, f"{where}.{name}") for name, own in _kinds(kind).items()})
    if typing.get_origin(kind) is list and isinstance(given, list | tuple):
        return [_parsed(item, typing.get_args(kind)[0], f"{where}[{place}]") for place, item in enumerate(given)]
    if kind is Seed and isinstance(given, str) and given.removeprefix("-").isdecimal():
        return int(given)
    if type(given) is kind and (kind is not int or 0 <= given < 2**53):
        return given
    raise ArgumentError(f"the saved state is damaged: {where} is {given!r:.80}")
