"""The table of translations: for each operator, what it takes and how it is built."""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpurt.importers.circle.values import Value

Build = Callable[..., Value | Sequence[Value]]
F = TypeVar("F", bound=Build)

MEMORY = "memory"  # the role of a last input that is updated: its new value follows the outputs


class Numbers(enum.Enum):
    """What a translation is given for a quantised input."""

    REAL = enum.auto()  # the real numbers that it stands for; the result is quantised again
    MOVED = enum.auto()  # the integers, unless the output is on another scale
    RAW = enum.auto()  # the integers


@dataclass(frozen=True)
class Translation:
    build: Build  # (emitter, operator, *inputs) -> outputs; raises with any rule that is broken
    inputs: tuple[str, ...]  # "bias?" may be omitted; "values..." takes all that remain
    outputs: int | None  # None leaves it to `build`
    numbers: Numbers
    fused: bool  # whether the activation in its options is applied to its result

    @property
    def is_variadic(self) -> bool:
        return self.inputs[-1].endswith("...")

    def role(self, index: int) -> str:
        """What the input at this index is called."""
        return self.inputs[min(index, len(self.inputs) - 1)].rstrip("?.")


TRANSLATIONS: dict[str, Translation] = {}


def builds(
    names: str,
    inputs: str,
    *,
    outputs: int | None = 1,
    numbers: Numbers = Numbers.REAL,
    fused: bool = False,
) -> Callable[[F], F]:
    """Register a function as the translation of some operators. Names are separated by spaces."""

    def register(build: F) -> F:
        translation = Translation(build, tuple(inputs.split()), outputs, numbers, fused)
        TRANSLATIONS.update(dict.fromkeys(names.split(), translation))
        return build

    return register
