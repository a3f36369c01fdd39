"""The CPU computes float16 networks in float32."""

import numpy as np
import pytest

from models import assert_same, f16, f32, graph, i64, session

EYE = np.eye(2, dtype=np.float16)


def planned(loaded, outputs=None):
    return loaded._engine.plan(outputs or loaded._engine.outputs).graph


def after_a_product(lines, result="float16"):
    """`h` is 1 + 2**-12 and 80,000, neither of which float16 holds."""
    source = f"g (float16[N, 2] x) => ({result}[N, 2] y) {{ h = MatMul(x, w) {lines} }}"
    constants = {"w": f16([[1, 40000], [2**-12, 40000]]), "k": f16([1, 40000]), "eye": EYE}
    return session(graph(source, constants=constants), "cpu"), {"x": f16([[1, 1]])}


@pytest.mark.parametrize(
    "lines",
    [
        "y = Sub(h, k)",
        "t = Transpose(h) u = Transpose(t) v = MatMul(u, eye) y = Sub(v, k)",
        "c = Cast<to = 1>(h) d = Cast<to = 1>(k) s = Sub(c, d) y = Cast<to = 10>(s)",
    ],
)
def test_values_are_not_rounded_on_the_way(lines):
    loaded, feeds = after_a_product(lines)
    assert_same(loaded.run(None, feeds), [f16([[2**-12, 40000]])])


def test_a_cast_still_rounds():
    loaded, feeds = after_a_product("c = Cast<to = 1>(h) r = Cast<to = 10>(c) y = Sub(r, k)")
    assert_same(loaded.run(None, feeds), [f16([[0, np.inf]])])


def test_a_value_that_is_asked_for_keeps_its_type():
    loaded, feeds = after_a_product("y = Sub(h, k)")
    assert_same(loaded.run(["h", "y"], feeds), [f16([[1, np.inf]]), f16([[2**-12, 40000]])])


@pytest.mark.parametrize(
    ("lines", "result", "want"),
    [
        ("y = Equal(h, k)", "bool", np.array([[True, False]])),
        ("y = Clip(h)", "float16", f16([[1, 65504]])),
        ("y = Cast<to = 8>(h)", "string", np.array([["1", "INF"]], object)),
        ("y = Cast<to = 1>(h)", "float", f32([[1 + 2**-12, 80000]])),
    ],
)
def test_what_other_types_see(lines, result, want):
    loaded, feeds = after_a_product(lines, result)
    assert_same(loaded.run(None, feeds), [want])


def test_weights_are_widened_once_and_only_for_the_cpu(device):
    source = "g (float16[N, 2] x) => (float16[N, 2] y) { h = MatMul(x, w) y = Neg(h) }"
    loaded = session(graph(source, constants={"w": EYE}), device)
    (usual,), (other,) = (planned(loaded, names).constants.values() for names in [("y",), ("h",)])
    assert usual is other and usual.dtype == (np.float32 if device == "cpu" else np.float16)


def test_tables_and_caches_are_not_widened_to_be_copied():
    source = """g (int64[N] i, float16[M, 2] past) => (float16[K, 2] present) {
        x = Gather(table, i)
        new = MatMul(x, w)
        present = Concat<axis = 0>(past, new)
    }"""
    loaded = session(graph(source, constants={"table": f16([[1, 2], [3, 4]]), "w": EYE}), "cpu")
    plan = planned(loaded)
    movers = [node for node in plan.nodes if node.op_type in ("Gather", "Concat")]
    assert [plan.tensor(node.inputs[0]).dtype for node in movers] == [np.float16] * 2
    assert_same(loaded.run(None, {"i": i64([1]), "past": f16([[5, 6]])}), [f16([[5, 6], [3, 4]])])


def test_the_body_of_a_loop_is_widened_too():
    source = """g (float16[N, 2] x, int64 n) => (float16[N, 2] y) {
        y = Loop(n, , x) <body = b (int64 i, bool c, float16[N, 2] a) => (bool c, float16[N, 2] z) {
            z = MatMul(a, w)
        }>
    }"""
    loaded = session(graph(source, constants={"w": 2 * EYE}), "cpu")
    (body,) = planned(loaded).nodes[-1].subgraphs.values()
    assert [weights.dtype for weights in body.constants.values()] == [np.float32]
    assert_same(loaded.run(None, {"x": f16([[1, 2]]), "n": i64(3)}), [f16([[8, 16]])])
