"""XGBoost's files as other versions write them, as people pass them on, and damaged."""

import copy
import json
import pickle
import struct
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gpurt
from gpurt.importers.xgboost import ubjson

from native import assert_mutants_are_safe, assert_same, numbers, target, words

xgb = pytest.importorskip("xgboost", minversion="3.2")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X = numbers(0, width=2, missing=0.1).assign(wood=pd.Categorical(words(0, levels=[*"abcdefg"])))
CODED = X.assign(wood=X.wood.cat.codes)
OPTIONS = {
    "trees": {},
    "dart": {"booster": "dart", "rate_drop": 0.5, "one_drop": 1},
    "vectors": {"multi_strategy": "multi_output_tree"},
    "linear": {"booster": "gblinear"},
    "quantiles": {"objective": "reg:quantileerror", "quantile_alpha": [0.49, 0.5], "num_class": 0},
}
ODD_VALUES = [None, True, -1, 0, 1, 2**31, 2**70, 10**400, 0.5, 1e300, float("nan"), "", "0", "2"]
ODD_VALUES += ["-1", "4000000000", "[]", "dart", "gblinear", [], [[0]], [None], ["1"], [-5], {}]
TREE = "learner", "gradient_booster", "model", "trees", 0


@cache
def trained(kind="trees"):
    x = CODED if kind in ("linear", "vectors") else X
    options = {"objective": "multi:softprob", "num_class": 3, "max_depth": 3, "nthread": 1}
    rows = xgb.DMatrix(
        x, target(X, 3) if kind != "quantiles" else target(X), enable_categorical=True
    )
    booster = xgb.train(options | OPTIONS[kind], rows, 2)
    return booster, booster.predict(rows)


def document(kind="trees"):
    return json.loads(trained(kind)[0].save_raw("json"))


def at(value, *path):
    return at(value[path[0]], *path[1:]) if path else value


def loaded(saved):
    return gpurt.Predictor(json.dumps(saved).encode(), device="cpu")


def test_json_as_an_editor_leaves_it():
    text = json.dumps(document(), indent=2).replace("\n", "\r\n") + "\r\n"
    assert_same(gpurt.Predictor(text.encode("utf-8-sig"), device="cpu").predict(X), trained()[1])


def test_dart_is_known_by_its_weights():
    saved = document("dart")
    booster = saved["learner"]["gradient_booster"]
    if booster["name"] == "dart":
        saved["learner"]["gradient_booster"] = booster["gbtree"]
        booster["gbtree"]["model"]["weight_drop"] = booster["weight_drop"]
    assert min(saved["learner"]["gradient_booster"]["model"]["weight_drop"]) < 1
    assert_same(loaded(saved).predict(X), trained("dart")[1])


def test_vector_leaves_of_version_2_are_among_the_nodes_weights():
    saved = document("vectors") | {"version": [2, 1, 4]}
    for tree in at(saved, *TREE[:-1]):
        is_leaf, right = np.array(tree["left_children"]) < 0, np.array(tree["right_children"])
        vectors = np.reshape(tree.pop("leaf_weights"), (-1, 3))
        tree["base_weights"] = vectors[right * is_leaf].ravel().tolist()
        tree["right_children"] = np.where(is_leaf, -1, right).tolist()
        del tree["sum_hessian"]
    assert_same(loaded(saved).predict(CODED), trained("vectors")[1])
    with pytest.raises(gpurt.UnsupportedError, match="covers"):
        loaded(saved).contributions(X)


def test_a_classifier_of_version_1_has_its_settings_and_one_base_score():
    saved = document() | {"version": [1, 7, 6]}
    settings = json.dumps({"_estimator_type": "classifier", "missing": 0})
    saved["learner"]["attributes"] = {"scikit_learn": settings, "best_iteration": "0"}
    saved["learner"]["learner_model_param"]["base_score"] = "5E-1"
    del at(saved, *TREE[:-2])["iteration_indptr"]
    booster = xgb.Booster(model_file=bytearray(json.dumps(saved).encode()))
    x = CODED.to_numpy()
    want = booster.inplace_predict(x, iteration_range=(0, 1), missing=0)
    assert_same(loaded(saved).predict_proba(x), want)


def test_quantiles_are_sorted_since_version_3_4(device):
    margins = trained("quantiles")[0].inplace_predict(X, predict_type="margin")[:, ::-1]
    saved = document("quantiles")
    at(saved, *TREE[:-2])["tree_info"] = [1, 0, 1, 0]
    parameters = saved["learner"]["learner_model_param"]
    parameters["base_score"] = str(json.loads(parameters["base_score"])[::-1])
    assert (margins != np.sort(margins)).any()
    for version, want in ([3, 3, 0], margins), ([3, 4, 0], np.sort(margins)):
        content = json.dumps(saved | {"version": version}).encode()
        assert_same(gpurt.Predictor(content, device=device).predict(X), want)


def test_expectiles_rise_by_the_softplus_of_their_margins(device):
    saved = document("quantiles")
    saved["learner"]["objective"] = {"name": "reg:expectileerror"}
    saved["learner"]["learner_model_param"]["base_score"] = "[1,3]"
    fast = gpurt.Predictor(json.dumps(saved).encode(), device=device)
    first, second = fast.margin(X).T
    assert_same(fast.predict(X), np.c_[first, first + np.logaddexp(0, second)])
    at(saved, *TREE[:-2]).update(trees=[], tree_info=[], gbtree_model_param={"num_trees": "0"})
    assert_same(loaded(saved).predict(X), np.tile(np.float32([1, 3]), (len(X), 1)))


@pytest.mark.parametrize(
    ("path", "value", "error", "message"),
    [
        (["version"], [4, 0, 0], gpurt.UnsupportedError, "XGBoost 4.0.0 .* upgrade gpurt"),
        (["version"], [1, 7, 2], gpurt.UnsupportedError, "categorical splits from before 1.7.3"),
        (["version"], [1, 5, 2], gpurt.UnsupportedError, "save it with a later XGBoost"),
        (["learner", "objective", "name"], "reg:new", gpurt.UnsupportedError, "'reg:new'"),
        ([*TREE[:2], "name"], "gbnew", gpurt.UnsupportedError, "'gbnew'"),
        (["learner", "feature_names"], ["a"], gpurt.ModelError, "1 names for 3 features"),
        (["learner", "learner_model_param", "base_score"], "[1,2]", gpurt.ModelError, "2 base"),
        ([*TREE[:-2], "tree_info", 0], 3, gpurt.ModelError, "class or target is 3"),
        ([*TREE, "id"], 1, gpurt.ModelError, "numbered in order"),
        ([*TREE, "left_children", 0], 99, gpurt.ModelError, "a node that the tree lacks"),
        ([*TREE, "left_children", 0], 2, gpurt.ModelError, "not a tree"),
        ([*TREE, "left_children", 0], 1.5, gpurt.ModelError, "list of integers"),
        ([*TREE, "split_indices", 0], 3, gpurt.ModelError, "feature is 3"),
        ([*TREE, "default_left"], [0], gpurt.ModelError, "one entry for each node"),
        ([*TREE, "categories"], [1] * 99, gpurt.ModelError, "sets of categories"),
    ],
)
def test_refusals_name_their_cause(path, value, error, message):
    saved = document()
    at(saved, *path[:-1])[path[-1]] = value
    with pytest.raises(error, match=message):
        loaded(saved)


def test_other_formats_are_refused():
    header = struct.pack("<fI128xQ", 0.5, 3, 15) + b"binary:logistic"
    for content, message in [
        (header, "old binary format .* save_model"),
        (b"binf" + header, "old binary format"),
        (pickle.dumps(trained()[0]), "never opens a pickle"),
        (b'{"nodeid": 0}', "not a model as XGBoost's save_model writes"),
    ]:
        with pytest.raises(gpurt.UnsupportedError, match=message):
            gpurt.Predictor(content, device="cpu")


@pytest.mark.parametrize("content", [b'{"a":' + b"[" * 10**5, b"{i\x01a" + b"[" * 10**5])
def test_deep_nesting_is_refused(content):
    with pytest.raises(gpurt.ModelError, match="nested too deeply"):
        gpurt.Predictor(content, device="cpu")


def test_ubjson_with_short_lengths_and_open_arrays():
    content = b"{i\x01a[ZTFi\xffU\xffI\x01\x00Si\x02\xc3\xa9]U\x01b[$I#i\x02\x00\x01\xff\xfe}"
    fields = ubjson.loads(content)
    assert fields["a"] == [None, True, False, -1, 255, 256, "é"]
    assert fields["b"].tolist() == [1, -2]


def test_ubjson_trees_are_read_side_by_side_unless_they_differ():
    content = bytes(trained()[0].save_raw("ubj"))
    odd = b"parentz".join(content.rsplit(b"parents", 1))
    for saved, kind in (content, ubjson.Columns), (odd, list):
        assert type(at(ubjson.loads(saved), *TREE[:-1])) is kind
        assert_same(gpurt.Predictor(saved, device="cpu").predict(X), trained()[1])


def paths(value, path=()):
    """To every field, and to the first and the last item of each list."""
    ends = {0, len(value) - 1} if isinstance(value, list) and value else ()
    for key in value if isinstance(value, dict) else ends:
        yield (*path, key)
        yield from paths(value[key], (*path, key))


def mutants(kind, count):
    rng, saved = np.random.default_rng(0), document(kind)
    settings = json.dumps({"_estimator_type": "classifier"})
    saved["learner"]["attributes"] = {"scikit_learn": settings, "best_iteration": "1"}
    places = list(paths(saved))
    for _ in range(count):
        *path, key = places[rng.integers(len(places))]
        parent = at(changed := copy.deepcopy(saved), *path)
        parent[key] = ODD_VALUES[rng.integers(len(ODD_VALUES))]
        if rng.random() < 0.1:
            del parent[key]
        yield json.dumps(changed).encode()

        content = trained(kind)[0].save_raw(rng.choice(["json", "ubj", "ubj"]))
        content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        yield content[: rng.integers(len(content))] if rng.random() < 0.1 else content


def test_mutants_are_scored_or_refused(device):
    count = 100 if device == "cpu" else 8
    damaged = [content for kind in OPTIONS for content in mutants(kind, count)]
    assert_mutants_are_safe(damaged, CODED.to_numpy()[:20], device)
