"""Check a run's feeds against a model's inputs, and convert those that need it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from gpurt import dtypes, feeds
from gpurt.errors import InputError
from gpurt.importers import Model
from gpurt.types import OptionalType, TensorType, Type

if TYPE_CHECKING:
    from gpurt.devices.cuda.support.gpu import Gpu

Names = tuple[str, ...]


class Admission:
    def __init__(self, model: Model, gpu: Gpu | None, in_words: bool) -> None:
        """If `in_words`, bfloat16 feeds keep their two bytes."""
        self._gpu, self._in_words = gpu, in_words
        self._inputs = {name: model.graph.types[name] for name in model.graph.inputs}
        self.required = tuple(name for name in self._inputs if name not in model.defaults)
        self._usual = set(self.required)
        self._ready = {name: _ready_form(type_) for name, type_ in self._inputs.items()}

    def __call__(self, given: Mapping[str, Any]) -> tuple[Names, list[Any], bool]:
        """The inputs that a run reads, their checked values, and whether any is on the GPU."""
        inputs = self.required if given.keys() == self._usual else self._fed(given)
        values, on_gpu = list[Any](map(given.get, inputs)), list[bool]()
        for i, (name, value) in enumerate(zip(inputs, values, strict=True)):
            dtype, rank, row = self._ready[name]
            ready = type(value) is np.ndarray and value.dtype is dtype and value.ndim == rank
            if not (ready and value.shape[1:] == row):
                values[i] = self._convert(name, value, on_gpu)
        return inputs, values, bool(on_gpu)

    def _fed(self, given: Mapping[str, Any]) -> Names:
        optional = {name for name, type_ in self._inputs.items() if isinstance(type_, OptionalType)}
        missing = [name for name in self.required if name not in given and name not in optional]
        unknown = [name for name in given if name not in self._inputs]
        if missing or unknown:
            faults = [f"inputs {missing} are missing"] if missing else []
            faults += [f"the model has no inputs {unknown}"] if unknown else []
            raise InputError(f"{', and '.join(faults)}; it takes {list(self.required)}")
        return tuple(name for name in self._inputs if name in given or name in self.required)

    def _convert(self, name: str, value: Any, on_gpu: list[bool]) -> Any:
        type_ = self._inputs[name]
        words = self._in_words and isinstance(type_, TensorType) and type_.dtype == dtypes.BFLOAT16

        def adopt(array: Any, dtype: np.dtype) -> Any:
            try:
                from gpurt.devices.cuda.support import interop
            except ImportError as error:
                raise InputError("it is on a GPU, and reading it there needs CuPy") from error
            if self._gpu is None:
                return interop.bring_to_host(array, dtype)
            on_gpu.append(True)
            return interop.adopt(self._gpu, array, dtype, widen=not words)

        value = feeds.convert(name, type_, value, adopt, widen=not words)
        return value.view(np.uint16) if words else value


def _ready_form(type_: Type) -> tuple[np.dtype | None, int | None, tuple[Any, ...]]:
    """The dtype, rank and row shape of a batch that needs neither converting nor a closer look."""
    if not isinstance(type_, TensorType) or not type_.shape or isinstance(type_.shape[0], int):
        return None, None, ()
    plain = type_.dtype != dtypes.STRING and not dtypes.is_narrow(type_.dtype)
    return type_.dtype if plain else None, type_.rank, type_.shape[1:]
