"""The cases of `bench.operators`: each module here has `CASES`, by name, written with a `Kit`.

A name starts with its operator's, and has "random" in it if the values cannot be compared. For an operator that DALI
lacks, a module's `PEERS` has torchvision's way, as a function of an NCHW batch. An operator needs a case here
only for a better setting or peer than its docstring's example gives.
"""

import importlib
from typing import Any

from bench.support import ON_GPU


class Kit:
    """What a case is written with: one library's modules, and its inputs as nodes."""

    def __init__(self, package: str, data: dict[str, Any]) -> None:
        self.library, self.data, self.is_headrace = importlib.import_module(package), data, package == "headrace"
        self.fn, self.types, self.math = self.library.fn, self.library.types, self.library.math
        self.count, *self.extents, _ = data["images"].shape
        self.height, self.width = self.extents[-2:]
        self.half = tuple(extent // 2 for extent in self.extents)
        self.decoder = "mixed" if ON_GPU else "cpu"

    def host(self, name: str) -> Any:
        axes = "DHW"[-len(self.extents) :]
        layout = {"masks": axes, "jpegs": None}.get(name, f"{axes}C")
        return self.fn.external_source(lambda: self.data[name], no_copy=True, layout=layout)

    def __getattr__(self, name: str) -> Any:
        if name not in self.data:
            raise AttributeError(name)
        setattr(self, name, node := self.host(name).gpu() if ON_GPU else self.host(name))
        return node
