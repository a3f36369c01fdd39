"""Products read weights of a few bits as they are packed, and fuse as plain ones do."""

import numpy as np
import pytest
from ml_dtypes import iinfo, int2, int4, uint2, uint4

import gpurt

from models import assert_same, graph, i32, session, step_types

K, N = 264, 256  # the last block is short


def quantised(code, shape, parameters, zeros):
    rng, limits = np.random.default_rng(0), iinfo(code)
    constants = {"w": rng.integers(limits.min, limits.max + 1, shape).astype(code)}
    constants["s"] = np.asarray(rng.uniform(0.01, 0.02, parameters), np.float32)
    constants["z"] = np.asarray(rng.integers(limits.min, limits.max + 1, parameters)).astype(code)
    return constants if zeros else {"w": constants["w"], "s": constants["s"]}


def dense(product, constants, **attributes):
    inputs = "w, s" + ", z" * ("z" in constants)
    source = f"g (float[M, K] x) => (y) {{ d = DequantizeLinear({inputs})  {product} }}"
    return graph(source, opset=25, constants=constants, DequantizeLinear=attributes)


def assert_rewritten(device, model, steps, depth=K):
    loaded, plain = session(model, device), session(model, "cpu", optimize=False)
    assert steps is None or step_types(loaded) == steps
    for rows in 1, 20:
        feeds = {"x": np.random.default_rng(1).standard_normal((rows, depth), np.float32)}
        assert_same(loaded.run(None, feeds), plain.run(None, feeds), 1e-4, 1e-4)
    return loaded


@pytest.mark.parametrize(
    ("code", "parameters", "zeros", "attributes"),
    [
        (int4, (9, N), False, {"axis": 0, "block_size": 32}),
        (int4, (9, N), True, {"axis": -2, "block_size": 32}),
        (uint4, (9, N), False, {"axis": 0, "block_size": 32}),
        (uint4, (1, N), True, {"axis": 0, "block_size": 1000}),
        (int2, (17, N), True, {"axis": 0, "block_size": 16}),
        (uint2, (N,), True, {}),
        (int4, (), True, {}),
    ],
)
def test_dequantised_weights_become_a_packed_product(device, code, parameters, zeros, attributes):
    constants = quantised(code, (K, N), parameters, zeros)
    model = dense("y = MatMul(x, d)", constants, **attributes)
    loaded = assert_rewritten(device, model, ["MatMulNBits"])
    feeds, names = {"x": np.ones((1, K), np.float32)}, list(constants)
    assert_same(loaded.run(names, feeds), list(constants.values()))

    # The same sums, by numpy alone.
    w, s, z = (np.float32(constants.get(name, 0)) for name in "wsz")
    s, z = (p.repeat(attributes["block_size"], 0)[:K] if p.ndim == 2 else p for p in (s, z))
    assert_same(loaded.run(None, feeds), [feeds["x"] @ ((w - z) * s)], 1e-4, 1e-4)


@pytest.mark.parametrize(
    "product", ["t = Transpose(d)  y = MatMul(x, t)", "y = Gemm <transB = 1> (x, d, b)"]
)
def test_transposed_weights(device, product):
    constants = quantised(int4, (N, K), (N, 9), True) | {"b": np.arange(N, dtype=np.float32)}
    assert_rewritten(device, dense(product, constants, block_size=32), ["MatMulNBits"])


def test_the_plan_shares_the_models_weights_even_with_many_zero_points(device):
    constants = quantised(uint4, (1024, 1024), (64, 1024), True)
    model = dense("y = MatMul(x, d)", constants, axis=0, block_size=16)
    engine = assert_rewritten(device, model, ["MatMulNBits"], depth=1024)._engine
    own, planned = engine.model.graph.constants, engine.plan(engine.outputs).graph.constants
    assert sum(x.nbytes for x in own.values()) == 1024 * (512 + 64 * 4 + 32)
    copies = [x for x in planned.values() if not any(np.shares_memory(x, y) for y in own.values())]
    assert [x.nbytes for x in copies] == [1024 * 32]


@pytest.mark.parametrize(
    ("product", "parameters", "attributes"),
    [
        ("y = MatMul(x, d)", (K, 8), {"axis": 1, "block_size": 32}),
        ("y = MatMul(x, d)", (K,), {"axis": 0}),
        ("y = MatMul(x, d)", (33, N), {"axis": 0, "block_size": 8}),
        ("y = Gemm <alpha = 2.0> (x, d)", (N,), {}),
    ],
)
def test_what_the_packed_product_cannot_say_is_widened(device, product, parameters, attributes):
    model = dense(product, quantised(int4, (K, N), parameters, True), **attributes)
    assert "Widen" in step_types(assert_rewritten(device, model, None))


def test_scales_that_do_not_fit_are_still_an_error(device):
    model = dense("y = MatMul(x, d)", quantised(int4, (K, N), (8, N), False), axis=0, block_size=32)
    with pytest.raises(gpurt.InputError, match="expected scales"):
        session(model, device).run(None, {"x": np.ones((1, K), np.float32)})


def projections(body, widths, **constants):
    """`p0`, `p1` and so on are products with `x`, which has 40 columns."""
    rng, nodes = np.random.default_rng(0), []
    for i, n in enumerate(widths):
        constants[f"w{i}"] = rng.integers(0, 256, (n, 3, 8), np.uint8)
        constants[f"s{i}"] = rng.random(n * 3, np.float32) / 10
        constants[f"z{i}"] = rng.integers(0, 256, (n, 2), np.uint8)
        constants[f"b{i}"] = rng.random(n, np.float32)
        inputs = f"x, w{i}, s{i}, z{i}" + ", groups" * ("groups" in constants)
        nodes.append(f"p{i} = com.microsoft.MatMulNBits <K=40, N={n}, block_size=16> ({inputs})")
    return graph(f"g (float[M, 40] x) => (y) {{ {' '.join(nodes)} {body} }}", constants=constants)


@pytest.mark.parametrize(
    ("body", "products"),
    [
        ("y = Concat <axis = 1> (p0, p1, p2)", 1),
        ("a = Add(p0, b0) b = Add(b1, p1) c = Add(p2, b2) y = Concat <axis = 1> (c, b, a)", 1),
        ("a = Add(p0, b0) y = Concat <axis = 1> (a, p1, p2)", 2),
    ],
)
def test_products_of_one_input_merge_and_take_their_biases(device, body, products):
    steps = ["MatMulNBits"] * products + ["Split", "Concat"]
    loaded = assert_rewritten(device, projections(body, [6, 1, 9]), None, depth=40)
    assert sorted(step_types(loaded)) == sorted(steps)


@pytest.mark.parametrize(
    ("groups", "steps", "sorted_"),
    [
        (np.arange(40) // 16, ["MatMulNBits"], True),
        (np.random.default_rng(0).permutation(40) // 16, ["Gather", "MatMulNBits"], True),
        (np.arange(40) % 3, ["MatMulNBits"], False),
    ],
)
def test_groups_of_even_sizes_are_sorted_into_blocks(device, groups, steps, sorted_):
    model = projections("y = Identity(p0)", [5], groups=i32(groups))
    engine = assert_rewritten(device, model, steps, depth=40)._engine
    assert ("groups" not in engine.plan(engine.outputs).graph.constants) == sorted_
