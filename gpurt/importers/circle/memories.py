"""Variables that a caller may carry from run to run, since a session keeps nothing itself.

Each is an input that need not be fed, and what a run leaves in it goes by the name `NAME.next`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Tensor
from gpurt.importers.circle.rules import require
from gpurt.importers.circle.values import Value


class Memories:
    def __init__(self, g: Emitter, taken: Iterable[str]) -> None:
        self._g, self._taken = g, {"", *taken}
        self._next_names: dict[Tensor, str] = {}
        self.defaults: dict[str, np.ndarray] = {}

    def offer(self, variable: Tensor) -> Value:
        """Its default is one row of real zeros, which serves any batch."""
        name, width = variable.name, variable.shape[1] if len(variable.shape) == 2 else None
        require(width, f"its variable '{name}' must be a matrix of a fixed width")
        while self._taken & (names := {name, f"{name}.next"}):
            name += f"_{len(self.defaults)}"
        self._taken |= names
        self._next_names[variable] = f"{name}.next"
        zero = variable.quantisation.zero_point if variable.quantisation else 0
        self.defaults[name] = np.broadcast_to(np.array(zero, variable.dtype), (1, width or 0))
        return self._g.input(name, variable.dtype, (None, width))

    def publish(self, values: Mapping[Tensor, Value]) -> None:
        for variable, name in self._next_names.items():
            self._g.label = f"variable {name}"
            self._g.publish(name, values[variable])
