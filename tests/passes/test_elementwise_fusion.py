"""Chains of elementwise nodes: what is merged, and that merging changes no result."""

import numpy as np
import pytest

import gpurt

from models import assert_same, f32, graph, i64, session, step_types

slow = pytest.mark.slow


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def fused_steps(model, device, feeds):
    """The optimised plan's operators, once it has given the plain plan's results."""
    loaded, originals = session(model, device, threads=2), {k: x.copy() for k, x in feeds.items()}
    want = session(model, device, optimize=False).run(None, feeds)
    for _ in range(3):  # enough for a replay
        assert_same(loaded.run(None, feeds), want)
    assert_same(list(feeds.values()), list(originals.values()))
    return step_types(loaded)


CHAIN = """g ({0}[{1}] x, {0}[{2}] w) => ({0}[] y) {{
    half = Constant <value_float = 0.3> ()
    limit = CastLike(half, x)
    scale = Mul(w, limit)
    product = Mul(x, scale)
    sum = Add(product, x)
    large = Greater(sum, limit)
    y = Where(large, sum, w)
}}"""


def chain(x, w, element="float"):
    return graph(CHAIN.format(element, ",".join("?" * x.ndim), ",".join("?" * w.ndim)))


@pytest.mark.parametrize(
    ("x_shape", "w_shape"),
    [
        ((5, 3), (3,)),
        ((0, 3), (1,)),
        ((70_001,), (70_001,)),
        ((600, 128), (128,)),
        ((600, 128), (600, 1)),
        pytest.param((3, 1, 70_001), (3, 1), marks=slow),
        pytest.param((2, 1, 30, 1, 9), (7, 1, 40, 9), marks=slow),
    ],
)
def test_a_chain_is_one_step_with_numpys_bits(device, x_shape, w_shape):
    x, w, limit = normal(*x_shape), normal(*w_shape)[::-1], np.float32(0.3)
    model, feeds = chain(x, w), {"x": x, "w": w}
    assert fused_steps(model, device, feeds) == ["Elementwise"]
    total = x * (w * limit) + x
    assert_same(session(model, device).run(None, feeds), [np.where(total > limit, total, w)])


def test_float16_is_rounded_after_every_node(device):
    x, w, limit = normal(200, 100, dtype=np.float16), normal(100, dtype=np.float16), np.float16(0.3)
    total = x * (w * limit) + x
    got = session(chain(x, w, "float16"), device).run(None, {"x": x, "w": w})
    assert_same(got, [np.where(total > limit, total, w)])


@pytest.mark.parametrize("rows", [8, 300])
@pytest.mark.parametrize(
    "view",
    [
        "v = Transpose(x)",
        "v = Slice(x, one, end, one)",  # misaligned
        "v = Slice(x, end, start, one, back)",
    ],
)
def test_views_as_inputs(device, view, rows):
    ends = {"one": i64([1]), "end": i64([257]), "start": i64([-999]), "back": i64([-1])}
    model = graph(
        f"g (float[N, M] x) => (float[] y) {{ {view} a = Abs(v) y = Sub(v, a) }}", constants=ends
    )
    assert fused_steps(model, device, {"x": normal(rows, 260)})[1:] == ["Elementwise"]


def test_a_value_with_other_readers_is_kept_intact(device):
    model = graph("""g (float[N, M] x) => (float[] a, float[] y, float[] z) {
        a = Neg(x)
        b = Add(a, x)
        c = Mul(b, x)
        d = Sub(c, a)
        view = Transpose(d)
        y = Abs(d)
        z = Neg(view)
    }""")
    steps = fused_steps(model, device, {"x": normal(200, 100)})
    assert steps == ["Neg", "Elementwise", "Transpose", "Abs", "Neg"]


def test_only_a_dead_product_is_overwritten(device):
    model = graph("""g (float[N, K] x, float[K, K] w) => (float[] y, float[] z, float[] kept) {
        dead = MatMul(x, w)
        negated = Neg(dead)
        y = Mul(negated, dead)
        kept = MatMul(y, w)
        z = Mul(kept, kept)
    }""")
    fused_steps(model, device, {"x": normal(5000, 16), "w": normal(16, 16)})
    loaded = session(model, device)
    nodes = loaded._engine.plan(loaded._engine.outputs).graph.nodes
    assert [node.attributes.get("spare") for node in nodes] == [None, (0,), None, None]


def test_a_literal_keeps_its_rank(device):
    model = graph(
        "g (float x) => (float[] y) { a = Neg(x) y = Add(a, c) }", constants={"c": f32([[2]])}
    )
    assert_same(session(model, device).run(None, {"x": f32(5)}), [f32([[-3]])])


def test_shape_arithmetic_stays_apart(device):
    model = graph("""g (float[N] x) => (float[] y) {
        shape = Shape(x)
        twice = Add(shape, shape)
        count = Cast <to = 1> (twice)
        a = Div(x, count)
        y = Neg(a)
    }""")
    assert fused_steps(model, device, {"x": normal(5)}) == ["Dimensions", "Elementwise"]


def test_quantisation_by_one_scale_joins_a_chain(device):
    model = graph(
        """g (float[N] x) => (float[] y) {
            a = Relu(x)
            q = QuantizeLinear(a, scale)
            y = DequantizeLinear(q, scale)
        }""",
        constants={"scale": f32(0.01)},
    )
    assert fused_steps(model, device, {"x": normal(100)}) == ["Elementwise"]


def test_long_and_wide_chains_are_cut(device):
    count = 60
    inputs = ", ".join(f"float[N] x{i}" for i in range(count))
    sums = " ".join(f"s{i} = Add({f's{i - 1}' if i else 'x0'}, x{i})" for i in range(count))
    model = graph(f"g ({inputs}) => (float[N] s{count - 1}) {{ {sums} }}")
    feeds = {f"x{i}": normal(3) * i for i in range(count)}
    assert fused_steps(model, device, feeds) == ["Elementwise"] * 4


@pytest.mark.parametrize(
    ("divisor", "message"), [([1, 0], "division by zero"), ([1, 2, 3], "broadcast")]
)
def test_an_error_names_the_node_within_the_chain(device, divisor, message):
    model = graph("""g (int64[N] a, int64[M] b) => (int64[] y) {
        negated = Neg(a)
        quotient = Div(negated, b)
        y = Abs(quotient)
    }""")
    loaded = session(model, device)
    with pytest.raises(gpurt.InputError, match=f"Div node 'quotient'.*{message}"):
        loaded.run(None, {"a": i64([4, 6]), "b": i64(divisor)})
    assert_same(loaded.run(None, {"a": i64([4, 6]), "b": i64([2, 4])}), [i64([2, 1])])


@pytest.mark.cuda
def test_a_chain_is_one_kernel(measure):
    x, w = normal(50, 8), normal(8)
    loaded = session(chain(x, w), "cuda")
    loaded.run(None, {"x": x, "w": w})
    with measure() as used:
        loaded.run(None, {"x": x[:33], "w": w})
    assert (len(used.kernels), used.syncs) == (1, 1)


def test_demands_on_shapes_within_a_large_chain(device):
    model = graph(
        """g (float[N, M] x, float[M] slope, float[1, 1, 1] low) => (float[] y) {
            a = Neg(x)
            least = Clip(slope, low)
            b = PRelu(a, least)
            c = Clip(b, low)
            y = SwiGLU(c, a)
        }""",
        opset=28,
    )
    feeds = {"x": normal(700, 100), "slope": normal(100), "low": f32([[[-1]]])}
    assert fused_steps(model, device, feeds) == ["Elementwise"]
