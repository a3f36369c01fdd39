"""Linear models, support vector machines, feature operators and maps."""

import numpy as np
import pytest

import gpurt

from models import (
    INF,
    NAN,
    assert_same,
    f32,
    f64,
    graph,
    i32,
    i64,
    one_node,
    run_onnxruntime,
    run_op,
    session,
    text,
)

RNG = np.random.default_rng(0)
X = f32(RNG.normal(size=(9, 3)))


def floats(count, scale=1.0):
    return (np.random.default_rng(count).normal(size=count) * scale).tolist()


def agrees(device, op_type, *inputs, **options):
    model, feeds = one_node(op_type, inputs, **options)
    assert_same(session(model, device).run(None, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
def test_linear_models(device, transform):
    model = {"coefficients": floats(9), "intercepts": floats(3), "post_transform": transform}
    agrees(device, "LinearClassifier", X, outputs=2, classlabels_strings=list("abc"), **model)
    agrees(
        device, "LinearClassifier", i64(X[0] * 3), outputs=2, classlabels_ints=[7, 8, 9], **model
    )
    agrees(device, "LinearRegressor", X, targets=3, **model)


def test_one_row_of_weights_for_two_classes(device):
    model = {"coefficients": [1.0, -1.0], "intercepts": [1.0], "classlabels_ints": [5, 6]}
    got = run_op(device, "LinearClassifier", f32([[2, 0], [0, 1]]), outputs=2, **model)
    assert_same(got, [i64([6, 5]), f32([[-3, 3], [0, 0]])], atol=1e-7)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
@pytest.mark.parametrize(("classes", "platt"), [(2, False), (2, True), (4, False), (4, True)])
def test_support_vector_classifier(device, kernel, classes, platt):
    counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
    model = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 2.0],
        "vectors_per_class": counts,
        "support_vectors": floats(3 * sum(counts)),
        "coefficients": floats((classes - 1) * sum(counts)),
        "rho": floats(pairs),
        "classlabels_ints": list(range(10, 10 + classes)),
    }
    model |= {"prob_a": [-1.5] * pairs, "prob_b": floats(pairs, 0.1)} if platt else {}
    agrees(device, "SVMClassifier", X, outputs=2, **model)


@pytest.mark.parametrize("one_class", [0, 1])
def test_support_vector_regressor(device, one_class):
    kernel = {"kernel_type": "RBF", "kernel_params": [0.4, 0.0, 3.0], "one_class": one_class}
    vectors = {"n_supports": 4, "support_vectors": floats(12), "coefficients": floats(4)}
    agrees(device, "SVMRegressor", X, rho=[0.1], **kernel, **vectors)
    agrees(device, "SVMRegressor", X, rho=[0.1], coefficients=floats(3), **kernel)


def test_scaler_is_exact_to_the_bit(device):
    x = np.concatenate([X * 1000, X * f32(1e-39), f32([[NAN, INF, -0.0]])])
    offset, scale = f32([0.1, 0, -3e-41]), f32([1 / 3, 0.7, 1e3])
    options = {"offset": offset.tolist(), "scale": scale.tolist()}
    assert_same(run_op(device, "Scaler", x, **options), (x - offset) * scale)
    assert_same(run_op(device, "Scaler", f64(x) / 3, **options), f32((f64(x) / 3 - offset) * scale))
    big = i64([[2**60 + 2**36 + 1, 5, -7]])
    assert_same(run_op(device, "Scaler", big, **options), (big.astype(np.float32) - offset) * scale)


def test_imputer_and_binarizer(device):
    nan = {"replaced_value_float": NAN, "imputed_value_floats": [7.0, 8.0]}
    assert_same(
        run_op(device, "Imputer", f32([[NAN, INF], [1, NAN]]), **nan), f32([[7, INF], [1, 8]])
    )
    assert_same(
        run_op(device, "Imputer", f32([1e-45, -0.0]), imputed_value_floats=[3.0]), f32([1e-45, 3])
    )
    assert_same(
        run_op(device, "Imputer", i32([[0, 4]]), imputed_value_int64s=[9, 1]), i32([[9, 4]])
    )
    assert_same(run_op(device, "Binarizer", f32([1e-45, 0, NAN, -1])), f32([1, 0, 0, 0]))
    assert_same(run_op(device, "Binarizer", i64([[1, 2]]), threshold=1.5), i64([[0, 1]]))


@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(device, norm):
    agrees(device, "Normalizer", np.concatenate([X, f32([[0, 0, 0], [-4, -1, -2]])]), norm=norm)


def test_picking_and_joining_features(device):
    agrees(device, "ArrayFeatureExtractor", X, i64([[2], [0]]))
    agrees(device, "ArrayFeatureExtractor", text(["a", "b"]), i64([1, 1, 0]))
    agrees(device, "FeatureVectorizer", X, X[:, :1], inputdimensions=[2, 3])
    with pytest.raises(gpurt.InputError, match="ArrayFeatureExtractor"):
        run_op(device, "ArrayFeatureExtractor", X, i64([3]))


@pytest.mark.parametrize(
    ("op_type", "options", "words"),
    [
        ("Scaler", {"offset": [1.0, 2.0], "scale": [1.0, 2.0]}, "expected 2 features"),
        ("Imputer", {"imputed_value_int64s": [1]}, "imputed_value_floats"),
        ("LinearRegressor", {"coefficients": [1.0, 2.0]}, "3 features, expected 2"),
        ("LinearRegressor", {"coefficients": [1.0] * 3, "targets": 2}, "do not make 2 rows"),
        ("SVMRegressor", {"n_supports": 5, "coefficients": [1.0], "rho": [0.0]}, "expected 5"),
        ("ZipMap", {"classlabels_int64s": [1, 2]}, "expected 2 columns"),
        ("Normalizer", {"norm": "L3"}, "L3"),
    ],
)
def test_refusals_name_the_node_and_the_cause(device, op_type, options, words):
    with pytest.raises(gpurt.Error, match=f"{op_type}.*{words}"):
        run_op(device, op_type, X, **options)


def test_zip_map(device):
    got = run_op(device, "ZipMap", f32([[0.5, 2]]), classlabels_strings=["b", "a"])
    assert got == [{"b": 0.5, "a": 2.0}]
    assert type(got[0]["a"]) is float
    assert run_op(device, "ZipMap", np.zeros((0, 1), np.float32), classlabels_int64s=[3]) == []


@pytest.mark.parametrize("rows", [2, 3, 4, 50])
def test_zip_map_gives_each_row_a_dict_of_its_own_in_the_labels_order(device, rows):
    x = np.arange(3 * rows, dtype=np.float32).reshape(rows, 3)
    got = run_op(device, "ZipMap", x, classlabels_int64s=[7, -1, 2])
    assert [list(row.items()) for row in got] == [[(7, a), (-1, b), (2, c)] for a, b, c in x]


@pytest.mark.parametrize(
    ("item", "output", "node", "feed"),
    [
        (
            "string, float",
            "float",
            'DictVectorizer <string_vocabulary = ["a", "b", "c"]>',
            {"c": 2.5, "a": 1.0, "z": 9.0},
        ),
        ("int64, float", "float", "DictVectorizer <int64_vocabulary = [5, 2]>", {2: 4.0}),
        ("int64, float", "float", "CastMap", {7: 1.5, 2: -3.0}),
        (
            "int64, float",
            "int64",
            'CastMap <cast_to = "TO_INT64", map_form = "SPARSE", max_map = 4>',
            {2: -3.7, 9: 1.0},
        ),
        (
            "int64, float",
            "string",
            'CastMap <cast_to = "TO_STRING", map_form = "SPARSE", max_map = 3>',
            {1: 0.25},
        ),
    ],
)
def test_maps(device, item, output, node, feed):
    model = graph(f"g (map({item}) x) => ({output}[1, ?] y) {{ y = ai.onnx.ml.{node} (x) }}")
    assert_same(session(model, device).run(None, {"x": feed}), run_onnxruntime(model, {"x": feed}))
