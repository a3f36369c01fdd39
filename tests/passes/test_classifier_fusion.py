"""A network's last layer, probabilities and label become one step, with the same answers."""

import numpy as np
import pytest

from models import INF, NAN, assert_same, f32, flattened, graph, i32, i64, session, step_types, text

X = f32([[0.5, -1, 2], [3, 0, 1], [0, 0, 0], [1e-9, 0, 0], [0, INF, 0], [NAN, 1, 0], [40, 0, 0]])
CONSTANTS = {
    "w": f32([[1, 2, -1], [1, -3, 0], [0.5, 1, 4]]),
    "b": f32([[0, 0, -1]]),
    "w1": f32([[1], [-2], [0.5]]),
    "b1": f32([0]),
    "one": f32(1),
    "three": i32([7, -2, 5]),
    "two": i64([4, 9]),
    "names": text(["a", "b", "c"]),
    "flat": i64([-1]),
}
MANY = "p = Softmax(Add(MatMul(x, w), b))"
BINARY = "s = Sigmoid(Add(MatMul(x, w1), b1)); p = Concat<axis=1>(Sub(one, s), s)"


def label(classes):
    return f"Reshape(ai.onnx.ml.ArrayFeatureExtractor({classes}, ArgMax<axis=1>(p)), flat)"


def steps(device, body, outputs):
    source = f"g (float[N, 3] x) => ({outputs}) {{ {flattened(body)} }}"
    model = graph(source, constants=CONSTANTS)
    fused, plain = session(model, device), session(model, "cpu", optimize=False)
    for x in X, X[:0]:
        assert_same(fused.run(None, {"x": x}), plain.run(None, {"x": x}), rtol=1e-5, atol=1e-7)
    return step_types(fused)


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        (f"{MANY}; y = Cast<to=7>({label('three')})", "y, p"),
        (f"{MANY}; y = ArgMax<axis=-1, keepdims=0>(p)", "y"),
        (MANY, "p"),
        (f"{BINARY}; y = {label('two')}", "y, p"),
    ],
)
def test_a_classifier_is_one_step(device, body, outputs):
    assert steps(device, body, outputs) == ["Linear"]


@pytest.mark.parametrize(
    "choice",
    [label("names"), label("three"), "ArgMax<axis=1, select_last_index=1>(p)"],
)
def test_other_labels_follow_it(choice):
    first, *others = steps("cpu", f"{MANY}; y = {choice}", "y, p")
    assert first == "Linear"
    assert others


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("p = Softmax<axis=0>(Add(MatMul(x, w), b))", "p"),
        ("s = Add(MatMul(x, w), b); p = Softmax(s)", "s, p"),
        (BINARY, "s, p"),
        (BINARY.replace("one", "b1"), "p"),
    ],
)
def test_near_misses_are_left_alone(body, outputs):
    assert "Linear" not in steps("cpu", body, outputs)


@pytest.mark.parametrize("missing", [NAN, 0.0])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_imputing_and_scaling_before_it_keep_every_bit(device, dtype, missing):
    body = flattened("y = ai.onnx.ml.Scaler(ai.onnx.ml.Imputer(x))")
    imputer = {"replaced_value_float": missing, "imputed_value_floats": [0.3, 1.7, -2.0]}
    scaler = {"offset": [0.1, -0.7, 0.0], "scale": [1.3, 0.01, 1e-31]}
    model = graph(f"g ({dtype}[N, 3] x) => (y) {{ {body} }}", Imputer=imputer, Scaler=scaler)
    feeds = {"x": np.vstack([X, X[:, ::-1]]).astype(dtype.replace("float", "f4"))}
    plain = session(model, "cpu", optimize=False)
    assert_same(session(model, device).run(None, feeds), plain.run(None, feeds))
