"""A bottleneck ResNet with random weights, as an ONNX model. The defaults give ResNet-50."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

EXPANSION = 4  # how much wider a block's output is than its middle


def build_resnet(
    blocks: Sequence[int] = (3, 4, 6, 3),
    width: int = 64,
    image_size: int = 224,
    classes: int = 1000,
    seed: int = 0,
) -> ModelProto:
    """From `images` [batch, 3, image_size, image_size] to `logits` [batch, classes]."""
    net = _Network(np.random.default_rng(seed))
    x = net.add("Relu", net.conv("images", 3, width, kernel=7, stride=2))
    x, channels = net.add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), width
    for stage, count in enumerate(blocks):
        for block in range(count):
            stride = 2 if stage and not block else 1
            x = net.bottleneck(x, channels, width << stage, stride)
            channels = EXPANSION * width << stage
    x = net.add("Flatten", net.add("GlobalAveragePool", x))
    weights, bias = net.normal((classes, channels), channels**-0.5), net.normal((classes,), 0.1)
    net.nodes.append(helper.make_node("Gemm", [x, weights, bias], ["logits"], transB=1))

    shape = ["batch", 3, image_size, image_size]
    images = helper.make_tensor_value_info("images", TensorProto.FLOAT, shape)
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", classes])
    graph = helper.make_graph(net.nodes, "resnet", [images], [logits], net.weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet_feeds(batch: int, image_size: int = 224, seed: int = 0) -> dict[str, np.ndarray]:
    shape = (batch, 3, image_size, image_size)
    return {"images": np.random.default_rng(seed).standard_normal(shape, np.float32)}


class _Network:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []

    def add(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        output = f"{op_type.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [output], **attributes))
        return output

    def normal(self, shape: tuple[int, ...], deviation: float, mean: float = 0.0) -> str:
        name = f"weights{len(self.weights)}"
        values = self.rng.standard_normal(shape, np.float32) * deviation + mean
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def conv(
        self, x: str, channels: int, filters: int, kernel: int, stride: int = 1, gain: float = 1.0
    ) -> str:
        """A convolution and its batch norm, scaled so that values keep their size with depth."""
        shape = (filters, channels, kernel, kernel)
        w = self.normal(shape, math.sqrt(2 / math.prod(shape[1:])))
        x = self.add("Conv", x, w, strides=[stride] * 2, pads=[kernel // 2] * 4)
        statistics = [self.normal((filters,), 0.05, mean) for mean in (gain, 0.0, 0.0, 1.0)]
        return self.add("BatchNormalization", x, *statistics)

    def bottleneck(self, x: str, channels: int, middle: int, stride: int) -> str:
        filters = EXPANSION * middle
        y = self.add("Relu", self.conv(x, channels, middle, kernel=1))
        y = self.add("Relu", self.conv(y, middle, middle, kernel=3, stride=stride))
        y = self.conv(y, middle, filters, kernel=1, gain=0.25)
        if stride > 1 or channels != filters:
            x = self.conv(x, channels, filters, kernel=1, stride=stride, gain=0.7)
        return self.add("Relu", self.add("Add", y, x))
