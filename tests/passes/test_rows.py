"""Which graphs are proved to keep rows apart, and that chunks of those give the whole's answers."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

from gpurt.passes.analyses.rows import trace_rows

from models import assert_same, f32, graph, i64, session, text

CONSTANTS = {"zero": i64([0]), "one": i64([1]), "two": i64([2]), "flat": i64([-1])}
CONSTANTS |= {"pairs": i64([-1, 2]), "square": f32([[1, 2], [3, 4]]), "row": f32([[5, 6]])}
CONSTANTS |= {"yes": np.array(True), "image": i64([-1, 1, 1, 2]), "theta": i64([-1, 1, 2])}
CONSTANTS |= {"huge": i64([2**62]), "kernel": f32([[[[2]]]])}
COUNT = "s = Shape(x) n = Slice(s, zero, one)"


def either(yes, no):
    return f"""y = If(yes) <then_branch = a () => (float[] p) {{ p = {yes} }},
        else_branch = b () => (float[] q) {{ q = {no} }}>"""


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def is_chunked(model, feeds, device, monkeypatch, tolerance=1e-5):
    """Whether it is. If so, chunks of two rows give the answers of the whole batch."""
    loaded = session(model, device)
    plan = loaded._engine.plan(loaded._engine.outputs)
    if trace_rows(plan.graph) is None:
        return False
    monkeypatch.setattr(type(plan), "chunk_rows", lambda *_: 2)
    assert plan.chunking(list(feeds.values()), 7).rows == 2
    want = session(model, device, optimize=False).run(None, feeds)
    assert_same(loaded.run(None, feeds), want, tolerance, tolerance)
    return True


@pytest.mark.parametrize(
    ("nodes", "is_rowwise"),
    [
        ("y = Softmax(x)", True),
        ("y = Softmax <axis = 0> (x)", False),
        ("y = ReduceSum(x, one)", True),
        ("m = ReduceMean(x, zero) y = Sub(x, m)", False),
        ("s = ReduceSum <keepdims = 0> (x, one) y = Add(x, s)", False),
        ("y = Add(x, square)", False),
        ("y = MatMul(x, square)", True),
        ("t = Transpose(x) y = MatMul(x, t)", False),
        ("t = Transpose(x) n = Neg(t) y = Transpose(n)", True),
        ("y = Transpose(x)", False),
        ("y = Concat <axis = 0> (x, x)", False),
        ("f = Reshape(x, flat) y = Reshape(f, pairs)", True),
        ("y = Reshape(x, flat)", False),
        ("t = Transpose(x) y = Reshape(t, pairs)", False),
        ("y = Gather <axis = 1> (x, one)", True),
        ("y = Gather(x, zero)", False),
        ("y = Slice(x, zero, one)", False),
        ("y = Slice(x, zero, one, one)", True),
        ("y = Squeeze(x)", False),
        ("y, i = TopK <axis = 0> (x, one)", False),
        ("y = CumSum(x, zero)", False),
        ("y = Identity(square)", False),
        ("y = CumSum(x, one)", True),
        ('y = Pad(x, pairs, "", one)', True),
        ('y = Pad(x, pairs, "", zero)', False),
        ("r = Concat <axis = 0> (one, two) y = Tile(x, r)", True),
        ("r = Concat <axis = 0> (two, one) y = Tile(x, r)", False),
        ("y = Slice(x, flat, zero, zero, flat)", False),
        ("y = ai.onnx.ml.ArrayFeatureExtractor(x, one)", True),
        ("i = Reshape(x, image) o = Concat <axis = 1> (i, i) y = DeformConv(i, kernel, o)", True),
        (either("Neg(x)", "Softmax(x)"), True),
        (either("Neg(x)", "CumSum(x, zero)"), False),
        # The batch's length may size a result, but must not be computed with.
        ("s = Shape(x) f = Reshape(x, flat) y = Reshape(f, s)", True),
        ("s = Shape(x) c = ConstantOfShape(s) y = Add(x, c)", True),
        ("s = Shape(x) y = Expand(row, s)", True),
        ("s = Shape(x) y = Expand(square, s)", False),
        (f"{COUNT} r = Concat <axis = 0> (n, one) y = Tile(row, r)", True),
        (f"{COUNT} y = Slice(x, zero, n)", True),
        (f"{COUNT} y = Slice(x, zero, n, one)", False),
        (f"{COUNT} c = Cast <to = 1> (n) y = Div(x, c)", False),
        (f"{COUNT} a = Mul(n, huge) b = Mul(a, huge) c = Cast <to = 1> (b) y = Add(x, c)", False),
        (f"{COUNT} t = Reshape(x, theta) k = Squeeze(n) y = Trilu(t, k)", False),
        (
            f"{COUNT} t = Concat <axis = 0> (n, two, n) c = Unsqueeze(x, two) y = Expand(c, t)",
            False,
        ),
        (
            f"{COUNT} w = Concat <axis = 1> (x, x, x) t = Concat <axis = 0> (n, two, flat)"
            " m = Reshape(w, t) z = Concat <axis = 0> (n, one, two, two) y = AffineGrid(m, z)",
            True,
        ),
    ],
)
def test_which_graphs_are_row_wise(device, monkeypatch, nodes, is_rowwise):
    model = graph(f"g (float[N, 2] x) => (y) {{ {nodes} }}", constants=CONSTANTS)
    assert is_chunked(model, {"x": normal(7, 2)}, device, monkeypatch) == is_rowwise


@pytest.mark.parametrize(("output", "is_rowwise"), [("counts", True), ("parts", False)])
def test_text_that_is_padded_to_the_longest_row_is_no_result(monkeypatch, output, is_rowwise):
    model = graph(f"g (string[N] x) => ({output}) {{ parts, counts = StringSplit(x) }}")
    feeds = {"x": text(["a b", "c", "d e f", "", "g", "h i", "j"])}
    assert is_chunked(model, feeds, "cpu", monkeypatch) == is_rowwise


def convolutional(ending, **constants):
    source = f"""g (float[N, 3, 8, 8] x) => (y) {{
        c = Conv <pads = [1, 1, 1, 1]> (x, w, b)  r = Relu(c)  {ending} }}"""
    return graph(source, constants={"w": normal(4, 3, 3, 3), "b": normal(4)} | constants)


@pytest.mark.parametrize(
    ("ending", "constants"),
    [
        ("y = Pad(r, pads)", {"pads": i64([0, 0, 1, 2, 0, 0, 3, 4])}),
        ('y = Resize <mode = "linear"> (r, "", scales)', {"scales": f32([1, 1, 1.5, 2])}),
        (
            's = Shape <end = 2> (r) t = Concat <axis = 0> (s, size) y = Resize(r, "", "", t)',
            {"size": i64([5, 11])},
        ),
        (
            "f = Reshape(r, steps) t = Transpose <perm = [1, 0, 2]> (f)"
            " s, h = LSTM <hidden_size = 5> (t, u, v) y = Squeeze(h, zero)",
            {
                "steps": i64([0, 4, -1]),
                "u": normal(1, 20, 64) / 8,
                "v": normal(1, 20, 5),
                "zero": i64([0]),
            },
        ),
    ],
    ids=["Pad", "Resize by scales", "Resize to computed sizes", "LSTM"],
)
def test_networks_are_chunked_whatever_they_end_in(device, monkeypatch, ending, constants):
    model = convolutional(ending, **constants)
    assert is_chunked(model, {"x": normal(7, 3, 8, 8)}, device, monkeypatch, 1e-4)


@pytest.mark.parametrize("form", list(quantization.QuantFormat), ids=str)
def test_a_statically_quantised_network_is_chunked(device, monkeypatch, tmp_path, form):
    ending = """a = Add(r, c)  j = Concat <axis = 1> (a, r)  g = Sigmoid(j)  m = Mul(g, j)
        p = MaxPool <kernel_shape = [2, 2]> (m)  q = AveragePool <kernel_shape = [2, 2]> (p)
        v = GlobalAveragePool(q)  f = Flatten(v)  d = Gemm(f, u, e)  t = MatMul(d, u)
        y = Softmax(t)"""
    model = convolutional(ending, u=normal(8, 8) / 8, e=normal(8))
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", 1, ["N", 8]))
    del model.opset_import[1:]
    onnx.save(model, tmp_path / "plain.onnx")
    feeds = {"x": normal(7, 3, 8, 8)}

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self, batches=[feeds]):  # noqa: B006
            return batches.pop() if batches else None

    paths = tmp_path / "plain.onnx", tmp_path / "quantised.onnx"
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(*paths, Calibration(), form, activation_type=unsigned)
    assert any("Quantize" in node.op_type for node in onnx.load(paths[1]).graph.node)
    assert is_chunked(paths[1], feeds, device, monkeypatch, 0.01)


def test_memory_follows_the_inputs_other_lengths():
    """One row of this is small when it is fed, and its size is known only from both lengths."""
    source = """g (float[N, L] x) => (y) {
        c = Unsqueeze(x, two)  r = Unsqueeze(x, one)  p = MatMul(c, r)  y = ReduceMax(p, two) }"""
    loaded, feeds = session(graph(source, constants=CONSTANTS), "cpu"), {"x": normal(400, 512)}
    loaded.run(None, {"x": feeds["x"][:2]})
    tracemalloc.start()
    loaded.run(None, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 << 20  # of the 400 MB that all the products take
