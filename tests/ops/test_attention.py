import tracemalloc

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import gpurt

from models import assert_same, i64, one_node, run_op, session

slow = pytest.mark.slow


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def check(device, op_type, *inputs, atol=2e-5, **options):
    """Against the reference implementation, to which float16 is given as float32."""
    wide = [x.astype("f") if x is not None and x.dtype == np.float16 else x for x in inputs]
    model, feeds = one_node(op_type, wide, **options)
    want = [y.astype(inputs[0].dtype) for y in ReferenceEvaluator(model).run(None, feeds)]
    model, feeds = one_node(op_type, inputs, **options)
    assert_same(session(model, device, threads=2).run(None, feeds), want, atol=atol)


def heads(batch, query_heads, key_heads, queries, keys, width, value_width, dtype=np.float32):
    q = normal(batch, query_heads, queries, width, dtype=dtype)
    k = normal(batch, key_heads, keys, width, dtype=dtype)[::-1]
    return q, k, normal(batch, key_heads, keys, value_width, dtype=dtype) + 1


@pytest.mark.parametrize(
    "sizes",
    [
        (2, 4, 2, 19, 70, 5, 9),
        (17, 4, 4, 70, 67, 32, 32),  # enough blocks for the tall tiles
        (1, 4, 1, 1, 300, 8, 8),  # decoding
        pytest.param((1, 2, 2, 18, 40, 64, 33), marks=slow),
        pytest.param((33, 4, 2, 40, 35, 64, 64), marks=slow),
        pytest.param((33, 4, 2, 20, 35, 80, 128), marks=slow),
        pytest.param((1, 2, 1, 5, 6, 130, 3), marks=slow),
        pytest.param((2, 4, 2, 150, 600, 4, 4), marks=slow),  # several blocks of queries
    ],
    ids=str,
)
def test_tiles_and_blocks_cover_any_size(device, sizes):
    inputs, (batch, _, _, queries, keys, *_) = heads(*sizes), sizes
    mask = normal(batch, 1, queries, keys)
    check(device, "Attention", *inputs, mask, opset=23, softcap=3.0)
    lengths = np.linspace(keys, 1, batch).astype(np.int64)
    window = {"is_causal": 1, "left_window_size": 33}
    check(device, "Attention", *inputs, mask > -1, None, None, lengths, opset=25, **window)


@slow
@pytest.mark.parametrize(("dtype", "atol"), [(np.float16, 4e-3), (np.float64, 1e-12)])
@pytest.mark.parametrize("keys", [40, 260])
def test_other_precisions(device, dtype, atol, keys):
    inputs = *heads(1, 2, 1, 20, keys, 16, 16, dtype), normal(keys, dtype=dtype)
    check(device, "Attention", *inputs, opset=24, atol=atol)


@pytest.mark.parametrize("keys", [5, 260])
def test_a_query_that_sees_nothing_gives_zeros_but_nan_spreads(device, keys):
    q, k, v = heads(1, 1, 1, 3, keys, 4, 4)
    q[0, 0, 1, 0] = np.nan
    mask = np.broadcast_to(np.array([[False], [True], [True]]), (3, keys))
    y = run_op(device, "Attention", q, k, v, mask, opset=24)[0, 0]
    assert not y[0].any()
    assert np.isnan(y[1]).all()
    assert np.isfinite(y[2]).all()


@pytest.mark.parametrize("sizes", [(0, 2, 2, 3, 4), (1, 2, 2, 0, 4), (1, 2, 2, 3, 0)])
def test_empty_attention(device, sizes):
    y = run_op(device, "Attention", *heads(*sizes, 4, 5), opset=23)
    assert_same(y, np.zeros((*sizes[:2], sizes[3], 5), "f"))


def test_memory_does_not_grow_with_the_square_of_the_length():
    model, feeds = one_node("Attention", heads(1, 1, 1, 4096, 4096, 4, 4), opset=23)
    loaded = session(model, "cpu", threads=1)
    loaded.run(None, feeds)
    tracemalloc.start()
    loaded.run(None, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4096 * 4096 * 4 / 8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({1: normal(2, 3, 6, 4), 2: normal(2, 3, 6, 4)}, "do not go together"),
        ({2: normal(2, 2, 7, 4)}, "do not go together"),
        ({3: normal(4, 6)}, "mask has shape"),
        ({6: i64([1])}, "nonpad_kv_seqlen has shape"),
    ],
)
def test_attention_refuses_shapes_that_do_not_fit(device, changes, message):
    inputs = dict(enumerate([*heads(2, 4, 2, 5, 6, 4, 4), *[None] * 4])) | changes
    with pytest.raises(gpurt.InputError, match=message):
        run_op(device, "Attention", *inputs.values(), opset=24)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding_of_part_of_each_head(device, interleaved):
    inputs = normal(2, 3, 16), normal(9, 2), normal(9, 2) / 2, i64([[0, 8, 3], [1, 1, 2]])
    settings = {"num_heads": 2, "rotary_embedding_dim": 4, "interleaved": interleaved}
    check(device, "RotaryEmbedding", *inputs, opset=23, **settings)
    with pytest.raises(gpurt.InputError, match="out of"):
        run_op(device, "RotaryEmbedding", *inputs[:3], inputs[3] + 1, opset=23, **settings)


@pytest.mark.parametrize(("queries", "keys", "values"), [(4, 2, 0), (2, 2, 6)])
def test_linear_attention_with_shared_heads(device, queries, keys, values):
    states, width = values or keys, 70
    q, k, v = (
        normal(2, 5, queries * width),
        normal(2, 5, keys * width) / 9,
        normal(2, 5, states * 3),
    )
    gates = -abs(normal(2, 5, states * width)), abs(normal(2, 5, states)) / 3
    counts = {"q_num_heads": queries, "kv_num_heads": keys, "v_num_heads": values}
    inputs = q, k, v, normal(2, states, width, 3), *gates
    check(device, "LinearAttention", *inputs, opset=29, outputs=3, **counts)
    with pytest.raises(gpurt.InputError, match="beta has shape"):
        run_op(
            device, "LinearAttention", *inputs[:5], normal(2, 4, 1), opset=29, outputs=2, **counts
        )
