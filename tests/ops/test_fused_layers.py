import itertools

import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import assert_same, f16, graph, one_node, run_onnxruntime, run_op, session

CONTRIB = {"domain": "com.microsoft", "opset": 17}
AFTER_GEMM = """Celu Elu HardSigmoid LeakyRelu ParametricSoftplus Relu ScaledTanh Selu Sigmoid
    Softplus Softsign Tanh ThresholdedRelu"""


def noise(*shape):
    return normal(np.random.default_rng(shape), *shape)


def stored(x, transposed, rows_first):
    x = x.swapaxes(-1, -2) if transposed else x
    return (np.moveaxis(x, -2, 0) if rows_first else x).copy()


@pytest.mark.parametrize("flags", list(itertools.product((0, 1), repeat=4)), ids=str)
def test_fused_matmul_transposes(device, flags):
    a, b = stored(noise(2, 3, 4, 5), *flags[:2]), stored(noise(2, 3, 5, 6), *flags[2:])
    given = dict(zip(["transA", "transBatchA", "transB", "transBatchB"], flags, strict=True))
    assert_like_onnxruntime(device, "FusedMatMul", a, b, alpha=0.3, **given, **CONTRIB)

    model, feeds = one_node("FusedMatMul", [a, b], **given, **CONTRIB)
    for value in model.graph.input:
        value.type.tensor_type.ClearField("shape")
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), 1e-5, 1e-5)


@pytest.mark.parametrize("op_type", ["FusedMatMul", "TransposeMatMul"])
@pytest.mark.parametrize(("a", "b"), [((4,), (2, 3, 4)), ((2, 1, 4, 3), (5, 4))])
def test_fused_matmul_broadcasts_and_leaves_vectors_alone(device, op_type, a, b):
    options = {"transA": 1, "transB": 1, "constant": [1], **CONTRIB}
    assert_like_onnxruntime(device, op_type, noise(*a), noise(*b), **options)


def test_fused_matmul_transposes_a_matrix_before_a_vector_too(device):
    """onnxruntime reshapes it instead."""
    a, b = noise(4, 3), noise(4)
    assert_same(run_op(device, "FusedMatMul", a, b, transA=1, **CONTRIB), a.T @ b, 1e-5, 1e-5)


def test_fused_matmul_in_float16_does_not_overflow_before_it_scales(device):
    a = f16(np.full((2, 8), 128))
    got = run_op(device, "FusedMatMul", a, a, transB=1, alpha=0.125, **CONTRIB)
    assert_same(got, f16(np.full((2, 2), 16384)))


@pytest.mark.parametrize("activation", AFTER_GEMM.split())
def test_fused_gemm_activations(device, activation):
    given = {"activation_alpha": 0.3, "activation_beta": 0.6, "activation_gamma": 1.7}
    options = {"activation": activation, "transB": 1, "constant": [1, 2], **given, **CONTRIB}
    assert_like_onnxruntime(device, "FusedGemm", noise(5, 4), noise(3, 4), noise(3), **options)


@pytest.mark.parametrize("addend", [[], [noise(5, 1)], [noise(5, 3)]], ids=len)
def test_fused_gemm_scales_and_transposes(device, addend):
    options = {"activation": "Relu", "alpha": 0.5, "beta": -2.0, "transA": 1, **CONTRIB}
    assert_like_onnxruntime(device, "FusedGemm", noise(4, 5), noise(4, 3), *addend, **options)


@pytest.mark.parametrize("rest", [[], [noise(3), noise(2, 3, 4, 3)], [None, noise(2, 3, 4, 3)]])
@pytest.mark.parametrize(
    "given",
    [
        {},
        *({"activation": name} for name in ("HardSwish", "Relu", "Sigmoid", "Tanh")),
        {"activation": "LeakyRelu", "activation_params": [0.2]},
        {"activation": "Clip", "activation_params": [-0.5, 2.0]},
        {"activation": "HardSigmoid", "activation_params": [0.3, 0.4]},
    ],
    ids=lambda given: given.get("activation"),
)
def test_fused_conv_activations_and_residual(device, given, rest):
    inputs = noise(2, 2, 6, 5), noise(3, 2, 3, 3), *rest
    assert_like_onnxruntime(device, "FusedConv", *inputs, constant=[1, 2], **given, **CONTRIB)


@pytest.mark.parametrize(
    "window",
    [{"auto_pad": "SAME_LOWER", "strides": [2]}, {"pads": [2, 0], "dilations": [2]}],
    ids=str,
)
def test_fused_conv_windows(device, window):
    options = {"activation": "Relu", "group": 2, "kernel_shape": [3], **window, **CONTRIB}
    assert_like_onnxruntime(device, "FusedConv", noise(2, 4, 8), noise(6, 2, 3), **options)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ('FusedGemm <activation = "Odd"> (m, m)', gpurt.UnsupportedError, "activation 'Odd'"),
        ('FusedGemm <activation = "Elu"> (m, m)', gpurt.ModelError, "activation_alpha"),
        ("FusedGemm (x, m)", gpurt.ModelError, "A has rank 3"),
        ('FusedConv <activation = "Clip"> (x, x)', gpurt.ModelError, "0 activation_params"),
        ("FusedConv <channels_last = 1> (x, x)", gpurt.UnsupportedError, "channels_last"),
        ("FusedMatMul <transBatchB = 1> (x, m)", gpurt.ModelError, "has rank 2"),
        ("FusedMatMul (x)", gpurt.ModelError, "B is required"),
    ],
)
def test_refusals(call, error, words):
    model = graph(f"g (float[2, 2, 2] x, float[2, 2] m) => (y) {{ y = com.microsoft.{call} }}")
    with pytest.raises(error, match=words):
        session(model, "cpu")
