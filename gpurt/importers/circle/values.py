"""The values that translations pass around. Transposing one is free until a node has to read it.

Circle's images are NHWC and ours are NCHW. A convolution transposes its input and its result,
but only on paper: between two neighbours the permutations cancel, and no node is emitted.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpurt.importers.circle.network import Shape


@dataclass(frozen=True, eq=False)
class Storage:
    """A value of the graph, or a constant that becomes one when a node reads it."""

    dtype: np.dtype
    shape: Shape
    name: str = ""
    array: np.ndarray | None = None


@dataclass(frozen=True)
class Value:
    """`storage` transposed by `layout`: axis `i` of the value is axis `layout[i]` in storage."""

    storage: Storage
    layout: tuple[int, ...]

    @classmethod
    def named(cls, name: str, dtype: np.dtype, shape: Shape) -> Value:
        return cls(Storage(dtype, shape, name), tuple(range(len(shape))))

    @classmethod
    def constant(cls, array: np.ndarray | np.generic) -> Value:
        storage = Storage(array.dtype, array.shape, array=np.asarray(array))
        return cls(storage, tuple(range(array.ndim)))

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    @property
    def rank(self) -> int:
        return len(self.layout)

    @property
    def shape(self) -> Shape:
        return tuple(self.storage.shape[axis] for axis in self.layout)

    @property
    def size(self) -> int | None:
        lengths = [n for n in self.shape if n is not None]
        return math.prod(lengths) if len(lengths) == self.rank else None

    @property
    def is_constant(self) -> bool:
        return self.storage.array is not None

    @property
    def is_permuted(self) -> bool:
        return self.layout != tuple(range(self.rank))

    @property
    def array(self) -> np.ndarray:
        if self.storage.array is None:
            raise TypeError("expected a constant")
        return self.storage.array.transpose(self.layout)

    def tolist(self) -> list[int]:
        """The elements of a constant, flattened."""
        return self.array.ravel().tolist()

    def transposed(self, permutation: Sequence[int]) -> Value:
        return Value(self.storage, tuple(self.layout[axis] for axis in permutation))

    def stored_as(self, layout: Sequence[int]) -> Value:
        """What storage would hold if the value had this layout. `transposed(layout)` undoes it."""
        return self.transposed(sorted(range(self.rank), key=layout.__getitem__))

    def stored(self) -> Value:
        """The value as it lies in storage, for a node that can work along any axis."""
        return self.stored_as(self.layout)

    def channels_first(self) -> Value:
        return self.transposed((0, self.rank - 1, *range(1, self.rank - 1)))

    def channels_last(self) -> Value:
        return self.transposed((0, *range(2, self.rank), 1))


def common_layout(values: Sequence[Value]) -> tuple[int, ...]:
    """The layout in which to combine values: that of the largest, which then stays where it is.

    Among equals a permuted one wins: it comes from a convolution, and so likely goes to another.
    """

    def weight(value: Value) -> tuple[int, bool, int, bool]:
        size = math.prod(2 if n is None else n for n in value.shape)
        return value.rank, not value.is_constant, size, value.is_permuted

    return max(values, key=weight).layout


def layout_without(layout: Sequence[int], axes: Sequence[int]) -> list[int]:
    """The layout that is left when these axes are dropped from a value and from its storage."""
    kept = [place for axis, place in enumerate(layout) if axis not in axes]
    return [sorted(kept).index(place) for place in kept]
