"""A formula's compiled loop gives the bits that numpy does, whatever the types and strides."""

import math

import numpy as np
import pytest
from tapes import channels_last, is_channels_last, replayed

from gpurt.devices import formula as f
from gpurt.devices.cpu import CpuNamespace, elementwise
from gpurt.devices.cpu.support import primitives, stages
from gpurt.devices.formula import Formula, Term

DTYPES = [np.dtype(code) for code in "?bBhHiIqQffffd"]
COMPARISONS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]
BITWISE = {"invert": 1, "bitwise_and": 2, "bitwise_or": 2, "bitwise_xor": 2}
NUMERIC = {"absolute": 1, "negative": 1, "clamp": 3}
NUMERIC |= dict.fromkeys(["add", "subtract", "multiply", "maximum", "minimum"], 2)
APPROXIMATED = ["erf", "exp", "expm1", "gelu", "sigmoid", "tanh"]
REAL = dict.fromkeys(["ceil", "floor", "rint", "sqrt", *APPROXIMATED], 1)
PRIMITIVES = {"b": BITWISE, "f": NUMERIC | REAL | {"divide": 2, "fmod": 2}}
PRIMITIVES["i"] = PRIMITIVES["u"] = BITWISE | NUMERIC | {"left_shift": 2, "right_shift": 2}
EDGES = [0, -0.0, 0.5, 1.5, -2.5, 1e-42, 255.5, -129, 65520, 2**31, -(2**31), 2**63, 2**64]


def pick(rng, options):
    return options[rng.integers(len(options))]


def elements(rng, shape, dtype):
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype.kind == "f":
        rare, usual = rng.choice([*EDGES, np.inf, -np.inf, np.nan], shape), rng.normal(0, 3, shape)
    else:
        rare, usual = rng.integers(-(2**63), 2**63, shape), rng.integers(-3, 34, shape)
    return np.where(rng.random(shape) < 0.25, rare, usual).astype(dtype)


def operand(rng, shape, dtype):
    """An array that broadcasts to the shape, and lies in any way."""
    shape = [n if rng.random() < 0.8 else 1 for n in shape[pick(rng, [0, 0, 0, 1, len(shape)]) :]]
    order, steps = rng.permutation(len(shape)), rng.choice([1, 1, 1, 1, 2, -1], len(shape))
    order = order if rng.random() < 0.4 else np.sort(order)
    whole = elements(rng, [shape[i] * abs(steps[i]) for i in order], dtype)
    return whole.transpose(np.argsort(order))[(*[slice(None, None, s) for s in steps], ...)]


def random_formula(rng, dtypes):
    terms = [*(inputs := [Term(dtype) for dtype in dtypes])]

    def other(dtype):
        known = f.literal(elements(rng, (), dtype), dtype)
        return known if rng.random() < 0.3 else pick(rng, terms).astype(dtype)

    for _ in range(rng.integers(1, 6)):
        x = terms[-1].astype(pick(rng, [terms[-1].dtype, pick(rng, DTYPES)]))
        name, count = pick(rng, list(PRIMITIVES[x.dtype.kind].items()))
        terms.append(f.call(name, x, *[other(x.dtype) for _ in range(count - 1)]))
        if rng.random() < 0.2:
            test = f.call(pick(rng, COMPARISONS), x, other(x.dtype), dtype=f.BOOL)
            terms.append(f.where(test, terms[-1], other(x.dtype)))
    return Formula.of(inputs, terms[-1])


def assert_same_bits(got, want):
    """Which NaN comes out is the processor's choice."""
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    bits = [np.where(x != x, np.ones((), x.dtype), x).view(f"u{x.itemsize}") for x in (got, want)]
    np.testing.assert_array_equal(*bits)
    np.testing.assert_array_equal(got != got, want != want)


def check(formula, *inputs, threads=1, spare=()):
    want = np.array(primitives.interpreter(formula)(*inputs))
    run = elementwise.evaluator(formula, spare)
    got = replayed(lambda *given: run(CpuNamespace(threads), *given), *inputs)
    assert_same_bits(got, want)
    return got


@pytest.mark.parametrize("seed", range(200))
@np.errstate(all="ignore")
def test_random_formulas(seed):
    rng = np.random.default_rng(seed)
    dtypes = [pick(rng, DTYPES) for _ in range(rng.integers(1, 4))]
    shape = [pick(rng, [1, 2, 3, 7, 16, 37]) for _ in range(rng.integers(4))]
    check(random_formula(rng, dtypes), *[operand(rng, shape, dtype) for dtype in dtypes])


@pytest.mark.parametrize("source", ["?", "i1", "u4", "i8", "u8", "f2", "f4", "f8"])
@np.errstate(all="ignore")
def test_conversions(source):
    x = elements(np.random.default_rng(0), 333, np.dtype(source))
    for target in {"?", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8"} - {source}:
        check(f.traced(Term.astype, x.dtype, dtype=target), x)


@pytest.mark.parametrize("name", APPROXIMATED)
@np.errstate(all="ignore")
def test_approximated_functions_over_all_magnitudes(name):
    x = np.arange(0, 2**32, 40_009, dtype=np.uint32).view(np.float32)
    check(f.traced(lambda x: f.call(name, x), x.dtype), x)


def snake(x, alpha):
    wave = f.call("sin", x * alpha)
    return x + wave * wave * f.sigmoid(alpha)


@pytest.mark.parametrize("spare", [(), (0,)], ids=str)
def test_threads_share_a_formula_of_several_passes_which_keeps_its_layout(spare):
    rng = np.random.default_rng(0)
    x, alpha = (rng.standard_normal(shape, np.float32) for shape in [(1, 21, 99, 99), (21, 1, 1)])
    x = channels_last(x)
    got = check(f.traced(snake, x.dtype, x.dtype), x, alpha, threads=3, spare=spare)
    assert is_channels_last(got)
    assert (got is x) == bool(spare)


def test_unaligned_and_empty_arrays():
    x = np.zeros(81, np.uint8)[1:].view(np.float32)
    x[:] = range(20)
    formula = f.traced(lambda x, y: x * y + 1, x.dtype, x.dtype)
    check(formula, x, np.ones((3, 1), np.float32))
    check(formula, x, np.ones((0, 1), np.float32))


def test_a_formula_is_compiled_only_once_it_has_done_enough_work(monkeypatch):
    compiled, xp = [], CpuNamespace()
    monkeypatch.setattr(stages, "run", lambda *_: compiled.append(True))
    run = elementwise.evaluator(f.traced(lambda x: -abs(-abs(x * x)), np.dtype(np.int16)))
    run(xp, np.ones(1000, np.int16))
    assert not compiled
    run(xp, np.ones(elementwise.COMPILING // 4, np.int16))
    assert compiled


def test_erf_of_few_and_of_many_doubles():
    x = np.linspace(-5, 5, 5000)
    many, few = (f.evaluate(CpuNamespace(), f.erf, part) for part in (x, x[::10]))
    assert_same_bits(many[::10], few)
    assert few[250] == math.erf(x[2500])
