"""A CPU run on known shapes replays its kernels' calls, and nobody can tell."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpurt
from gpurt.devices.cpu.support import tape
from gpurt.executor import taping
from gpurt.executor.compiler import compile_program
from gpurt.graph import INTERNAL, Graph, Node
from gpurt.ops import registry
from gpurt.ops.binding import HOST
from gpurt.types import TensorType

from models import assert_same, f32, graph, i64, session, text

FLOATS = TensorType(np.dtype(np.float32), None)


@pytest.fixture
def entered(monkeypatch):
    """Registers a few operators, and lists each time that the Python of one is entered."""
    names = []

    def register(name, function, **facts):
        def counted(xp, x):
            names.append(name)
            return function(x)

        operator = registry.Operator(name, counted, domain=INTERNAL, **facts)
        monkeypatch.setitem(registry._REGISTERED, (INTERNAL, name), {1: operator})

    def double(x):
        tape.run(np.add, x, x, y := tape.empty(x.shape, x.dtype))
        return y

    register("Double", double, taped=True, fresh=True)
    register("DoubleACopy", lambda x: double(x.copy()), taped=True, fresh=True)
    register("Reverse", lambda x: x[::-1], taped=True, views=True)
    register("PlainReverse", lambda x: x[::-1], views=True)
    register("Positives", lambda x: x[x > 0])
    register("Ones", lambda x: np.ones(x.shape, x.dtype), shape_only=[0])
    yield names
    registry.find.cache_clear()
    registry.versions_of.cache_clear()


def program(*lines, outputs):
    """Each line is "output operator input", and the program's input is x."""
    nodes = [Node(op, (x,), (y,), {}, INTERNAL, 1) for y, op, x in map(str.split, lines)]
    types = dict.fromkeys(["x", *(node.outputs[0] for node in nodes)], FLOATS)
    body = Graph(nodes=nodes, inputs=["x"], outputs=outputs.split(), constants={}, types=types)
    return taping.taped(compile_program(body, HOST))


def chain(length):
    return program(
        *(f"v{i + 1} Double {f'v{i}' if i else 'x'}" for i in range(length)), outputs=f"v{length}"
    )


def warmed(run, x):
    for _ in range(2):
        run(np.ones_like(x))
    return run


def test_only_the_steps_that_are_off_the_tape_are_entered_again(entered):
    lines = "a Double x", "b Reverse a", "c DoubleACopy b", "d Double c", "e Ones d", "f Double e"
    x = f32([1, 2, 3])
    run = warmed(program(*lines, outputs="d f"), x)
    entered.clear()
    assert_same(run(x), [f32([24, 16, 8]), f32([2, 2, 2])])
    assert entered == ["DoubleACopy"]


@pytest.mark.parametrize(("steps", "entries"), [(2, 2), (20, 0)])
def test_a_large_feed_is_copied_only_for_a_long_program(entered, steps, entries):
    x = np.arange(100_000, dtype=np.float32)
    run = warmed(chain(steps), x)
    entered.clear()
    assert_same(run(x), [x * 2**steps])
    assert len(entered) == entries


def test_a_block_is_not_reused_while_a_view_of_it_lives(entered):
    lines = "a Double x", "view PlainReverse a", "b Double x", "c Double b", "d Double c"
    x = f32([1, 2])
    run = warmed(program(*lines, outputs="view d"), x)
    first, second = run(x), run(-x)
    assert_same(first, [f32([4, 2]), f32([8, 16])])
    assert_same(second, [f32([-4, -2]), f32([-8, -16])])


def test_a_shape_may_depend_on_data(entered):
    lines = "a Double x", "b Positives a", "c Double b", "d Double c"
    run = warmed(program(*lines, outputs="d"), f32([0, 0, 0]))
    for x in map(f32, ([1, 2, 3], [1, -1, -1], [-1, -1, -1], [2, -1, 3], [1, 2, 3])):
        assert_same(run(x), [8 * x[x > 0]])


def test_memory_is_reused_along_a_program_and_bounded_over_its_shapes(entered, monkeypatch):
    monkeypatch.setattr(taping, "_BUDGET", 1 << 20)
    run, x = chain(30), np.ones(1 << 15, np.float32)
    tracemalloc.start()
    try:
        for length in np.repeat(np.linspace(1, len(x), 60, dtype=int), 4):
            assert_same(run(x[:length]), [x[:length] * 2**30])
        assert tracemalloc.get_traced_memory()[1] < 3 << 20
    finally:
        tracemalloc.stop()


def test_threads_get_their_own_answers(entered):
    run = chain(20)

    def ask(number):
        x = np.full(4000 + number % 3, number, np.float32)
        assert_same(run(x), [x * 2**20])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(300)))


def test_a_replay_that_fails_names_the_node_and_the_next_one_works():
    model = graph(
        """g (float[N, 2] x, int64[M] at) => (y) {
            a = Transpose(x) b = Transpose(a) picked = Gather(b, at) y = Neg(picked)
        }"""
    )
    loaded, x = session(model, "cpu"), f32([[1, 2], [3, 4]])
    for at in 0, 1, 0, 2, 1:
        if at < len(x):
            assert_same(loaded.run(None, {"x": x, "at": i64([at])}), [-x[[at]]])
            continue
        with pytest.raises(gpurt.InputError, match=r"Gather.*out of range"):
            loaded.run(None, {"x": x, "at": i64([at])})


def test_each_step_of_a_loop_keeps_its_own_results():
    model = graph(
        """g (int64 n, float[2, 2] x) => (last, all) {
            last, all = Loop(n, "", x) <body = b (int64 i, bool go, float[2, 2] s) => (on, t, u) {
                on = Identity(go) turned = Transpose(s) t = MatMul(turned, x) u = Transpose(t)
            }>
        }"""
    )
    loaded = session(model, "cpu")
    for x in f32([[[1, 2], [0, 1]], [[2, 0], [1, 1]], [[0, 1], [3, 1]]]):
        states = [x]
        for _ in range(5):
            states.append(states[-1].T @ x)
        expected = [states[-1], np.stack([state.T for state in states[1:]])]
        assert_same(loaded.run(None, {"n": i64(5), "x": x}), expected)


def test_strings_are_checked_in_every_run_of_a_known_shape():
    model = graph("g (string[N] x) => (y) { y = StringConcat(x, x) }")
    loaded = session(model, "cpu")
    for _ in range(3):
        assert_same(loaded.run(None, {"x": text(["a", "b"])}), [text(["aa", "bb"])])
    with pytest.raises(gpurt.InputError, match="element 1 is 7, not a string"):
        loaded.run(None, {"x": text(["a", 7])})
