"""onnxruntime's RotaryEmbedding and GroupQueryAttention."""

import numpy as np
import pytest

import gpurt
from gpurt.passes.analyses.rows import trace_rows

from models import assert_same, graph, i32, i64, run_onnxruntime, session, step_types
from transformer_ops import assert_agrees, assert_close, noise, ours, peer

FLOATS = pytest.mark.parametrize("dtype", [np.float32, np.float16])
HEADS, SHARED, WIDTH = 4, 2, 32
COUNTS = {"num_heads": HEADS, "kv_num_heads": SHARED, "outputs": 3}

# The new tokens, the room in the past, and each sample's length after the step.
STEPS = {
    "prompt": (5, None, [5, 5]),
    "padded prompt": (5, 0, [5, 2]),
    "padded prompt in a buffer": (5, 9, [3, 5]),
    "one token alone": (1, 0, [1]),
    "token": (1, 6, [7, 7]),
    "token after padding": (1, 6, [3, 7]),
    "token in a buffer": (1, 12, [7, 4, 1]),
    "second prompt": (3, 4, [7]),
    "second prompt in a buffer": (3, 12, [7]),
    "long prompt": (70, 0, [70, 41]),
    "token in a long buffer": (1, 310, [300, 33]),
}


def tables(half, dtype=np.float32):
    angles = noise(0)(320, half)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


def step(name, dtype=np.float32, packed=False):
    (tokens, room, lengths), draw = STEPS[name], noise(1, dtype)
    new = [draw(len(lengths), tokens, n * WIDTH) for n in (HEADS, SHARED, SHARED)]
    new = [np.concatenate(new, 2), None, None] if packed else new
    past = [None] * 2 if room is None else draw(2, len(lengths), SHARED, room, WIDTH)
    return [*new, *past, i32(lengths) - 1, i32(max(lengths))]


@FLOATS
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("positions", [i64([[0, 1, 2], [9, 4, 4]]), i64([5]), i64(5)])
def test_rotary_embedding(device, dtype, interleaved, positions):
    partly = {"num_heads": 2, "rotary_embedding_dim": 4}
    for shape in (2, 3, 16), (2, 2, 3, 8):
        for half, options in (4, {"scale": 2.0}), (4, {"num_heads": 2}), (2, partly):
            inputs = noise(2, dtype)(*shape), positions, *tables(half, dtype)
            assert_agrees(device, "RotaryEmbedding", *inputs, interleaved=interleaved, **options)


@pytest.mark.parametrize("positions", [[318], [-1], [[0, 1, 320]], [[0, 1]], [[0, 1, 2]] * 2])
def test_rotary_embedding_refuses_bad_positions(device, positions):
    with pytest.raises(gpurt.InputError, match="RotaryEmbedding"):
        ours(device, "RotaryEmbedding", noise(3)(1, 3, 16), i64(positions), *tables(4))


@FLOATS
@pytest.mark.parametrize("name", STEPS)
def test_group_query_attention(device, dtype, name):
    assert_agrees(device, "GroupQueryAttention", *step(name, dtype), **COUNTS)
    inputs = *step(name, dtype, packed=True), *tables(WIDTH // 2, dtype)
    options = {"do_rotary": 1, "scale": 0.2, "softcap": 1.5}
    assert_agrees(device, "GroupQueryAttention", *inputs, **COUNTS, **options)


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("window", [1, 3, 100])
def test_a_local_window(device, name, window):
    inputs, options = step(name), COUNTS | {"local_window_size": window}
    got = ours(device, "GroupQueryAttention", *inputs, **options)
    want = peer("GroupQueryAttention", *inputs, **options)
    # onnxruntime's own kernels disagree on what a padding token sees through a window.
    real = np.arange(STEPS[name][0]) < i32(STEPS[name][2])[:, None]
    assert_close([got[0][real], *got[1:]], [want[0][real], *want[1:]])


@pytest.mark.parametrize("name", STEPS)
def test_positions_a_bias_and_a_partial_rotation(device, name):
    tokens, _, lengths = STEPS[name]
    positions = np.random.default_rng(4).integers(0, 9, (len(lengths), tokens))
    bias = noise(5)(len(lengths), 1, tokens, max(lengths))
    inputs, options = [*step(name), *tables(8), positions, bias], {"rotary_interleaved": 1}
    assert_agrees(device, "GroupQueryAttention", *inputs, **COUNTS, do_rotary=1, **options)


@pytest.mark.parametrize("name", ["padded prompt", "second prompt in a buffer"])
def test_attention_in_both_directions(device, name):
    assert_agrees(device, "GroupQueryAttention", *step(name), **COUNTS, causal=0)


@pytest.mark.parametrize("name", ["padded prompt in a buffer", "token in a buffer"])
def test_a_layer_may_read_the_cache_of_another(device, name):
    q, k, v, *rest = step(name)
    inputs = q, k[:, :0], v[:, :0], *rest, *tables(WIDTH // 2)
    got = ours(device, "GroupQueryAttention", *inputs, **COUNTS, do_rotary=1)
    assert_close(got[:1], peer("GroupQueryAttention", *inputs, **COUNTS, do_rotary=1)[:1])


def test_each_head_of_the_queries_and_keys_may_be_normalised(device):
    """onnxruntime has this on its GPU only, so it is given them normalised."""

    def normalised(x, scale, epsilon):
        heads = x.reshape(-1, WIDTH)
        return (heads * scale / np.sqrt((heads**2).mean(1)[:, None] + epsilon)).reshape(x.shape)

    (q, k, *rest), scales = [*step("second prompt"), *tables(WIDTH // 2)], noise(7)(2, WIDTH)
    options, epsilons = COUNTS | {"do_rotary": 1}, {"qk_norm_epsilon": 0.5, "k_norm_epsilon": 2.0}
    got = ours(
        device, "GroupQueryAttention", q, k, *rest, *[None] * 5, *scales, **options, **epsilons
    )
    q, k = normalised(q, scales[0], 0.5), normalised(k, scales[1], 2.0)
    assert_close(got, peer("GroupQueryAttention", q, k, *rest, **options))


def test_new_keys_must_be_as_many_as_the_queries(device):
    q, k, v, *rest = step("second prompt")
    with pytest.raises(gpurt.InputError, match="2 new keys or values for 3 queries"):
        ours(device, "GroupQueryAttention", q, k[:, :2], v[:, :2], *rest, **COUNTS)


@pytest.mark.parametrize(
    ("last", "total", "message"),
    [
        ([6, -1], 7, "seqlens_k does not go with"),
        ([6, 7], 7, "seqlens_k does not go with"),
        ([6, 2**31 - 1], 7, "seqlens_k does not go with"),
        ([6, 8], 9, "a past of 6 tokens"),
        ([6], 7, r"seqlens_k has shape \[1\]"),
        ([0, 0], 0, "total_sequence_length is 0"),
    ],
)
def test_lengths_that_do_not_fit_the_cache_are_refused(device, last, total, message):
    with pytest.raises(gpurt.InputError, match=message):
        ours(device, "GroupQueryAttention", *step("token")[:5], i32(last), i32(total), **COUNTS)


def test_what_is_not_implemented_is_refused_by_name():
    for name, value in {"smooth_softmax": 1, "qk_output": 1, "k_quant_type": "PER_TENSOR"}.items():
        with pytest.raises(gpurt.UnsupportedError, match=name):
            ours("cpu", "GroupQueryAttention", *step("token"), **COUNTS, **{name: value})
    with pytest.raises(gpurt.UnsupportedError, match="head_sink"):
        ours("cpu", "GroupQueryAttention", *step("token"), *[None] * 4, noise(0)(4), **COUNTS)


@pytest.mark.parametrize("room", [0, 10])
def test_a_decoder_shares_its_positions_and_feeds_on_its_own_cache(device, room):
    layer = """
        p{1} = MatMul(x{0}, w)
        x{1}, k{1}_next, v{1}_next = com.microsoft.GroupQueryAttention
            <num_heads = 4, kv_num_heads = 2, do_rotary = 1>
            (p{1}, , , k{1}, v{1}, last, total, c, s)
    """
    names = ["k1", "v1", "k2", "v2"]
    pasts, presents = (
        ", ".join(f"float[n, 2, ?, 32] {x}{e}" for x in names) for e in ("", "_next")
    )
    constants = dict(zip("cs", tables(WIDTH // 2), strict=True)) | {"w": noise(6)(128, 256) / 11}
    model = graph(
        f"""g (float[n, t, 128] x0, int64[n, m] mask, {pasts})
            => (float[n, t, 128] x2, {presents}) {{
            lengths = ReduceSum(mask, ones)
            before = Sub(lengths, ones)
            last = Cast<to = 6>(before)
            shape = Shape(mask)
            longest = Gather(shape, one)
            total = Cast<to = 6>(longest)
            {layer.format(0, 1)} {layer.format(1, 2)}
        }}""",
        constants=constants | {"ones": i64([1]), "one": i64(1)},
    )
    loaded = session(model, device)
    steps = step_types(loaded)
    assert [steps.count(name) for name in ("TokenPlaces", "Angles", "CacheAttention")] == [1, 1, 2]
    assert trace_rows(loaded._engine.plan(loaded._engine.outputs).graph)

    caches, mask = np.zeros((4, 3, 2, room, 32), np.float32), np.tri(3, 4, 1, np.int64)
    for seed, tokens in enumerate([4, 1, 1]):
        feeds = {"x0": noise(seed)(3, tokens, 128), "mask": mask}
        feeds |= dict(zip(names, caches, strict=True))
        want = run_onnxruntime(model, feeds)
        for _ in range(3):  # the last is a replay on the GPU
            assert_same(got := loaded.run(None, feeds), want, 1e-4, 1e-4)
        caches, mask = got[1:], np.pad(mask, [(0, 0), (1, 0)], constant_values=1)
