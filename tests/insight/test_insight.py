import itertools
import json
import os
import shutil
import subprocess
import tracemalloc

import numpy as np
import pytest

import gpurt
from gpurt.cli import demo_model
from gpurt.insight import samples, timing, units

from models import assert_same, f32, graph, i64, session

CHAIN = graph(
    """g (float[N, 100] x) => (float[N, 100] y) {
        a = Neg(x)
        folded = Reshape(a, halves)
        flat = Reshape(folded, whole)
        b = Abs(flat)
        y = Add(a, b)
    }""",
    constants={"halves": i64([-1, 50]), "whole": i64([-1, 100])},
)
KEEPS_TIME = os.environ.get("CUDASIM") != "1"
HOSTILE = '[red]"}; a -> b \\N &lt;\x1b]0;title\x07\u202e\n[/x]'


def results(explanation):
    return {value.name: value for step in explanation.steps for value in step.results}


def with_hostile_names():
    model = graph("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    node, body = model.graph.node[0], model.graph
    node.name = HOSTILE
    node.input[0] = body.input[0].name = f"in{HOSTILE}"
    node.output[0] = body.output[0].name = f"out{HOSTILE}"
    return model


def test_explain_accounts_for_every_node(device):
    model = demo_model.build()
    loaded = session(model, device)
    plan = loaded.explain(1000)
    labels = {f"{node.op_type} node '{node.name}'" for node in model.graph.node}
    assert {label for step in plan.steps for label in step.nodes} == labels
    assert max(len(step.nodes) for step in plan.steps) > 1
    places = {step.operator: step.place for step in plan.steps}
    assert (plan.device, places["Forest"], places["ZipMap"]) == (*[loaded.device] * 2, "cpu")
    votes = results(plan)["votes"]
    assert (votes.type, votes.shape, votes.nbytes) == ("tensor(float)", (1000, 2), 8000)
    assert str(plan) == str(session(model, device).explain(1000))


@pytest.mark.cuda
def test_explain_shows_the_transfers_that_a_run_makes(measure):
    source = "g (float[N] x) => (int64[1, M] y) { a = Neg(x) y = NonZero(a) }"
    steps = session(graph(source), "cuda").explain().steps
    assert [step.place for step in steps] == ["upload", "cuda:0", "cuda:0", "download"]

    loaded = session(CHAIN, "cuda", optimize=False)
    moved = {step.place: step.results[0].nbytes for step in loaded.explain(7).steps}
    with measure() as used:
        loaded.run(None, {"x": np.ones((7, 100), np.float32)})
    assert (used.h2d_bytes, used.d2h_bytes) == (moved["upload"], moved["download"])


def test_sizes_follow_the_batch_through_computed_shapes(device):
    model = graph(
        """g (float[batch, length] x) => (float[] y) {
            shape = Shape(x)
            count = ReduceProd(shape)
            flat = Reshape(x, count)
            column = Unsqueeze(flat, one)
            y = Add(column, flat)
        }""",
        constants={"one": i64([1])},
    )
    found = results(session(model, device, optimize=False).explain(10**6, dims={"length": 3}))
    assert (found["flat"].shape, found["count"].shape) == ((3 * 10**6,), (1,))
    assert (found["y"].shape, found["y"].nbytes) == ((3 * 10**6,) * 2, 36 * 10**12)


def test_peak_memory_counts_live_values_and_no_views(device):
    # At the Add there are x, a, b and y. The two Reshapes are views of a.
    peak = session(CHAIN, device, optimize=False).explain(1000).peak_bytes
    assert peak == pytest.approx(4 * 400_000, abs=100)


@pytest.mark.parametrize("optimize", [False, True])
def test_peak_memory_is_near_what_a_run_takes(optimize):
    model = graph(
        "g (float[N, 4] x) => (float[N, 1] y) { h = MatMul(x, up) y = MatMul(h, down) }",
        constants={"up": np.ones((4, 500), np.float32), "down": np.ones((500, 1), np.float32)},
    )
    # The first compiles the loops. The second is measured with the buffers that it then keeps.
    earlier, loaded = (session(model, "cpu", optimize=optimize, threads=1) for _ in range(2))
    earlier.run(None, {"x": np.ones((20_000, 4), np.float32)})
    tracemalloc.start()
    loaded.run(None, {"x": np.ones((20_000, 4), np.float32)})
    measured = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    plan = loaded.explain(20_000)
    assert plan.peak_bytes == pytest.approx(measured, rel=0.2)
    assert (plan.peak_bytes < 10e6) == ("Chunks" in str(plan)) == optimize


def test_explain_does_not_enter_an_endless_loop():
    model = graph(
        """g (float[N] x) => (float[N] y) {
            y = Loop("", yes, x) <body = b (int64 i, bool go, float[N] v) => (bool on, float[N] w) {
                on = Identity(go)
                w = Neg(v)
            }>
        }""",
        constants={"yes": np.array(True)},
    )
    plan = session(model, "cpu").explain(5)
    assert [step.operator for step in plan.steps] == ["Loop"]
    assert plan.peak_bytes is None


def test_explain_leaves_open_what_follows_inputs_that_do_not_fit(device):
    source = "g (float[N, a] x, float[N, b] z) => (float[] y) { n = Neg(x) y = Add(n, z) }"
    plan = session(graph(source), device, optimize=False).explain(9, dims={"a": 2, "b": 3})
    assert results(plan)["n"].shape == (9, 2)
    assert (results(plan)["y"].nbytes, plan.peak_bytes) == (None, None)
    assert "at least" in str(plan)


def test_explain_draws_no_random_numbers():
    model = graph("g (float[N] x) => (float[N] y) { y = RandomNormalLike<seed = 1.0>(x) }")
    explained, untouched = session(model, "cpu"), session(model, "cpu")
    explained.explain()
    assert_same(*(each.run(None, {"x": f32([0, 0])}) for each in (explained, untouched)))


@pytest.mark.parametrize(
    "source",
    [
        "g (float[N] x) => (float[N] x) {}",
        "g () => (float y) { y = Constant<value_float = 1.0>() }",
        "g (float[] x, int64 unused) => (float[] y, float[] y) { y = Neg(x) }",
        "g (seq(float[N]) x) => (int64 y) { y = SequenceLength(x) }",
        "g (optional(float[2]) x) => (bool y) { y = OptionalHasElement(x) }",
        "g (bfloat16[N] x) => (string[N] y) { y = Cast<to = 8>(x) }",
        "g (float[N, 3] x) => (int64[N, 2] i) <int64[1] k = {2}> { v, i = TopK(x, k) }",
        """g (map(string, float) x) => (float[1, 2] y) {
            y = ai.onnx.ml.DictVectorizer<string_vocabulary = ["a", "b"]>(x)
        }""",
    ],
)
def test_every_kind_of_model_can_be_explained_and_profiled(device, source):
    loaded = session(graph(source), device)
    model = loaded._engine.model
    plan, profile = (
        loaded.explain(50),
        loaded.profile(samples.make_feeds(model, samples.Lengths(model, 3))),
    )
    assert plan.peak_bytes is not None
    assert [step.operator for step in plan.steps] == [step.operator for step in profile.steps]
    assert "Estimated peak memory" in str(plan)
    assert plan.to_dot().startswith("digraph")
    assert loaded.device in str(profile)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch": -1}, "batch is -1"),
        ({"batch": "many"}, "batch is 'many'"),
        ({"dims": {"N": 1.5}}, "N is 1.5"),
        ({"dims": {"M": 2}}, r"no input has a dimension 'M'; the named ones are \['N'\]"),
        ({"dims": [2]}, "dims is"),
    ],
)
def test_explain_refuses_bad_lengths(arguments, message):
    with pytest.raises(gpurt.InputError, match=message):
        session(CHAIN, "cpu").explain(**arguments)


def test_dot_is_coloured_by_place(device):
    plan = session(demo_model.build(), device).explain()
    boxes = [line for line in plan.to_dot().splitlines() if "fillcolor" in line]
    colours = {
        (s.place, line.split("fillcolor")[1]) for s, line in zip(plan.steps, boxes, strict=True)
    }
    assert len(colours) == len({step.place for step in plan.steps})
    assert len({colour for _, colour in colours}) == (1 if device == "cpu" else 3)


def test_names_stay_text(tmp_path):
    loaded = session(with_hostile_names(), "cpu")
    plan, profile = loaded.explain(), loaded.profile({f"in{HOSTILE}": f32([1])})
    for shown in str(plan), str(profile), plan.to_dot():
        assert "[red]" in shown
        assert shown.replace("\n", "").isprintable()
    profile.save_trace(tmp_path / "trace.json")
    trace = (tmp_path / "trace.json").read_text()
    assert trace.isprintable()
    assert json.loads(trace)["traceEvents"][-1]["args"]["nodes"] == [f"Neg node '{HOSTILE}'"]


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_reads_names_as_text():
    source = session(with_hostile_names(), "cpu").explain().to_dot()
    done = subprocess.run(["dot", "-Tjson"], input=source, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    drawn = json.loads(done.stdout)
    assert (len(drawn["objects"]), len(drawn["edges"])) == (3, 2)
    first = next(op["text"] for op in drawn["objects"][0]["_ldraw_"] if "text" in op)
    assert first.startswith('in[red]"}; a -> b')


def test_profile_times_each_step_and_leaves_the_session_as_it_was(device, tmp_path):
    loaded, feeds = session(demo_model.build(), device), demo_model.customers()
    before, calls = loaded.run(None, feeds), _calls(loaded)
    profile = loaded.profile(feeds)
    assert _calls(loaded) == calls
    assert_same(loaded.run(None, feeds), before)

    timed = [step.place == "cpu" or KEEPS_TIME for step in profile.steps]
    assert [step.seconds is not None for step in profile.steps] == timed
    assert (profile.seconds is not None) == all(timed)
    assert "nan" not in str(profile)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    steps = {event["name"]: event for event in events if event["ph"] != "M"}
    for step in profile.steps:
        assert ("dur" in steps[step.operator]) == (step.seconds is not None)
    if device == "cuda":
        assert steps["Upload"]["args"]["bytes"] == 5 * 5 * 4


def _calls(loaded):
    plan = loaded._engine.plan(loaded._engine.outputs)
    return [step.call for program in plan.programs for step in program.steps]


@pytest.mark.cuda
def test_profile_reads_events_in_milliseconds(monkeypatch, tmp_path):
    import cupy

    monkeypatch.setattr(cupy.cuda, "get_elapsed_time", lambda first, last: 2.0)
    profile = session(CHAIN, "cuda").profile({"x": cupy.ones((3, 100), np.float32)})
    assert {step.seconds for step in profile.steps} == {0.002}
    assert "Uploads: 0" in str(profile)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {event["dur"] for event in events if event["tid"] == 2 and "dur" in event} == {2000}


def test_profile_goes_by_the_plans_chunks():
    profile = session(CHAIN, "cpu").profile({"x": np.ones((20_000, 100), np.float32)})
    assert "chunks" in str(profile)


NESTED = graph("""g (float[N, 4] x, bool flag, int64 trips) => (float[N, 4] y) {
    z = If(flag) <
        then_branch = a () => (float[N, 4] t) {
            t = Loop(trips, "", x) <body = b (int64 i, bool go, float[N, 4] before)
                    => (bool go, float[N, 4] after) { after = Softmax(before) }>
        },
        else_branch = c () => (float[N, 4] e) { e = Erf(x) }>
    y = Neg(z)
}""")


@pytest.mark.parametrize(
    ("flag", "trips", "inside"),
    [(True, 3, ["Loop", "Softmax"]), (True, 0, ["Loop"]), (False, 3, ["Erf"])],
)
def test_profile_lists_the_steps_that_ran_inside_others(device, flag, trips, inside, tmp_path):
    feeds = {"x": np.ones((2, 4), np.float32), "flag": np.array(flag), "trips": i64(trips)}
    profile = session(NESTED, device).profile(feeds)
    computing = [step.operator for step in profile.steps if step.nodes]
    assert computing == ["If", *inside, "Neg"]
    assert ("then_branch:" in str(profile), "else_branch:" in str(profile)) == (flag, not flag)
    assert ("body, 3 times:" in str(profile)) == ("Softmax" in inside)
    assert "chunks" not in str(profile)

    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events].count("Softmax") == flag * trips


def test_profile_counts_no_time_twice(monkeypatch):
    loaded, clock = session(NESTED, "cpu"), itertools.count()
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(clock))
    profile = loaded.profile({"x": f32([[1, 2, 3, 4]]), "flag": np.array(True), "trips": i64(3)})
    # The clock ticks as each step starts and ends, so the If lasts 9 ticks and the Loop 7.
    assert [step.seconds for step in profile.steps] == [2, 4, 3, 1]


def test_profile_checks_its_feeds_as_run_does(device):
    source = "g (float[2] x, int64[1] i) => (float[1] y) { y = Gather(x, i) }"
    loaded = session(graph(source), device)
    for feeds, message in ([], "is a list"), ({}, "missing"), ({"x": [1, 2], "i": [9]}, "Gather"):
        with pytest.raises(gpurt.InputError, match=message):
            loaded.profile(feeds)


def test_the_median_run_is_reported(monkeypatch):
    clock = iter([0, 0.3, 0, 0.1, 0, 0.2])
    monkeypatch.setattr(timing.time, "perf_counter", lambda: next(clock, 0))
    assert timing.median_run(iter("abc").__next__) == (0.2, "c")


def test_made_up_feeds_use_the_models_categories():
    model = graph(
        """g (string[N, 2] pair, int64[N] code, int64[N, L] ids) => (int64[N, 1] a, float[N, 2] b) {
            first, second = Split<axis = 1, num_outputs = 2>(pair)
            a = ai.onnx.ml.LabelEncoder<values_int64s = [1, 2]>(first)
            b = ai.onnx.ml.OneHotEncoder<cats_int64s = [10, 20], zeros = 0>(code)
        }""",
        LabelEncoder={"keys_strings": ["red", "green"]},
    )
    imported = session(model, "cpu")._engine.model
    feeds = samples.make_feeds(imported, samples.Lengths(imported, 20))
    found = {name: (x.shape, set(x.flat)) for name, x in feeds.items()}
    assert found == {
        "pair": ((20, 2), {"red", "green"}),
        "code": ((20,), {10, 20}),
        "ids": ((20, 32), {0, 1}),
    }


def test_units():
    sizes = [units.byte_size(n) for n in (None, 0, 999, 1000, 999_600, 1234e12)]
    assert sizes == ["-", "0 B", "999 B", "1 kB", "1 MB", "1,234 TB"]
    assert [units.duration(s) for s in (None, 4e-7, 0.01234, 90)] == [
        "-",
        "0.4 us",
        "12.3 ms",
        "90 s",
    ]
