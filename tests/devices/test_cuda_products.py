"""The GPU's tiled products: each tile, each way of reading an operand, and what they cost."""

from contextlib import contextmanager

import numpy as np
import pytest

import gpurt
from gpurt.devices.epilogue import Activation, Epilogue
from gpurt.devices.plain import convolution as plain
from gpurt.windows import slide

from integer_layers import expected, random_codes, random_layer, run_layer
from models import assert_same, graph, session

pytestmark = pytest.mark.cuda

LEAKY = Activation(0.1, -1.0, 6.0)
SAME = {"pads": (1, 1, 1, 1)}
LAYOUTS = {  # from images stored channels-last
    "last": lambda x: x.transpose(0, 3, 1, 2),
    "first": lambda x: x.transpose(0, 3, 1, 2).copy(),
    "cropped": lambda x: x.transpose(0, 3, 1, 2)[:, :, ::-1, 1:],
}


@contextmanager
def namespace(device, **options):
    nothing = graph("g (float x) => (float y) { y = Identity(x) }")
    loaded = gpurt.InferenceSession(nothing, gpurt.SessionOptions(**options), device=device)
    with loaded._engine.device() as xp:
        yield xp


@pytest.fixture
def only_tile(monkeypatch):
    """Has one tile of a list chosen, unless it does not fit the card."""
    from gpurt.devices.cuda.support import filters, tilings

    def forget():
        tilings.choose.cache_clear(), filters._product.cache_clear()

    def offer(name, number):
        tiles, tilings_of = getattr(tilings, name), tilings._tilings

        def favoured(*arguments):
            penalty = 0 if arguments[-1] == tiles[number] else 1e9
            return [x._replace(cost=x.cost + penalty) for x in tilings_of(*arguments)]

        monkeypatch.setattr(tilings, "_tilings", favoured)
        forget()

    yield offer
    forget()


def check_floats(image, bank, dtype, layout="last", tolerance=1e-5, **attributes):
    """`bank` is groups, filters and channels of a group, and the kernel's side."""
    rng, (groups, filters, channels, side) = np.random.default_rng(0), bank
    stored = rng.normal(size=(*image, groups * channels)).astype(dtype)
    x, options = LAYOUTS[layout](stored), attributes.pop("options", {})
    window = slide(x.shape[2:], (side, side), **attributes)
    w = rng.normal(size=(groups, filters, channels, window.taps)) / side / channels**0.5
    shapes = groups * filters, (len(x), groups * filters, *window.output)
    arrays = [a.astype(dtype) for a in (w, *(rng.normal(size=shape) for shape in shapes))]
    with namespace("cuda", **options) as xp:
        w, *addends = map(xp.upload, arrays)
        kernels, seen = xp.kernels.convolution, LAYOUTS[layout](xp.upload(stored))
        convolve, w = (kernels.dense, w) if channels > 1 else (kernels.depthwise, w[:, :, 0])
        y = xp.to_host(convolve(xp, seen, w, window, Epilogue(*addends, LEAKY)))
    w, bias, residual = (a.astype(np.float64) for a in arrays)
    with namespace("cpu") as xp:
        sums = plain.dense(xp, x.astype(np.float64), w, window, Epilogue(bias)) + residual
    wanted = np.clip(np.where(sums < 0, sums * 0.1, sums), -1, 6)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("number", range(10))
def test_each_tile_of_floats(only_tile, number):
    only_tile("_ON_LANES", number)
    check_floats((2, 9, 8), (1, 132, 20, 3), "f4", **SAME)


@pytest.mark.parametrize("number", range(8))
def test_each_tile_of_integers(only_tile, number):
    only_tile("_ON_TENSOR_CORES", number)
    rng, window = np.random.default_rng(0), slide((9, 8), (3, 3), **SAME)
    layer = random_layer(rng, (1, 68, 96, 9), "uint8", "int32")
    arguments = layer, random_codes(rng, (2, 96, 9, 8), "uint8"), 1.0, 200, window
    assert_same(run_layer("cuda", *arguments), expected(*arguments))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("bank", [(12, 1, 1), (16, 1, 1), (2, 4, 16)], ids=str)
def test_integers_with_their_channels_last(bank, dtype):
    rng, window = np.random.default_rng(0), slide((45, 46), (3, 3), **SAME)
    layer = random_layer(rng, (*bank, 9), "uint8", dtype)
    stored, view = random_codes(rng, (2, 45, 46, bank[0] * bank[2]), dtype), LAYOUTS["last"]
    y = run_layer("cuda", layer, stored, 0.07, 99, window, view=view)
    assert_same(y, expected(layer, view(stored), 0.07, 99, window))


@pytest.mark.parametrize("dtype", ["f2", "f4", "u1"])
def test_pooling_keeps_channels_last(dtype):
    stored = np.random.default_rng(0).integers(0, 9, (2, 5, 6, 8)).astype(dtype)
    window, results = slide((5, 6), (3, 3), strides=(2, 2), **SAME), []
    with namespace("cuda") as xp:
        for layout in ("last", "first"):
            x, pooling = LAYOUTS[layout](xp.upload(stored)), xp.kernels.pooling
            ys = [*pooling.maximum(xp, x, window, 0, True)]
            ys += [pooling.average(xp, x, window, False)] if dtype != "u1" else []
            assert all((y.strides[1] == y.itemsize) == (layout == "last") for y in ys)
            results.append([xp.to_host(y) for y in ys])
    for last, first in zip(*results, strict=True):
        assert_same(last, first)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("bank", [(1, 8, 3, 3), (2, 4, 8, 1), (8, 1, 1, 3)], ids=str)
def test_any_layout(bank, layout):
    check_floats((2, 6, 7), bank, "f4", layout, pads=[bank[3] // 2] * 4)


@pytest.mark.parametrize("bank", [(1, 12, 16, 3), (1, 8, 512, 1), (8, 1, 1, 3)], ids=str)
def test_float16_is_rounded_once(bank):
    side = 5 if bank[2] > 1 else 95  # so that a thread takes eight channels
    check_floats((1, side, side), bank, "f2", tolerance=2**-11 * 1.01)


def test_few_outputs_of_many_deep_filters():
    check_floats((1, 5, 4), (1, 128, 32, 3), "f4", strides=(2, 2), **SAME)


def test_tf32():
    check_floats((1, 5, 5), (1, 8, 16, 3), "f4", tolerance=2e-3, options={"allow_tf32": True})


@pytest.mark.parametrize(
    ("a", "b"), [((2, 1, 19, 70), (3, 70, 21)), ((5, 2048), (2048, 8)), ((7, 1), (1, 1))], ids=str
)
def test_two_variable_matrices_of_bytes(a, b):
    rng = np.random.default_rng(0)
    a, b = random_codes(rng, a, "uint8"), random_codes(rng, b, "int8")
    with namespace("cuda") as xp:
        y = xp.to_host(xp.kernels.gemm.matmul(xp, xp.upload(a), xp.upload(b), np.int32))
    assert_same(y, a.astype(np.int32) @ b)


def test_constant_weights_are_not_rearranged_in_each_run(measure):
    weights = {"w": np.ones((8, 8, 3, 3), "f4"), "d": np.ones((8, 1, 3, 3), "f4")}
    text = """g (float[1, 9, 9, 8] x) => (float[1, 5, 5, 8] y) {
        first = Transpose<perm = [0, 3, 1, 2]>(x)
        a = Conv(first, w)
        b = Conv<group = 8>(a, d)
        y = Transpose<perm = [0, 2, 3, 1]>(b)
    }"""
    loaded = session(graph(text, constants=weights), "cuda")
    with measure() as used:
        (y,) = loaded.run(None, {"x": np.ones((1, 9, 9, 8), "f4")})
    assert (y == 8 * 9 * 9).all()
    assert used.launches == 2
