import numpy as np
import pytest

import gpurt

from models import assert_same, run_op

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
