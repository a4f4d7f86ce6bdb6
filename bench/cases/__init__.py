"""The cases of `bench.operators`: each module here has `CASES`, by name, written with a `Kit`."""

import importlib
from typing import Any

from bench.support import ON_GPU


class Kit:
    """What a case is written with: one library's modules, and its inputs as nodes."""

    def __init__(self, package: str, data: dict[str, Any]) -> None:
        self.library, self._data = importlib.import_module(package), data
        self.fn, self.types, self.math = self.library.fn, self.library.types, self.library.math
        self.height, self.width = data["images"].shape[1:3]
        self.half = self.height // 2, self.width // 2
        self.decoder = "mixed" if ON_GPU else "cpu"

    def host(self, name: str) -> Any:
        layout = {"masks": "HW", "jpegs": None}.get(name, "HWC")
        return self.fn.external_source(lambda: self._data[name], no_copy=True, layout=layout)

    def __getattr__(self, name: str) -> Any:
        setattr(self, name, node := self.host(name).gpu() if ON_GPU else self.host(name))
        return node
