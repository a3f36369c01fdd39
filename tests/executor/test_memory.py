"""Little memory, long lives, large tensors and stated limits."""

import gc
import os
import signal
import sys
import weakref

import numpy as np
import pytest

import gpurt

from forests import fraud_feeds, fraud_like
from models import assert_same, bools, f32, graph, i64, session, u8
from processes import in_fresh_process

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits and signals")


@pytest.mark.cuda
@pytest.mark.skipif(not os.environ.get("CUDASIM"), reason="needs a simulated device of 96 MB")
def test_a_small_gpu():
    def check():
        import cupy

        def widening(axis):
            nodes = "wide = MatMul(x, w) y = ReduceMax(wide, axis)"
            constants = {"w": np.ones((1, 1000), np.float32), "axis": i64([axis])}
            return graph(f"g (float[N, 1] x) => (float[?, ?] y) {{ {nodes} }}", constants=constants)

        x = np.arange(30_000, dtype=np.float32)[:, None]  # `wide` is 120 MB
        by_rows = session(widening(1), "cuda", threads=2)
        assert_same(by_rows.run(None, {"x": x}), [x])
        assert_same(by_rows.run(None, {"x": cupy.asarray(x)})[0].get(), x)
        del by_rows

        across_rows = session(widening(0), "cuda")
        with pytest.raises(gpurt.DeviceError, match="MatMul.*out of memory.*120,000,"):
            across_rows.run(None, {"x": x})
        assert_same(across_rows.run(None, {"x": x[:5]}), [np.full((1, 1000), 4, np.float32)])

    in_fresh_process(check, CUDASIM_MEMORY_MB="96")


def test_ten_thousand_runs_over_changing_shapes_leave_memory_flat(device):
    model = graph("g (float[A, B] x) => (float[A, B] y) { y = Neg(x) }")
    loaded, rng = session(model, device), np.random.default_rng(0)

    def free_on_device():
        return sys.modules["cupy"].cuda.runtime.memGetInfo()[0] if device == "cuda" else 0

    def run(times):
        for shape in rng.integers(1, [6, 9], (times, 2)):
            loaded.run(None, {"x": np.ones(shape, np.float32)})
        gc.collect()
        return sys.getallocatedblocks(), free_on_device()

    blocks, free = run(1000)
    blocks_after, free_after = run(9000)
    assert blocks_after - blocks < 9000 / 2  # a leak takes at least one in each run
    assert free - free_after < 1 << 20


def test_dropping_a_session_frees_its_memory_at_once(device):
    def check(device):

        def use():
            loaded = session(fraud_like(), device)
            for _ in range(3):
                loaded.run(None, fraud_feeds(100))
            _outlives = loaded.run(None, fraud_feeds(7), output_device=device)
            return weakref.ref(loaded._engine.plan(loaded._engine.outputs))

        use()  # compiles the kernels, which stay
        gc.collect()
        gc.disable()
        if device == "cuda":
            import cupy

            free = cupy.cuda.runtime.memGetInfo()[0]
        assert use()() is None
        assert device == "cpu" or cupy.cuda.runtime.memGetInfo()[0] >= free

    in_fresh_process(check, device)


@on_linux
def test_ctrl_c_stops_an_endless_loop(device):
    def check(device):

        model = graph(
            """g (bool go, float[1] x) => (float[1] y) {
                y = Loop("", go, x) <body = step (int64 i, bool c, float[1] a)
                        => (bool d, float[1] b) {
                    d = Identity(c)
                    b = Neg(a)
                }>
            }"""
        )
        loaded = session(model, device)

        def interrupt(_, frame):
            # A simulated driver runs Python, which a real one does not; it must not be hit.
            if frame.f_globals["__name__"] in (
                "gpurt.executor.program",
                "gpurt.executor.recording",
            ):
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, interrupt)
        signal.setitimer(signal.ITIMER_REAL, 1, 0.002)
        with pytest.raises(KeyboardInterrupt):
            loaded.run(None, {"go": bools(True), "x": f32([1])})
        assert_same(loaded.run(None, {"go": bools(False), "x": f32([1])}), [f32([1])])

    in_fresh_process(check, device, timeout=60)


@on_linux
def test_an_enormous_tensor_is_refused_quickly_and_in_little_memory(device):
    def check(device):
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (6 << 30, 6 << 30))
        for node in ("Expand(x, n)", "Tile(x, n)", "ConstantOfShape(n)", "OneHot(n, n, pair)"):
            for inputs, constants in [(", int64[1] n", {}), ("", {"n": i64([10**12])})]:
                constants = constants | {"pair": f32([1, 2])}
                model = graph(
                    f"g (float[1] x {inputs}) => (float[?] y) {{ y = {node} }}", constants=constants
                )
                with pytest.raises(gpurt.Error, match="memory|elements"):
                    session(model, device).run(
                        None, {"x": f32([1])} | ({"n": i64([10**12])} if inputs else {})
                    )
        model = graph("g (float[1] x, int64[1] n) => (float[?] y) { y = Expand(x, n) }")
        loaded = session(model, device)
        with pytest.raises(
            gpurt.DeviceError, match="out of memory"
        ):  # within the limit, but not the machine
            loaded.run(None, {"x": f32([1]), "n": i64([2**35])})
        assert_same(loaded.run(None, {"x": f32([1]), "n": i64([2])}), [f32([1, 1])])

    in_fresh_process(check, device, timeout=60)


@pytest.mark.slow
def test_a_tensor_past_two_billion_elements(device):
    model = graph(
        """g (int64[3] i, int64 depth) => (uint8[3, 2] y) <uint8[2] v = {0, 9},
                int64[2] ends = {0, -1}> {
            hot = OneHot(i, depth, v)
            y = Gather <axis = 1> (hot, ends)
        }"""
    )
    got = session(model, device).run(None, {"i": i64([5, 0, -1]), "depth": i64(2**30)})
    assert_same(got, [u8([[0, 0], [9, 0], [0, 9]])])
