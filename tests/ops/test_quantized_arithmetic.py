import platform

import numpy as np
import pytest

from models import assert_same, f32, one_node, run_onnxruntime, run_op, session, u8

CONTRIB = {"domain": "com.microsoft", "opset": 17}
SHAPES = [
    ((64, 64), (64, 64)),
    ((64, 1), (1, 64)),
    ((64,), (64, 1)),
    ((1, 64, 1), (64, 1, 1)),
    ((64, 1, 1), (64, 1)),
    ((), (999,)),
    ((999,), (1,)),
    ((1,), (1, 1)),
]


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="ARM rounds otherwise")
@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
def test_ties_fall_as_in_onnxruntime(device, op_type, dtype, shapes):
    rng, loaded = np.random.default_rng(0), None

    def codes(shape):
        return np.array(rng.integers(0, 256, shape)).astype(dtype)

    for _ in range(12):  # scales in simple ratios put many results at or beside a tie
        a_scale, b_scale, scale = map(f32, rng.integers(1, 8, 3) * [0.013, 0.013, 0.026])
        scale = f32(scale * 0.013 * 16) if op_type == "QLinearMul" else scale
        a, b = (codes(shapes[0]), a_scale, codes(())), (codes(shapes[1]), b_scale, codes(()))
        model, feeds = one_node(op_type, [*a, *b, scale, codes(())], **CONTRIB)
        loaded = loaded or session(model, device)
        assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds))


@pytest.mark.parametrize(
    ("op_type", "zero", "want"),
    [
        ("QLinearAdd", [], [1, 2, 2]),
        ("QLinearAdd", [u8(1)], [2, 2, 3]),
        ("QLinearMul", [], [0, 1, 2]),
        ("QLinearMul", [u8(1)], [2, 2, 2]),
    ],
)
def test_a_tie_goes_to_the_even_code(device, op_type, zero, want):
    inputs = u8([1, 2, 3]), f32(1), None, u8([1]), f32(1), None, f32(2), *zero
    assert_same(run_op(device, op_type, *inputs, **CONTRIB), u8(want))
