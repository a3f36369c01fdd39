"""The corners of CatBoost's models that drawn options do not reach, and what is refused."""

import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gpurt

from native import (
    TOWNS,
    assert_agrees,
    assert_mutants_are_safe,
    assert_same,
    numbers,
    target,
    words,
)

catboost = pytest.importorskip("catboost")
Classifier, Regressor = catboost.CatBoostClassifier, catboost.CatBoostRegressor

SMALL = {"iterations": 8, "depth": 3, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
X = numbers(0, missing=0.1)
MIXED = X.assign(town=words(11), code=words(12, levels=[-4, 0, 12]).astype(int))
COUNTED = SMALL | {"cat_features": ["town", "code"], "max_ctr_complexity": 4}


def saved(model):
    return bytes(model._serialize_model())


@pytest.fixture(scope="module")
def counted():
    return Classifier(**COUNTED).fit(MIXED, MIXED.town.str.len() + MIXED.code / 4 + X.x1 > 4)


def test_text_of_every_length_hashes_as_in_catboost(device):
    rng = np.random.default_rng(0)
    texts = ["".join(rng.choice([*"ab\0 ~é"], n)) for n in range(200)]
    x = pd.DataFrame({"text": texts * 6})
    settings = SMALL | {"iterations": 20, "simple_ctr": "Borders:TargetBorderCount=8"}
    model = Regressor(**settings, cat_features=[0]).fit(x, np.tile(rng.normal(size=200), 6))
    fast = assert_agrees(model, x, device)
    assert len(np.unique(fast.predict(x))) > 5
    (from_strings,) = fast.session.run(None, {"text": x.to_numpy(object)})
    assert_same(from_strings, model.predict(x))


@pytest.mark.parametrize(
    "kind",
    [
        "Borders",
        "Buckets",
        "BinarizedTargetMeanValue",
        "Counter",
        "FloatTargetMeanValue",
        "FeatureFreq",
    ],
)
def test_each_type_of_counter_in_combinations(kind, device, tmp_path):
    """The last two are trained only on a GPU, and stored as two of the others are."""
    trained = {"FloatTargetMeanValue": "BinarizedTargetMeanValue", "FeatureFreq": "Counter"}
    ctr = trained.get(kind, kind)
    described = ctr if ctr == "Counter" else f"{ctr}:TargetBorderCount=3"
    settings = COUNTED | {"iterations": 30, "depth": 5, "one_hot_max_size": 3, "model_size_reg": 0}
    model = Regressor(**settings, simple_ctr=described, combinations_ctr=described, nan_mode="Max")
    y = np.cos(2 * pd.factorize(MIXED.town)[0] + MIXED.code + 2 * X.x1.isna()) + target(MIXED)
    model.fit(MIXED, y).save_model(path := tmp_path / "m.json", "json")
    text = path.read_text()
    assert '"float_feature"' in text and '"cat_feature_exact_value"' in text
    path.write_text(text.replace(f'"{ctr}"', f'"{kind}"').replace(f'"{ctr}\\"', f'"{kind}\\"'))
    x = numbers(5, missing=0.2).assign(town=words(6, levels=[*TOWNS, "Bern"]), code=MIXED.code)
    assert_agrees(catboost.CatBoost().load_model(path, "json"), x, device)


def test_categories_from_every_kind_of_table(counted, device):
    fast, want = gpurt.Predictor(counted, device=device), counted.predict_proba(MIXED)
    arrow = pa.Table.from_pandas(MIXED)
    coded = arrow.set_column(4, "town", arrow["town"].dictionary_encode())
    records = MIXED.to_dict("records")
    tables = [pa.concat_tables([each[:70], each[70:]]) for each in (arrow, coded)]
    tables += [MIXED.to_numpy(object), MIXED.astype({"code": str}), MIXED.iloc[:, ::-1], records]
    for table in tables:
        assert_same(fast.predict_proba(table), want)
    assert_same(np.concatenate([fast.predict_proba(record) for record in records[:5]]), want[:5])
    assert_same(fast.predict_proba(MIXED[:0]), want[:0])
    assert_same(pickle.loads(pickle.dumps(fast)).predict_proba(MIXED), want)


def test_a_matrix_of_integers_may_hold_categories(device):
    x = np.random.default_rng(0).integers(-3, 6, (200, 3))
    model = Regressor(**SMALL, cat_features=[0, 2]).fit(x, np.cos(x).sum(axis=1))
    assert not hasattr(assert_agrees(model, x, device), "feature_names_in_")


@pytest.mark.parametrize("dtype", [object, "category"])
def test_a_null_category_is_refused(counted, dtype):
    x = MIXED.assign(town=MIXED.town.mask(MIXED.index == 7).astype(dtype))
    with pytest.raises(gpurt.InputError, match=r"row 7.*'town'.*null"):
        gpurt.Predictor(counted, device="cpu").predict(x)


def test_a_float_is_no_category(counted):
    with pytest.raises(gpurt.InputError, match="'code' holds double"):
        gpurt.Predictor(counted, device="cpu").predict(MIXED.astype({"code": float}))


@pytest.mark.parametrize(
    ("settings", "y"),
    [
        ({}, target(X, 2) > 0),
        ({"class_names": [1, 0]}, target(X, 2)),
        ({"target_border": 0.3}, target(X)),
        ({"loss_function": "MultiClass"}, target(X, 2) > 0),
        ({"classes_count": 6}, 2 * target(X, 3)),
        ({"classes_count": 6, "loss_function": "MultiClassOneVsAll"}, 2 * target(X, 3)),
        ({"class_names": [*"cqzb"]}, np.array([*"zbc"])[target(X, 3)]),
        ({"loss_function": "MultiLogloss"}, target(X, 2)[:, None]),
        ({"loss_function": "MultiLogloss", "class_names": [*"pq"]}, (X.iloc[:, :2] > 0) * 1),
    ],
)
def test_classes(settings, y, device):
    model = Classifier(**SMALL, **settings).fit(X, y)
    fast = assert_agrees(model, X, device, saved(model))
    assert_same(fast.classes_, model.classes_)
    assert_same(fast.margin(X), model.predict(X, "RawFormulaVal"))


@pytest.mark.parametrize(("loss", "wrapper"), [("Poisson", Regressor), ("Logloss", Classifier)])
def test_the_base_class_gives_margins_but_its_file_is_a_wrapper(loss, wrapper, device, tmp_path):
    model = catboost.CatBoost(SMALL | {"loss_function": loss}).fit(X, target(X, 2))
    assert_agrees(model, X, device)
    model.save_model(path := tmp_path / "model.cbm")
    assert_agrees(wrapper().load_model(path), X, device, path)


def test_a_sum_of_models_with_trees_of_several_depths(counted, device):
    deeper = Classifier(**COUNTED | {"depth": 5}).fit(MIXED[:120], target(MIXED)[:120] > 0)
    model = catboost.sum_models([counted, deeper], [0.3, 0.7])
    assert_same(assert_agrees(model, MIXED, device).apply(MIXED), model.calc_leaf_indexes(MIXED))
    assert_agrees(catboost.to_classifier(model), MIXED, device, saved(model))


def test_features_that_no_tree_reads_need_not_be_there(device):
    model = Regressor(**COUNTED, ignored_features=["x1", "code"]).fit(MIXED, target(MIXED))
    want, x = model.predict(MIXED), MIXED.drop(columns=["x1", "code"])
    assert_same(gpurt.Predictor(model, device=device).predict(x), want)
    model.drop_unused_features()
    assert_same(gpurt.Predictor(model, device=device).predict(x), want)


@pytest.mark.parametrize("x", [X, MIXED, MIXED[["town"]]], ids=["numbers", "mixed", "text"])
def test_trees_with_no_splits(x, device):
    categories = [name for name in ("town", "code") if name in x]
    model = Regressor(**SMALL | {"depth": 0}, cat_features=categories).fit(x, target(x))
    assert_same(assert_agrees(model, x, device).apply(x), model.calc_leaf_indexes(x))


def test_an_imputer_may_fill_the_categories(device):
    compose, impute = pytest.importorskip("sklearn.compose"), pytest.importorskip("sklearn.impute")
    x = X.assign(town=words(1, missing=0.2))
    fill = impute.SimpleImputer(strategy="constant", fill_value="?")
    steps = compose.make_column_transformer((fill, ["town"]), remainder="passthrough")
    model = pytest.importorskip("sklearn.pipeline").make_pipeline(
        steps, Regressor(**SMALL, cat_features=[0])
    )
    assert_agrees(model.fit(x, target(x)), x, device)


def test_a_batch_of_several_chunks(counted):
    assert_agrees(counted, MIXED.sample(50_000, replace=True, random_state=0), "cpu")


@pytest.mark.cuda
def test_oblivious_trees_keep_their_layout_on_the_gpu(measure):
    fast = gpurt.Predictor(Classifier(**SMALL).fit(X, target(X, 2)), device="cuda")
    with measure() as used:
        fast.predict(X)
    assert len(used.kernels) == 2
    assert "CompleteILi3ELb1" in used.kernels[0]


def test_text_features_are_refused():
    x = X.assign(note=words(1, levels=["good red wine", "bad white wine"]))
    model = Classifier(**SMALL, text_features=["note"]).fit(x, x.note.str.len())
    with pytest.raises(gpurt.UnsupportedError, match=r"text features.*'note'"):
        gpurt.Predictor(model, device="cpu")


def test_embedding_features_are_refused():
    x = X.assign(place=list(numbers(1).to_numpy()))
    model = Classifier(**SMALL, embedding_features=["place"]).fit(x, target(X, 2))
    with pytest.raises(gpurt.UnsupportedError, match=r"embedding features.*'place'"):
        gpurt.Predictor(model, device="cpu")


def test_the_json_export_is_refused(counted, tmp_path):
    counted.save_model(path := tmp_path / "model.json", "json")
    with pytest.raises(gpurt.UnsupportedError, match="JSON"):
        gpurt.Predictor(path, device="cpu")


@pytest.mark.parametrize(
    ("old", "new"),
    [("Logloss", "Newloss"), ("Model_v1", "Model_v2"), ("provider_v1", "provider_v2")],
)
def test_what_a_newer_catboost_might_write_is_refused(counted, old, new):
    with pytest.raises(gpurt.UnsupportedError, match=new):
        gpurt.Predictor(saved(counted).replace(old.encode(), new.encode()), device="cpu")


def test_an_unfitted_model_is_refused():
    with pytest.raises(gpurt.ModelError, match="not fitted"):
        gpurt.Predictor(Classifier(), device="cpu")


def mutants(content, count):
    rng = np.random.default_rng(len(content))
    for _ in range(count):
        damaged, how = bytearray(content), rng.integers(8)
        for at in rng.integers(4, len(content) - 4, rng.integers(1, 4)):
            if how < 4:
                damaged[at] ^= 1 << rng.integers(8)
            else:
                word = rng.choice([0, 1, -1, 2, 31, 64, 2**16, 2**31 - 1, -(2**31)])
                damaged[at & ~3 : (at & ~3) + 4] = np.int32(word).tobytes()
        yield damaged if how else damaged[:at]


@pytest.mark.parametrize("policy", ["SymmetricTree", "Lossguide"])
def test_damaged_files_are_safe(policy, device):
    settings = COUNTED | {"iterations": 4, "one_hot_max_size": 3, "grow_policy": policy}
    model = Classifier(**settings).fit(MIXED, target(MIXED, 3))
    metadata = model.get_metadata()
    for key in set(metadata) - {"class_params"}:  # or most of the damage would be to idle text
        del metadata[key]
    metadata["loss_function"] = json.dumps({"type": "MultiClass"})
    count = 300 if device == "cpu" else 20
    assert_mutants_are_safe(mutants(saved(model), count), MIXED[:20], device)
