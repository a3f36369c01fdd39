"""Whole scikit-learn pipelines, and the fusion of their preprocessing."""

import warnings

import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn import (
    compose,
    decomposition,
    ensemble,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import gpurt

from forests import AWKWARD, attributes, fraud_feeds, fraud_like, random_tree
from models import assert_same, graph, run_onnxruntime, session, step_types


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        rng.normal(size=(rows, 3)).round(1).astype(np.float32), columns=list("abc")
    )
    frame["city"] = rng.choice(np.array(["Oslo", "Lima", "Köln", ""], object), rows)
    frame["plan"] = rng.choice(np.array(["s", "m", "l"], object), rows)
    frame["shop"] = rng.choice([3, 50, 700], rows)
    signal = frame["a"] + (frame["city"] == "Lima") - frame["b"] * (frame["shop"] > 10)
    frame.loc[rng.random(rows) < 0.1, "c"] = np.nan
    return frame, signal.to_numpy()


MODELS = {
    "logistic": linear_model.LogisticRegression(),
    "ridge": linear_model.Ridge(),
    "forest": ensemble.RandomForestClassifier(9, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0),
    "extra": ensemble.ExtraTreesRegressor(5, random_state=0),
    "adaboost": ensemble.AdaBoostClassifier(n_estimators=4, random_state=0),
    "tree": tree.DecisionTreeClassifier(max_depth=5, random_state=0),
    "svc": svm.SVC(),
    "nusvr": svm.NuSVR(),
    "mlp": neural_network.MLPClassifier((8,), max_iter=30, random_state=0),
    "bayes": naive_bayes.GaussianNB(),
    "knn": neighbors.KNeighborsRegressor(3),
    "pca": decomposition.PCA(3),
}
QUICK = ("logistic", "forest", "mlp")


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in MODELS]
)
def test_converted_pipelines_match_onnxruntime(device, name):
    (train, signal), (test, _) = table(150, 0), table(40, 1)
    numeric = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    steps = [
        ("numeric", numeric, list("abc")),
        ("hot", preprocessing.OneHotEncoder(), ["city"]),
        ("shops", preprocessing.OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        ("ordinal", preprocessing.OrdinalEncoder(), ["plan"]),
    ]
    pipeline = make_pipeline(compose.ColumnTransformer(steps, sparse_threshold=0), MODELS[name])
    classes = np.array(["low", "mid", "high"])[np.digitize(signal, [-0.3, 0.8])]
    with warnings.catch_warnings(action="ignore"):
        pipeline.fit(train, signal if name in ("ridge", "extra", "nusvr", "knn") else classes)
        model = to_onnx(pipeline, train[:1], target_opset={"": 21, "ai.onnx.ml": 3})
    feeds = {column: test[column].to_numpy().reshape(-1, 1) for column in test}
    want = run_onnxruntime(model, feeds)
    for optimize in (True, False):
        assert_same(session(model, device, optimize=optimize).run(None, feeds), want, 1e-4, 1e-5)


def test_fused_preprocessing_gives_the_same_bits(device):
    fused, plain = session(fraud_like(), device), session(fraud_like(), device, optimize=False)
    assert step_types(fused) == ["Columns", "Forest"]
    assert "Indicator" in step_types(plain)
    for rows in (0, 1, 700):
        assert_same(fused.run(None, fraud_feeds(rows)), plain.run(None, fraud_feeds(rows)))


def test_a_fused_value_can_still_be_asked_for(device):
    names, feeds = ["x", "scaled", "label"], fraud_feeds(20)
    want = session(fraud_like(), "cpu", optimize=False).run(names, feeds)
    assert_same(session(fraud_like(), device).run(names, feeds), want)


def test_a_fused_encoder_still_refuses_an_unknown_category(device):
    loaded, known = session(fraud_like(strict=True), device), fraud_feeds(5, shops=[10, 40])
    assert step_types(loaded) == ["Columns", "Forest"]
    for _ in range(3):  # step by step, while capturing, and in a replay
        assert len(loaded.run(None, known)[0]) == 5
        with pytest.raises(gpurt.InputError, match="OneHotEncoder node 'hot'.*categories"):
            loaded.run(None, fraud_feeds(5, shops=[11]))


def test_columns_of_different_lengths_are_refused(device):
    feeds = fraud_feeds(4) | {"card": np.ones((3, 1), np.int64)}
    with pytest.raises(gpurt.InputError, match="rows|shape"):
        session(fraud_like(), device).run(None, feeds)


@pytest.mark.parametrize("kind", ["float", "double"])
@pytest.mark.parametrize("consumer", ["TreeEnsembleRegressor", "LinearRegressor"])
def test_fusion_through_arithmetic_picking_and_scaled_encodings(device, kind, consumer):
    rng, to = np.random.default_rng(1), {"float": 1, "double": 11}[kind]
    candidates = [np.float32(AWKWARD)] * 3 + [[-1.0, -0.5, 0.0, 0.5, 1.0]] * 4
    trees = [random_tree(rng, 6, candidates, lambda: {0: rng.integers(99) / 4}) for _ in range(20)]
    model = graph(
        f"""g ({kind}[N, 3] m, int32[N] i) => (float[N, 1] y)
            <{kind}[2] by = {{3, 0.5}}, int64[2] some = {{2, 0}}, int64[1] one = {{1}},
             {kind} half = {{0.5}}> {{
            picked = ai.onnx.ml.ArrayFeatureExtractor(m, some)
            divided = Div(picked, by)
            column = Unsqueeze(i, one)
            number = Cast <to = {to}> (column)
            hot = ai.onnx.ml.OneHotEncoder <cats_int64s = [2, 0, 1, 5]> (i)
            wide = Cast <to = {to}> (hot)
            centred = Sub(wide, half)
            x = Concat <axis = 1> (divided, number, centred)
            y = ai.onnx.ml.{consumer}(x)
        }}""",
        TreeEnsembleRegressor=attributes("target", *trees),
        LinearRegressor={"coefficients": rng.normal(size=7).tolist()},
    )
    is_tree, dtype = consumer.startswith("Tree"), np.dtype(kind.replace("float", "float32"))
    m = rng.choice(np.array(AWKWARD if is_tree else AWKWARD[:10], dtype), (200, 3))
    feeds = {"m": m, "i": rng.integers(-1, 4, 200, np.int32)}
    fused, want = session(model, device), session(model, "cpu", optimize=False).run(None, feeds)
    assert len(step_types(fused)) == 2
    assert_same(fused.run(None, feeds), want, *(() if is_tree else (1e-5, 1e-6)))
    if is_tree:
        assert_same(session(model, device, optimize=False).run(None, feeds), want)


def test_more_inputs_than_one_launch_takes(device):
    names = [f"c{i}" for i in range(150)]
    model = graph(
        f"""g ({", ".join(f"float[N, 1] {name}" for name in names)}) => (float[N, 150] y) {{
            x = Concat <axis = 1> ({", ".join(names)})
            y = ai.onnx.ml.Scaler <offset = [1.0], scale = [2.0]> (x)
        }}"""
    )
    x = np.arange(450, dtype=np.float32).reshape(3, 150)
    feeds = {name: x[:, i : i + 1] for i, name in enumerate(names)}
    assert_same(session(model, device).run(None, feeds), [(x - 1) * 2])


def test_a_classifier_tells_which_leaf_a_row_reaches(device):
    x = np.random.default_rng(0).random((60, 3), np.float32)
    fitted = tree.DecisionTreeClassifier(max_depth=3, random_state=0).fit(x, np.arange(60) % 3)
    model = to_onnx(fitted, x, options={"decision_leaf": True, "zipmap": False})
    (leaves,) = session(model, device).run(["decision_leaf"], {"X": x})
    assert_same(leaves.ravel(), fitted.apply(x))


def test_a_huge_one_hot_value_does_not_swallow_the_others(device):
    model = graph(
        """g (int64[N] x) => (y) {
            hot = ai.onnx.ml.OneHotEncoder <cats_int64s = [1, 2]> (x)
            scaled = ai.onnx.ml.Scaler <offset = [1.0, 0.5], scale = [1e30, 1.0]> (hot)
            y = ai.onnx.ml.LinearRegressor <coefficients = [1.0, 1.0]> (scaled)
        }"""
    )
    assert session(model, device).run(None, {"x": np.int64([1])})[0].tolist() == [[-0.5]]


@pytest.mark.parametrize("kind", ["float", "double", "int64"])
@pytest.mark.parametrize("width", [1, 2, 3, 8, 21])
def test_recipes_are_exact_in_either_precision_at_any_width(device, kind, width):
    """Subnormals are replaced and compared as themselves, and nothing is rounded early or twice."""
    rng, dtype = np.random.default_rng(width), np.dtype(kind.replace("float", "float32"))
    values = [2**60 + 2**36 + 1, 2**24 + 1, 0, -3] if kind == "int64" else [*AWKWARD, 1 + 2.0**-30]
    x = rng.choice(np.array(values, dtype), (300, width))
    offset, scale = np.float32(rng.choice([0, 0, 1, 0.1], (2, width))) + np.float32([[0], [1]])
    model = graph(
        f"""g ({kind}[N, {width}] x) => (scaled, filled, signs) {{
            scaled = ai.onnx.ml.Scaler(x)
            filled = ai.onnx.ml.Imputer <imputed_value_floats = [7.0]> (scaled)
            signs = ai.onnx.ml.Binarizer(scaled)
        }}""",
        Scaler={"offset": offset.tolist(), "scale": scale.tolist()},
        Imputer={"replaced_value_float": 1e-45},
    )
    with np.errstate(all="ignore"):
        scaled = np.float32(((x if kind == "double" else np.float32(x)) - offset) * scale)
    want = [scaled, np.where(scaled == np.float32(1e-45), 7, scaled), np.float32(scaled > 0)]
    assert_same(session(model, device).run(None, {"x": x}), want)


def test_an_isolation_forest_becomes_one_forest(device):
    x = np.random.default_rng(0).normal(size=(300, 6)).astype(np.float32)
    fitted = ensemble.IsolationForest(n_estimators=7, random_state=0).fit(x)
    model = to_onnx(fitted, x, target_opset={"": 21, "ai.onnx.ml": 3})
    loaded, x = session(model, device), 2 * x
    assert step_types(loaded).count("Forest") == 1
    assert len(step_types(loaded)) < 8
    labels, scores = loaded.run(None, {"X": x})
    assert_same([labels, scores], run_onnxruntime(model, {"X": x}), atol=1e-6)
    np.testing.assert_allclose(scores.ravel(), fitted.decision_function(x), atol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "forests"),
    [
        ("b = Tree(x) c = Exp(b)", 1),
        ("some = Gather <axis = -1> (x, back) b = Tree(some) c = Mul(b, b)", 1),
        ("some = Gather <axis = 0> (x, back) b = Tree(some) c = Mul(b, b)", 2),
        ("other = Neg(x) c = Tree(other)", 2),
        ("b = Tree(x) c = Softmax <axis = 0> (b)", 2),
        ("b = Tree(x) c = Mul(b, x)", 2),
        ("b = Tree(x) c = Mul(b, pair)", 2),
    ],
)
def test_lone_trees_join_only_where_the_leaf_decides(device, nodes, forests):
    rng = np.random.default_rng(0)
    lone = random_tree(rng, 4, [[0.2, 0.5, 0.7]] * 2, lambda: {0: rng.integers(16) / 8}, stop=0)
    body = f"a = Tree(x) {nodes} y = Sum(a, c)".replace("Tree", "ai.onnx.ml.TreeEnsembleRegressor")
    model = graph(
        f"g (float[N, 2] x) => (y) {{ {body} }}",
        constants={"back": np.int64([-1, 0]), "pair": np.float32([2, 3])},
        TreeEnsembleRegressor=attributes("target", lone) | {"base_values": [0.5]},
    )
    loaded, plain = session(model, device), session(model, "cpu", optimize=False)
    assert step_types(loaded).count("Forest") == forests
    for x in rng.choice(np.float32([0.1, 0.2, 0.5, 0.6, 0.9]), (20, 2, 2)):
        assert_same(loaded.run(None, {"x": x}), plain.run(None, {"x": x}), rtol=1e-6)


@pytest.mark.parametrize(("type_", "dtype"), [("int32", "i4"), ("int64", "i8"), ("double", "f8")])
def test_a_value_that_is_cast_to_float_is_looked_up_as_that_float(device, type_, dtype):
    table = {"keys_floats": [2.0, 2.0**24], "values_floats": [5.0, 7.0], "default_float": -1.0}
    source = f"""g ({type_}[N, 1] x) => (float[N, 1] y) {{
        rounded = Cast<to = 1>(x)
        y = ai.onnx.ml.LabelEncoder(rounded)
    }}"""
    x = np.array([[2], [3], [2**24 + 1]], dtype)
    (y,) = session(graph(source, LabelEncoder=table), device).run(None, {"x": x})
    assert y.ravel().tolist() == [5, -1, 7]
