"""Where ONNX's inference is wrong, a `Shape` folded at load is still the true one."""

import numpy as np
import pytest

from models import graph, session

HEADS = "<q_num_heads = 2, kv_num_heads = 2>"
TWICE = 'auto_pad = "VALID", pads = [1, 1]'


@pytest.mark.parametrize(
    ("opset", "declared", "shape", "nodes", "expected"),
    [
        (23, "1, 3, ?", (1, 3, 4), f"y = Attention {HEADS} (x, x, x)", [1, 3, 4]),
        (23, "1, 2, ?, 4", (1, 2, 3, 4), 'a, "", "", y = Attention(x, x, x)', [1, 2, 3, 3]),
        (23, "1, 2, ?, 4", (1, 2, 3, 4), 'a, y, v = Attention(x, x, x, "", x, x)', [1, 2, 6, 4]),
        (18, "5", (5,), "a, b, y, d = Split <num_outputs = 4> (x)", [1]),
        (13, "2, 1", (2, 1), "none = Constant <value = int64[0] {}> () y = Squeeze(x, none)", [2]),
        (6, "1", (1,), "z = Concat <axis = 0> (x, x) y = Max(x, z)", [2]),
        (
            23,
            "1, 2, ?, ?",
            (1, 2, 3, 4),
            f'a, "", "", y = Attention {HEADS} (x, x, x)',
            [1, 2, 3, 3],
        ),
        (22, "1, 1, 4", (1, 1, 4), f"y = MaxPool <kernel_shape = [2], {TWICE}> (x)", [1, 1, 3]),
        (22, "1, 1, 4", (1, 1, 4), f"y = Conv <{TWICE}> (x, x)", [1, 1, 1]),
        (22, "1, 1, 0", (1, 1, 0), "y = LpPool <kernel_shape = [1], strides = [2]> (x)", [1, 1, 0]),
        (22, "1, 1, 4", (1, 1, 4), "y = ConvTranspose <output_shape = [3]> (x, x)", [1, 1, 3]),
    ],
)
def test_a_folded_shape_is_the_true_one(opset, declared, shape, nodes, expected):
    source = f"g (float[{declared}] x) => (y, shape) {{ {nodes} shape = Shape(y) }}"
    feeds = {"x": np.ones(shape, np.float32)}
    y, folded = session(graph(source, opset=opset), "cpu").run(None, feeds)
    assert list(y.shape) == list(folded) == expected
