"""Reductions, running totals, TopK and Unique."""

import numpy as np
import pytest

import gpurt

from models import (
    INF,
    NAN,
    assert_same,
    bools,
    f16,
    f32,
    graph,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
    u64,
)

CUBE = np.arange(1, 25, dtype=np.float32).reshape(2, 3, 4) / 8
REDUCTIONS = ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
# Between them they use one thread, one block and several blocks for a result, along and across.
LAYOUTS = [(300, 3, 1), (5, 1000, 1), (3, 70, 5), (2, 41, 300), (1, 70_001, 1), (1, 20_000, 3)]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_axes_as_an_attribute(device, name):
    model, feeds = one_node(f"Reduce{name}", [CUBE], opset=11, axes=[-1, 0], keepdims=0)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), 1e-5)


@pytest.mark.parametrize("shape", LAYOUTS)
def test_every_way_to_share_out_the_work(device, shape):
    model = graph("""g (float[A, B, C] x) => (sum, mean, least, first, last) <int64[1] one = {1}> {
        sum = ReduceSum <keepdims = 0> (x, one)
        mean = ReduceMean <keepdims = 0> (x, one)
        least = ReduceMin <keepdims = 0> (x, one)
        first = ArgMax <axis = 1, keepdims = 0> (x)
        last = ArgMin <axis = 1, keepdims = 0, select_last_index = 1> (x)
    }""")
    x = np.random.default_rng(0).integers(-shape[1], shape[1], shape).astype(np.float32) // 2
    x = np.sign(x) * (np.abs(x) % 1000)
    total, last = x.sum(1, np.float64).astype(np.float32), shape[1] - 1 - x[:, ::-1].argmin(1)
    want = [total, total / shape[1], x.min(1), x.argmax(1), last]
    assert_same(session(model, device).run(None, {"x": x}), want, 1e-7)


def test_a_long_sum_across_rows_stays_accurate(device):
    x = np.full((200_000, 2), 0.1, np.float32)
    assert_same(run_op(device, "ReduceSum", x, i64([0])), f32([[20_000, 20_000]]), 2e-6)


@pytest.mark.parametrize(
    ("name", "x", "want"),
    [
        ("Sum", i64([2**62, 1, 2**53]), i64(2**62 + 2**53 + 1)),
        ("Sum", i32([2**30, 1]), i32(2**30 + 1)),
        ("Sum", f16([2048, 1, 1]), f16(2050)),
        ("Sum", f32([1e-45, 1e-45]), f32(3e-45)),
        ("Prod", i64([2**31 + 1, 2**31 - 1]), i64(2**62 - 1)),
        ("Mean", i32([-7, 2]), i32(-2)),
        ("Mean", i64([2**63 - 1, 2**63 - 3]), i64(2**63 - 2)),
        ("L2", i32([3, 5, 70_000]), i32(70_000)),
        ("Max", u64([2**63, 5]), u64(2**63)),
        ("Max", f32([0, 1e-45]), f32(1e-45)),
        ("Max", f32([1, NAN, 2]), f32(NAN)),
        ("Min", f32([1, NAN, 0]), f32(NAN)),
        ("Min", bools([1, 0]), bools(0)),
        ("LogSumExp", f32([1000, -INF]), f32(1000)),
        ("LogSumExp", f32([-INF, -INF]), f32(-INF)),
        ("LogSumExp", f32([INF, 1]), f32(INF)),
        ("SumSquare", f32(3), f32(9)),
        ("Sum", f32([]), f32(0)),
        ("Prod", f32([]), f32(1)),
        ("Max", f32([]), f32(-INF)),
        ("Min", i64([]), i64(2**63 - 1)),
        ("Max", bools([]), bools(0)),
        ("LogSumExp", f32([]), f32(-INF)),
    ],
)
def test_exact_results(device, name, x, want):
    assert_same(run_op(device, f"Reduce{name}", x, keepdims=0), want)


def test_no_axes_leaves_the_rest_of_a_composite(device):
    x = f32([-3, 2])
    assert_same(run_op(device, "ReduceL1", x, i64([]), noop_with_empty_axes=1), f32([3, 2]))


@pytest.mark.parametrize("copies", [1, 100])
@pytest.mark.parametrize(
    ("rows", "first_max", "last_max", "first_min"),
    [
        ([[4, 4, 1], [-INF] * 3, [-1, -0.0, 0]], [0, 0, 1], [1, 2, 2], [2, 0, 0]),
        ([[NAN] * 3, [NAN, 1, 2], [1, NAN, INF]], [0, 0, 1], [2, 0, 1], [0, 0, 1]),
        ([[0, 1e-45, -1e-45]], [1], [1], [2]),
    ],
)
def test_ties_and_nan_in_positions(device, copies, rows, first_max, last_max, first_min):
    model = graph("""g (float[N, 3] x) => (first_max, last_max, first_min) {
        first_max = ArgMax <axis = 1, keepdims = 0> (x)
        last_max = ArgMax <axis = -1, keepdims = 0, select_last_index = 1> (x)
        first_min = ArgMin <axis = 1, keepdims = 0> (x)
    }""")
    want = [i64(positions * copies) for positions in (first_max, last_max, first_min)]
    assert_same(session(model, device).run(None, {"x": f32(rows * copies)}), want)


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Hardmax", [CUBE % 1], {"opset": 11}),
        ("Hardmax", [CUBE % 1], {"axis": 1}),
        ("CumSum", [i32([[1, 2, 3], [4, 5, 6]]), i64(-1)], {"exclusive": 1, "reverse": 1}),
        ("CumSum", [CUBE[:0], i32([1])], {}),
        ("TopK", [CUBE % 1], {"opset": 9, "k": 2, "axis": 1, "outputs": 2}),
        ("TopK", [CUBE, i64([0])], {"outputs": 2}),
        ("TopK", [i64([[5, -(2**63), 9, 5, 9, 5]]), i64([4])], {"outputs": 2}),
        ("Unique", [text(["b", "a", "b", ""])], {"outputs": 4}),
        ("Unique", [i64([[2, 1, 2, 0], [5, 5, 5, 9]])], {"axis": 1, "sorted": 0, "outputs": 4}),
    ],
)
def test_agrees_with_onnxruntime(device, op_type, inputs, options):
    model, feeds = one_node(op_type, inputs, **options)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("ReduceSum", [CUBE, i64([3])], {}, "out of range"),
        ("ArgMax", [CUBE[:0]], {}, "empty"),
        ("TopK", [CUBE, i64([5])], {"outputs": 2}, "k is 5"),
        ("CumSum", [CUBE, i64([0, 1])], {}, "one element"),
    ],
)
def test_refusals_name_the_node(device, op_type, inputs, options, message):
    with pytest.raises(gpurt.Error, match=f"{op_type}.*{message}"):
        run_op(device, op_type, *inputs, **options)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(
    ("length", "k"), [(1, 1), (33, 32), (33, 33), (700, 5), (700, 90), (700, 700)]
)
def test_top_k_is_a_stable_sort_with_nan_largest(device, length, k, largest):
    levels = f32([-INF, -2, -1e-45, 0, 1e-45, 3, INF, NAN])
    ranks = np.random.default_rng(k).integers(0, len(levels), (3, length))
    order = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    got = run_op(device, "TopK", levels[ranks], i64([k]), largest=largest, outputs=2)
    assert_same(got, [levels[np.take_along_axis(ranks, order, 1)], order])


@pytest.mark.slow
def test_top_k_of_many_long_rows(device):
    x = np.random.default_rng(0).integers(0, 99, (8200, 290), np.uint8)
    _, indices = run_op(device, "TopK", x, i64([3]), largest=0, outputs=2)
    assert_same(indices, x.argsort(kind="stable")[:, :3])


def test_unique_joins_nans_and_zeros_but_not_subnormals(device):
    got = run_op(device, "Unique", f32([NAN, 0, 1e-45, -NAN, -0.0, -1]), outputs=4)
    want = [f32([-1, 0, 1e-45, NAN]), i64([5, 1, 2, 0]), i64([3, 1, 2, 3, 1, 0]), i64([1, 2, 1, 2])]
    assert_same(got, want)


def test_log_cum_sum_exp_at_the_infinities(device):
    got = run_op(device, "LogCumSumExp", f32([-INF, -INF, 1000, 1000, INF, INF, NAN, 1]), opset=29)
    assert_same(got, f32([-INF, -INF, 1000, 1000 + np.log(2), INF, INF, NAN, NAN]), 1e-6)


@pytest.mark.parametrize(
    "nodes",
    [
        "y, i = TopK(x, two)",
        "y = Unique(x)",
        "y = NonZero(x)",
        "keep = Cast <to = 9> (x) y = Compress(x, keep)",
        "y = CumSum(x, zero)",
        'i = Cast <to = 7> (x) y = ScatterElements <reduction = "add"> (x, i, x)',
        'y = Pad <mode = "reflect"> (x, pads)',
    ],
)
def test_runs_that_recur_follow_their_data(device, nodes):
    constants = {"two": i64([2]), "zero": i64(0), "pads": i64([2, 1])}
    model = graph(f"g (float[N] x) => (y) {{ {nodes} }}", constants=constants)
    loaded, rng = session(model, device), np.random.default_rng(0)
    for _ in range(5):
        feeds = {"x": rng.integers(0, 5, 6).astype(np.float32)}
        assert_same(loaded.run(None, feeds), session(model, "cpu").run(None, feeds))
