"""The GPU path beside other users of the GPU, and on a GPU that they have filled."""

import contextlib
import gc
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt.cli import demo_model

from forests import fraud_feeds, fraud_like
from models import assert_same, graph, one_node, session
from processes import in_fresh_process

pytestmark = pytest.mark.cuda

# Its values grow, so that a capture allocates again after some have been freed.
GROWING = graph(
    """g (float[N, 30] x) => (float[N, N] y) {
        t = Transpose(x)  a = MatMul(t, x)  b = Softmax(a)  c = MatMul(x, b)  d = Softmax(c)
        e = Concat <axis = 1> (d, c, d, c)  f = Softmax(e)  u = Transpose(f)  y = MatMul(f, u)
    }"""
)
FEEDS = {"x": np.random.default_rng(0).random((50, 30), np.float32)}


def check_runs(loaded, times=1):
    want = session(GROWING, "cpu").run(None, FEEDS)
    for _ in range(times):
        assert_same(loaded.run(None, FEEDS), want, rtol=1e-4)


def elsewhere(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


@pytest.fixture
def while_capturing(monkeypatch):
    """Has another thread do some work in the middle of each capture."""
    from gpurt.devices.cuda.support import streams
    from gpurt.executor.replay import Job

    def arrange(work, compute=Job.compute):
        def interrupted(*arguments):
            if streams.current().capture:
                elsewhere(work)
            return compute(*arguments)

        monkeypatch.setattr(Job, "compute", interrupted)

    return arrange


@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_a_device_that_is_full_for_a_moment_fails_no_run(simulator, earlier_runs):
    def check(earlier_runs):
        import cudasim

        for failing in range(1, 10):  # in the first run, cuBLAS's workspace is among them
            loaded = session(GROWING, "cuda")
            check_runs(loaded, earlier_runs)
            with cudasim.failing_allocation(failing):
                check_runs(loaded)
            check_runs(loaded, 3)

    check_runs(session(GROWING, "cuda"))
    in_fresh_process(check, earlier_runs)


@pytest.mark.parametrize(("function", "status"), [("cublasCreate_v2", 1), ("cublasGemmEx", 3)])
def test_a_run_is_tried_again_when_cublas_finds_no_memory(monkeypatch, function, status):
    from gpurt.devices.cuda.support import cublas

    real, statuses = getattr(cublas._library(), function), [status]
    monkeypatch.setattr(
        cublas._library(), function, lambda *given: statuses.pop() if statuses else real(*given)
    )
    monkeypatch.setattr(cublas._Handle, "_spare", {0: []})
    check_runs(session(GROWING, "cuda"))
    assert not statuses


def test_a_stream_chosen_with_use_stays_current():
    def check():
        import cupy

        stream = cupy.cuda.Stream(non_blocking=True).use()
        loaded, demo = session(fraud_like(strict=True), "cuda"), session(demo_model.build(), "cuda")
        feeds = fraud_feeds(9, shops=[10])
        strided = {name: cupy.asarray(x.repeat(2, 0))[::2] for name, x in feeds.items()}
        assert cupy.cuda.get_current_stream() is stream
        for work in (
            *[lambda: loaded.run(None, feeds)] * 3,
            *[lambda: loaded.run(None, strided)] * 3,
            lambda: loaded.profile(feeds),
            lambda: demo.predict(table()),
            lambda: session(fraud_like(), "cpu").run(None, strided),
        ):
            work()
            assert cupy.cuda.get_current_stream() is stream
        with pytest.raises(gpurt.InputError):
            loaded.run(None, fraud_feeds(9, shops=[1]))
        assert cupy.cuda.get_current_stream() is stream

    in_fresh_process(check)


def table():
    import pyarrow as pa

    return pa.table({name: x.ravel() for name, x in demo_model.customers().items()})


def test_the_second_gpu_takes_nothing_from_the_first(simulator):
    def check():
        import cudasim

        loaded, demo = session(GROWING, "cuda:1"), session(demo_model.build(), "cuda:1")
        elsewhere(lambda: check_runs(loaded, 3))
        elsewhere(lambda: demo.predict(table()))
        elsewhere(lambda: demo.profile(demo_model.customers()))
        assert gpurt.get_device() == "GPU"
        loaded = demo = None
        elsewhere(gc.collect)
        assert cudasim.contexts() == {1}

    in_fresh_process(check, CUDASIM_DEVICES="2")


def test_a_spoilt_capture_is_tried_again_less_and_less_often(measure, while_capturing):
    import cupy

    def synchronize():
        if busy:
            with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
                attempts.append(cupy.cuda.Device())
                attempts[-1].synchronize()

    loaded, attempts, busy = session(GROWING, "cuda"), [], True
    while_capturing(synchronize)
    check_runs(loaded, 6)
    assert len(attempts) == 3
    busy = False
    check_runs(loaded, 3)
    with measure() as used:
        check_runs(loaded)
    assert (used.graph_launches, used.launches) == (1, 0)


def test_dropping_a_session_spoils_no_capture(measure, while_capturing):
    loaded, others = session(GROWING, "cuda"), [session(GROWING, "cuda")]
    check_runs(others[0], 3)
    while_capturing(others.clear)
    with measure() as used:
        check_runs(loaded, 2)
    assert (others, used.graph_launches) == ([], 1)


def test_without_cuda_graphs_nothing_is_captured_and_all_is_still_fused(measure):
    options = gpurt.SessionOptions(cuda_graphs=False)
    loaded = pickle.loads(
        pickle.dumps(gpurt.InferenceSession(fraud_like(), options, device="cuda"))
    )
    with measure() as used:
        for _ in range(4):
            loaded.run(None, fraud_feeds(9))
    assert (used.graph_launches, used.launches) == (0, 4 * 3)


def test_asking_for_the_providers_leaves_forked_workers_their_gpu():
    def check():
        assert gpurt.get_available_providers()[0] == "CUDAExecutionProvider"
        assert gpurt.get_device() == "GPU"
        worker = multiprocessing.get_context("fork").Process(
            target=lambda: check_runs(session(GROWING, "cuda"))
        )
        worker.start()
        worker.join()
        assert worker.exitcode == 0

    def check_hidden():
        assert gpurt.get_available_providers() == ["CPUExecutionProvider"]

    in_fresh_process(check)
    in_fresh_process(check_hidden, CUDA_VISIBLE_DEVICES="", CUDASIM_DEVICES="0")


X, BYTES = np.ones((3, 4), np.float32), np.ones((4, 4), np.uint8)
REDUCING = {
    "Normalizer": ([X], {"norm": "L1"}),
    "LpNormalization": ([X], {}),
    "MeanVarianceNormalization": ([X], {"axes": [0]}),
    "BatchNormalization": ([X, *[X[0]] * 4], {"training_mode": 1, "outputs": 3}),
    "MatMulInteger": ([BYTES, BYTES, None, BYTES[0]], {}),
    "Einsum": ([X], {"equation": "ij->i"}),
    "SoftmaxCrossEntropyLoss": ([X, np.arange(3)], {}),
    "Multinomial": ([X], {}),
    "Unique": ([X], {"axis": 0}),
}


@pytest.mark.parametrize("op_type", REDUCING)
def test_no_operator_waits_seconds_for_cupys_reductions_to_compile(measure, op_type):
    model, feeds = one_node(op_type, REDUCING[op_type][0], **REDUCING[op_type][1])
    with measure() as used:
        session(model, "cuda").run(None, feeds)
    assert any("reduce" in name for name in used.kernels)
    slow = {f"cupy_{name}" for name in ("sum", "sum_with_dtype", "max", "min", "mean", "any")}
    assert slow.isdisjoint(used.kernels)
