"""If, Loop and Scan, and the sequences and optionals that they carry."""

import numpy as np
import pytest

import gpurt

from models import assert_same, bools, f32, graph, i64, run_onnxruntime, session, text

CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)

RUNNING_SUM = """body = step (float[?] before, float[?] item) => (float[?] after, float[?] out) {
    after = Add(before, item)
    out = Identity(after)
}"""
DOUBLING = """g (float[2] x, int64 trips, bool start)
        => (float[2] y, float[?, 2] all, int64[?] count) <float limit = {20}> {
    y, all, count = Loop(trips, start, x) <body = step (int64 i, bool go, float[2] before)
            => (bool more, float[2] after, float[2] seen, int64 number) {
        after = Add(before, before)
        most = ReduceMax <keepdims = 0> (after)
        more = Less(most, limit)
        seen = Identity(before)
        number = Identity(i)
    }>
}"""


def check(device, model, *runs):
    """Each run three times over, in case it is replayed, must give onnxruntime's answer."""
    loaded = session(model, device)
    for feeds in runs * 3:
        assert_same(loaded.run(None, feeds), run_onnxruntime(model, feeds))


def test_nested_subgraphs_read_outer_values(device):
    model = graph("""g (float[2] x, int64 trips) => (float[2] y) <int64 two = {2}> {
        square = Mul(x, x)
        y = Loop(trips, "", x) <body = outer (int64 i, bool go, float[2] a)
                => (bool on, float[2] b) {
            on = Identity(go)
            early = Less(i, two)
            b = If(early) <
                then_branch = first () => (float[2] t) { t = Sub(a, x) },
                else_branch = later () => (float[2] t) {
                    t = Loop(i, "", a) <body = inner (int64 j, bool p, float[2] c)
                            => (bool q, float[2] d) {
                        q = Identity(p)
                        d = Add(c, square)
                    }>
                }>
        }>
    }""")
    check(device, model, *({"x": f32([2, n]), "trips": i64(n)} for n in (4, 0, 1)))


def test_a_condition_on_the_data_is_read_in_every_run(device):
    model = graph("""g (float[N] x) => (float[?] y) <float zero = {0}> {
        total = ReduceSum <keepdims = 0> (x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[?] t) { t = Concat <axis = 0> (x, x) },
            else_branch = b () => (float[?] t) { t = Constant <value_floats = [7.0]> () }>
    }""")
    check(device, model, {"x": f32([1, 2])}, {"x": f32([1, -2])})


def test_a_branch_that_is_not_taken_may_be_invalid(device):
    model = graph("""g (float[3] x, bool fail) => (float[?] y) <int64[1] five = {5}> {
        y = If(fail) <
            then_branch = a () => (float[?] t) { t = Reshape(x, five) },
            else_branch = b () => (float[?] t) { t = Neg(x) }>
    }""")
    loaded, x = session(model, device), f32([1, 2, 3])
    with pytest.raises(gpurt.InputError, match="If.*Reshape.*cannot reshape"):
        loaded.run(None, {"x": x, "fail": bools(True)})
    assert_same(loaded.run(None, {"x": x, "fail": bools(False)}), [-x])


@pytest.mark.parametrize(
    ("trips", "start"), [(9, True), (2, True), (0, True), (-1, True), (9, False)]
)
def test_a_loop_stops_at_its_count_or_its_condition(device, trips, start):
    check(device, graph(DOUBLING), {"x": f32([1, 2]), "trips": i64(trips), "start": bools(start)})


def test_a_carried_value_may_grow_but_a_scanned_one_may_not(device):
    source = """g (float[1] x, int64 trips) => (float[?] y, float[?, ?] all) {
        y, all = Loop(trips, "", x) <body = step (int64 i, bool go, float[?] before)
                => (bool more, float[?] after, float[?] out) {
            more = Identity(go)
            after = Concat <axis = 0> (before, x)
            out = Identity(OUT)
        }>
    }"""
    feeds = {"x": f32([4]), "trips": i64(3)}
    check(device, graph(source.replace("OUT", "x")), feeds)
    with pytest.raises(gpurt.InputError, match="Loop.*changes its shape"):
        session(graph(source.replace("OUT", "after")), device).run(None, feeds)


@pytest.mark.parametrize("counter", ["", "[1]"])
@pytest.mark.parametrize(
    ("condition", "start"), [("", '""'), ("", "scalar"), ("[1]", '""'), ("[1]", "vector")]
)
def test_a_body_gets_its_counter_and_condition_as_it_declares(device, counter, condition, start):
    model = graph(f"""g (int64 trips) => (int64[] counts, bool[] flags, int64[?, 1] ranks)
            <bool scalar = {{1}}, bool[1] vector = {{1}}> {{
        counts, flags, ranks = Loop(trips, {start}) <body = step
                (int64{counter} i, bool{condition} go)
                => (bool{condition} more, int64{counter} count, bool{condition} flag, int64[1] n) {{
            more = Identity(go)
            count = Identity(i)
            flag = Not(go)
            shape = Shape(i)
            n = Shape(shape)
        }}>
    }}""")
    check(device, model, {"trips": i64(3)}, {"trips": i64(1)})
    assert (
        session(model, device).run(None, {"trips": i64(0)})[0].shape == (0, 1)[: 1 + bool(counter)]
    )


def test_a_loop_builds_a_sequence(device):
    model = graph("""g (float[N, 4] x) => (seq(float[4]) rows, float[4, ?] joined, int64 count)
            <int64 zero = {0}> {
        shape = Shape(x)
        trips = Gather(shape, zero)
        none = SequenceEmpty()
        rows = Loop(trips, "", none) <body = step (int64 i, bool go, seq(float[4]) before)
                => (bool more, seq(float[4]) after) {
            more = Identity(go)
            row = Gather(x, i)
            after = SequenceInsert(before, row, zero)
        }>
        joined = ConcatFromSequence <axis = -1, new_axis = 1> (rows)
        count = SequenceLength(rows)
    }""")
    check(device, model, {"x": CUBE[0]}, {"x": CUBE[1]}, {"x": CUBE[1, :1]})


def test_a_loop_carries_an_optional(device):
    model = graph("""g (optional(float[2]) start, float[2] x, int64 trips)
            => (optional(float[2]) y) {
        y = Loop(trips, "", start) <body = step (int64 i, bool go, optional(float[2]) before)
                => (bool more, optional(float[2]) after) {
            more = Identity(go)
            has = OptionalHasElement(before)
            value = If(has) <
                then_branch = a () => (float[2] t) {
                    got = OptionalGetElement(before)
                    t = Add(got, x)
                },
                else_branch = b () => (float[2] t) { t = Identity(x) }>
            after = Optional(value)
        }>
    }""")
    loaded, x = session(model, device), f32([1, 2])
    for start, trips, want in [(None, 3, 3 * x), (x, 3, 4 * x), (None, 0, None)] * 3:
        assert_same(loaded.run(None, {"start": start, "x": x, "trips": i64(trips)}), [want])


def test_an_optional_that_no_step_fills_is_refused(device):
    model = graph("""g (optional(float[2]) start, float[2] x, int64 trips) => (y) {
        last = Loop(trips, "", start) <body = step (i, go, before) => (more, after) {
            more = Identity(go)
            after = Neg(x)
        }>
        y = Neg(last)
    }""")
    with pytest.raises(gpurt.InputError, match="Loop.*empty optional"):
        session(model, device).run(None, {"start": None, "x": f32([1, 2]), "trips": i64(0)})


@pytest.mark.cuda
def test_a_counted_loop_waits_once(measure):
    model = graph("""g (float[2] x) => (float[2] y, float[?, 2] all)
            <int64 n = {9}, bool yes = {1}> {
        y, all = Loop(n, yes, x) <body = step (int64 i, bool go, float[2] before)
                => (bool more, float[2] after, float[2] out) {
            more = Identity(go)
            after = Add(before, x)
            out = Identity(after)
        }>
    }""")
    loaded = session(model, "cuda")
    with measure() as used:
        loaded.run(None, {"x": f32([1, 2])})
    assert used.syncs == 1


@pytest.mark.parametrize(
    "layout",
    [
        {},
        {"scan_input_axes": [-1], "scan_output_axes": [1]},
        {"scan_input_directions": [1], "scan_output_axes": [-1]},
        {"scan_input_axes": [1], "scan_output_directions": [1]},
    ],
)
def test_scan_axes_and_directions(device, layout):
    source = f"""g (float[A] start, float[B, C] x) => (float[?] y, float[?, ?] all) {{
        y, all = Scan(start, x) <num_scan_inputs = 1, {RUNNING_SUM}>
    }}"""
    check(device, graph(source, Scan=layout), {"start": f32([1, 2, 3]), "x": CUBE[1, :, :3]})


def test_a_scan_of_no_steps_keeps_the_other_lengths(device):
    model = graph("""g (float[T, N] x) => (y) {
        y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [1],
            body = step (item) => (out) { out = Neg(item) }>
    }""")
    assert_same(session(model, device).run(None, {"x": CUBE[0, :0]}), [CUBE[0, :0].T])


def test_scan_of_strings_beside_numbers(device):
    model = graph("""g (string[N] words, float[M] x) => (string[?] back, float[?] y) {
        back, y = Scan(words, x) <num_scan_inputs = 2, scan_input_directions = [1, 0],
            body = step (string word, float v) => (string same, float w) {
                same = Identity(word)
                w = Neg(v)
            }>
    }""")
    loaded, words = session(model, device), text(["a", "bc"])
    assert_same(loaded.run(None, {"words": words, "x": f32([1, 2])}), [words[::-1], f32([-1, -2])])
    with pytest.raises(gpurt.InputError, match=r"Scan.*lengths \[2, 1\]"):
        loaded.run(None, {"words": words, "x": f32([1])})


def test_scan_8_runs_each_item_for_its_own_length(device):
    source = f"""g (int64[B] lengths, float[B, 4] start, float[B, T, 4] x)
            => (float[B, 4] y, float[B, T, 4] all) {{
        y, all = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1], {RUNNING_SUM}>
    }}"""
    model, feeds = graph(source, opset=8), {"start": CUBE[:, 0], "x": CUBE}
    check(device, model, feeds | {"lengths": i64([3, 2])}, feeds | {"lengths": i64([1, 3])})
    with pytest.raises(gpurt.InputError, match="Scan.*from 1 to 3"):
        session(model, device).run(None, feeds | {"lengths": i64([4, 1])})


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ("num_scan_inputs = 3", "num_scan_inputs is 3"),
        ("num_scan_inputs = 1, scan_input_axes = [2]", "scans axis 2"),
        ("num_scan_inputs = 1, scan_output_axes = [0, 0]", "scan_output_axes has 2"),
    ],
)
def test_a_bad_scan_is_refused_at_load(attributes, message):
    source = f"""g (float[3] start, float[2, 3] x) => (y, all) {{
        y, all = Scan(start, x) <{attributes}, {RUNNING_SUM}>
    }}"""
    with pytest.raises(gpurt.ModelError, match=message):
        session(graph(source), "cpu")


def test_editing_a_sequence_leaves_the_original(device):
    model = graph("""g (float[N] x, int64 i) => (seq(float[?]) parts, seq(float[?]) fewer,
            seq(float[?]) more, float[?] one) <int64 two = {2}> {
        parts = SplitToSequence(x, two)
        fewer = SequenceErase(parts, i)
        more = SequenceInsert(parts, x, i)
        one = SequenceAt(parts, i)
    }""")
    x = f32([1, 2, 3, 4, 5])
    check(device, model, *({"x": x, "i": i64(i)} for i in (0, -1, -3, 2)))
    for i in (3, -4):
        with pytest.raises(gpurt.InputError, match=f"position {i} is out of range"):
            session(model, device).run(None, {"x": x, "i": i64(i)})


def test_sequence_map_over_items_of_different_shapes(device):
    model = graph("""g (seq(float[?]) items, float x) => (seq(float[?]) y, seq(int64[1]) shapes) {
        y, shapes = SequenceMap(items, x) <body = each (float[?] item, float v)
                => (float[?] scaled, int64[1] shape) {
            scaled = Mul(item, v)
            shape = Shape(item)
        }>
    }""")
    check(device, model, {"items": [f32([1]), f32([2, 3])], "x": f32(2)})
    assert session(model, device).run(None, {"items": [], "x": f32(2)}) == [[], []]
