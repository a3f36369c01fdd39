"""The inputs of a native model's graph.

The caller's columns become inputs only when a step reads them, and in the type that it asks for.
So a dropped column need not be there, and a booster's matrix is fed with no copy on the device.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpurt import dtypes
from gpurt.graph import Graph
from gpurt.ops.builder import Builder
from gpurt.symbols import symbol
from gpurt.types import TensorType


@dataclass(frozen=True)
class Form:
    """What a library would notice of the caller's data. The sets hold features' positions."""

    single: frozenset[int] = frozenset()  # float32
    small: frozenset[int] = frozenset()  # booleans, and integers that numpy lets join float32
    categorical: frozenset[int] = frozenset()  # a frame's categorical columns
    array: bool = False  # a matrix of numbers, in which a booster takes categories to be codes
    integers: bool = False  # such a matrix of integers
    sparse: bool = False


class Inputs:
    """The inputs of a graph that is being built, and what has been asked about their form."""

    def __init__(self, names: Sequence[str] | None, width: int, form: Form) -> None:
        self.builder = Builder(Graph([], [], [], {}, {}))
        self.features: dict[str, tuple[int, ...]] = {}  # of each input
        self.by_code: set[int] = set()  # features whose categorical columns give their own codes
        self.spelt: set[int] = set()  # features of text for which an integer stands for its digits
        self.typed: set[int] = set()  # features whose types matter, even if nothing reads them
        self.asked: dict[str, Hashable] = {}  # forms that agree on these get the same graph
        self._names, self._width, self._form = names, width, form
        self._declared: dict[tuple[tuple[int, ...], np.dtype], str] = {}
        self._rows = symbol("N")

    def ask(self, field: str) -> Any:
        """One field of the `Form`."""
        return self.asked.setdefault(field, getattr(self._form, field))

    def name(self, feature: int) -> str:
        return f"x{feature}" if self._names is None else self._names[feature]

    def declare(self, features: tuple[int, ...], dtype: np.dtype) -> str:
        """The input that holds these features as a matrix."""
        if (features, dtype) not in self._declared:
            graph = self.builder.graph
            is_alone = len(features) == 1 and (self._width > 1 or dtype == dtypes.STRING)
            name = self.name(features[0]) if is_alone else "X"
            while name in graph.types or not name:
                name += "_"
            graph.inputs.append(name)
            graph.types[name] = TensorType(dtype, (self._rows, len(features)))
            self.features[name], self._declared[features, dtype] = features, name
        return self._declared[features, dtype]
