"""The array namespace that operators are written against."""

from __future__ import annotations

import abc
import copy
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np

from gpurt.devices import threads
from gpurt.devices.protocols import Kernels

Array: TypeAlias = np.ndarray  # on the GPU it is CuPy's, which has the same interface
ARRAY_TYPES: set[type] = {np.ndarray, type(None)}  # None if omitted; the GPU adds CuPy's


class Namespace(abc.ABC):
    """One device: its kernels, the functions that numpy and CuPy share, and a few more."""

    kernels: Kernels

    def __init__(self, library: ModuleType, threads: int, allow_tf32: bool) -> None:
        if TYPE_CHECKING:
            import numpy as lib
        else:
            lib = library
        self.threads, self.allow_tf32, self.label = threads, allow_tf32, ""
        self.empty, self.zeros, self.ones, self.full = lib.empty, lib.zeros, lib.ones, lib.full
        self.arange, self.broadcast_to, self.copyto = lib.arange, lib.broadcast_to, lib.copyto
        self.ascontiguousarray, self.expand_dims = lib.ascontiguousarray, lib.expand_dims
        self.moveaxis, self.flip, self.diagonal = lib.moveaxis, lib.flip, lib.diagonal
        self.as_strided = lib.lib.stride_tricks.as_strided
        self.add, self.multiply, self.power, self.fmod = lib.add, lib.multiply, lib.power, lib.fmod
        self.abs, self.square, self.sqrt, self.exp = lib.abs, lib.square, lib.sqrt, lib.exp
        self.log, self.log1p, self.logaddexp = lib.log, lib.log1p, lib.logaddexp
        self.cos, self.tanh, self.copysign = lib.cos, lib.tanh, lib.copysign
        self.floor, self.ceil, self.rint, self.trunc = lib.floor, lib.ceil, lib.rint, lib.trunc
        self.minimum, self.maximum, self.clip = lib.minimum, lib.maximum, lib.clip
        self.where, self.isnan, self.isfinite = lib.where, lib.isnan, lib.isfinite
        self.take_along_axis = lib.take_along_axis
        self.cumsum, self.cumprod, self.nonzero = lib.cumsum, lib.cumprod, lib.nonzero
        self.argsort, self.lexsort, self.searchsorted = lib.argsort, lib.lexsort, lib.searchsorted

    def at(self, label: str) -> Self:
        """This namespace for one node, so that an error found later can still name it."""
        view = copy.copy(self)
        view.label = label
        return view

    def parallel(self, task: Callable[[int], object], count: int) -> None:
        """Call `task(0)` to `task(count - 1)` on the session's host threads."""
        threads.spread(task, count, self.threads)

    def reshape(self, x: Array, shape: Sequence[int]) -> Array:
        """`x.reshape(shape)`, for an operator that is taped even if that takes a copy."""
        return x.reshape(shape)

    @abc.abstractmethod
    def upload(self, array: np.ndarray) -> Array:
        """A host array on this device, without waiting."""

    @abc.abstractmethod
    def to_host(self, array: Array) -> np.ndarray:
        """An array's values on the host. This waits for the device, and rules out replay."""

    @abc.abstractmethod
    def require(self, condition: Array, message: str) -> None:
        """Fail the run with an InputError unless every element is true, without waiting.

        On the GPU the run carries on until the next wait, so what follows must be safe on bad data.
        """


def out_of_range(length: int) -> str:
    """What both devices say about a bad index."""
    return f"an index is out of range for an axis of length {length}"


def short_past(length: int) -> str:
    """What both devices say about a cache that cannot be continued."""
    return f"the lengths of the sequences do not go with a past of {length} tokens"
