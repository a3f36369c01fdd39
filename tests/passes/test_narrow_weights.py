"""Large weights of a narrow type stay as they are stored, where that costs a run little."""

import ml_dtypes
import numpy as np
import pytest

from models import assert_same, f32, graph, i64, session, step_types

SHAPE = 512, 256


def weights(dtype, shape=SHAPE):
    low = 0 if np.dtype(dtype).name.startswith("u") else -2
    return np.random.default_rng(0).integers(low, low + 4, shape).astype(dtype)


def held_bytes(loaded):
    graphs = loaded._engine.model.graph, loaded._engine.plan(loaded._engine.outputs).graph
    return sum({id(x): x.nbytes for graph in graphs for x in graph.constants.values()}.values())


@pytest.mark.parametrize(
    ("dtype", "bits"),
    [
        (ml_dtypes.int4, 4),
        (ml_dtypes.uint4, 4),
        (ml_dtypes.int2, 2),
        (ml_dtypes.float4_e2m1fn, 4),
        (ml_dtypes.float8_e4m3fn, 8),
    ],
)
def test_quantised_weights_of_a_product_stay_packed(device, dtype, bits):
    source = """g (float[N, 256] x) => (y) {
        d = DequantizeLinear(w, s)  t = Transpose(d)  y = MatMul(x, t) }"""
    w, x = weights(dtype), weights(np.float32, (3, 256))
    loaded = session(graph(source, opset=25, constants={"w": w, "s": f32(0.5)}), device)
    parameters = 8 + 5 * len(w)  # the packed product has a scale and a zero point for each column
    assert held_bytes(loaded) <= w.size * bits // 8 + parameters
    for _ in range(3):
        assert_same(loaded.run(None, {"x": x}), [x @ w.astype(np.float32).T / 2])
    assert_same(loaded.run(["w"], {"x": x}), [w])


def test_bfloat16_is_held_in_two_bytes_and_only_the_rows_that_are_picked_are_widened(device):
    source = "g (int64[N] i) => (y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }"
    w, picks = weights(ml_dtypes.bfloat16) / 16, i64([5, -1, 5])
    w = w.astype(ml_dtypes.bfloat16)
    loaded = session(graph(source, constants={"w": w}), device)
    steps = ["Widen", "Gather", "Widen", "Transpose", "MatMul"]
    if device == "cuda" and loaded._engine.gpu.has_bfloat16:
        steps = ["Gather", "Transpose", "MatMul"]
    assert step_types(loaded) == steps
    assert held_bytes(loaded) == w.nbytes
    want = w[picks].astype(np.float32) @ w.astype(np.float32).T
    assert_same(loaded.run(None, {"i": picks}), [want.astype(w.dtype)])


@pytest.mark.parametrize("shape", [SHAPE, (512, 255)], ids=["whole bytes", "odd rows"])
def test_weights_that_each_run_would_widen_to_read_a_little_are_widened_once(device, shape):
    source = "g (int64[N] i) => (y) { d = DequantizeLinear(w, s) y = Gather(d, i) }"
    w = weights(ml_dtypes.int4, shape)
    loaded = session(graph(source, constants={"w": w, "s": f32(2)}), device)
    assert step_types(loaded) == ["Gather"]
    assert_same(loaded.run(None, {"i": i64([7])}), [w[[7]].astype(np.float32) * 2])


def test_a_subgraph_reads_packed_weights_of_the_main_graph(device):
    source = """g (bool c, int64[N] i) => (y) { y = If(c) <
        then_branch = a () => (bfloat16[] p) { p = Gather(w, i) },
        else_branch = b () => (bfloat16[] q) { q = Gather <axis = 1> (w, i) }> }"""
    w = weights(ml_dtypes.bfloat16)
    loaded = session(graph(source, constants={"w": w}), device)
    assert step_types(loaded) == ["If"]
    for axis in (0, 1):
        feeds = {"c": np.array(not axis), "i": i64([3, 1])}
        assert_same(loaded.run(None, feeds), [w.take([3, 1], axis)])


@pytest.mark.parametrize("name", ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"])
def test_every_float8_value_is_widened_exactly(device, name):
    codes = np.tile(np.arange(256, dtype=np.uint8), (256, 1))
    w = codes.view(getattr(ml_dtypes, f"float8_{name}"))
    source = "g (float[N, 1] x) => (y) { d = DequantizeLinear(w, s) y = MatMul(x, d) }"
    constants = {"w": w.reshape(1, -1), "s": f32(1)}
    loaded = session(graph(source, constants=constants), device)
    assert "Widen" in step_types(loaded)
    assert_same(loaded.run(None, {"x": f32([[1]])}), [constants["w"].astype(np.float32) + 0])
