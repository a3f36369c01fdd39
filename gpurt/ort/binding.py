"""Inputs and outputs that stay where the caller keeps them."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gpurt.ort import memory
from gpurt.ort.errors import Misuse
from gpurt.ort.values import OrtValue, described

if TYPE_CHECKING:
    from gpurt.ort.session import InferenceSession


@dataclass
class _Output:
    place: memory.Place
    value: OrtValue
    given: bool  # the buffer is the caller's, so no other can take its place


class IOBinding:
    """An output whose buffer is also an input, as a key-value cache may be, is written last.

    Other buffers on the GPU may be written during the run, even one that fails.
    """

    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, _Output] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self._bind_input(name, arr_on_cpu)

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: Any,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        at = memory.place(device_type, device_id)
        self._bind_input(name, OrtValue(memory.view(at, element_type, shape, buffer_ptr)))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_input(name, OrtValue._checked(name, ortvalue))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without `buffer_ptr`, the run allocates the output on that device."""
        at = memory.place(device_type, device_id)
        if buffer_ptr is None:
            self._outputs[name] = _Output(at, OrtValue(None), given=False)
        elif element_type is None or shape is None:
            raise Misuse(f"output '{name}' has a buffer_ptr, so it needs element_type and shape")
        else:
            buffer = memory.view(at, element_type, shape, buffer_ptr)
            self._outputs[name] = _Output(at, OrtValue(buffer), given=True)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        at = memory.place_of(OrtValue._checked(name, ortvalue)._buffer)
        self._outputs[name] = _Output(at, ortvalue, given=True)

    def synchronize_inputs(self) -> None:
        """Wait for whatever is still at work on the bound buffers, on any stream."""
        values = [getattr(value, "_value", value) for value in self._inputs.values()]
        places = {*map(memory.place_of, values), *(y.place for y in self._outputs.values())}
        for at in places - {None}:
            memory.gpu().wait_for_device(at)

    def synchronize_outputs(self) -> None:
        """There is nothing to wait for: a run returns with its outputs complete."""

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were first bound."""
        return [output.value for output in self._outputs.values()]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [_host_copy(value._value) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()

    def _bind_input(self, name: str, value: Any) -> None:
        if name not in (known := self._session._engine.model.graph.inputs):
            raise Misuse(f"the model has no input {name!r}; it takes {known}")
        self._inputs[name] = value

    def _writing(self, index: int) -> AbstractContextManager[None]:
        """The setting for a run on that GPU."""
        given = {name: y.value._value for name, y in self._outputs.items() if y.given}
        feeds = [getattr(value, "_value", value) for value in self._inputs.values()]
        return memory.gpu().writing_to(index, given, feeds) if given else nullcontext()

    def _deliver(self, results: Sequence[OrtValue]) -> None:
        """As in onnxruntime, a buffer that the last run allocated is used again while it fits."""
        targets, sources = [], []
        for (name, output), result in zip(self._outputs.items(), results, strict=True):
            old, new = output.value._value, result._value
            if _fits(new, old):
                targets.append(old)
                sources.append(new)
            elif output.given:
                found = f"is {described(new)}, but its buffer is {described(old)}"
                raise Misuse(f"output '{name}' {found}")
            else:
                output.value = OrtValue(memory.moved(new, output.place), result._data_type)
        memory.copy_all(targets, sources)


def _fits(array: Any, buffer: Any) -> bool:
    both = hasattr(array, "dtype") and hasattr(buffer, "dtype")
    return both and (array.dtype, array.shape) == (buffer.dtype, buffer.shape)


def _host_copy(value: Any) -> Any:
    if type(value) is list:
        return list(map(_host_copy, value))
    return copy.copy(value) if memory.place_of(value) is None else memory.moved(value, None)
