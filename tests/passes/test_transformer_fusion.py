"""Each spelling fuses, each near miss does not, and the answers stay those of the plain graph."""

import numpy as np
import pytest

import gpurt
from gpurt.passes.analyses.rows import trace_rows

from models import assert_same, f32, flattened, graph, i8, i32, i64, session, step_types

slow = pytest.mark.slow
NUMBERS = {
    "zero": 0,
    "half": 0.5,
    "one": 1,
    "two": 2,
    "three": 3,
    "eps": 1e-5,
    "minus_half": -0.5,
    "root2": 2**0.5,
    "root_half": 0.5**0.5,
    "cubic": 0.044715,
    "slope": 0.7978845608,
    "lowest": -3.4e38,
    "minus_inf": -np.inf,
}
TYPES = {"float32": "float", "float16": "float16", "bool": "bool"}


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def fused_steps(device, lines, feeds, outputs="y", opset=17, atol=2e-6, **constants):
    """The steps of the optimised plan, once its results have been checked."""
    inputs = ", ".join(
        f"{TYPES[x.dtype.name]}[{', '.join('?' * x.ndim)}] {n}" for n, x in feeds.items()
    )
    results = ", ".join(outputs.split())
    constants = {name: f32(value) for name, value in NUMBERS.items()} | constants
    source = f"g ({inputs.replace('[]', '')}) => ({results}) {{ {flattened(lines)} }}"
    model = graph(source, opset=opset, constants=constants)
    loaded, plain = session(model, device), session(model, "cpu", optimize=False)
    assert_same(loaded.run(None, feeds), plain.run(None, feeds), rtol=1e-5, atol=atol)
    return step_types(loaded)


X, AFFINE = {"x": normal(2, 3, 8)}, {"g": normal(8), "b": normal(1, 8)[0]}
MEAN = "ReduceMean<axes = [-1]>"
CENTERED = f"m = {MEAN}(x); d = Sub(x, m); v = Add({MEAN}(Mul(d, d)), eps);"


@pytest.mark.parametrize(
    "lines",
    [
        f"{CENTERED} y = Add(Mul(Div(d, Sqrt(v)), g), b)",
        f"{CENTERED} y = Mul(g, Mul(Sub(x, m), Pow(v, minus_half)))",
        f"{CENTERED} s = Mul(Reciprocal(Sqrt(v)), g); y = Add(Mul(x, s), Sub(b, Mul(m, s)))",
        f"{CENTERED} y = Add(Div(d, Sqrt(v)), b)".replace(MEAN, "GlobalAveragePool"),
        f"{CENTERED} y = Add(Mul(Div(d, Sqrt(v)), g), b)".replace("[-1]", "[1]"),
        f"{CENTERED} y = Mul(Div(d, Sqrt(v)), g)".replace("[-1]", "[1, 2]"),
        f"y = Mul(g, Mul(x, Div(one, Sqrt(Add({MEAN}(Pow(x, two)), eps)))))",
    ],
)
def test_written_out_norms(device, lines):
    assert fused_steps(device, lines, X, **AFFINE) == ["Normalize"]


@pytest.mark.parametrize(
    "lines",
    [
        f"{CENTERED} y = Div(x, Sqrt(v))",
        f"{CENTERED} y = Mul(d, Sqrt(v))",
        f"y = Div(x, Sqrt(Add({MEAN}(Pow(Abs(x), three)), eps)))",
    ],
)
def test_other_formulas_are_not_norms(lines):
    assert "Normalize" not in fused_steps("cpu", lines, X)


def test_a_norms_intermediate_values_survive():
    lines = f"{CENTERED} n = Div(d, Sqrt(v)); y = Add(Mul(n, g), b)"
    assert fused_steps("cpu", lines, X, "y m n", **AFFINE).count("Normalize") == 1


@slow
def test_a_float16_norm_takes_in_its_casts(device):
    lines = f"w = Cast<to = 1>(x); n = Div(w, Sqrt(Add({MEAN}(Mul(w, w)), eps)));"
    lines += "y = Mul(g, Cast<to = 10>(n))"
    feeds, scale = {"x": (X["x"] * 300).astype("e")}, AFFINE["g"].astype("e")
    steps = ["Cast", "Normalize", "Cast"] if device == "cpu" else ["Normalize"]
    assert fused_steps(device, lines, feeds, atol=4e-3, g=scale) == steps


def test_a_float16_norm_that_is_widened_after_its_mean_is_taken_off():
    lines = f"w = Cast<to = 11>(Sub(x, {MEAN}(x)));"
    lines += f"y = Mul(g, Cast<to = 10>(Div(w, Sqrt(Add({MEAN}(Mul(w, w)), tiny)))))"
    feeds, constants = {"x": X["x"].astype("e")}, {"g": AFFINE["g"].astype("e")}
    steps = fused_steps("cpu", lines, feeds, atol=4e-3, tiny=np.array(1e-12), **constants)
    assert [step for step in steps if step != "Cast"] == ["Normalize"]


@pytest.mark.parametrize("residual", [(2, 3, 8), (3, 8), (4, 1, 1, 1)])
@pytest.mark.parametrize("outputs", ["y", "y s"])
def test_a_norm_takes_in_its_bias_and_residual(device, residual, outputs):
    lines = "s = Add(r, Add(b, x)); y = LayerNormalization(s, g, b)"
    feeds = X | {"r": normal(*residual)}
    assert fused_steps(device, lines, feeds, outputs, **AFFINE) == ["Normalize"]


def test_a_sum_can_be_read_before_its_norm():
    lines = "s = Add(x, x); z = Softmax(s); y = LayerNormalization<axis = 1>(s, g)"
    assert fused_steps("cpu", lines, X, "z y", **AFFINE) == ["Normalize", "Softmax"]


CUBIC = "Tanh(Mul(slope, Add(x, Mul(cubic, Pow(x, three)))))"
FACTORED = "Tanh(Mul(Mul(x, slope), Add(one, Mul(Mul(cubic, x), x))))"


@pytest.mark.parametrize(
    ("lines", "fuses"),
    [
        ("y = Mul(Mul(x, Add(Erf(Div(x, root2)), one)), half)", True),
        ("y = Mul(Mul(half, x), Add(one, Erf(Mul(root_half, x))))", True),
        ("y = Mul(x, Add(half, Mul(half, Erf(Div(x, root2)))))", True),
        (f"y = Mul(Mul(x, half), Add({CUBIC}, one))", True),
        (
            f"y = Div(Mul(x, Add(one, {FACTORED})), two)",
            True,
        ),
        ("y = Mul(Mul(x, Add(Erf(Div(x, two)), one)), half)", False),
        (f"y = Mul(x, Add({CUBIC}, one))", False),
    ],
)
def test_written_out_gelu(lines, fuses):
    assert (fused_steps("cpu", lines, X) == ["Gelu"]) == fuses


@pytest.mark.parametrize(
    ("last", "step"), [("Div(e, s)", "Softmax"), ("Sub(d, Log(s))", "LogSoftmax")]
)
def test_written_out_softmax(last, step):
    lines = "d = Sub(x, ReduceMax<axes = [1]>(x)); e = Exp(d); s = ReduceSum<axes = [1]>(e);"
    assert fused_steps("cpu", f"{lines} y = {last}", X, opset=11) == [step]
    assert step not in fused_steps("cpu", f"{lines} y = {last}".replace("1", "2", 1), X, opset=11)


def attention_feeds(q=(2, 3), k=(2, 3), mask=(2, 1, 4, 5)):
    keep = normal(*mask) > -0.5
    keep[..., 0, :] = False
    operands = {"q": normal(*q, 4, 8), "k": normal(*k, 8, 5), "v": normal(*k, 5, 6)}
    return operands | {"bias": normal(*mask), "keep": keep, "late": f32(3)}


SCORES, TURN = "MatMul(q, k)", "Transpose<perm = [0, 1, 3, 2]>"
MASKED = f"Softmax(Where(keep, {SCORES}, minus_inf))"


@pytest.mark.parametrize(
    "weights",
    [
        f"p = Softmax(Add(Div({SCORES}, three), bias))",
        "p = Softmax(Add(bias, MatMul(Mul(q, half), Mul(half, k))))",
        f"p = Softmax(MatMul(q, {TURN}(Mul({TURN}(k), half))))",
        f"p = Softmax(Add(Add(Where(keep, Div({SCORES}, late), lowest), bias), bias))",
        f"p = Softmax(Where(keep, lowest, {SCORES}))",
        f"p = {MASKED}",
        f"s = {MASKED}; p = Where(IsNaN(s), zero, s)",
        f"p = Where(first, zero, {MASKED})",
        f"p = Softmax<axis = 2>(Add({SCORES}, bias))",
    ],
)
def test_written_out_attention(device, weights):
    first = np.arange(4)[:, None] == 0
    steps = fused_steps(device, f"{weights}; y = MatMul(p, v)", attention_feeds(), first=first)
    assert "FusedAttention" in steps
    assert not {"MatMul", "Softmax"} & set(steps)


@pytest.mark.parametrize(
    "shapes",
    [
        ((), (), (4, 5)),
        ((3,), (3,), (3, 1, 5)),
        ((2, 3), (2, 1), (1, 5)),
        ((2, 3), (), (3, 4, 1)),
        ((2, 2, 3), (2, 2, 3), (2, 1, 4, 5)),
        ((3,), (2, 3), (4, 5)),
        ((3,), (3,), (2, 3, 4, 5)),
    ],
    ids=str,
)
def test_fused_attention_broadcasts_as_the_plain_graph_does(device, shapes):
    lines = f"y = MatMul(Softmax(Add(Where(keep, {SCORES}, lowest), bias)), v)"
    assert fused_steps(device, lines, attention_feeds(*shapes)) == ["FusedAttention"]


@pytest.mark.parametrize(("fill", "fuses"), [("minus_inf", True), ("lowest", False)])
def test_float16_attention_that_a_float32_mask_has_widened(fill, fuses):
    lines = f"s = Softmax(Add(Cast<to = 1>({SCORES}), Where(keep, zero, {fill})));"
    lines += "y = MatMul(Where(IsNaN(s), zero, s), Cast<to = 1>(v))"
    feeds = {n: x.astype("e") if n in "qkv" else x for n, x in attention_feeds().items()}
    assert ("FusedAttention" in fused_steps("cpu", lines, feeds, atol=4e-3)) == fuses


FLAT_TURN = "Reshape(Transpose<perm = [0, 2, 1]>(Reshape(keys, flat)), turned)"


@pytest.mark.parametrize(
    ("turned", "axis", "mask", "shares"),
    [
        (f"{TURN}(keys)", 2, (2, 1, 4, 5), True),
        (FLAT_TURN, 2, (2, 1, 4, 5), True),
        (f"{TURN}(keys)", 2, (5,), True),
        (f"{TURN}(keys)", 1, (2, 1, 4, 5), False),  # heads that take turns are not a group
    ],
)
def test_grouped_heads_are_not_copied(device, turned, axis, mask, shares):
    source = f"""keys = Reshape(Expand(Unsqueeze(k, axis), spread), joined);
        values = Reshape(Expand(Unsqueeze(v, axis), spread), joined);
        y = MatMul(Softmax(Add(MatMul(q, {turned}), bias)), values)"""
    inputs = "float[2, 6, 4, 8] q, float[2, 2, 5, 8] k, float[2, 2, 5, 8] v"
    shapes = {"spread": [3, *[1] * (4 - axis)], "joined": [2, 6, 5, 8], "axis": [axis]}
    shapes |= {"flat": [-1, 5, 8], "turned": [2, 6, 8, 5]}
    constants = {name: i64(x) for name, x in shapes.items()} | {"bias": normal(*mask)}
    model = graph(f"g ({inputs}) => (y) {{ {flattened(source)} }}", constants=constants)
    feeds = {"q": normal(2, 6, 4, 8), "k": normal(2, 2, 5, 8), "v": normal(2, 2, 5, 8)[::-1]}
    loaded, plain = session(model, device), session(model, "cpu", optimize=False)
    assert_same(loaded.run(None, feeds), plain.run(None, feeds), atol=1e-5)
    assert ("Expand" not in step_types(loaded)) == shares


@pytest.mark.parametrize("output", ["s", "p"])
def test_attention_whose_scores_are_wanted_is_not_fused(output):
    lines = f"s = Add({SCORES}, bias); p = Softmax(s); y = MatMul(p, v)"
    assert "FusedAttention" not in fused_steps("cpu", lines, attention_feeds(), f"y {output}")


def test_attention_written_with_einsum(device):
    lines = "keys = Reshape(k, shape); queries = Mul(Reshape(q, shape), half);"
    lines += 's = Einsum<equation = "aecd,abcd->acbe">(keys, queries);'
    lines += 'y = Einsum<equation = "acbe,aecd->abcd">(Softmax(s), keys)'
    feeds = {"q": normal(2, 4, 24), "k": normal(2, 5, 24)}
    assert "FusedAttention" in fused_steps(device, lines, feeds, shape=i64([0, 0, 3, 8]))


def test_products_of_one_input_are_merged(device):
    lines = "y = Add(b, MatMul(x, w)); p = MatMul(x, u); z = Add(MatMul(x, w), x)"
    steps = fused_steps(device, lines, X, "y p z", w=normal(8, 8), u=normal(8, 3), **AFFINE)
    assert steps.count("MatMul") == 1


def test_a_gemms_bias_joins_the_norm_beyond_a_reshape(device):
    lines = "y = LayerNormalization(Add(x, Reshape(Gemm<transB = 1>(r, w, b), shape)), g)"
    constants = {"w": normal(8, 5), "shape": i64([2, -1, 8]), **AFFINE}
    steps = fused_steps(device, lines, X | {"r": normal(6, 5)}, **constants)
    assert steps == ["MatMul", "Reshape", "Normalize"]


@pytest.mark.parametrize(("axis", "by_rows"), [(1, True), (0, False)])
def test_a_fused_norm_is_run_in_chunks_only_if_it_keeps_rows_apart(axis, by_rows):
    nodes = flattened(f"y = LayerNormalization<axis = {axis}>(Add(x, b), g)")
    source = f"g (float[N, 8] x) => (y) {{ {nodes} }}"
    engine = session(graph(source, constants=AFFINE), "cpu")._engine
    assert bool(trace_rows(engine.plan(engine.outputs).graph)) == by_rows


@pytest.mark.parametrize("zero", [[0, 0], [0, 3]])
def test_only_a_zero_point_of_zero_is_dropped(zero):
    constants = {"w": i8([[1, 2]]), "zero": i8(zero)}
    model = graph(
        "g (int8[N, 1] x) => (y) { y = MatMulInteger(x, w, , zero) }", constants=constants
    )
    got = session(model, "cpu").run(None, {"x": i8([[5]])})
    assert_same(got, [i32([[5, 5 * (2 - zero[1])]])])


def length(x, axis):
    return f"Unsqueeze(Gather(Shape({x}), i{axis}), first)"


@pytest.mark.parametrize("rows", [2, 0])
@pytest.mark.parametrize(
    ("target", "allowzero"),
    [
        (f"{length('x', 0)}, {length('x', 1)}, halves", 0),
        (f"{length('x', 0)}, {length('x', 1)}, halves", 1),
        ("Gather(Shape(x), first), all", 0),
        (f"{length('x', 1)}, {length('x', 0)}, halves", 1),
        (f"{length('Transpose(x)', 2)}, all", 1),
        ("Gather(Shape<start = 1>(x), first), eight, Gather(Shape(x), first)", 1),
    ],
)
def test_a_target_made_of_the_inputs_lengths_takes_one_step(device, rows, target, allowzero):
    lines = f"y = Reshape<allowzero = {allowzero}>(x, Concat<axis = 0>({target}))"
    numbers = {f"i{axis}": i64(axis) for axis in range(3)}
    lists = {"first": i64([0]), "halves": i64([2, 4]), "all": i64([24]), "eight": i64([8])}
    steps = fused_steps(device, lines, {"x": normal(rows, 3, 8)}, **numbers, **lists)
    assert steps == ["Dimensions", "Reshape"]


@pytest.mark.parametrize("shape", [(512,), (0, 512), (2, 9, 512)], ids=str)
@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        ("y = Add(b, MatMul(x, w))", ["Layer"]),
        ("y = Gelu(Add(MatMul(x, w), b))", ["Layer"]),
        ('y = Gelu<approximate = "tanh">(Add(MatMul(x, w), b))', ["MatMul", "Elementwise"]),
        ("y = Neg(Gelu(Add(MatMul(x, w), b)))", ["MatMul", "Elementwise"]),
        ("y = Gelu(Add(MatMul(x, w), single))", ["MatMul", "Elementwise"]),
    ],
)
def test_a_large_product_takes_its_bias_and_gelu_along(device, shape, lines, steps):
    constants = {"w": normal(512, 260) / 32, "b": normal(260), "single": f32([3])}
    assert fused_steps(device, lines, {"x": normal(*shape)}, opset=20, **constants) == steps


@pytest.mark.parametrize("shape", [(5,), (1, 5), (300, 5), (3, 100, 5)], ids=str)
@pytest.mark.parametrize("columns", [47, 48, 70, 128])
@pytest.mark.parametrize("bias_rank", [1, 2])
def test_a_small_layer_takes_its_bias_and_relu_along(device, shape, columns, bias_rank):
    constants = {"w": normal(5, columns), "b": normal(*(1, columns)[-bias_rank:])}
    steps = fused_steps(
        device, "y = Relu(Add(MatMul(x, w), b))", {"x": normal(*shape)}, **constants
    )
    fits = columns >= 48 and bias_rank <= len(shape)
    assert steps == (["Layer"] if fits else ["MatMul", "Elementwise"])


@pytest.mark.parametrize("optimize", [False, True])
def test_a_layer_refuses_rows_of_another_length(device, optimize):
    model = graph(
        "g (float[N, K] x) => (float[N, 64] y) { p = MatMul(x, w) y = Add(p, b) }",
        constants={"w": normal(5, 64), "b": normal(64)},
    )
    with pytest.raises(gpurt.InputError, match="do not multiply"):
        session(model, device, optimize=optimize).run(None, {"x": normal(300, 6)})


def test_layers_that_share_their_weights_share_the_merged_ones(device):
    source = """g (float[N, 4] x) => (float[N, 4] y) {
        a = MatMul(x, v) b = MatMul(x, w) h = Mul(a, b)
        c = MatMul(h, v) d = MatMul(h, w) y = Mul(c, d)
    }"""
    engine = session(
        graph(source, constants={"v": normal(4, 4), "w": normal(4, 4)}), device
    )._engine
    constants = engine.plan(engine.outputs).graph.constants.values()
    assert [x.shape for x in constants if x.ndim == 2] == [(4, 8)]


@pytest.mark.parametrize(
    ("shape", "target", "steps"),
    [
        ("N, 3, 8", [-1, 3, 64], ["Layer"]),
        ("N, 3, 2, 4", [-1, 3, 64], ["Reshape", "Layer"]),
        ("N, 3, 8", [0, 1, 64], ["Reshape", "MatMul", "Reshape", "Add"]),
    ],
)
def test_a_batch_is_not_flattened_for_a_product(device, shape, target, steps):
    lines = flattened("y = Reshape(Gemm(Reshape(x, flat), w, b), target)")
    constants = {"w": normal(8, 64), "b": normal(64), "flat": i64([-1, 8]), "target": i64(target)}
    model = graph(f"g (float[{shape}] x) => (y) {{ {lines} }}", constants=constants)
    feeds = {"x": normal(2, *map(int, shape.split(",")[1:]))}
    fused, plain = session(model, device), session(model, "cpu", optimize=False)
    assert_same(fused.run(None, feeds), plain.run(None, feeds), 1e-5, 1e-5)
    assert step_types(fused) == steps
