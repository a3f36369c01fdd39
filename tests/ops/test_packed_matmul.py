import ml_dtypes
import numpy as np
import pytest
from onnx.numpy_helper import from_array

import gpurt

from models import assert_same, graph, i32, one_node, run_onnxruntime, run_op, session, u8

CONTRIB = {"domain": "com.microsoft"}
MANY = 70  # rows, for which both devices unpack the weights


def packed(codes, bits):
    """Along the last axis, lowest bits first."""
    stream = np.unpackbits(u8(codes)[..., None], axis=-1, count=bits, bitorder="little")
    return np.packbits(stream.reshape(*codes.shape[:-1], -1), axis=-1, bitorder="little")


def layer(rows, K=80, N=11, bits=4, block_size=32, zeros=None, dtype=np.float32, groups=None):
    """The inputs but for a bias, the attributes, and the product in float64."""
    rng, blocks = np.random.default_rng(0), -(-K // block_size)
    codes = rng.integers(0, 2**bits, (N, blocks, block_size))
    scales = (rng.uniform(-1, 1, (N, blocks)) / 2**bits).astype(dtype)
    zero_points, given = np.full((N, blocks), 2 ** (bits - 1)), None
    if zeros == "packed":
        given = packed(zero_points := rng.integers(0, 2**bits, (N, blocks)), bits)
    elif zeros == "float":
        given = zero_points = rng.uniform(0, 2**bits, (N, blocks)).astype(dtype)
    of = np.arange(K) // block_size if groups is None else groups
    weights = (codes.reshape(N, -1)[:, :K] - zero_points[:, of].astype(float)) * scales[:, of]
    a = rng.standard_normal((*np.atleast_1d(rows), K)).astype(dtype)
    attributes = {"K": K, "N": N, "bits": bits, "block_size": block_size, **CONTRIB}
    return [a, packed(codes, bits), scales, given, groups], attributes, a.astype(float) @ weights.T


def assert_close(got, want):
    tolerance = {2: 1e-2, 4: 1e-5}[got.itemsize]
    assert_same(got, want.astype(got.dtype), tolerance, tolerance)


def assert_right(device, inputs, attributes, want, peer=True):
    got = run_op(device, "MatMulNBits", *inputs, **attributes)
    assert got.dtype == inputs[0].dtype
    assert_close(got, want)
    if peer:
        model, feeds = one_node("MatMulNBits", inputs, **attributes)
        model.graph.initializer.extend(from_array(feeds[x], x) for x in list(feeds)[1:])
        del model.graph.input[1:]
        assert_close(got, *run_onnxruntime(model, {"x0": inputs[0]}))


@pytest.mark.parametrize(
    ("bits", "block_size", "zeros", "dtype"),
    [
        (4, 32, None, np.float32),
        (4, 16, "packed", np.float32),
        (4, 128, "float", np.float32),
        (4, 32, "packed", np.float16),
        (4, 64, "float", np.float16),
        (2, 16, "packed", np.float32),
        (2, 64, None, np.float32),
        (8, 32, "packed", np.float32),
        (8, 16, None, np.float16),
    ],
)
@pytest.mark.parametrize("rows", [1, MANY])
def test_every_kind_of_weights(device, rows, bits, block_size, zeros, dtype):
    inputs, attributes, want = layer(rows, 75, 11, bits, block_size, zeros, dtype)
    bias = np.linspace(-1, 1, 11).astype(dtype)
    assert_right(device, [*inputs, bias], attributes, want + bias)


@pytest.mark.parametrize("rows", [(), 2, 3, (1, 5), (2, 3), 16], ids=str)
def test_rows_in_any_shape(device, rows):
    assert_right(device, *layer(rows, K=640))


@pytest.mark.parametrize("shape", [(1, 2115), (6, 2115), (400, 70)], ids=str)
def test_a_large_product_is_shared_out(device, shape):
    inputs, attributes, want = layer(shape[0], K=600, N=shape[1])
    model, feeds = one_node("MatMulNBits", inputs, **attributes)
    assert_close(*session(model, device, threads=3).run(None, feeds), want)


def test_a_large_layer_is_unpacked_a_panel_at_a_time(device, monkeypatch):
    monkeypatch.setattr(f"gpurt.devices.{device}.packed_gemm._PANEL_BYTES", 1)
    monkeypatch.setattr("gpurt.devices.cpu.packed_gemm.HAS_AVX512", False)
    assert_right(device, *layer(MANY, N=300, block_size=16, zeros="packed"))


@pytest.mark.parametrize(("bits", "block_size"), [(4, 48), (4, 7), (2, 10), (8, 3)])
def test_block_sizes_that_onnxruntime_refuses(device, bits, block_size):
    assert_right(device, *layer(2, bits=bits, block_size=block_size, zeros="packed"), peer=False)


@pytest.mark.parametrize("zeros", [None, "packed", "float"])
def test_g_idx_says_which_block_scales_each_row_of_the_weights(device, zeros):
    groups = i32(np.random.default_rng(1).permutation(96) // 32)
    # Beside g_idx, onnxruntime's CPU kernel takes every packed zero point to be 8.
    assert_right(device, *layer(3, K=96, zeros=zeros, groups=groups), peer=zeros != "packed")


def test_older_files_have_flat_parameters_and_any_accuracy_gives_the_best(device):
    (a, b, scales, zeros, _), attributes, want = layer(1, block_size=16, zeros="packed")
    inputs = [a, b, scales.ravel(), zeros.ravel()]
    assert_right(device, inputs, attributes, want)
    assert_right(device, inputs, attributes | {"accuracy_level": 4}, want, peer=False)


def test_bfloat16(device):
    assert_right(device, *layer(1, dtype=ml_dtypes.bfloat16), peer=False)


def test_no_rows_and_no_weights(device):
    assert_right(device, *layer(0))
    (a, b, scales, *_), attributes, want = layer(2)
    inputs = [a, b[:0], scales[:0], None, None, bias := a[0, :11]]
    assert_right(device, inputs, attributes, np.zeros_like(want) + bias, peer=False)


def test_constant_weights_stay_packed_and_a_strided_input_replays(device):
    source = """g (float[N, 81] x) => (y) {
        from = Constant <value_ints = [1]> ()  to = Constant <value_ints = [81]> ()
        a = Slice(x, from, to, from)
        y = com.microsoft.MatMulNBits <K = 80, N = 11, block_size = 32> (a, b, s) }"""
    (a, b, scales, *_), _, want = layer(3)
    loaded = session(graph(source, constants={"b": b, "s": scales}), device)
    constants = loaded._engine.plan(loaded._engine.outputs).graph.constants
    assert max(x.nbytes for x in constants.values()) == b.nbytes
    for rows in 1, 3, 1, 3, 1, 3:
        assert_close(*loaded.run(None, {"x": np.pad(a, [(0, 0), (1, 0)])[:rows]}), want[:rows])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"bits": 3}, gpurt.UnsupportedError, "bits is 3"),
        ({"weight_prepacked": 1}, gpurt.UnsupportedError, "weight_prepacked"),
        ({"block_size": 0}, gpurt.ModelError, "block_size is 0"),
        ({"N": -1}, gpurt.ModelError, "N is -1"),
        ({"N": 12}, gpurt.InputError, "B has shape"),
        ({"K": 96}, gpurt.InputError, "A has shape"),
        ({"bits": 8}, gpurt.InputError, "B has shape"),
        ({2: np.ones((11, 3), np.float16)}, gpurt.ModelError, "input 2"),
        ({2: np.ones((3, 11), np.float32)}, gpurt.InputError, "scales has shape"),
        ({3: np.ones((11, 3), np.uint8)}, gpurt.InputError, "zero_points has shape"),
        ({4: i32([0] * 79)}, gpurt.InputError, "g_idx has shape"),
        ({4: i32([3] * 80)}, gpurt.InputError, "g_idx must be from 0 to 2"),
        ({5: np.ones(10, np.float32)}, gpurt.InputError, "the bias has shape"),
    ],
)
def test_what_does_not_fit_is_named(device, changes, error, message):
    inputs, attributes, _ = layer(1)
    inputs = [changes.get(i, x) for i, x in enumerate([*inputs, None])]
    attributes |= {name: value for name, value in changes.items() if isinstance(name, str)}
    with pytest.raises(error, match=message):
        run_op(device, "MatMulNBits", *inputs, **attributes)
