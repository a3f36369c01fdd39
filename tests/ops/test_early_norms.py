import numpy as np
import pytest

import gpurt

from image_models import assert_like_onnxruntime, normal
from models import graph, run_op, session, step_types

RNG = np.random.default_rng(0)
X, WEIGHTS = normal(RNG, 2, 3, 8) + 2, normal(RNG, 2, 3, 8)
NORMS = [
    ("LayerNormalization", 2, 3),
    ("LayerNormalization", 1, 1),
    ("SimplifiedLayerNormalization", 1, 1),
    ("SimplifiedLayerNormalization", 1, 2),
]


@pytest.mark.parametrize(("op_type", "parameters", "outputs"), NORMS)
@pytest.mark.parametrize("given", [{}, {"axis": 1, "epsilon": 0.3, "stash_type": 1}], ids=len)
def test_axes_and_statistics(device, op_type, parameters, outputs, given):
    affine = WEIGHTS[:parameters] if given else WEIGHTS[:parameters, 0]
    assert_like_onnxruntime(device, op_type, X, *affine, opset=12, outputs=outputs, **given)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
@pytest.mark.parametrize("types", ["ee", "ef", "fe", "dd"])
def test_the_result_has_the_type_of_the_scale(device, op_type, types):
    inputs = X.astype(types[0]), WEIGHTS[0, 0].astype(types[1])
    tolerance = 2e-3 if "e" in types else 1e-6
    assert_like_onnxruntime(device, op_type, *inputs, opset=14, tolerance=tolerance)


@pytest.mark.parametrize("op_type", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_statistics_that_nothing_reads_cost_nothing(op_type):
    source = f"""g (float[N, 8] x, float[N, 8] skip) => (float[N, 8] y) {{
        sum = Add(x, skip)
        y, unread = {op_type}(sum, scale)
    }}"""
    loaded = session(graph(source, opset=16, constants={"scale": WEIGHTS[0, 0]}), "cpu")
    assert [step for step in step_types(loaded) if step != "Identity"] == ["Normalize"]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"outputs": 3}, "3 outputs, but computes 2"), ({"stash_type": 7}, "stash_type is int64")],
)
def test_refusals(options, words):
    with pytest.raises(gpurt.ModelError, match=words):
        run_op("cpu", "SimplifiedLayerNormalization", X, WEIGHTS[0, 0], **options)
