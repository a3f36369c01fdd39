"""The plain kernels of tabular models give the very bits of the compiled ones."""

import itertools
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import gpurt
from gpurt.devices import hashing
from gpurt.devices.cpu import CpuNamespace
from gpurt.devices.plain import PlainNamespace
from gpurt.ml import columns, counters, forest
from gpurt.ml.columns import Action, Column
from gpurt.ml.keys import LookupTable, Ranges
from gpurt.ml.linear_leaves import LinearLeaves
from gpurt.ml.scoring import Aggregate, Mirror, Scoring, Transform
from gpurt.ml.trees import from_node_lists
from gpurt.ml.vocabulary import Vocabulary
from gpurt.tables.strings import buffers
from gpurt.types import TensorType

from forests import AWKWARD, attributes, random_tree

FLOATS = pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def awkward(rng, shape, dtype, share=0.2):
    x = np.where(rng.random(shape) < share, rng.choice(AWKWARD, shape), 3 * rng.normal(size=shape))
    return x.astype(dtype)


def bits(results):
    """All NaNs count as one."""
    arrays = results if isinstance(results, tuple) else (results,)
    return [
        (x.dtype, x.shape, np.where(x != x, np.nan, x).astype(x.dtype).tobytes()) for x in arrays
    ]


@np.errstate(all="ignore")
def assert_same_bits(compute):
    assert bits(compute(PlainNamespace())) == bits(compute(CpuNamespace()))


def assert_same_prepared(kernel, tables, *inputs):
    assert_same_bits(lambda xp: getattr(xp.kernels, kernel).prepare(xp, *tables)(*inputs))


def assert_same_called(kernel, function, *inputs):
    assert_same_bits(lambda xp: getattr(getattr(xp.kernels, kernel), function)(xp, *inputs))


@pytest.mark.parametrize("aggregate", [Aggregate.SUM, Aggregate.MIN, Aggregate.MAX])
@pytest.mark.parametrize("one_each", [False, True])
def test_a_forest(rng, aggregate, one_each):
    def tree(i):
        voters = [i % 3] if one_each else range(3)
        return random_tree(rng, 6, cuts, lambda: {k: rng.lognormal(0, 9) for k in voters})

    cuts = [[*AWKWARD[:-1], *range(70)]] * 4
    lists = {name: np.array(x) for name, x in attributes("target", *map(tree, range(40))).items()}
    packed = forest.pack(from_node_lists(lists, "target", 3), np.dtype("f4"), aggregate)
    assert packed.sets.size
    for rows in 0, 1, 300:
        x = rng.choice(np.float32([*AWKWARD, *range(70)]), (rows, 4))
        assert_same_prepared("forest", [packed], x)


@FLOATS
def test_scores(rng, dtype):
    for transform, mirror, aggregate in itertools.product(Transform, Mirror, Aggregate):
        width = 1 if mirror else 11
        raw = awkward(rng, (1, 500, width), "f8", 0.05) / rng.choice([1, 8], (500, 1))
        raw[0, 0], labels = 0, np.arange(2 if mirror else width) * 7
        base = rng.choice([0, 0.1], width)
        scoring = Scoring(
            base,
            dtype,
            transform,
            mirror,
            labels,
            aggregate,
            rng.choice([1, 3]),
            by_probability=rng.random() < 0.3,
        )
        for each in scoring, replace(scoring, by_probability=True):
            assert_same_prepared("scores", [each], raw)


@pytest.mark.parametrize("source", [*map(np.dtype, ("f4", "f8", "i8"))], ids=str)
def test_columns(rng, source):
    def step():
        return Action(rng.integers(Action.BELOW)), *rng.choice([*AWKWARD, 0.3, 1.7, 2.5], 2)

    def recipe():
        steps = tuple(step() for _ in range(rng.integers(4)))
        keys = np.array([np.arange(3), [2, 5, 2**60 + 1]][rng.integers(2)])
        if steps or source.kind == "f":
            keys = np.array(AWKWARD[:-1])
        kinds = [None, LookupTable, *[Ranges] * (keys.dtype.kind == "f")]
        kind = kinds[rng.integers(len(kinds))]
        table = kind and kind.build(keys, rng.normal(size=len(keys) + 1))
        return Column(0, int(rng.integers(3)), steps, table)

    whole = rng.choice([-1, 0, 1, 2, 5, 2**60, 2**60 + 1, 2**60 + 2**36 + 1], (300, 3))
    x = awkward(rng, (300, 3), source, 0.5) if source.kind == "f" else whole
    tables = columns.pack([recipe() for _ in range(400)]), [TensorType(source, (3,))]
    assert_same_prepared("columns", [*tables, np.dtype("f4" if source != "f8" else "f8")], [x], 300)


@pytest.mark.parametrize(("value", "message"), [(np.nan, "nan"), (-9, "large"), (2, "refused")])
def test_the_checks_of_columns(value, message):
    table = LookupTable.build(np.array([1.0, 2.0]), np.zeros(3))
    checks = columns.check("large", 9, allow_nan=True), columns.check("nan")
    recipe = Column(0, 0, checks, table, ((np.array([False, True, False]), "refused"),))
    x, xp = np.array([[1.0], [value]]), PlainNamespace()
    make = xp.kernels.columns.prepare(xp, columns.pack([], [recipe]), [TensorType.of(x)], x.dtype)
    assert make([x[:1]], 1).shape == (1, 0)
    with pytest.raises(gpurt.InputError, match=message):
        make([x], 2)


@FLOATS
def test_a_lookup(rng, dtype):
    for keys in np.array(AWKWARD[::2] + AWKWARD[-1:], dtype), np.zeros(0, dtype):
        table = LookupTable.build(keys, np.arange(len(keys) + 1))
        for shape in (), (0, 2), (50, 3):
            assert_same_prepared("lookup", [table], awkward(rng, shape, dtype, 0.8))


def test_a_vocabulary():
    def encode(xp):
        out = np.empty(len(texts) - 1, np.int32)
        xp.kernels.vocabulary.prepare(xp, vocabulary)(buffers(pa.array(texts)[1:]), out)
        return out

    texts = ["skipped", "", "a", "b", "é", "ab", "a\0", "zzzz", "abc", "a"]
    for known in [], ["abc", "é", "", "b", "a\0"]:
        vocabulary = Vocabulary.build({text: i for i, text in enumerate(known)}, 77)
        assert_same_bits(encode)


def test_hashes(rng):
    strings = buffers(pa.array([rng.bytes(n) for n in range(300)], pa.large_binary()))
    plain, compiled = np.zeros((2, 300), np.uint32)
    hashing._interpreted(*strings, plain)
    hashing._compiled()(*strings, compiled)
    assert plain.tolist() == compiled.tolist()
    assert len(set(plain)) == 300


def test_counters(rng):
    hashes, numbers = rng.integers(-4, 4, (200, 2), np.int32), awkward(rng, (200, 2), "f4")
    tests = counters.Term(counters.Kind.HASH_TEST, 1, 2**32 - 1, 2)
    terms = [tests, counters.Term.exceeds(0, 0.5, True), counters.Term.exceeds(1, -1, False)]
    powers = [counters.MIX**power for power in (2, 3, 4)]
    keys = [sum(itertools.compress(powers, on)) % 2**64 for on in np.ndindex(2, 2, 2)]
    values = rng.random((7, 2), np.float32)
    combination = counters.Combination(terms, np.sort(np.array(keys[2:], np.uint64)), values)
    packed = counters.Counters.pack([counters.Combination.coding(0, np.arange(-2, 2)), combination])
    assert_same_prepared("counters", [packed], hashes, numbers)


@FLOATS
def test_linear_models(rng, dtype):
    x = np.hstack(
        [awkward(rng, (99, 20), dtype, 0.01), rng.integers(3, size=(99, 2)).astype(dtype)]
    )
    offsets, weights = np.r_[:21, 23], rng.normal(size=(26, 3)).astype(dtype)
    assert_same_called("linear", "gather_scores", x, 20, offsets, weights)

    terms = np.append(0, rng.integers(5, size=80)).cumsum()
    features, weights = rng.integers(20, size=terms[-1], dtype=np.int32), rng.normal(size=terms[-1])
    models = LinearLeaves(np.arange(0, 80, 4), terms, *rng.normal(size=(2, 80)), features, weights)
    leaves = rng.integers(4, size=(99, 20), dtype=np.int32)
    assert_same_called("linear", "leaf_scores", x, leaves, models, 2)


@FLOATS
def test_support_vectors(rng, dtype):
    x, vectors = (awkward(rng, shape, dtype, 0.01) for shape in [(40, 9), (9, 70)])
    assert_same_called("svm", "radial_basis", x, vectors, 0.01)
    for classes, pairs in (2, 1), (10, 45):
        decisions = awkward(rng, (200, pairs), dtype, 0.001)
        assert_same_called("svm", "vote", decisions, np.arange(classes) * 3)
        assert_same_called("svm", "couple", np.clip(0.5 + decisions / 9, 1e-7, 1 - 1e-7), classes)


@FLOATS
def test_neighbours(rng, dtype):
    x, points = (awkward(rng, shape, dtype, 0.01) for shape in [(40, 9), (9, 70)])
    for power in 1, 2:
        assert_same_called("distances", "distances", x, points, power)
    for k, largest in itertools.product([1, 5, 30], [False, True]):
        assert_same_called("top_k", "top_k", awkward(rng, (50, 30), dtype, 0.7), k, largest)
