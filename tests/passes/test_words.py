"""bfloat16 in two bytes on the GPU, and 16-bit networks beside their float32 twins."""

import numpy as np
import pytest
from onnx import helper

import gpurt
from gpurt.dtypes import BFLOAT16

from models import assert_same, f32, flattened, graph, i64, session, step_types

slow = pytest.mark.slow
WIDTH, HEADS = 256, 4
BY_HEADS = "Transpose<perm = [0, 2, 1, 3]>"
MEAN = "ReduceMean<axes = [-1]>"
DECODER_LAYER = f"""wide = Cast<to = 1>(x);
    n = Mul(g, Cast<to = CODE>(Div(wide, Sqrt(Add({MEAN}(Mul(wide, wide)), eps)))));
    q = {BY_HEADS}(Reshape(MatMul(n, wq), split));
    k = Concat<axis = 2>(past_k, {BY_HEADS}(Reshape(MatMul(n, wk), split)));
    v = Concat<axis = 2>(past_v, {BY_HEADS}(Reshape(MatMul(n, wv), split)));
    s = Mul(MatMul(q, Transpose<perm = [0, 1, 3, 2]>(k)), scale);
    a = MatMul(Cast<to = CODE>(Softmax(Cast<to = 1>(s))), v);
    h = LayerNormalization(Add(x, MatMul(Reshape({BY_HEADS}(a), joined), wo)), g, b);
    u = Gemm<transB = 1>(Flatten<axis = 2>(h), wu, b);
    y = Mul(Mul(u, Add(Erf(Div(u, root2)), one)), half)"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(BFLOAT16)


def decoder_layer(dtype):
    """The same numbers in each type, written as PyTorch exports them."""
    numbers = {f"w{n}": normal(WIDTH, WIDTH, seed=i) / 16 for i, n in enumerate("qkvou")}
    numbers |= {"g": normal(WIDTH), "b": normal(WIDTH, seed=1), "scale": 0.125, "one": 1}
    numbers |= {"root2": 2**0.5, "half": 0.5}
    constants = {name: np.asarray(x, dtype) for name, x in numbers.items()}
    constants |= {"eps": f32(1e-6), "split": i64([0, 0, HEADS, 64]), "joined": i64([0, 0, WIDTH])}
    code, name = (
        helper.np_dtype_to_tensor_dtype(np.dtype(dtype)),
        gpurt.dtypes.name(np.dtype(dtype)),
    )
    pasts = ", ".join(f"{name}[N, {HEADS}, P, 64] past_{n}" for n in "kv")
    lines = flattened(DECODER_LAYER).replace("CODE", str(code))
    source = f"g ({name}[N, T, {WIDTH}] x, {pasts}) => (y, k, v) {{ {lines} }}"
    return graph(source, opset=17, constants=constants)


def tokens(count, past):
    pasts = {f"past_{n}": normal(2, HEADS, past, 64, seed=i) for i, n in enumerate("kv")}
    return {name: x.astype("f") for name, x in (pasts | {"x": normal(2, count, WIDTH)}).items()}


@pytest.mark.parametrize("sizes", [(1, 300), pytest.param((40, 3), marks=slow)], ids=str)
@pytest.mark.parametrize(("dtype", "error"), [(np.float16, 8e-3), (BFLOAT16, 6e-2)])
def test_a_16_bit_decoder_fuses_as_its_twin_does_and_stays_near_it(device, dtype, error, sizes):
    loaded = session(decoder_layer(dtype), device)
    want = session(decoder_layer(np.float32), "cpu").run(None, tokens(*sizes))
    for _ in range(3):
        got = loaded.run(None, tokens(*sizes))
        assert_same(got, [y.astype(dtype) for y in want], rtol=error, atol=error)
    steps = step_types(loaded)
    assert [steps.count(name) for name in ("FusedAttention", "Normalize")] == [1, 2]
    assert steps.count("MatMul") + steps.count("Layer") == 3


@slow
@pytest.mark.cuda
@pytest.mark.parametrize("sizes", [(1, 300), (64, 1)], ids=str)
def test_a_16_bit_decoder_has_a_lower_floor_than_its_twin(simulator, sizes):
    def cost(dtype):
        loaded = session(decoder_layer(dtype), "cuda")
        with simulator.profile() as profile:
            loaded.run(None, tokens(*sizes))
        return profile.floor_us, len(profile.kernels), loaded._engine.gpu.has_bfloat16

    floor, kernels, has_bfloat16 = cost(np.float32)
    for dtype in [np.float16, BFLOAT16][: 1 + has_bfloat16]:
        lower, count, _ = cost(dtype)
        assert lower < floor
        assert count <= kernels


@pytest.mark.parametrize(
    "lines",
    [
        "y = Identity(x)",
        "y = Mul(Add(x, c), x)",
        "y = Cast<to = 1>(Transpose(x))",
        "y = Concat<axis = 0>(x, CumSum(x, zero))",  # an operator that needs float32
        "t = Neg(x); y = Add(CumSum(t, zero), t)",
        "y = Where(Less(x, c), x, Cast<to = 16>(Cast<to = 1>(Size(x))))",
        "y = Add(x, Gather(w, zero))",
        "y = Gemm<transB = 1, alpha = 0.5>(x, w, c)",
        "y = MatMul(Cast<to = 16>(Cast<to = 10>(x)), Transpose(w))",
        "y = Identity(w)",
    ],
)
def test_words_give_the_bits_that_float32_does(device, lines):
    random = np.random.default_rng(0)
    x, w, c = (random.integers(-8, 9, (n, WIDTH)).astype(BFLOAT16) for n in (3, WIDTH, 1))
    source = f"g (bfloat16[N, {WIDTH}] x) => (y) {{ {flattened(lines)} }}"
    model = graph(source, constants={"w": w, "c": c, "zero": i64(0)})
    want = session(model, "cpu", optimize=False).run(None, {"x": x})
    loaded = session(model, device)
    for _ in range(3):
        assert_same(loaded.run(None, {"x": x}), want)


@pytest.mark.parametrize(
    ("lines", "opset"),
    [
        ("y = RMSNormalization(x, g)", 23),
        ("y = LogSoftmax<axis = 1>(x)", 23),
        ("y = LayerNormalization(Add(x, Gather<axis = 2>(x, first)), g, g)", 23),
        ("y = RotaryEmbedding(x, angles, angles)", 23),
        ("y = Attention<is_causal = 1>(x, x, x, Flatten<axis = 2>(mask))", 23),
        ("y = MatMul(Softmax<axis = 2>(MatMul(x, Transpose<perm = [0, 1, 3, 2]>(x))), x)", 23),
        ("y = Relu(Add(Conv(x, filters), Reshape(pair, column)))", 22),
    ],
)
def test_operators_on_bfloat16_stay_within_a_few_roundings(device, lines, opset):
    constants = {"g": normal(8), "angles": normal(1, 3, 4), "mask": normal(1, 3, 3)}
    constants |= {"filters": normal(2, 2, 1, 1), "pair": normal(2), "column": i64([2, 1, 1])}
    source = f"g (bfloat16[1, 2, 3, 8] x) => (y) {{ {flattened(lines)} }}"
    model = graph(source, opset=opset, constants=constants | {"first": i64([0])})
    feeds = {"x": normal(1, 2, 3, 8) / 2}
    want = session(model, "cpu", optimize=False).run(None, feeds)
    assert_same(session(model, device).run(None, feeds), want, rtol=2**-6, atol=2**-6)


def test_every_kind_of_float32_rounds_as_ml_dtypes_rounds_it(device):
    upper = np.arange(2**16, dtype=np.uint32)[:, None] << 16
    x = (upper | np.array([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF], np.uint32)).view(np.float32)
    loaded = session(graph("g (float[N, 6] x) => (y) { y = Cast<to = 16>(x) }"), device)
    with np.errstate(invalid="ignore"):
        assert_same(loaded.run(None, {"x": x}), [x.astype(BFLOAT16)])


@pytest.mark.cuda
def test_bfloat16_from_the_gpu_comes_back_on_the_host():
    import cupy

    x = normal(3, 4)
    loaded = session(graph("g (bfloat16[N, 4] x) => (y) { y = Neg(x) }"), "cuda")
    assert_same(loaded.run(None, {"x": cupy.asarray(x)}), [-x])
    with pytest.raises(gpurt.InputError, match="must be bfloat16"):
        loaded.run(None, {"x": x[:, :3]})
