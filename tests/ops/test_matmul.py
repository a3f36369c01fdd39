import ctypes
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import gpurt

from models import assert_same, f16, f32, graph, i8, i64, one_node, run_op, session

SHAPES = [
    ((3, 4), (4, 5)),
    ((4,), (4,)),
    ((4,), (2, 4, 5)),
    ((2, 3, 4), (4,)),
    ((2, 3, 4), (1, 1, 4, 5)),
    ((3, 4), (2, 4, 5)),
    ((2, 1, 3, 4), (3, 4, 5)),
    ((3, 1), (1, 1)),
    ((3, 0), (0, 5)),
    ((0, 3, 4), (0, 4, 5)),
    ((70, 33), (33, 67)),
]


def whole_numbers(shape, dtype, seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.int32])
def test_matmul_follows_numpys_shapes(device, dtype):
    for left, right in SHAPES:
        a, b = whole_numbers(left, dtype), whole_numbers(right, dtype, 1)
        assert_same(run_op(device, "MatMul", a, b), np.asarray(a @ b), atol=1e-9)


@pytest.mark.parametrize("bits", [8, 20, 62])
def test_integer_products_are_exact_and_wrap(device, bits):
    a, b = np.random.default_rng(0).integers(-(2**bits), 2**bits, (2, 3, 700))
    assert_same(run_op(device, "MatMul", a, b.T), a @ b.T)


@pytest.mark.parametrize("flags", [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_transposes(device, flags):
    a, b, c = (whole_numbers(shape, np.float32) for shape in ((3, 4), (4, 5), (3, 1)))
    stored = [x.T.copy() if flag else x for x, flag in zip((a, b), flags, strict=True)]
    got = run_op(device, "Gemm", *stored, c, transA=flags[0], transB=flags[1], alpha=2.0, beta=0.5)
    assert_same(got, 2 * a @ b + 0.5 * c, atol=1e-9)


def test_mismatched_matrices_are_refused(device):
    with pytest.raises(gpurt.InputError, match="do not multiply"):
        run_op(device, "MatMul", np.ones((2, 3), "f"), np.ones((4, 2), "f"))


@pytest.mark.parametrize(
    "shapes",
    [
        ((300, 200), (200, 150)),
        ((9, 900), (900, 1001)),
        ((6, 90, 90), (90, 90)),
        ((2, 1, 99, 99), (6, 99, 99)),
    ],
)
def test_large_products_are_cut_over_threads_and_leave_blas_as_it_was(shapes):
    a, b = (whole_numbers(shape, np.float32) for shape in shapes)
    model, feeds = one_node("MatMul", [a, b])
    loaded = session(model, "cpu", threads=3)
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(4) as pool:
        before = threadpool_info()
        results = list(pool.map(lambda _: loaded.run(None, feeds)[0], range(8)))
        assert threadpool_info() == before
    assert_same(results, [a @ b] * 8, atol=1e-9)


def test_views_multiply_like_copies(device):
    model = graph("""g (float[2, 4, 6] x) => (float[] y, float[] z) {
        starts = Constant<value_ints = [-1, 0]>()
        ends = Constant<value_ints = [-9, 6]>()
        axes = Constant<value_ints = [1, 2]>()
        steps = Constant<value_ints = [-1, 2]>()
        gapped = Slice(x, starts, ends, axes, steps)
        turned = Transpose<perm = [0, 2, 1]>(x)
        inside_out = Transpose<perm = [2, 0, 1]>(x)
        y = MatMul(turned, gapped)
        behind = Transpose<perm = [2, 1, 0]>(x)
        z = MatMul(inside_out, behind)
    }""")
    x = whole_numbers((2, 4, 6), np.float32)
    want = [x.transpose(0, 2, 1) @ x[:, ::-1, ::2], x.transpose(2, 0, 1) @ x.T]
    assert_same(session(model, device).run(None, {"x": x}), want, atol=1e-9)


def test_float16_accumulates_in_float32(device):
    ones = np.ones((1, 4096), np.float16)
    assert_same(run_op(device, "MatMul", ones, ones.T), f16([[4096]]))


@pytest.mark.cuda
def test_tf32_is_used_only_on_request():
    model, feeds = one_node(
        "MatMul", [np.full((256, 256), 1 + 2**-12, "f"), np.eye(256, dtype="f")]
    )
    assert_same(session(model, "cuda").run(None, feeds)[0], feeds["x0"])
    fast = gpurt.InferenceSession(model, gpurt.SessionOptions(allow_tf32=True), device="cuda")
    assert_same(fast.run(None, feeds)[0], feeds["x0"], rtol=1e-3)


def test_integer_gemm_stays_exact(device):
    a, b, c = i64([[2**40 + 1]]), i64([[2**20 + 1]]), i64([7])
    assert_same(run_op(device, "Gemm", a, b, c, alpha=2.0, beta=-1.0), 2 * a @ b - c)


def test_zero_points_by_row_and_by_column(device):
    random = np.random.default_rng(0)
    a, a_zero = (random.integers(0, 256, shape, np.uint8) for shape in ((5, 700), 5))
    b, b_zero = (random.integers(-128, 128, shape, np.int8) for shape in ((700, 5), 5))
    want = (a.astype("i") - a_zero[:, None]) @ (b.astype("i") - b_zero)
    assert_same(run_op(device, "MatMulInteger", a, b, a_zero, b_zero), want)
    scales = f32(2.0 ** -np.arange(4, 9))
    got = run_op(device, "QLinearMatMul", a, scales, a_zero, b, scales, b_zero, f32(1), i8(3))
    assert_same(got, i8(np.clip(np.rint(want * np.outer(scales, scales)) + 3, -128, 127)))
    with pytest.raises(gpurt.InputError, match="shape"):
        run_op(device, "MatMulInteger", a, b, a_zero[:2])


@pytest.mark.cuda
def test_zero_points_leave_a_product_of_stacks_to_the_tensor_cores(measure):
    a, b = np.random.default_rng(0).integers(0, 256, (2, 3, 40, 40), np.uint8)
    with measure() as used:
        got = run_op("cuda", "MatMulInteger", a, b[0], np.array(200, "B"), np.array(7, "B"))
    assert_same(got, (a.astype("i") - 200) @ (b[0].astype("i") - 7))
    assert any("TensorCores" in name for name in used.kernels)


def test_grouped_matmul_with_uneven_groups(device):
    x, weights, bias = (
        whole_numbers(shape, np.float32) for shape in ((90, 20), (5, 20, 70), (5, 70))
    )
    picks = np.random.default_rng(0).choice(5, (90, 2), p=[0.85, 0, 0.05, 0.05, 0.05])
    want = np.einsum("mk,mskn->msn", x, weights[picks]) + bias[picks]
    assert_same(run_op(device, "GroupedMatMul", x, weights, picks, bias, opset=29), want, atol=1e-9)
    for bad in (picks - 1, picks + 1):
        with pytest.raises(gpurt.InputError, match="group index is out of range"):
            run_op(device, "GroupedMatMul", x, weights, bad, opset=29)


@pytest.mark.parametrize("size", [0, 1, 3, 20])
def test_determinants(device, size):
    x = np.random.default_rng(0).standard_normal((5, size, size))
    x[0], x[1] = np.eye(size)[::-1], 0
    assert_same(run_op(device, "Det", x), np.linalg.det(x), rtol=1e-10)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("Ba,aA", [(2, 3), (3, 4)]),
        ("...ij, ...jk -> k...i", [(2, 1, 3, 4), (5, 4, 2)]),
        ("iji,jk->ki", [(3, 2, 3), (2, 4)]),
        ("ab,cd->da", [(2, 3), (4, 5)]),
        ("ij,ij->", [(2, 3), (1, 3)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)]),
        ("acbe,aecd->abcd", [(2, 3, 4, 5), (2, 5, 3, 6)]),
        ("ij,jk->ik", [(2, 1), (3, 4)]),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.int32, marks=pytest.mark.slow)])
def test_einsum(device, equation, shapes, dtype):
    arrays = [whole_numbers(shape, dtype) for shape in shapes]
    want = np.asarray(np.einsum(equation, *arrays))
    assert_same(run_op(device, "Einsum", *arrays, equation=equation), want, atol=1e-9)


def test_einsum_names_the_label_whose_lengths_differ(device):
    with pytest.raises(gpurt.InputError, match="'j' has lengths 3 and 2"):
        run_op(device, "Einsum", np.ones((2, 3), "f"), np.ones(2, "f"), equation="ij,j")


def test_quantized_matmul_of_float8_saturates(device):
    a, b, zero = (np.array(x, ml_dtypes.float8_e4m3fn) for x in ([[1.5], [-96]], [[2, 16]], 0))
    got = run_op(device, "QLinearMatMul", a, f32(2), zero, b, f32(1), zero, f32(4), zero)
    assert_same(got, np.array([[1.5, 12], [-96, -448]], zero.dtype))


@pytest.mark.cuda
def test_a_missing_cublas_says_what_to_install(monkeypatch):
    from gpurt.devices.cuda.support import cublas

    def missing(file):
        raise OSError(f"{file} was not found")

    model, feeds = one_node("MatMul", [np.ones((2, 2), "f")] * 2)
    loaded = session(model, "cuda")
    cublas._library.cache_clear()
    monkeypatch.setattr(cublas, "ctypes", SimpleNamespace(CDLL=missing, byref=ctypes.byref))
    with pytest.raises(gpurt.DeviceError, match="need cuBLAS.*pip install"):
        loaded.run(None, feeds)
