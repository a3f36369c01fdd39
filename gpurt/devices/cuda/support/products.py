"""Plan and launch the tiled products of `product.cu`."""

from __future__ import annotations

import functools
import math
from struct import pack
from typing import Any, NamedTuple

import cupy
import numpy as np

from gpurt.devices.cuda.support import images, tilings
from gpurt.devices.cuda.support.arguments import WIDEST
from gpurt.devices.cuda.support.images import Form, by_value, divisor
from gpurt.devices.cuda.support.launch import c_type, kernel, launch_spread
from gpurt.devices.cuda.support.tilings import THREADS, Card, Multiplier, Reading
from gpurt.errors import UnsupportedError
from gpurt.windows import Window

_FILE = "product.cu"
_LONGEST = 2**30  # bytes in a line, and columns, so that kernels can count them in 32 bits


class Operand(NamedTuple):
    """A class of `operands.cuh`: so many lines for each group, each of `depth` bytes."""

    type: str
    struct: np.ndarray
    reading: Reading
    lines: int
    depth: int


def matrix(count: int, depth: int, line_step: int, group_step: int, alignment: int) -> Operand:
    if line_step > _LONGEST:
        raise UnsupportedError("a matrix has rows that are too long for the GPU's kernels")
    unit = math.gcd(alignment, depth, line_step, group_step)
    fields = pack("3q", depth // unit, group_step, line_step)
    return Operand(f"Matrix<{unit}>", by_value(fields), Reading(unit), count, depth)


@functools.lru_cache(1024)
def patches(x: Form, window: Window, groups: int) -> Operand:
    channels, rank, size = x.shape[1] // groups, len(window.image), x.dtype.itemsize
    unit, rows = images.word_size(x, channels), x.shape[0] * window.positions
    depth, channel_step = window.taps * channels * size, x.strides[1]
    divisor(window.positions, rows)
    fields = pack("3q", depth // unit, channels * channel_step, unit // size * channel_step)
    fields += divisor(channels * size // unit) + images.images_fields(x, window)
    reading = Reading(unit, table=padded(8 + 4 * rank))
    return Operand(f"Patches<{unit}, {rank}>", by_value(fields), reading, rows, depth)


def unfolded(x: cupy.ndarray, window: Window) -> cupy.ndarray:
    """The patches of one group, as [images, *outputs, terms]."""
    operand = patches(images.form(x), window, 1)
    result = cupy.ndarray((len(x), *window.output, operand.depth // x.itemsize), x.dtype)
    units = operand.depth // operand.reading.unit
    arguments = operand.struct, by_value(divisor(units)), x, result
    launch_spread(_FILE, f"unfold<{operand.type}>", operand.lines * units, *arguments)
    return result


def padded(size: int) -> int:
    """The bytes that a line takes if it is to be read in the widest words."""
    return -(-size // WIDEST) * WIDEST


def on_tensor_cores(left: str, right: str, itemsize: int, sums_rows: bool = False) -> Multiplier:
    sums = np.dtype(np.int32 if itemsize == 1 else np.float32)
    template = f"TensorCores<{left}, {right}, {c_type(sums)}, {int(sums_rows)}"
    return Multiplier(template, itemsize, sums)


class Product:
    """A launch for operands of one form. `epilogue` is a type that lacks only its width.

    The result is [rows, groups, columns], or [groups, rows, columns] if `stacked`.
    """

    def __init__(
        self,
        gpu: Card,
        multiplier: Multiplier,
        operands: tuple[Operand, Operand],
        groups: int,
        epilogue: str,
        stacked: bool = False,
    ) -> None:
        left, right = operands
        rows, columns = left.lines, right.lines
        if max(left.depth, columns) > _LONGEST:
            raise UnsupportedError("a product has too many terms or columns for the GPU's kernels")
        sizes = groups, rows, columns, left.depth
        tiling = tilings.choose(gpu, multiplier, (left.reading, right.reading), sizes)
        across, down = -(-columns // tiling.columns), -(-rows // tiling.rows)
        splits, size = -(-tiling.stages // tiling.split_stages), groups * rows * columns
        steps = (rows * columns, columns) if stacked else (columns, groups * columns)
        fields = pack("7q", rows, columns, tiling.stages, tiling.split_stages, *steps, size)
        fields += divisor(across) + divisor(groups) + divisor(down)

        width = images.vector_width(columns, multiplier.sums)
        types = f"{tiling.type}, {left.type}, {right.type}, {epilogue}, {width}>"
        self._kernel = kernel(_FILE, f"multiply<{types}>")
        self._kernel.max_dynamic_shared_size_bytes = gpu.shared_bytes
        self._grid, self._shared_bytes = (across * groups * down * splits,), tiling.shared_bytes
        self._structs = by_value(fields), left.struct, right.struct
        self._partial = (splits, size), multiplier.sums
        self._finish = (
            Finish(size, groups * columns, width, epilogue, splits) if splits > 1 else None
        )

    def __call__(self, a: cupy.ndarray, b: cupy.ndarray, epilogue: np.ndarray) -> None:
        partial = self._finish and cupy.ndarray(*self._partial)
        arguments = *self._structs, a, b, epilogue, partial
        self._kernel(self._grid, (THREADS,), arguments, shared_mem=self._shared_bytes)
        if self._finish:
            self._finish(partial, epilogue)


class Finish:
    """A launch that adds up `splits` arrays of `size` sums, in rows of `filters`."""

    def __init__(self, size: int, filters: int, width: int, epilogue: str, splits: int = 1) -> None:
        bundles = by_value(divisor(filters // width, size))
        self._launch = f"finish<{epilogue}, {width}>>", size // width, bundles, np.uint32(splits)

    def __call__(self, sums: Any, epilogue: np.ndarray) -> None:
        launch_spread(_FILE, *self._launch, sums, epilogue)
