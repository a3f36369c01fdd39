"""When the compiled form takes over from the plain one, and what may happen in the meantime."""

import gc
import os
import signal
import sys
import threading
import time
import warnings
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import gpurt
from gpurt.cli import demo_model
from gpurt.devices import background, switch
from gpurt.executor.work import Work

from forests import fraud_feeds, fraud_like
from models import assert_same, f32, graph, session
from processes import in_fresh_process

LARGE = 1 << 27


@pytest.fixture(autouse=True)
def as_released(monkeypatch):
    monkeypatch.setattr(switch, "LARGE", LARGE)


@pytest.fixture
def caller(monkeypatch):
    """Uses a switch by a made-up clock. The compile in the background lasts until it is awaited."""
    now = SimpleNamespace(wall=1.0, computing=0.0)
    clock = SimpleNamespace(perf_counter=lambda: now.wall, thread_time=lambda: now.computing)
    monkeypatch.setattr(switch, "time", clock)
    monkeypatch.setattr(background, "DELAY", 600)
    forms = switch.Switch("plain", lambda: "compiled")

    def call(seconds=0.0, pause=0.0, work=1, share=1):
        def use(form):
            now.wall, now.computing = now.wall + seconds, now.computing + seconds * share
            return form

        now.wall += pause
        return forms.run(use, work, lambda: lambda _: background.checkpoint())

    yield call
    finish_jobs()


def jobs():
    return [thread for thread in threading.enumerate() if isinstance(thread, background.Job)]


def finish_jobs():
    for job in jobs():
        job.finish()


def is_compiled(loaded):
    return loaded._engine.plan(loaded._engine.outputs)._switch.compiled is not None


def test_the_first_few_uses_start_nothing_however_slow(caller):
    assert [caller(5), caller(5), jobs()] == ["plain", "plain", []]


def test_a_lightly_loaded_server_never_waits(caller):
    assert {caller(0.002, pause=0.01) for _ in range(1000)} == {"plain"}
    assert {caller(0.3, pause=2) for _ in range(10)} == {"plain"}
    assert len(jobs()) == 1
    finish_jobs()
    assert caller() == "compiled"


def test_a_busy_caller_waits_within_a_tenth_of_a_second_even_after_a_long_rest(caller):
    for _ in range(5):
        caller(0.001, pause=3600)
    assert 50 < [caller(0.001, pause=0.0001) for _ in range(200)].index("compiled") < 100


def test_a_busy_caller_waits_on_a_crowded_machine_too_but_one_hiccup_is_nothing(caller):
    assert {caller(seconds, share=0.001) for seconds in (0, 0, 0, 1, 0)} == {"plain"}
    assert [caller(0.001, share=0.1) for _ in range(100)][-1] == "compiled"


def test_a_large_batch_waits(caller):
    assert [caller(), caller(work=LARGE), caller()] == ["plain", "compiled", "compiled"]


def test_work_is_counted_in_trees_as_well_as_rows():
    def work(model, feeds):
        engine = session(model, "cpu")._engine
        return Work(engine.plan(engine.outputs).graph).of(list(feeds.values()))

    light = graph("g (float[N, 1] a) => (float[N, 1] y) { y = Relu(a) }")
    many = fraud_feeds(200_000)
    assert work(fraud_like(), many) > LARGE > work(fraud_like(), fraud_feeds(10_000))
    assert work(light, {"a": many["a"]}) < LARGE


@pytest.mark.parametrize("how", ["warm_up", "profile"])
def test_these_go_straight_to_the_compiled_kernels(how):
    loaded = session(fraud_like(), "cpu")
    loaded.explain()
    assert not is_compiled(loaded)
    loaded.warm_up() if how == "warm_up" else loaded.profile(fraud_feeds(1))
    assert is_compiled(loaded)


def test_the_switch_changes_no_result_and_lets_the_plain_program_go():
    loaded, feeds = session(fraud_like(), "cpu"), fraud_feeds(50)
    plain = weakref.ref(loaded._engine.plan(loaded._engine.outputs).programs[0])
    gc.disable()
    try:
        before = [loaded.run(None, feeds) for _ in range(switch.FEW)][-1]
        finish_jobs()
        assert is_compiled(loaded)
        assert plain() is None
    finally:
        gc.enable()
    assert_same(loaded.run(None, feeds), before)


def test_random_numbers_do_not_start_again():
    source = "g (float[N] x) => (float[N] y) { y = RandomUniformLike <seed = 1.0> (x) }"
    loaded, drawn = session(graph(source), "cpu"), []
    for _ in range(8):
        drawn.append(loaded.run(None, {"x": f32([0])})[0].item())
        finish_jobs()
    assert len(set(drawn)) == 8


def test_an_error_in_the_background_is_met_again_in_the_foreground(capfd):
    forms = switch.Switch(lambda: 1, lambda: lambda: 1 / 0)
    assert [forms.run(lambda form: form(), 1) for _ in range(switch.FEW)] == [1] * switch.FEW
    finish_jobs()
    with pytest.raises(ZeroDivisionError):
        forms.run(lambda form: form(), 1)
    assert capfd.readouterr() == ("", "")


def test_the_first_answers_do_not_import_numba(device, tmp_path):
    def check(device, folder):
        loaded, feeds = session(demo_model.build(), device), demo_model.customers()
        for rows in 1, 64:
            loaded.run(None, {name: np.resize(x, (rows, 1)) for name, x in feeds.items()})
        loaded.predict({name: x.item(0) for name, x in feeds.items()})
        native = gpurt.Predictor(f"{folder}/model.cbm", device=device)
        native.predict([{"0": 0.5, "1": "a"}])
        assert not {"numba", "llvmlite"} & set(sys.modules)
        assert not jobs()

    catboost = pytest.importorskip("catboost")
    model = catboost.CatBoostRegressor(3, one_hot_max_size=1, allow_writing_files=False, verbose=0)
    model.fit([[i / 9, "abc"[i % 3]] for i in range(30)], [i % 3 for i in range(30)], [1])
    model.save_model(tmp_path / "model.cbm")
    in_fresh_process(check, device, str(tmp_path), eager=False)


def amid_a_compile(where=("numba.core.lowering", "lower")):
    """A session and its answer, as its job in the background reaches a function."""
    reached, background.DELAY = threading.Event(), 0

    def watch(frame, event, _):
        if (frame.f_globals.get("__name__"), frame.f_code.co_name) == where:
            sys.setprofile(None)
            reached.set()

    loaded = session(fraud_like(), "cpu")
    threading.setprofile(watch)
    answers = [loaded.run(None, fraud_feeds(3)) for _ in range(switch.FEW)]
    assert reached.wait(200)
    threading.setprofile(None)
    return loaded, answers[0]


def quietly(check, cache, *arguments):
    child = in_fresh_process(check, *arguments, eager=False, NUMBA_CACHE_DIR=str(cache))
    assert (child.stdout, child.stderr) == ("", "")


@pytest.mark.parametrize("where", [("numba", "<module>"), ("numba.core.lowering", "lower")])
def test_a_process_exits_without_finishing_its_compile(tmp_path, where):
    def check(where):
        amid_a_compile(where)

    quietly(check, tmp_path, where)
    assert not list(tmp_path.glob("*/forest.*.nbc"))


def test_an_interrupt_reaches_a_caller_who_waits(tmp_path):
    def check():
        loaded, answer = amid_a_compile()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            loaded.warm_up()
        assert not is_compiled(loaded)
        assert_same(loaded.run(None, fraud_feeds(3)), answer)

    quietly(check, tmp_path)


def test_after_a_fork_amid_a_compile_both_sides_finish_it(tmp_path):
    def check():
        def serve():
            assert not is_compiled(loaded)
            while not is_compiled(loaded):
                assert_same(loaded.run(None, fraud_feeds(3)), answer)
                time.sleep(0.1)
            assert_same(loaded.run(None, fraud_feeds(3)), answer)

        loaded, answer = amid_a_compile()
        warnings.filterwarnings("ignore", ".*multi-threaded")  # Python 3.12 says so of any thread
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        serve()

    quietly(check, tmp_path)
