"""Gathering, scattering and selecting by a mask."""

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
    f64,
    graph,
    i8,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
    u64,
)

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)
CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
COMBINE = {
    "none": lambda old, new: new,
    "add": np.add,
    "mul": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
}


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        ("Gather", [GRID, i64([[-4, 3, -1]])], {"axis": -1}),
        ("Gather", [CUBE, i32([[2], [-3]])], {"axis": 1}),
        ("Gather", [GRID[0], i64(-1)], {}),
        ("Gather", [GRID, i64([])], {}),
        ("Gather", [GRID[:0], i64([1])], {"axis": 1}),
        ("Gather", [text(["a", "b"]), i64(1)], {}),
        ("GatherElements", [CUBE, i64([[[2, -1], [0, 1], [1, 1], [0, -3]]])], {"axis": 1}),
        ("GatherElements", [CUBE, i64([[[2], [0]]])], {"axis": 1}),
        ("GatherND", [CUBE, i64([[[-1, 0]], [[1, -1]]])], {"batch_dims": 1}),
        ("GatherND", [CUBE, i64([1, 2, -1])], {}),
        ("GatherND", [CUBE, i64([[2], [-3]])], {"batch_dims": 1}),
        ("Scatter", [GRID, i64([[3], [-4]]), f32([[50], [60]])], {"opset": 10, "axis": 1}),
        ("ScatterElements", [text(["a", "b"]), i32([1]), text(["c"])], {}),
        ("ScatterND", [CUBE, i64([[-1, 1]]), -GRID[:1]], {}),
        ("ScatterND", [CUBE, i64([1, 1, 1]), f32(-5)], {}),
        ("ScatterND", [GRID, i64([]).reshape(0, 1), GRID[:0]], {}),
        ("ReverseSequence", [CUBE, i64([2, 1, 2])], {}),
        ("Compress", [GRID, bools([0, 1, 1])], {"axis": -1}),
        ("Compress", [GRID, bools([0, 0])], {}),
        ("NonZero", [f32([[0, -0.0, 1e-45], [NAN, 0, -2]])], {}),
        ("NonZero", [GRID[:0]], {}),
    ],
)
def test_agrees_with_onnxruntime(device, op_type, inputs, options):
    model, feeds = one_node(op_type, inputs, **options)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize("bad", [3, -4, 2**62, -(2**63)])
@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("Gather", lambda i: [GRID, i64([0, i])]),
        ("Gather", lambda i: [GRID, i64(i)]),
        ("Gather", lambda i: [GRID[:, :0], i64([i])]),
        ("GatherElements", lambda i: [GRID, i64([[0, i]])]),
        ("GatherND", lambda i: [GRID.T, i64([[0, i]])]),
        ("ScatterElements", lambda i: [GRID, i64([[0, i]]), f32([[1, 2]])]),
        ("ScatterND", lambda i: [GRID, i64([[i]]), GRID[:1]]),
    ],
)
def test_a_bad_index_fails_only_its_own_run(device, op_type, inputs, bad):
    model, feeds = one_node(op_type, inputs(bad))
    loaded = session(model, device)
    with pytest.raises(gpurt.InputError, match=f"{op_type}.*out of range for an axis of length 3"):
        loaded.run(None, feeds)
    _, feeds = one_node(op_type, inputs(-3))
    assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "inputs", "options", "message"),
    [
        ("Gather", [GRID[:0], i64([0])], {}, "length 0"),
        ("GatherElements", [GRID, np.zeros((1, 5), np.int64)], {}, "do not fit"),
        ("GatherND", [GRID, i64([[0, 0, 0]])], {}, "do not fit"),
        ("ScatterElements", [GRID, i64([[0]]), f32([[1, 2]])], {}, "updates have shape"),
        ("ScatterND", [GRID, i64([[0]]), f32([[1]])], {}, "updates have shape"),
        ("ScatterND", [GRID, i64([[0]]), GRID[:1]], {"reduction": "xor"}, "reduction"),
        ("ReverseSequence", [GRID, i64([1, 4, 1, 1])], {}, "from 0 to 3"),
        ("TensorScatter", [CUBE, CUBE[:, :2], i64([0, 2])], {"opset": 24}, "from 0 to 1"),
    ],
)
def test_refusals_name_the_node(device, op_type, inputs, options, message):
    with pytest.raises(gpurt.Error, match=f"{op_type}.*{message}"):
        run_op(device, op_type, *inputs, **options)


@pytest.mark.parametrize("op_type", ["Gather", "GatherND"])
def test_a_result_too_large_to_count_is_refused(device, op_type):
    model = graph(f"""g (float[1, 1] x, int64[1, 1] i, int64[1] n, int64[2] m) => (y) {{
        wide = Expand(x, n)
        many = Expand(i, m)
        y = {op_type}(wide, many)
    }}""")
    feeds = {"x": f32([[1]]), "i": i64([[0]]), "n": i64([2**32]), "m": i64([2**32, 1])}
    with pytest.raises(gpurt.InputError, match="would have shape"):
        session(model, device).run(None, feeds)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_gather_from_a_view(device, axis):
    model = graph(
        """g (float[A, B, C] x, int64[I, J] i) => (y) {
            turned = Transpose(x)
            picks = Transpose(i)
            y = Gather(turned, picks)
        }""",
        Gather={"axis": axis},
    )
    x, indices = CUBE * np.float32(1e-45), i64([[1, -2, 0], [-1, 0, 0]])
    got = session(model, device).run(None, {"x": x, "i": indices})
    assert_same(got, [x.T.take(indices.T, axis)])


@pytest.mark.cuda
def test_gather_is_one_kernel_and_adds_no_wait(measure):
    model, feeds = one_node("Gather", [GRID, i64([2, -1])])
    loaded = session(model, "cuda")
    with measure() as used:
        loaded.run(None, feeds)
    assert (len(used.kernels), used.syncs) == (1, 1)


@pytest.mark.parametrize(
    ("reduction", "dtype"),
    [
        *((reduction, np.float32) for reduction in COMBINE),
        *(
            pytest.param(reduction, dtype, marks=pytest.mark.slow)
            for reduction in COMBINE
            for dtype in (np.bool_, np.int8, np.uint64, np.float64)
        ),
        pytest.param("add", np.complex64, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("width", [1, 3])
def test_repeated_indices_apply_in_order(device, reduction, dtype, width):
    rng = np.random.default_rng(0)
    data, updates = ((rng.random((n, width)) * 3).astype(dtype) for n in (40, 300))
    indices, want = rng.integers(-40, 20, (300, 1)), data.copy()
    for (i,), update in zip(indices, updates, strict=True):
        want[i] = COMBINE[reduction](want[i], update)
    assert_same(run_op(device, "ScatterND", data, indices, updates, reduction=reduction), want)


@pytest.mark.parametrize(
    ("reduction", "data", "updates", "want"),
    [
        ("max", f32([1, 1e-45]), f32([NAN, 5]), f32([NAN, 1e-45])),
        ("min", f32([0, 0]), f32([-1e-45, 1e-45]), f32([-1e-45, 0])),
        ("add", f16([2048, 0]), f16([1, 1]), f16([2050, 0])),
        ("mean", i8([-128, 7]), i8([-128, -127]), i8([-128, 7])),
        ("mean", u64([2**64 - 1, 7]), u64([2**64 - 2] * 2), u64([2**64 - 2, 7])),
        ("mean", f32([3e38, 1e-45]), f32([3e38, 3e38]), f32([3e38, 1e-45])),
        ("mean", f64([1e308, 1]), f64([1e308, -INF]), f64([-INF, 1])),
    ],
)
@pytest.mark.slow
def test_scatter_at_the_ends_of_a_type(device, reduction, data, updates, want):
    inputs = data, i64([0, 0]), updates
    assert_same(run_op(device, "ScatterElements", *inputs, opset=29, reduction=reduction), want)


def test_non_zero_of_a_scalar_has_no_coordinates(device):
    assert run_op(device, "NonZero", i64(3)).shape == (0, 1)
    assert run_op(device, "NonZero", i64(0)).shape == (0, 0)
