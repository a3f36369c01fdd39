"""Where ONNX's inference is wrong, a `Shape` folded at load is still the true one."""

import numpy as np
import pytest

import gpurt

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


def test_a_batched_gemm_of_unknown_rank_is_not_taken_for_a_matrix():
    source = "g (float[] a, float[3, 2] b) => (shape) { y = Gemm(a, b) shape = Shape(y) }"
    feeds = {"a": np.ones((4, 5, 3), np.float32), "b": np.ones((3, 2), np.float32)}
    assert session(graph(source, opset=29), "cpu").run(None, feeds)[0].tolist() == [4, 5, 2]


def test_an_empty_tensor_of_symbolic_shape_has_no_known_elements():
    source = "g (int64[N, 0] x) => (y) { k = Constant <value = int64[0] {}> () y = Gather(x, k) }"
    feeds = {"x": np.zeros((2, 0), np.int64)}
    assert session(graph(source), "cpu").run(None, feeds)[0].shape == (0, 0)


def test_an_absurd_axis_of_an_unknown_rank_costs_nothing():
    loaded = session(graph("g (float[] x) => (y) { y = Flatten <axis = 4294967296> (x) }"), "cpu")
    with pytest.raises(gpurt.InputError, match="out of range"):
        loaded.run(None, {"x": np.ones(2, np.float32)})
