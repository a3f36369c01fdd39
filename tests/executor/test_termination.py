import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt.executor import chunks
from gpurt.executor.termination import watched, watching

from models import assert_same, f32, graph, session

LOOP = """g (int64 trips, float[2] x) => (float[2] y) <bool go = {1}> {
    y = Loop(trips, go, x) <body = b (int64 i, bool more, float[2] a) => (bool more, float[2] %s) {
        %s
    }>
}"""
BODIES = {"busy": ("b", "b = Neg(a)"), "idle": ("a", "")}


class LateOptions:
    """As if another thread set `terminate` while the run was under way."""

    def __init__(self, looks):
        self.looks = looks

    @property
    def terminate(self):
        self.looks -= 1
        return self.looks < 0


@pytest.mark.parametrize("body", BODIES)
def test_an_endless_loop_stops_and_the_session_runs_again(device, body):
    loaded, x = session(graph(LOOP % BODIES[body]), device), f32([1, 2])
    with pytest.raises(gpurt.Error, match="terminate flag"):
        loaded.run(None, {"trips": np.array(1 << 62), "x": x}, LateOptions(50))
    assert_same(loaded.run(None, {"trips": np.array(100), "x": x}), [x])


def test_another_thread_stops_only_the_runs_that_have_those_options(device):
    loaded, x = session(graph(LOOP % BODIES["busy"]), device), f32([1, 2])
    options, short = gpurt.RunOptions(), {"trips": np.array(3), "x": x}
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(loaded.run, None, short | {"trips": np.array(1 << 62)}, options)
        try:
            assert_same(loaded.run(None, short, options), [-x])
        finally:
            options.terminate = True
        assert_same(loaded.run(None, short, gpurt.RunOptions()), [-x])
        assert "terminate flag" in str(endless.exception())


def test_a_run_that_would_be_replayed_does_not_start(device):
    loaded = session(graph("g (float[2] x) => (float[2] y) { y = Neg(x) }"), device)
    options, feeds = gpurt.RunOptions(), {"x": f32([1, 2])}
    for _ in range(3):
        loaded.run(None, feeds, options)
    options.terminate = True
    with pytest.raises(gpurt.Error, match="terminate flag"):
        loaded.run(None, feeds, options)
    options.terminate = False
    assert_same(loaded.run(None, feeds, options), [f32([-1, -2])])


def test_the_threads_that_take_chunks_watch_the_same_options():
    options, seen, both = gpurt.RunOptions(), [], threading.Barrier(2, timeout=60)

    def run(feeds):
        both.wait()
        seen.append(watched.get())
        return feeds

    watching(options, chunks.run_in_chunks, run, [np.arange(2)], chunks.Chunking(1, 2))
    assert seen == [options, options]
    assert watched.get() is None
