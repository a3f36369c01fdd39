"""Linear quantisation, packed codes and GGUF blocks."""

import numpy as np
import pytest
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator

import gpurt
from gpurt.ops.gguf import FORMATS

from models import (
    INF,
    NAN,
    assert_same,
    f16,
    f32,
    graph,
    i8,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    u8,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def test_quantize_rounds_to_even_and_saturates(device):
    x = f32([1, 3, -1, 1e9, -INF])
    assert_same(
        run_op(device, "QuantizeLinear", x, f32(2), i8(1), opset=10), i8([1, 3, 1, 127, -128])
    )
    assert_same(run_op(device, "QuantizeLinear", f32([NAN, 300]), f32([1])), u8([0, 255]))


def test_the_division_has_the_precision_of_the_scale(device):
    x = f32([101.49])  # 101.5 in float16
    assert_same(run_op(device, "QuantizeLinear", x, f16(1), opset=23), u8([102]))
    assert_same(
        run_op(device, "QuantizeLinear", x, f16(1), precision=TensorProto.FLOAT, opset=23),
        u8([101]),
    )


@pytest.mark.parametrize(
    ("scales", "attributes"),
    [
        ((6,), {}),
        ((3,), {"axis": -1}),
        ((2, 2, 3), {"block_size": 3}),
        ((2, 2, 3), {"block_size": 4}),
    ],
)
def test_granularities_match_onnxruntime(device, scales, attributes):
    rng = np.random.default_rng(0)
    x, scale = f32(rng.normal(0, 50, (2, 6, 3))), f32(rng.uniform(0.2, 2, scales))
    zero_point = i8(rng.integers(-20, 20, scales))
    for name in ("QuantizeLinear", "DequantizeLinear"):
        model, feeds = one_node(name, [x, scale, zero_point], **attributes)
        (x,) = session(model, device).run(None, feeds)
        assert_same([x], run_onnxruntime(model, feeds))


def test_dequantize_int32(device):
    assert_same(run_op(device, "DequantizeLinear", i32([2**30, -3]), f32(0.5)), f32([2**29, -1.5]))


@pytest.mark.parametrize(
    ("scales", "attributes"), [((4,), {}), ((3,), {"axis": 2}), ((2, 1), {"block_size": 2})]
)
def test_scales_of_the_wrong_shape(device, scales, attributes):
    x, scale = np.ones((2, 3), np.float32), np.ones(scales, np.float32)
    with pytest.raises(gpurt.Error, match="QuantizeLinear"):
        run_op(device, "QuantizeLinear", x, scale, **attributes)


@pytest.mark.parametrize("shape", [(4, 50), (0, 3), ()])
def test_dynamic_quantisation(device, shape):
    x = f32(np.random.default_rng(1).normal(1, 3, shape))
    model, feeds = one_node("DynamicQuantizeLinear", [x], outputs=3)
    want = run_onnxruntime(model, feeds) if x.size else [u8(x), f32(1), u8(0)]
    assert_same(session(model, device).run(None, feeds), want)


@np.errstate(all="ignore")
def over_own_range(x):
    low, high = x.min(initial=0), x.max(initial=0)
    scale = f32(1 if high == low else (high - low) / f32(255))

    def codes(values, zero):
        return u8(np.nan_to_num(np.clip(np.rint(values / scale) + zero, 0, 255)))

    return [codes(x, codes(-low, 0)), scale, codes(-low, 0)]


def test_dynamic_quantisation_of_unusual_ranges(device):
    ties = np.arange(-100, 155.5, 0.5)
    cases = [[0, -0.0], [1, 2, 3], [-3, -1], ties, [1e-41, -3e-42], [1e-45, 0], [3e38, -3e38, 1]]
    cases += [[1, special, -2, 0] for special in (np.nan, -np.nan, np.inf, -np.inf)]
    loaded = session(one_node("DynamicQuantizeLinear", [f32([0])], outputs=3)[0], device)
    for x in map(f32, cases):
        assert_same(loaded.run(None, {"x0": x}), over_own_range(x))


@pytest.mark.parametrize("view", ["Transpose<perm=[0, 2, 1]>(x)", "Slice(x, one, nine)"])
def test_dynamic_quantisation_of_views(device, view):
    body = f"v = {view} y, s, z = DynamicQuantizeLinear(v)"
    source = f"g (float[N, C, W] x) => (y, s, z) {{ {body} }}"
    loaded = session(graph(source, constants={"one": i64([1]), "nine": i64([9])}), device)
    for seed in range(4):  # later runs are replayed
        x = f32(np.random.default_rng(seed).normal(size=(5, 33, 51)))
        want = over_own_range(x[1:] if "Slice" in view else x.swapaxes(1, 2))
        assert_same(loaded.run(None, {"x": x}), want)


def test_dynamic_quantisation_on_several_threads():
    x = f32(np.random.default_rng(3).normal(size=800_001))
    model, feeds = one_node("DynamicQuantizeLinear", [x], outputs=3)
    assert_same(session(model, "cpu", threads=3).run(None, feeds), over_own_range(x))


@pytest.mark.parametrize(
    "word", [TensorProto.UINT8, pytest.param(TensorProto.UINT32, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("code", [{"bits": 1}, {"bits": 5}, {"radix": 3, "group_size": 39}])
def test_unpack_undoes_pack(device, code, word):
    x = u8(np.random.default_rng(2).integers(0, code.get("radix") or 2 ** code["bits"], (83, 2)))
    model, feeds = one_node("Pack", [x], axis=0, output_type=word, opset=29, **code)
    (words,) = session(model, device).run(None, feeds)
    assert_same([words], ReferenceEvaluator(model).run(None, feeds))
    assert_same(run_op(device, "Unpack", words, i64(83), axis=0, opset=29, **code), x)
    with pytest.raises(gpurt.InputError, match="Unpack.*830 codes"):
        run_op(device, "Unpack", words, i64(830), axis=0, opset=29, **code)


@pytest.mark.parametrize(
    "name", [n if n == "gguf:q4_0" else pytest.param(n, marks=pytest.mark.slow) for n in FORMATS]
)
def test_gguf_blocks(device, name):
    size, count = sum(FORMATS[name].fields.values()), 200
    payload = u8(np.random.default_rng(3).integers(0, 256, count * size))
    shape = [count, FORMATS[name].values]
    model, feeds = one_node("DequantizePacked", [payload], format=name, shape=shape, opset=29)
    assert_same(session(model, device).run(None, feeds), ReferenceEvaluator(model).run(None, feeds))


def test_gguf_refusals(device):
    options = {"shape": [256], "opset": 29}
    with pytest.raises(gpurt.InputError, match="expected 144 bytes"):
        run_op(device, "DequantizePacked", u8([0] * 143), format="gguf:q4_k", **options)
    with pytest.raises(gpurt.UnsupportedError, match="gguf:iq1_s"):
        run_op(device, "DequantizePacked", u8([0] * 50), format="gguf:iq1_s", **options)
