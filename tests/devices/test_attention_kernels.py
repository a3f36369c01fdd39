"""Each of the GPU's attention kernels, against the rules written out in float64."""

import itertools
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from gpurt.devices.attention import Blank, ScoreMod
from gpurt.ops.binding import HOST

pytestmark = pytest.mark.cuda

# The dtype, whether TF32 is allowed, and the error that its roundings explain.
PRECISIONS = {
    "float32": (np.float32, False, 5e-6),
    "tf32": (np.float32, True, 3e-3),
    "float16": (np.float16, False, 2e-3),
    "bfloat16": (ml_dtypes.bfloat16, False, 2e-2),
}


def normal(dtype, *shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def operands(dtype, batch, heads, key_heads, queries, keys, width, value_width):
    q = normal(dtype, batch, queries, heads, width).swapaxes(1, 2)
    k = normal(dtype, batch, key_heads, keys, width)
    return q, k, np.roll(normal(dtype, batch, key_heads, keys, value_width), 1)


def expected(q, k, v, rules):
    q, k, v = (np.repeat(x.astype("d"), q.shape[1] // x.shape[1], 1) for x in (q, k, v))
    scores = rules.masked(HOST, rules.capped(HOST, q @ k.swapaxes(2, 3)))
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(3, keepdims=True))
        y = weights / weights.sum(3, keepdims=True) @ v
    if rules.blank:
        y[scores.max(3) == -np.inf if rules.blank == Blank.MASKED else np.isnan(y[..., 0])] = 0
    return y


def attended(q, k, v, rules, allow_tf32=False):
    import cupy

    from gpurt.devices.cuda.support.gpu import Gpu
    from gpurt.devices.cuda.support.namespace import CudaNamespace

    def uploaded(x):
        """With its axes in the same order in memory."""
        order = np.argsort(x.strides, kind="stable")[::-1]
        return cupy.asarray(x.transpose(order).copy()).transpose(*np.argsort(order).tolist())

    xp = CudaNamespace(allow_tf32=allow_tf32)
    with Gpu(0).stream_context():
        arrays = {name: uploaded(x) for name, x in vars(rules).items() if np.ndim(x)}
        y = xp.kernels.attention.attend(xp, *map(uploaded, (q, k, v)), replace(rules, **arrays))
        assert y.dtype == q.dtype
        assert y.swapaxes(1, 2).flags.c_contiguous  # so that joining the heads is free
        return y.get().astype("d")


ONE_QUERY, MANY_QUERIES = (2, 2, 2, 1, 300, 64, 64), (2, 4, 2, 37, 270, 32, 24)
OTHER_SIZES = [
    ("bfloat16", ONE_QUERY),
    ("bfloat16", MANY_QUERIES),
    ("tf32", MANY_QUERIES),
    ("float32", (2, 3, 1, 1, 700, 128, 128)),
    ("float32", (1, 8, 1, 1, 400, 128, 120)),
    ("float32", (3, 2, 2, 2, 9, 7, 13)),  # rows that are not aligned
    ("float16", (1, 3, 1, 7, 70, 75, 9)),
    ("float16", (1, 1, 1, 20, 50, 256, 256)),
    ("float16", (1, 1, 1, 1, 50, 256, 200)),
]


@pytest.mark.parametrize(
    ("precision", "sizes"),
    [
        *itertools.product(["float32", "float16"], [ONE_QUERY, MANY_QUERIES]),
        *(pytest.param(*case, marks=pytest.mark.slow) for case in OTHER_SIZES),
    ],
    ids=str,
)
def test_every_rule_in_every_precision(precision, sizes):
    dtype, allow_tf32, atol = PRECISIONS[precision]
    batch, heads, _, queries, keys, width, _ = sizes
    if precision == "bfloat16" and on_an_old_card():
        pytest.skip("this card is never given bfloat16")
    q, k, v = operands(dtype, *sizes)
    plain = ScoreMod(width**-0.5, blank=Blank.MASKED)
    bias, choice = normal(dtype, 1, heads, queries, keys), normal("f", batch, 1, 1, keys) > -1
    lengths = np.linspace(keys - 3, 0, batch).astype(np.int64)
    for rules in (
        replace(plain, bias=bias, choice=choice, softcap=2.0),
        replace(plain, bias=bias[..., :1], choice=choice, keep_if=False, fill=-1.0),
        replace(plain, offset=keys - queries, right=0),
        replace(plain, lengths=lengths, offset=-queries, left=140, right=2),
    ):
        got = attended(q, k, v, rules, allow_tf32)
        np.testing.assert_allclose(got, expected(q, k, v, rules), atol=atol, rtol=atol)


def on_an_old_card():
    from gpurt.devices.cuda.support.launch import capability

    return capability() < 80


@pytest.mark.parametrize(("precision", "queries"), [("float32", 3), ("float16", 18)])
@pytest.mark.parametrize("keys", [20, 300])
def test_rows_that_are_masked_or_nan_in_transposed_keys(precision, queries, keys):
    dtype, _, atol = PRECISIONS[precision]
    q, k, v = operands(dtype, 1, 1, 1, queries, keys, 8, 8)
    k, bias = np.asfortranarray(k), np.zeros((1, 1, queries, keys), dtype)
    bias[0, 0, 0], bias[0, 0, 1, -1], bias[0, 0, 2, :-1] = -np.inf, np.nan, -np.inf
    for blank in Blank:
        rules = ScoreMod(0.3, bias=bias, blank=blank)
        np.testing.assert_allclose(attended(q, k, v, rules), expected(q, k, v, rules), atol=atol)


def test_float16_over_few_keys_is_rounded_only_once():
    q, k, v = operands(np.float16, 1, 2, 1, 20, 9, 8, 8)
    want = expected(q, k, v, ScoreMod(0.3))
    np.testing.assert_allclose(attended(q, k, v, ScoreMod(0.3)), want, rtol=2**-11, atol=1e-6)


@pytest.mark.parametrize(("keys", "kernels"), [(100, 1), (2000, 2)])
def test_a_long_cache_is_split_and_gives_the_same_bits_each_time(measure, keys, kernels):
    q, k, v = operands(np.float32, 1, 2, 2, 1, keys, 64, 64)
    with measure() as used:
        first = attended(q, k, v, ScoreMod(0.1))
    assert sum("streaming" in name or "merge" in name for name in used.kernels) == kernels
    np.testing.assert_array_equal(attended(q, k, v, ScoreMod(0.1)), first)
