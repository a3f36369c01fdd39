"""onnxruntime's Attention, QAttention and MultiHeadAttention."""

import numpy as np
import pytest

import gpurt
from gpurt.passes.analyses.rows import trace_rows

from models import assert_same, f32, graph, i32, run_onnxruntime, session, step_types
from transformer_ops import assert_agrees, assert_close, noise, ours, peer

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16])
B, S, N, H = 2, 3, 2, 4  # rows, queries, heads and their width
D = N * H


def mask_of(kind, keys):
    raw = (np.random.default_rng(0).random((B, S, keys)) < 0.6).astype(np.int32)
    raw[..., 0] = 1
    return {
        "none": None,
        "ends": i32([keys, 2]),
        "ends and starts": i32([keys - 1, keys, 0, 1]),
        "ends and offsets": i32([keys, 2, 0, S, 2 * S, 0, keys, 2 * keys]),
        "keys": raw[:, 0],
        "pairs": raw,
        "placeholder": i32([[0]]),
    }[kind]


def projection(draw, columns=3 * D):
    return draw(B, S, 6), draw(6, columns) / 2, draw(columns)


@FLOATS
@pytest.mark.parametrize("past", [None, 0, 2])
@pytest.mark.parametrize(
    "kind", ["none", "ends", "ends and starts", "ends and offsets", "keys", "pairs", "placeholder"]
)
def test_attention_with_each_mask(device, dtype, past, kind):
    draw = noise(1, dtype)
    cache = None if past is None else draw(2, B, N, past, H)
    inputs = *projection(draw), mask_of(kind, S + (past or 0)), cache
    assert_agrees(device, "Attention", *inputs, num_heads=N, outputs=2, constant=(1, 2))
    options = {"unidirectional": 1, "scale": 0.3, "mask_filter_value": -2.0}
    assert_agrees(device, "Attention", *inputs, num_heads=N, outputs=2, **options)


@pytest.mark.parametrize("leading", [(B, N), (1, N), (B, 1), (1, 1)])
def test_attention_with_a_bias_and_wider_values(device, leading):
    draw = noise(2)
    inputs = *projection(draw, 2 * D + 12), mask_of("keys", S), None, draw(*leading, S, S)
    assert_agrees(device, "Attention", *inputs, num_heads=N, qkv_hidden_sizes=[D, D, 12])


def test_attention_in_a_row_that_is_all_padding(device):
    inputs, fill = [*projection(noise(3)), i32([S, 0])], float(np.finfo(np.float32).min)
    assert_agrees(device, "Attention", *inputs, num_heads=N, mask_filter_value=fill)


def test_attention_without_a_bias_and_with_a_mask_for_the_longest_sequence(device):
    """onnxruntime has these on its GPU only, so it is given the same in another form."""
    (x, weights, bias), past = projection(noise(4)), noise(5)(2, B, N, 2, H)
    mask = np.tril(np.random.default_rng(6).random((B, 1, 8, 8)) < 0.7).astype(np.int32)
    mask[..., 0] = 1
    got = ours(device, "Attention", x, weights, None, mask, past, num_heads=N, outputs=2)
    same = x, weights, bias * 0, mask[:, 0, 2:5, :5].copy(), past
    assert_close(got, peer("Attention", *same, num_heads=N, outputs=2))


@pytest.mark.parametrize("codes", [np.uint8, np.int8])
@pytest.mark.parametrize("columns", [(), (3 * D,)])
@pytest.mark.parametrize("whole", [True, False])
def test_quantized_attention(device, codes, columns, whole):
    rng, draw = np.random.default_rng(7), noise(7)
    x, weights = rng.integers(0, 256, (B, S, 6), np.uint8), rng.integers(0, 60, (6, 3 * D), codes)
    inputs = [x, weights, draw(3 * D), f32(0.004), f32(rng.uniform(0.005, 0.01, columns))]
    if whole:
        zeros = np.array(120, np.uint8), np.array(rng.integers(20, 40, columns), codes)
        inputs += [mask_of("keys", S + 2), *zeros, draw(2, B, N, 2, H)]
    assert_agrees(device, "QAttention", *inputs, num_heads=N, unidirectional=int(whole), outputs=2)


@FLOATS
@pytest.mark.parametrize("kind", ["none", "ends", "keys", "pairs"])
def test_multi_head_attention(device, dtype, kind):
    draw = noise(8, dtype)
    cross = draw(B, S, D), draw(B, 5, D), draw(B, 5, 12), draw(2 * D + 12), mask_of(kind, 5)
    assert_agrees(device, "MultiHeadAttention", *cross, draw(1, N, S, 5), num_heads=N, scale=0.7)
    own = *draw(3, B, S, D), None, mask_of(kind, 5), None, *draw(2, B, N, 2, H)
    assert_agrees(device, "MultiHeadAttention", *own, num_heads=N, unidirectional=1, outputs=3)


@pytest.mark.parametrize("queries", [1, 3])
def test_multi_head_attention_over_a_cache_of_keys_and_values(device, queries):
    draw = noise(9)
    inputs = draw(B, queries, D), *draw(2, B, N, 5, H), draw(3 * D)
    assert_agrees(device, "MultiHeadAttention", *inputs, num_heads=N)


def test_a_lone_query_sees_every_key_even_if_attention_is_unidirectional(device):
    inputs = noise(9)(B, 1, D), *noise(10)(2, B, 5, D)
    assert_agrees(device, "MultiHeadAttention", *inputs, num_heads=N, unidirectional=1, outputs=3)


def test_multi_head_attention_gives_its_scores(device):
    draw = noise(10)
    inputs = *draw(3, B, S, D), None, mask_of("keys", S), draw(B, N, S, S)
    assert_agrees(device, "MultiHeadAttention", *inputs, num_heads=N, outputs=4)


@pytest.mark.parametrize("bias", [None, noise(11)(3 * D)])
def test_packed_inputs_are_like_separate_ones(device, bias):
    separate, mask = noise(12)(3, B, S, D), mask_of("ends", S)
    packed = np.stack(separate.reshape(3, B, S, N, H), 3)
    want = peer("MultiHeadAttention", *separate, bias, mask, num_heads=N)
    for given in (packed, None), (separate[0], packed[:, :, :, 1:]):
        got = ours(device, "MultiHeadAttention", *given, None, bias, mask, num_heads=N)
        assert_close(got, want)


@pytest.mark.parametrize(
    ("rest", "heads", "message"),
    [
        ([i32([1, 2, 3])], N, r"mask has shape \[3\]"),
        ([i32([[1, 1], [1, 1]])], N, "does not fit"),
        ([None, None, noise(0)(B, N, S, 2)], N, "does not fit"),
        ([None, noise(0)(2, B, N, 2, H + 1)], N, "Attention"),
        ([], 3, "does not divide into 3 heads"),
    ],
)
def test_shapes_that_do_not_fit_are_refused(device, rest, heads, message):
    with pytest.raises(gpurt.InputError, match=message):
        ours(device, "Attention", *projection(noise(13)), *rest, num_heads=heads)


def test_a_shared_buffer_and_rotation_are_refused_by_name():
    for name in "do_rotary", "past_present_share_buffer":
        with pytest.raises(gpurt.UnsupportedError, match=name):
            ours("cpu", "Attention", *projection(noise(14)), num_heads=N, **{name: 1})
    with pytest.raises(gpurt.UnsupportedError, match="past_sequence_length"):
        ours("cpu", "MultiHeadAttention", *noise(14)(3, B, S, D), *[None] * 5, i32(1), num_heads=N)


def test_an_optimised_encoder_is_fused_shares_its_mask_and_keeps_rows_apart(device):
    layer = """
        a{1} = com.microsoft.Attention<num_heads = 2>(x{0}, qkv, qkv_bias, ends)
        h{1} = MatMul(a{1}, square)
        g{1} = com.microsoft.BiasGelu(h{1}, b)
        p{1} = MatMul(g{1}, square)
        x{1} = com.microsoft.SkipLayerNormalization(p{1}, x{0}, w, b, b)"""
    draw = noise(15)
    weights = {"qkv": draw(48, 144) / 7, "qkv_bias": draw(144), "square": draw(48, 48) / 7}
    model = graph(
        f"""g (int64[n, s] ids, int64[n, s] mask) => (float[n, s, 48] x2) {{
            i = Cast<to = 6>(ids)
            m = Cast<to = 6>(mask)
            x0, ends = com.microsoft.EmbedLayerNormalization(i, , table, table, , w, b, m)
            {layer.format(0, 1)} {layer.format(1, 2)}
        }}""",
        constants=weights | {"table": draw(9, 48), "w": draw(48), "b": draw(48)},
    )
    loaded = session(model, device)
    steps = step_types(loaded)
    counts = {"KeyMask": 1, "Layer": 4, "Normalize": 3, "HeadAttention": 2, "Cast": 0, "Add": 0}
    assert {name: steps.count(name) for name in counts} == counts
    assert trace_rows(loaded._engine.plan(loaded._engine.outputs).graph)
    rng = np.random.default_rng(16)
    for rows in 3, 4, 3, 3:
        mask = (np.arange(5) < rng.integers(1, 6, (rows, 1))).astype(np.int64)
        feeds = {"ids": rng.integers(0, 9, (rows, 5)), "mask": mask}
        assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds), 1e-4, 1e-4)
