"""Cast, CastLike, BitCast and the forms of Constant."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import gpurt

from models import (
    INF,
    NAN,
    assert_same,
    bools,
    f16,
    f32,
    f64,
    graph,
    i8,
    i16,
    i32,
    i64,
    run_op,
    session,
    step_types,
    text,
    u8,
    u64,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

E4M3, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
SMALL_FLOATS = [
    ml_dtypes.bfloat16,
    E4M3,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e5m2fnuz,
    ml_dtypes.float4_e2m1fn,
]


def cast(device, x, dtype, op_type="Cast", opset=28, **attributes):
    to = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return run_op(device, op_type, x, to=to, opset=opset, **attributes)


def every_code(dtype):
    return np.arange(2 ** ml_dtypes.finfo(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}")


def test_strings_to_numbers(device):
    spelled = text(["1.5", "-2E2", "5e-1", "+INF", "-Inf", "nan"])
    assert_same(cast(device, spelled, np.float32), f32([1.5, -200, 0.5, INF, -INF, NAN]))
    whole = text([str(2**53 + 1), str(-(2**63)), "007", "100.5"])
    assert_same(cast(device, whole, np.int64), i64([2**53 + 1, -(2**63), 7, 100]))
    assert_same(cast(device, text(str(2**64 - 1)), np.uint64), u64(2**64 - 1))
    assert_same(cast(device, text(["0", "1", "-3"]), bool), bools([False, True, True]))
    assert_same(cast(device, text(["17", "1e9"]), E4M3), np.array([16, 448], E4M3))
    with pytest.raises(gpurt.InputError, match="Cast.*'twelve'"):
        cast(device, text(["twelve"]), np.int32)


def test_numbers_to_strings(device):
    want = text(["1", "-2.5", "0.1", "0.33333334", "NaN", "INF", "-INF"])
    assert_same(cast(device, f32([1, -2.5, 0.1, 1 / 3, NAN, INF, -INF]), object), want)
    assert_same(cast(device, bools([[True, False]]), object), text([["1", "0"]]))
    assert_same(cast(device, u64(2**64 - 1), object), text(str(2**64 - 1)))


def test_floats_out_of_an_integers_range(device):
    x = f32([-2.9, 300.5, NAN, 3e9, -3e9, 1e19, -INF])
    low, high = -(2**31), 2**31 - 1
    assert_same(cast(device, x, np.int32), i32([-2, 300, 0, high, low, high, low]))
    assert_same(cast(device, x, np.uint8), u8([254, 44, 0, 255, 0, 255, 0]))
    assert_same(cast(device, x[2:], np.int64), i64([0, 3e9, -3e9, 2**63 - 1, -(2**63)]))
    assert_same(cast(device, f64([-1, 1e19, INF]), np.uint64), u64([2**64 - 1, 10**19, 2**64 - 1]))
    assert_same(cast(device, f16([-INF, 7.5]), np.int32), i32([low, 7]))


def test_subnormals_survive_casts(device):
    tiny = f32([1e-45, -1e-40, 0, -0.0, NAN])
    assert_same(cast(device, tiny, np.float64), f64(tiny))
    assert_same(cast(device, f64(tiny), np.float32), tiny)
    assert_same(cast(device, tiny, bool), bools([True, True, False, False, True]))
    assert_same(cast(device, f64([1e-300, 256, -INF, -0.0]), bool), bools([1, 1, 1, 0]))


def test_integers_keep_their_low_bits(device):
    assert_same(run_op(device, "CastLike", i64([200, -129, 2**40 + 5]), i8([])), i8([-56, 127, 5]))
    for dtype in (ml_dtypes.int4, ml_dtypes.uint2):
        assert_same(cast(device, i32(range(-20, 20)), dtype), i32(range(-20, 20)).astype(dtype))


def test_a_chain_of_casts_keeps_every_step(device):
    model = graph("""g (float[N] x) => (float[N] y) {
        whole = Cast <to = 6> (x)
        y = Cast <to = 1> (whole)
    }""")
    assert_same(session(model, device).run(None, {"x": f32([2.9, -2.9, -0.6])}), [f32([2, -2, 0])])


def test_a_cast_to_the_same_type_is_no_step(device):
    model = graph("g (float[N] x) => (float[N] y) { same = CastLike(x, x) y = Neg(same) }")
    assert step_types(session(model, device, optimize=False)) == ["Neg"]


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn])
def test_rounding_at_and_beside_every_tie(device, dtype):
    values = np.unique(f64(every_code(dtype).view(dtype)))
    values = values[np.isfinite(values)]
    beyond = 2 * values[-1] - values[-2]
    ties = f32(np.convolve([-beyond, *values, beyond], [0.5, 0.5], "valid"))
    beside = [np.nextafter(ties, side) for side in f32([-INF, INF])]
    x = np.concatenate([f32(values), ties, *beside, f32([INF, -INF, NAN, -0.0])])
    assert_same(cast(device, x, dtype, saturate=0), x.astype(dtype))


@pytest.mark.parametrize(("dtype", "step"), [(np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)])
def test_doubles_round_only_once(device, dtype, step):
    just_over_a_tie = f64([1 + step / 2 + 2**-40])
    assert_same(cast(device, just_over_a_tie, dtype), np.array([1 + step], dtype))


def test_saturation_by_version(device):
    x, fnuz = f32([900, -INF, 460, 17, 19, NAN]), ml_dtypes.float8_e4m3fnuz
    assert_same(cast(device, x, E4M3), np.array([448, -448, 448, 16, 20, NAN], E4M3))
    assert_same(cast(device, x[:2], fnuz), np.array([240, -240], fnuz))
    assert_same(cast(device, x[:2], fnuz, opset=21), np.array([240, NAN], fnuz))


@pytest.mark.parametrize(
    ("attributes", "want"),
    [
        ({"round_mode": "up"}, [2, 2, 4, 2.0**-127, 2.0**127, NAN]),
        ({"round_mode": "down"}, [1, 1, 4, 2.0**-127, 2.0**127, NAN]),
        ({"round_mode": "nearest", "saturate": 0}, [1, 2, 4, NAN, NAN, NAN]),
    ],
)
def test_rounding_to_a_power_of_two(device, attributes, want):
    got = cast(device, f32([1.25, 1.5, 4, 0, INF, NAN]), E8M0, **attributes)
    assert_same(f32(got), f32(want))


@pytest.mark.parametrize("dtype", [*SMALL_FLOATS, E8M0])
def test_bit_cast_of_every_code(device, dtype):
    codes = every_code(dtype)
    if dtype == ml_dtypes.float4_e2m1fn:
        codes = codes.view(ml_dtypes.uint4)
    values = codes.view(dtype)
    assert_same(cast(device, codes, dtype, "BitCast"), values)
    numbers = ~np.isnan(f32(values))
    assert_same(cast(device, values[numbers], codes.dtype, "BitCast"), codes[numbers])


def test_bit_cast_needs_equal_widths(device):
    assert_same(cast(device, f32(1), np.int32, "BitCast"), i32(0x3F800000))
    with pytest.raises(gpurt.ModelError, match="BitCast"):
        cast(device, f32([1]), np.int16, "BitCast")


@pytest.mark.parametrize(
    ("attribute", "want"),
    [
        ({"value_float": 0.0}, f32(0)),
        ({"value_int": 0}, i64(0)),
        ({"value_string": ""}, text("")),
        ({"value_floats": [1.5]}, f32([1.5])),
        ({"value_ints": [2**53 + 1, -1]}, i64([2**53 + 1, -1])),
        ({"value_strings": ["a", "öl"]}, text(["a", "öl"])),
        ({"value": i16([-300])}, i16([-300])),
        ({"value": u64([2**64 - 1])}, u64([2**64 - 1])),
        ({"value": bools([True, False])}, bools([True, False])),
    ],
)
def test_forms_of_constant(device, attribute, want):
    assert_same(run_op(device, "Constant", **attribute), want)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_a_sparse_constant_is_dense(device, indices):
    parts = map(numpy_helper.from_array, (f32([5, 7]), i64(indices)))
    got = run_op(device, "Constant", sparse_value=helper.make_sparse_tensor(*parts, [2, 3]))
    assert_same(got, f32([[0, 5, 0], [0, 0, 7]]))


@pytest.mark.parametrize("to", [TensorProto.UNDEFINED, TensorProto.COMPLEX64, 999])
def test_a_cast_to_no_such_type(device, to):
    with pytest.raises(gpurt.ModelError, match="Cast"):
        run_op(device, "Cast", f32([1]), to=to)


def test_complex_numbers_cannot_be_cast(device):
    with pytest.raises(gpurt.ModelError, match="CastLike.*complex64"):
        run_op(device, "CastLike", np.complex64([1]), f32([1]))


def test_every_float16_widens_and_every_tie_narrows(device):
    halves = every_code(np.float16).view(np.float16)
    assert_same(cast(device, halves, np.float32), f32(halves))
    ties = (f32(halves).view(np.int32) + 0x1000).view(np.float32)
    ties = np.concatenate([ties, f32(halves) + np.float32(2**-25), f32([1e-40, 65520, 1e9])])
    x = np.concatenate([ties, *(np.nextafter(ties, side) for side in f32([-INF, INF]))])
    assert_same(cast(device, x, np.float16), f16(x))
