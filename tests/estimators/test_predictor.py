"""What a `Predictor` takes and gives, whichever library trained its model."""

import functools
import gc
import pickle
import pickletools
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn import compose, ensemble, impute, linear_model, pipeline, preprocessing

import gpurt
from gpurt.estimators import matrices, variants

from native import assert_same, numbers, target, words
from processes import in_fresh_process

STORED = Path(__file__).parents[1] / "stored"
LABELS = np.array(["low", "mid", "top"], object)


def customers(seed, rows=200):
    shop = np.random.default_rng(seed).choice([3, 40, 900], rows)
    return numbers(seed, rows, 3, 0.1).assign(town=words(seed, rows, missing=0.1), shop=shop)


@functools.cache
def trained_pipeline():
    scaled = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    hot = preprocessing.OneHotEncoder(handle_unknown="ignore")
    columns = compose.make_column_transformer((scaled, ["x0", "x1", "x2"]), (hot, ["town", "shop"]))
    model = pipeline.make_pipeline(columns, ensemble.RandomForestClassifier(5, random_state=0))
    return model.fit(x := customers(0), LABELS[target(x, 3)])


@functools.cache
def trained_forest(named=True):
    x = numbers(0)
    model = ensemble.RandomForestClassifier(5, random_state=0)
    return model.fit(x if named else x.to_numpy(), 10 * target(x, 3))


def records(frame):
    return pa.Table.from_pandas(frame).to_pylist()


CONTAINERS = {
    "reversed": lambda x: x.iloc[:, ::-1],
    "with more columns": lambda x: x.assign(id="a", when=pd.Timestamp(0)),
    "categorical": lambda x: x.astype({"town": "category", "shop": "category"}),
    "numbered": lambda x: x.set_axis(range(x.shape[1]), axis=1),
    "arrow": pa.Table.from_pandas,
    "polars": lambda x: pytest.importorskip("polars").from_pandas(x),
    "columns": lambda x: x.to_dict("list"),
    "records": records,
    "objects": lambda x: x.to_numpy(),
    "lists": lambda x: x.to_numpy().tolist(),
    "structured": lambda x: x.to_records(index=False),
}


@pytest.mark.parametrize("kind", CONTAINERS)
def test_every_container_gives_the_pipelines_answers(device, kind):
    model, x = trained_pipeline(), customers(1, 30)
    fast = gpurt.Predictor(model, device=device)
    assert_same(fast.predict_proba(X=CONTAINERS[kind](x)), model.predict_proba(x))
    assert_same(fast.predict(CONTAINERS[kind](x)), model.predict(x))


@pytest.mark.parametrize("convert", [records, lambda x: x.to_dict("records")], ids=["None", "NaN"])
def test_records_one_at_a_time_are_each_a_row(device, convert):
    model, x = trained_pipeline(), customers(1, 40)
    fast = gpurt.Predictor(model, device=device)
    assert_same(np.vstack([*map(fast.predict_proba, convert(x))]), model.predict_proba(x))
    assert_same(fast.predict(convert(x)[:1]), model.predict(x[:1]))


def test_no_rows_give_empty_answers(device):
    fast = gpurt.Predictor(trained_pipeline(), device=device)
    for nothing in customers(1)[:0], []:
        assert (fast.predict(nothing).shape, fast.predict_proba(nothing).shape) == ((0,), (0, 3))


MATRICES = {
    "float32": lambda x: x.astype(np.float32),
    "fortran": np.asfortranarray,
    "integers": lambda x: x.astype(np.int16),
    "booleans": lambda x: x > 0,
    "frame": lambda x: pd.DataFrame(x, columns=list("dcba")),
    "csr": scipy.sparse.csr_matrix,
    "coo": scipy.sparse.coo_array,
}


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("kind", MATRICES)
def test_a_model_without_names_takes_columns_by_position(device, kind, monkeypatch):
    monkeypatch.setattr(matrices, "_DENSE_BYTES", 1000)
    model, x = trained_forest(named=False), MATRICES[kind](numbers(1, 70).to_numpy())
    assert_same(gpurt.Predictor(model, device=device).predict_proba(x), model.predict_proba(x))


def test_a_masked_value_is_missing():
    model, x = trained_forest(named=False), numbers(1, missing=0.3).to_numpy()
    masked = np.ma.array(np.nan_to_num(x), mask=np.isnan(x))
    assert_same(gpurt.Predictor(model, device="cpu").predict_proba(masked), model.predict_proba(x))


@pytest.mark.cuda
class TestDeviceArrays:
    def test_answers_stay_on_the_gpu(self):
        import cupy

        model, x = trained_forest(named=False), numbers(1).to_numpy()
        fast = gpurt.Predictor(model, device="cuda")
        for method in "predict", "predict_proba", "apply":
            got = getattr(fast, method)(cupy.asarray(x))
            assert type(got) is cupy.ndarray
            assert_same(got.get(), getattr(model, method)(x))

    def test_several_inputs_are_cut_from_one_array_and_text_labels_come_to_the_host(self):
        import cupy

        x = customers(0).drop(columns="town").fillna(0).to_numpy()
        parts = (preprocessing.OneHotEncoder(), [3]), (preprocessing.StandardScaler(), [2, 0])
        steps = compose.make_column_transformer(*parts), linear_model.LogisticRegression()
        model = pipeline.make_pipeline(*steps).fit(x, LABELS[target(pd.DataFrame(x), 3)])
        for device in "cuda", "cpu":
            fast = gpurt.Predictor(model, device=device)
            assert_same(fast.predict(cupy.asarray(x)), model.predict(x))

    def test_a_warm_record_is_one_graph_of_three_kernels(self, measure):
        fast, (record,) = (
            gpurt.Predictor(trained_pipeline(), device="cuda"),
            records(customers(1, 1)),
        )
        fast.warm_up()
        with measure() as used:
            fast.predict_proba(record)
        assert len(used.kernels) <= 3
        assert (used.graph_launches, used.launches, used.syncs) == (1, 0, 1)


def test_float32_data_are_scaled_in_float32_and_alike_forms_share_a_graph(monkeypatch):
    monkeypatch.setattr(variants, "MAX_VARIANTS", 2)
    x = numbers(0)
    steps = preprocessing.StandardScaler(), linear_model.LinearRegression()
    model = pipeline.make_pipeline(*steps).fit(x.astype(np.float32), target(x).astype(np.float32))
    fast = gpurt.Predictor(model, device="cpu")
    for _ in range(2):
        for types in np.float32, np.float64, {"x0": np.float32}:
            assert_same(fast.predict(x.astype(types)), model.predict(x.astype(types)))

    fast = gpurt.Predictor(trained_forest(), device="cpu")
    for each in x, x.astype(np.float32), x.to_numpy():
        fast.predict(each)
    assert len(fast._model.variants._known) == 1


def test_it_has_just_what_the_model_has():
    x = numbers(0)
    fast = gpurt.Predictor(trained_forest(), device="cpu")
    assert_same(fast.classes_, trained_forest().classes_)
    assert_same(fast.feature_names_in_, trained_forest().feature_names_in_)
    assert (fast.device, fast.fallback_reason) == ("cpu", None)
    assert repr(fast) == "<gpurt.Predictor 'RandomForestClassifier' on cpu>"

    fast = gpurt.Predictor(linear_model.Ridge().fit(x.to_numpy(), target(x)), device="cpu")
    for name in (
        "predict_proba",
        "decision_function",
        "score_samples",
        "classes_",
        "feature_names_in_",
    ):
        assert not hasattr(fast, name)
    with pytest.raises(gpurt.UnsupportedError, match="Ridge"):
        fast.apply(x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (customers(1).drop(columns=["x1", "town"]), "missing columns 'x1', 'town'"),
        (customers(1).assign(x0="a"), "column 'x0' holds .*string, but .* takes numbers"),
        (customers(1).assign(town=1), "column 'town' holds int64, but .* takes strings"),
        (customers(1).iloc[:, :4].set_axis(range(4), axis=1), "takes 5 columns by position"),
        (np.zeros((2, 4)), r"shape \[2, 4\], expected \[rows, 5\]"),
        (np.zeros(5), r"one row is X\[None\]"),
        ([[1, 2], [3]], "differ in length"),
        ({"x0": 1.0}, "missing columns"),
        ("customers.csv", "the table is a str"),
    ],
)
def test_bad_data(x, message):
    with pytest.raises(gpurt.InputError, match=message):
        gpurt.Predictor(trained_pipeline(), device="cpu").predict(x)


def test_bad_models(tmp_path):
    class Mine(linear_model.Ridge):
        pass

    x = numbers(0)
    (tmp_path / "model.pkl").write_bytes(pickle.dumps(trained_forest()))
    for model, error, message in [
        (Mine().fit(x, target(x)), gpurt.UnsupportedError, "Mine is not supported"),
        (linear_model.Ridge(), gpurt.ModelError, "Ridge is not fitted"),
        (None, gpurt.UnsupportedError, "NoneType is not supported"),
        (tmp_path / "model.pkl", gpurt.UnsupportedError, "model.pkl: .* never opens a pickle"),
        (tmp_path / "absent.json", gpurt.ModelError, "absent.json: No such file"),
    ]:
        with pytest.raises(error, match=message):
            gpurt.Predictor(model, device="cpu")
    with pytest.raises(gpurt.InputError, match="options is a builtins.dict"):
        gpurt.Predictor(trained_forest(), options={})
    with pytest.raises(gpurt.InputError, match="goes in a Predictor"):
        gpurt.InferenceSession(trained_forest())


def test_a_later_change_to_the_model_does_not_reach_it():
    x = numbers(0)
    model = linear_model.Ridge().fit(x, target(x))
    fast, want = gpurt.Predictor(model, device="cpu"), model.predict(x)
    model.coef_[:] = 0
    assert_same(fast.predict(x), want)


def test_threads_share_it_from_its_first_call(device):
    model, fast = trained_pipeline(), gpurt.Predictor(trained_pipeline(), device=device)
    frames = [customers(i, 1 + 7 * i).astype({f"x{i % 3}": np.float32}) for i in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_same([*pool.map(fast.predict_proba, frames)], [*map(model.predict_proba, frames)])


def test_dropping_it_frees_it_at_once():
    fast = gpurt.Predictor(trained_pipeline(), device="cpu")
    fast.predict_proba(customers(1))
    engine = weakref.ref(fast._model.usual.intake.engine)
    gc.disable()
    try:
        del fast
        assert engine() is None
    finally:
        gc.enable()


def test_a_dask_frame_gives_a_lazy_array():
    model, x = trained_pipeline(), customers(1)
    fast = gpurt.Predictor(model, device="cpu")
    parts = pytest.importorskip("dask.dataframe").from_pandas(x, npartitions=3)
    assert_same(fast.predict_proba(parts).compute(), model.predict_proba(x))
    assert_same(fast.predict(parts).compute(), model.predict(x))


def test_its_session_scores_tables_and_gives_leaves_by_name(device):
    model, x = trained_pipeline(), customers(1, 20)
    session = gpurt.Predictor(model, device=device).session
    scored = session.predict(x.iloc[:, ::-1])
    assert list(scored) == ["label", *(f"probabilities_{label}" for label in LABELS)]
    assert scored["label"].tolist() == model.predict(x).tolist()
    assert_same(scored.iloc[:, 1:].to_numpy(), model.predict_proba(x))

    x = numbers(1).astype(np.float32)
    session = gpurt.Predictor(trained_forest(), device=device).session
    assert_same(session.run(["apply"], {"X": x.to_numpy()})[0], trained_forest().apply(x))


class TestPickles:
    def test_one_names_no_class_but_its_own(self, device):
        model, x = trained_pipeline(), customers(1)
        content = pickle.dumps(gpurt.Predictor(model, device=device), protocol=2)
        named = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
        assert named <= {"gpurt Predictor", "_codecs encode"}
        assert_same(pickle.loads(content).predict(x), model.predict(x))

    def test_format_1_opens_without_any_training_library(self):
        def score(path):
            import sys

            for name in list(sys.modules):
                if name.partition(".")[0] in ("sklearn", "xgboost", "lightgbm", "catboost"):
                    del sys.modules[name]
            sys.modules.update(dict.fromkeys(["sklearn", "xgboost", "lightgbm", "catboost"]))
            for title, (fast, rows, answers) in pickle.loads(Path(path).read_bytes()).items():
                for method, want in answers.items():
                    got = getattr(fast, method)(rows)
                    if got.dtype.kind == "f":
                        np.testing.assert_allclose(got, want, 1e-5, 1e-5, err_msg=title)
                    else:
                        assert got.tolist() == want, title

        in_fresh_process(score, str(STORED / "predictors-format-1.pickle"))

    def test_a_newer_format_is_refused(self):
        state = gpurt.Predictor(trained_forest(), device="cpu").__getstate__() | {"format": 2}
        with pytest.raises(gpurt.UnsupportedError, match="upgrade gpurt"):
            gpurt.Predictor.__new__(gpurt.Predictor).__setstate__(state)
