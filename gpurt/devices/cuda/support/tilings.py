"""Choose how a product of `product.cu` is shared among blocks and warps.

Each tile is a kernel to compile, so there are few. Costs are rough counts of clock cycles.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import cupy
import numpy as np

from gpurt.devices.cuda.support.launch import WARP

THREADS = 128  # as in product.cu
_WARPS = THREADS // WARP
_LINE_MARGIN, _SUMS_MARGIN = 16, 8  # as in its Tile
_MOST_BUFFERS = 3
_BLOCK_COST, _STAGE_COST, _STAGE_LATENCY = 200, 80, 60
_SPLIT_COST, _BYTES_PER_CYCLE = 400, 1500  # of the kernel that adds partial sums


class Multiplier(NamedTuple):
    """A class of `multipliers.cuh`, with all its parameters but the warp's rows and columns."""

    template: str
    itemsize: int
    sums: np.dtype

    @property
    def on_tensor_cores(self) -> bool:
        return self.template.startswith("TensorCores")


class Card(NamedTuple):
    capability: int
    multiprocessors: int
    shared_bytes: int  # that a block may take, and leave room for a second


class Reading(NamedTuple):
    """How an operand is read."""

    unit: int  # bytes in one load
    table: int = 0  # bytes of shared memory for each line, if it is a window's


class Tile(NamedTuple):
    warp_rows: int
    warp_columns: int
    down: int  # warps, as is `across`; the rest of the block's share the depth
    across: int
    depth: int  # bytes in a stage


class Tiling(NamedTuple):
    cost: float
    type: str
    rows: int
    columns: int
    stages: int
    split_stages: int
    shared_bytes: int


_ON_LANES = (
    Tile(24, 128, 4, 1, 128),
    Tile(12, 128, 4, 1, 128),
    Tile(24, 128, 1, 1, 256),
    Tile(24, 64, 4, 1, 128),
    Tile(24, 64, 1, 1, 512),
    Tile(24, 32, 4, 1, 128),
    Tile(8, 32, 4, 1, 128),
    Tile(4, 32, 1, 1, 128),
    Tile(32, 16, 4, 1, 128),
    Tile(32, 8, 4, 1, 128),
)
_ON_TENSOR_CORES = (
    Tile(64, 64, 2, 2, 128),
    Tile(64, 32, 2, 2, 128),
    Tile(32, 32, 2, 2, 128),
    Tile(32, 32, 4, 1, 128),
    Tile(16, 16, 4, 1, 128),
    Tile(16, 16, 2, 2, 128),
    Tile(16, 32, 1, 1, 256),
    Tile(16, 16, 1, 1, 128),
)


@cupy.memoize(for_each_device=True)
def card() -> Card:
    device = cupy.cuda.Device()
    facts = device.attributes
    shared = facts["MaxSharedMemoryPerBlockOptin"] // 2
    capability = int(device.compute_capability)
    return Card(capability, facts["MultiProcessorCount"], shared - 1024 * (capability >= 80))


@functools.lru_cache(1024)
def choose(
    gpu: Card,
    multiplier: Multiplier,
    readings: tuple[Reading, Reading],
    sizes: tuple[int, int, int, int],
) -> Tiling:
    """The cheapest tiling, for sizes that are groups, rows, columns and bytes of depth."""
    tiles = _ON_TENSOR_CORES if multiplier.on_tensor_cores else _ON_LANES
    return min([x for tile in tiles for x in _tilings(gpu, multiplier, readings, sizes, tile)])


def _tilings(
    gpu: Card,
    multiplier: Multiplier,
    readings: tuple[Reading, Reading],
    sizes: tuple[int, int, int, int],
    tile: Tile,
) -> list[Tiling]:
    """With the depth whole, and split so as to fill the card; or none, if the tile does not fit."""
    groups, all_rows, all_columns, all_depth = sizes
    if not (fitted := _fitted(gpu, multiplier, readings, all_depth, tile)):
        return []
    name, rows, columns, depth, shared_bytes, block_cost, stage_cost = fitted
    blocks, stages = (
        groups * -(-all_rows // rows) * -(-all_columns // columns),
        -(-all_depth // depth),
    )
    result_bytes = groups * all_rows * all_columns * multiplier.sums.itemsize
    tilings = []
    for wanted in {1, gpu.multiprocessors // blocks or 1, -(-gpu.multiprocessors // blocks)}:
        each = -(-stages // wanted)
        splits = -(-stages // each)
        waves = blocks * splits / gpu.multiprocessors
        waves = 1 if waves < 1 else (3 * waves + math.ceil(waves)) / 4
        cost = waves * (block_cost + each * stage_cost) + each * _STAGE_LATENCY
        if splits > 1:
            cost += _SPLIT_COST + splits * result_bytes / _BYTES_PER_CYCLE
        tilings += [Tiling(cost, name, rows, columns, stages, each, shared_bytes)]
    return tilings


@functools.lru_cache(4096)
def _fitted(
    gpu: Card, multiplier: Multiplier, readings: tuple[Reading, Reading], all_depth: int, tile: Tile
) -> tuple[str, int, int, int, int, float, float] | None:
    """A tile's type, rows, columns, depth and shared bytes, and its costs by block and by stage."""
    rows, columns = tile.warp_rows * tile.down, tile.warp_columns * tile.across
    slices, left = _WARPS // (tile.down * tile.across), readings[0]
    depth = min(tile.depth, *(THREADS * reading.unit for reading in readings))
    while depth >= 64 * slices and (
        depth >= 2 * all_depth or (rows + columns) * depth > gpu.shared_bytes
    ):
        depth //= 2
    buffer, table = (rows + columns) * (depth + _LINE_MARGIN), THREADS * left.table
    most = _MOST_BUFFERS if gpu.capability >= 80 and all_depth > depth else 1
    buffers = min(most, (gpu.shared_bytes - table) // buffer)
    sums = slices * rows * (columns + _SUMS_MARGIN) * multiplier.sums.itemsize
    registers = tile.warp_rows * tile.warp_columns * multiplier.sums.itemsize // (4 * WARP)
    if not buffers or sums > gpu.shared_bytes or registers > 128:
        return None

    used = all_depth / -(-all_depth // depth) / depth  # of the average stage
    instructions, passes = (x * used * depth / slices for x in _per_byte(gpu, multiplier, tile))
    for lines, reading in zip((rows, columns), readings, strict=True):
        loads = lines * depth / reading.unit / THREADS
        instructions += loads * (11 if reading.table else 4)
        passes += loads * max(2, reading.unit // 2)
    stage_cost = max(_STAGE_COST + instructions, passes * _WARPS)
    block_cost = _BLOCK_COST + 2 * registers + 8 * registers / slices
    warp = f"{multiplier.template}, {tile.warp_rows}, {tile.warp_columns}>"
    name = f"Tile<{warp}, {tile.down}, {tile.across}, {depth}, {buffers}>"
    return name, rows, columns, depth, max(buffers * buffer + table, sums), block_cost, stage_cost


def _per_byte(gpu: Card, multiplier: Multiplier, tile: Tile) -> tuple[float, float]:
    """A warp's cycles of arithmetic and loading, and its passes of shared memory, by depth."""
    rows, columns = tile.warp_rows, tile.warp_columns
    if multiplier.on_tensor_cores:
        loads, cycles = (rows + columns) / 16, 3 if gpu.capability == 90 else 12
        return (rows * columns / 128 * cycles + loads) / 32, 4 * loads / 32
    across = WARP if columns >= WARP else 4
    i, j = rows * across / WARP, columns / across
    return i * j / multiplier.itemsize + (i + j) / 16, (
        (i if across == WARP else 4 * i) + 4 * j
    ) / 16
