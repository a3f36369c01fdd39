"""Scoring with Dask, on two real worker processes."""

import os
import socket
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import onnx
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from typer.testing import CliRunner

import gpurt
from gpurt.cli import app, demo_model

from commands import MATRIX, save
from models import graph, session


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=2, **options) as cluster,
        Client(cluster) as c,
    ):
        yield c


@pytest.fixture
def customers():
    columns = {name: np.tile(x[:, 0], 40) for name, x in demo_model.customers().items()}
    frame = pd.DataFrame(columns, index=np.arange(200) * 3)
    return frame.assign(months=np.arange(200) % 30, id=np.arange(200))


def loaded_sessions():
    from gpurt.tables import cluster

    return {
        key: (id(each), each.scorer.engine.choice.name) for key, each in cluster._models.items()
    }


def die_once(partition, marker):
    """Ends its own worker at one partition, the first time that it meets it."""
    if 100 in partition["id"].to_numpy() and not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return partition


def test_partitions_are_scored_on_the_workers_which_load_the_model_once(client, customers, device):
    loaded = session(demo_model.build(), device)
    lazy = loaded.predict(dd.from_pandas(customers, npartitions=16))
    before = client.run(loaded_sessions)
    pd.testing.assert_frame_equal(lazy.compute(), loaded.predict(customers))
    first = client.run(loaded_sessions)
    new = [held[key] for w, held in first.items() for key in held.keys() - before[w].keys()]
    assert [where for _, where in new] in ([loaded.device], [loaded.device] * 2)
    assert lazy["label"].compute().tolist() == loaded.predict(customers)["label"].tolist()
    assert all(first[w].items() <= held.items() for w, held in client.run(loaded_sessions).items())


def test_nothing_runs_until_asked_but_missing_columns_are_reported_at_once(client):
    loaded = session(graph("g (int64[N] x) => (y) { y = Neg(x) }"), "cpu")
    frame = dd.from_pandas(pd.DataFrame({"x": [1, 2, 3, None]}), npartitions=2)
    lazy = loaded.predict(frame)
    assert lazy.dtypes.to_dict() == {"y": np.int64}
    with pytest.raises(gpurt.InputError, match=r"\(index 3\), column 'x': it is null"):
        lazy.compute()
    with pytest.raises(gpurt.InputError, match="missing column 'z'"):
        loaded.predict(frame, columns=["z"])


def test_a_worker_may_die_midway(client, customers, tmp_path):
    loaded, frame = session(demo_model.build(), "cpu"), dd.from_pandas(customers, npartitions=16)
    frame = frame.map_partitions(die_once, str(tmp_path / "died"), meta=frame._meta)
    pd.testing.assert_frame_equal(loaded.predict(frame).compute(), loaded.predict(customers))
    assert (tmp_path / "died").exists()
    client.wait_for_workers(2, timeout=60)


def sabotage(marker):
    """Makes the first worker to open one of the files die."""
    from gpurt.tables import files

    def score_file(scorer, path, job, original=files.score_file):
        if path.name == "part.6.parquet" and not Path(marker).exists():
            Path(marker).touch()
            os._exit(1)
        return original(scorer, path, job)

    files.score_file = score_file


def test_the_command_scores_a_folder_though_a_worker_dies(client, customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(demo_model.build(), "model.onnx")
    dd.from_pandas(customers, npartitions=12).to_parquet("in")
    client.run(sabotage, str(tmp_path / "died"))
    command = ["run", "model.onnx", "in", "--keep", "id", "--scheduler", client.scheduler.address]
    command += ["--device", "cpu", "-o", "out.parquet"]

    result = CliRunner().invoke(app, command)
    assert result.exit_code == 0, result.output
    assert (tmp_path / "died").exists()
    want = session(demo_model.build(), "cpu").predict(customers).reset_index(drop=True)
    want.insert(0, "id", np.arange(200))
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), want)

    customers.drop(columns="plan").to_parquet("in/part.7.parquet")
    result = CliRunner().invoke(app, command)
    assert result.exit_code == 1
    assert "part.7.parquet: missing column 'plan'" in result.stderr
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), want)


def test_names_are_settled_once_for_all_the_workers(client, run):
    save("in/0.parquet", a=[1], b=[2], id=np.int32([7]))
    save("in/1.parquet", id=[2**40], b=[4], a=[3])
    result = run("in", "--keep", "id", "--scheduler", client.scheduler.address, model=MATRIX)
    assert result.stdout.splitlines()[1:] == ["7,1,2", f"{2**40},3,4"]
    assert "by position: 'a', 'b'" in result.stderr

    parts = [pd.read_parquet(f"in/{i}.parquet").drop(columns="id") for i in range(2)]
    frame = dd.from_map(lambda i: parts[i], range(2), meta=parts[0][:0], enforce_metadata=False)
    assert session(MATRIX, "cpu").predict(frame).compute().to_numpy().tolist() == [[1, 2], [3, 4]]


def test_a_scheduler_that_does_not_answer_is_one_message(customers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gpurt.tables.cluster.CONNECT_SECONDS", 0.3)
    onnx.save(demo_model.build(), "model.onnx")
    customers.to_parquet("in.parquet")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        result = CliRunner().invoke(
            app, ["run", "model.onnx", "in.parquet", "--scheduler", address]
        )
    assert result.exit_code == 1
    assert result.stderr.startswith(f"error: no Dask scheduler answers at '{address}'")
