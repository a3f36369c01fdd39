"""`session.predict` on dicts, lists of dicts and arrays."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpurt
from gpurt.cli import demo_model

from forests import fraud_like
from models import NAN, assert_same, f32, graph, i64, session

RECORDS = pa.table({n: x.ravel() for n, x in demo_model.customers().items()}).to_pylist()


def echo(type_):
    return session(graph(f"g ({type_} x) => (y) {{ y = Identity(x) }}"), "cpu")


def test_each_container_gets_the_tables_results_in_its_own_kind(device):
    loaded, frame = session(demo_model.build(), device), pd.DataFrame(RECORDS)
    table = loaded.predict(pa.table(frame))
    want = table.to_pylist()
    assert loaded.predict(RECORDS) == want
    assert (loaded.predict(RECORDS[:1]), loaded.predict([])) == (want[:1], [])
    for _ in range(2):
        assert [loaded.predict(record) for record in RECORDS] == want
    assert set(map(type, loaded.predict(RECORDS[0]).values())) == {str, float}

    in_order = frame[[x.name for x in loaded.get_inputs()]]
    for columns in (
        frame.to_dict("list"),
        dict(frame),
        demo_model.customers(),
        in_order.to_numpy(),
        frame.to_records(index=False),
    ):
        got = loaded.predict(columns)
        assert list(got) == table.column_names
        assert_same(list(got.values()), [column.to_numpy() for column in table.columns])
        assert all(array.flags.writeable for array in got.values())


def outcome(predict):
    try:
        return str(predict())
    except gpurt.InputError as error:
        return f"refused: {error}"


MODELS = {
    "named": (demo_model.build(), RECORDS[0] | {"id": 1}),
    "integer categories": (fraud_like(strict=True), {"a": 1.0, "b": 2.0, "shop": 10, "card": 5}),
    "matrix": (graph("g (float[N, 2] X) => (y) { y = Neg(X) }"), {"p": 1.5, "id": "a", "q": 2}),
    "vector": (graph("g (float[N, 2] X) => (y) { y = Neg(X) }"), {"X": [1.5, 2], "id": 1}),
    "integers": (graph("g (uint8[N, 2] X) => (y) { y = Identity(X) }"), {"p": 1, "q": 2}),
    "text": (graph("g (string[N] s) => (y) { y = StringConcat(s, s) }"), {"s": "a", "n": 1}),
}
VALUES = [None, NAN, 0, 10, -1, 300, 2.5, 3.0, 1e300, True, "pro", "1.5", "", np.float32(0.1)]
VALUES += [np.int64(20), np.int8(3), decimal.Decimal("2.5"), [1, None], [1.0], ["1", "2"], {}]
VALUES += [2**60 + 2**36 + 1]  # as a float32, it rounds another way if it is a float64 first


@pytest.mark.parametrize("name", MODELS)
def test_a_record_gets_the_same_answer_or_refusal_whatever_came_before_it(name):
    (model, usual), rng = MODELS[name], np.random.default_rng(0)
    loaded = session(model, "cpu")
    for _ in range(600):
        keys = rng.permutation(list(usual)).tolist() if rng.random() < 0.2 else list(usual)
        record = {
            k: VALUES[rng.integers(len(VALUES))] if rng.random() < 0.3 else usual[k] for k in keys
        }
        if not all(type(value) is list for value in record.values()):
            want = outcome(lambda: loaded.predict([record, record])[0])  # noqa: B023
            assert outcome(lambda: loaded.predict(record)) == want, record  # noqa: B023


@pytest.mark.parametrize("name", MODELS)
def test_a_record_of_a_known_form_makes_no_table(name, monkeypatch):
    model, record = MODELS[name]
    loaded = session(model, "cpu")
    want = loaded.predict(record)
    monkeypatch.setattr(loaded._tables.scorer, "score", None)
    assert loaded.predict(record) == want


def test_a_records_columns_can_be_chosen():
    loaded, record = echo("float[N, 2]"), {"a": 1, "b": 2, "c": 3}
    for columns in [["c", "a"], pd.Index(["b", "c"]), {"x": ("a", "b")}] * 2:
        names = columns["x"] if isinstance(columns, dict) else columns
        assert list(loaded.predict(record, columns=columns).values()) == [record[n] for n in names]


def test_records_are_matched_by_the_names_of_the_first_that_has_them_all():
    got = echo("float[N, 2]").predict([{"b": 6}, {"a": 1, "b": 2}, {"b": 4, "a": 3}])
    np.testing.assert_array_equal(pd.DataFrame(got), [[NAN, 6], [1, 2], [3, 4]])


def test_a_list_is_one_row_where_the_input_takes_a_vector():
    assert echo("float[N, 2]").predict({"x": [1, 2]}) == {"y_0": 1, "y_1": 2}
    assert echo("float[N, 2]").predict({"x": f32([1, 2])}) == {"y_0": 1, "y_1": 2}
    assert echo("int64[N, 2, 2]").predict({"x": i64([[1, 2], [3, 4]])}) == {"y": [[1, 2], [3, 4]]}
    assert_same(echo("float[N, 2]").predict({"x": [[1, 2]]})["y_1"], f32([2]))
    assert_same(
        echo("float[N, 2]").predict({"x": [1, 2], "z": [3, 4]}, columns=["z", "x"])["y_0"],
        f32([3, 4]),
    )
    assert_same(
        echo("float[N, 2]").predict({"x": [1, 2, 3], "z": [4, 5, 6]})["y_1"], f32([4, 5, 6])
    )
    assert_same(echo("float[N, 1]").predict({"x": [1, 2]})["y"], f32([1, 2]))


def test_arrays_of_any_rank_and_layout():
    x = np.arange(12, dtype=">f8").reshape(3, 4)
    assert_same(echo("float[N, 2]").predict(x[:, ::2])["y_1"], f32([2, 6, 10]))
    assert_same(echo("float[N, 2]").predict(x, columns=[3, 0])["y_0"], f32([3, 7, 11]))
    assert_same(echo("float[N, 2]").predict(x[:0, :2])["y_0"], f32([]))
    assert_same(
        echo("float[N, 2]").predict(np.ma.masked_equal(f32([[1, 2]]), 2))["y_1"], f32([NAN])
    )
    assert_same(echo("float[N, 1]").predict(x[0])["y"], f32([0, 1, 2, 3]))
    assert_same(echo("float[N, 2, 2]").predict(x.reshape(3, 2, 2))["y"], f32(x.reshape(3, 2, 2)))
    assert echo("string[N]").predict(np.array(["a", "é"]))["y"].tolist() == ["a", "é"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"a": [1, 2], "b": [1]}, "column 'b' has 1 rows, but 'a' has 2"),
        ({"a": 1, "b": "2"}, r"takes 2 numeric columns.*text is in 'b'"),
        ({}, "the table has 0"),
        ([[1, 2]], "row 0 is a list, expected a dict"),
        (np.zeros(2), r"shape \[2\], expected \[rows, 2\]"),
        (np.zeros((4, 3)), r"shape \[3\], which input 'x'"),
    ],
)
def test_bad_containers(given, message):
    with pytest.raises(gpurt.InputError, match=message):
        echo("float[N, 2]").predict(given)
