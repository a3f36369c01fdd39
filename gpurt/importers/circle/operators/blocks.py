"""Move blocks of pixels between an image's space and its channels or its batch."""

from __future__ import annotations

import math

from gpurt.importers.circle import rules
from gpurt.importers.circle.emitter import Emitter
from gpurt.importers.circle.network import Operator
from gpurt.importers.circle.operators.padding import pad_with_zero
from gpurt.importers.circle.registry import Numbers, builds
from gpurt.importers.circle.values import Value


@builds("DEPTH_TO_SPACE SPACE_TO_DEPTH", "input", numbers=Numbers.RAW)
def _depth(g: Emitter, op: Operator, x: Value) -> Value:
    size = op.options.blockSize
    rules.require_rank(4, input=x)
    rules.require_at_least(1, block_size=size)
    if op.name == "DEPTH_TO_SPACE":
        op_type, whole = "DepthToSpace", (x.shape[3] or 0) % size**2 == 0
    else:
        op_type, whole = "SpaceToDepth", all((n or 0) % size == 0 for n in x.shape[1:3])
    rules.require(whole, f"input {rules.spell(x.shape)} must divide into blocks of {size}")
    return g.op(op_type, x.channels_first(), blocksize=size).channels_last()


def _require_blocks(x: Value, block: Value, margins: Value) -> None:
    rules.require_rank(3, 4, input=x)
    rules.require_integers(block_shape=block, margins=margins)
    rules.require_constant(block_shape=block)
    rules.require_shape((x.rank - 2,), block_shape=block)
    rules.require_shape((x.rank - 2, 2), margins=margins)
    rules.require_at_least(1, block_shape=block)
    rules.require_at_least(0, margins=margins)


@builds("SPACE_TO_BATCH_ND", "input block_shape paddings", numbers=Numbers.RAW)
def _space_to_batch(g: Emitter, op: Operator, x: Value, block: Value, paddings: Value) -> Value:
    _require_blocks(x, block, paddings)
    sizes, count = block.tolist(), x.rank - 2
    x = pad_with_zero(g, op, x, g.join([0, 0], g.vector(paddings), [0, 0]))
    batch, channels = g.lengths(x, [0]), g.lengths(x, [-1])
    blocks = [g.op("Div", g.lengths(x, [1 + i]), size) for i, size in enumerate(sizes)]
    pairs = [g.join(n, [size]) for n, size in zip(blocks, sizes, strict=True)]
    y = g.reshape(x, g.join(batch, *pairs, channels))
    y = y.transposed((*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2)))
    batch = g.op("Mul", batch, math.prod(sizes))
    return g.reshape(y, g.join(batch, *blocks, channels))


@builds("BATCH_TO_SPACE_ND", "input block_shape crops", numbers=Numbers.RAW)
def _batch_to_space(g: Emitter, op: Operator, x: Value, block: Value, crops: Value) -> Value:
    _require_blocks(x, block, crops)
    sizes, count = block.tolist(), x.rank - 2
    space = list(range(1, count + 1))
    batch, channels = g.op("Div", g.lengths(x, [0]), math.prod(sizes)), g.lengths(x, [-1])
    blocks = g.lengths(x, space)
    y = g.reshape(x, g.join(sizes, batch, blocks, channels))
    paired = [axis for i in range(count) for axis in (count + 1 + i, i)]
    lengths = g.op("Mul", blocks, sizes)
    y = y.transposed((count, *paired, 2 * count + 1))
    y = g.reshape(y, g.join(batch, lengths, channels))
    before, after = (g.op("Gather", g.vector(crops), list(range(i, 2 * count, 2))) for i in (0, 1))
    return g.op("Slice", y, before, g.op("Sub", lengths, after), space)
