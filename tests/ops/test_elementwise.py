"""Arithmetic, logic and activations: what the standard's own tests leave out."""

import math

import numpy as np
import pytest

import gpurt

from models import INF, NAN, assert_same, bools, f16, f32, f64, i8, i32, i64, run_op, text, u8

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
slow = pytest.mark.slow


def awkward(dtype):
    """Zeros, subnormals, extremes and a few ordinary numbers, with both signs."""
    limits = np.finfo(dtype)
    small = [0, limits.smallest_subnormal, limits.smallest_normal / 3, limits.smallest_normal]
    values = np.array([*small, 0.1, 0.5, 1, 2.5, 3, 1e4, limits.max, INF, NAN], dtype)
    return np.concatenate([values, -values])


FLOATS = [np.float32, pytest.param(np.float64, marks=slow), pytest.param(np.float16, marks=slow)]
BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
}
UNARY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Reciprocal": np.reciprocal,
    "Sign": lambda x: np.sign(x) + x.dtype.type(0),
    "IsNaN": np.isnan,
    "IsInf": np.isinf,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary_results_are_exact_with_subnormals(device, name, dtype):
    x = awkward(dtype)
    assert_same(run_op(device, name, x[:, None], x), BINARY[name](x[:, None], x))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary_results_are_exact_with_subnormals(device, name, dtype):
    x = awkward(dtype)
    assert_same(run_op(device, name, x), UNARY[name](x))


@pytest.mark.parametrize(("name", "function"), [("Max", np.maximum), ("Min", np.minimum)])
def test_extremes_keep_subnormals_and_nan(device, name, function):
    x = awkward(np.float32)
    np.testing.assert_array_equal(run_op(device, name, x[:, None], x), function(x[:, None], x))


@pytest.mark.parametrize(("fmod", "function"), [(0, np.remainder), (1, np.fmod)])
def test_float_mod(device, fmod, function):
    x = awkward(np.float32)
    assert_same(run_op(device, "Mod", x[:, None], x, fmod=fmod, opset=28), function(x[:, None], x))


def test_log_of_a_subnormal_is_finite(device):
    x = awkward(np.float32)
    assert_same(run_op(device, "Log", x), np.log(x), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int64, np.int8, pytest.param(np.int32, marks=slow)])
def test_integer_division_truncates_and_never_traps(device, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    a, b = np.array([[-11, 11, -11, high, low, low], [3, -3, -3, 3, -1, 3]], dtype)
    assert_same(
        run_op(device, "Div", a, b), np.array([-3, -3, 3, high // 3, low, -(-low // 3)], dtype)
    )
    assert_same(run_op(device, "Mod", a, b), np.array([1, -1, -2, 1, 0, 1], dtype))
    assert_same(run_op(device, "Mod", a, b, fmod=1), np.array([-2, 2, -2, 1, 0, -2], dtype))


@pytest.mark.parametrize("name", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(device, name):
    with pytest.raises(gpurt.InputError, match=f"{name}.*division by zero"):
        run_op(device, name, i64([4, 5]), i64([2, 0]))
    assert_same(run_op(device, name, i64([]), i64([0])), i64([]))


def test_integers_wrap(device):
    assert_same(run_op(device, "Abs", i8([-128, -5])), i8([-128, 5]))
    assert_same(run_op(device, "Mul", i32([2**30, -7]), i32([6, 3])), i32([-(2**31), -21]))
    assert_same(run_op(device, "Sign", u8([0, 200])), u8([0, 1]))


def test_integer_powers_are_exact(device):
    bases, exponents = i64([3, -2, 2, 1, -1, -1, 0]), i32([39, 3, -1, -5, -3, -2, 0])
    assert_same(run_op(device, "Pow", bases, exponents), i64([3**39, -8, 0, 1, -1, 1, 1]))
    assert_same(
        run_op(device, "Pow", i64([3, 9, 2, 2]), f32([5, 0.5, 0.5, 60])), i64([243, 3, 1, 2**60])
    )
    assert_same(run_op(device, "Pow", f32([-1, 2]), i64([2**24 + 1, -2])), f32([-1, 0.25]))


@pytest.mark.parametrize(
    ("direction", "want"), [("LEFT", [-6, -128, 0, 0, 0]), ("RIGHT", [-2, 0, -1, -1, 0])]
)
def test_shifts_out_of_range(device, direction, want):
    x, counts = i8([-3, 1, -3, -3, 3]), i8([1, 7, 8, -1, 100])
    assert_same(run_op(device, "BitShift", x, counts, direction=direction, opset=28), i8(want))


def test_clip_in_each_version(device):
    x, largest = f32([-INF, -2, 0.5, 2, INF, NAN]), np.finfo(np.float32).max
    assert_same(
        run_op(device, "Clip", x, min=-1.0, max=1.0, opset=7), f32([-1, -1, 0.5, 1, 1, NAN])
    )
    assert_same(run_op(device, "Clip", x, None, f32(1)), f32([-largest, -2, 0.5, 1, 1, NAN]))
    assert_same(run_op(device, "Clip", i64([1, 2**62 + 1]), i64(2)), i64([2, 2**62 + 1]))
    assert_same(run_op(device, "Clip", f32(0), f32([3]), f32([1])), f32(1))


@pytest.mark.parametrize(
    ("name", "shapes", "message"),
    [
        ("Add", [(2, 3), (4,)], "broadcast"),
        ("Add", [(20_000,), (4,)], "broadcast"),
        ("PRelu", [(1, 3), (2, 3)], "broadcasts to"),
        ("Clip", [(3,), (3,)], "scalar"),
        ("SwiGLU", [(2, 3), (1, 3)], "equal shapes"),
    ],
)
def test_shapes_that_do_not_go_together(device, name, shapes, message):
    with pytest.raises(gpurt.InputError, match=f"{name}.*{message}"):
        run_op(device, name, *[np.ones(shape, np.float32) for shape in shapes], opset=28)


def test_rank_zero_and_empty(device):
    assert_same(run_op(device, "Add", f32(1), f32(2)), f32(3))
    assert_same(run_op(device, "Where", bools(True), f32(1), f32(2)), f32(1))
    assert_same(run_op(device, "Erf", f32(0)), f32(0))
    tall, empty = np.ones((20_000, 1), np.float32), np.ones(0, np.float32)
    assert_same(run_op(device, "Add", tall, empty), tall + empty)


def test_where_on_complex_numbers(device):
    a, b = np.complex128([1j, 2]), np.complex128([3, 4j])
    assert_same(run_op(device, "Where", bools([True, False]), a, b), np.complex128([1j, 4j]))


@pytest.mark.parametrize("count", [1, 20_000])
def test_strings_compare_and_are_selected(device, count):
    a, b = text(["a", "öl"] * count), text(["a", "b"] * count)
    assert_same(run_op(device, "Equal", a, b), bools([True, False] * count))
    assert_same(run_op(device, "Where", a != b, a, text("")), text(["", "öl"] * count))


@pytest.mark.parametrize("count", [1, 3, 40])
@pytest.mark.parametrize("name", ["Mean", pytest.param("Max", marks=slow)])
def test_any_number_of_inputs(device, name, count):
    inputs = [f16([2000 + 2 * i, i]) for i in range(count)]
    want = getattr(np, name.lower())(f64(inputs), axis=0)
    assert_same(run_op(device, name, *inputs), f16(want))


def test_no_input_of_a_sum_is_optional(device):
    with pytest.raises(gpurt.ModelError, match="Sum.*is required"):
        run_op(device, "Sum", f32([1]), None)


def test_erf_is_good_to_the_last_bits(device):
    x = np.concatenate([np.linspace(-6, 6, 50_000), np.geomspace(1e-30, 1, 997), [INF, -INF, NAN]])
    want = f32([math.erf(value) for value in f32(x)])
    assert_same(run_op(device, "Erf", f32(x)), want, rtol=3e-7)
    assert_same(run_op(device, "Erf", f32([4, -30])), f32([1, -1]))


def _softplus(x):
    return np.logaddexp(0, x)


ACTIVATIONS = [
    ("Relu", {}, lambda x: np.maximum(x, 0)),
    ("Sigmoid", {}, lambda x: np.exp(-_softplus(-x))),
    ("Softplus", {}, _softplus),
    ("Mish", {}, lambda x: x * np.tanh(_softplus(x))),
    ("Swish", {"alpha": 2.0}, lambda x: x * np.exp(-_softplus(-2 * x))),
    ("Elu", {}, lambda x: np.where(x < 0, np.expm1(x), x)),
    ("Celu", {"alpha": 2.0}, lambda x: np.where(x < 0, 2 * np.expm1(x / 2), x)),
    ("HardSwish", {}, lambda x: x * np.clip(x / 6 + 0.5, 0, 1)),
    ("Gelu", {}, lambda x: x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2),
]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("name", "attributes", "function"), ACTIVATIONS)
def test_activations_hold_up_in_the_tails(device, name, attributes, function, dtype):
    x = np.array([-6e4, -100, -30, -2, -1e-4, 0, 1e-4, 2, 30, 100, 6e4, NAN], dtype)
    got = run_op(device, name, x, opset=28, **attributes)
    assert_same(got, function(f64(x)).astype(dtype), rtol=32 * np.finfo(dtype).eps, atol=1e-37)


def test_shrink_on_integers(device):
    assert_same(
        run_op(device, "Shrink", i8([-5, -1, 2, 5]), lambd=1.5, bias=1.5), i8([-3, 0, 0, 3])
    )


def test_broadcasting_before_opset_7(device):
    x, channels = np.full((2, 3, 3), -1, np.float32), f32([1, 2, 3])
    assert_same(run_op(device, "Add", x, channels, broadcast=1, opset=6), x + channels)
    down = channels[:, None]
    assert_same(run_op(device, "Add", x, channels, broadcast=1, axis=1, opset=6), x + down)
    assert_same(run_op(device, "PRelu", x, channels, opset=6), x * down)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("Exp", np.exp),
        ("Expm1", np.expm1),
        ("Tanh", np.tanh),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_exponentials_over_the_whole_range(device, name, function):
    sizes = np.concatenate([np.linspace(0, 110, 20_000), np.geomspace(1e-30, 1e30, 2000)])
    x = f32([*sizes, *-sizes, INF, -INF, NAN])
    assert_same(run_op(device, name, x, opset=29), f32(function(f64(x))), rtol=4e-7, atol=2e-38)
    assert_same(run_op(device, name, f32([0, -INF]), opset=29), f32(function(f64([0, -INF]))))
