import itertools

import numpy as np
import pytest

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
    one_node,
    run_op,
    session,
    step_types,
    text,
    u8,
    u64,
)

SAMPLES = {
    "int16": i16([5, -7, 300]),
    "int32": i32([5, -7, 2**31 - 1]),
    "int64": i64([2**53 + 1, -(2**63), 2**53]),
    "float": f32([1e-45, -2.5, 0]),
    "double": f64([0.1, 5e-324, 0.1 + 1e-15]),
    "string": text(["né", "", "né\0"]),
}


def listed(prefix, array):
    if array.dtype == object:  # a string tensor would lose its trailing NULs on the way in
        return {f"{prefix}_strings": array.tolist()}
    return {f"{prefix}_tensor": array}


@pytest.mark.parametrize(("keys", "values"), list(itertools.product(SAMPLES, repeat=2)))
def test_label_encoder_for_every_pair_of_types(device, keys, values):
    keys, values = SAMPLES[keys], SAMPLES[values]
    table = listed("keys", keys[:2]) | listed("values", values[:2])
    default = {"i": -1, "f": -0.0, "O": "_Unused"}[values.dtype.kind]
    got = run_op(device, "LabelEncoder", keys[::-1].reshape(3, 1, 1), ml=4, **table)
    assert_same(got, np.array([default, values[1], values[0]], values.dtype).reshape(3, 1, 1))


def test_label_encoder_defaults_follow_the_values_type(device):
    defaults = {"default_int64": 4, "default_float": 1.5, "default_string": "longer than any"}
    for values, want in [
        ({"values_floats": [2.0]}, f32(1.5)),
        ({"values_strings": ["a"]}, text("longer than any")),
    ]:
        assert_same(
            run_op(device, "LabelEncoder", i64(9), keys_int64s=[1], **values, **defaults), want
        )
    tensors = {"keys_tensor": i32([1]), "values_tensor": i16([2]), "default_tensor": i16([77])}
    assert_same(run_op(device, "LabelEncoder", i32([1, 0]), ml=4, **tensors), i16([2, 77]))


@pytest.mark.parametrize("ml", [2, 4])
def test_every_nan_is_one_key_and_so_are_both_zeros(device, ml):
    x = np.array([0x7FC00000, 0xFFC00001, 0x80000000, 0, 1], np.uint32).view(np.float32)
    got = run_op(device, "LabelEncoder", x, ml=ml, keys_floats=[-0.0, NAN], values_int64s=[1, 2])
    assert_same(got, i64([2, 2, 1, 1, -1]))


@pytest.mark.parametrize(("ml", "winner"), [(2, 1), (4, 3)])
def test_which_repeated_key_wins(device, ml, winner):
    for x, keys in [
        (i64([8]), {"keys_int64s": [8, 2, 8]}),
        (text(["a"]), {"keys_strings": list("aba")}),
    ]:
        assert_same(
            run_op(device, "LabelEncoder", x, ml=ml, values_int64s=[1, 2, 3], **keys), i64([winner])
        )


@pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 8, 9, 15, 16, 17, 255, 256, 1_000_000])
def test_tables_of_any_size(device, count):
    rng = np.random.default_rng(0)
    keys = rng.permutation(count) * 2
    x = np.concatenate([rng.integers(-2, 2 * count + 2, 600), [-1, 0, 2 * count - 2, 2 * count]])
    got = run_op(device, "LabelEncoder", x, ml=4, keys_tensor=keys, values_tensor=keys + 1)
    assert_same(got, np.where((x % 2 == 0) & (x >= 0) & (x < 2 * count), x + 1, -1))


@pytest.mark.parametrize("keys", [[0], [-(2**63), 0, 2**63 - 1]])
def test_the_extreme_integers_are_keys_like_any_other(device, keys):
    x = i64([-(2**63), 0, 2**63 - 1])
    got = run_op(device, "LabelEncoder", x, keys_int64s=keys, values_int64s=[7] * len(keys))
    assert_same(got, np.where(np.isin(x, keys), 7, -1))


def test_label_encoder_1_and_category_mapper_go_both_ways(device):
    classes = {"ml": 1, "classes_strings": ["a", "b"], "default_int64": -5, "default_string": "?"}
    assert_same(run_op(device, "LabelEncoder", text(["b", "c"]), **classes), i64([1, -5]))
    assert_same(run_op(device, "LabelEncoder", i64([1, -1, 2]), **classes), text(["b", "?", "?"]))
    cats = {"cats_strings": ["", "b"], "cats_int64s": [30, 20]}
    assert_same(run_op(device, "CategoryMapper", text([["", "B"]]), **cats), i64([[30, -1]]))
    assert_same(run_op(device, "CategoryMapper", i64([[20, 0]]), **cats), text([["b", "_Unused"]]))


@pytest.mark.parametrize(
    ("x", "table", "words"),
    [
        (i64([1]), {"keys_int64s": [1, 2], "values_int64s": [1]}, "2 keys but 1 values"),
        (
            f32([1]),
            {"keys_int64s": [1], "values_int64s": [1]},
            "input is float, but its keys are int64",
        ),
        (i64([1]), {"keys_int64s": [1]}, "exactly one values_"),
    ],
)
def test_a_bad_table_is_refused(x, table, words):
    with pytest.raises(gpurt.ModelError, match=f"LabelEncoder.*{words}"):
        run_op("cpu", "LabelEncoder", x, **table)


def test_one_hot_encoder(device):
    got = run_op(device, "OneHotEncoder", text([["b"], ["z"]]), cats_strings=["c", "b"])
    assert_same(got, f32([[[0, 1]], [[0, 0]]]))
    got = run_op(device, "OneHotEncoder", f32([3.9, -0.5, NAN, -INF]), cats_int64s=[3, 0, -(2**63)])
    assert_same(got, f32([[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 0]]))
    assert_same(
        run_op(device, "OneHotEncoder", i32([1]), cats_int64s=[2**32 + 1, 1]), f32([[0, 1]])
    )
    with pytest.raises(gpurt.InputError, match="OneHotEncoder.*categories"):
        run_op(device, "OneHotEncoder", i64([1, 2]), cats_int64s=[1], zeros=0)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3])
@pytest.mark.parametrize("opset", [9, 11])
def test_one_hot_axes_and_index_ranges(device, axis, opset):
    indices = i64([[0, 2, -1], [-3, -4, 2**32 + 1]])
    wrapped = np.where(indices < 0, indices + 3, indices) if opset == 11 else indices
    want = np.moveaxis(np.where(wrapped[..., None] == np.arange(3), f32(0.5), f32(-INF)), -1, axis)
    assert_same(
        run_op(device, "OneHot", indices, i64(3), f32([-INF, 0.5]), axis=axis, opset=opset), want
    )


@pytest.mark.parametrize(
    "values",
    [
        bools([0, 1]),
        i8([-1, 7]),
        f16([-0.0, 2]),
        f32([1e-45, 0]),
        f64([0, NAN]),
        text(["", "on"]),
        np.complex128([1j, 2]),
    ],
    ids=lambda values: values.dtype.name,
)
def test_one_hot_value_types(device, values):
    want = values[np.eye(7, dtype=int)[[1, 6, 0]]]
    assert_same(run_op(device, "OneHot", i32([1, 6, 0]), i32([7]), values), want)


@pytest.mark.parametrize(
    ("indices", "hot"),
    [
        (f32([1.9, -0.9, NAN, 1e30]), [1, 0, 2, 2]),
        (u64([1, 2**64 - 1]), [1, 2]),
        (u8([255, 0]), [2, 0]),
        (i8(-1), 1),
        (i64([]), []),
    ],
)
def test_one_hot_index_types(device, indices, hot):
    want = np.eye(3, 2, dtype=np.float32)[i64(hot)]
    assert_same(run_op(device, "OneHot", indices, f32(2.8), f32([0, 1])), want)


@pytest.mark.parametrize("depth", [-1, 10**12, 2**61])
def test_one_hot_refuses_an_impossible_depth(device, depth):
    with pytest.raises(gpurt.Error, match="OneHot"):
        run_op(device, "OneHot", i64([0, 1, 2]), i64(depth), f32([2, 1]))


STRING_CHAIN = graph(
    """g (float[N, 2] x) => (float[N, 3] y, bool[N] big, string[N] word)
        <string[2] words = {"small", "big"}, string wanted = {"big"}, int64[1] flat = {-1}> {
        best = ArgMax <axis = 1> (x)
        picked = ai.onnx.ml.ArrayFeatureExtractor(words, best)
        word = Reshape(picked, flat)
        big = Equal(word, wanted)
        y = ai.onnx.ml.OneHotEncoder <cats_strings = ["big", "huge", "small"]> (word)
    }"""
)


def test_strings_between_operators_stay_codes(device):
    loaded = session(STRING_CHAIN, device)
    want = [f32([[1, 0, 0], [0, 0, 1]]), bools([1, 0]), text(["big", "small"])]
    assert_same(loaded.run(None, {"x": f32([[0, 1], [1, 0]])}), want)
    assert "Encode" not in step_types(loaded)


@pytest.mark.cuda
def test_strings_between_operators_cost_no_wait(measure):
    loaded = session(STRING_CHAIN, "cuda", optimize=False)
    with measure() as used:
        loaded.run(None, {"x": f32([[0, 1]])})
    assert (used.h2d_copies, used.d2h_copies, used.syncs) == (1, 1, 1)


WORDS = ["", "a", "ab", "a\0", "naïve", "日本", "the longest key of all"]
NEAR_MISSES = [
    "b",
    "\0",
    "naive",
    "日",
    "the longest key of al",
    "the longest key of all, and more",
]


def letters(device):
    options = {"keys_strings": WORDS, "values_int64s": range(len(WORDS)), "default_int64": -1}
    return session(one_node("LabelEncoder", [text([[""]])], **options)[0], device, threads=2)


@pytest.mark.parametrize("odd", ["a", np.str_("ab"), "\ud800", "x" * 10**6], ids=range(4))
def test_many_python_strings_find_their_codes_in_any_layout(device, odd):
    x = np.random.default_rng(0).choice(text(WORDS + NEAR_MISSES), (30_000, 3))
    x[77, 1] = odd
    loaded, codes = letters(device), {word: i for i, word in enumerate(WORDS)}
    for view in x, x.T, x[::-1, 1:2], np.broadcast_to(x[77, 1:2], (5000, 1)):
        want = i64([[codes.get(word, -1) for word in row] for row in view])
        assert_same(loaded.run(None, {"x0": view}), [want])


@pytest.mark.parametrize("stray", [None, b"a", 1.5])
def test_one_stray_among_many_strings_is_named(stray):
    x = np.full((9000, 1), "a", object)
    x[8999] = stray
    with pytest.raises(gpurt.InputError, match=f"'x0'.*element 8999 is {stray!r}, not a string"):
        letters("cpu").run(None, {"x0": x})
