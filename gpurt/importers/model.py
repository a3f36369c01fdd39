"""What an importer returns."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpurt.graph import Graph
from gpurt.types import Type

NO_VERSION = 2**63 - 1  # what onnxruntime reports for a model that states none


@dataclass(frozen=True)
class ModelMetadata:
    """As onnxruntime's `get_modelmeta()` gives it."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class Features:
    """The columns that a native model was trained on. Each is known by its position."""

    names: Sequence[str] | None
    width: int
    of_input: Mapping[str, tuple[int, ...]]  # those that nothing reads are in no input
    by_code: frozenset[int]  # a categorical column gives these its own codes
    spelt: frozenset[int]  # these are text, for which an integer stands for its digits
    unread: frozenset[int] = frozenset()  # nothing reads these, but their types affect the others


@dataclass(frozen=True)
class Model:
    graph: Graph
    defaults: dict[str, np.ndarray]  # for the graph's inputs that need not be fed
    declared_outputs: dict[str, Type]  # to show to users; the shapes in them may be wrong
    metadata: ModelMetadata
    features: Features | None = None
    classes: Mapping[str, list[Any]] = field(default_factory=dict)  # of outputs' columns
