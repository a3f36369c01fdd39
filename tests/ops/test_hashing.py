"""MurmurHash3."""

import pytest

import gpurt

from models import assert_same, f32, f64, i8, i32, i64, one_node, run_onnxruntime, run_op, text

KEYS = [
    text([["", "a", "ab"], ["abc", "abcd", "héllo, wörld"]]),
    i32([[0, -1], [3, 2**31 - 1]]).T,
    i64(-(2**40)),
    f32([0.5, -0.0]),
    f64([]),
]


@pytest.mark.parametrize("keys", KEYS)
@pytest.mark.parametrize("options", [{}, {"seed": -42, "positive": 0}])
def test_hashes_match_onnxruntime(device, keys, options):
    options = options | {"domain": "com.microsoft"}
    (want,) = run_onnxruntime(*one_node("MurmurHash3", [keys], **options))
    assert_same(run_op(device, "MurmurHash3", keys, **options), want)


def test_other_keys_are_refused():
    with pytest.raises(gpurt.ModelError, match="32-bit or 64-bit"):
        run_op("cpu", "MurmurHash3", i8([1]), domain="com.microsoft")
