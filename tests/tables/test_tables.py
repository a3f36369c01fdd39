"""`session.predict` on tables in memory."""

import decimal
import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from skl2onnx import to_onnx
from sklearn import compose, impute, linear_model, pipeline, preprocessing

import gpurt
from gpurt.cli import demo_model

from models import NAN, f32, graph, i64, run_onnxruntime, session, text

KEYS = ["", "a", "ab", "b", "naïve", "a long key that goes on", "a long key that goes up"]
LETTERS = {"keys_strings": KEYS, "values_int64s": list(range(len(KEYS))), "default_int64": -1}
ENCODE = graph(
    "g (string[N] s) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder(s) }", LabelEncoder=LETTERS
)


def polars():
    """Imported late, so that a GPU machine without it still runs the other tests."""
    return pytest.importorskip("polars")


def echo(type_):
    return session(graph(f"g ({type_} x) => ({type_} y) {{ y = Identity(x) }}"), "cpu")


def customers():
    columns = {name: column[:, 0] for name, column in demo_model.customers().items()}
    return pd.DataFrame(columns).astype({"months": "float64", "tickets": "Int64"})


KINDS = {
    "pandas": lambda frame: frame,
    "objects": lambda frame: frame.astype({"plan": object, "region": object}),
    "categorical": lambda frame: frame.astype({"plan": "category", "tickets": "category"}),
    "polars": lambda frame: polars().from_pandas(frame),
    "enum": lambda frame: polars().from_pandas(frame).cast({"plan": polars().Categorical}),
    "table": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_what_onnxruntime_gives_in_the_same_kind_of_table(device, kind):
    labels, scores = run_onnxruntime(demo_model.build(), demo_model.customers())
    table = KINDS[kind](customers().iloc[:, ::-1].assign(extra="ignored"))
    result = session(demo_model.build(), device).predict(table)
    assert type(result) is type(table)
    columns = pa.table(result).to_pydict()
    assert list(columns) == ["label", "probability_leaves", "probability_stays"]
    assert columns["label"] == labels.tolist()
    np.testing.assert_allclose(columns["probability_stays"], [s["stays"] for s in scores], 1e-5)


class GpuFrame:
    """The little of a cuDF frame that is used; cuDF itself cannot be imported without a GPU."""

    def __init__(self, table, index=None):
        self.table, self.columns, self.index, self.iloc = table, table.column_names, index, self

    from_arrow = classmethod(lambda cls, table: cls(table))

    def __getitem__(self, where):
        return SimpleNamespace(to_arrow=self.table.column(where[1]).combine_chunks)


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.real_gpu)])
def test_a_cudf_frame_gives_one_with_its_index(monkeypatch, real):
    loaded, plain = session(demo_model.build(), "cpu"), pa.table(customers())
    if not real:
        monkeypatch.setitem(sys.modules, "cudf", SimpleNamespace(DataFrame=GpuFrame))
    frame = pytest.importorskip("cudf").DataFrame.from_arrow(plain)
    frame.index = list("vwxyz")
    result, want = loaded.predict(frame), loaded.predict(plain)
    assert type(result) is type(frame)
    assert list(result.index.to_pandas() if real else result.index) == list("vwxyz")
    assert list(result.columns) == want.column_names
    assert result.iloc[:, 1].to_arrow().to_pylist() == want[1].to_pylist()


def test_the_index_is_kept_and_columns_that_arrow_cannot_hold_are_ignored():
    frame = (
        customers().set_axis(pd.Index(list("vwwyz"), name="who")).assign(junk=[1, "a", {}, 2, 3])
    )
    result = session(demo_model.build(), "cpu").predict(frame)
    assert result.index.identical(frame.index)
    result.iloc[0, 1] = 2.0
    assert result.iloc[0, 1] == 2.0


def test_no_rows_give_the_same_columns(device):
    loaded, table = session(demo_model.build(), device), pa.table(customers())
    assert loaded.predict(table[:0]) == loaded.predict(table)[:0]


WORDS = [*KEYS, None, "A", "abc", "a long key that goes in", "naive", "\0"] * 3
LAYOUTS = {
    "string": lambda: pa.array(WORDS),
    "large": lambda: pa.array(WORDS, pa.large_string()),
    "view": lambda: pa.array(WORDS, pa.string_view()),
    "sliced": lambda: pa.array(["x", None, "yy", *WORDS, "z"])[3:-1],
    "chunked": lambda: pa.chunked_array([WORDS[:1], [], WORDS[1:9], WORDS[9:]], pa.string()),
    "dictionary": lambda: pa.array(["b", *WORDS]).dictionary_encode()[1:],
    "null entry": lambda: pa.array(WORDS).dictionary_encode("encode"),
    "dictionaries": lambda: pa.chunked_array(
        [pa.array(part).dictionary_encode() for part in (WORDS[:5], WORDS[5:])]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_strings_is_searched_and_null_is_not_the_empty_string(device, layout):
    result = session(ENCODE, device).predict(pa.table({"s": LAYOUTS[layout]()}))
    assert result["y"].to_pylist() == [KEYS.index(w) if w in KEYS else -1 for w in WORDS]


@pytest.mark.parametrize("column", [pa.nulls(2), pa.array([NAN, NAN]), pa.nulls(2, pa.string())])
def test_a_column_of_nulls_is_unknown_whatever_its_type(device, column):
    assert session(ENCODE, device).predict(pa.table({"s": column}))["y"].to_pylist() == [-1, -1]


def test_many_keys_and_rows(device):
    keys = [f"key {i * 7}" for i in range(3000)]
    model = graph(
        "g (string[N] s) => (int64[N] y) { y = ai.onnx.ml.LabelEncoder(s) }",
        LabelEncoder={"keys_strings": keys, "values_int64s": list(range(3000))},
    )
    numbers = np.random.default_rng(0).integers(0, 21000, 150_000 if device == "cpu" else 2000)
    result = session(model, device).predict(pa.table({"s": [f"key {n}" for n in numbers]}))
    np.testing.assert_array_equal(result["y"], np.where(numbers % 7, -1, numbers // 7))


def test_no_python_object_is_made_for_a_row():
    loaded, rows = session(demo_model.build(), "cpu", threads=1), 200_000
    table = pa.table(customers()).take(np.arange(rows) % 5)
    loaded.predict(table)
    tracemalloc.start()
    loaded.predict(table)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * rows  # two strings take more than that, and so does a dict


def test_strings_are_searched_by_a_kernel(measure):
    loaded, table = session(ENCODE, "cuda"), pa.table({"s": WORDS})
    loaded.predict(table)
    with measure() as used:
        loaded.predict(table)
    assert "search_strings" in str(used.kernels)


PICKED = graph(
    """g (string[N, 2] pair, string[N, 1] third) => (int64[N, 1] first, float[N, 2, 2] rest) {
        all = Concat<axis = 1>(pair, third)
        left = Gather<axis = 1>(all, zero)
        right = ai.onnx.ml.ArrayFeatureExtractor(all, others)
        first = ai.onnx.ml.LabelEncoder(left)
        rest = ai.onnx.ml.OneHotEncoder<cats_strings = ["z", "a"], zeros = 0>(right)
    }""",
    constants={"zero": i64([0]), "others": i64([1, 2])},
    LabelEncoder=LETTERS,
)


def test_strings_that_are_moved_before_they_are_encoded(device):
    table = pa.table({"p": ["b", None, "z"], "q": ["a", "z", "z"], "third": ["z", "z", "a"]})
    result = session(PICKED, device).predict(table, columns={"pair": ["p", "q"]})
    assert result["first"].to_pylist() == [3, -1, -1]
    assert result["rest"].to_pylist() == [[[0, 1], [1, 0]], [[1, 0], [1, 0]], [[1, 0], [0, 1]]]


@pytest.mark.parametrize(("cell", "shown"), [("b", "'b'"), (None, "null")])
def test_a_category_that_the_model_refuses_is_found(device, cell, shown):
    table = pa.table({"p": ["a", "a"], "q": ["a", "z"], "third": ["z", cell]})
    with pytest.raises(gpurt.InputError, match=f"row 1, column 'third': {shown} is in none"):
        session(PICKED, device).predict(table, columns=["p", "q", "third"])


def test_text_goes_in_as_strings_and_cannot_be_null():
    loaded = session(graph("g (string[N] s) => (string[N] y) { y = StringConcat(s, s) }"), "cpu")
    assert loaded.predict(polars().DataFrame({"note": ["a", "é"], "n": 1}))["y"].to_list() == [
        "aa",
        "éé",
    ]
    with pytest.raises(gpurt.InputError, match=r"row 1 \(index 'k'\), column 's': it is null"):
        loaded.predict(pd.DataFrame({"s": ["a", None]}, index=["j", "k"]))


@pytest.mark.parametrize("column", [[5, None, 0, -32768], [5.0, NAN, 0.0, -32768.0]])
def test_a_null_integer_is_an_unknown_category(device, column):
    model = graph(
        "g (int64[N] k) => (int64[N] y) { f = Cast<to = 1>(k) y = ai.onnx.ml.LabelEncoder(f) }",
        LabelEncoder={"keys_floats": [0.0, -1.0, -32768.0, 5.0], "values_int64s": [1, 2, 3, 4]},
    )
    result = session(model, device).predict(pa.table({"k": column}))
    assert result["y"].to_pylist() == [4, -1, 1, 3]


@pytest.mark.parametrize(
    ("type_", "column", "want"),
    [
        ("int64[N]", [2**62 + 1, -3], [2**62 + 1, -3]),
        ("int32[N, 1]", [3.0, -(2.0**31)], [3, -(2**31)]),
        ("double[N]", [decimal.Decimal("0.3"), None], [0.3, NAN]),
        ("float[N]", [True, None], [1, NAN]),
        ("float[N]", [None, None], [NAN, NAN]),
        ("bool[N]", [True, False], [True, False]),
        ("bfloat16[N]", [1.5, 2], [1.5, 2]),
    ],
)
def test_columns_convert(type_, column, want):
    np.testing.assert_array_equal(echo(type_).predict(pa.table({"x": column}))["y"], want)


@pytest.mark.parametrize(
    ("type_", "column", "message"),
    [
        ("int64[N]", [1, None], "row 1, column 'x': it is null"),
        ("int64[N]", [1, 2.5], "row 1, column 'x': .* cannot hold 2.5"),
        ("int64[N]", [1, 2.0**63], "row 1, column 'x': .* cannot hold"),
        ("uint8[N]", [-1, 2], "row 0, column 'x': .* cannot hold -1"),
        ("float[N]", ["1", "2"], "column 'x' holds string, but .* takes numbers"),
        ("string[N]", [1, 2], "column 'x' holds int64, but .* takes strings"),
        ("float[N, 2]", [[1, 2], [3]], "row 1, column 'x': its list has length 1"),
        ("int64[N, 2]", [[1, 2], [3, None]], "row 1, column 'x': it is null"),
        ("float[N, 2]", [[1, 2, 3]], r"column 'x' holds lists of shape \[3\]"),
    ],
)
def test_bad_columns_are_named(type_, column, message):
    with pytest.raises(gpurt.InputError, match=message):
        echo(type_).predict(pa.table({"x": column}))


def test_a_matrix_takes_the_numeric_columns_in_order_or_those_named():
    loaded, frame = echo("float[N, 2]"), pd.DataFrame({"id": ["r"], "x": [1], "a": [2.5]})
    assert loaded.predict(frame).to_dict("list") == {"y_0": [1], "y_1": [2.5]}
    assert loaded.predict(frame, columns=["a", "x"]).to_numpy().tolist() == [[2.5, 1]]
    assert loaded.predict(pd.DataFrame([[3, 4, 5]]), columns=[2, 0]).iloc[0].tolist() == [5, 3]
    assert loaded.predict(pa.table(frame.set_axis([9]).rename_axis("n")))["y_0"].to_pylist() == [1]
    assert loaded.predict(polars().DataFrame({"vector": [[6, 7]], "n": [1]})).row(0) == (6, 7)
    with pytest.raises(gpurt.InputError, match="takes 2 numeric columns, but the table has 3"):
        loaded.predict(frame.assign(target=0))
    with pytest.raises(gpurt.InputError, match="cannot be made from 1 column"):
        loaded.predict(frame, columns=["a"])


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (customers().drop(columns=["plan", "spend"]), "missing columns 'spend', 'plan'"),
        (customers().rename(columns={"spend": "plan"}), "2 columns could be 'plan'"),
        (customers().assign(plan=["a", 1, 2, 3, 4]), "column 'plan' holds neither"),
        (customers()["plan"], "the table is a Series"),
        ("plan,region", "the table is a str"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(gpurt.InputError, match=message):
        session(demo_model.build(), "cpu").predict(table)


def test_a_lazy_frame_has_to_be_collected():
    with pytest.raises(gpurt.InputError, match="collect"):
        session(demo_model.build(), "cpu").predict(polars().from_pandas(customers()).lazy())


def test_a_model_with_a_fixed_batch_takes_any_number_of_rows():
    assert echo("int64[2, 1]").predict(pa.table({"x": range(5)}))["y"].to_pylist() == [*range(5)]


CLASSIFIER = {"coefficients": [1.0, 0.0, -1.0], "intercepts": [0.0, 0.5, 0.0]}


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("l, s = ai.onnx.ml.LinearClassifier(x) p = Softmax(s)", ["p_30", "p_10", "p_20"]),
        ("l, s = ai.onnx.ml.LinearClassifier(x) p = ai.onnx.ml.ZipMap(s)", ["p_u", "p_v", "p_w"]),
        ("p = Concat<axis = 1>(x, x) l = ArgMax<axis = 1>(p)", ["p_0", "p_1"]),
        (
            "p = Concat<axis = 1>(x, x) i = ArgMax<axis = 1>(p) l = Gather(classes, i)",
            ["p_no", "p_yes"],
        ),
    ],
)
def test_scores_are_named_for_their_classes(body, names):
    model = graph(
        f"g (float[N, 1] x) => (l, p) {{ {body} }}",
        constants={"classes": text(["no", "yes"])},
        LinearClassifier=CLASSIFIER | {"classlabels_ints": [30, 10, 20]},
        ZipMap={"classlabels_strings": ["u", "v", "w"]},
    )
    assert session(model, "cpu").predict(pa.table({"x": f32([2])})).schema.names == ["l", *names]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("(y, y_0) { y = Concat<axis = 1>(x, x) y_0 = Neg(x) }", "collide.*'y_0'"),
        ("(y) { y = ReduceSum(x) }", r"output 'y' has shape \[1, 1\] for 2 rows"),
        ("(y) { y = SequenceConstruct(x) }", "output 'y' is a seq"),
    ],
)
def test_outputs_that_make_no_table(source, message):
    with pytest.raises(gpurt.Error, match=message):
        session(graph(f"g (float[N, 1] x) => {source}"), "cpu").predict(pa.table({"x": [1, 2]}))


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"zipmap": False, "output_class_labels": True}])
def test_a_scikit_learn_pipeline_on_the_frame_that_it_was_fitted_on(device, options):
    rng = np.random.default_rng(0)
    words = {name: rng.choice(["", "p", "q"], 60) for name in ("hot", "filled", "rank", "order")}
    frame = pd.DataFrame(
        {"unit price": f32(rng.random(60)), "size": rng.integers(0, 4, 60), **words}
    )
    frame = frame.astype(dict.fromkeys(words, object))
    filling = impute.SimpleImputer(missing_values="", strategy="constant", fill_value="q")
    columns = compose.make_column_transformer(
        (preprocessing.StandardScaler(), ["unit price"]),
        (preprocessing.OneHotEncoder(handle_unknown="ignore"), ["size"]),
        (preprocessing.OneHotEncoder(), ["hot"]),
        (pipeline.make_pipeline(filling, preprocessing.OneHotEncoder()), ["filled"]),
        (preprocessing.OrdinalEncoder(), ["rank", "order"]),
    )
    fitted = pipeline.make_pipeline(columns, linear_model.LogisticRegression())
    fitted.fit(frame, rng.choice(["low", "mid", "top"], 60))
    loaded = session(to_onnx(fitted, frame[:1], options=options or None), device)

    result = loaded.predict(frame)
    assert [name.rpartition("_")[2] for name in result.columns] == ["label", "low", "mid", "top"]
    assert result.iloc[:, 0].tolist() == fitted.predict(frame).tolist()
    np.testing.assert_allclose(result.iloc[:, 1:], fitted.predict_proba(frame), atol=1e-5)
    assert all(each.categories for each in loaded._tables.scorer.inputs if each.is_text)
    frame.loc[7, "hot"] = "r"
    with pytest.raises(gpurt.InputError, match="row 7, column 'hot': 'r' is in none"):
        loaded.predict(frame)


@pytest.mark.parametrize("encoder", [preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder])
@pytest.mark.parametrize("missing", [NAN, None])
def test_a_null_is_the_category_that_was_learnt_for_missing_values(device, run, encoder, missing):
    frame = pd.DataFrame(
        {"plan": ["pro", missing, "basic", "pro", missing], "size": list("smsms")}, dtype=object
    )
    options = {"encoded_missing_value": 5} if encoder is preprocessing.OrdinalEncoder else {}
    columns = compose.make_column_transformer((encoder(**options), ["plan", "size"]))
    fitted = pipeline.make_pipeline(columns, linear_model.Ridge()).fit(frame, [0, 9, 1, 0, 9])
    model, want = to_onnx(fitted, frame[:1]), fitted.predict(frame)
    loaded = session(model, device)
    np.testing.assert_allclose(loaded.predict(frame).iloc[:, 0], want, 1e-5)
    for _ in range(2):
        np.testing.assert_allclose(
            loaded.predict({"plan": None, "size": "m"})["variable"], want[1], 1e-5
        )
    run("in.csv", "-o", "out.csv", content=frame.to_csv(), model=model, device=device)
    np.testing.assert_allclose(pd.read_csv("out.csv")["variable"], want, 1e-5)


def test_each_encoder_of_one_input_has_its_own_category_for_null():
    model = graph(
        """g (string[N] s) => (a, b, c) {
            a = ai.onnx.ml.LabelEncoder<keys_strings = ["nan", "x"], values_int64s = [1, 2]>(s)
            b = ai.onnx.ml.LabelEncoder<keys_strings = ["x", "None"], values_int64s = [3, 4]>(s)
            c = ai.onnx.ml.LabelEncoder<keys_strings = ["None", "x"], values_int64s = [5, 6]>(s)
        }"""
    )
    got = session(model, "cpu").predict(pa.table({"s": [None, "other"]}))
    assert got.to_pydict() == {"a": [1, -1], "b": [4, -1], "c": [-1, -1]}
