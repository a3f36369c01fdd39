"""A tensor on the host or a GPU, or any other result of a run."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from gpurt import dtypes, feeds
from gpurt.ort import memory
from gpurt.ort.errors import Misuse


class OrtValue:
    """Holds a contiguous numpy or CuPy array, a list, a dict, or None."""

    def __init__(self, value: Any, data_type: str | None = None) -> None:
        self._value, self._data_type = value, data_type

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: np.ndarray,
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """On the host, it shares the memory of a contiguous array."""
        return cls(memory.moved(_contiguous(numpy_obj), memory.place(device_type, device_id)))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: np.ndarray, /, onnx_element_type: int
    ) -> OrtValue:
        """The array's bits as a type that numpy lacks, such as bfloat16."""
        array, dtype = _contiguous(data), memory.element_dtype(onnx_element_type)
        if array.itemsize != dtype.itemsize:
            raise Misuse(f"{array.dtype} and {dtypes.name(dtype)} differ in size")
        return cls(array.view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return cls(memory.empty(memory.place(device_type, device_id), element_type, shape))

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of another library's contiguous array."""
        if not hasattr(data, "__dlpack__"):
            raise Misuse(f"got a {type(data).__name__}, expected an array that has __dlpack__")
        array = memory.gpu().from_dlpack(data) if feeds.is_on_gpu(data) else np.from_dlpack(data)
        if not array.flags.c_contiguous:
            raise Misuse("the array is not contiguous")
        return cls(array)

    def data_ptr(self) -> int:
        return memory.address_of(self._tensor)

    def device_name(self) -> str:
        return "cpu" if memory.place_of(self._value) is None else "cuda"

    def shape(self) -> list[int]:
        return list(self._tensor.shape)

    def data_type(self) -> str:
        if self._data_type and not self.is_tensor():
            return self._data_type
        return f"tensor({dtypes.name(self._tensor.dtype)})"

    def element_type(self) -> int:
        return dtypes.to_onnx(self._tensor.dtype)

    def tensor_size_in_bytes(self) -> int:
        return self._tensor.nbytes

    def has_value(self) -> bool:
        return self._value is not None

    def is_tensor(self) -> bool:
        return hasattr(self._value, "dtype")

    def is_sparse_tensor(self) -> bool:
        return False

    def is_tensor_sequence(self) -> bool:
        return type(self._value) is list and self.data_type().startswith("seq(tensor")

    def numpy(self) -> np.ndarray:
        """The tensor's own memory on the host, and a copy of it from a GPU."""
        return memory.moved(self._tensor, None)

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        """Overwrite the tensor where it is."""
        target = self._buffer
        source = data._tensor if isinstance(data, OrtValue) else _contiguous(data)
        if (source.dtype, source.size) != (target.dtype, target.size):
            raise Misuse(f"got {described(source)} to update {described(target)}")
        memory.copy_all([target], [source])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._tensor.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._tensor.__dlpack_device__()

    @property
    def _ortvalue(self) -> SimpleNamespace:
        """Clients from before `__dlpack__` reach in here for a capsule."""
        return SimpleNamespace(to_dlpack=self.__dlpack__)

    @property
    def _tensor(self) -> Any:
        if not self.is_tensor():
            raise Misuse("the OrtValue holds no tensor")
        return self._value

    @property
    def _buffer(self) -> Any:
        """The tensor, to be written to."""
        if isinstance(tensor := self._tensor, np.ndarray) and not tensor.flags.writeable:
            raise Misuse("the OrtValue holds a read-only array")
        return tensor

    @staticmethod
    def _checked(name: str, value: object) -> OrtValue:
        if not isinstance(value, OrtValue):
            raise Misuse(f"'{name}' is given a {type(value).__name__}, expected an OrtValue")
        return value


def as_feed(value: Any) -> Any:
    """What a session takes for an OrtValue, or for anything else that it is fed."""
    if type(value) is not OrtValue:
        return value
    is_narrow = value.is_tensor() and dtypes.is_narrow(value._value.dtype)
    return value.numpy() if is_narrow else value._value  # a session takes those from the host alone


def described(array: Any) -> str:
    if not hasattr(array, "dtype"):
        return "not a tensor"
    return f"{dtypes.name(array.dtype)}{list(array.shape)}"


def _contiguous(array: object) -> np.ndarray:
    if not isinstance(array, np.ndarray):
        raise Misuse(f"got a {type(array).__name__}, expected a numpy array")
    memory.element_dtype(array.dtype)
    return np.asarray(array, order="C")
