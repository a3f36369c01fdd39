"""`gpurt run` on the other inputs that people have, and on very wide or long ones."""

import bz2
import gzip
import json
import lzma
import sys
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpurt.tables.files import delimited, layout

from commands import CLEAN, MATRIX, RESULT, peak_kilobytes

RECORDS = [
    {"id": "01", "unit_price": 1250.5, "count": 3, "code": "007", "junk": 1},
    {"code": "café", "id": "02", "count": -4, "junk": {"a": []}},
    {"id": "03", "unit_price": 0.25, "count": 5.0, "code": None},
    {"id": "04", "unit_price": 2, "count": 6, "code": "NA"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
COMPRESSORS = {
    "": bytes,
    ".gz": lambda data: gzip.compress(data[:30]) + gzip.compress(data[30:]),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".lz4": lambda data: pa.compress(data, "lz4", asbytes=True),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize(
    ("name", "text"),
    [("in.csv", "Title\n\n" + CLEAN), ("in.jsonl", "\ufeff" + LINES.replace("\n", "\r\n\r\n"))],
    ids=["csv", "jsonl"],
)
def test_text_may_be_compressed_but_not_cut_short(run, name, text, suffix):
    content = COMPRESSORS[suffix](text.encode())
    assert run(name + suffix, "--keep", "id", content=content).output == RESULT
    result = run(name + suffix, content=content[:-9])
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith(f"error: {name}{suffix}: ")


def test_csv_comes_on_standard_input(run):
    assert run("-", "--keep", "id", stdin=CLEAN.replace(",", ";")).output == RESULT
    assert (
        "standard input: line 4, column 'count'"
        in run("-", stdin=CLEAN.replace(",5,", ",x,")).stderr
    )
    assert "standard input: the file is empty" in run("-", stdin="").stderr
    assert "cannot read a pipe" in run("-", "--scheduler", "unused", stdin=CLEAN).stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (("5.0", "5.5"), "line 3, column 'count': input 'count' (int64[N]) cannot hold 5.5"),
        (("0.25", '"cheap"'), "line 3, column 'unit_price': 'cheap' is not a number"),
        (("-4", str(2**70)), "line 2, column 'count': 1180591620717411303424 does not fit"),
        (("0.25,", "0.25"), "line 3 is not JSON"),
        (('{"id": "03"', '[]\n{"id": "03"'), "line 3 is not an object"),
        (("count", "amount"), "missing column 'count'"),
    ],
)
def test_what_is_wrong_in_json_lines_is_located(run, change, message):
    assert run("in.jsonl", content=LINES.replace(*change)).stderr.startswith(
        f"error: in.jsonl: {message}"
    )


def test_the_model_gives_the_types_in_json_lines_too(run):
    spelt = LINES.replace("1250.5", '"1250.5"').replace("-4,", '-4, "unit_price": "n/a",')
    assert run("in.jsonl", "--keep", "id", content=spelt.replace("é", "e\u0301")).output == RESULT
    assert (
        "line 2, column 'code': 'Café'"
        in run("in.jsonl", content=LINES.replace("caf", "Caf")).stderr
    )
    assert run("in.jsonl", content='{"X": [1, 2.5]}', model=MATRIX).output == '"y_0","y_1"\n1,2.5\n'


def test_the_fullest_line_gives_the_order_of_the_features(run):
    result = run("in.jsonl", content='{"b": 6}\n{"a": 1, "b": 2}\n{"b": 4, "a": 3}', model=MATRIX)
    assert result.stdout.splitlines()[1:] == ["nan,6", "1,2", "3,4"]


def test_json_lines_keep_their_values_whichever_line_first_has_them(run, monkeypatch):
    monkeypatch.setattr("gpurt.tables.files.job.BATCH_ROWS", 1)
    first = {"a": 1, "n": 2**60 + 1, "x": 1, "day": "2024-01-02", "mixed": 7}
    second = {"b": 2, "a": 3, "x": 0.5, "late": True, "mixed": ["007"]}
    options = "--keep", "n,x,day,late,mixed", "--columns", "a,b", "-o", "out.parquet"
    run("in.ndjson", *options, content=f"{json.dumps(first)}\n{json.dumps(second)}", model=MATRIX)
    assert pq.read_table("out.parquet").drop_columns("y_1").to_pydict() == {
        "n": [2**60 + 1, None],
        "x": [1.0, 0.5],
        "day": ["2024-01-02", None],
        "late": [None, True],
        "mixed": ["7", '["007"]'],
        "y_0": [1, 3],
    }


def test_the_work_on_a_wide_file_follows_its_bytes(run, monkeypatch):
    """Each column of each block costs the same, so their number is what must not grow faster."""
    pieces, filled_rows = [], delimited.DelimitedFile._filled_rows

    def counted(reader, block, columns):
        pieces[-1] += block.num_columns
        return filled_rows(reader, block, columns)

    monkeypatch.setattr(delimited.DelimitedFile, "_filled_rows", counted)
    for width in 1000, 5000:
        pieces.append(0)
        rows = [",".join(["a", "b", *(f"c{i}" for i in range(width))])]
        rows += [f"{i},0" + ",12345.678" * width for i in range(200)]
        rows[9:9] = ["," * (width + 1), ",," + "," * (width - 1) + "x"]  # one is blank, and one not
        result = run("in.csv", "--columns", "a,b", content="\n".join(rows), model=MATRIX)
        want = [f"{i},0" for i in range(200)]
        assert result.stdout.splitlines()[1:] == [*want[:8], "nan,nan", *want[8:]]
    assert pieces[1] < 6 * pieces[0]


@pytest.mark.parametrize("above", [0, 300])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_long_cell_is_read_up_to_a_limit_that_the_refusal_names(run, above, quote):
    def score(length):
        content = "a,b,note\n" + "1,2,\n" * above + f"3,4,{quote}{'x' * length}{quote}\n"
        return run("in.csv", "--columns", "a,b", content=content, model=MATRIX)

    assert score(5_000_000).stdout.splitlines()[-1] == "3,4"
    refusal = f"line {above + 2}: a cell is over the limit of 16,777,216 characters (16 MB)\n"
    assert score(layout.MAX_CELL + 1).stderr.endswith(refusal)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("form", ["strings", "categories", "late strings"])
def test_values_that_parquet_stores_once_are_not_all_decoded_at_once(tmp_path, form):
    onnx.save(MATRIX, model := tmp_path / "model.onnx")
    peaks, source, rows = [], tmp_path / "in.parquet", 30_000
    for length in 2, 20_000:
        codes = np.arange(rows) > 5000 * (form == "late strings") - 1
        notes = pa.DictionaryArray.from_arrays(codes.astype(np.int32), ["", "x" * length])
        table = pa.table({"note": notes, "a": np.ones(rows), "b": np.ones(rows)})
        pq.write_table(table, source, store_schema=form == "categories")
        output = Path(tmp_path, "out.parquet")
        peaks.append(peak_kilobytes(model, source, "--keep", "note", "-o", output))
        assert pq.read_metadata(output).num_rows == rows
    assert peaks[1] - peaks[0] < 150_000  # the notes take 500 MB or more
