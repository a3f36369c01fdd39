"""A Scan that measures distances becomes one operator, and any other Scan stays as it is."""

import numpy as np
import pytest

import gpurt

from models import assert_same, f32, graph, run_op, session, step_types

SQUARES = "gap = Sub(a, p) d = ReduceSumSquare <keepdims = 0> (gap, one)"
MANHATTAN = "gap = Sub(p, a) size = Abs(gap) d = ReduceSum <keepdims = 0> (size, one)"
CUBES = """gap = Sub(a, p) size = Abs(gap) three = Constant <value_int = 3> ()
    cube = Pow(size, three) d = ReduceSum <keepdims = 0> (cube, one)"""


def compare(device, nodes, *, rows=7, stored=True, state="Identity(a)", after="Transpose", **scan):
    """The plan's operators, once its result has been checked against the unoptimised one."""
    rng = np.random.default_rng(0)
    arrays = {"x": rng.random((rows, 5), np.float32), "points": rng.random((9, 5), np.float32)}
    model = graph(
        f"""g (float[N, 5] x {"" if stored else ", float[M, 5] points"}) => (y) {{
            same, all = Scan(x, points) <num_scan_inputs = 1, body = step (a, p) => (next, out)
                <int64[1] one = {{1}}> {{ next = {state} {nodes} out = Identity(d) }}>
            y = {after}(all)
        }}""",
        constants={"points": arrays.pop("points")} if stored else {},
        Scan=scan,
    )
    fused, plain = session(model, device), session(model, device, optimize=False)
    assert_same(fused.run(None, arrays), plain.run(None, arrays), 1e-5)
    return step_types(fused)


@pytest.mark.parametrize("nodes", [SQUARES, MANHATTAN, CUBES])
def test_each_metric_is_one_step(device, nodes):
    assert compare(device, nodes) == ["Distances"]


@pytest.mark.parametrize(
    "options", [{"rows": 0}, {"rows": 130}, {"stored": False}, {"after": "Neg"}]
)
def test_other_surroundings(device, options):
    assert "Scan" not in compare(device, SQUARES, **options)


@pytest.mark.parametrize(
    ("nodes", "options"),
    [
        (SQUARES, {"state": "Neg(a)"}),
        (SQUARES, {"scan_input_directions": [1]}),
        (SQUARES.replace("keepdims = 0", "keepdims = 1"), {}),
        (SQUARES.replace("Sub(a, p)", "Sub(a, a)"), {}),
        (SQUARES.replace("Sub", "Add"), {}),
    ],
)
def test_look_alikes_stay(device, nodes, options):
    assert "Distances" not in compare(device, nodes, **options)


def test_cdist(device):
    def cdist(a, b, **options):
        return run_op(device, "CDist", f32(a), f32(b), domain="com.microsoft", **options)

    a, b = [[0, 0], [3, 4]], [[3, 4], [3, 0], [0, 0]]
    assert_same(cdist(a, b), f32([[25, 9, 0], [0, 16, 25]]))
    assert_same(cdist(a, b, metric="euclidean"), f32([[5, 3, 0], [0, 4, 5]]))
    with pytest.raises(gpurt.UnsupportedError, match="cosine"):
        cdist(a, b, metric="cosine")
    with pytest.raises(gpurt.InputError, match=r"\[N, K\]"):
        cdist(a, [[1]])
