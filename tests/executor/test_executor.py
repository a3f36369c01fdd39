"""Transfers, replay and chunking: what a run costs, and that saving the cost changes nothing."""

import tracemalloc

import numpy as np
import pytest

import gpurt
from gpurt.cli import demo_model
from gpurt.passes.analyses.rows import trace_rows

from forests import fraud_feeds, fraud_like
from models import assert_same, f32, graph, i64, session


def warm(loaded, feeds):
    for _ in range(3):
        results = loaded.run(None, feeds)
    return results


@pytest.mark.cuda
class TestCounts:
    @pytest.mark.parametrize("optimize", [False, True])
    def test_a_warm_run_downloads_only_its_outputs_and_waits_once(self, measure, optimize):
        loaded, feeds = session(fraud_like(), "cuda", optimize=optimize), fraud_feeds(1024)
        warm(loaded, feeds)
        with measure() as used:
            results = loaded.run(None, feeds)
        assert (used.h2d_copies, used.d2h_copies, used.syncs, used.mallocs) == (1, 1, 1, 0)
        assert used.h2d_bytes == sum(x.nbytes for x in feeds.values())
        assert used.d2h_bytes == sum(y.nbytes for y in results)

    def test_changing_batch_sizes_replay_three_kernels(self, measure):
        loaded = session(fraud_like(), "cuda")
        warm(loaded, fraud_feeds(1000))
        for rows in (513, 1000, 1024):
            with measure() as used:
                loaded.run(None, fraud_feeds(rows))
            assert (used.launches, used.graph_launches, len(used.kernels)) == (0, 1, 3)
            assert (used.h2d_copies, used.d2h_copies, used.syncs, used.mallocs) == (1, 1, 1, 0)

    @pytest.mark.parametrize("rows", [32_769, 40_001, 65_537])
    def test_a_large_batch_is_padded_by_an_eighth_at_most(self, measure, rows):
        loaded = session(
            graph("g (float[N, 30] x) => (y) { y = ReduceMax <axes = [1]> (x) }", opset=13), "cuda"
        )
        x = np.random.default_rng(0).random((rows, 30), np.float32)
        warm(loaded, {"x": x})
        with measure() as used:
            assert_same(loaded.run(None, {"x": x}), [x.max(1, keepdims=True)])
        assert used.graph_launches == 1
        assert x.nbytes <= used.h2d_bytes <= 1.125 * x.nbytes

    def test_strings_in_and_out_cost_no_more(self, measure):
        loaded = session(demo_model.build(), "cuda")
        fill = {"tensor(string)": np.array("?", object), "tensor(float)": f32(1)}
        feeds = {x.name: np.full((1000, 1), fill.get(x.type, 1)) for x in loaded.get_inputs()}
        warm(loaded, feeds)
        with measure() as used:
            loaded.run(None, feeds)
        assert (used.launches, used.graph_launches, len(used.kernels)) == (0, 1, 3)
        assert (used.h2d_copies, used.d2h_copies, used.syncs, used.mallocs) == (1, 1, 1, 0)

    @pytest.mark.parametrize("optimize", [False, True])
    def test_with_device_arrays_only_the_status_word_crosses(self, measure, optimize):
        import cupy

        loaded = session(fraud_like(strict=True), "cuda", optimize=optimize)
        feeds = {name: cupy.asarray(x) for name, x in fraud_feeds(100, shops=[10]).items()}
        warm(loaded, feeds)
        with measure() as used:
            loaded.run(None, feeds)
        assert (used.h2d_bytes, used.d2h_bytes, used.syncs) == (0, 4, 1)

    def test_shape_arithmetic_stays_on_the_host(self, measure):
        model = graph(
            """g (float[A, B] x) => (float[?] y) <int64[1] axis = {0}> {
                n = Neg(x)
                shape = Shape(n)
                size = ReduceProd(shape, axis)
                y = Reshape(n, size)
            }"""
        )
        loaded = session(model, "cuda", optimize=False)
        with measure() as used:
            assert_same(loaded.run(None, {"x": f32([[1, 2]])}), [f32([-1, -2])])
        assert (len(used.kernels), used.h2d_copies, used.d2h_copies, used.syncs) == (1, 1, 1, 1)


@pytest.mark.cuda
class TestReplay:
    def test_each_run_gets_its_own_answer(self):
        import cupy

        loaded, plain = session(fraud_like(), "cuda"), session(fraud_like(), "cpu", optimize=False)
        batches = [
            fraud_feeds(rows, seed) for seed, rows in enumerate([5, 7, 8, 6, 1, 1, 1, 0, 0, 0])
        ]
        results = [loaded.run(None, feeds) for feeds in batches]
        for names in (["a", "b", "shop", "card"], ["b"]):
            mixed = [feeds | {n: cupy.asarray(feeds[n]) for n in names} for feeds in batches]
            results += [[y.get() for y in loaded.run(None, feeds)] for feeds in mixed]
        for got, feeds in zip(results, batches * 3, strict=True):
            assert_same(got, plain.run(None, feeds), rtol=1e-6)

    def test_padding_raises_no_error_left_by_an_earlier_run(self):
        model = graph("g (int64[N] i) => (float[N] y) <float[2] w = {5, 6}> { y = Gather(w, i) }")
        loaded = session(model, "cuda")
        warm(loaded, {"i": i64([0, 1, 0, 1])})
        with pytest.raises(gpurt.InputError, match="Gather"):
            loaded.run(None, {"i": i64([0, 1, 0, 9])})
        assert_same(loaded.run(None, {"i": i64([1, 1, 0])}), [f32([6, 6, 5])])

    def test_an_input_that_the_host_reads_is_part_of_the_key(self):
        model = graph("g (float[2] x, int64[1] n) => (float[?] y) { y = Tile(x, n) }")
        loaded = session(model, "cuda")
        for n in (2, 2, 2, 3, 3, 3, 2):
            assert_same(loaded.run(None, {"x": f32([n, 0]), "n": i64([n])}), [f32([n, 0] * n)])

    def test_a_plan_that_cannot_be_captured_still_runs(self):
        loaded = session(graph("g (float[3] x) => (int64[1, ?] y) { y = NonZero(x) }"), "cuda")
        for x in ([1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 0]):
            assert_same(loaded.run(None, {"x": f32(x)}), [np.flatnonzero(x)[None]])

    def test_random_numbers_are_not_replayed(self):
        model = graph("g (float[N] x) => (float[N] y) { y = RandomUniformLike(x) }")
        loaded = session(model, "cuda")
        assert len({loaded.run(None, {"x": f32([0] * 4)})[0].tobytes() for _ in range(5)}) == 5

    def test_a_long_loop_is_not_captured_and_pins_little(self, monkeypatch):
        from gpurt.devices.cuda.support import streams
        from gpurt.executor import replay

        monkeypatch.setattr(replay, "_MAX_ARRAYS", 100)
        monkeypatch.setattr(streams, "_MAX_IN_FLIGHT", 8)
        model = graph(
            """g (int64 n, int64[99] x) => (int64[99] y) {
                y = Loop(n, "", x) <body = step (int64 i, bool c, int64[99] a)
                        => (bool d, int64[99] b) { d = Identity(c) b = Add(a, i) }>
            }"""
        )
        loaded = session(model, "cuda")
        assert_same(warm(loaded, {"n": i64(200), "x": i64([0] * 99)}), [i64([19900] * 99)])
        assert not loaded._engine.gpu.idle[0].graphs
        assert loaded._engine.gpu.pinned.n_free_blocks() < 20


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_in_chunks_equals_the_batch_whole(device, threads, monkeypatch):
    loaded, feeds = session(fraud_like(), device, threads=threads), fraud_feeds(1001)
    want = session(fraud_like(), device, optimize=False).run(None, feeds)
    monkeypatch.setattr(loaded._engine.plan(loaded._engine.outputs), "chunk_rows", lambda *_: 128)
    for _ in range(2):
        assert_same(loaded.run(None, feeds), want)


def test_an_error_in_one_chunk_is_the_runs_error(device, monkeypatch):
    loaded, feeds = (
        session(fraud_like(strict=True), device, threads=3),
        fraud_feeds(500, shops=[10]),
    )
    monkeypatch.setattr(loaded._engine.plan(loaded._engine.outputs), "chunk_rows", lambda *_: 64)
    feeds["shop"][333] = 0
    with pytest.raises(gpurt.InputError, match="categories"):
        loaded.run(None, feeds)


def test_a_single_row_still_broadcasts_over_a_large_batch():
    model = graph("g (float[N, 1] a, float[M, 1] b) => (float[N, 1] y) { y = Add(a, b) }")
    a = np.ones((1_000_000, 1), np.float32)
    assert_same(session(model, "cpu").run(None, {"a": a, "b": f32([[2]])}), [a + 2])


def test_memory_does_not_grow_with_the_batch():
    model = graph(
        "g (float[N, 1] x) => (float[N, 1] y) { wide = MatMul(x, w) y = ReduceMax(wide, one) }",
        constants={"w": np.ones((1, 2000), np.float32), "one": i64([1])},
    )
    loaded, x = session(model, "cpu", threads=2), np.ones((50_000, 1), np.float32)
    loaded.run(None, {"x": x[:10]})
    tracemalloc.start()
    try:
        assert_same(loaded.run(None, {"x": x}), [x])
        assert tracemalloc.get_traced_memory()[1] < 40e6  # `wide` whole is 400 MB
    finally:
        tracemalloc.stop()


def test_a_literal_that_adds_an_axis_moves_the_rows(device):
    source = "g (float[N, 1] x) => (y) { y = Add(x, one) }"
    loaded = session(graph(source, constants={"one": f32([[[1]]])}), device)
    assert trace_rows(loaded._engine.plan(loaded._engine.outputs).graph) is None
    x = f32([[1], [2], [3]])
    assert_same(warm(loaded, {"x": x}), [x[None] + 1])
