"""What `gpurt run` writes, and what it must leave alone."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpurt.tables.files import destination

from commands import MATRIX, load, save
from processes import child_environment

posix = pytest.mark.skipif(os.name != "posix", reason="needs pipes and signals")
ROWS = {"a": [1, 2], "b": [3, 4]}


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


STRANGERS = {
    "orders/part0.parquet": lambda path: save(path, order=[1]),
    "part0.parquet": lambda path: save(path, order=[1]),
    "part1.parquet": lambda path: pd.read_parquet(path).to_parquet(path),
    "backup.parquet": lambda path: shutil.copy("out/part0.parquet", path),
    "link": lambda path: path.symlink_to(Path("in").resolve()),
    ".notes": Path.touch,
}


@pytest.mark.parametrize("name", STRANGERS)
def test_a_folder_with_any_file_of_anothers_is_not_replaced(run, name):
    for part in "01":
        save(f"in/part{part}.parquet", **ROWS)
    run("in", "-o", "out", model=MATRIX)
    STRANGERS[name](Path("out", name))
    before, result = snapshot("."), run("in", "-o", "out", model=MATRIX)
    assert result.exit_code == 1
    assert f"did not write {Path('out', name)}" in result.stderr
    assert snapshot(".") == before


def test_a_job_replaces_its_own_results_and_no_other_folders(run):
    for part in "old", "new":
        save(f"in/{part}/part.parquet", **ROWS)
    assert run("in", "-o", "lake", model=MATRIX).exit_code == 0
    shutil.rmtree("in/old")
    assert run("in", "-o", "lake", "--keep", "a", model=MATRIX).exit_code == 0
    assert list(Path("lake").rglob("*.parquet")) == [Path("lake/new/part.parquet")]
    assert run("in", "-o", "lake/other", model=MATRIX).exit_code == 0
    assert "did not write" in run("in", "-o", "lake", model=MATRIX).stderr


def test_the_first_releases_unmarked_results_are_replaced(run):
    save("in/part.parquet", **ROWS)
    save("out/part.parquet", y_0=np.float32([0]), y_1=np.float32([0]))
    assert run("in", "-o", "out", model=MATRIX).exit_code == 0
    assert load("out/part.parquet")["y_1"].tolist() == [3, 4]


def test_a_file_that_arrives_during_the_run_is_spared(run, monkeypatch):
    from gpurt.tables.files import writers

    def write_file(*arguments, write=writers.write_file):
        save("out/late.parquet", order=[1])
        write(*arguments)

    monkeypatch.setattr(writers, "write_file", write_file)
    save("in/part.parquet", **ROWS)
    assert "did not write" in run("in", "-o", "out", model=MATRIX).stderr
    assert names_in("out") == ["late.parquet"]


def test_the_old_folder_comes_back_if_the_new_cannot_take_its_place(run, monkeypatch):
    def fail(*_):
        raise OSError(5, "Input/output error")

    save("in/part.parquet", **ROWS)
    run("in", "-o", "out", model=MATRIX)
    before = snapshot(".")
    monkeypatch.setattr(Path, "replace", fail)
    assert "out cannot be written: Input/output" in run("in", "-o", "out", model=MATRIX).stderr
    assert snapshot(".") == before


@pytest.mark.parametrize("gap", [0, 70_000])
@pytest.mark.parametrize("number", [2**60 + 1, 2**63 - 1])
def test_npz_refuses_to_round_an_integer_beside_a_null(run, number, gap):
    ids = [number, *[1] * gap, None]
    save("in.parquet", id=ids, a=[0] * len(ids), b=[0] * len(ids))
    result = run("in.parquet", "--keep", "id", "-o", "out.npz", model=MATRIX)
    assert (
        f"column 'id' has nulls, so .npz would hold it as floats, which round {number}"
        in result.stderr
    )
    assert not Path("out.npz").exists()


def test_npz_holds_integers_with_nulls_where_floats_can(run):
    save("in.parquet", id=[2**60, None], **ROWS)
    run("in.parquet", "--keep", "id", "-o", "out.npz", model=MATRIX)
    np.testing.assert_array_equal(load("out.npz")["id"], [2.0**60, np.nan])


@pytest.mark.parametrize("output", ["out.csv", "out.npz", "out.parquet"])
def test_a_period_stays_a_period_and_is_no_feature(run, output):
    """In a process of its own, Arrow knows the type only from the file's metadata."""
    months = pd.PeriodIndex(["2024-01", None], freq="M")
    pd.DataFrame({"month": months, "week": months.asfreq("W"), **ROWS}).to_parquet("in.parquet")
    want = months.tolist() if output == "out.parquet" else ["2024-01", ""]
    arguments = "in.parquet", "--keep", "month", "-o", output
    for attempt in (
        lambda: run(*arguments, model=MATRIX),
        lambda: subprocess.run(command(*arguments), env=child_environment(), check=True),
    ):
        attempt()
        column = load(output)["month"]
        assert (column if output == "out.parquet" else column.fillna("")).tolist() == want
        Path(output).unlink()


def test_text_never_gets_the_bare_number_or_bytes_behind_a_value(run):
    key = uuid.UUID(int=7)
    ids, waits = pa.array([key.bytes, None], pa.uuid()), pa.array([90, None], pa.duration("s"))
    save("in.parquet", id=ids, wait=waits, **ROWS)
    lines = run("in.parquet", "--keep", "id,wait", model=MATRIX).stdout.splitlines()
    assert lines[1:] == [f'"{key}","90s",1,3', ",,2,4"]
    tagged = pa.field("cents", pa.int64(), metadata={"ARROW:extension:name": "shop.money"})
    pq.write_table(pa.table(ROWS).append_column(tagged, [[1, 2]]), "in.parquet")
    assert "'cents' holds shop.money" in run("in.parquet", "--keep", "cents", model=MATRIX).stderr


@posix
@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".npz"])
def test_a_named_pipe_is_written_into(run, suffix):
    os.mkfifo(pipe := Path(f"pipe{suffix}"))
    with ThreadPoolExecutor(1) as pool:
        received = pool.submit(pipe.read_bytes)
        assert run("in.csv", "-o", str(pipe), content="a,b\n1,2\n", model=MATRIX).exit_code == 0
        assert pipe.is_fifo()
        Path(f"out{suffix}").write_bytes(received.result())
    assert load(f"out{suffix}").to_numpy().tolist() == [[1, 2]]


def command(*arguments):
    onnx.save(MATRIX, "model.onnx")
    return [sys.executable, "-m", "gpurt", "run", "model.onnx", *arguments, "--device", "cpu"]


@posix
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_signal_leaves_nothing_behind(run, tmp_path, name):
    """It arrives while the command is staging its output and waiting for more input."""
    Path("out.csv").write_text("precious")
    environment, number = child_environment(TMPDIR=str(tmp_path)), getattr(signal, name)
    with subprocess.Popen(
        command("-", "-o", "out.csv"),
        stdin=subprocess.PIPE,
        env=environment,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"a,b\n" + b"1,2\n" * 100_000)  # more than a pipe holds
        process.stdin.flush()
        assert list(tmp_path.glob(".gpurt-*"))
        process.send_signal(number)
        assert process.wait(60) == 128 + number
    assert names_in(".") == ["model.onnx", "out.csv"]
    assert Path("out.csv").read_text() == "precious"


@posix
@pytest.mark.parametrize("output", ["out.csv", "out.parquet", "out.npz", "out"])
def test_a_failed_write_names_its_file(run, output):
    import resource

    noise = np.random.default_rng(0).random((2, 50_000))
    save("in/part.parquet", a=noise[0], b=noise[1])
    done = subprocess.run(
        command("in", "-o", output),
        env=child_environment(PYTHONDONTWRITEBYTECODE="1"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert done.stderr.splitlines()[1:] == [f"error: {output} cannot be written: File too large"]
    assert names_in(".") == ["in", "model.onnx"]


def test_output_is_staged_in_a_folder_that_passes_on_its_parents_permissions(run, monkeypatch):
    """Windows gives a folder that is made with mode 0o700, and all in it, to its owner alone."""
    made, mkdir = [], os.mkdir

    def watched(path, mode=0o777):
        made.append(mode)
        mkdir(path, mode)

    monkeypatch.setattr(os, "mkdir", watched)
    with destination.replacing(Path("out.csv")) as draft:
        draft.write_text("private until it is whole")
        assert os.name != "posix" or not draft.parent.stat().st_mode & 0o077
    assert made == [0o777]
    assert [path.name for path in Path().iterdir()] == ["out.csv"]
