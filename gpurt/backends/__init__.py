"""The array namespace that operators are written against."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, ClassVar, Self

import numpy as np

from gpurt.backends import threads

Array = Any  # a numpy array on the CPU, a CuPy array on the GPU


class Kernels:
    """`xp.kernels.NAME` is the module `NAME` of this device's backend, imported on first use.

    Both backends have these modules, with the same functions in them. They are the few things
    that numpy and CuPy cannot express well: Numba loops on one side, CUDA on the other.
    """

    def __init__(self, package: str) -> None:
        self._package = package

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        module = importlib.import_module(f"{self._package}.{name}")
        setattr(self, name, module)
        return module


class Namespace:
    """numpy or CuPy (`xp.where`, `xp.float32`), plus the few methods below."""

    library: ClassVar[ModuleType]
    kernels: ClassVar[Kernels]

    def __init__(self, device: str, threads: int = 1, allow_tf32: bool = False) -> None:
        self.device, self.threads, self.allow_tf32 = device, threads, allow_tf32
        self.label = ""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        value = getattr(self.library, name)
        setattr(type(self), name, staticmethod(value))  # the next look-up does not come here
        return value

    def at(self, label: str) -> Self:
        """This namespace for one node, so that an error found later can still name it."""
        view = copy.copy(self)
        view.label = label
        return view

    def parallel(self, task: Callable[[int], object], count: int) -> None:
        """Call `task(0)` to `task(count - 1)` on the session's host threads."""
        threads.spread(task, count, self.threads)

    def upload(self, array: np.ndarray) -> Array:
        """A host array on this device, without waiting. Use this, never `asarray` or `array`."""
        raise NotImplementedError

    def to_host(self, array: Array) -> np.ndarray:
        """An array's values on the host. This waits for the device, and rules out replay."""
        raise NotImplementedError

    def require(self, condition: Array, message: str) -> None:
        """Fail the run with an InputError unless every element is true, without waiting.

        On the GPU the run carries on until the next wait, so what follows must be safe on bad data.
        """
        raise NotImplementedError
