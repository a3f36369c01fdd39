"""onnxruntime's GELUs, normalisations of sums, and embeddings."""

import numpy as np
import pytest

import gpurt

from models import f32, graph, i32, session, step_types
from transformer_ops import assert_agrees, noise, ours

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16])
IDS, SEGMENTS = i32([[3, 0, 8, 1], [7, 7, 2, 0]]), i32([[0, 0, 1, 1], [0, 1, 1, 0]])
MASK = i32([[1, 1, 1, 1], [1, 1, 0, 0]])


@FLOATS
def test_gelus(device, dtype):
    x, bias = noise(0, dtype)(2, 3, 8) * 2, noise(1, dtype)(8)
    assert_agrees(device, "Gelu", x)
    assert_agrees(device, "BiasGelu", x, bias)
    assert_agrees(device, "FastGelu", x)
    assert_agrees(device, "FastGelu", x, bias)
    assert_agrees(device, "QuickGelu", x)
    assert_agrees(device, "QuickGelu", x, alpha=1.0)


@FLOATS
@pytest.mark.parametrize("shapes", [[(2, 3, 8)] * 2, [(2, 3, 8), (1, 3, 8)], [(2, 3, 8), (3, 8)]])
@pytest.mark.parametrize("constant", [(), (2, 3, 4)])
def test_skip_norms(device, dtype, shapes, constant):
    draw = noise(2, dtype)
    x, skip, (scale, shift, bias) = draw(*shapes[0]), draw(*shapes[1]), draw(3, 8)
    for op_type, vectors, options in [
        ("SkipLayerNormalization", [], {}),
        ("SkipLayerNormalization", [None, bias], {"epsilon": 0.5}),
        ("SkipLayerNormalization", [shift, bias], {"outputs": 4}),
        ("SkipSimplifiedLayerNormalization", [], {"epsilon": 0.5}),
        ("SkipSimplifiedLayerNormalization", [bias], {"outputs": 4}),
    ]:
        assert_agrees(device, op_type, x, skip, scale, *vectors, constant=constant, **options)


def test_a_skip_norm_is_one_step_even_if_its_sum_is_read():
    model = graph(
        """g (float[n, 8] x, float[n, 8] skip) => (float[n, 8] y, float[n, 8] total) {
            y, mean, inverse, total = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, w, b)
        }""",
        constants={"w": noise(0)(8), "b": noise(1)(8)},
    )
    assert step_types(session(model, "cpu")) == ["Normalize"]


@FLOATS
@pytest.mark.parametrize("segments", [SEGMENTS, None])
@pytest.mark.parametrize("rest", [[], [MASK], [None, IDS % 6], [MASK, i32([[5, 1, 1, 0]])]])
def test_embedding(device, dtype, segments, rest):
    draw = noise(3, dtype)
    tables = draw(9, 8), draw(6, 8), None if segments is None else draw(2, 8)
    inputs = IDS, segments, *tables, draw(8), draw(8), *rest
    options = {"epsilon": 0.1, "outputs": 3, "constant": range(2, 7)}
    assert_agrees(device, "EmbedLayerNormalization", *inputs, **options)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("segmented", [True, False])
def test_quantized_embedding(device, dtype, segmented):
    rng, limits = np.random.default_rng(4), np.iinfo(dtype)
    codes = [rng.integers(limits.min, limits.max, s, dtype) for s in [(9, 8), (6, 8), (2, 8), 8, 8]]
    scales = [f32(x) for x in rng.uniform(0.01, 0.02, 5)]
    zeros = [np.array(x) for x in rng.integers(limits.min, limits.max, 5, dtype)]
    if not segmented:
        codes[2] = scales[2] = zeros[2] = None
    inputs = IDS, SEGMENTS if segmented else None, *codes, MASK, *scales, *zeros
    for constant in range(2, 7), range(2, 18):
        assert_agrees(device, "QEmbedLayerNormalization", *inputs, outputs=2, constant=constant)


@pytest.mark.parametrize(("ids", "positions"), [(IDS + 5, 6), (IDS, 3)])
def test_an_embedding_refuses_what_its_tables_lack(device, ids, positions):
    draw = noise(5)
    inputs = ids, None, draw(9, 8), draw(positions, 8), None, draw(8), draw(8)
    with pytest.raises(gpurt.InputError, match="EmbedLayerNormalization"):
        ours(device, "EmbedLayerNormalization", *inputs)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ([f32([1])], gpurt.ModelError, "input B is required"),
        ([f32([1]), i32([1])], gpurt.ModelError, "B is .*int32.* expected a tensor of float32$"),
        ([f32([1]), f32([[1]])], gpurt.ModelError, "B has rank 2, expected 1"),
        ([f32([1])] * 3, gpurt.UnsupportedError, "3 inputs, expected at most 2"),
    ],
)
def test_inputs_are_checked_at_load(inputs, error, message):
    with pytest.raises(error, match=message):
        ours("cpu", "BiasGelu", *inputs)
