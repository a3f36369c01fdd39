"""cuBLAS's GEMM, called directly: CuPy refuses to call it while a CUDA graph is being captured."""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from typing import ClassVar, NamedTuple

import cupy

from gpurt.devices.cuda.support import driver, streams
from gpurt.errors import DeviceError, InputError, OutOfMemoryError

_DATA_TYPES = {"f": 0, "d": 1, "e": 2, "E": 14}  # cudaDataType, by numpy's character; E is bfloat16
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_FULL_PRECISION_REDUCTION = 16  # a math mode: partial sums of float16 stay in float32
_NOT_INITIALIZED, _ALLOC_FAILED = 1, 3  # cublasStatus_t
_ONE_AND_ZERO = {
    char: (ctypes.pointer(kind(1)), ctypes.pointer(kind(0)))
    for char, kind in {"f": ctypes.c_float, "d": ctypes.c_double}.items()
}

_SIZES = [c_void_p, c_int, c_int, c_int, c_int, c_int]  # handle, two transposes, m, n, k
_MATRIX = [c_void_p, c_int, c_int]  # address, type, leading dimension
_STACK = [*_MATRIX, c_longlong]
_SIGNATURES = {
    "cublasCreate_v2": [c_void_p],
    "cublasSetMathMode": [c_void_p, c_int],
    "cublasSetStream_v2": [c_void_p, c_void_p],
    "cublasSetWorkspace_v2": [c_void_p, c_void_p, c_size_t],
    "cublasGemmEx": [*_SIZES, c_void_p, *_MATRIX * 2, c_void_p, *_MATRIX, c_int, c_int],
    "cublasGemmStridedBatchedEx": [*_SIZES, c_void_p, *_STACK * 2, c_void_p, *_STACK, *[c_int] * 3],
}


class Matrices(NamedTuple):
    """Equally spaced matrices in an array's memory. Distances are in elements."""

    array: cupy.ndarray
    transposed: bool  # whether columns, not rows, are contiguous
    leading: int  # from one of those to the next
    stride: int  # from one matrix to the next

    def arguments(self, batched: bool) -> tuple[int, ...]:
        """Those that follow its address."""
        matrix = _DATA_TYPES[self.array.dtype.char], self.leading
        return (*matrix, self.stride) if batched else matrix


Product = Callable[[int, int, int], None]  # of the addresses of `a`, `b` and `out`


def product(a: Matrices, b: Matrices, out: cupy.ndarray, allow_tf32: bool) -> Product:
    """What queues `out = a @ b` for any arrays like these. `out` is contiguous and not empty."""
    (rows, columns), depth, char = out.shape[-2:], a.array.shape[-1], a.array.dtype.char
    count = out.size // (rows * columns)
    if max(rows, columns, depth, count, a.leading, b.leading) >= 2**31:
        raise InputError("a matrix on the GPU must have fewer than 2**31 rows and columns")
    compute = {"d": _COMPUTE_64F, "f": _COMPUTE_TF32 if allow_tf32 else _COMPUTE_32F}
    (one, zero), batched = _ONE_AND_ZERO["d" if char == "d" else "f"], count > 1
    name = "cublasGemmStridedBatchedEx" if batched else "cublasGemmEx"
    # cuBLAS counts by columns, so it sees every matrix transposed: it is asked for b.T @ a.T.
    sizes = b.transposed, a.transposed, columns, rows, depth
    of_a, of_b = a.arguments(batched), b.arguments(batched)
    rest = Matrices(out, False, columns, rows * columns).arguments(batched)
    rest += *[count] * batched, compute.get(char, _COMPUTE_32F), _DEFAULT_ALGORITHM

    def queue(left: int, right: int, result: int) -> None:
        _call(name, _handle(), *sizes, one, right, *of_b, left, *of_a, zero, result, *rest)

    return queue


class _Handle:
    """A stream's handle, with a workspace so that cuBLAS never allocates during a capture."""

    # Destroying a handle waits for the whole device, which would spoil any thread's capture.
    _spare: ClassVar = defaultdict[int, list[c_void_p]](list)

    def __init__(self) -> None:
        spare = self._spare[cupy.cuda.runtime.getDevice()]
        try:
            self.pointer = spare.pop()
        except IndexError:
            self.pointer = c_void_p()
            _call("cublasCreate_v2", ctypes.byref(self.pointer))
        weakref.finalize(self, spare.append, self.pointer).atexit = False
        _call("cublasSetMathMode", self.pointer, _FULL_PRECISION_REDUCTION)
        hopper = int(cupy.cuda.Device().compute_capability) >= 90
        self.workspace = cupy.cuda.Memory((32 if hopper else 4) << 20)  # as NVIDIA recommends
        self.stream: int | None = None  # the address of the one that it is set to


def _handle() -> c_void_p:
    resources, stream = streams.current().resources, cupy.cuda.get_current_stream().ptr
    if "cublas" not in resources:
        resources["cublas"] = _Handle()
    if (handle := resources["cublas"]).stream != stream:
        # In this order, because setting the stream resets the workspace.
        handle.stream = None
        _call("cublasSetStream_v2", handle.pointer, stream)
        _call("cublasSetWorkspace_v2", handle.pointer, handle.workspace.ptr, handle.workspace.size)
        handle.stream = stream
    return handle.pointer


def _call(name: str, *arguments: object) -> None:
    if status := getattr(_library(), name)(*arguments):
        problem = f"{name} failed with {_library().cublasGetStatusName(status).decode()}"
        # A handle that finds no room reports either.
        if status == _ALLOC_FAILED or (status, name) == (_NOT_INITIALIZED, "cublasCreate_v2"):
            raise OutOfMemoryError(f"out of memory: {problem}")
        raise DeviceError(problem)


@functools.cache
def _library() -> ctypes.CDLL:
    major = cupy.cuda.runtime.runtimeGetVersion() // 1000
    file = f"cublas64_{major}.dll" if sys.platform == "win32" else f"libcublas.so.{major}"
    try:
        cupy.cuda.cublas  # noqa: B018 (CuPy finds and loads the library, wherever it is installed)
        library = ctypes.CDLL(file)
    except (ImportError, AttributeError, OSError) as error:
        advice = f"run `{driver.install_command()}`"
        raise DeviceError(f"matrix products need cuBLAS ({error}); {advice}") from error
    for name, types in _SIGNATURES.items():
        getattr(library, name).argtypes = types
    library.cublasGetStatusName.restype = ctypes.c_char_p
    return library
