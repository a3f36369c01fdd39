import numpy as np
import pytest
from ml_dtypes import float4_e2m1fn, float8_e4m3fn, int4, uint4

import gpurt

from models import assert_same, assert_types_hold, graph, i64, run_onnxruntime, session, step_types

PICKS = [[3, -1, 0], [19, 3, -20]]


def table(code, shape, blocks, zeros=None, dtype=np.float32):
    rng, end = np.random.default_rng(0), 256 if code == np.uint8 else 16
    constants = {"data": rng.integers(0, end, shape).astype(code)}
    constants["scales"] = rng.uniform(-1, 1, blocks).astype(dtype)
    return constants | ({"zeros": rng.integers(0, end, zeros).astype(code)} if zeros else {})


def look_up(constants, indices="int64[N, M]", **attributes):
    inputs = "data, i, scales" + ", zeros" * ("zeros" in constants)
    source = f"g ({indices} i) => (y) {{ y = com.microsoft.GatherBlockQuantized({inputs}) }}"
    return graph(source, constants=constants, GatherBlockQuantized={"block_size": 16} | attributes)


def assert_like_onnxruntime(device, model, picks=PICKS, dtype=np.int64):
    loaded, feeds = session(model, device), {"i": np.array(picks, dtype)}
    (want,) = run_onnxruntime(model, feeds)
    for _ in range(3):
        np.testing.assert_array_equal(got := loaded.run(None, feeds)[0], want, strict=True)
    assert_types_hold(loaded, feeds, {"y": got})
    return loaded


@pytest.mark.parametrize("code", [int4, uint4])
@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 2), (1, 0), (-1, 1), (-2, 1)])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_four_bit_types_on_any_axes(device, code, gather_axis, quantize_axis, with_zeros):
    blocks = [20, 35, 21]
    blocks[quantize_axis] = -(-blocks[quantize_axis] // 16)
    constants = table(code, (20, 35, 21), blocks, with_zeros and blocks)
    model = look_up(constants, gather_axis=gather_axis, quantize_axis=quantize_axis)
    assert_like_onnxruntime(device, model)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("with_zeros", [False, True])
def test_packed_bytes(device, bits, with_zeros):
    zeros = with_zeros and (20, -(-3 * bits // 8))
    constants = table(np.uint8, (20, 5 * bits), (20, 3), zeros, np.float16)
    assert_like_onnxruntime(device, look_up(constants, "int32[N, M]", bits=bits), dtype=np.int32)


@pytest.mark.parametrize(
    ("code", "blocks", "block_size"), [(float8_e4m3fn, (1, 1), 0), (float4_e2m1fn, (20, 2), 16)]
)
def test_floats_may_share_their_scales(device, code, blocks, block_size):
    constants = table(code, (20, 32), blocks)
    scales = constants["scales"].repeat(32 // blocks[1], 1)
    loaded = session(look_up(constants, block_size=block_size), device)
    want = (constants["data"].astype(np.float32) * scales)[i64(PICKS)]
    assert_same(loaded.run(None, {"i": i64(PICKS)}), [want])


@pytest.mark.parametrize(
    ("indices", "picks"), [("int64", 7), ("int64[N]", []), ("int64[N]", [20, 1, -21, 2**40])]
)
def test_one_index_none_and_those_out_of_range_which_pick_zeros(device, indices, picks):
    assert_like_onnxruntime(device, look_up(table(int4, (20, 32), (20, 2)), indices), picks)


@pytest.mark.parametrize(("gather_axis", "quantize_axis"), [(0, 1), (-2, 0)])
def test_a_large_table_stays_packed(device, gather_axis, quantize_axis):
    blocks = (512, 8) if quantize_axis else (32, 128)
    constants = table(int4, (512, 128), blocks, blocks)
    model = look_up(constants, gather_axis=gather_axis, quantize_axis=quantize_axis)
    loaded = assert_like_onnxruntime(device, model)
    assert step_types(loaded) == ["GatherBlockQuantized"]
    held = loaded._engine.plan(loaded._engine.outputs).graph.constants
    assert max(x.nbytes for x in held.values()) == 512 * 128 // 2


@pytest.mark.parametrize(
    ("constants", "attributes", "error", "message"),
    [
        (table(int4, (20, 32), (20, 2)), {"bits": 8}, gpurt.UnsupportedError, "bits is 8"),
        (table(int4, (20, 32), (20, 2)), {"block_size": 0}, gpurt.ModelError, "block_size is 0"),
        (table(int4, (20, 32), (20, 2)), {"gather_axis": 2}, gpurt.InputError, "axis 2"),
        (table(int4, (20, 32), (20, 2)), {"stored": 1}, gpurt.UnsupportedError, "stored"),
        (table(int4, (20, 32), (20, 1)), {}, gpurt.InputError, "scales has shape"),
        (table(np.int8, (20, 32), (20, 2)), {}, gpurt.ModelError, "input 0"),
        (table(np.uint8, (20, 16), (20, 2), (20, 2)), {}, gpurt.InputError, "zero_points has"),
        (table(np.uint8, (20, 16), (20, 2)), {"gather_axis": 1}, gpurt.InputError, "first axis"),
        (table(float8_e4m3fn, (20, 16), (20, 1), (20, 1)), {}, gpurt.ModelError, "zero points"),
    ],
)
def test_what_does_not_fit_is_named(device, constants, attributes, error, message):
    with pytest.raises(error, match=message):
        session(look_up(constants, **attributes), device).run(None, {"i": i64(PICKS)})
