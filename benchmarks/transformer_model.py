"""A BERT encoder with random weights, written out as PyTorch exports one at opset 11.

The default sizes are those of all-MiniLM-L6-v2.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

INPUTS = ("input_ids", "attention_mask", "token_type_ids")


@dataclass(frozen=True)
class Sizes:
    layers: int = 6
    hidden: int = 384
    heads: int = 12
    intermediate: int = 1536
    vocabulary: int = 30522
    positions: int = 512


MINILM = Sizes()


def build(
    sizes: Sizes = MINILM, dtype: type = np.float32, seed: int = 0, cached: bool = False
) -> ModelProto:
    """The batch size and the number of tokens are left open.

    If `cached`, it is a step of a decoder: it takes earlier keys and values, and gives them all.
    """
    encoder = _Encoder(sizes, dtype, seed, cache_names(sizes) if cached else [])
    x, mask = encoder.embeddings(), encoder.mask()
    for _ in range(sizes.layers):
        x = encoder.layer(x, mask)
    encoder.nodes[-1].output[0] = "last_hidden_state"

    axes = ["batch", "tokens"]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, axes) for name in INPUTS]
    output = helper.make_tensor_value_info("last_hidden_state", encoder.code, [*axes, sizes.hidden])
    cache = ["batch", sizes.heads, None, sizes.hidden // sizes.heads]
    inputs += [helper.make_tensor_value_info(name, encoder.code, cache) for name in encoder.past]
    outputs = [
        output,
        *(helper.make_tensor_value_info(n, encoder.code, cache) for n in encoder.present),
    ]
    graph = helper.make_graph(encoder.nodes, "encoder", inputs, outputs, encoder.initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 11)], ir_version=6)


def feeds(batch: int, tokens: int, sizes: Sizes = MINILM, seed: int = 0) -> dict[str, np.ndarray]:
    """Random sentences, padded to `tokens`."""
    random = np.random.default_rng(seed)
    used = np.arange(tokens) < random.integers(-(-tokens // 2), tokens + 1, (batch, 1))
    ids = random.integers(0, sizes.vocabulary, used.shape) * used
    return dict(zip(INPUTS, (ids, used.astype(np.int64), np.zeros_like(ids)), strict=True))


def cache_names(sizes: Sizes) -> list[str]:
    return [f"past.{layer}.{kind}" for layer in range(sizes.layers) for kind in ("key", "value")]


def next_token(past: int, sizes: Sizes) -> dict[str, np.ndarray]:
    """The feeds of a decoder's step, but for its cache."""
    return feeds(1, 1, sizes, seed=past) | {"attention_mask": np.ones((1, past + 1), np.int64)}


class _Encoder:
    def __init__(self, sizes: Sizes, dtype: type, seed: int, past: list[str]) -> None:
        self.past, self.present = past, list[str]()
        self.sizes, self.dtype, self.random = sizes, dtype, np.random.default_rng(seed)
        self.code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.nodes, self.initializers, self._serial = [], [], itertools.count()

    def op(self, op_type: str, *inputs: str, **attributes: object) -> str:
        name = f"{op_type}_{next(self._serial)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def constant(self, value: object, dtype: type | None = None) -> str:
        name = f"constant_{next(self._serial)}"
        array = np.asarray(value, dtype or self.dtype)
        self.initializers.append(numpy_helper.from_array(array, name))
        return name

    def weights(self, *shape: int, spread: float = 0.1, mean: float = 0.0) -> str:
        return self.constant(mean + spread * self.random.standard_normal(shape, np.float32))

    def length(self, x: str, axis: int) -> str:
        scalar = self.op("Gather", self.op("Shape", x), self.constant(axis, np.int64), axis=0)
        return self.op("Unsqueeze", scalar, axes=[0])

    def reshape_tokens(self, x: str, *lengths: int) -> str:
        pieces = self.length(x, 0), self.length(x, 1), self.constant(lengths, np.int64)
        return self.op("Reshape", x, self.op("Concat", *pieces, axis=0))

    def embeddings(self) -> str:
        sizes, (zero, one) = self.sizes, (self.constant([i], np.int64) for i in range(2))
        every_position = self.constant([range(sizes.positions)], np.int64)
        start = self.length(self.past[0], 2) if self.past else zero
        end = self.length("attention_mask" if self.past else "input_ids", 1)
        positions = self.op("Slice", every_position, start, end, one, one)
        tables = {"input_ids": sizes.vocabulary, "token_type_ids": 2, positions: sizes.positions}
        words, kinds, places = (
            self.op("Gather", self.weights(rows, sizes.hidden), ids) for ids, rows in tables.items()
        )
        return self.norm(self.op("Add", self.op("Add", words, kinds), places))

    def mask(self) -> str:
        used = self.op("Cast", self.op("Unsqueeze", "attention_mask", axes=[1, 2]), to=self.code)
        unused = self.op("Sub", self.constant(1), used)
        return self.op("Mul", unused, self.constant(np.finfo(self.dtype).min))

    def layer(self, x: str, mask: str) -> str:
        hidden, wide = self.sizes.hidden, self.sizes.intermediate
        x = self.norm(self.op("Add", self.dense(self.attention(x, mask), hidden, hidden), x))
        activated = self.gelu(self.dense(x, hidden, wide))
        return self.norm(self.op("Add", self.dense(activated, wide, hidden), x))

    def attention(self, x: str, mask: str) -> str:
        hidden, heads = self.sizes.hidden, self.sizes.heads

        def project(*order: int) -> str:
            split = self.reshape_tokens(self.dense(x, hidden, hidden), heads, hidden // heads)
            return self.op("Transpose", split, perm=order)

        def remember(new: str) -> str:
            if self.past:
                self.present.append(self.op("Concat", self.past[len(self.present)], new, axis=2))
            return self.present[-1] if self.past else new

        def keys() -> str:
            if not self.past:
                return project(0, 2, 3, 1)
            return self.op("Transpose", remember(project(0, 2, 1, 3)), perm=[0, 1, 3, 2])

        products = self.op("MatMul", project(0, 2, 1, 3), keys())
        scores = self.op("Div", products, self.constant(math.sqrt(hidden // heads)))
        weights = self.op("Softmax", self.op("Add", scores, mask), axis=3)
        mixed = self.op("MatMul", weights, remember(project(0, 2, 1, 3)))
        return self.reshape_tokens(self.op("Transpose", mixed, perm=[0, 2, 1, 3]), hidden)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        product = self.op("MatMul", x, self.weights(inputs, outputs, spread=inputs**-0.5))
        return self.op("Add", self.weights(outputs), product)

    def gelu(self, x: str) -> str:
        erf = self.op("Erf", self.op("Div", x, self.constant(math.sqrt(2))))
        doubled = self.op("Mul", x, self.op("Add", erf, self.constant(1)))
        return self.op("Mul", doubled, self.constant(0.5))

    def norm(self, x: str) -> str:
        deviation = self.op("Sub", x, self.op("ReduceMean", x, axes=[-1]))
        variance = self.op("ReduceMean", self.op("Pow", deviation, self.constant(2)), axes=[-1])
        spread = self.op("Sqrt", self.op("Add", variance, self.constant(1e-12)))
        scale = self.weights(self.sizes.hidden, mean=1)
        scaled = self.op("Mul", self.op("Div", deviation, spread), scale)
        return self.op("Add", scaled, self.weights(self.sizes.hidden))
