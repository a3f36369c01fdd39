"""Lengths that change from run to run on the GPU: what is replayed, and what that holds."""

import gc
import itertools
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from models import assert_same, f32, graph, i64, session

pytestmark = pytest.mark.cuda

WIDTH = 256
ENCODER = graph(
    f"g (float[1, T, {WIDTH}] x) => (y) {{ a = Neg(x) b = Concat <axis = 1> (a, x) y = Abs(b) }}"
)
# The cache is read once it has grown, as attention reads it.
DECODER = graph(
    f"""g (float[1, 1, {WIDTH}] x, float[1, P, {WIDTH}] past) => (y, present) {{
        present = Concat <axis = 1> (past, x)
        t = Transpose <perm = [0, 2, 1]> (present)
        y = MatMul(x, t)
    }}"""
)


@pytest.fixture
def cupy():
    import cupy

    return cupy


@pytest.fixture
def room_for_eight(monkeypatch):
    from gpurt.devices.cuda.support import graph_cache

    monkeypatch.setattr(graph_cache, "MAX_OWN_BYTES", 2 << 20)


def encode(loaded, length, value=1):
    x = np.full((1, length, WIDTH), value, np.float32)
    assert np.array_equal(loaded.run(None, {"x": x})[0], np.tile(x, (1, 2, 1)))


def decode(loaded, cupy, start, tokens, value=1):
    """Yields after each token, whose results it has checked."""
    past = cupy.asarray(np.ones((1, start, WIDTH), np.float32))
    for token in range(tokens):
        x = np.full((1, 1, WIDTH), value + token, np.float32)
        y, past = loaded.run(None, {"x": cupy.asarray(x), "past": past})
        want = f32([[[1] * start + [*range(value, value + token + 1)]]])
        assert_same(y.get(), want * (value + token) * WIDTH)
        yield past


def graphs_of(loaded):
    (context,) = loaded._engine.gpu.idle
    return context.graphs


def taken(cupy):
    gc.collect()
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def test_forty_lengths_replay_in_the_memory_of_a_few(measure):
    loaded = session(ENCODER, "cuda")
    for length in [*range(1, 41)] * 2:
        encode(loaded, length)
    with measure() as used:
        for length in np.random.default_rng(0).permutation(40) + 1:
            encode(loaded, length, value=length)
    assert (used.graph_launches, used.launches, used.mallocs) == (40, 0, 0)
    one = 40 * WIDTH * 4
    assert graphs_of(loaded).values.nbytes < 20 * one
    assert graphs_of(loaded).pinned.nbytes < 12 * one


@pytest.mark.parametrize("times", [1, 2])
def test_memory_stays_bounded_over_a_thousand_growing_lengths(cupy, measure, times):
    loaded = session(
        graph("g (float[1, T] x) => (y) { a = Neg(x) y = Concat <axis = 1> (a, x) }"), "cuda"
    )
    before = taken(cupy)
    with measure() as used:
        for length in range(16, 16_001, 16):
            for _ in range(times):
                loaded.run(None, {"x": np.ones((1, length), np.float32)})
    assert taken(cupy) - before < 8 * 4 * 64_000  # eight times what the longest needs
    assert used.mallocs < 200


def test_memory_stays_bounded_while_a_cache_on_the_device_grows(cupy, measure, monkeypatch):
    monkeypatch.setattr("gpurt.executor.replay._IN_PLACE_BYTES", 4000)
    source = "g (float[16] x, float[P] past) => (y) { y = Concat <axis = 0> (past, x) }"
    loaded, x = session(graph(source), "cuda"), cupy.ones(16, np.float32)
    before, past = taken(cupy), x
    with measure() as used:
        for _ in range(1000):
            (past,) = loaded.run(None, {"x": x, "past": past})
    assert taken(cupy) - before < 8 * past.nbytes
    assert used.mallocs < 100
    assert_same(past.get(), np.ones(16_016, np.float32))


def test_a_new_length_costs_each_further_layer_few_calls():
    def calls(layers):
        nodes = [
            f"""a{i} = MatMul(x{i}, w)  b{i} = Reshape(a{i}, heads)
            c{i} = Transpose <perm = [0, 2, 1, 3]> (b{i})  d{i} = Relu(c{i})
            e{i} = Reshape(d{i}, rows)  x{i + 1} = LayerNormalization(e{i}, scale, scale)"""
            for i in range(layers)
        ]
        constants = {"w": np.eye(8, dtype="f"), "scale": np.ones(8, "f")}
        constants |= {"heads": i64([1, -1, 2, 4]), "rows": i64([1, -1, 8])}
        source = f"g (float[1, T, 8] x0) => (x{layers}) {{ {' '.join(nodes)} }}"
        loaded, events = session(graph(source, constants=constants), "cuda"), []
        loaded.run(None, {"x0": np.ones((1, 2, 8), "f")})
        sys.setprofile(lambda frame, event, _: events.append((frame.f_globals["__name__"], event)))
        try:
            loaded.run(None, {"x0": np.ones((1, 100 + layers, 8), "f")})
        finally:
            sys.setprofile(None)
        return sum(name.startswith("gpurt.") and "call" in event for name, event in events)

    assert calls(6) - calls(2) <= 4 * 50


def test_a_cycle_longer_than_the_cache_captures_nothing_more(room_for_eight, monkeypatch):
    loaded = session(graph("g (float[1, T] x) => (y) { y = Neg(x) }"), "cuda")
    graphs, added = graphs_of(loaded), []
    monkeypatch.setattr(graphs, "add", lambda *x, add=graphs.add: added.append(add(*x)))
    for length in [*range(1, 13)] * 40:
        loaded.run(None, {"x": f32([[1] * length])})
    assert len(added) == len(graphs) == 8


def test_a_length_that_has_become_usual_displaces_another(room_for_eight, measure):
    loaded = session(ENCODER, "cuda")
    for length in [*range(1, 13)] * 2 + [20] * 33:
        encode(loaded, length)
    with measure() as used:
        encode(loaded, 20)
    assert (used.graph_launches, len(graphs_of(loaded))) == (1, 8)


def test_a_run_beyond_the_budget_leaves_the_other_graphs_alone(measure, monkeypatch):
    loaded = session(ENCODER, "cuda")
    values = graphs_of(loaded).values
    monkeypatch.setattr(values, "_limit", 100_000)
    for length in 2, 2:
        encode(loaded, length)
    before = values.nbytes
    with measure() as used:
        for length in 50, 50, 50, 2:
            encode(loaded, length)
    assert (used.graph_launches, values.nbytes) == (1, before)


def test_a_graph_does_not_keep_its_plan_alive():
    loaded = session(ENCODER, "cuda")
    for _ in range(2):
        encode(loaded, 3)
    engine = loaded._engine
    program = weakref.ref(engine.plan(engine.outputs).programs[1])
    engine._plans.clear()
    engine._known_forms.clear()
    assert (program(), len(graphs_of(loaded))) == (None, 1)
    encode(loaded, 3, value=2)


def test_threads_with_different_lengths_get_their_own_answers(cupy):
    encoder, decoder = session(ENCODER, "cuda"), session(DECODER, "cuda")

    def work(thread):
        for turn in range(12):
            encode(encoder, 1 + thread + turn % 3, value=100 * thread + turn)
        for turn in range(4):
            list(decode(decoder, cupy, 260 + thread % 2, 3, value=thread + turn))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


@pytest.mark.parametrize("start", [300, 4200])
def test_decoding_replays_and_writes_the_cache_once(cupy, measure, start):
    loaded = session(DECODER, "cuda")
    for value in 1, 2, 3:
        tokens = decode(loaded, cupy, start, 5, value)
        for _ in range(2):  # from a cache that is the caller's own
            next(tokens)
        with measure() as used:
            sizes = [past.nbytes for past in tokens]
    assert used.graph_launches == 3
    assert sum(sizes) < used.stored_bytes < 1.05 * sum(sizes)
    assert graphs_of(loaded).values.nbytes < 10_000


def test_no_run_overwrites_a_cache_that_is_still_held(cupy):
    loaded = session(DECODER, "cuda")
    for _ in range(3):
        for _ in decode(loaded, cupy, 300, 3):
            pass
    held = {value: [x[0, -1] for x in decode(loaded, cupy, 300, 3, value)] for value in (5, 9, 20)}
    for value, rows in held.items():
        assert [row.get().max() for row in rows] == [value, value + 1, value + 2]


def test_large_feeds_are_read_where_they_lie_whatever_the_results_are(cupy, measure):
    source = """g (float[A, B] x) => (same, view, y, twin, none) <int64[1] zero = {0}> {
        same = Identity(x)  y = Neg(x)  view = Transpose(y)  twin = Unsqueeze(y, zero)
        none = Slice(y, zero, zero)
    }"""
    loaded, x = session(graph(source), "cuda"), cupy.zeros((300, 300), np.float32)
    for seed, feed in itertools.product(range(3), [x, x.T]):
        x.set(np.random.default_rng(seed).random(x.shape, np.float32))
        with measure() as used:
            got = [y.get() for y in loaded.run(None, {"x": feed})]
        want = feed.get()
        assert_same(got, [want, -want.T, -want, -want[None], want[:0]])
    assert used.graph_launches == 1
