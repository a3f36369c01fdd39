"""Sessions and commands on the libraries' own files."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import gpurt
from gpurt.cli import app

from native import assert_same, numbers, target, words

LEVELS = ["ash", "elm", "oak"]


def rows(seed, count=60):
    wood = pd.Categorical(words(seed, count, LEVELS), LEVELS)
    return numbers(seed, count, 2, 0.1).assign(wood=wood, z=numbers(seed + 1, count)["x1"])


def save_xgboost(x, y):
    library = pytest.importorskip("xgboost")
    model = library.XGBRegressor(n_estimators=4, enable_categorical=True, n_jobs=1).fit(x, y)
    model.save_model("model.ubj")
    return model, "model.ubj"


def save_lightgbm(x, y):
    settings = {"n_estimators": 4, "min_data_per_group": 5, "n_jobs": 1, "verbose": -1}
    model = pytest.importorskip("lightgbm").LGBMRegressor(**settings).fit(x, y)
    model.booster_.save_model("model.txt")
    return model, "model.txt"


def save_catboost(x, y):
    settings = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    text = list(x.select_dtypes("category"))
    model = pytest.importorskip("catboost").CatBoostRegressor(8, cat_features=text, **settings)
    model.fit(x, y).save_model("model.cbm")
    return model, "model.cbm"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[save_xgboost, save_lightgbm, save_catboost])
def saved(request):
    return request.param(x := rows(0, 200), target(x))


def command(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return " ".join(result.output.split())


def assert_written(path, want):
    got = pd.read_csv(path)["prediction"]
    assert_same(got.to_numpy(want.dtype), want)


def test_a_session_matches_columns_by_name(saved, device):
    (model, path), x = saved, rows(1)
    session, want = gpurt.InferenceSession(path, device=device), model.predict(x)
    assert_same(session.predict(x.iloc[:, ::-1])["prediction"].to_numpy(), want)
    renamed = x.set_axis(list("abcd"), axis=1)
    assert_same(session.predict(renamed, columns=list("abcd"))["prediction"].to_numpy(), want)
    each = [session.predict(record)["prediction"] for record in x.to_dict("records")]
    assert_same(np.array(each, want.dtype), want)
    with pytest.raises(gpurt.InputError, match="names 2 columns, but the model has 4 features"):
        session.predict(renamed, columns=["a", "b"])


def test_run_scores_a_file_with_or_without_a_header(saved, device):
    (model, path), x = saved, rows(1)
    x.iloc[:, ::-1].assign(id=range(len(x))).to_csv("named.csv", index=False, sep=";")
    x.to_csv("bare.csv", index=False, header=False)
    for arguments in ["named.csv", "--keep", "id"], ["bare.csv", "--no-header"]:
        command("run", path, *arguments, "-o", "out.csv", "--device", device)
        assert_written("out.csv", model.predict(x))


def test_the_other_commands_take_it(saved, device):
    _, path = saved
    rows(1).to_parquet("rows.parquet")
    assert "Forest" in command("inspect", path, "--device", device)
    assert "Forest" in command("profile", path, "rows.parquet", "--device", device)
    command("compare", path, "rows.parquet", "--device", device)


def test_a_model_without_names_takes_the_numeric_columns_and_says_so():
    x = numbers(0)
    model, path = save_xgboost(x.to_numpy(), target(x))
    x.assign(id="a").to_csv("rows.csv", index=False)
    said = command("run", path, "rows.csv", "-o", "out.csv", "--device", "cpu")
    assert "by position: 'x0', 'x1', 'x2', 'x3'" in said
    assert_written("out.csv", model.predict(x.to_numpy()))
    x.assign(y=0).to_csv("rows.csv", index=False)
    assert "--columns" in command("run", path, "rows.csv", "--device", "cpu", status=1)


@pytest.mark.parametrize("named", [True, False])
def test_one_array_may_hold_all_the_features(named):
    x = numbers(0)
    model, path = save_xgboost(x if named else x.to_numpy(), target(x))
    np.savez("rows.npz", X=x.to_numpy(), id=np.arange(len(x)))
    command("run", path, "rows.npz", "--keep", "id", "-o", "out.csv", "--device", "cpu")
    assert_written("out.csv", want := model.predict(x.to_numpy()))
    assert_same(gpurt.Predictor(path, device="cpu").predict({"X": x.to_numpy()}), want)


def test_a_feature_may_be_named_like_an_input_or_an_output():
    x = rows(0, 200).set_axis(["margin", "prediction", "X", "z"], axis=1)
    model, path = save_xgboost(x, target(x))
    scored = gpurt.InferenceSession(path, device="cpu").predict(x)
    assert_same(scored["prediction"].to_numpy(), model.predict(x))
