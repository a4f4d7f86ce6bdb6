"""`output_dtype`, `output_ndim` and `output_layout`: what the user declared of a pipeline's outputs."""

from collections.abc import Sequence
from typing import Any

from headrace.errors import ArgumentError
from headrace.pipeline.arguments import checked
from headrace.pipeline.values import Batch
from headrace.types import DALIDataType

_ARGUMENTS = {"output_dtype": ("dtype", DALIDataType), "output_ndim": ("rank", int), "output_layout": ("layout", str)}


class OutputChecks:
    """Each argument is for all the outputs, or a list with an entry for each. None allows anything."""

    def __init__(self, *given: Any) -> None:
        self._given = {
            name: checked(name, value, kind | Sequence[kind | None] | None)  # type: ignore[valid-type]
            for (name, (_, kind)), value in zip(_ARGUMENTS.items(), given)
        }
        self._wanted: list[tuple[str, int, Any]] = []

    def fit(self, outputs: int) -> None:
        self._wanted = []
        for name, given in self._given.items():
            values = given if isinstance(given, list) else [given] * outputs
            if len(values) != outputs:
                raise ArgumentError(f"{name} has {len(values)} entries for the pipeline's {outputs} outputs")
            self._wanted += [(name, output, value) for output, value in enumerate(values) if value is not None]

    def check(self, batches: list[Batch]) -> None:
        for name, output, wanted in self._wanted:
            if (found := getattr(batches[output], _ARGUMENTS[name][0])) != wanted:
                declared, actual = (getattr(value, "label", None) or repr(value) for value in (wanted, found))
                raise ArgumentError(f"{name} declares {declared} for output {output}, which has {actual}")
