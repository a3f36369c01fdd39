"""`gpurt run` on folders whose files have drifted apart."""

import contextlib
import datetime
import decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from commands import MATRIX, MIRROR, load, save

NOON = datetime.datetime(2024, 1, 2, 12, 30, 0, 5)
MIDNIGHT = datetime.datetime(2024, 1, 2)
UTC_NOON = NOON.replace(tzinfo=datetime.UTC)


def keep_ids(run, *ids, output="out.parquet"):
    for i, column in enumerate(ids):
        save(f"in/{i}.parquet", id=column, a=[1.0] * len(column), b=[2.0] * len(column))
    return run("in", "--keep", "id", "-o", output, model=MATRIX)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("first", "second", "want"),
    [
        ([7], ["007"], ["7", "007"]),
        ([NOON.date()], [NOON], [MIDNIGHT, NOON]),
        (pa.array([MIDNIGHT], pa.timestamp("ms")), [NOON], [MIDNIGHT, NOON]),
        ([UTC_NOON], pa.array([UTC_NOON], pa.timestamp("ns", "+02:00")), [UTC_NOON] * 2),
        (np.float32([0.5]), [123456789.12], [0.5, 123456789.12]),
        (np.int32([1]), [2**60 + 1], [1, 2**60 + 1]),
        ([1], [1.5], [1.0, 1.5]),
        ([2**60 + 1], [decimal.Decimal("0.25")], [2**60 + 1, decimal.Decimal("0.25")]),
        ([None], ["x"], [None, "x"]),
        (pa.nulls(1, pa.float64()), [2**60 + 1], [None, 2**60 + 1]),
        (pa.nulls(1, pa.string()), [NOON], [None, NOON]),
        (pa.array(["x"]).dictionary_encode(), pa.array(["y"], pa.large_string()), ["x", "y"]),
    ],
)
def test_a_kept_column_is_widened_where_nothing_is_lost(run, first, second, want, order):
    assert keep_ids(run, *[first, second][::order]).exit_code == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == want[::order]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([0.5], [2**60 + 1]),
        ([-1], np.uint64([2**63])),
        ([NOON], [UTC_NOON]),
        ([0.5], [decimal.Decimal("0.1")]),
        ([1], [NOON]),
        (pa.array([NOON], pa.timestamp("ns")), [datetime.date(9999, 12, 31)]),
        (pa.array(pd.period_range("2024", periods=1, freq="M").array), [648]),
    ],
)
def test_otherwise_the_file_and_the_column_are_named(run, first, second):
    result = keep_ids(run, first, second)
    assert result.exit_code == 1
    assert f"error: {Path('in/1.parquet')}: column 'id' holds" in result.stderr
    assert not Path("out.parquet").exists()


def test_a_folder_of_results_has_one_type_if_it_can_and_else_each_files_own(run):
    keep_ids(run, [None], np.int32([1]), [2**40], output="out")
    assert pq.read_table("out")["id"].to_pylist() == [None, 1, 2**40]
    keep_ids(run, [1], [NOON], [2], output="out")
    assert pq.read_table("out/1.parquet")["id"].to_pylist() == [NOON]


def test_the_first_file_settles_the_features_names(run):
    save("in/0.parquet", a=[1], note=[None], b=[None])
    save("in/1.parquet", extra=[9], B=[4], note=["x"], a=[3])
    result = run("in", model=MATRIX)
    assert result.stdout.splitlines()[1:] == ["1,nan", "3,4"]
    note, warning = result.stderr.splitlines()
    assert note == "note: input 'X' takes these columns by position: 'a', 'b'"
    assert "1.parquet has them in another order" in warning
    assert run("in", "--columns", "a,b", model=MATRIX).stderr == ""

    save("in/2.parquet", a=[5], c=[6])
    result = run("in", model=MATRIX)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "2.parquet: missing column 'b'" in result.stderr


def test_a_kept_column_that_is_taken_for_a_feature_gets_a_warning(run):
    result = run("in.csv", "--keep", "id", content="id,a\n7,1\n", model=MATRIX)
    assert "by position: 'id', 'a'\nwarning: the kept 'id' is also fed" in result.stderr
    assert (
        "warning"
        not in run("in.csv", "--keep", "id", content="id,a,b\n7,1,2\n", model=MATRIX).stderr
    )


def test_partition_values_are_features_and_can_be_kept(run):
    save("in/code=caf%C3%A9/count=03/0.parquet", unit_price=[1.5, 2.5])
    save("in/code=__HIVE_DEFAULT_PARTITION__/count=4/0.parquet", unit_price=[3.5], Count=[5])
    lines = run("in", "--keep", "code,count", model=MIRROR).output.splitlines()
    assert lines[1:] == [',"5",3.5,5,-1', '"café","03",1.5,3,3', '"café","03",2.5,3,3']
    assert run("in/code=caf%C3%A9/count=03/0.parquet").stdout.splitlines()[1] == "1.5,3,3"

    save("in/code=7/count=many/0.parquet", unit_price=[1.0])
    assert "in its folder's name, 'count': 'many' is not a number" in run("in").stderr


def test_a_partition_is_no_feature_unless_named_and_stays_in_an_output_folders_names(run):
    pd.DataFrame({"a": [1, 2], "b": [3, 4], "year": [2023, 2024]}).to_parquet(
        "in", partition_cols=["year"]
    )
    assert run("in", "--keep", "year", "-o", "out", model=MATRIX).exit_code == 0
    assert pd.read_parquet("out").to_numpy().tolist() == [[1, 3, 2023], [2, 4, 2024]]
    assert run("in", "--columns", "year,a", model=MATRIX).stdout.splitlines()[1] == "2023,1"


DRIFTS = {
    "id": [pa.int16(), pa.int32(), pa.int64(), pa.uint64(), pa.float32(), pa.float64()],
    "amount": [pa.float32(), pa.float64(), pa.int32(), pa.decimal128(15, 2)],
    "when": [pa.date32(), *map(pa.timestamp, ("ms", "us", "ns"))],
    "name": [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())],
    "a": [pa.float32(), pa.float64(), pa.int8()],
    "b": [pa.float32(), pa.float64(), pa.int64()],
}


def drifted(column, types, rng):
    """In any of the types that hold its values, as a writer that sees only these might choose."""
    if column.null_count == len(column):
        return pa.nulls(len(column), rng.choice([pa.null(), pa.float64(), pa.string()]))
    for type_ in rng.permutation(np.array(types, object)):
        with contextlib.suppress(pa.ArrowException):
            if column.cast(type_).cast(column.type) == column:
                return column.cast(type_)
    return column


@pytest.mark.parametrize("seed", range(40))
def test_any_drift_gives_the_clean_files_results_or_a_refusal_that_names_the_cause(run, seed):
    rng = np.random.default_rng(seed)
    candidates = {
        "id": [1, 70_000, 2**24 + 1, 2**60 + 1, None],
        "amount": [3.0, 0.5, 123456789.12, None],
        "when": [MIDNIGHT, MIDNIGHT, NOON, None],
        "name": ["007", "7", "", None],
        "a": [1.0, 0.25, None],
        "b": [2.0, -8.5, None],
    }
    clean = pa.table(
        {name: pa.array(x).take(rng.integers(len(x), size=8)) for name, x in candidates.items()}
    )
    pq.write_table(clean, "clean.parquet")
    ends = sorted([0, *rng.integers(9, size=3), 8])
    for i in range(4):
        part = clean[ends[i] : ends[i + 1]]
        names = rng.permutation(clean.column_names) if i else clean.column_names
        save(f"in/{i}.parquet", **{n: drifted(part[n], DRIFTS[n], rng) for n in names})

    keep = ["--keep", "id,amount,when,name"]
    assert run("clean.parquet", *keep, "-o", "want.parquet", model=MATRIX).exit_code == 0
    result = run("in", *keep, "-o", "got.parquet", model=MATRIX)
    if result.exit_code:
        # Only floats beside long integers or decimals can lose anything.
        assert (
            result.stderr.count(".parquet: column 'id'")
            + result.stderr.count(".parquet: column 'amount'")
            == 1
        )
        assert "double" in result.stderr or "float" in result.stderr
    else:
        got = pq.read_table("got.parquet")
        want = pq.read_table("want.parquet")
        pd.testing.assert_frame_equal(
            got.cast(want.schema).to_pandas(), load("want.parquet"), check_exact=True
        )
        assert got["id"].to_pylist() == want["id"].to_pylist()
