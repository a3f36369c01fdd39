"""`gpurt run`, on files as people save them."""

import io
import sys

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpurt.cli import demo_model

from commands import CLEAN, MATRIX, RESULT, load, peak_kilobytes
from models import NAN, graph

EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


def each_line(text, change):
    return "".join(change(i, line) + "\n" for i, line in enumerate(text.splitlines()))


SAVED = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("1250.5", '"1250,5"').replace("0.25", '"0,25"'),
    "thousands": EUROPEAN.replace("1250", "1.250"),
    "thousands by spaces": EUROPEAN.replace("1250", "1\u00a0250").replace("-", "\u2212"),
    "header": CLEAN.replace("id,unit_price,count", "ID, Unit Price ,COUNT"),
    "title": "\ufeffPrices, by unit\n\nsep=,\n" + CLEAN,
    "title of cells": '"Prices\nin May";;;\r\n;;;\r\n' + EUROPEAN,
    "empty rows": CLEAN.replace("\n02", "\n\n,,,\n , ,,\n,\n  \n02") + ",,,\n\n",
    "NA": CLEAN.replace("02,,", "02,NA,").replace("5,\n", "5,null\n"),
    "index": each_line(CLEAN, lambda i, line: f"{i - 1 if i else ''},{line}"),
    "whole floats": CLEAN.replace(",3,", ",3.0,").replace(",5,", ",5e0,"),
    "whole floats with commas": EUROPEAN.replace(";3;", ";3,00;"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": each_line(CLEAN, lambda _, line: '"' + line.replace(",", '","') + '"'),
    "trailing separators": each_line(CLEAN, lambda i, line: line + "," * bool(i)),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_gives_the_same_result_however_it_was_saved(run, form):
    result = run("in.csv", "--keep", "id", content=SAVED[form])
    assert (result.stdout, result.stderr) == (RESULT, "")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_given_and_never_guessed(run, encoding):
    refused = run("in.csv", content=CLEAN.encode(encoding))
    assert "is not utf-8 text" in refused.stderr and "--encoding" in refused.stderr
    assert run("in.csv", "--keep", "id", "--encoding", encoding).stdout == RESULT


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "T\n\n" + CLEAN.replace("03,0.25", ",,,\n03,cheap"),
            "line 7, column 'unit_price': 'cheap'",
        ),
        (CLEAN.replace(",5,", ",5.5,"), "line 4, column 'count': input 'count' (int64[N]) cannot"),
        (CLEAN.replace(",5,", ",,"), "line 4, column 'count': it is null"),
        (CLEAN.replace(",5,", ",9.1e17,"), "line 4, column 'count': input 'count'"),
        (CLEAN.replace("0.25", "0,25"), "line 4 has 5 cells, but the header has 4"),
        (CLEAN.replace(",-4,café", ""), "line 3 has 2 cells"),
        (CLEAN.replace("007", '"007'), "line 2: a quoted cell is not closed"),
        (EUROPEAN.replace("0,25", "0.25"), "line 4, column 'unit_price': '0.25' is not a number"),
        (EUROPEAN.replace("0,25", "1.234"), "line 4, column 'unit_price': '1.234' is ambiguous"),
        ("unit_price;count;code\n1,234;1;7\n", "line 2, column 'unit_price': '1,234' is ambiguous"),
        (CLEAN.replace("count", "amount"), "missing column 'count'"),
        (CLEAN.replace("id,unit_price,count", "COUNT,unit_price,Count"), "2 columns could be"),
        ("\n \n", "the file is empty"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_located(run, content, message):
    result = run("in.csv", content=content)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: in.csv: {message}")
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(("mark", "price"), [("comma", "1.234"), ("point", "1234")])
def test_the_decimal_mark_can_be_given(run, mark, price):
    result = run("in.csv", "--decimal", mark, content="unit_price;count;code\n1,234;1;7\n")
    assert result.stdout.splitlines()[1] == f"{price},1,2"


def test_later_batches_settle_the_decimal_mark_and_keep_count_of_lines(run):
    content = "unit_price;count;code\n" + "1,234;1;7\n" * 100_000 + "0,5;9007199254740993,0;7\n"
    lines = run("in.csv", content=content).stdout.splitlines()
    assert (len(lines), lines[1], lines[-1]) == (100_002, "1.234,1,2", "0.5,9007199254740993,2")
    assert "line 100004, column 'count'" in run("in.csv", content=content + "\n1;1,5;7\n").stderr


def test_a_row_may_be_far_longer_than_the_others(run):
    rows = [f"{i},0,{'x' * 3_000_000 if i == 50_000 else ''}" for i in range(60_000)]
    result = run("in.csv", "--columns", "a,b", content="\n".join(["a,b,note", *rows]), model=MATRIX)
    assert result.stdout.splitlines()[1:] == [f"{i},0" for i in range(60_000)]


def test_what_is_odd_but_can_be_scored_gets_a_warning(run):
    result = run("in.csv", content=CLEAN.replace("café", "Café") + "Total,1252.75,10,\n")
    assert result.exit_code == 0
    assert "line 3, column 'code': 'Café' is scored as an unknown category" in result.stderr
    assert "line 6, column 'id': 'Total' is scored" in result.stderr


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("a,b\n1.5,2\nNA,4\n", []),
        ("Report;;\n\nname;a;b\nx;1,5;2\ny;;4\n", []),
        (",0,1\n0,1.5,2\n1,,4\n", []),
        ("Unnamed: 0,a,b\n0,1.5,2\n1,,4\n", []),
        ("b,z,a\n2,0,1.5\n4,0,\n", ["--columns", "a,b"]),
        ("id,a,b\n7,1.5,2\n8,,4\n", ["--keep", "id"]),
        ("\ufeff1.5,2\n,4\n", ["--no-header"]),
    ],
)
def test_a_matrix_takes_the_numeric_columns(run, content, options):
    result = pd.read_csv(io.StringIO(run("in.csv", *options, content=content, model=MATRIX).stdout))
    np.testing.assert_array_equal(result[["y_0", "y_1"]], [[1.5, 2], [NAN, 4]])


@pytest.mark.parametrize("top", ["note\n", "Notes\n\nTEXT\n", "Notes\ntext\n"])
def test_a_column_of_free_text_is_left_as_it_is(run, top):
    model = graph("g (string[N] text) => (y) { y = Identity(text) }")
    result = run("in.csv", content=top + 'NA\nText\n007\n"a, b"\n', model=model)
    assert result.stdout == '"y"\n"NA"\n"Text"\n"007"\n"a, b"\n'


@pytest.mark.parametrize(
    ("content", "message"),
    [("1.5,2\n3,4\n", "--no-header"), ("a,b,c\n1,2,3\n", "--columns"), (",a\n0,1\n", "has 1")],
)
def test_a_matrix_is_never_guessed(run, content, message):
    assert message in run("in.csv", content=content, model=MATRIX).stderr


@pytest.mark.parametrize("source", ["in.csv", "in.tsv", "in.parquet", "in.npz"])
@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.parquet", "out.npz"])
@pytest.mark.parametrize("rows", [0, 5])
def test_every_format_to_every_format(run, monkeypatch, source, output, rows):
    monkeypatch.setattr("gpurt.tables.files.job.BATCH_ROWS", 2)
    ids, numbers = np.array(["007", "b", "c", "d", "longest"])[:rows], np.arange(rows)
    frame = pd.DataFrame({"id": ids, "a": numbers / 2, "b": numbers})
    frame.to_csv("in.csv")
    frame.to_csv("in.tsv", sep="\t")
    frame.to_parquet("in.parquet")
    np.savez_compressed("in.npz", id=ids, X=frame[["a", "b"]].to_numpy())
    assert run(source, "-o", output, "--keep", "id", model=MATRIX).stdout == ""
    want = {"id": ids.tolist(), "y_0": frame["a"].tolist(), "y_1": numbers.tolist()}
    assert load(output).to_dict("list") == want


def test_a_pipeline_on_each_device(run, device):
    feeds = demo_model.customers()
    np.savez("in.npz", **{n: x.astype(str) if x.dtype == object else x for n, x in feeds.items()})
    run("in.npz", "-o", "out.csv", model=demo_model.build(), device=device)
    assert load("out.csv")["label"].tolist() == ["leaves", "stays", "stays", "stays", "leaves"]


def test_arrays_of_higher_rank_go_through_npz(run):
    images = np.arange(24, dtype=">f4").reshape(2, 3, 4)
    np.savez("in.npz", x=images)
    model = graph("g (float[N, 3, W] x) => (y) { y = Neg(x) }")
    run("in.npz", "-o", "out.npz", model=model)
    with np.load("out.npz") as arrays:
        np.testing.assert_array_equal(arrays["y"], -images)
    assert "write .parquet or .npz" in run("in.npz", model=model).stderr


def test_pickles_and_broken_files_are_refused(run):
    np.savez("in.npz", X=np.array([[1, None]]))
    assert "pickled" in run("in.npz", "--columns", "X", model=MATRIX).stderr
    for name in "in.npz", "in.parquet", "in.xlsx":
        assert run(name, content=b"nonsense").stderr.startswith(f"error: {name}: ")
    assert "No such file" in run("absent.csv").stderr


def test_formulas_are_neutralised_unless_raw_text_is_asked_for(run):
    cells = ["=1+1", "+SUM(A1)", "-2+3", "@x", "\tx", " =x", "-5", "a=b"]
    pq.write_table(pa.table({"=id": cells, "a": [-1] * 8, "b": [0] * 8}), "in.parquet")
    for options, quoted in ([], 6), (["--raw-text"], 0):
        run("in.parquet", "--keep", "=id", "-o", "out.csv", *options, model=MATRIX)
        result = load("out.csv")
        assert result.columns[0] == "'" * bool(quoted) + "=id"
        assert result.iloc[:, 0].tolist() == ["'" * (i < quoted) + c for i, c in enumerate(cells)]
        assert result["y_0"].tolist() == [-1] * 8


@pytest.mark.parametrize("name", ["out.csv", "out.parquet", "out.npz"])
def test_the_output_is_replaced_only_on_success(run, tmp_path, name):
    (tmp_path / name).write_text("precious")
    content = "a,b\n" + "1,2\n" * 200_000 + "1,x\n"
    assert run("in.csv", "-o", name, content=content, model=MATRIX).exit_code == 1
    assert (tmp_path / name).read_text() == "precious"
    assert {path.name for path in tmp_path.iterdir()} == {"in.csv", "model.onnx", name}
    run("in.csv", "-o", name, content="a,b\n1,2\n", model=MATRIX)
    assert load(name).to_numpy().tolist() == [[1, 2]]


def test_outputs_that_would_lose_data_are_refused(run, tmp_path):
    assert "overlaps the input" in run("in.csv", "-o", "in.csv", content=CLEAN).stderr
    assert "collide" in run("in.csv", "--keep", "id,id").stderr
    for folder in "in", "notes":
        (tmp_path / folder).mkdir()
    (tmp_path / "notes" / "diary.txt").touch()
    assert "is not replaced" in run("in", "-o", "notes").stderr
    assert "overlaps the input" in run("in", "-o", ".").stderr


def test_a_folder_is_scored_in_order_to_a_file_or_to_a_folder(run, tmp_path):
    (tmp_path / "in").mkdir()
    for part in 2, 10:
        pq.write_table(pa.table({"a": [part], "b": [0]}), f"in/part.{part}.parquet")
    assert run("in", model=MATRIX).stdout == '"y_0","y_1"\n2,0\n10,0\n'
    for _ in range(2):
        assert run("in", "-o", "out", model=MATRIX).exit_code == 0
    assert load("out/part.10.parquet")["y_0"].tolist() == [10]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_memory_is_flat_for_a_file_ten_times_as_large(tmp_path, suffix):
    onnx.save(MATRIX, tmp_path / "model.onnx")
    source, peaks = tmp_path / f"in.{suffix}", []
    for rows in 600_000, 6_000_000:
        if suffix == "csv":
            source.write_text("a,b\n" + "0.123456789,0.987654321\n" * rows)
        elif suffix == "npz":
            np.savez(source, X=np.ones((rows, 2)))
        else:
            column = np.random.default_rng(0).random(rows)
            pq.write_table(pa.table({"a": column, "b": column}), source, row_group_size=rows)
        peaks.append(
            peak_kilobytes(tmp_path / "model.onnx", source, "-o", tmp_path / f"out.{suffix}")
        )
    assert peaks[1] - peaks[0] < 30_000  # kB; the larger file's results alone take 48 MB
