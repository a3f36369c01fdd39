"""What a Circle or TFLite file says, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

CIRCLE, TFLITE = b"CIR0", b"TFL3"
MAX_RANK = 16

Shape = tuple[int | None, ...]  # None is a length that is not known until the model runs


@dataclass(frozen=True)
class Quantisation:
    """A stored `q` stands for `(q - zero_point) * scale`."""

    scale: np.ndarray  # float32: one, or one for each channel
    zero_point: np.ndarray  # as many, in the tensor's dtype
    axis: int | None  # that of the channels

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Quantisation)
            and self.axis == other.axis
            and self.zero_point.dtype == other.zero_point.dtype
            and np.array_equal(self.scale, other.scale)
            and np.array_equal(self.zero_point, other.zero_point)
        )


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: np.dtype
    shape: Shape  # as declared; older converters left wrong shapes on computed tensors
    data: np.ndarray | None = None
    quantisation: Quantisation | None = None
    is_variable: bool = False
    refusal: str = ""  # the unsupported feature that it uses, which matters only if it is used


@dataclass(frozen=True, eq=False)
class Operator:
    name: str  # "CONV_2D"
    position: int
    inputs: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    options: Any  # one of circle-schema's `...OptionsT`, or None
    in_circle: bool  # whether Circle's rules apply, where they are stricter than TFLite's
    refusal: str = ""

    @property
    def label(self) -> str:
        return f"{self.name} at position {self.position}"


@dataclass(frozen=True)
class Network:
    """The one subgraph of a file that gets run."""

    name: str
    description: str
    inputs: list[tuple[str, Tensor]]
    outputs: list[tuple[str, Tensor]]
    operators: list[Operator]
